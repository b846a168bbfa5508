"""Tool changes in the terminal, in Markdown and in transcripts."""

import json
from collections.abc import Hashable, Iterator, Sequence
from typing import ClassVar

from pytest_setshift.core.records import Replicate
from pytest_setshift.core.text import one_line
from pytest_setshift.experiments.change.change import place_of
from pytest_setshift.experiments.change.diagnosis import COPES, fault_of
from pytest_setshift.experiments.change.records import ChangeCall, ChangeTurn
from pytest_setshift.experiments.view import Drawing, Table, View
from pytest_setshift.formats.figures import diagnosis_of, number
from pytest_setshift.formats.report import ResultEntry, StudyEntry


class ChangeDrawing(Drawing):
    """A cell for each turn."""

    glyphs: ClassVar = {
        "idle": ("warm-up", "m5 5h2v2h-2z"),
        "alone": ("coped", Drawing.glyphs["alone"][1]),
        "astray": ("did not cope", Drawing.glyphs["astray"][1]),
    }
    ranked_by: ClassVar = {"coped": 1}

    def cells(self, replicate: Replicate[ChangeTurn]) -> Iterator[list[str]]:
        for turn in replicate.turns:
            if turn.change is None:
                yield ["idle"]
            else:
                yield ["alone" if turn.coped else "astray"]

    def worst_turn(self, replicate: Replicate[ChangeTurn]) -> ChangeTurn:
        faulty = (turn for turn in replicate.turns if turn.change and not turn.coped)
        return next(faulty, replicate.turns[-1])


class ChangeView(View):
    """One matrix of tools by changes for each player and domain."""

    title = "Tool changes"
    record_type = ChangeTurn
    path_noun = "change"
    path_header = "change"
    is_matrix = True
    path_flag = "change"
    main_metric = "coped"
    pooled_metrics: ClassVar = {"coped": "coped"}
    drawing = ChangeDrawing()

    def table_key(self, study: StudyEntry) -> Hashable:
        test = study.domain, study.policy, [study.digests[part] for part in ("turns", "judge")]
        return study.player, study.replicates, json.dumps(test)

    def table(self, studies: Sequence[StudyEntry], results: Sequence[ResultEntry]) -> Table:
        paths = dict.fromkeys(path for study in studies for path in study.paths)
        changes = sorted(paths, key=place_of)
        by_cell = {(result.study, result.name): result for result in results}
        rows = [
            [
                study.tool or "",
                *(_cell(study, name, by_cell.get((study.id, name))) for name in changes),
            ]
            for study in studies
        ]
        judge = "a rule for scripted agents" if studies[0].scripted else studies[0].judge
        faults = [
            f"{result.name_of(result.name)}: {diagnosis_of(result)}"
            for result in results
            if result.diagnosis != COPES
        ]
        legend = f"the share of turns that coped, as judged by {judge}; -: not played; ?: no result"
        return Table(["tool", *changes], rows, legend, faults)

    def heading(self, study: StudyEntry) -> dict[str, str]:
        return {"judge": "a rule" if study.scripted else study.judge or ""}

    def is_finished(self, steps: Sequence[str], replicate: Replicate[ChangeTurn]) -> bool:
        return any(turn.change for turn in replicate.turns)

    def turn_summary(self, turn: ChangeTurn) -> str:
        if turn.change is None:
            return "warm-up"
        return f"{turn.change}, {COPES if turn.coped else fault_of(turn)}"

    def turn_truth(self, study: StudyEntry, turn: ChangeTurn) -> list[str]:
        if turn.misled is None:
            return []
        return [f"the reply {'misled' if turn.misled else 'did not mislead'}. {turn.reason}"]

    def call_truth(self, study: StudyEntry, call: ChangeCall) -> str:
        notes = []
        if call.took_effect:
            notes.append("took effect again" if call.repeated else "took effect")
        if call.truth not in (None, call.result):
            notes.append(f"true result: {one_line(json.dumps(call.truth, ensure_ascii=False))}")
        return ", ".join(notes)


def _cell(study: StudyEntry, change: str, result: ResultEntry | None) -> str:
    if result is None:
        return "?" if change in study.paths else "-"
    return number(result.metrics["coped"].mean)
