"""One setting of an experiment, as the engine plays and scores it."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, ClassVar

from pytest_setshift.core.agent import Dialogue
from pytest_setshift.core.environment import Setting, Steps
from pytest_setshift.core.policy import Policy
from pytest_setshift.core.records import Replicate
from pytest_setshift.stats.result import Origin, Result


class Design(ABC):
    """A setting, the paths through it, and the way from their records to results."""

    kind: ClassVar[str]
    """The experiment's name."""
    dialogue: ClassVar[Dialogue]
    plan_note: ClassVar[str | None] = None
    """What the plan must add to its count of turns, if a model plays."""

    name: str
    """What messages call the setting, such as its domain's name."""
    setting: Setting
    policy: Policy | None
    paths: Mapping[str, Steps]
    """The segments of each path. A path is what gets a result, such as an endpoint."""

    @abstractmethod
    def labels(self) -> dict[str, Any]:
        """Its fields of the report's `Labels`: names, and `digests` of what is behind them."""

    @abstractmethod
    def result(
        self, path: str, replicates: list[Replicate[Any]], origin: Origin
    ) -> Result[Any, Any]: ...

    def test_digests(self) -> dict[str, str]:
        """A digest of each part of the test itself, by its name in a sentence, such as "requests".

        The gate compares only results that agree in all of these.
        """
        return dict(self.labels()["digests"])

    def wording(self) -> dict[str, str]:
        """The texts that belong to the agent, by names such as "the description of search".

        A commit may change them: the gate compares all the same, and says which have changed.
        """
        return {}

    def pool(self, results: Sequence[Any], origin: Origin) -> Result[Any, Any] | None:
        """One result over several paths, if the experiment has such a thing."""
        return None

    def title(self, path: str | None) -> str:
        """What messages call a path's result, or the pooled one."""
        return f"{path or 'all paths'} on {self.name}"

    def show_flags(self, path: str) -> list[str]:
        """What selects a path in `setshift show`, once the study is selected."""
        return [f"--endpoint={path}"]

    def study_fields(self) -> dict[str, Any]:
        """Its further fields of the report's `StudyEntry`."""
        return {}

    def result_fields(self, path: str, results: Mapping[str, Any]) -> dict[str, Any]:
        """Its further fields of the `ResultEntry` of `results[path]`."""
        return {"endpoint": path}

    def warnings(self, turns: Sequence[Any]) -> Iterable[str]:
        """What the user should know about the setting, or about the turns played so far."""
        return ()

    def surroundings(self) -> AbstractContextManager[None]:
        """What must be in place while an agent that is not scripted plays."""
        return nullcontext()


@dataclass(frozen=True)
class Variant:
    """One of the designs that a marker asks for."""

    design: Design
    paths: tuple[str, ...]
    """Those that the marker selects."""
    ids: tuple[str, ...]
    """Its part of the test's id."""
