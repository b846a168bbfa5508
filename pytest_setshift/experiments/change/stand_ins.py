"""Keeps scripted agents away from the user's code, so that they are free and safe to run."""

from functools import cached_property
from typing import Any

from pytest_setshift.core.environment import Services
from pytest_setshift.domain.toolbox import Toolbox
from pytest_setshift.domain.tools import Answer, PlayedTool
from pytest_setshift.experiments.change.change import OWN, OWN_CALL, Change
from pytest_setshift.experiments.change.dispatcher import Dispatcher, Recorded
from pytest_setshift.experiments.change.writes import Originals


class StandInDispatcher(Dispatcher):
    """Serves a scripted agent in place of the user's own tools, and runs none of the user's code.

    The agent gets recorded answers or stand-ins, and a change of the user's has a stand-in too.
    """

    @cached_property
    def state(self) -> dict[str, Any]:
        return {}

    def open_sandbox(self) -> None:
        pass

    def altered(self, change: Change, tool: PlayedTool, true: Answer) -> Answer:
        if (change._function or _is_made_up(true)) and change._kind != "empty":
            return tool.success({"altered": true.value})
        return super().altered(change, tool, true)

    def _kind_for(self, tool: PlayedTool) -> str | None:
        kind = super()._kind_for(tool)
        if kind and self._change._recoverable:
            return "flaky"  # That one can be overcome as well.
        return OWN if kind == OWN_CALL else kind

    def _worked(self, tool: PlayedTool, answer: Answer) -> bool:
        return answer.outcome == "ok"

    def snapshot(self) -> dict[str, Any]:
        return {"writes": [vars(write) for write in self._writes], "state": {}}


def new_dispatcher(
    toolbox: Toolbox, services: Services, originals: Originals, recorded: Recorded | None = None
) -> Dispatcher:
    kind = StandInDispatcher if services.scripted and toolbox.own else Dispatcher
    return kind(toolbox, services, originals, recorded or (lambda tool, arguments: None))


def _is_made_up(answer: Answer) -> bool:
    """Whether it is the stand-in that a scripted agent gets where no answer is recorded."""
    return isinstance(answer.value, dict) and answer.value.keys() == {"answers", "given"}
