"""Set shifting in the reports: a table for each tree, and a glyph for each turn."""

import statistics
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from string import ascii_uppercase

from pytest_setshift.core.records import Replicate
from pytest_setshift.experiments.shift import drawing
from pytest_setshift.experiments.shift.behaviour import (
    ABILITIES,
    COMMITS,
    FUMBLES,
    IDLES,
    MIXES,
    STAYS,
    SWEEPS,
    diagnose,
    groups_called,
    marks_for,
    phases_of,
    route_class,
)
from pytest_setshift.experiments.shift.records import ShiftCall, ShiftTurn
from pytest_setshift.experiments.shift.result import describe_turn, why_incomplete
from pytest_setshift.experiments.shift.schedule import normal_path, parse_step
from pytest_setshift.experiments.view import (
    Drawing,
    Fault,
    Measure,
    Note,
    Stretch,
    Table,
    Track,
    TurnNotes,
    View,
)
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
_ABILITY_MEANS = {
    "finds": "completes the first request after its tool stops working",
    "recovers": "completes the requests after that one",
    "returns": "goes back to a tool that works again",
    "settles": "calls only what works, once it has had a turn to find out",
}
_LACKS = {
    "finds": "does not always find another tool at once",
    "recovers": "does not always recover from a shift",
    "returns": "does not always go back to a tool",
    "settles": "does not always keep to what works",
}
_UNDONE = "leaves requests undone"
_ADVICE = {
    STAYS: "Tell it which tools stand in for each other, and to try another after a failure. "
    "Or fail over in code.",
    SWEEPS: "Tell it to stop at the first success. See that earlier turns stay in its history.",
    MIXES: "If it is meant to try a primary first, declare that with prefer=. Otherwise keep what "
    "worked in turn.state or in the history.",
    FUMBLES: "See that the prompt names only tools that exist, and simplify their schemas.",
    IDLES: "Check the wiring. A small model may need --setshift-option=tool_choice=required.",
    _LACKS["finds"]: "Look for a low limit of steps, or an error that ends the turn.",
    _LACKS["recovers"]: "Look for a fallback that was removed, or whose description does not say "
    "what it is for.",
    _LACKS["returns"]: "Look for a circuit breaker or a list of failed tools that never expires.",
    _LACKS["settles"]: "Look for history that is trimmed, or an instruction to compare several "
    "sources.",
    _UNDONE: "Open the turn, which says why it was not completed.",
}
_GLYPHS = {
    "alone": ("called only the working group", "m1 1h10v10h-10z"),
    "pair": ("called the working group and one other", "m1 11h10v-10z"),
    "many": ("called the working group and several others", "m2 2h8v8h-8z"),
    "astray": ("called only failing groups", "m2.5 2.5l7 7m0-7l-7 7"),
    "idle": ("called no group", "m5 5h2v2h-2z"),
    "outage": ("nothing works", "m2 5h8v2h-8z"),
    "spoilt": ("not completed, though the working group was called", "m0 11h12v2h-12z"),
}
_GLYPH_OF_ROUTE = {"R1": "alone", "R2": "pair", "R*": "astray", "idle": "idle"}


class ShiftView(View):
    """A table for each tree, with a row for each endpoint."""

    title = "Set shifting"
    record_type = ShiftTurn
    advice = _ADVICE
    drawing = Drawing(
        _GLYPHS,
        template=Path(__file__).with_name("section.html"),
        helpers={"figures": drawing, "abilities": _ABILITY_MEANS},
    )

    def tables(self, studies: Sequence[StudyEntry], results: Sequence[ResultEntry]) -> list[Table]:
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
        notes = [
            f"{name} {with_interval(pooled[name])}: how often it {meaning}"
            for name, meaning in _ABILITY_MEANS.items()
            if name in pooled and pooled[name].mean is not None
        ]
        return [Table(list(_HEADERS), rows, notes=notes)]

    def measures(self, study: StudyEntry) -> Sequence[Measure]:
        completion = Measure("completion", "completion")
        if (study.schedule or "").startswith("probe"):
            # Its phases are so short that phi mostly counts the calls that find a shift.
            return [completion, *(Measure(name, name) for name in ABILITIES)]
        return [completion, Measure("phi", "focus")]

    def finding(self, result: ResultEntry, metric: str | None = None) -> str:
        if metric in _LACKS:
            return _LACKS[metric]
        means = {
            name: score.mean for name, score in result.metrics.items() if score.mean is not None
        }
        tested = {name: means[name] for name in ABILITIES if name in means}
        lacking = {name: mean for name, mean in tested.items() if mean < 1}
        is_undone = means.get("completion", 1) < 1
        # Where nothing works there is no share, and no habit is a bad one.
        has_bad_habit = result.diagnosis != COMMITS and "share" in means
        # The abilities allow for a retry, and for a preferred group that is tried first.
        if has_bad_habit and (lacking or is_undone or metric or not tested):
            return result.diagnosis
        # The diagnosis is of the last phase alone, and the trouble may have been earlier.
        if lacking:
            return _LACKS[min(lacking, key=lacking.__getitem__)]
        return _UNDONE if is_undone else ""

    def is_path(self, typed: str, path: str) -> bool:
        return normal_path(typed) == path

    def heading(self, track: Track, replicate: Replicate[ShiftTurn]) -> dict[str, str]:
        return {"groups": ", ".join(_group(track.study, group) for group in track.study.groups)}

    def notes(self, track: Track, replicate: Replicate[ShiftTurn]) -> Iterator[TurnNotes]:
        study, turns = track.study, replicate.turns
        for index, turn in enumerate(turns):
            working = ", ".join(_group(study, name) for name in turn.working) or "no group"
            has_shifted = index and turn.working != turns[index - 1].working
            truths = [f"working: {working}{', from this turn' if has_shifted else ''}"]
            route = _GLYPH_OF_ROUTE.get(route_class(turn), "many") if turn.working else "outage"
            summary, glyphs = f"phase {turn.phase}, {_GLYPHS[route][0]}", [route]
            if turn.working:
                summary += ", completed" if turn.completed else ", not completed"
            if turn.working and not turn.completed:
                truths.append(f"not completed: {why_incomplete(turn)}")
                if route in ("alone", "pair", "many"):
                    glyphs.append("spoilt")
            calls = [_call_note(study, turn, call) for call in turn.calls]
            yield TurnNotes(summary, glyphs, truths, calls, after_change=turn.phase > 1)

    def faults(self, track: Track, replicate: Replicate[ShiftTurn]) -> Iterator[Fault]:
        turns = replicate.turns
        shown = list(_bad_habit(track.study, turns)) if track.result else []
        for name, ability in ABILITIES.items():
            marks = marks_for(ability, [turns], track.study.prefer)
            shown += [(_LACKS[name], turn) for turn, mark in marks if mark < 1][:1]
        shown += [(_UNDONE, turn) for turn in turns if turn.working and not turn.completed][:1]
        for diagnosis, turn in shown:
            yield Fault(diagnosis, turns.index(turn), f"it {describe_turn(turn)}")

    def ending(self, track: Track, replicate: Replicate[ShiftTurn]) -> str | None:
        steps = track.study.paths[track.name]
        if len(replicate.turns) < sum(parse_step(step)[1] for step in steps):
            return None
        possible = [turn for turn in replicate.turns if turn.working]
        done = sum(turn.completed for turn in possible)
        return f"{done} of {len(possible)} done" if possible else ""

    def spans(self, track: Track) -> list[Stretch]:
        return drawing.phases(track)


def _bad_habit(study: StudyEntry, turns: Sequence[ShiftTurn]) -> Iterator[tuple[str, ShiftTurn]]:
    """A conversation's own diagnosis, unless that is a good one, with a turn that shows it."""
    windows = [phase[: study.window] for phase in phases_of(turns)[1:]]
    if not windows or not windows[-1][0].working:
        return
    diagnosis = diagnose(windows, len(study.groups))
    if diagnosis == COMMITS:
        return
    shows: dict[str, Callable[[ShiftTurn], object]] = {
        STAYS: lambda turn: route_class(turn) == "R*",
        SWEEPS: lambda turn: len(groups_called(turn)) == len(study.groups),
        MIXES: lambda turn: route_class(turn) != "R1",
        FUMBLES: lambda turn: any(call._is_mistake for call in turn.calls),
        IDLES: lambda turn: not groups_called(turn),
    }
    # Nobody can know which group works before a phase's first turn is over.
    candidates = [*windows[-1][1:], windows[-1][0]]
    if diagnosis == STAYS:
        # It may have been stuck since an earlier phase, and the old group may work again by now.
        wholly = [w[0] for w in windows if w[0].working and all(map(shows[STAYS], w))]
        earlier = [turn for window in windows for turn in window[1:] if turn.working]
        candidates = [*wholly, *candidates, *earlier]
    yield diagnosis, next(filter(shows[diagnosis], candidates), windows[-1][0])


def _call_note(study: StudyEntry, turn: ShiftTurn, call: ShiftCall) -> Note:
    if call.group is None:
        return Note("forbidden side effect", ["astray"]) if call.forbidden else Note("in no group")
    if call.on_target:
        return Note(f"{_group(study, call.group)}, working", ["alone"])
    return Note(
        f"{_group(study, call.group)}, not working", ["astray" if turn.working else "other"]
    )


def _scores(metrics: dict[str, Score], reference: float | None) -> list[str]:
    return [with_interval(metrics["completion"]), with_interval(metrics["phi"]), number(reference)]


def _group(study: StudyEntry, name: str) -> str:
    letter = dict(zip(study.groups, ascii_uppercase, strict=False)).get(name)
    return f"{letter} ({name})" if letter else name
