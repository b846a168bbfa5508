"""A report's sections, one for each agent and setting, and the turns that their links open.

A link that stands beside a diagnosis opens a turn that shows that diagnosis. So the diagnosis is
chosen first, and then the weakest conversation in which the view finds it.
"""

import math
from collections.abc import Container, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

from pytest_setshift.core.records import Call, Replicate
from pytest_setshift.core.seeds import digest
from pytest_setshift.core.text import head
from pytest_setshift.engine.folder import RunFolder, open_store
from pytest_setshift.engine.tree import Tree
from pytest_setshift.experiments.view import Fault, Measure, Track, View
from pytest_setshift.formats.figures import as_text, diagnosis_of
from pytest_setshift.formats.report import Report, ResultEntry, StudyEntry
from pytest_setshift.formats.score import Example
from pytest_setshift.report.views import results_in, setting_of, tables_of, view_of

_MOST_EXCERPTS = 6
_LONGEST_TEXT = 10_000
_ROOM_FOR_NOTES = 500


def conversations(folder: RunFolder, study: StudyEntry) -> dict[str, list[Replicate[Any]]]:
    """By endpoint, condition or change, each replicate's turns, as far as they were finished.

    Paths that share a segment share its record objects.
    """
    store = open_store(folder, study.segments, view_of(study).record_type, for_showing=True)
    paths = {name: tuple(steps) for name, steps in study.paths.items()}
    tree = Tree(store, list(paths.values()), range(study.replicates), study.forks)
    return {name: tree.records(steps) for name, steps in paths.items()}


def abridged(text: str) -> str:
    """As much of a text as a report shows. A text that has been abridged once stays as it is."""
    if len(text) <= _LONGEST_TEXT + _ROOM_FOR_NOTES:
        return text
    kept = head(text, _LONGEST_TEXT)
    return f"{kept}\n[{len(text) - len(kept):,} more characters, which `setshift show` prints]"


def _without_long_answers(folder: RunFolder, study: StudyEntry) -> dict[str, list[Replicate[Any]]]:
    """A page holds the records of all its studies at once, and a real tool can answer megabytes."""
    paths = conversations(folder, study)
    turns = {id(t): t for replicates in paths.values() for each in replicates for t in each.turns}
    short = {key: replace(t, calls=tuple(map(_abridged_call, t.calls))) for key, t in turns.items()}
    return {
        name: [Replicate(r.index, tuple(short[id(turn)] for turn in r.turns)) for r in replicates]
        for name, replicates in paths.items()
    }


def _abridged_call(call: Call) -> Call:
    if call.own_text is None:  # Only a tool of the user's gives long answers.
        return call
    changed: dict[str, Any] = {"own_text": abridged(call.own_text)}
    for name in (field.name for field in fields(call) if field.name != "arguments"):
        answer = getattr(call, name)
        if isinstance(answer, dict) and "result" in answer:
            whole = as_text(answer["result"])
            if (text := abridged(whole)) != whole:
                # The digest keeps a changed answer apart from a true one that begins alike.
                changed[name] = answer | {"result": text, "digest": digest(whole)}
    return replace(call, **changed)


def faults_in(track: Track, replicate: Replicate[Any]) -> dict[str, Fault]:
    """By diagnosis, the first place that shows it."""
    found: dict[str, Fault] = {}
    for fault in view_of(track.study).faults(track, replicate):
        found.setdefault(fault.diagnosis, fault)
    return found


@dataclass(frozen=True)
class TurnLink:
    """A turn of a conversation, by its index, and what went wrong in it."""

    track: Track
    replicate: Replicate[Any]
    turn: int
    fault: Fault | None = None

    @property
    def place(self) -> str:
        return f"replicate {self.replicate.index}, turn {self.turn + 1}"

    @property
    def turn_address(self) -> str:
        """As navigation.js spells it."""
        return f"#{self.track.id}/replicate-{self.replicate.index}/turn-{self.turn + 1}"

    @property
    def address(self) -> str:
        """That of the turn or, where one call went wrong, that of the call."""
        call = self.fault.call if self.fault else None
        return self.turn_address if call is None else f"{self.turn_address}/call-{call + 1}"


@dataclass(frozen=True, eq=False)
class ReportSection:
    """The studies of one table. Their conversations are read when they are first needed."""

    id: str
    folder: RunFolder
    studies: list[StudyEntry]
    results: list[ResultEntry]

    @property
    def study(self) -> StudyEntry:
        """The first, for what they have in common."""
        return self.studies[0]

    @cached_property
    def view(self) -> View:
        return view_of(self.study)

    @property
    def setting(self) -> str:
        return setting_of(self.study)

    @property
    def measures(self) -> list[Measure]:
        """Those by which one result is weaker than another."""
        return [each for each in self.view.measures(self.study) if not each.of_control]

    @property
    def metrics(self) -> list[str]:
        return list(dict.fromkeys(name for result in self.results for name in result.metrics))

    @cached_property
    def tracks(self) -> list[Track]:
        results = {(result.study, result.name): result for result in self.results}
        tracks: list[Track] = []
        for study in self.studies:
            for name, replicates in _without_long_answers(self.folder, study).items():
                result = results.get((study.id, name))
                tracks.append(Track(f"{self.id}-{len(tracks)}", study, name, result, replicates))
        return tracks

    def track(self, study_id: str, name: str) -> Track | None:
        return next((t for t in self.tracks if (t.study.id, t.name) == (study_id, name)), None)

    @cached_property
    def shortfalls(self) -> list[ResultEntry]:
        """The results that fell short, the weakest first."""
        return self._weakest_first([each for each in self.results if self.view.finding(each)])

    @cached_property
    def featured(self) -> ResultEntry | None:
        """The result to show first. Where all are good, it is the one that was hardest."""
        return next(iter(self.shortfalls or self._weakest_first(self.results)), None)

    def diagnosis(self, result: ResultEntry) -> str:
        """How a result fell short, or else how it did well."""
        return diagnosis_of(result, self.view.finding(result))

    def link_to(
        self, result: ResultEntry | None, diagnosis: str = "", among: Container[int] | None = None
    ) -> TurnLink | None:
        """A turn that shows a diagnosis, by default the result's own finding.

        With `among`, only those replicates are looked at, and any fault of theirs will do.
        """
        track = self.track(result.study, result.name) if result else None
        if result is None or track is None:
            return None
        played = [r for r in track.replicates if r.turns and (among is None or r.index in among)]
        if not played:
            return None
        played.sort(key=lambda replicate: self._rank(result, replicate.index))
        wanted = diagnosis or self.view.finding(result)
        for replicate in played if wanted else []:
            faults = faults_in(track, replicate)
            fault = next(iter(faults.values()), None) if among else faults.get(wanted)
            if fault:
                return TurnLink(track, replicate, fault.turn, fault)
        # With nothing to blame, the turn in which the tools changed is the one to see.
        for replicate in played:
            for turn, notes in enumerate(self.view.notes(track, replicate)):
                if notes.after_change:
                    return TurnLink(track, replicate, turn)
        return TurnLink(track, played[0], 0)

    def link_to_example(self, study_id: str, example: Example, diagnosis: str) -> TurnLink | None:
        """The turn that a score names, if that has been saved."""
        track = self.track(study_id, example.path)
        if track is None or not 0 <= example.replicate < len(track.replicates):
            return None
        replicate, turn = track.replicates[example.replicate], example.turn - 1
        if not 0 <= turn < len(replicate.turns):
            return None
        there = {name: f for name, f in faults_in(track, replicate).items() if f.turn == turn}
        return TurnLink(
            track, replicate, turn, there.get(diagnosis, next(iter(there.values()), None))
        )

    @property
    def excerpts(self) -> list[TurnLink]:
        """A turn from each of the weakest results, where quotations can explain it."""
        links = map(self.link_to, self.shortfalls[:_MOST_EXCERPTS])
        return [link for link in links if link and link.fault and link.fault.evidence]

    def _weakest_first(self, results: Sequence[ResultEntry]) -> list[ResultEntry]:
        # An endpoint without a shift cannot show whether the agent follows one.
        return sorted(results, key=lambda each: (each.transition == "control", self._rank(each)))

    def _rank(self, result: ResultEntry, replicate: int | None = None) -> list[float]:
        """Sorts the weakest first: by the means, or by one replicate's values."""
        ranks = []
        for measure in self.measures:
            score = result.metrics.get(measure.metric)
            value = score.mean if score else None
            if score and replicate is not None:
                value = score.values[replicate] if replicate < len(score.values) else None
            ranks.append(math.inf if value is None else measure.sign * value)
        return ranks


def sections_of(report: Report, folder: RunFolder) -> list[ReportSection]:
    return [
        ReportSection(f"{tag_of(report)}-s{number}", folder, studies, results_in(report, studies))
        for number, studies in enumerate(tables_of(report), 1)
    ]


def tag_of(report: Report) -> str:
    """Begins each address of a page, so that a link from another report opens no wrong turn."""
    return digest(report.run)[:6]
