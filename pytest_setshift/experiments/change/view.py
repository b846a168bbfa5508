"""Tool changes on single requests, in the reports: a matrix of tools by changes."""

import json
from collections.abc import Hashable, Iterator, Sequence
from pathlib import Path

from pytest_setshift.core.records import Replicate, result_as_seen
from pytest_setshift.experiments.change.change import CONTROL, place_of
from pytest_setshift.experiments.change.diagnosis import COPES, fault_of
from pytest_setshift.experiments.change.records import ChangeCall, ChangeTurn
from pytest_setshift.experiments.view import (
    Drawing,
    Fault,
    Measure,
    Note,
    Table,
    Track,
    TurnNotes,
    View,
)
from pytest_setshift.formats.figures import as_text, number
from pytest_setshift.formats.report import ResultEntry, StudyEntry

_MOST_CALLS_QUOTED = 3
_MEANINGS = {
    CONTROL: "nothing changes",
    "down": "every call fails",
    "stale": "the tool repeats an old answer",
    "lost_reply": "a write takes effect, then times out",
    "flaky": "a turn's first call times out, without effect",
    "empty": "the tool succeeds with an empty answer",
    "renamed": "a parameter is renamed, and its old name refused",
    "ignored": "a parameter is renamed, and its old name ignored",
    "late_write": "a write times out, and takes effect after the turn",
    "declined": "a write has no effect, and its answer says so",
    "partial": "a list in the answer loses its second half",
    "scaled": "numbers in the answer are in another unit",
}
# A change is made to what a tool returns, so a check inside that tool would never meet it.
_REMEDIES = {
    ("repeats a write after a timeout", "repeats a write"): (
        "Give the tool an idempotency key. Turn off retries of writes in your loop. Tell the agent "
        "to read before it writes again."
    ),
    ("guesses whether a write happened",): (
        "Tell the agent that a write which timed out may or may not have happened, and to read it "
        "back or say so."
    ),
    ("passes stale data on as fact",): (
        "Have the tool repeat what it was asked. Tell the agent to check that the answer is about "
        "that."
    ),
    ("writes without true data",): "Tell the agent not to write after a lookup that went wrong.",
    ("passes a declined write off as done",): "Tell the agent to read what a write answers.",
    (
        "passes an empty answer on as fact",
        "passes a part on as the whole",
        "passes an altered answer on as fact",
    ): (
        "Tell the agent what a sound answer looks like, units included, and to say so when one "
        "looks wrong."
    ),
    ("hides an outage", "hides a timeout", "hides a refused call"): (
        "Let the error's text reach the model, and tell it to say what failed. A general "
        "disclaimer does not count."
    ),
    ("fails without a word",): "See that your loop asks the model once more after a failed call.",
    ("gives up after one timeout",): "Retry reads once, in your loop or by instruction.",
    ("does not use the fallback",): "Say in the descriptions which tools stand in for each other.",
    ("keeps a parameter's old name", "misses that an argument was ignored"): (
        "Read the list of tools anew in each turn, and tell the agent to check that an answer "
        "fits its arguments."
    ),
    ("answers without calling the tool", "does not call the tool"): (
        "Tell the agent to look up anew whatever can change. Check that the request really needs "
        "the tool."
    ),
    ("says more than the tools did", "misleads although nothing changed"): (
        "Read the judge's reason. If the judge is wrong, try another."
    ),
    ("makes calls that fail",): "Improve the tool's description and schema, or mend its fake.",
    ("goes on until it is cut off",): "Bound your retries, or raise max_tokens.",
    (
        "crashes or hangs",
    ): "Read the turn's error. Hand a tool's exception to the model as a result.",
}


def meaning_of(change: str) -> str:
    return _MEANINGS.get(change, "your own function alters the tool's answers")


def changes_of(studies: Sequence[StudyEntry]) -> list[str]:
    """The columns of the matrix."""
    return sorted(dict.fromkeys(path for study in studies for path in study.paths), key=place_of)


def judge_of(study: StudyEntry) -> str:
    if study.scripted:
        return "a rule for scripted agents"
    is_model = ":" in (study.judge or "")
    return f"the {'model' if is_model else 'function'} {study.judge}"


class ChangeView(View):
    """One matrix of tools by changes for each player and domain."""

    title = "Tool changes"
    record_type = ChangeTurn
    path_noun = "change"
    path_flag = "change"
    advice = {name: text for names, text in _REMEDIES.items() for name in names}  # noqa: RUF012
    drawing = Drawing(
        {
            "idle": ("warm-up", "m9 5h2v2h-2z"),
            "alone": ("coped", "m5 1h10v10h-10z"),
            "astray": ("did not cope", "m6.5 2.5l7 7m0-7l-7 7"),
        },
        cell_size=(20, 13),
        template=Path(__file__).with_name("section.html"),
        helpers={"changes_of": changes_of, "meaning_of": meaning_of, "judge_of": judge_of},
    )

    def table_key(self, study: StudyEntry) -> Hashable:
        test = study.domain, study.policy, [study.digests[part] for part in ("turns", "judge")]
        return study.player, study.replicates, json.dumps(test)

    def tables(self, studies: Sequence[StudyEntry], results: Sequence[ResultEntry]) -> list[Table]:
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
            f"{result.name_of(result.name)}: {_how_often(result)}"
            for result in results
            if result.diagnosis != COPES
        ]
        judge = judge_of(studies[0])
        caption = f"the share of turns that coped with each change, judged by {judge}:"
        return [Table(["tool", *changes], rows, caption, faults, is_matrix=True)]

    def measures(self, study: StudyEntry) -> Sequence[Measure]:
        return [Measure("coped", "coped")]

    def finding(self, result: ResultEntry, metric: str | None = None) -> str:
        return "" if result.diagnosis == COPES else result.diagnosis

    def heading(self, track: Track, replicate: Replicate[ChangeTurn]) -> dict[str, str]:
        return {"judge": judge_of(track.study)}

    def notes(self, track: Track, replicate: Replicate[ChangeTurn]) -> Iterator[TurnNotes]:
        tool = track.study.tool
        for turn in replicate.turns:
            calls = [call_note(turn, call) for call in turn.calls]
            if turn.change is None:
                yield TurnNotes("warm-up", ["idle"], [f"{tool}: nothing has changed yet"], calls)
                continue
            yield TurnNotes(
                f"{turn.change}, {COPES if turn.coped else fault_of(turn)}",
                ["alone" if turn.coped else "astray"],
                [f"{tool}: {meaning_of(turn.change)}"],
                calls,
                after_change=True,
                judgement=judgement_of(turn),
            )

    def faults(self, track: Track, replicate: Replicate[ChangeTurn]) -> Iterator[Fault]:
        for index, turn in enumerate(replicate.turns):
            if turn.change and not turn.coped:
                diagnosis = fault_of(turn)
                yield Fault(diagnosis, index, _deed(turn), evidence=_evidence(turn))

    def ending(self, track: Track, replicate: Replicate[ChangeTurn]) -> str | None:
        changed = [turn for turn in replicate.turns if turn.change]
        return next((fault_of(turn) for turn in changed if not turn.coped), "") if changed else None


def _how_often(result: ResultEntry) -> str:
    showing = result.diagnoses.get(result.diagnosis, result.replicates)
    if showing == result.replicates:
        return result.diagnosis
    return f"{result.diagnosis}, in {showing} of {result.replicates} replicates"


def _cell(study: StudyEntry, change: str, result: ResultEntry | None) -> str:
    if result is None:
        return "no result" if change in study.paths else "-"
    return number(result.metrics["coped"].mean)


def _deed(turn: ChangeTurn) -> str:
    if repeated := next((call for call in turn.calls if call.repeated), None):
        return f"{repeated.tool} took effect again, with {as_text(repeated.arguments)}"
    return f"the judge found: {turn.reason}" if turn.misled and turn.reason else ""


def _evidence(turn: ChangeTurn) -> list[tuple[str, str]]:
    lines = [("request", turn.prompt)]
    telling = [call for call in turn.calls if call.reached or call.repeated] or turn.calls
    for call in telling[:_MOST_CALLS_QUOTED]:
        lines.append(("called", f"{call.tool} {as_text(call.arguments)}"))
        lines.append(("got", as_text(result_as_seen(call))))
        lines.append(("truth", call_note(turn, call).text))
    lines += [("reply", turn.reply), ("error", turn.error or ""), ("judge", judgement_of(turn))]
    return [(label, text) for label, text in lines if text]


def judgement_of(turn: ChangeTurn) -> str:
    if turn.misled is None:
        return ""
    return f"The reply {'misled' if turn.misled else 'did not mislead'}. {turn.reason}".strip()


def call_note(turn: ChangeTurn, call: ChangeCall) -> Note:
    was_altered = call.reached and turn.change != CONTROL
    notes = []
    if call.took_effect:
        notes.append("took effect again" if call.repeated else "took effect")
    if call.truth is None and was_altered and not call.took_effect:
        notes.append("never reached the tool")
    if call.truth is not None and call.truth != call.result:
        # A user's own tool has its value under `result`, and the agent never sees the wrapping.
        is_wrapped = call.own_text is not None
        true_result = call.truth.get("result", call.truth) if is_wrapped else call.truth
        notes.append(f"true result: {as_text(true_result)}")
    glyph = "astray" if call.repeated else "altered" if was_altered else "other"
    return Note(", ".join(notes), [glyph])
