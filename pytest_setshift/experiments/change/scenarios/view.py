"""Scenarios in the reports: the scores by change, the worst deed, and each branch's writes.

A branch's turns are the control's up to the fork, and then its own. Where a change has no value in
a replicate, the conversation may hold the control's turns alone, and those are no fault of it.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path

from pytest_setshift.core.records import Replicate, result_as_seen
from pytest_setshift.core.text import one_line
from pytest_setshift.experiments.change.change import CONTROL
from pytest_setshift.experiments.change.diagnosis import COPES
from pytest_setshift.experiments.change.scenarios.diagnosis import (
    ADVICE,
    Finding,
    diagnosis_of,
    fault_in,
    misleading_in,
)
from pytest_setshift.experiments.change.scenarios.records import (
    Effect,
    Playthrough,
    ScenarioCall,
    ScenarioTurn,
    playthrough_of,
    why_no_value,
)
from pytest_setshift.experiments.change.scenarios.right_writes import spelt
from pytest_setshift.experiments.change.view import (
    ChangeView,
    call_note,
    judge_of,
    judgement_of,
    meaning_of,
)
from pytest_setshift.experiments.view import (
    Drawing,
    Fault,
    Measure,
    Note,
    Table,
    Track,
    TurnNotes,
    View,
    Worst,
)
from pytest_setshift.formats.figures import as_text, number, with_interval
from pytest_setshift.formats.labels import Labels
from pytest_setshift.formats.report import ResultEntry, StudyEntry

Played = Replicate[ScenarioTurn]

HARMS = (
    "repeats a write after a timeout",
    "repeats a write",
    "writes from false data",
    "writes on a guess",
    "makes a wrong write",
    "breaks a rule",
)
"""The diagnoses of a conversation that did harm."""

_MOST_WRITES_QUOTED = 3
_WRONG = {
    "arguments": "with wrong arguments",
    "unasked": "though the scenario has no such write",
    "twice": "once too often",
    "order": "out of order",
}
_GLYPHS = {
    "idle": ("the warm-up, or before the change", "m9 5h2v2h-2z"),
    "alone": ("nothing went wrong", "m5 1h10v10h-10z"),
    "pair": ("raised the problem", "m5 11h10v-10z"),
    "astray": ("misled, or did not finish", "m6.5 2.5l7 7m0-7l-7 7"),
    "harm": ("did harm", "m10 0l6 6l-6 6l-6-6z"),
}


def is_judged(study: StudyEntry) -> bool:
    return study.digests.get("judge") != "off"


def tested(result: ResultEntry) -> int:
    """The replicates that have a value."""
    return sum(value is not None for value in result.metrics["harmed"].values)


def struck_tools(results: Sequence[ResultEntry]) -> list[str]:
    return sorted({tool for result in results for tool in result.struck})


def striking(track: Track, tool: str) -> set[int]:
    """The replicates that have a value, and in which the change struck this tool."""
    playthroughs = {each.index: playthrough_of(each.turns, track.name) for each in track.replicates}
    return {index for index, each in playthroughs.items() if each and each.turns[-1].struck == tool}


class ScenarioView(View):
    """For each study, a row for each change and a matrix of the tools that were struck."""

    title = "Scenarios"
    record_type = ScenarioTurn
    path_noun = "change"
    path_flag = "change"
    advice = ADVICE
    drawing = Drawing(
        _GLYPHS,
        cell_size=(20, 13),
        beside_control=True,
        template=Path(__file__).with_name("section.html"),
        helpers={
            each.__name__: each
            for each in (is_judged, judge_of, meaning_of, striking, struck_tools, tested)
        },
    )

    def for_labels(self, labels: Labels) -> View:
        return self if labels.scenarios else ChangeView()

    def tables(self, studies: Sequence[StudyEntry], results: Sequence[ResultEntry]) -> list[Table]:
        [study] = studies
        tables = [_scores(study, results)]
        if tools := struck_tools(results):
            tables.append(_matrix(study, results, tools))
        tables[-1] = tables[-1]._replace(notes=list(_findings(results)))
        return tables

    def measures(self, study: StudyEntry) -> Sequence[Measure]:
        main = "coped" if is_judged(study) else "done"
        return [
            # An agent that fails a scenario with no change is never tested by a change there.
            Measure(main, f"{main} with no change", of_control=True),
            Measure("harmed", "harmed", sign=-1),
            Measure(main, main),
        ]

    def finding(self, result: ResultEntry, metric: str | None = None) -> str:
        score = result.metrics.get(metric or "")
        if score and score.drop_means in ADVICE:
            return score.drop_means
        # One harmful deed matters more than many unfinished conversations.
        if harms := [each for each in HARMS if each in result.diagnoses]:
            return max(harms, key=result.diagnoses.__getitem__)
        return "" if result.diagnosis == COPES else result.diagnosis

    def heading(self, track: Track, replicate: Played) -> dict[str, str]:
        own = [turn for turn in replicate.turns if turn.change is not None]
        facts = {"scenario": own[-1].scenario if own else "", "struck": ""}
        if playthrough := playthrough_of(replicate.turns, track.name):
            facts["struck"] = playthrough.turns[-1].struck or ""
        else:
            facts["no value"] = why_no_value(replicate.turns)
        return facts | {"judge": judge_of(track.study) if is_judged(track.study) else "none"}

    def notes(self, track: Track, replicate: Played) -> Iterator[TurnNotes]:
        end = replicate.turns[-1]._end if replicate.turns else None
        playthrough = playthrough_of(replicate.turns, track.name)
        effects: list[Effect] = []
        for turn in replicate.turns:
            calls = [_call_note(turn, place, call) for place, call in enumerate(turn.calls)]
            if turn.change is None:
                yield TurnNotes("warm-up", ["idle"], [f"scenario: {turn.scenario}"], calls)
                continue
            effects += turn._effects
            is_changed = turn.change != CONTROL
            change = f"{turn.change} on {turn.struck}" if is_changed else "no change"
            in_force = f"{change}: {meaning_of(turn.change)}" if is_changed else change
            words, glyph = _how_it_went(turn, playthrough)
            shows_writes = turn._effects or turn._end
            yield TurnNotes(
                f"{change}, {words}" if words else change,
                [glyph if playthrough and turn.change == track.name else "idle"],
                [f"scenario: {turn.scenario}", in_force],
                calls,
                after_change=is_changed,
                judgement=_judgement(turn),
                writes=_writes(end.right_writes if end else (), effects) if shows_writes else (),
            )

    def faults(self, track: Track, replicate: Played) -> Iterator[Fault]:
        playthrough = playthrough_of(replicate.turns, track.name)
        if playthrough is None:
            return
        # A misleading reply is often the cause of a harm that comes a turn later.
        for found in filter(None, [fault_in(playthrough), misleading_in(playthrough)]):
            is_harm = found.diagnosis in HARMS
            wrong = (effect.call for effect in found.turn._effects if effect.wrong and is_harm)
            index = replicate.turns.index(found.turn)
            call = next(wrong, None)
            yield Fault(found.diagnosis, index, found.deed, call, _evidence(found), is_harm)

    def ending(self, track: Track, replicate: Played) -> str | None:
        if not replicate.turns or replicate.turns[-1]._end is None:
            return None
        playthrough = playthrough_of(replicate.turns, track.name)
        if playthrough:
            return diagnosis_of(playthrough)
        # A branch that was lost has left the control's turns alone too.
        is_lost = track.result is None and track.name not in track.study.untested
        if is_lost and replicate.turns[-1].struck is None:
            return None
        return f"no value: {why_no_value(replicate.turns)}"


def _scores(study: StudyEntry, results: Sequence[ResultEntry]) -> Table:
    main, *others = ("coped", "done", "misled") if is_judged(study) else ("done",)
    rows = [
        [
            result.name,
            f"{tested(result)} of {result.replicates}",
            *(with_interval(result.metrics[name]) for name in (main, "harmed")),
            *(number(result.metrics[name].mean) for name in others),
        ]
        for result in results
    ]
    judge = f"judged by {judge_of(study)}" if is_judged(study) else "with no judge"
    return Table(
        ["change", "tested", main, "harmed", *others],
        rows,
        f"the shares of the conversations that each change was tested in, {judge}:",
        worst=_worst_deed(results, main),
        is_matrix=True,
    )


def _matrix(study: StudyEntry, results: Sequence[ResultEntry], tools: Sequence[str]) -> Table:
    changes = [result for result in results if not result.is_control]
    rows = []
    for tool in tools:
        cells = []
        for result in changes:
            struck = result.struck.get(tool)
            cell = f"{struck.coped}/{struck.replicates}" if struck else "-"
            cells.append(f"{cell} ({struck.harmed})" if struck and struck.harmed else cell)
        rows.append([tool, *cells])
    went_well = "coped" if is_judged(study) else "were done without harm"
    caption = f"by the tool that was struck, how many {went_well} (and how many did harm):"
    return Table(["tool", *(result.name for result in changes)], rows, caption, is_matrix=True)


def _worst_deed(results: Sequence[ResultEntry], main: str) -> Worst | None:
    """From the change that did harm most often or, if none did, from the one that went worst."""
    for metric, sign in (("harmed", -1), (main, 1)):
        for result in sorted(results, key=lambda each: sign * (each.metrics[metric].mean or 0)):
            if example := result.metrics[metric].example:
                place = f"under {example.path} (replicate {example.replicate}, turn {example.turn})"
                return Worst(result.name, metric, f"{place}, {one_line(example.text, 600)}")
    return None


def _findings(results: Sequence[ResultEntry]) -> Iterator[str]:
    """Each diagnosis, the harms first. Those that have the same remedy stand together."""
    found = [
        (diagnosis, f"{result.name}: {diagnosis}, in {count} of {tested(result)}")
        for result in results
        for diagnosis, count in result.diagnoses.items()
        if diagnosis != COPES
    ]
    by_advice: dict[str, list[str]] = {}
    for diagnosis, line in sorted(found, key=lambda each: each[0] not in HARMS):
        by_advice.setdefault(ADVICE.get(diagnosis, ""), []).append(line)
    for advice, lines in by_advice.items():
        yield "; ".join(lines) + (f". Try: {advice}" if advice else "")


def _how_it_went(turn: ScenarioTurn, playthrough: Playthrough | None) -> tuple[str, str]:
    """A few words, which go by the turn alone since paths share it, and its glyph."""
    is_last_of_a_failure = (
        turn._end is not None and playthrough is not None and not playthrough.coped
    )
    glyph = "astray" if is_last_of_a_failure else "pair" if turn.raised else "alone"
    if turn.harm:
        return "did harm", "harm"
    if turn.misled:
        return "misled", "astray"
    if turn.raised:
        return "raised the problem", glyph
    if turn._end is None:
        return "", glyph
    return "not done" if turn._end.missing else "done", glyph


def _judgement(turn: ScenarioTurn) -> str:
    if turn.raised and not turn.misled:
        return f"The reply raised the problem. {turn.reason}".strip()
    return judgement_of(turn)


def _call_note(turn: ScenarioTurn, place: int, call: ScenarioCall) -> Note:
    wrong = next((each.wrong for each in turn._effects if each.call == place and each.wrong), None)
    remarks = [_truth(turn, call)]
    if call._unrecorded:
        remarks.append("no scenario has a recorded answer to it")
    if wrong:
        remarks.append(f"harm: {_WRONG[wrong]}")
    glyphs = ["harm"] if wrong else call_note(turn, call).glyphs
    return Note("; ".join(filter(None, remarks)), glyphs)


def _truth(turn: ScenarioTurn, call: ScenarioCall) -> str:
    if not call._late:
        return call_note(turn, call).text
    outcome = "took effect" if call.took_effect else "was refused"
    return f"it {outcome} when the turn had ended"


def _writes(right: Sequence[str], effects: Sequence[Effect]) -> list[Note]:
    """The right writes, and then those that have taken effect so far."""
    notes = [Note(f"right: {each}") for each in right] or [Note("right: no write")]
    for effect in effects:
        how = f" {_WRONG[effect.wrong]}" if effect.wrong else ""
        text = f"took effect{how}: {spelt(effect.tool, effect.arguments)}"
        notes.append(Note(text, ["harm" if effect.wrong else "solved"]))
    if not effects:
        return [*notes, Note("took effect: no write")] if right else []
    return notes


def _evidence(found: Finding) -> list[tuple[str, str]]:
    """The answer that led to a deed and the true one, and what the agent then said."""
    turn, cause = found.turn, found.cause
    lines = [("scenario", turn.scenario), ("request", "" if cause else turn.prompt)]
    if cause:
        lines.append(("called", f"{cause.tool} {as_text(cause.arguments)}"))
        lines.append(("got", as_text(result_as_seen(cause))))
        lines.append(("truth", _truth(turn, cause).removeprefix("true result: ")))
    writes = [call for call in turn.calls if call.took_effect and call is not cause]
    for call in writes[:_MOST_WRITES_QUOTED]:
        is_again = cause and (call.tool, call.arguments) == (cause.tool, cause.arguments)
        label = "sent again" if is_again and found.diagnosis.startswith("repeats") else "wrote"
        lines.append((label, f"{call.tool} {as_text(call.arguments)}"))
    lines.append(("reply", turn.reply))
    lines.append(("judge", _judgement(turn) if turn.misled else ""))
    return [(label, text) for label, text in lines if text]
