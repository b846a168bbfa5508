"""A turn in which the model uses the provider's own tool calling."""

from contextlib import suppress

from pytest_setshift.agents.model.history import History
from pytest_setshift.agents.model.model import Model
from pytest_setshift.agents.model.wire import ToolCall, encode
from pytest_setshift.core.errors import TurnOver
from pytest_setshift.core.turn import Turn, control_of

_NOT_RUN = encode({"ok": False, "error": "The turn was over, so the call was not run."})


def play(model: Model, turn: Turn) -> str:
    """Ask and run calls until the model makes none. The reply is the last thing that it said."""
    history = History(turn)
    history.extend([{"role": "user", "content": turn.prompt}])
    opening = model.opening(turn.system, turn.tools)
    said, first = "", True
    while not turn.done:
        # Only at first, or the model could never end the turn.
        must_call = first and model.options.tool_choice == "required"
        reply, size = model.ask(
            turn, opening, history.items, history.unique_id, must_call=must_call
        )
        if model.options.check_history:
            history.check_growth(size, after_prompt=first)
        history.extend(reply.items)
        said, first = reply.text.strip() or said, False
        if not reply.calls:
            control_of(turn).cut_off = not reply.finished
            break
        history.extend(model.wire.results([(call, _run(turn, call)) for call in reply.calls]))
    return said


def _run(turn: Turn, call: ToolCall) -> str:
    # Every call needs a result, or the next request is refused. The loop ends either way.
    with suppress(TurnOver):
        if record := control_of(turn).call(call.name, call.arguments):
            return record.text
    return _NOT_RUN
