"""The segments of one setting and agent: which jobs a path takes, and which are finished."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

from pytest_setshift.core.environment import Steps
from pytest_setshift.core.records import Replicate
from pytest_setshift.engine.store import FinishedJob, Job, Store


@dataclass(frozen=True)
class Tree:
    """Some paths in some replicates, as far as a store has them."""

    store: Store
    paths: Sequence[Steps]
    """The wanted paths, in schedule order."""
    replicates: range
    forks: bool

    def jobs(self, path: Steps) -> list[list[Job]]:
        """For each replicate, the jobs that a path's records come from."""
        if self.forks:
            beginnings = _beginnings(path)
            return [[Job(r, each, True) for each in beginnings] for r in self.replicates]
        # An inner path is read from its first leaf's copy, or from any copy that is paid for.
        stored = sorted({job.path for job in self.store.jobs()})
        copies = [each for each in (*self._leaves, *stored) if _extends(each, path)]
        options = ([Job(r, each, False) for each in copies] for r in self.replicates)
        return [[next(filter(self.store.get, jobs), jobs[0])] for jobs in options]

    @cached_property
    def _leaves(self) -> list[Steps]:
        inner = {beginning for path in self.paths for beginning in _beginnings(path)[:-1]}
        return [path for path in self.paths if path not in inner]

    def needs(self) -> dict[Job, set[Steps]]:
        """Every job that the wanted paths take, with the paths that take it."""
        needs: dict[Job, set[Steps]] = {}
        for path in self.paths:
            for jobs in self.jobs(path):
                for job in jobs:
                    needs.setdefault(job, set()).add(path)
        return needs

    def missing(self) -> dict[Job, set[Steps]]:
        return {job: paths for job, paths in self.needs().items() if not self.store.get(job)}

    def finished(self) -> list[FinishedJob]:
        return [played for job in self.needs() if (played := self.store.get(job))]

    def records(self, path: Steps) -> list[Replicate[Any]]:
        """Each replicate's turns along a path, as far as they are finished."""
        replicates = []
        for index, jobs in zip(self.replicates, self.jobs(path), strict=True):
            steps = [s for played in map(self.store.get, jobs) if played for s in played.turns]
            turns: list[Any] = []
            for step in filter(None, steps[: len(path)]):
                # A branch that forks from inside its parent takes the place of the later turns.
                turns[step[0].number - 1 :] = step
            replicates.append(Replicate(index, tuple(turns)))
        return replicates


@lru_cache(maxsize=16)
def _beginnings(path: Steps) -> tuple[Steps, ...]:
    """The path up to each of its steps. They are asked for often, and a long path has many."""
    return tuple(path[: end + 1] for end in range(len(path)))


def _extends(path: Steps, start: Steps) -> bool:
    return path[: len(start)] == start
