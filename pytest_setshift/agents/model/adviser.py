"""A model that is asked single questions, outside any conversation, as a judge is."""

from typing import cast

from pytest_setshift.agents.model.model import Model
from pytest_setshift.agents.model.providers import PROVIDERS
from pytest_setshift.agents.model.wire import encode
from pytest_setshift.core.agent import AgentConfig
from pytest_setshift.core.environment import Environment
from pytest_setshift.core.errors import InputError, PlayError, TurnOver, unknown
from pytest_setshift.core.memory import Memory
from pytest_setshift.core.records import Usage
from pytest_setshift.core.turn import Meter, Turn, TurnControl


class Adviser:
    """`PROVIDER:NAME`, with the tool loop's requests, retries and errors, but no tools."""

    def __init__(self, spec: str, base_url: str | None, timeout: float) -> None:
        provider_name, _, name = spec.partition(":")
        if provider_name not in PROVIDERS:
            raise unknown("provider", provider_name, PROVIDERS)
        if not name.strip():
            raise InputError(f"the model has no name. Write {provider_name}:NAME.")
        self._spec = spec
        self._provider = PROVIDERS[provider_name]
        # Hosted reasoning models refuse a temperature.
        options = {"temperature": 0} if self._provider.self_hosted else {}
        config = AgentConfig(
            kind="shift", model=spec, options=options, base_url=base_url, timeout=timeout
        )
        self._model = Model(self._provider, name.strip(), config)

    def check(self) -> None:
        """Raise `InputError` if no question could be asked, as without a key."""
        self._provider.key()

    def ask(self, system: str, message: str, meter: Meter) -> tuple[str, Usage]:
        """The answer and what it used, which `meter` is charged with."""
        # Requests are made on behalf of a turn. This one has no tools, so it needs no environment.
        control = TurnControl(
            prompt=message,
            environment=cast(Environment, None),
            memory=Memory({}),
            model=self._spec,
            options={},
            seed=0,
            meter=meter,
        )
        opening = self._model.opening(system, ())
        history = [encode({"role": "user", "content": message})]
        try:
            reply, _ = self._model.ask(Turn(control), opening, history, str, must_call=False)
        except TurnOver as over:
            raise PlayError(str(over)) from None
        return reply.text, control.usage
