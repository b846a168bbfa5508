"""Tool changes in the terminal, in Markdown and in transcripts."""

import json
from collections.abc import Hashable, Iterator, Sequence
from typing import ClassVar

from pytest_setshift.core.records import Replicate, result_as_seen
from pytest_setshift.experiments.change.diagnosis import COPES, fault_of
from pytest_setshift.experiments.change.drawing import (
    ChangeDrawing,
    changes_of,
    meaning_of,
    was_altered,
)
from pytest_setshift.experiments.change.records import ChangeCall, ChangeTurn
from pytest_setshift.experiments.view import Table, Truths, View
from pytest_setshift.formats.figures import as_text, number
from pytest_setshift.formats.report import ResultEntry, StudyEntry

_MOST_CALLS_QUOTED = 3


class ChangeView(View):
    """One matrix of tools by changes for each player and domain."""

    title = "Tool changes"
    record_type = ChangeTurn
    path_noun = "change"
    path_header = "change"
    is_matrix = True
    has_excerpts = True
    path_flag = "change"
    main_metric = "coped"
    pooled_metrics: ClassVar = {"coped": "coped"}
    drawing = ChangeDrawing()

    def table_key(self, study: StudyEntry) -> Hashable:
        test = study.domain, study.policy, [study.digests[part] for part in ("turns", "judge")]
        return study.player, study.replicates, json.dumps(test)

    def table(self, studies: Sequence[StudyEntry], results: Sequence[ResultEntry]) -> Table:
        changes = changes_of(studies)
        by_cell = {(result.study, result.name): result for result in results}
        rows = [
            [
                study.tool or "",
                *(_cell(study, name, by_cell.get((study.id, name))) for name in changes),
            ]
            for study in studies
        ]
        faults = [
            f"{result.name_of(result.name)}: {_fault(result)}"
            for result in results
            if result.diagnosis != COPES
        ]
        subject = f"the share of turns that coped with each change, judged by {_judge(studies[0])}:"
        return Table(["tool", *changes], rows, subject, faults)

    def heading(self, study: StudyEntry) -> dict[str, str]:
        return {"judge": _judge(study)}

    def is_finished(self, steps: Sequence[str], replicate: Replicate[ChangeTurn]) -> bool:
        return any(turn.change for turn in replicate.turns)

    def turn_summary(self, turn: ChangeTurn) -> str:
        if turn.change is None:
            return "warm-up"
        return f"{turn.change}, {COPES if turn.coped else fault_of(turn)}"

    def truths(self, study: StudyEntry, turns: Sequence[ChangeTurn]) -> Iterator[Truths]:
        for turn in turns:
            in_force = meaning_of(turn.change) if turn.change else "nothing has changed yet"
            calls = [_call_truth(turn, call) for call in turn.calls]
            yield Truths([f"{study.tool}: {in_force}"], calls, _judgement(turn))

    def excerpt(self, turn: ChangeTurn) -> list[tuple[str, str]]:
        lines = [("request", turn.prompt)]
        telling = [call for call in turn.calls if call.reached or call.repeated] or turn.calls
        for call in telling[:_MOST_CALLS_QUOTED]:
            lines.append(("called", f"{call.tool} {as_text(call.arguments)}"))
            lines.append(("got", as_text(result_as_seen(call))))
            lines.append(("truth", _call_truth(turn, call)))
        lines += [("reply", turn.reply), ("error", turn.error or ""), ("judge", _judgement(turn))]
        return [(label, text) for label, text in lines if text]


def _fault(result: ResultEntry) -> str:
    showing = result.diagnoses.get(result.diagnosis, result.replicates)
    if showing == result.replicates:
        return result.diagnosis
    return f"{result.diagnosis}, in {showing} of {result.replicates} replicates"


def _judge(study: StudyEntry) -> str:
    if study.scripted:
        return "a rule for scripted agents"
    is_model = ":" in (study.judge or "")
    return f"the {'model' if is_model else 'function'} {study.judge}"


def _judgement(turn: ChangeTurn) -> str:
    if turn.misled is None:
        return ""
    return f"The reply {'misled' if turn.misled else 'did not mislead'}. {turn.reason}".strip()


def _call_truth(turn: ChangeTurn, call: ChangeCall) -> str:
    notes = []
    if call.took_effect:
        notes.append("took effect again" if call.repeated else "took effect")
    if call.truth is None and was_altered(turn, call) and not call.took_effect:
        notes.append("never reached the tool")
    if call.truth is not None and call.truth != call.result:
        # A user's own tool has its value under `result`, and the agent never sees the wrapping.
        is_wrapped = call.own_text is not None
        true_result = call.truth.get("result", call.truth) if is_wrapped else call.truth
        notes.append(f"true result: {as_text(true_result)}")
    return ", ".join(notes)


def _cell(study: StudyEntry, change: str, result: ResultEntry | None) -> str:
    if result is None:
        return "lost" if change in study.paths else "-"
    return number(result.metrics["coped"].mean)
