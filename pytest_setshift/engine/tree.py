"""The tree of a study's segments: which jobs a path takes, and what came of playing them.

Each path is finished, or lost for a stated reason.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property, lru_cache
from typing import Any

from pytest_setshift.core.environment import Steps
from pytest_setshift.core.errors import (
    AgentError,
    BudgetSpent,
    InputError,
    JudgeFailed,
    NothingTested,
    SetshiftError,
)
from pytest_setshift.core.records import Replicate
from pytest_setshift.engine.spec import Spec
from pytest_setshift.engine.store import DiskError, FinishedJob, Job, Store
from pytest_setshift.formats.report import Spent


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


class Reason(Enum):
    """The kinds of loss. None of them is ever scored."""

    AGENT = "the agent crashed or hung"
    INPUT = "an option, a key or a hook is wrong"
    PLAY = "a provider or a tool gave out"
    JUDGE = "the judge gave no verdict"
    BUDGET = "a budget is spent"
    DISK = "nothing more can be saved"
    INTERRUPTED = "the run was interrupted"
    NO_CALLS = "no call reached the tools, or what was to be tested of them"

    @classmethod
    def of(cls, error: BaseException) -> "Reason":
        kinds: dict[type[SetshiftError], Reason] = {
            AgentError: cls.AGENT,
            BudgetSpent: cls.BUDGET,
            InputError: cls.INPUT,
            JudgeFailed: cls.JUDGE,
            DiskError: cls.DISK,
            NothingTested: cls.NO_CALLS,
        }
        return next((kinds[kind] for kind in kinds if isinstance(error, kind)), cls.PLAY)


@dataclass(frozen=True)
class Loss:
    """Why something was not finished."""

    reason: Reason
    message: str
    job: Job | None = None
    """None if the cause was not one job's."""

    @property
    def resumable(self) -> bool:
        """Whether going on from the finished segments can mend it."""
        return self.reason is not Reason.NO_CALLS


@dataclass(frozen=True)
class StudyOutcome:
    """Every path of the spec is in `finished` or in `lost`, unless the study is only planned."""

    spec: Spec
    tree: Tree
    finished: Mapping[str, list[Replicate[Any]]] = field(default_factory=dict)
    lost: Mapping[str, Loss] = field(default_factory=dict)
    spent: Spent = field(default_factory=Spent)
    """By this play alone, on lost turns too."""
    interruption: BaseException | None = None
    """What cut play short, such as Ctrl-C. The caller raises it, once it has saved the rest."""
