"""What a study is: one player in one design. A spec never changes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from pytest_setshift.core.environment import RewindingSetting
from pytest_setshift.core.secrets import mask
from pytest_setshift.core.seeds import digest
from pytest_setshift.engine.store import Job
from pytest_setshift.experiments.design import Design
from pytest_setshift.formats.labels import BUILT_IN

NO_EFFECT_ON_SCORES = ("retries", "check_history", "auth_header")
"""The tool loop's options that a resumed run may change."""

OWN_SET_UP = "the set-up of"
"""How that line of `Player.fixtures` begins which keeps a test function's play to itself."""

NEIGHBOURS = "the neighbours' fixture"
"""How those lines begin that name a fixture which other tests may have left in force."""


def affecting_scores(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name not in NO_EFFECT_ON_SCORES}


@dataclass(frozen=True)
class Player:
    """Who plays. Two different agents never have the same name and fixtures."""

    name: str
    model: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict, repr=False)
    fixtures: tuple[str, ...] = ()
    """The conditions of play that no digest covers: fixtures, parameters, objects and calls."""

    @property
    def scripted(self) -> bool:
        return self.name.startswith("sim:")

    @property
    def is_ours(self) -> bool:
        """Whether we know what its options mean."""
        return self.scripted or self.name == BUILT_IN


@dataclass(frozen=True, kw_only=True, eq=False)
class Spec:
    """All that a study's records depend on, but the agent's own behaviour."""

    design: Design
    player: Player
    seed: int
    paths: tuple[str, ...]
    """Those of the design that are wanted, in its order."""
    replicates: int
    """How many the study asks for. They can be played in any number of ranges."""

    @cached_property
    def key(self) -> str:
        """Studies with the same key share segments."""
        player = self.player
        options = affecting_scores(player.options) if player.is_ours else player.options
        return self.key_with(options, player.fixtures)

    def key_with(self, options: Mapping[str, Any], fixtures: Sequence[str]) -> str:
        parts = [self.design.setting.identity, self.player.name, self.player.model, options]
        # Without fixtures, the key is the one that format 1 had.
        return digest(*parts, self.seed, *fixtures)

    @cached_property
    def labels(self) -> dict[str, Any]:
        """The fields of the report's `Labels`."""
        return self._names | {
            "test_digests": self.design.test_digests(),
            "fixtures": mask(self.player.fixtures),
        }

    @cached_property
    def id(self) -> str:
        """The same for specs that differ only in their paths."""
        return digest(self.key, self._names, self.replicates, *self.design.code_digests)[:8]

    @cached_property
    def _names(self) -> dict[str, Any]:
        labels, policy = self.design.labels(), self.design.policy
        if policy:
            labels["digests"]["policy"] = digest(policy.text)
        if tools := self.design.tools_digest():
            labels["digests"]["tools"] = tools
        return labels | {
            "kind": self.design.kind,
            "agent": mask(self.player.name),
            "model": mask(self.player.model),
            "options": mask(self.player.options),
            "seed": self.seed,
            "policy": policy.name if policy else None,
        }

    def including(self, paths: Iterable[str]) -> "Spec":
        """A spec that wants these paths too."""
        wanted = set(self.paths)
        for path in paths:
            wanted.update([path, *self.design.played_with(path)])
        if len(wanted) == len(self.paths):
            return self
        return replace(self, paths=tuple(path for path in self.design.paths if path in wanted))

    def turns(self, jobs: Iterable[Job], *, forks: bool = True) -> int:
        """The turns that jobs take. Where branches may stop early, this is the most."""
        setting = self.design.setting
        if isinstance(setting, RewindingSetting):
            return sum(
                setting.most_turns(self.seed, job.replicate, job.path[-1], forks=forks)
                for job in jobs
            )
        return sum(setting.turns(step) for job in jobs for step in job.steps)

    @property
    def turns_without_forks(self) -> int:
        """The most that the whole study takes if each path has to be played from its start."""
        setting, paths = self.design.setting, [self.design.paths[path] for path in self.paths]
        if isinstance(setting, RewindingSetting):
            return sum(
                setting.most_turns(self.seed, replicate, steps[-1], forks=False)
                for replicate in range(self.replicates)
                for steps in paths
            )
        return self.replicates * sum(setting.turns(step) for steps in paths for step in steps)

    def least_turns(self, jobs: Iterable[Job]) -> int:
        """The turns that jobs take whatever the agent does."""
        if isinstance(self.design.setting, RewindingSetting):
            return self.turns(job for job in jobs if job.parent is None)
        return self.turns(jobs)
