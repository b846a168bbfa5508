"""A report's sections, one per agent and setting, and the conversations worth opening first."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pytest_setshift.core.records import Replicate
from pytest_setshift.core.text import one_line
from pytest_setshift.engine.folder import RunFolder
from pytest_setshift.experiments.view import Track, View
from pytest_setshift.formats.report import Report, StudyEntry
from pytest_setshift.report import notices
from pytest_setshift.report.transcripts import conversations
from pytest_setshift.report.views import tables_of, view_of

_MOST_EXCERPTS = 6
_EXCERPT_WIDTH = 300


@dataclass(frozen=True)
class Spot:
    """A turn of a conversation, by its index."""

    track: Track
    replicate: Replicate[Any]
    turn: int

    @property
    def address(self) -> str:
        """As addresses.js spells it."""
        address = f"#{self.track.id}/replicate-{self.replicate.index}/turn-{self.turn + 1}"
        call = view_of(self.track.study).drawing.worst_call(self.replicate.turns[self.turn])
        return address if call is None else f"{address}/call-{call + 1}"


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
        """Of the results that fell short, if any did."""
        return min(_telling(self._short), key=self._rank, default=None)

    @cached_property
    def featured(self) -> Track | None:
        """The result to show first. Where all are good, it is the one that was hardest."""
        return self.weakest or min(_telling(self.tracks), key=self._rank, default=None)

    @property
    def spot(self) -> Spot | None:
        return self.spot_in(self.featured) if self.featured else None

    @property
    def excerpts(self) -> list[tuple[Spot, list[tuple[str, str]]]]:
        """A turn from each of the weakest results, as labelled lines."""
        short = sorted(self._short, key=self._rank) if self.view.has_excerpts else []
        found = []
        for spot in filter(None, map(self.spot_in, short[:_MOST_EXCERPTS])):
            lines = self.view.excerpt(spot.replicate.turns[spot.turn])
            found.append((spot, [(label, one_line(text, _EXCERPT_WIDTH)) for label, text in lines]))
        return found

    def track(self, study_id: str, name: str) -> Track | None:
        return next((t for t in self.tracks if (t.study.id, t.name) == (study_id, name)), None)

    def spot_in(self, track: Track) -> Spot | None:
        """Where a result's weakest replicate first goes wrong."""
        if not track.played:
            return None
        played = min(
            (replicate for replicate in track.replicates if replicate.turns),
            key=lambda replicate: self._rank(track, replicate.index),
        )
        turn = self.view.drawing.worst_turn(played)
        return Spot(track, played, played.turns.index(turn))

    @property
    def diagnosis(self) -> str:
        """The most common one where results count them, and else that of the featured result."""
        results = [track.result for track in _telling(self.tracks) if track.result]
        counts = sum((Counter(result.diagnoses) for result in results), Counter[str]())
        worst_first = self.view.drawing.worst_first
        if counts and worst_first:
            commonest = max(worst_first, key=counts.__getitem__)
            # The best diagnosis must not stand for a section in which something fell short.
            if commonest != worst_first[-1] or not self.weakest:
                agreeing, total = counts[commonest], counts.total()
                return f"{commonest} {agreeing}/{total}" if agreeing < total else commonest
        result = self.featured.result if self.featured else None
        return self.view.finding(result) if result else ""

    @property
    def _short(self) -> list[Track]:
        return [t for t in self.tracks if t.result and self.view.fell_short(t.result)]

    def _rank(self, track: Track, replicate: int | None = None) -> list[float]:
        """Sorts the weakest first: by the means, or by one replicate's values."""
        ranks = []
        for measure in self.view.measures(track.study):
            score, value = track.score(measure.metric), track.mean(measure.metric)
            if score and replicate is not None:
                value = score.values[replicate]
            ranks.append(math.inf if value is None else measure.sign * value)
        return ranks


def _telling(tracks: Sequence[Track]) -> list[Track]:
    """Those with a result. A control cannot show whether the agent follows a shift."""
    scored = [track for track in tracks if track.result]
    return [t for t in scored if t.result and t.result.transition != "control"] or scored


def sections_of(report: Report, folder: RunFolder) -> list[Section]:
    return [
        section_of(report, folder, studies, f"s{number}")
        for number, studies in enumerate(tables_of(report), 1)
    ]


def section_of(
    report: Report, folder: RunFolder, studies: list[StudyEntry], id: str = ""
) -> Section:
    tracks: list[Track] = []
    for study in studies:
        results = {result.name: result for result in report.results_of(study)}
        for name, replicates in conversations(folder, study).items():
            tracks.append(Track(f"{id}-{len(tracks)}", study, name, results.get(name), replicates))
    return Section(id, studies, tracks, notices.reuse(studies, report.run))


def look_first(sections: Sequence[Section]) -> list[Section]:
    """Up to three that fell short, the furthest first. A language model goes before a script."""

    def order(section: Section) -> tuple[bool, float]:
        share = section.weakest.mean(section.view.main_metric) if section.weakest else None
        return section.study.scripted, 1 if share is None else share

    return sorted((section for section in sections if section.weakest), key=order)[:3]
