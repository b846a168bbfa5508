"""A model that is asked single questions, outside any conversation, to judge an agent's replies."""

from pytest_setshift.agents.model.client import ModelClient, ProviderError
from pytest_setshift.agents.model.providers import PROVIDERS
from pytest_setshift.agents.model.wire import Completion, Json, Stop, encode
from pytest_setshift.core.agent import AgentConfig, Dialogue
from pytest_setshift.core.errors import PlayError, TurnOver, unknown
from pytest_setshift.core.turn import TurnControl
from pytest_setshift.domain.interception import connections_allowed


class JudgeModel:
    """`PROVIDER:NAME`, with the tool loop's requests, retries and errors, but no tools.

    Making one raises `InputError` if it could not be asked, as without a key.
    """

    def __init__(self, model: str, base_url: str | None, timeout: float) -> None:
        provider_name, _, name = model.partition(":")
        if provider_name not in PROVIDERS:
            raise unknown("provider", provider_name, PROVIDERS)
        provider = PROVIDERS[provider_name]
        provider.key()
        # No later question begins as this one does, so a cache would never be read.
        options: Json = {"extra_body": {"cache_control": None}}
        if provider.self_hosted:  # Hosted reasoning models refuse a temperature.
            options["temperature"] = 0
        config = AgentConfig(
            dialogue=Dialogue(scripted_agents={}),
            model=model,
            options=options,
            base_url=base_url,
            timeout=timeout,
        )
        self.model = model
        self.base_url = base_url
        self._client = ModelClient(provider, name.strip(), config)
        self._has_answered = False
        self._refused: list[Json] = []

    def ask(self, system: str, control: TurnControl, schema: Json | None = None) -> str:
        """The answer to the control's prompt, or "" if the model did not finish it.

        The control pays for the request, and can call it off. `schema` is the JSON Schema of an
        object that requires all its properties and allows no others. Not every server holds the
        answer to it, so `system` must describe the form too.
        """
        try:
            with connections_allowed():
                completion = self._ask_in_the_best_form(system, control, schema)
        except TurnOver as over:
            raise PlayError(str(over)) from None
        self._has_answered = True
        return "" if completion.stop in (Stop.CUT_OFF, Stop.MALFORMED) else completion.text

    def _ask_in_the_best_form(
        self, system: str, control: TurnControl, schema: Json | None
    ) -> Completion:
        """Send the optional fields, and fewer of them each time that the server refuses."""
        wire = self._client.wire
        structured = wire.structured_output(schema) if schema else {}
        refused: list[Json] = []
        for fields in (structured | wire.no_cache_writes, structured):
            if not fields or fields in refused or fields in self._refused:
                continue
            try:
                completion = self._send(system, control, fields)
                break
            except ProviderError as error:
                # Some servers answer a field that they cannot honour with a 500.
                may_be_the_fields = error.kind == "transient" and not self._has_answered
                if error.kind != "setup" and not may_be_the_fields:
                    raise
                refused.append(fields)
        else:
            completion = self._send(system, control, {})
        # Only an answer to a plainer request shows that the fields were at fault.
        self._refused += refused
        return completion

    def _send(self, system: str, control: TurnControl, fields: Json) -> Completion:
        prefix = self._client.prefix(system, fields=fields)
        history = [encode({"role": "user", "content": control.prompt})]
        return self._client.ask(control, prefix, history)[0]
