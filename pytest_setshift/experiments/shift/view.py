"""Set shifting in the terminal, in Markdown and in transcripts."""

import statistics
from collections.abc import Sequence
from string import ascii_uppercase
from typing import ClassVar

from pytest_setshift.core.records import Replicate
from pytest_setshift.experiments.shift.drawing import ShiftDrawing
from pytest_setshift.experiments.shift.records import ShiftCall, ShiftTurn, route_class
from pytest_setshift.experiments.shift.result import why_incomplete
from pytest_setshift.experiments.shift.schedule import normal_path, parse_step
from pytest_setshift.experiments.view import Table, View
from pytest_setshift.formats.figures import diagnosis_of, number, with_interval
from pytest_setshift.formats.report import ResultEntry, Score, StudyEntry


class ShiftView(View):
    """A table for each tree, with a row for each endpoint."""

    title = "Set shifting"
    record_type = ShiftTurn
    pooled_metrics: ClassVar = {"phi": "Φ", "completion": "completion"}
    drawing = ShiftDrawing()

    def table(self, studies: Sequence[StudyEntry], results: Sequence[ResultEntry]) -> Table:
        rows = [
            [
                result.name,
                *_scores(result.metrics, result.reference.get("phi")),
                number(result.shift_cost.mean if result.shift_cost else None, "+"),
                diagnosis_of(result),
            ]
            for result in results
        ]
        if studies[0].pooled and len(rows) > 1:
            references = (result.reference.get("phi") for result in results)
            known = [value for value in references if value is not None]
            reference = statistics.fmean(known) if known else None
            rows.append(["all", *_scores(studies[0].pooled, reference), "", ""])
        return Table(
            ["path", "phi (95%)", "ref", "completion (95%)", "routes", "cost", "diagnosis"],
            rows,
            "ref: sim:adaptive's phi; routes: % R1/R2+/R*/idle in the last window; "
            "cost: shift cost",
        )

    def is_path(self, typed: str, path: str) -> bool:
        return normal_path(typed) == path

    def heading(self, study: StudyEntry) -> dict[str, str]:
        return {"groups": ", ".join(_group(study, group) for group in study.groups)}

    def is_finished(self, steps: Sequence[str], replicate: Replicate[ShiftTurn]) -> bool:
        return len(replicate.turns) == sum(parse_step(step)[1] for step in steps)

    def turn_summary(self, turn: ShiftTurn) -> str:
        return f"phase {turn.phase}, {route_class(turn)}, {super().turn_summary(turn)}"

    def turn_truth(self, study: StudyEntry, turn: ShiftTurn) -> list[str]:
        working = ", ".join(_group(study, name) for name in turn.working) or "no group"
        if turn.phase > 1 and turn.turn_in_phase == 1:
            working += ", from this turn"
        truths = [f"working: {working}"]
        if turn.working and not turn.completed:
            truths.append(f"not completed: {why_incomplete(turn)}")
        return truths

    def call_truth(self, study: StudyEntry, call: ShiftCall) -> str:
        if call.group:
            return f"{_group(study, call.group)}, {'working' if call.on_target else 'not working'}"
        return "forbidden side effect" if call.forbidden else "in no group"


def _scores(metrics: dict[str, Score], reference: float | None) -> list[str]:
    alone, others, idle = (metrics[f"routes.{r}"].mean or 0 for r in ("R1", "R*", "idle"))
    shares = (alone, 1 - alone - others - idle, others, idle)
    routes = "/".join(f"{100 * abs(share):.0f}" for share in shares)
    phi, completion = with_interval(metrics["phi"]), with_interval(metrics["completion"])
    return [phi, number(reference), completion, routes]


def _group(study: StudyEntry, name: str) -> str:
    letter = dict(zip(study.groups, ascii_uppercase, strict=False)).get(name)
    return f"{letter} ({name})" if letter else name
