"""What the conversations of a study share: the scenarios, their order, and their most turns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pytest_setshift.core.environment import RewindingSetting
from pytest_setshift.core.functions import source_digest
from pytest_setshift.core.seeds import digest, seeded
from pytest_setshift.domain.own import OwnTools
from pytest_setshift.domain.scenarios import Scenario
from pytest_setshift.domain.toolbox import Toolbox
from pytest_setshift.experiments.change.change import Change
from pytest_setshift.experiments.change.judge import Judge
from pytest_setshift.experiments.change.scenarios.recordings import Recordings
from pytest_setshift.experiments.change.scenarios.records import (
    ScenarioTurn,
)
from pytest_setshift.experiments.change.scenarios.strikes import Targets

CONTROL_STEP = "control"


@dataclass(frozen=True, eq=False, kw_only=True)
class Lineup(RewindingSetting):
    """A domain's scenarios, the changes that they undergo, and who judges the replies."""

    toolbox: Toolbox
    scenarios: Sequence[Scenario]
    """All of the domain's or, if `tool=` names one, those that call it."""
    tool: str | None
    targets: Targets
    changes: Mapping[str, Change]
    """By the names of their segments, without the control."""
    warm_up: int
    judge: Judge

    record_type = ScenarioTurn

    @property
    def own(self) -> OwnTools:
        assert self.toolbox.own
        return self.toolbox.own

    @cached_property
    def identity(self) -> dict[str, Any]:
        # The changes are not here, so tests that ask for different ones share their controls.
        policy = self.toolbox.policy
        identity = {
            "domain": self.toolbox.identity,
            "scenarios": [self.scenarios_digest, digest([s.name for s in self.own.scenarios])],
            "tool": self.tool,
            "warm_up": self.warm_up,
            "judge": self.judge.digest,
            "policy": policy.text if policy else None,
        }
        # What a check finds is stored with the turns, so another check needs another play.
        return identity | ({"check": source_digest(self.own.check)} if self.own.check else {})

    @cached_property
    def scenarios_digest(self) -> str:
        """Of all the domain's, since any of them can be a warm-up or lend an answer."""
        return digest(
            [
                digest(
                    each.messages,
                    each.says,
                    [
                        [c.tool, c.arguments, c.is_recorded, c.answer, c.failed]
                        for c in each._listed
                    ],
                )
                for each in self.own.scenarios
            ]
        )

    @cached_property
    def recordings(self) -> Recordings:
        return Recordings(self.toolbox)

    @property
    def period(self) -> int:
        return len(self.scenarios)

    def draw(self, seed: int, replicate: int) -> list[Scenario]:
        """A replicate's scenarios: those of its warm-up, and then its own."""
        place = self._order(seed)[replicate % self.period]
        own = self.scenarios[place]
        if not self.warm_up:
            return [own]
        # A habit forms best on the tool under test, so its scenarios are taken first.
        rng = seeded("warm-up", seed, replicate)
        near = [*self.scenarios[:place], *self.scenarios[place + 1 :]]
        taken = rng.sample(near, min(self.warm_up, len(near)))
        return [*rng.sample(self._others, self.warm_up - len(taken)), *taken, own]

    def most_turns(self, seed: int, replicate: int, step: str, *, forks: bool) -> int:
        *warm_up, own = self.draw(seed, replicate)
        if step != CONTROL_STEP and not self._could_meet(step, own):
            return 0
        played = [own] if forks and step != CONTROL_STEP else [*warm_up, own]
        return sum(len(each.messages) for each in played)

    def turns(self, step: str) -> int:
        return 1  # Only the order in which jobs start goes by this.

    def runs_users_code(self, *, scripted: bool) -> bool:
        return not scripted

    @cached_property
    def _memo(self) -> dict[object, Any]:
        return {}

    @cached_property
    def _others(self) -> list[Scenario]:
        """The domain's scenarios that are not the study's."""
        studied = set(self.scenarios)
        return [each for each in self.own.scenarios if each not in studied]

    def _order(self, seed: int) -> Sequence[int]:
        if seed not in self._memo:
            self._memo[seed] = seeded("scenarios", seed).sample(range(self.period), self.period)
        order: Sequence[int] = self._memo[seed]
        return order

    def _could_meet(self, step: str, scenario: Scenario) -> bool:
        key = step, id(scenario)
        if key not in self._memo:
            self._memo[key] = self.targets.in_scenario(self.changes[step], scenario)
        return bool(self._memo[key])
