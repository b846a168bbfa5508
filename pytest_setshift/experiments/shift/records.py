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
