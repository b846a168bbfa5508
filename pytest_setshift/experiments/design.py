"""One setting of an experiment, as the engine plays and scores it."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, ClassVar

from pytest_setshift.core.agent import Dialogue
from pytest_setshift.core.environment import Setting, Steps
from pytest_setshift.core.policy import Policy
from pytest_setshift.core.records import Call, Replicate, TurnRecord
from pytest_setshift.core.text import one_line
from pytest_setshift.stats.result import Origin, Result


@dataclass(frozen=True, repr=False)  # A URL can hold a key.
class JudgeChoice:
    """The model that a design's environment asks when it reviews a turn."""

    model: str
    base_url: str | None
    """Its own server, if it has one."""

    def server(self, players_model: str | None, base_url: str | None) -> str | None:
        """Where it is asked, in a run with this `--setshift-base-url`. None is its provider."""
        if self.base_url:
            return self.base_url
        # One provider's key must not go to a server that was named for another's model.
        sharing = ("chat", (players_model or self.model).partition(":")[0])
        return base_url if self.model.partition(":")[0] in sharing else None


class Design(ABC):
    """A setting, the paths through it, and the way from their records to results."""

    kind: ClassVar[str]
    """The experiment's name."""
    dialogue: ClassVar[Dialogue]
    gated_as_one: ClassVar[bool] = False
    """Whether `--setshift-detect` judges its pooled scores, and not those of each path."""
    plan_note: ClassVar[str | None] = None
    """What the plan must add to its count of turns, if a model plays."""

    name: str
    """What messages call the setting, such as its domain's name."""
    setting: Setting
    policy: Policy | None
    paths: Mapping[str, Steps]
    """The segments of each path. A path is what gets a result, such as an endpoint."""
    judge_model: JudgeChoice | None = None
    scenarios: int = 0
    """How many scenarios its replicates take turns to play, if it has any.

    Its scores then lack a value in many replicates, and `result` decides if nothing was tested.
    """
    starts_servers: bool = False
    """Whether even a scripted agent needs servers, which a bare `pytest` must not start."""
    guards_free_runs: bool = False
    """Whether a run that asks for `sim:` is refused if the marker names a real agent or model."""
    user_objects: Mapping[str, object] = MappingProxyType({})
    """The objects with the user's code that all its paths use, by names such as "the judge".

    Nobody can tell whether two pieces of code do the same, so tests share play only where these
    are the very same objects.
    """
    code_digests: Sequence[str] = ()
    """Of the user's code in its paths. Designs that differ in these are different studies."""

    @abstractmethod
    def labels(self) -> dict[str, Any]:
        """Its fields of the report's `Labels`: names, and `digests` of what is behind them."""

    @abstractmethod
    def result(
        self, path: str, replicates: list[Replicate[Any]], origin: Origin
    ) -> Result[Any, Any]: ...

    def check(self, *, scripted: bool) -> None:
        """Raise `InputError` if play could not start. This comes after collection."""
        return

    def why_skipped(self, path: str) -> str | None:
        """Why a path turns out not to apply, which could not be known at collection."""
        return None

    def played_with(self, path: str) -> Sequence[str]:
        """The paths that are played whenever this one is, such as its control."""
        return ()

    def questions(self, turns: Sequence[Any], after: Sequence[Any]) -> list[str]:
        """For the plan: what the `judge_model` is sent about `turns`, which follow `after`."""
        return []

    def left_out_of_plan(self) -> Iterable[str]:
        """Sentences on what the plan's estimate for this design does not count."""
        return ()

    def test_digests(self) -> dict[str, str]:
        """A digest of each part of the test itself, by its name in a sentence, such as "requests".

        The gate compares only results that agree in all of these.
        """
        return dict(self.labels()["digests"])

    def tools_digest(self) -> str | None:
        """Of the user's tools and other code in the setting, if the labels do not cover those.

        It tells two tests apart that differ only there, and may differ from the baseline's.
        """
        return None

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


def no_calls(title: str, turns: Sequence[TurnRecord[Call]]) -> str:
    """The error for a study in which the agent never called a tool."""
    errors = [turn.error for turn in turns if turn.error]
    replies = [turn.reply for turn in turns if turn.reply.strip()]
    failure = f" It failed with: {one_line(errors[0])}" if errors else ""
    said = ""
    if replies:
        said = f" Its last reply, which may only have been a question: {one_line(replies[-1])!r}."
    return (
        f"no call reached the tools in {len(turns)} turns of {title}.{said} If that is the setting "
        "that you meant, the agent is not wired to `turn.call`, or the model's server drops tool "
        f"calls (small models may need --setshift-option=tool_choice=required).{failure} "
        "Once that is mended, start a new run: a resumed one would keep these turns."
    )


@dataclass(frozen=True)
class Variant:
    """One of the designs that a marker asks for."""

    design: Design
    paths: tuple[str, ...]
    """Those that the marker selects."""
    ids: tuple[str, ...]
    """Its part of the test's id."""
