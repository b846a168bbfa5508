"""The report: what the JSON file holds, and what every other rendering is made from."""

import json
import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, ValidationError

from pytest_setshift.core.errors import InputError
from pytest_setshift.core.records import Usage
from pytest_setshift.core.text import counted, one_line
from pytest_setshift.stats.estimate import Direction, Estimate

FORMAT = 2
MAX_BYTES = 200_000_000
BUILT_IN = "built-in"
"""The name of our own tool loop, as an agent."""


class _Part(BaseModel):
    """A part of the report. The docstrings of its fields go into the JSON Schema."""

    model_config = ConfigDict(use_attribute_docstrings=True, allow_inf_nan=False)


class Example(_Part):
    """The first turn that lowered a score, in the replicate where that is worst."""

    path: str
    replicate: int
    turn: int
    """Its number, from 1."""
    text: str


class Score(_Part):
    """An estimate. `mean`, `low` and `high` are null where they do not exist."""

    mean: float | None
    low: float | None
    high: float | None
    values: list[float | None]
    weights: list[float]
    bounds: tuple[float | None, float | None] = (0, 1)
    """Null for an open end."""
    gate: Direction | None = None
    """Which way is better, if the baseline gate watches this metric."""
    drop_means: str = ""
    """For a watched metric, what an agent does in which it got worse: the words after "it"."""
    example: Example | None = None

    @classmethod
    def of(cls, estimate: Estimate, gate: Direction | None = None) -> "Score":
        return cls(
            mean=_finite(estimate),
            low=_finite(estimate.low),
            high=_finite(estimate.high),
            values=list(estimate.values),
            weights=list(estimate.weights),
            bounds=(_finite(estimate.bounds[0]), _finite(estimate.bounds[1])),
            gate=gate,
        )

    @property
    def estimate(self) -> Estimate:
        least, most = self.bounds
        bounds = (-math.inf if least is None else least, math.inf if most is None else most)
        return Estimate(self.values, self.weights, bounds)

    def set_interval(self, low: float | None, high: float | None) -> None:
        """Put another interval in place of the usual one, cut to the bounds."""
        least, most = self.bounds
        self.low = low if low is None or least is None else max(low, least)
        self.high = high if high is None or most is None else min(high, most)


class Labels(_Part):
    """Who played, and in which setting."""

    kind: str
    """The name of the experiment's marker."""
    agent: str
    model: str | None
    options: dict[str, Any]
    seed: int
    policy: str | None
    domain: str | None = None
    framing: str | None = None
    schedule: str | None = None
    window: int | None = None
    prefer: str | None = None
    world: str | None = None
    dynamics: str | None = None
    failure: str | None = None
    """In shift, how a group fails, if it does so silently."""
    tool: str | None = None
    """In change, the tool that changes."""
    judge: str | None = None
    digests: dict[str, str]
    """Of all the content behind the names."""
    test_digests: dict[str, str] | None = None
    """Of the parts of the test itself, by which baselines are matched. Null in format 1."""
    fixtures: list[str] | None = None
    """The user's fixtures and parameters that were in force during play. Null in format 1."""
    variant: str | None = None
    """Those of them that tell it from other studies of the same player in the same setting."""

    @property
    def scripted(self) -> bool:
        """Whether the agent is a `sim:` one, and so not a language model."""
        return self.agent.startswith("sim:")

    @property
    def player(self) -> str:
        """The agent, model and options on one printable line."""
        agent = None if self.agent == BUILT_IN else self.agent
        names = dict.fromkeys(name for name in (agent, self.model) if name)
        options = [f"{key}={json.dumps(value)}" for key, value in self.options.items()]
        line = " ".join([*names, *options])
        return one_line(f"{line} with {self.variant}" if self.variant else line)

    @property
    def player_in_full(self) -> str:
        """The same, with a word of warning for a scripted agent."""
        return f"{self.player} (scripted, not a language model)" if self.scripted else self.player

    @property
    def setting(self) -> str:
        """The setting on one printable line, without the endpoint or condition."""
        parts = [
            self.domain or self.world,
            self.framing,
            self.schedule,
            self.window and f"window {self.window}",
            self.prefer and f"prefer {self.prefer}",
            self.failure and f"failure {self.failure}",
            self.policy and f"policy {self.policy}",
        ]
        return one_line(", ".join(str(part) for part in parts if part))

    def name_of(self, path: str) -> str:
        """A path's name, as it is told from those of the setting's other studies."""
        return f"{self.tool} under {path}" if self.tool else path

    @property
    def full_setting(self) -> str:
        """The setting with all else that tells one player's studies apart."""
        return ", ".join(filter(None, [self.setting, self.dynamics, self.tool]))

    @property
    def brief(self) -> str:
        """The same without the framing and the schedule, of which most runs have only one."""
        return self.model_copy(update={"framing": None, "schedule": None}).full_setting


def tell_apart(entries: Sequence[Labels]) -> None:
    """Give a `variant` to the entries that differ from another only in their fixtures."""
    alike = defaultdict(list)
    for entry in entries:
        entry.variant = None
        alike[entry.player, entry.full_setting].append(entry)
    for group in alike.values():
        shared = set.intersection(*(set(entry.fixtures or ()) for entry in group))
        for entry in group:
            own = [fixture for fixture in entry.fixtures or () if fixture not in shared]
            entry.variant = ", ".join(own) or None


class Routine(_Part):
    """The set of groups that a replicate called most often in one turn."""

    groups: list[str]
    frequency: float
    since: int | None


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
    routines: list[Routine] = []
    """In shift, each replicate's routine in the last window."""
    metrics: dict[str, Score]
    reference: dict[str, float | None] = {}
    """The means of `sim:adaptive`, a scripted agent, on the same seeds."""
    shift_cost: Score | None = None

    @property
    def name(self) -> str:
        return self.endpoint or self.dynamics or ""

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


class Reuse(_Part):
    """How many of a study's segments one run played."""

    run: str
    revision: str | None
    segments: int


class Spent(_Part):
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
    """The texts that belong to the agent, such as tool descriptions. Null in format 1."""
    sources: list[Reuse] = []
    """The runs that played its segments."""
    agent_errors: int = 0
    """Turns in which the agent raised or timed out, and that were scored as not completed."""
    cut_off: int = 0
    warnings: list[str] = []
    lost: dict[str, str] = {}
    """Why an endpoint or condition has no result."""


class Change(_Part):
    """How one score differs between two results."""

    study: str
    subject: str
    """The setting and the endpoint, condition or `pooled`."""
    metric: str
    old: float | None
    new: float | None
    difference: Score
    """New minus old. Beside a verdict, its interval is the one that agrees with that verdict."""
    replicates: int = 0
    """How many it rests on."""
    path: str | None = None
    """Null for a score of the whole study."""
    better: Direction | None = None
    drop_means: str = ""
    example: Example | None = None
    verdict: Literal["regressed", "warned", "undecided", "held", "not gated"] | None = None
    p: float | None = None
    detectable: float | None = None
    """The worsening that the gate would catch about three times in four."""
    more_replicates: int | None = None
    """About how many more would decide it. Null if it is decided, or if no number would do."""

    def describe(self, score: Score, path: str | None) -> None:
        """Take over what the new run's score says about itself."""
        self.path = path
        self.better = score.gate
        self.drop_means = score.drop_means
        self.example = score.example

    @property
    def severity(self) -> tuple[bool, float]:
        """Sorts the mildest first: counts by their relative change, then shares by their drop."""
        least, most = self.difference.bounds
        size = abs(self.difference.mean or 0)
        if least is None or most is None:
            return False, size / (max(abs(self.old or 0), abs(self.new or 0)) or 1)
        return True, round(size / (most or 1), 9)


class Rewording(_Part):
    """A text of the agent's that differs from the baseline's. Null where a side lacks it."""

    name: str
    old: str | None
    new: str | None


class Gate(_Part):
    """The verdict of the baseline gate."""

    baseline: str
    exact: bool
    detect: float | None = None
    """The drop that `--setshift-detect` asked to know of."""
    passed: bool
    problems: list[str]
    """Why it failed, other than by a regression."""
    changes: list[Change]
    unmatched: list[str]
    """Results that the baseline does not have, and that are not gated."""
    not_run: list[str]
    """The baseline's results that this run does not have."""
    refresh: str | None = None
    """The command that makes a new baseline."""
    narrowed_by: list[str] = []
    """The -k, -m and paths that left out some of the baseline's results."""
    unverified_segments: int = 0
    """Those that an earlier run played, under code that may or may not be this run's."""
    rewordings: list[Rewording] = []
    git_diff: str | None = None
    """The command that shows how the code has changed since the baseline."""

    @property
    def regressions(self) -> list[Change]:
        """The worst first."""
        regressed = [change for change in self.changes if change.verdict == "regressed"]
        # Of two equal drops, that in completion is the one that a user would feel.
        return sorted(regressed, key=lambda c: (c.severity, c.metric == "completion"), reverse=True)

    @property
    def undecided(self) -> list[Change]:
        """The scores that leave a study undecided. A study with a regression is decided."""
        decided = {change.study for change in self.regressions}
        return [c for c in self.changes if c.verdict == "undecided" and c.study not in decided]


class Selection(_Part):
    """Which of the tests that play were run, and why the others were not. All are node ids."""

    narrowed_by: list[str] = []
    """The -k, -m and paths on the command line."""
    paths: list[str] = []
    selected: list[str] = []
    deselected: list[str] = []
    """By -k or -m."""
    dropped: list[str] = []
    """Skipped, or deselected in any other way. A file or folder stands for all its tests."""
    last_failed: bool = False
    """Whether --lf was given, which can keep tests from being collected at all."""

    def leaves_out(self, test: str) -> bool:
        """Whether -k, -m or the paths account for a test's absence."""
        is_outside = bool(self.paths) and not _is_within(test, self.paths)
        return is_outside or test in self.deselected

    def drops(self, test: str) -> bool:
        """Whether a test was skipped or ignored, alone or with its whole file."""
        return _is_within(test, self.dropped)


def _is_within(test: str, places: Sequence[str]) -> bool:
    starts = tuple(place + separator for place in places for separator in ("/", "::", "["))
    return test in places or test.startswith(starts)


class Tests(_Part):
    """The outcomes of the tests that played an agent."""

    passed: int = 0
    failed: dict[str, str] = {}
    """The first line of each failure or error, by node id."""


class Report(_Part):
    """The results of a pytest-setshift run."""

    format: Literal[1, 2] = 2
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

    def to_json(self) -> str:
        return self.model_dump_json(indent=2) + "\n"


def read_report(path: Path) -> Report:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is over 200 MB, so it is not a report.")
        data = json.loads(path.read_bytes())
        number = data.get("format") if isinstance(data, dict) else None
        if isinstance(number, int) and number > FORMAT:
            raise InputError(f"{path} is of a newer format ({number}). Upgrade the plugin.")
        report = Report.model_validate(data)
        # Format 2 only adds fields, whose defaults say that nothing is known of them.
        report.format = 2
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


def _finite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None


if __name__ == "__main__":
    print(json.dumps(Report.model_json_schema(), indent=2))
