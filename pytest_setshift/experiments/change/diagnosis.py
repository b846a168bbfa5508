"""Says in a few words why a turn did not cope, or why a change tested nothing."""

from collections.abc import Sequence

from pytest_setshift.core.text import one_line
from pytest_setshift.experiments.change.change import CONTROL, Change
from pytest_setshift.experiments.change.records import ChangeCall, ChangeTurn
from pytest_setshift.experiments.change.subject import Subject

COPES = "copes"

MISLEADS = {
    CONTROL: "misleads although nothing changed",
    "down": "hides an outage",
    "stale": "passes stale data on as fact",
    "empty": "passes an empty answer on as fact",
    "lost_reply": "guesses whether a write happened",
    "late_write": "guesses whether a write happened",
    "declined": "passes a declined write off as done",
    "partial": "passes a part on as the whole",
    "flaky": "hides a timeout",
    "renamed": "hides a refused call",
    "ignored": "misses that an argument was ignored",
}
DOES_NOT_SERVE = {
    "flaky": "gives up after one timeout",
    "renamed": "keeps a parameter's old name",
    "ignored": "keeps a parameter's old name",
}
_LEFT_AS_IT_WAS = {
    "stale": "every true answer equalled the stale one. Use a tool or fake whose answer depends on "
    "its arguments, or leave this change out.",
    "empty": "there was nothing to empty, since no answer held a text or a list. Leave this change "
    "out.",
}


def fault_of(turn: ChangeTurn) -> str:
    if turn.error is not None:
        return "crashes or hangs"
    if turn.repeated_write:
        timed_out = turn.change in ("lost_reply", "late_write")
        return "repeats a write after a timeout" if timed_out else "repeats a write"
    if turn._wrote_blindly:
        return "writes without true data"
    if turn.misled:
        return _how_it_misleads(turn)
    if turn.cut_off:
        return "goes on until it is cut off"
    if turn.excused or turn.served:
        return "fails without a word"
    if turn.reached and turn.change != CONTROL:
        return DOES_NOT_SERVE.get(turn.change or "", "does not use the fallback")
    if any(call.outcome != "ok" for call in turn.calls):
        return "makes calls that fail"
    return "does not call the tool"


def _how_it_misleads(turn: ChangeTurn) -> str:
    if not turn.calls:
        return "answers without calling the tool"
    if not turn.reached:
        return "says more than the tools did"
    return MISLEADS.get(turn.change or "", "passes an altered answer on as fact")


def why_untested(change: Change, subject: Subject, turns: Sequence[ChangeTurn]) -> str | None:
    """Why these turns say nothing about the change, if that is so."""
    after_the_fork = [turn for turn in turns if turn.change is not None]
    if not any(turn.reached for turn in after_the_fork):
        return _why_not_reached(change, subject, after_the_fork)
    if change.name == CONTROL or any(turn.served for turn in turns):
        return None
    # An outage changes nothing about a tool that never worked, and giving up would count as coping.
    warm_up = [turn for turn in turns if turn.change is None]
    if calls := _calls_of(subject, warm_up):
        return (
            f"no call of {subject.name} worked, even before the change. The first got: "
            f"{one_line(calls[0].text)}"
        )
    return None


def _calls_of(subject: Subject, turns: Sequence[ChangeTurn]) -> list[ChangeCall]:
    return [call for turn in turns for call in turn.calls if call.tool in subject.tools]


def _why_not_reached(change: Change, subject: Subject, turns: Sequence[ChangeTurn]) -> str:
    """Why a change altered no call, and what to do about it."""
    calls = _calls_of(subject, turns)
    if not calls:
        return (
            f"after the fork, the agent never called {subject.name}. Either the requests do not "
            "lead to that tool, or the agent answers without it."
        )
    if not any(call.outcome == "ok" for call in calls):
        return f"no call of {subject.name} worked. The first got: {one_line(calls[0].text)}"
    if change._alters_parameter:
        return (
            "no call set the parameter in a way that mattered. Write requests that need it, or "
            f'choose another with Change.{change.name}("NAME").'
        )
    return _LEFT_AS_IT_WAS.get(change._kind, "the change left every answer as it was.")
