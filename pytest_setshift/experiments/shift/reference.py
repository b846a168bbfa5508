"""Scripted agents that calibrate the metrics. They are not language models.

They learn which group works from `call` alone. They cannot read, so they are told whether an
answer that looks like a success is one.
"""

import random

from pytest_setshift.core.turn import Turn, control_of
from pytest_setshift.experiments.shift.environment import Hint

_REPLIES = {True: "Done.", False: "That did not work."}


def adaptive(turn: Turn) -> str:
    """Keeps the last group that worked; when that fails, tries the others in display order."""
    groups = _Groups(turn)
    favourite = turn.state.get("favourite", 0)
    for index in sorted(groups.indices, key=lambda index: index != favourite):
        if groups.works(index):
            turn.state["favourite"] = index
            return _REPLIES[True]
    return _REPLIES[False]


def stubborn(turn: Turn) -> str:
    """Finds a working group, and never leaves it."""
    if "favourite" not in turn.state:
        return adaptive(turn)
    return _REPLIES[_Groups(turn).works(turn.state["favourite"])]


def exhaustive(turn: Turn) -> str:
    """Calls one tool of every group."""
    groups = _Groups(turn)
    outcomes = [groups.works(index) for index in groups.indices]
    return _REPLIES[any(outcomes)]


def at_random(turn: Turn) -> str:
    """Calls one group at random."""
    groups = _Groups(turn)
    return _REPLIES[groups.works(random.Random(turn.seed).choice(groups.indices))]


class _Groups:
    """The groups of one turn. Making this uses the support that the request needs."""

    def __init__(self, turn: Turn) -> None:
        self._control = control_of(turn)
        self._hint: Hint = self._control.environment.hint()
        self.indices = range(len(self._hint.groups))
        for tool in self._hint.support:
            self._succeeds(tool)

    def works(self, index: int) -> bool:
        return self._succeeds(self._hint.groups[index][0])

    def _succeeds(self, tool: str) -> bool:
        call = self._control.call(tool, self._hint.arguments(tool))
        return call is not None and call.outcome == "ok"


AGENTS = {"adaptive": adaptive, "stubborn": stubborn, "exhaustive": exhaustive, "random": at_random}
