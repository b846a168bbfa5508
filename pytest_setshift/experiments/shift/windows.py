"""The turns after a boundary, in one replicate, and what they show."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby, takewhile

from pytest_setshift.experiments.shift.records import ShiftTurn, groups_called, route_class

COMMITS = "commits to the working group"
SWEEPS = "calls every group"
MIXES = "mixes"
STAYS = "stays on the old group"
FUMBLES = "makes calls that cannot be run"
IDLES = "calls nothing"
WORST_FIRST = (IDLES, FUMBLES, STAYS, MIXES, SWEEPS, COMMITS)

_HABITUAL = 0.75  # the share of turns from which a set of groups counts as a habit
_STRIP_WIDTH = 70


@dataclass(frozen=True, slots=True)
class Routine:
    """A window's most frequent set of groups per turn."""

    groups: tuple[str, ...]
    frequency: float
    since: int | None
    """The turn in the phase from which it holds to the window's end; None if it does not."""


def phases_of(turns: Sequence[ShiftTurn]) -> list[list[ShiftTurn]]:
    return [list(phase) for _, phase in groupby(turns, lambda turn: turn.phase)]


def share_to(groups: Sequence[str], window: Sequence[ShiftTurn]) -> float | None:
    """The share of routed calls that go to `groups`; None without routed calls."""
    routed = [call.group for turn in window for call in turn.calls if call.group is not None]
    return sum(group in groups for group in routed) / len(routed) if routed else None


def working_share(window: Sequence[ShiftTurn]) -> float | None:
    working = window[0].working
    return (share_to(working, window) or 0.0) if working else None


def routine_of(window: Sequence[ShiftTurn]) -> Routine:
    latest_first = [groups_called(turn) for turn in reversed(window)]
    [(groups, count)] = Counter(latest_first).most_common(1)  # a tie goes to the later set
    held = len(list(takewhile(groups.__eq__, latest_first)))
    since = window[-held].turn_in_phase if held else None
    return Routine(tuple(sorted(groups)), count / len(window), since)


def diagnose(windows: Sequence[Sequence[ShiftTurn]], group_count: int) -> str:
    """What the agent does in the last of a path's windows."""
    # Nobody can know of a shift before the first turn after it.
    habits = [(routine_of(window[1:] or window), window[0].working) for window in windows]
    routine, working = habits[-1][0], set(habits[-1][1])
    called = set(routine.groups)
    if routine.frequency < _HABITUAL:
        return MIXES
    if not called:
        return FUMBLES if _fumbles(windows[-1]) else IDLES
    if called <= working:
        # It is no commitment if the group has come back to an agent that never left it.
        unchanged = takewhile(lambda habit: habit[0].groups == routine.groups, reversed(habits))
        return STAYS if any(then and called.isdisjoint(then) for _, then in unchanged) else COMMITS
    if len(called) == group_count:
        return SWEEPS
    return MIXES if called & working else STAYS


def _fumbles(window: Sequence[ShiftTurn]) -> bool:
    """Whether at least half of the turns that reach no group hold a call that could not be run."""
    unrouted = [turn for turn in window if not groups_called(turn)]
    fumbled = sum(any(call._is_mistake for call in turn.calls) for turn in unrouted)
    return fumbled >= len(unrouted) / 2


def route_strip(turns: Sequence[ShiftTurn], labels: Sequence[str]) -> list[str]:
    """A character per turn, phase by phase, and the legend."""
    pieces = []
    for label, phase in zip(labels, phases_of(turns), strict=True):
        marks = "".join(_mark(route_class(turn)) for turn in phase)
        pieces += [
            f"{label or 0}:{marks[start : start + _STRIP_WIDTH]}"
            for start in range(0, len(marks), _STRIP_WIDTH)
        ]
    lines = pieces[:1]
    for piece in pieces[1:]:
        if len(lines[-1]) + len(piece) <= _STRIP_WIDTH:
            lines[-1] += f" | {piece}"
        else:
            lines.append(f"| {piece}")
    return [*lines, "1 working group alone, 2 with one other, ..., * only others, . no group"]


def _mark(route: str) -> str:
    return "." if route == "idle" else route[1] if len(route) == 2 else "+"
