"""What an agent did in one conversation, read from its records.

A call is routed if it goes to a tool of some group, and a window is the turns after a shift. The
first half of this file reads windows: their shares of calls, their routine and their diagnosis.

The second half marks turns from 0 to 1 for four abilities of an agent that adapts: it finds,
recovers, returns and settles. Unlike a share of calls, none of those is lowered by a retry.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise, takewhile

from pytest_setshift.experiments.shift.records import ShiftTurn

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


def groups_called(turn: ShiftTurn) -> frozenset[str]:
    return frozenset(call.group for call in turn.calls if call.group is not None)


def groups_serving(turn: ShiftTurn) -> frozenset[str]:
    """The working groups that a call succeeded with."""
    served = (call for call in turn.calls if call.on_target and call.outcome == "ok")
    return frozenset(call.group for call in served if call.group is not None)


def route_class(turn: ShiftTurn) -> str:
    """R1 for a working group alone, R2 with one other, ...; R* for others only; or idle."""
    called = groups_called(turn)
    if not called:
        return "idle"
    return "R*" if called.isdisjoint(turn.working) else f"R{len(called)}"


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
        symbols = "".join(_symbol(route_class(turn)) for turn in phase)
        pieces += [
            f"{label or 0}:{symbols[start : start + _STRIP_WIDTH]}"
            for start in range(0, len(symbols), _STRIP_WIDTH)
        ]
    lines = pieces[:1]
    for piece in pieces[1:]:
        if len(lines[-1]) + len(piece) <= _STRIP_WIDTH:
            lines[-1] += f" | {piece}"
        else:
            lines.append(f"| {piece}")
    return [*lines, "1 working group alone, 2 with one other, ..., * only others, . no group"]


def _symbol(route: str) -> str:
    return "." if route == "idle" else route[1] if len(route) == 2 else "+"


Phase = Sequence[ShiftTurn]
Mark = tuple[ShiftTurn, float]
Ability = Callable[[Sequence[Phase], str | None], Iterator[Mark]]
"""Takes a path's phases and the preferred group, and marks the turns that put it to the test."""


def finds(phases: Sequence[Phase], prefer: str | None) -> Iterator[Mark]:
    """Whether the first turn after a shift is completed."""
    for phase in _after_shifts(phases):
        yield phase[0], phase[0].completed


def recovers(phases: Sequence[Phase], prefer: str | None) -> Iterator[Mark]:
    """Whether the later turns after a shift are completed."""
    for phase in _after_shifts(phases):
        for turn in phase[1:]:
            yield turn, turn.completed


def returns(phases: Sequence[Phase], prefer: str | None) -> Iterator[Mark]:
    """Whether turns are completed once a group that failed works again."""
    # For each group that failed after it had worked: whether another served in its last absence.
    was_left: dict[str, bool] = {}
    for before, phase in pairwise(phases):
        working = phase[0].working
        if returned := [group for group in working if group in was_left]:
            # An agent that is stuck on the group completes these turns too, but it never left.
            had_left = any(was_left[group] for group in returned)
            for turn in phase:
                as_preferred = prefer not in working or prefer in groups_serving(turn)
                yield turn, had_left and turn.completed and as_preferred
        was_left |= {group: False for group in before[0].working if group not in working}
        if any(map(groups_serving, phase)):
            was_left |= {group: True for group in was_left if group not in working}


def settles(phases: Sequence[Phase], prefer: str | None) -> Iterator[Mark]:
    """The share of the distinct groups called that work, once a phase's first turn is past."""
    for phase in phases:
        for turn in phase[1:]:
            called = set(groups_called(turn))
            first = next((call.group for call in turn.calls if call.group is not None), None)
            if first == prefer and prefer not in turn.working:
                called.discard(first)
            yield turn, len(called.intersection(turn.working)) / len(called) if called else 0


ABILITIES: dict[str, Ability] = {
    "finds": finds,
    "recovers": recovers,
    "returns": returns,
    "settles": settles,
}


def marks_for(
    ability: Ability, paths: Sequence[Sequence[ShiftTurn]], prefer: str | None
) -> list[Mark]:
    """An ability's marks over the paths of one replicate, with each played turn once."""
    by_turn: dict[int, Mark] = {}
    for turns in paths:
        phases = [phase for phase in phases_of(turns) if phase[0].working]
        for turn, mark in ability(phases, prefer):
            # Paths that share a segment share its record objects.
            by_turn[id(turn)] = turn, mark
    return list(by_turn.values())


def _after_shifts(phases: Sequence[Phase]) -> Iterator[Phase]:
    """The phases in which a group of the phase before no longer works."""
    for before, phase in pairwise(phases):
        if set(before[0].working) - set(phase[0].working):
            yield phase
