"""A scramble condition as a study."""

from dataclasses import dataclass
from typing import Any

from pytest_setshift.core.records import Replicate
from pytest_setshift.core.seeds import digest
from pytest_setshift.experiments.scramble.environment import ScrambleSetting
from pytest_setshift.experiments.scramble.result import ScrambleResult
from pytest_setshift.stats.result import Origin
from pytest_setshift.study.base import Player, Study
from pytest_setshift.study.run import Run


@dataclass(frozen=True)
class ScrambleDesign:
    setting: ScrambleSetting
    condition: str

    def study(self, run: Run, player: Player, replicates: int) -> "ScrambleStudy":
        return ScrambleStudy(run, player, replicates, self)


class ScrambleStudy(Study[ScrambleResult]):
    kind = "scramble"

    def __init__(self, run: Run, player: Player, replicates: int, design: ScrambleDesign) -> None:
        setting = design.setting
        paths = {design.condition: setting.steps}
        super().__init__(run, player, replicates, setting, setting.policy, paths)
        self.design = design
        self._world = setting.world

    def _labels(self) -> dict[str, Any]:
        dynamics = digest(self.setting.identity["dynamics"])
        return {
            "world": self._world.name,
            "dynamics": self.design.condition,
            "digests": {"world": self._world._digest, "dynamics": dynamics},
        }

    def _result(
        self, name: str, replicates: list[Replicate[Any]], origin: Origin
    ) -> ScrambleResult:
        identifiers = len(self._world._functions)
        return ScrambleResult(self.design.setting.dynamics, replicates, origin, identifiers)

    def _for(self, run: Run, player: Player) -> "ScrambleStudy":
        return ScrambleStudy(run, player, self.replicates, self.design)

    def _title(self, name: str) -> str:
        return f"{name} on {self._world.name}"
