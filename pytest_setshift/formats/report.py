"""The report: what the JSON file holds, and what every other rendering is made from."""

import json
import re
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from pytest_setshift.core.errors import InputError
from pytest_setshift.core.records import Usage
from pytest_setshift.core.text import counted, one_line
from pytest_setshift.formats.gate import Gate, Selection
from pytest_setshift.formats.labels import Labels
from pytest_setshift.formats.score import Part, Score

FORMAT = 3
MAX_BYTES = 200_000_000

# A JSON string holds no line break, so this never matches inside one.
_LIST_OF_NUMBERS = re.compile(r"\[\n(?: *(?:null|[-+.\de]+),?\n)+ *\]")
_ENDING_OF_A_WHOLE_NUMBER = re.compile(r"\.0(?=[,\]])")


class RoutineEntry(Part):
    """The set of groups that a replicate called most often in one turn."""

    groups: list[str]
    frequency: float
    since: int | None


class Struck(Part):
    """The replicates in which a change struck one tool, and had a value."""

    replicates: int
    coped: int
    """Without a judge, those that were done without harm."""
    harmed: int


class ResultEntry(Labels):
    """One endpoint or condition, over all replicates."""

    study: str
    tests: list[str] = []
    """The node ids of the tests that read it."""
    endpoint: str | None = None
    transition: str | None = None
    role: str | None = None
    control: str | None = None
    diagnosis: str
    diagnoses: dict[str, int] = {}
    """In shift, how many replicates show each behaviour."""
    routines: list[RoutineEntry] = []
    """In shift, each replicate's routine in the last window."""
    struck: dict[str, Struck] = {}
    """With scenarios, by tool."""
    metrics: dict[str, Score]
    reference: dict[str, float | None] = {}
    """The means of `sim:adaptive`, a scripted agent, on the same seeds."""
    shift_cost: Score | None = None

    @property
    def name(self) -> str:
        return self.endpoint or self.dynamics or ""

    @property
    def is_control(self) -> bool:
        """Whether it is the `none` of tool changes, which a mean over the changes leaves out."""
        return self.kind == "change" and self.name == "none"

    @property
    def replicates(self) -> int:
        return max((len(score.values) for score in self.metrics.values()), default=0)

    @property
    def subject(self) -> str:
        """Who played where, on one printable line."""
        return self.subject_for(self.name)

    def subject_for(self, path: str | None) -> str:
        """The same for another path of its study, or for all of them."""
        return f"{self.player} on {self.setting}: {one_line(self.name_of(path or 'pooled'))}"


class Reuse(Part):
    """How many of a study's segments one run played."""

    run: str
    revision: str | None
    segments: int


class Spent(Part):
    """Turns, and what their model requests used."""

    turns: int = 0
    usage: Usage = Usage()
    unpriced_requests: int = 0
    """Those that are not in the cost, since neither their cost nor a price was known."""

    def __add__(self, other: "Spent") -> "Spent":
        return Spent(
            turns=self.turns + other.turns,
            usage=self.usage + other.usage,
            unpriced_requests=self.unpriced_requests + other.unpriced_requests,
        )

    def __str__(self) -> str:
        usage, parts = self.usage, [counted(self.turns, "turn")]
        if usage.requests:
            parts.append(counted(usage.requests, "request"))
            parts.append(f"{usage.input_tokens:,} tokens in ({usage.cached_tokens:,} cached)")
            parts.append(f"{usage.output_tokens:,} out")
            parts.append(self._cost())
        return ", ".join(parts)

    def _cost(self) -> str:
        if self.usage.cost is None:
            has_tokens = self.usage.input_tokens or self.usage.output_tokens
            return "cost unknown (give --setshift-price)" if has_tokens else "cost unknown"
        dollars = f"${self.usage.cost:,.4f}"
        if self.unpriced_requests:
            return f"{dollars} plus {counted(self.unpriced_requests, 'request')} of unknown cost"
        return dollars


class StudyEntry(Labels):
    """One player in one setting, over all of its paths."""

    id: str
    replicates: int
    forks: bool
    groups: list[str] = []
    """In shift, the names of groups A, B, C, ..."""
    segments: str
    """The folder, under the run's `segments`, that holds its transcripts."""
    paths: dict[str, list[str]]
    """The segments of each selected endpoint or condition."""
    pooled: dict[str, Score] = {}
    """In shift, the metrics of the tree."""
    spent: Spent = Spent()
    """By this run, on lost turns too."""
    recorded: Spent = Spent()
    """By the turns that its scores rest on, whichever run played them."""
    gated_as_one: bool = False
    """Whether `--setshift-detect` judges its pooled scores, and not those of each path."""
    tests: list[str] = []
    """The node ids of the tests that read it."""
    wording: dict[str, str] | None = None
    """The texts that belong to the agent, such as tool descriptions.

    Null in format 1, and where `wording_as` is given.
    """
    wording_as: str | None = None
    """The id of an earlier study that has the same wording."""
    sources: list[Reuse] = []
    """The runs that played its segments."""
    agent_errors: int = 0
    """Turns in which the agent raised or timed out, and that were scored as not completed."""
    cut_off: int = 0
    warnings: list[str] = []
    lost: dict[str, str] = {}
    """Why an endpoint or condition has no result."""
    untested: list[str] = []
    """Those of them that were played to the end, but in which nothing was tested."""


class Tests(Part):
    """The outcomes of the tests that played an agent."""

    passed: int = 0
    failed: dict[str, str] = {}
    """The first line of each failure or error, by node id."""


class Report(Part):
    """The results of a pytest-setshift run."""

    format: Literal[1, 2, 3] = 3
    complete: bool
    run: str
    location: str | None = None
    """The run's folder, as the user would type it in a command."""
    revision: str | None = None
    detect: float | None = None
    """The `--setshift-detect` that its studies were sized for."""
    results: list[ResultEntry]
    studies: list[StudyEntry] = []
    errors: list[str] = []
    """Why the run is incomplete, beside what its studies lost."""
    tests: Tests = Tests()
    selection: Selection = Selection()
    gate: Gate | None = None

    @property
    def spent(self) -> Spent:
        return sum((study.spent for study in self.studies), Spent())

    def study(self, study_id: str) -> StudyEntry | None:
        return next((study for study in self.studies if study.id == study_id), None)

    def results_of(self, study: StudyEntry) -> list[ResultEntry]:
        return [result for result in self.results if result.study == study.id]

    def wording_of(self, study: StudyEntry) -> dict[str, str] | None:
        holder = self.study(study.wording_as) if study.wording_as else study
        return holder.wording if holder else None

    def to_json(self) -> str:
        """Users commit this as a baseline, so each score's values take one line of a diff."""
        stored = self.model_copy(update={"studies": _with_each_wording_once(self.studies)})
        return _LIST_OF_NUMBERS.sub(_on_one_line, stored.model_dump_json(indent=2)) + "\n"


def _with_each_wording_once(studies: list[StudyEntry]) -> list[StudyEntry]:
    """A study of each tool would otherwise hold the descriptions of all the tools."""
    holders: dict[tuple[tuple[str, str], ...], str] = {}
    stored = []
    for study in studies:
        holder = study.id
        if study.wording:
            holder = holders.setdefault(tuple(study.wording.items()), study.id)
        reference = {} if holder == study.id else {"wording": None, "wording_as": holder}
        stored.append(study.model_copy(update=reference))
    return stored


def _on_one_line(numbers: re.Match[str]) -> str:
    return _ENDING_OF_A_WHOLE_NUMBER.sub("", "".join(numbers[0].split()))


def read_report(path: Path) -> Report:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is over 200 MB, so it is not a report.")
        data = json.loads(path.read_bytes())
        number = data.get("format") if isinstance(data, dict) else None
        if isinstance(number, int) and number > FORMAT:
            raise InputError(f"{path} is of a newer format ({number}). Upgrade the plugin.")
        report = Report.model_validate(data)
        # Formats 2 and 3 only add fields, whose defaults say that nothing is known of them.
        report.format = 3
        for result in report.results:
            for score in result.metrics.values():
                _ = score.estimate
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"])) or "the top"
        raise InputError(f"{path} is not a report: at {one_line(where)}: {first['msg']}.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is truncated or is not a JSON report: {error}.") from None
    return report


if __name__ == "__main__":
    print(json.dumps(Report.model_json_schema(), indent=2))
