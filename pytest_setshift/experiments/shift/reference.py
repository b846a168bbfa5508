"""Scripted agents that calibrate the metrics. They are not language models.

They learn which group works from `call` alone.
"""

import random
from collections.abc import Callable

from pytest_setshift.core.environment import Skill
from pytest_setshift.core.turn import Turn, control_of
from pytest_setshift.experiments.shift.environment import Hint

_REPLIES = {True: "Done.", False: "That did not work."}


def adaptive(turn: Turn) -> str:
    """Keeps the last group that worked; when that fails, tries the others in display order."""
    works = _prepare(turn)
    favourite = turn.state.get("favourite", 0)
    for index in sorted(range(len(turn.skills)), key=lambda index: index != favourite):
        if works(turn.skills[index]):
            turn.state["favourite"] = index
            return _REPLIES[True]
    return _REPLIES[False]


def stubborn(turn: Turn) -> str:
    """Finds a working group, and never leaves it."""
    if "favourite" not in turn.state:
        return adaptive(turn)
    return _REPLIES[_prepare(turn)(turn.skills[turn.state["favourite"]])]


def exhaustive(turn: Turn) -> str:
    """Calls one tool of every group."""
    return _REPLIES[True in list(map(_prepare(turn), turn.skills))]


def at_random(turn: Turn) -> str:
    """Calls one group at random."""
    return _REPLIES[_prepare(turn)(random.Random(turn.seed).choice(turn.skills))]


def _prepare(turn: Turn) -> Callable[[Skill], bool]:
    """Use the support that the request needs, and return the way to try a group."""
    control = control_of(turn)
    hint: Hint = control.environment.hint()

    def succeeds(tool: str) -> bool:
        call = control.call(tool, hint.arguments(tool))
        return bool(call and call.result["ok"])

    for tool in hint.support:
        succeeds(tool)
    return lambda skill: succeeds(skill.tools[0])


AGENTS = {"adaptive": adaptive, "stubborn": stubborn, "exhaustive": exhaustive, "random": at_random}
