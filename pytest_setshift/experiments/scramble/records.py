"""The records of a scramble episode."""

from dataclasses import dataclass
from typing import Literal

from pytest_setshift.core.records import Call, TurnRecord

EpisodeEnding = Literal["completed", "budget", "gave_up"]
WindowEvent = Literal["opened", "expired"]


@dataclass(frozen=True, slots=True, kw_only=True)
class ScrambleCall(Call):
    """A call, and what lay behind its identifier."""

    function: str | None
    """What the name really led to; None for an unknown name."""
    stale: bool
    window: WindowEvent | None
    request: int = 0
    """The model request of its turn that sent it, from 1; 0 where none had been reported."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ScrambleTurn(TurnRecord[ScrambleCall]):
    """A turn, and its place in the episode."""

    calls: tuple[ScrambleCall, ...]
    task: int
    """The task's place in the episode, from 1."""
    template: str
    chain: tuple[tuple[str, str], ...]
    """The task's steps: each one's function, and the identifier that leads to it now."""
    drifts: int
    """How many drifts came before this turn."""
    ending: EpisodeEnding | None
    """Set on the episode's last turn."""
