"""A shift tree as a study."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from pytest_setshift.core.records import Replicate
from pytest_setshift.experiments.shift.result import ShiftResult, ShiftTree
from pytest_setshift.experiments.shift.schedule import Schedule
from pytest_setshift.experiments.shift.setting import ShiftSetting
from pytest_setshift.stats.result import Origin
from pytest_setshift.study.base import Player, Study
from pytest_setshift.study.run import Run


@dataclass(frozen=True)
class ShiftDesign:
    setting: ShiftSetting
    schedule: Schedule
    window: int | None = None

    def study(self, run: Run, player: Player, replicates: int) -> "ShiftStudy":
        return ShiftStudy(run, player, replicates, self)


class ShiftStudy(Study[ShiftResult]):
    kind = "shift"

    def __init__(self, run: Run, player: Player, replicates: int, design: ShiftDesign) -> None:
        setting, schedule = design.setting, design.schedule
        paths = {path: schedule._steps(path) for path in schedule.paths}
        super().__init__(run, player, replicates, setting, setting.policy, paths)
        self.design = design
        self._domain = setting.domain
        self._endpoints = {each.path: each for each in schedule._endpoints(setting.groups)}

    def pool(self, results: Sequence[ShiftResult]) -> ShiftTree:
        return ShiftTree(
            results,
            Origin(
                title=self._title(self.design.schedule.name),
                reference=lambda: self._reference_study.pool([r.reference for r in results]),
            ),
        )

    def _labels(self) -> dict[str, Any]:
        return {
            "domain": self._domain.name,
            "framing": self.design.setting.framing,
            "schedule": self.design.schedule.name,
            "window": self.design.window,
            "digests": {"domain": self._domain._digest, "schedule": self.design.schedule._digest},
        }

    def _result(self, name: str, replicates: list[Replicate[Any]], origin: Origin) -> ShiftResult:
        groups, window = self.design.setting.groups, self.design.window
        return ShiftResult(self._endpoints[name], replicates, origin, groups, window)

    def _for(self, run: Run, player: Player) -> "ShiftStudy":
        return ShiftStudy(run, player, self.replicates, self.design)

    def _title(self, name: str) -> str:
        return f"{name} on {self._domain.name}"

    def _surroundings(self) -> AbstractContextManager[None]:
        if self.player.scripted or not any(tool.http for _, tool in self._domain._tools()):
            return super()._surroundings()
        from pytest_setshift.domain.interception import intercepting

        return intercepting(self._domain)
