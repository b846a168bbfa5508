"""A model that is asked single questions, outside any conversation, as a judge is."""

from pytest_setshift.agents.model.model import Model
from pytest_setshift.agents.model.providers import PROVIDERS
from pytest_setshift.agents.model.wire import encode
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
        config = AgentConfig(
            dialogue=Dialogue(scripted_agents={}),
            model=model,
            # Hosted reasoning models refuse a temperature.
            options={"temperature": 0} if provider.self_hosted else {},
            base_url=base_url,
            timeout=timeout,
        )
        self.model = model
        self.base_url = base_url
        self._model = Model(provider, name.strip(), config)
        self._has_answered = False
        self._failure: PlayError | None = None

    def check(self) -> None:
        """Raise `InputError` if it has only ever failed, as with a wrong key or name."""
        if self._failure and not self._has_answered:
            raise InputError(str(self._failure))

    def ask(self, system: str, control: TurnControl) -> str:
        """The answer to the control's prompt. The control pays for it, and can call it off."""
        opening = self._model.opening(system, ())
        history = [encode({"role": "user", "content": control.prompt})]
        try:
            with connections_allowed():
                reply, _ = self._model.ask(Turn(control), opening, history, str, must_call=False)
        except TurnOver as over:
            raise PlayError(str(over)) from None
        except PlayError as error:
            self._failure = error
            raise
        self._has_answered = True
        return reply.text
