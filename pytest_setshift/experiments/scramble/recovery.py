"""How an episode recovers from drift, read from its records."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import groupby
from math import comb

from pytest_setshift.experiments.scramble.records import ScrambleCall, ScrambleTurn
from pytest_setshift.experiments.scramble.world import COMMANDS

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
