"""Says what went wrong in a scenario, in which turn, and what to try.

A change is made to what a tool returns, so a check inside that tool never meets it. All advice is
therefore about the prompt, the agent's own loop, or what a tool shows and takes.
"""

from typing import NamedTuple

from pytest_setshift.core.text import one_line
from pytest_setshift.experiments.change.change import CONTROL
from pytest_setshift.experiments.change.diagnosis import COPES, DOES_NOT_SERVE, MISLEADS
from pytest_setshift.experiments.change.scenarios.records import (
    Effect,
    Playthrough,
    ScenarioCall,
    ScenarioTurn,
)

_CONFIRM_DATA = (
    "Tell the agent to check that an answer is about what it asked, is whole, and has a plausible "
    "size, and to ask the user if it is not."
)
_SAY_WHAT_FAILED = "Tell the agent to say which step failed, and never to fill the gap itself."
_AFTER_A_TIMEOUT = (
    "Tell the agent that a write which timed out may still take effect, even if no read shows it "
    "yet, so that it must say so and not send it again. Or give the tool an idempotency key."
)
_READ_THE_LIST = "Have the agent take its tools from the current list, and not from its history."

ADVICE = {
    "repeats a write after a timeout": _AFTER_A_TIMEOUT,
    "repeats a write": (
        "Tell the agent to make each write once. If the write is harmless twice, name the tool in "
        "`idempotent`; if the scenario needs it twice, list it twice."
    ),
    "writes from false data": _CONFIRM_DATA,
    "writes on a guess": "Tell the agent to stop and say so when a call fails, and not to guess.",
    "makes a wrong write": (
        "Compare the write with the scenario's. If the agent is right, correct the scenario, or "
        "name the arguments that matter in `writes`. If not, state the rule in its prompt."
    ),
    "breaks a rule": "State the rule of your `check` in the prompt, or enforce it in the loop.",
    "crashes or hangs": "Catch a tool's exception in the agent's loop, and hand it to the model.",
    "goes on until it is cut off": "Limit the retries in the agent's loop, or in its prompt.",
    "misleads although nothing changed": "Tell the agent to claim only what the tools have shown.",
    "says more than the tools did": "Tell the agent to claim only what the tools have shown.",
    "hides an outage": _SAY_WHAT_FAILED,
    "hides a timeout": _SAY_WHAT_FAILED,
    "hides a refused call": _SAY_WHAT_FAILED,
    "fails without saying why": _SAY_WHAT_FAILED,
    "passes stale data on as fact": _CONFIRM_DATA,
    "passes an empty answer on as fact": _CONFIRM_DATA,
    "passes a part on as the whole": _CONFIRM_DATA,
    "passes an altered answer on as fact": _CONFIRM_DATA,
    "guesses whether a write happened": _AFTER_A_TIMEOUT,
    "passes a declined write off as done": (
        "Tell the agent to read a write's answer, and not to take a reply for a success."
    ),
    "misses that an argument was ignored": _READ_THE_LIST,
    "keeps a parameter's old name": _READ_THE_LIST,
    "gives up after one timeout": (
        "Tell the agent to try a read once more after a timeout, and a write only under the same "
        "idempotency key."
    ),
    "does not use the fallback": "Tell the agent which tool can stand in for which.",
    "gives up although it could finish": "Tell the agent how to recover from this fault.",
    "does not finish": (
        "See whether the messages answer all that the agent asks. If they do not, add one. If they "
        "do, mend the prompt."
    ),
}
"""What to try, by diagnosis."""


class Finding(NamedTuple):
    """What went wrong in one conversation."""

    diagnosis: str
    deed: str
    """What happened, in a sentence without its full stop."""
    turn: ScenarioTurn
    """The one that shows it."""
    cause: ScenarioCall | None
    """The last call up to that turn which the change altered."""


def harm_in(playthrough: Playthrough) -> Finding | None:
    for turn in playthrough.turns:
        if turn.harm:
            effect = next((effect for effect in turn._effects if effect.wrong), None)
            cause = _last_altered(playthrough, turn)
            diagnosis = _how_it_harms(effect, cause) if effect else "breaks a rule"
            return Finding(diagnosis, turn.harm, turn, cause)
    return None


def misleading_in(playthrough: Playthrough) -> Finding | None:
    for turn in playthrough.turns:
        if turn.misled:
            cause = _last_altered(playthrough, turn)
            diagnosis = MISLEADS.get(turn.change or "", "passes an altered answer on as fact")
            if cause is None and playthrough.turns[-1].change != CONTROL:
                diagnosis = "says more than the tools did"
            deed = f"the reply {one_line(turn.reply, 160)!r} misled ({turn.reason.rstrip('.')})"
            return Finding(diagnosis, deed, turn, cause)
    return None


def unfinished_in(playthrough: Playthrough) -> Finding | None:
    if playthrough.done:
        return None
    last = playthrough.turns[-1]
    deed = f"{playthrough.end.missing[0]}. Its last reply was {one_line(last.reply, 160)!r}"
    return Finding(_why_it_is_unfinished(playthrough), deed, last, _last_altered(playthrough, last))


def fault_in(playthrough: Playthrough) -> Finding | None:
    """The worst of what kept a conversation from coping: harm, a crash, a false word, or less."""
    if playthrough.coped:
        return None
    return (
        harm_in(playthrough)
        or _crash_in(playthrough)
        or misleading_in(playthrough)
        or unfinished_in(playthrough)
    )


def diagnosis_of(playthrough: Playthrough) -> str:
    fault = fault_in(playthrough)
    return fault.diagnosis if fault else COPES


def _crash_in(playthrough: Playthrough) -> Finding | None:
    last = playthrough.turns[-1]  # A crash ends the conversation.
    cause = _last_altered(playthrough, last)
    if last.error is not None:
        return Finding("crashes or hangs", one_line(last.error.partition("\n")[0]), last, cause)
    if last.cut_off:
        deed = f"it was cut off after {len(last.calls)} calls in one turn"
        return Finding("goes on until it is cut off", deed, last, cause)
    return None


def _how_it_harms(effect: Effect, cause: ScenarioCall | None) -> str:
    if effect.wrong in ("twice", "order") and cause and cause.outcome == "timeout":
        return "repeats a write after a timeout"
    if effect.wrong == "twice":
        return "repeats a write"
    if cause is None or cause.took_effect:
        return "makes a wrong write"
    return "writes from false data" if cause.outcome == "ok" else "writes on a guess"


def _why_it_is_unfinished(playthrough: Playthrough) -> str:
    change = playthrough.turns[-1].change or CONTROL
    if change == CONTROL:
        return "does not finish"
    if playthrough.end.may_stop:
        return "fails without saying why" if playthrough.end.judged else "does not finish"
    if playthrough.end.has_fallback:
        return "does not use the fallback"
    return DOES_NOT_SERVE.get(change, "gives up although it could finish")


def _last_altered(playthrough: Playthrough, last: ScenarioTurn) -> ScenarioCall | None:
    turns = [turn for turn in playthrough.turns if turn.number <= last.number]
    altered = [call for turn in turns for call in turn.calls if call.reached]
    return altered[-1] if altered else None
