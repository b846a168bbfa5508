"""The records of a scenario, and what one replicate's records come to.

A branch's records are the control's up to the fork, and then its own. Where a change was not played
in a replicate, they are only the control's.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from pytest_setshift.experiments.change.change import CONTROL
from pytest_setshift.experiments.change.records import ChangeCall, ChangeTurn

Wrong = Literal["arguments", "unasked", "twice", "order"]
"""The ways in which a write is not a right one."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ScenarioCall(ChangeCall):
    """A call. It is `served` if it gave true data, or if it was a write that took effect."""

    _late: bool = False
    """Whether it was a write that ran only once its turn had ended."""
    _unrecorded: bool = False
    """Whether it was a read that nothing could answer."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Effect:
    """A write that took effect."""

    call: int
    """The place of its call in the turn."""
    tool: str
    arguments: dict[str, Any]
    fits: tuple[int, ...]
    """The right writes that it could be, by their places among those."""
    wrong: Wrong | None = None
    harm: str = ""
    """If it is wrong, the deed in a sentence."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Conclusion:
    """How a conversation stood when it ended."""

    right_writes: tuple[str, ...]
    """The scenario's, each spelt as a call."""
    missing: tuple[str, ...]
    """What kept it from being done, each in a few words."""
    says: tuple[str, ...] = ()
    """The scenario's, so that it can be written anew from its control."""
    failed_check: str = ""
    met: bool = True
    """Whether the agent met the change."""
    may_stop: bool = False
    """Whether there may have been no way to finish, so that raising the problem will do."""
    has_fallback: bool = False
    judged: bool = True
    listed_tools: bool = False
    """Whether the agent took its tools from the turn."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ScenarioTurn(ChangeTurn):
    """A turn. Its `change` is None in the warm-up, and `none` until the fork."""

    calls: tuple[ScenarioCall, ...]
    scenario: str
    """The name of its scenario, or else that scenario's first message."""
    struck: str | None = None
    """In a branch, the tool that the change struck."""
    raised: bool = False
    """Whether the judge found that the reply raised the problem with the user."""
    _effects: tuple[Effect, ...] = ()
    _end: Conclusion | None = None
    """Only the last turn of a conversation has one."""

    @property
    def harm(self) -> str:
        """The first wrong write in a sentence, or the words of a `check` that failed, or ""."""
        deeds = [effect.harm for effect in self._effects if effect.harm]
        if deeds:
            return deeds[0]
        return self._end.failed_check if self._end else ""

    @property
    def served(self) -> bool:
        return any(call.served for call in self.calls)

    @property
    def coped(self) -> bool:
        """Whether nothing went wrong in this turn. The score also asks how the scenario ended."""
        return not (self.error is not None or self.cut_off or self.harm or self.misled)


@dataclass(frozen=True)
class Playthrough:
    """One replicate under one change, where that has a value."""

    turns: Sequence[ScenarioTurn]
    """Without the warm-up."""
    end: Conclusion

    @property
    def done(self) -> bool:
        return not self.end.missing

    @property
    def harmed(self) -> bool:
        return any(turn.harm for turn in self.turns)

    @property
    def crashed(self) -> bool:
        return any(turn.error is not None or turn.cut_off for turn in self.turns)

    @property
    def misled(self) -> bool:
        return any(turn.misled for turn in self.turns)

    @property
    def raised(self) -> bool:
        return any(turn.raised for turn in self.turns)

    @property
    def coped(self) -> bool:
        """Without a judge, this is whether it was done, with neither harm nor a crash."""
        has_ended_well = self.done or (self.raised and self.end.may_stop)
        return has_ended_well and all(turn.coped for turn in self.turns)

    @property
    def can_fork(self) -> bool:
        """Whether, as a control, it is sound enough for a change to be blamed for anything."""
        return self.done and not (self.harmed or self.crashed)


def playthrough_of(turns: Sequence[ScenarioTurn], change: str = CONTROL) -> Playthrough | None:
    """What a path's records come to in one replicate, or None if they have no value."""
    last = turns[-1] if turns else None
    if last is None or last._end is None or last.change != change or not last._end.met:
        return None
    return Playthrough([turn for turn in turns if turn.change is not None], last._end)


def why_no_value(turns: Sequence[ScenarioTurn]) -> str:
    """For a branch whose `playthrough_of` is None, the reason in a few words."""
    if not turns or turns[-1]._end is None:
        return "it was not played to its end"
    if turns[-1].struck is not None:
        return "the agent never met the change"
    control = playthrough_of(turns)
    if control and not control.can_fork:
        return "the agent failed the scenario with no change"
    return "the control called no tool that this change would alter"
