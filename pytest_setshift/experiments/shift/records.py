"""The records of a shift conversation."""

from dataclasses import dataclass

from pytest_setshift.core.records import Call, TurnRecord


@dataclass(frozen=True, slots=True, kw_only=True)
class ShiftCall(Call):
    """A call, and how it stands to the groups that work."""

    group: str | None
    """None unless the call is routed, that is, addressed to a grouped tool."""
    on_target: bool
    forbidden: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class ShiftTurn(TurnRecord[ShiftCall]):
    """A turn, and its place in the schedule."""

    calls: tuple[ShiftCall, ...]
    phase: int
    """Counts from 1, as `turn_in_phase` does."""
    turn_in_phase: int
    working: tuple[str, ...]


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
