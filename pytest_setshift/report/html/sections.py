"""The page's sections, one per agent and setting, and the conversations worth opening first."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pytest_setshift.core.records import Replicate
from pytest_setshift.engine.folder import RunFolder
from pytest_setshift.experiments.view import Track, View
from pytest_setshift.formats.report import Report, StudyEntry
from pytest_setshift.report.terminal import notes_on, tables_of
from pytest_setshift.report.transcripts import conversations
from pytest_setshift.report.views import view_of


@dataclass(frozen=True)
class Spot:
    """A turn of a conversation, by its index."""

    track: Track
    replicate: Replicate[Any]
    turn: int


@dataclass(frozen=True)
class Section:
    """The studies of one table, with their conversations."""

    id: str
    studies: list[StudyEntry]
    tracks: list[Track]
    notes: list[str]

    @property
    def study(self) -> StudyEntry:
        """The first, for what they have in common."""
        return self.studies[0]

    @property
    def view(self) -> View:
        return view_of(self.study)

    @property
    def metrics(self) -> list[str]:
        return list(dict.fromkeys(m for t in self.tracks if t.result for m in t.result.metrics))

    @cached_property
    def weakest(self) -> Track | None:
        return min(self._telling, key=self._rank, default=None)

    @cached_property
    def spot(self) -> Spot | None:
        """Where the weakest replicate of the weakest result goes wrong."""
        track = self.weakest
        if not (track and track.played):
            return None
        played = min(
            (replicate for replicate in track.replicates if replicate.turns),
            key=lambda replicate: self._rank(track, replicate.index),
        )
        turn = self.view.drawing.worst_turn(played)
        return Spot(track, played, played.turns.index(turn))

    @property
    def diagnosis(self) -> str:
        """The most common one where results count them, and else that of the weakest result."""
        counts = sum(
            (Counter(t.result.diagnoses) for t in self._telling if t.result), Counter[str]()
        )
        if counts:
            diagnosis = max(self.view.drawing.worst_first, key=counts.__getitem__)
            agreeing = counts[diagnosis]
            if agreeing < counts.total():
                return f"{diagnosis} {agreeing}/{counts.total()}"
            return diagnosis
        return self.weakest.result.diagnosis if self.weakest and self.weakest.result else ""

    def _rank(self, track: Track, replicate: int | None = None) -> list[float]:
        """Sorts the weakest first: by the means, or by one replicate's values."""
        ranks = []
        for metric, sign in (self.view.drawing.ranked_by or {self.view.main_metric: 1}).items():
            score, value = track.score(metric), track.mean(metric)
            if score and replicate is not None:
                value = score.values[replicate]
            ranks.append(math.inf if value is None else sign * value)
        return ranks

    @property
    def _telling(self) -> list[Track]:
        # A control cannot show whether the agent follows a shift.
        scored = [track for track in self.tracks if track.result]
        return [t for t in scored if t.result and t.result.transition != "control"] or scored


def sections_of(report: Report, folder: RunFolder) -> list[Section]:
    sections = []
    for number, studies in enumerate(tables_of(report), 1):
        tracks: list[Track] = []
        for study in studies:
            results = {result.name: result for result in report.results_of(study)}
            for name, replicates in conversations(folder, study).items():
                anchor = f"s{number}-{len(tracks)}"
                tracks.append(Track(anchor, study, name, results.get(name), replicates))
        notes = list(notes_on(studies, report.run))
        sections.append(Section(f"s{number}", studies, tracks, notes))
    return sections


def look_first(sections: Sequence[Section]) -> list[Section]:
    """The three whose weakest result completes least. A language model goes before a script."""

    def order(section: Section) -> tuple[bool, float]:
        share = section.weakest.mean(section.view.main_metric) if section.weakest else None
        return section.study.scripted, 1 if share is None else share

    return sorted((section for section in sections if section.weakest), key=order)[:3]
