"""How an experiment's stored results and transcripts are shown. The defaults suit any of them."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from pytest_setshift.core.records import Call, Replicate, TurnRecord
from pytest_setshift.formats.figures import diagnosis_of, with_interval
from pytest_setshift.formats.report import ResultEntry, StudyEntry
from pytest_setshift.formats.score import Score


class Table(NamedTuple):
    """A table of the terminal's summary."""

    headers: list[str]
    rows: list[list[str]]
    subject: str = ""
    """A line above it that says what the cells hold, if the headers cannot."""
    findings: Sequence[str] = ()
    """Lines that follow it."""


class Measure(NamedTuple):
    """A metric by which agents and results are put in order."""

    metric: str
    label: str
    sign: int = 1
    """-1 where less is better."""


class Truths(NamedTuple):
    """What a transcript shows beside one turn, and was hidden from the agent."""

    turn: list[str]
    calls: list[str]
    judgement: str = ""
    """What a judge made of the reply."""


class Span(NamedTuple):
    """A labelled stretch of a strip, such as a phase."""

    letters: str
    names: str
    start: int
    turns: int


@dataclass(frozen=True, eq=False)
class Track:
    """A path's conversations. In a partial run it can have turns, and no result."""

    id: str
    study: StudyEntry
    name: str
    result: ResultEntry | None
    replicates: list[Replicate[Any]]

    @property
    def label(self) -> str:
        return self.study.name_of(self.name)

    @property
    def played(self) -> bool:
        return any(replicate.turns for replicate in self.replicates)

    def score(self, metric: str) -> Score | None:
        return self.result.metrics.get(metric) if self.result else None

    def mean(self, metric: str) -> float | None:
        score = self.score(metric)
        return score.mean if score else None


class Drawing:
    """An experiment's part of the HTML page. Each conversation is a strip of glyphs."""

    templates: ClassVar[Path | None] = None
    """A folder whose `section.html` takes the place of the general one."""
    helpers: ClassVar[Mapping[str, object]] = {}
    """What those templates call."""
    cell_size: ClassVar[tuple[int, int]] = (12, 13)
    cell_per_call: ClassVar[bool] = False
    """Whether a strip has a cell for each call, after that of the call's turn."""
    glyphs: ClassVar[Mapping[str, tuple[str, str]]] = {
        "alone": ("completed", "m1 1h10v10h-10z"),
        "astray": ("not completed", "m2.5 2.5l7 7m0-7l-7 7"),
    }
    """By CSS class, each glyph's legend and its outline from the corner of its cell."""
    worst_first: ClassVar[Sequence[str]] = ()
    """The diagnoses, if results count them by replicate. A tie goes to the earlier one."""

    def cells(self, replicate: Replicate[Any]) -> Iterator[list[str]]:
        """The glyphs in each cell of a conversation's strip."""
        for turn in replicate.turns:
            yield ["alone" if turn.completed else "astray"]

    def call_marks(self, turn: Any) -> Iterator[str]:
        """The CSS class of each call in an opened turn."""
        return (self.call_mark(turn, call) for call in turn.calls)

    def call_mark(self, turn: Any, call: Any) -> str:
        return "other"

    def spans(self, track: Track) -> list[Span]:
        return []

    def row_note(self, track: Track, replicate: Replicate[Any]) -> str:
        """What stands at the end of a conversation's strip."""
        return ""

    def worst_turn(self, replicate: Replicate[Any]) -> Any:
        """The turn to open first: where the conversation first went wrong, if it did."""
        return next((turn for turn in replicate.turns if not turn.completed), replicate.turns[0])

    def worst_call(self, turn: Any) -> int | None:
        """The index of the call to scroll to, where a turn can have very many."""
        return None


class View:
    """An experiment's tables and transcripts, in words that every format uses."""

    title: ClassVar[str]
    record_type: ClassVar[type[Any]] = TurnRecord[Call]
    path_noun: ClassVar[str] = "endpoint"
    path_header: ClassVar[str] = "path"
    """What heads a column of paths."""
    path_flag: ClassVar[str] = "endpoint"
    """The option of `setshift show` that selects a path."""
    main_metric: ClassVar[str] = "completion"
    """A share that every result has, and that is low where the agent did badly."""
    pooled_metrics: ClassVar[Mapping[str, str]] = {}
    """The metrics that sum a study up, each with its name in a sentence."""
    is_matrix: ClassVar[bool] = False
    """Whether `table` has a column for each path. Markdown then shows it as it is."""
    has_excerpts: ClassVar[bool] = False
    """Whether one turn can explain a weak result, so that reports quote its `excerpt`."""
    drawing: ClassVar[Drawing] = Drawing()

    def table_key(self, study: StudyEntry) -> Hashable:
        """Equal for the studies that are shown in one table."""
        return study.id

    def table(self, studies: Sequence[StudyEntry], results: Sequence[ResultEntry]) -> Table:
        rows = [
            [result.name, with_interval(result.metrics[self.main_metric]), result.diagnosis]
            for result in results
        ]
        return Table([self.path_header, f"{self.main_metric}\n(95% interval)", "diagnosis"], rows)

    def measures(self, study: StudyEntry) -> Sequence[Measure]:
        """What makes one result better than another, the weightiest first."""
        return [Measure(self.main_metric, self.main_metric)]

    def fell_short(self, result: ResultEntry) -> bool:
        """Whether a result has anything in it that its reader may want to mend."""
        mean = result.metrics[self.main_metric].mean
        return mean is not None and mean < 1

    def finding(self, result: ResultEntry) -> str:
        """How a result fell short, in a few words."""
        return diagnosis_of(result)

    def is_path(self, typed: str, path: str) -> bool:
        """Whether the user means this path."""
        return typed.strip().lower() == path.lower()

    def heading(self, study: StudyEntry) -> dict[str, str]:
        """Labelled lines above a transcript."""
        return {}

    def is_finished(self, steps: Sequence[str], replicate: Replicate[Any]) -> bool:
        """Whether a conversation has all the turns of its path."""
        return len(replicate.turns) >= len(steps)

    def ending(self, replicate: Replicate[Any]) -> str | None:
        """How a finished conversation ended, if there are several ways."""
        return None

    def turn_summary(self, turn: Any) -> str:
        return "completed" if turn.completed else "not completed"

    def truths(self, study: StudyEntry, turns: Sequence[Any]) -> Iterator[Truths]:
        """One for each turn of a conversation. An override can draw on the turns before."""
        for turn in turns:
            calls = [self.call_truth(study, call) for call in turn.calls]
            yield Truths(self.turn_truth(study, turn), calls)

    def excerpt(self, turn: Any) -> list[tuple[str, str]]:
        """The texts that say what went wrong in a turn, each after its label."""
        return [("request", turn.prompt), ("reply", turn.reply)]

    def turn_truth(self, study: StudyEntry, turn: Any) -> list[str]:
        """What held during a turn, and was hidden from the agent."""
        return []

    def call_truth(self, study: StudyEntry, call: Any) -> str:
        return ""
