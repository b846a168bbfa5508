"""Turns `PROVIDER:NAME` into an agent."""

from functools import partial

from pytest_setshift.agents.model import json_protocol, native
from pytest_setshift.agents.model.model import Model
from pytest_setshift.agents.model.providers import PROVIDERS, Provider
from pytest_setshift.core.agent import Agent, AgentConfig, AgentFactory
from pytest_setshift.core.errors import InputError
from pytest_setshift.core.turn import Turn


def model_agent(spec: str) -> AgentFactory | None:
    """The tool loop on `PROVIDER:NAME`, or None if the provider is not one of ours."""
    provider, _, name = spec.partition(":")
    if provider not in PROVIDERS:
        return None
    return AgentFactory(partial(_build, PROVIDERS[provider], name.strip()))


def _build(provider: Provider, name: str, config: AgentConfig) -> Agent:
    if not name:
        raise InputError(f"the model has no name. Write --setshift-model={provider.name}:NAME.")
    model = Model(provider, name, config)
    # Read here, so that `config` and the keys in it are in no traceback's locals.
    dialogue = config.dialogue

    def tool_loop(turn: Turn) -> str:
        if model.options.protocol == "native":
            return native.play(model, turn, only_last_words=dialogue.judges_reply)
        return json_protocol.play(model, turn, ends_turns=dialogue.ends_with_reply)

    return Agent(target=tool_loop, built_in=True, check=provider.key)
