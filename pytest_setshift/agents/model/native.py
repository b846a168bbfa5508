"""A turn in which the model uses the provider's own tool calling."""

from contextlib import suppress

from pytest_setshift.agents.model.model import Model
from pytest_setshift.agents.model.requester import Requester
from pytest_setshift.agents.model.wire import ToolCall, encode
from pytest_setshift.core.errors import TurnOver
from pytest_setshift.core.turn import Turn, control_of

_NOT_RUN = encode({"ok": False, "error": "The turn was over, so the call was not run."})
_TRY_AGAIN = "Your tool call could not be read, so it was not run."
_MOST_UNREADABLE_CALLS = 3


def play(model: Model, turn: Turn, *, only_last_words: bool) -> str:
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
        reply = requester.ask(after_prompt=after_prompt, must_call=must_call)
        history.extend(reply.items)
        if not reply.unreadable_call:
            said = reply.text.strip() or said
        if reply.calls:
            history.extend(model.wire.results([(call, _run(turn, call)) for call in reply.calls]))
            after_prompt = False
            if only_last_words:
                said = ""
        elif reply.unreadable_call:
            control_of(turn).call("", reply.unreadable_call)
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
