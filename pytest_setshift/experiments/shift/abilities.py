"""Four things that an adapting agent does, each marked turn by turn from 0 to 1.

Unlike shares of calls, none of them is lowered by a retry.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

from pytest_setshift.experiments.shift.records import ShiftTurn, groups_called, groups_serving
from pytest_setshift.experiments.shift.windows import phases_of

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


def marks(ability: Ability, paths: Sequence[Sequence[ShiftTurn]], prefer: str | None) -> list[Mark]:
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
