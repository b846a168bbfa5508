"""Set shifting in the terminal, in Markdown and in transcripts."""

import statistics
from collections.abc import Iterator, Sequence
from string import ascii_uppercase
from typing import ClassVar

from pytest_setshift.core.records import Replicate
from pytest_setshift.experiments.shift.drawing import ABILITIES, ShiftDrawing, route_glyph
from pytest_setshift.experiments.shift.records import ShiftCall, ShiftTurn
from pytest_setshift.experiments.shift.result import why_incomplete
from pytest_setshift.experiments.shift.schedule import normal_path, parse_step
from pytest_setshift.experiments.shift.windows import COMMITS
from pytest_setshift.experiments.view import Measure, Table, Truths, View
from pytest_setshift.formats.figures import diagnosis_of, number, with_interval
from pytest_setshift.formats.report import ResultEntry, StudyEntry
from pytest_setshift.formats.score import Score

_HEADERS = (
    "working groups,\nin order",
    "completion\n(95% interval)",
    "focus on what\nworks (phi)",
    "sim:adaptive's\nfocus",
    "diagnosis",
)
_LACKS = {
    "finds": "does not always find another tool at once",
    "recovers": "does not always recover from a shift",
    "returns": "does not always go back to a tool",
    "settles": "does not always keep to what works",
}


class ShiftView(View):
    """A table for each tree, with a row for each endpoint."""

    title = "Set shifting"
    record_type = ShiftTurn
    pooled_metrics: ClassVar = {
        "completion": "completion",
        "phi": "focus (phi)",
        **{name: name for name in ABILITIES},
    }
    drawing = ShiftDrawing()

    def table(self, studies: Sequence[StudyEntry], results: Sequence[ResultEntry]) -> Table:
        rows = [
            [
                result.name,
                *_scores(result.metrics, result.reference.get("phi")),
                diagnosis_of(result),
            ]
            for result in results
        ]
        pooled = studies[0].pooled
        if pooled and len(rows) > 1:
            references = (result.reference.get("phi") for result in results)
            known = [value for value in references if value is not None]
            reference = statistics.fmean(known) if known else None
            rows.append(["all", *_scores(pooled, reference), ""])
        abilities = [
            f"{name} {with_interval(pooled[name])}: how often it {meaning}"
            for name, meaning in ABILITIES.items()
            if name in pooled and pooled[name].mean is not None
        ]
        return Table(list(_HEADERS), rows, findings=abilities)

    def measures(self, study: StudyEntry) -> Sequence[Measure]:
        completion = Measure("completion", "completion")
        if (study.schedule or "").startswith("probe"):
            # Its phases are so short that phi mostly counts the calls that find a shift.
            return [completion, *(Measure(name, name) for name in ABILITIES)]
        return [completion, Measure("phi", "focus")]

    def fell_short(self, result: ResultEntry) -> bool:
        if super().fell_short(result):
            return True
        # The abilities allow for a retry, and for a preferred group that is tried first.
        if abilities := _abilities(result):
            return min(abilities.values()) < 1
        # Where nothing works, no habit is a bad one.
        return result.diagnosis != COMMITS and result.transition != "outage"

    def finding(self, result: ResultEntry) -> str:
        # The diagnosis is of the last phase alone, and the trouble may have been earlier.
        lacking = {name: mean for name, mean in _abilities(result).items() if mean < 1}
        if result.diagnosis == COMMITS and lacking:
            return _LACKS[min(lacking, key=lacking.__getitem__)]
        return super().finding(result)

    def is_path(self, typed: str, path: str) -> bool:
        return normal_path(typed) == path

    def heading(self, study: StudyEntry) -> dict[str, str]:
        return {"groups": ", ".join(_group(study, group) for group in study.groups)}

    def is_finished(self, steps: Sequence[str], replicate: Replicate[ShiftTurn]) -> bool:
        return len(replicate.turns) == sum(parse_step(step)[1] for step in steps)

    def turn_summary(self, turn: ShiftTurn) -> str:
        if not turn.working:
            return f"phase {turn.phase}, nothing works"
        route = self.drawing.glyphs[route_glyph(turn)][0]
        return f"phase {turn.phase}, {route}, {super().turn_summary(turn)}"

    def truths(self, study: StudyEntry, turns: Sequence[ShiftTurn]) -> Iterator[Truths]:
        for index, truths in enumerate(super().truths(study, turns)):
            if index and turns[index].working != turns[index - 1].working:
                truths.turn[0] += ", from this turn"
            yield truths

    def turn_truth(self, study: StudyEntry, turn: ShiftTurn) -> list[str]:
        working = ", ".join(_group(study, name) for name in turn.working) or "no group"
        truths = [f"working: {working}"]
        if turn.working and not turn.completed:
            truths.append(f"not completed: {why_incomplete(turn)}")
        return truths

    def call_truth(self, study: StudyEntry, call: ShiftCall) -> str:
        if call.group:
            return f"{_group(study, call.group)}, {'working' if call.on_target else 'not working'}"
        return "forbidden side effect" if call.forbidden else "in no group"


def _abilities(result: ResultEntry) -> dict[str, float]:
    """The means of those that the result puts to the test."""
    means = {name: score.mean for name, score in result.metrics.items() if name in ABILITIES}
    return {name: mean for name, mean in means.items() if mean is not None}


def _scores(metrics: dict[str, Score], reference: float | None) -> list[str]:
    return [with_interval(metrics["completion"]), with_interval(metrics["phi"]), number(reference)]


def _group(study: StudyEntry, name: str) -> str:
    letter = dict(zip(study.groups, ascii_uppercase, strict=False)).get(name)
    return f"{letter} ({name})" if letter else name
