"""A model that is asked single questions, outside any conversation, as a judge is."""

from pytest_setshift.agents.model.model import Model, ProviderError
from pytest_setshift.agents.model.providers import PROVIDERS
from pytest_setshift.agents.model.stops import Stop
from pytest_setshift.agents.model.wire import Json, Reply, encode
from pytest_setshift.core.agent import AgentConfig, Dialogue
from pytest_setshift.core.errors import InputError, PlayError, TurnOver, unknown
from pytest_setshift.core.turn import Turn, TurnControl
from pytest_setshift.domain.interception import connections_allowed


class Adviser:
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
        self._model = Model(provider, name.strip(), config)
        self._has_answered = False
        self._refused: list[Json] = []
        self._failure: PlayError | None = None

    def check(self) -> None:
        """Raise `InputError` if it has only ever failed, as with a wrong key or name."""
        if self._failure and not self._has_answered:
            raise InputError(str(self._failure))

    def ask(self, system: str, control: TurnControl, schema: Json | None = None) -> str:
        """The answer to the control's prompt, or "" if the model did not finish it.

        The control pays for the request, and can call it off. `schema` is the JSON Schema of an
        object that requires all its properties and allows no others. Not every server holds the
        answer to it, so `system` must describe the form too.
        """
        try:
            with connections_allowed():
                reply = self._ask_in_the_best_form(system, control, schema)
        except TurnOver as over:
            raise PlayError(str(over)) from None
        except PlayError as error:
            self._failure = error
            raise
        self._has_answered = True
        return reply.text if reply.stop in (Stop.FINISHED, Stop.UNSTATED) else ""

    def _ask_in_the_best_form(
        self, system: str, control: TurnControl, schema: Json | None
    ) -> Reply:
        """Send the optional fields, and fewer of them each time that the server refuses."""
        wire = self._model.wire
        structured = wire.structured_output(schema) if schema else {}
        refused: list[Json] = []
        for fields in (structured | wire.no_cache_writes, structured):
            if not fields or fields in refused or fields in self._refused:
                continue
            try:
                reply = self._send(system, control, fields)
                break
            except ProviderError as error:
                # Some servers answer a field that they cannot honour with a 500.
                may_be_the_fields = error.kind == "transient" and not self._has_answered
                if error.kind != "setup" and not may_be_the_fields:
                    raise
                refused.append(fields)
        else:
            reply = self._send(system, control, {})
        # Only an answer to a plainer request shows that the fields were at fault.
        self._refused += refused
        return reply

    def _send(self, system: str, control: TurnControl, fields: Json) -> Reply:
        opening = self._model.opening(system, (), fields=fields)
        history = [encode({"role": "user", "content": control.prompt})]
        reply, _ = self._model.ask(Turn(control), opening, history, str, must_call=False)
        return reply
