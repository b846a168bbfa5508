"""What came of playing a study: each path is finished, or lost for a stated reason."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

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
from pytest_setshift.engine.store import DiskError, Job
from pytest_setshift.engine.tree import Tree
from pytest_setshift.formats.report import Spent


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
