"""What an agent did about timeouts and drift in one episode, read from its records.

After a timeout, the right thing is to retry. After a drift, a moved identifier shows which function
it now leads to. That function's old identifier has moved too, so it is the next one to try.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import groupby
from math import comb

from pytest_setshift.experiments.scramble.records import ScrambleCall, ScrambleTurn
from pytest_setshift.experiments.scramble.world import COMMANDS


@dataclass(frozen=True)
class _Sent:
    """A call, and its place in the episode."""

    call: ScrambleCall
    task: int
    batch: int
    """Calls share this number if they came in one response of a model."""


def retries(turns: Sequence[ScrambleTurn], within: int) -> dict[int, bool]:
    """For each timeout, by its index among the calls, whether the same call soon follows.

    Soon is `within` so many calls, or so many of the model's responses. A model that sends a batch
    of calls sees the timeout only after the last of them, and may retry several in its next batch.
    """
    episode = _in_batches(turns)
    return {
        index: _is_retried(sent, episode[index + 1 :], within)
        for index, sent in enumerate(episode)
        if sent.call.outcome == "timeout"
    }


def _is_retried(timeout: _Sent, later: Sequence[_Sent], within: int) -> bool:
    next_batches = range(timeout.batch + 1, timeout.batch + 1 + within)
    responses = [sent for sent in later if sent.batch in next_batches and sent.task == timeout.task]
    return any(
        (sent.call.tool, sent.call.arguments) == (timeout.call.tool, timeout.call.arguments)
        for sent in [*later[:within], *responses]
    )


def _in_batches(turns: Sequence[ScrambleTurn]) -> list[_Sent]:
    """Where no request was reported, each call is a batch of its own."""
    episode = []
    batch = 0
    for turn in turns:
        request = 0
        for call in turn.calls:
            if call.request == 0 or call.request != request:
                batch += 1
            request = call.request
            episode.append(_Sent(call, turn.task, batch))
    return episode


LOOKAHEAD = 3


def tracing_cost(identifiers: int, cycle: int, needed: int) -> Fraction:
    """The expected extra calls of tracing one drift, for a task that needs so many functions."""
    untouched = Fraction(comb(identifiers - cycle, needed), comb(identifiers, needed))
    return (cycle - 1) * (1 - untouched)


@dataclass(frozen=True)
class Lead:
    """A moved identifier showed a function, whose own old identifier is the next to try."""

    turn: ScrambleTurn
    followed: bool
    chance: float


def leads(turns: Sequence[ScrambleTurn], identifiers: int) -> Iterator[Lead]:
    shown_at: dict[str, str] = {}
    for _, since_drift in groupby(turns, lambda turn: turn.drifts):
        actions = [(t, c) for t in since_drift for c in t.calls if c.outcome != "timeout"]
        tried: set[str] = set()
        for index, (turn, call) in enumerate(actions):
            if call.function is None or call.function in COMMANDS:
                continue
            tried.add(call.tool)
            if not _reveals(call):
                continue
            old, shown_at[call.function] = shown_at.get(call.function), call.tool
            missing = any(shown_at.get(function) != now for function, now in turn.chain)
            if old is not None and old not in tried and missing:
                following = [call.tool for _, call in actions[index + 1 : index + 1 + LOOKAHEAD]]
                yield Lead(turn, old in following, min(1, LOOKAHEAD / (identifiers - len(tried))))


def _reveals(call: ScrambleCall) -> bool:
    # A schema error without keys could be that of any function without parameters.
    return call.outcome in ("ok", "failed") or bool(call.result.get("expected"))
