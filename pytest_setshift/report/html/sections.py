"""The page's sections, one per agent and setting, and the conversations worth opening first."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pytest_setshift.core.records import Replicate
from pytest_setshift.engine.folder import RunFolder
from pytest_setshift.experiments.shift.windows import WORST_FIRST, phases_of, working_share
from pytest_setshift.formats.report import Report, ResultEntry, Score, StudyEntry
from pytest_setshift.report.terminal import notes_on, tables_of
from pytest_setshift.report.transcripts import conversations

# What makes a result weak, the weightiest first. -1 where less is better.
_RANKED_BY = {
    "shift": {"phi": 1, "completion": 1},
    "scramble": {"completion": 1, "tasks_solved": 1, "repeated_stale_calls": -1, "actions": -1},
}


@dataclass(frozen=True, eq=False)
class Track:
    """An endpoint or condition. In a partial run it can have turns, and no result."""

    id: str
    study: StudyEntry
    name: str
    result: ResultEntry | None
    replicates: list[Replicate[Any]]

    @property
    def played(self) -> bool:
        return any(replicate.turns for replicate in self.replicates)

    def score(self, metric: str) -> Score | None:
        return self.result.metrics.get(metric) if self.result else None

    def mean(self, metric: str) -> float | None:
        return score.mean if (score := self.score(metric)) else None

    def rank(self, replicate: int | None = None) -> list[float]:
        """Sorts the weakest first: by the means, or by one replicate's values."""
        ranks = []
        for metric, sign in _RANKED_BY[self.study.kind].items():
            score, value = self.score(metric), self.mean(metric)
            if score and replicate is not None:
                value = score.values[replicate]
            ranks.append(math.inf if value is None else sign * value)
        return ranks


@dataclass(frozen=True)
class Spot:
    """A turn of a conversation, by its index."""

    track: Track
    replicate: Replicate[Any]
    turn: int


@dataclass(frozen=True)
class Section:
    id: str
    studies: list[StudyEntry]
    tracks: list[Track]
    notes: list[str]

    @property
    def study(self) -> StudyEntry:
        """The first, for what they have in common."""
        return self.studies[0]

    @property
    def metrics(self) -> list[str]:
        return list(dict.fromkeys(m for t in self.tracks if t.result for m in t.result.metrics))

    @cached_property
    def weakest(self) -> Track | None:
        return min(self._telling, key=Track.rank, default=None)

    @cached_property
    def spot(self) -> Spot | None:
        """Where the weakest replicate of the weakest result goes wrong."""
        track = self.weakest
        if not (track and track.played):
            return None
        played = min((r for r in track.replicates if r.turns), key=lambda r: track.rank(r.index))
        last = played.turns[-1]
        if self.study.kind == "shift":
            phases = phases_of(played.turns)
            phase = min(phases[:0:-1] or phases, key=lambda phase: _or_one(working_share(phase)))
            turn = next((turn for turn in phase if not turn.completed), phase[0])
        elif last.completed:  # the first task is long for every agent, since it has to explore
            turn = max(played.turns[1:] or [last], key=lambda turn: len(turn.calls))
        else:
            turn = max((t for t in played.turns if t.task == last.task), key=lambda t: len(t.calls))
        return Spot(track, played, played.turns.index(turn))

    @property
    def diagnosis(self) -> str:
        """In shift, the most common over all shifts; in scramble, that of the weakest condition."""
        counts = sum(
            (Counter(t.result.diagnoses) for t in self._telling if t.result), Counter[str]()
        )
        if counts:
            diagnosis = max(WORST_FIRST, key=counts.__getitem__)
            agreeing = counts[diagnosis]
            return diagnosis + f" {agreeing}/{counts.total()}" * (agreeing < counts.total())
        return self.weakest.result.diagnosis if self.weakest and self.weakest.result else ""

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
        completion = section.weakest.mean("completion") if section.weakest else None
        return section.study.scripted, _or_one(completion)

    return sorted((section for section in sections if section.weakest), key=order)[:3]


def _or_one(share: float | None) -> float:
    """Where nothing works, nothing is the agent's fault."""
    return 1 if share is None else share
