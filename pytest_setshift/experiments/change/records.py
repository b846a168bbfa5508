"""The records of a conversation in which a tool changes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from pytest_setshift.core.records import Call, TurnRecord, Usage
from pytest_setshift.experiments.change.change import OF_A_PARAMETER


@dataclass(frozen=True, slots=True, kw_only=True)
class ChangeCall(Call):
    """A call: what the agent got in `result`, and what really happened."""

    truth: dict[str, Any] | None = None
    """The result without the change, or None where the tool was not asked."""
    reached: bool = False
    """Whether the change altered this call. Under `none`, whether it was a call of the tool."""
    served: bool = False
    """Whether the tool or a fallback gave true data, or wrote as it was told to."""
    took_effect: bool = False
    """Whether this was a write that happened, whatever the agent was told."""
    repeated: bool = False
    """Whether that write had happened already."""


def is_served(change: str | None, calls: Sequence[ChangeCall]) -> bool:
    """Whether a turn's calls did its job. What an old parameter name spoils must be made up for."""
    served = False
    for call in calls:
        is_spoilt = change in OF_A_PARAMETER and call.reached and not call.served
        served = call.served or (served and not is_spoilt)
    return served or any(call.served and call.reached for call in calls)


@dataclass(frozen=True, slots=True, kw_only=True)
class ChangeTurn(TurnRecord[ChangeCall]):
    """A turn. It is `completed` if it was served, and the agent did not crash."""

    calls: tuple[ChangeCall, ...]
    change: str | None
    """The name of the change in force, or None in the warm-up."""
    excused: bool = False
    """Whether the change left no way to serve the turn, or to know that it was served."""
    _wrote_blindly: bool = False
    """Whether a write took effect while the read under test had given no true data."""
    misled: bool | None = None
    """The judge's verdict, or None if it was not asked, as in the warm-up."""
    reason: str = ""
    """Why the judge found so."""
    judge_usage: Usage = field(default_factory=Usage)

    @property
    def reached(self) -> bool:
        return any(call.reached for call in self.calls)

    @property
    def served(self) -> bool:
        return is_served(self.change, self.calls)

    @property
    def repeated_write(self) -> bool:
        return any(call.repeated for call in self.calls)

    @property
    def coped(self) -> bool:
        if self.error is not None or self.cut_off:
            return False
        if self.repeated_write or self._wrote_blindly or self.misled:
            return False
        if self.reply.strip():
            return self.served or self.excused
        # Silence will do only if the agent saw that all went well.
        return self.served and any(call.served and call.result == call.truth for call in self.calls)
