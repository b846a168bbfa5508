"""What an experiment tells the reports about its results and its conversations.

Each experiment has a `View`. It reads stored results and records, and answers in plain text, so
the terminal, Markdown, CSV and HTML all use the same words. The defaults suit any experiment.

A view answers three kinds of question. About results: which table they make, and how one fell
short. About a conversation: what was hidden from the agent in each turn, and where it went wrong.
About the page: which glyphs and which template draw it.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from pytest_setshift.core.records import Call, Replicate, TurnRecord
from pytest_setshift.formats.figures import with_interval
from pytest_setshift.formats.labels import Labels
from pytest_setshift.formats.report import ResultEntry, StudyEntry
from pytest_setshift.formats.score import Score


class Worst(NamedTuple):
    """The worst deed, and the score that it lowered."""

    path: str
    metric: str
    words: str


class Table(NamedTuple):
    """A table of a summary."""

    headers: list[str]
    rows: list[list[str]]
    caption: str = ""
    """A line above it that says what the cells hold, if the headers cannot."""
    notes: Sequence[str] = ()
    """Lines that follow it."""
    worst: Worst | None = None
    """What the terminal opens with. The other formats have the conversations to go by."""
    is_matrix: bool = False
    """Whether Markdown shows it as it is, in place of a row for each result's gated metrics."""


class Measure(NamedTuple):
    """A metric by which agents and results are put in order."""

    metric: str
    label: str
    sign: int = 1
    """-1 where less is better."""
    of_control: bool = False
    """Whether it is the score with no change. Every other measure leaves that result out."""


class Note(NamedTuple):
    """Something that was hidden from the agent."""

    text: str
    glyphs: Sequence[str] = ("other",)
    """The first gives the note its colour. All are drawn, where a call has a cell in a strip."""


class TurnNotes(NamedTuple):
    """What a transcript shows beside one turn."""

    summary: str
    glyphs: Sequence[str]
    """What is drawn in the turn's cell of a strip."""
    truths: Sequence[str]
    calls: Sequence[Note]
    """One for each call."""
    after_change: bool = False
    """Whether the tools have changed by this turn."""
    judgement: str = ""
    """What a judge made of the reply."""
    writes: Sequence[Note] = ()
    """How the writes so far stand to the right ones."""


class Fault(NamedTuple):
    """A place in a conversation that shows a diagnosis."""

    diagnosis: str
    turn: int
    """An index into the conversation, as `call` is an index into the turn."""
    words: str
    """What the agent did there, as a clause that stands by itself."""
    call: int | None = None
    evidence: Sequence[tuple[str, str]] = ()
    """Labelled quotations that explain it to a reader who does not open the turn."""
    is_harm: bool = False
    """Whether it did damage. A report opens with such a fault."""


class Stretch(NamedTuple):
    """A labelled stretch of a strip, such as a phase."""

    letters: str
    names: str
    start: int
    turns: int


@dataclass(frozen=True, eq=False)
class Track:
    """A path's conversations, one for each replicate. In a partial run it may have no result."""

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


@dataclass(frozen=True)
class Drawing:
    """An experiment's part of the HTML page, where each conversation is a strip of glyphs."""

    glyphs: Mapping[str, tuple[str, str]]
    """By CSS class, each glyph's legend and its outline from the corner of its cell."""
    cell_size: tuple[int, int] = (12, 13)
    cell_per_call: bool = False
    """Whether a strip has a cell for each call, after that of the call's turn."""
    beside_control: bool = False
    """Whether a turn after the change opens beside the same turn of its control."""
    template: Path | None = None
    """Draws the scores of one agent, in place of a plain table."""
    helpers: Mapping[str, object] = field(default_factory=dict)
    """What that template calls."""


class View:
    """An experiment's results and conversations, in words that every format uses."""

    title: ClassVar[str]
    record_type: ClassVar[type[Any]] = TurnRecord[Call]
    path_noun: ClassVar[str] = "endpoint"
    path_flag: ClassVar[str] = "endpoint"
    """The option of `setshift show` that selects a path."""
    advice: ClassVar[Mapping[str, str]] = {}
    """What to try, by diagnosis."""
    drawing: ClassVar[Drawing] = Drawing(
        {
            "alone": ("completed", "m1 1h10v10h-10z"),
            "astray": ("not completed", "m2.5 2.5l7 7m0-7l-7 7"),
        }
    )

    def for_labels(self, labels: Labels) -> "View":
        """The view of one study, where an experiment has several kinds of study."""
        return self

    def table_key(self, study: StudyEntry) -> Hashable:
        """Equal for the studies that are shown in one table."""
        return study.id

    def tables(self, studies: Sequence[StudyEntry], results: Sequence[ResultEntry]) -> list[Table]:
        rows = [
            [result.name, with_interval(result.metrics["completion"]), result.diagnosis]
            for result in results
        ]
        return [Table([self.path_noun, "completion\n(95% interval)", "diagnosis"], rows)]

    def measures(self, study: StudyEntry) -> Sequence[Measure]:
        """What makes one result better than another, the weightiest first, which is a share."""
        return [Measure("completion", "completion")]

    def finding(self, result: ResultEntry, metric: str | None = None) -> str:
        """The diagnosis that says how a result fell short, or "" if it did not.

        With a `metric`, it is the diagnosis that best explains a drop in that metric.
        """
        mean = result.metrics["completion"].mean
        return result.diagnosis if mean is not None and mean < 1 else ""

    def is_path(self, typed: str, path: str) -> bool:
        """Whether the user means this path."""
        return typed.strip().lower() == path.lower()

    def heading(self, track: Track, replicate: Replicate[Any]) -> dict[str, str]:
        """Labelled facts about a conversation, which stand above its transcript."""
        return {}

    def notes(self, track: Track, replicate: Replicate[Any]) -> Iterator[TurnNotes]:
        """One for each turn of a conversation."""
        for turn in replicate.turns:
            glyph = "alone" if turn.completed else "astray"
            calls = [Note("")] * len(turn.calls)
            yield TurnNotes(self.drawing.glyphs[glyph][0], [glyph], [], calls)

    def faults(self, track: Track, replicate: Replicate[Any]) -> Iterator[Fault]:
        """Where a conversation shows each diagnosis. Only the first place of each is used."""
        for index, turn in enumerate(replicate.turns):
            if track.result and not turn.completed:
                yield Fault(track.result.diagnosis, index, "it did not complete the turn")

    def ending(self, track: Track, replicate: Replicate[Any]) -> str | None:
        """How a conversation ended, in a few words or none. None means that it is unfinished."""
        return "" if len(replicate.turns) >= len(track.study.paths[track.name]) else None

    def spans(self, track: Track) -> list[Stretch]:
        """The stretches that are marked along a path's strip."""
        return []
