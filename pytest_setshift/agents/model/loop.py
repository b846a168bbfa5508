"""The built-in agent: `PROVIDER:NAME` in a loop that runs its calls until it answers."""

from contextlib import suppress
from functools import partial

from pytest_setshift.agents.model import json_protocol
from pytest_setshift.agents.model.client import ModelClient
from pytest_setshift.agents.model.history import Requester
from pytest_setshift.agents.model.providers import PROVIDERS, Provider
from pytest_setshift.agents.model.wire import ToolCall, encode
from pytest_setshift.core.agent import Agent, AgentConfig, AgentFactory
from pytest_setshift.core.errors import InputError, TurnOver
from pytest_setshift.core.turn import Turn, control_of

_NOT_RUN = encode({"ok": False, "error": "The turn was over, so the call was not run."})
_TRY_AGAIN = "Your tool call could not be read, so it was not run."
_MOST_UNREADABLE_CALLS = 3


def model_agent(spec: str) -> AgentFactory | None:
    """The tool loop on `PROVIDER:NAME`, or None if the provider is not one of ours."""
    provider, _, name = spec.partition(":")
    if provider not in PROVIDERS:
        return None
    return AgentFactory(partial(_build, PROVIDERS[provider], name.strip()))


def _build(provider: Provider, name: str, config: AgentConfig) -> Agent:
    if not name:
        raise InputError(f"the model has no name. Write --setshift-model={provider.name}:NAME.")
    model = ModelClient(provider, name, config)
    # Read here, so that `config` and the keys in it are in no traceback's locals.
    dialogue = config.dialogue

    def tool_loop(turn: Turn) -> str:
        if model.options.protocol == "native":
            return _play_natively(model, turn, only_last_words=dialogue.judges_reply)
        return json_protocol.play(model, turn, ends_turns=dialogue.ends_with_reply)

    return Agent(target=tool_loop, built_in=True, check=provider.key)


def _play_natively(model: ModelClient, turn: Turn, *, only_last_words: bool) -> str:
    """Ask and run calls until the model makes none. The reply is the last thing that it said.

    With `only_last_words`, what it said before it had seen all results does not count.
    """
    requester = Requester(model, turn, turn.system, turn.tools)
    history = requester.history
    history.add_prompt(turn.prompt, model.wire)
    said = ""
    after_prompt = True
    unreadable_calls = 0
    while not turn.done:
        # Only after a prompt, or the model could never end the turn.
        must_call = after_prompt and model.options.tool_choice == "required"
        completion = requester.ask(after_prompt=after_prompt, must_call=must_call)
        history.extend(completion.items)
        if not completion.unreadable_call:
            said = completion.text.strip() or said
        if completion.calls:
            history.extend(
                model.wire.results([(call, _run(turn, call)) for call in completion.calls])
            )
            after_prompt = False
            if only_last_words:
                said = ""
        elif completion.unreadable_call:
            control_of(turn).call("", completion.unreadable_call)
            unreadable_calls += 1
            if turn.done or unreadable_calls == _MOST_UNREADABLE_CALLS:
                break
            # The provider kept the call, so there is none that a result could answer.
            history.add_prompt(_TRY_AGAIN, model.wire)
            after_prompt = True
        else:
            break
    return said


def _run(turn: Turn, call: ToolCall) -> str:
    # Every call needs a result, or the next request is refused. The loop ends either way.
    with suppress(TurnOver):
        if record := control_of(turn).call(call.name, call.arguments):
            return record.text
    return _NOT_RUN
