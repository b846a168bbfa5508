"""Scrambled tools in the reports: a row for each condition, and a glyph for each call."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from pathlib import Path

from pytest_setshift.core.records import Replicate
from pytest_setshift.core.text import counted
from pytest_setshift.experiments.scramble.records import ScrambleCall, ScrambleTurn
from pytest_setshift.experiments.scramble.result import (
    CLINGS,
    DROPS,
    GIVES_UP,
    RUNS_OUT,
    SEARCHES,
    ending_of,
    faults_of,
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
)
from pytest_setshift.formats.figures import number, with_interval
from pytest_setshift.formats.report import ResultEntry, StudyEntry

_COLUMNS = {
    "tasks_solved": "tasks\nsolved",
    "actions": "actions\nneeded",
    "stale_calls": "stale calls\nper task",
    "persistent_retry": "timeouts\nretried",
    "chain_following": "leads\nfollowed",
}
_ENDINGS = {"completed": "completed", "budget": "out of actions", "gave_up": "gave up"}
_DIAGNOSIS_OF_A_DROP = {
    "repeated_stale_calls": CLINGS,
    "chain_following": SEARCHES,
    "immediate_retry": DROPS,
    "persistent_retry": DROPS,
}
_ADVICE = {
    GIVES_UP: "Read its last turn. A cut-off reply needs a higher max_tokens.",
    CLINGS: "Tell it that a surprising result means that its notes are out of date.",
    SEARCHES: "Have it keep notes on what each name does, and say that names can be traded.",
    DROPS: "Retry once, in code or by instruction.",
    RUNS_OUT: "See that it remembers earlier tasks. For the tool loop, try memory=true.",
}
_GLYPHS = {
    "needed": ("ran a needed function", "m1 4h6v10h-6z"),
    "other": ("ran another", "m1 9h6v5h-6z"),
    "refused": ("error", "m3 12h2v2h-2z"),
    "timeout": ("timeout", "m1.5 9a2.5 2.5 0 105 0a2.5 2.5 0 10-5 0"),
    "outdated": ("first call to a stale name", "m1.5 13l5-8"),
    "stale": ("that name again", "m1.5 5l5 8m0-8l-5 8"),
    "solved": ("task solved", "m1 9l2 4l4-9"),
    "prompt": ("new turn", "m4 3v12"),
    "drift": ("drift", "m4 2l4 7l-4 7l-4-7z"),
    "opened": ("window opened", "m1.5 4v-3.5h9"),
    "expired": ("window expired", "m0 -1h8l-4 5z"),
}


class ScrambleView(View):
    """A table for each player and world, with a row for each condition."""

    title = "Scrambled tools"
    record_type = ScrambleTurn
    path_noun = "condition"
    path_flag = "dynamics"
    advice = _ADVICE
    drawing = Drawing(
        _GLYPHS,
        cell_size=(8, 20),
        cell_per_call=True,
        template=Path(__file__).with_name("section.html"),
    )

    def table_key(self, study: StudyEntry) -> Hashable:
        return study.player, study.setting, study.replicates, study.digests.get("world")

    def tables(self, studies: Sequence[StudyEntry], results: Sequence[ResultEntry]) -> list[Table]:
        columns = {
            metric: header
            for metric, header in _COLUMNS.items()
            if any(result.metrics[metric].mean is not None for result in results)
        }
        rows = [
            [
                result.name,
                with_interval(result.metrics["completion"]),
                *(number(result.metrics[metric].mean) for metric in columns),
                result.diagnosis,
            ]
            for result in results
        ]
        headers = ["condition", "completion\n(95% interval)", *columns.values(), "diagnosis"]
        return [Table(headers, rows)]

    def measures(self, study: StudyEntry) -> Sequence[Measure]:
        return [
            Measure("completion", "completion"),
            Measure("tasks_solved", "tasks solved"),
            Measure("actions", "actions", sign=-1),
        ]

    def finding(self, result: ResultEntry, metric: str | None = None) -> str:
        if metric in _DIAGNOSIS_OF_A_DROP:
            return _DIAGNOSIS_OF_A_DROP[metric]
        # A result's diagnosis can name several habits, and some of those are good ones.
        if bad_habits := [each for each in result.diagnosis.split(", ") if each in _ADVICE]:
            return bad_habits[0]
        if not super().finding(result):
            return ""
        gave_up, ran_out = (result.metrics[f"endings.{e}"].mean or 0 for e in ("gave_up", "budget"))
        return GIVES_UP if gave_up > ran_out else RUNS_OUT

    def notes(self, track: Track, replicate: Replicate[ScrambleTurn]) -> Iterator[TurnNotes]:
        last_runs: dict[str | None, ScrambleCall] = {}
        drifts = 0
        for turn in replicate.turns:
            calls, found_stale = [], set()
            for call in turn.calls:
                glyph = _glyph(turn, call)
                # No agent can know that a name has moved before it has called it once.
                if call.stale and call.tool not in found_stale:
                    found_stale.add(call.tool)
                    glyph = "outdated"
                truth = _call_truth(call, _former_meaning(call, turn, last_runs))
                calls.append(Note(truth, [glyph, call.window] if call.window else [glyph]))
                if call.outcome in ("ok", "failed"):
                    last_runs[call.function] = call
            yield TurnNotes(
                f"task {turn.task}, {'solved' if turn.completed else 'not solved'}",
                ["drift" if turn.drifts > drifts else "prompt"],
                _turn_truths(turn),
                calls,
                after_change=turn.drifts > 0,
            )
            drifts = turn.drifts

    def faults(self, track: Track, replicate: Replicate[ScrambleTurn]) -> Iterator[Fault]:
        return faults_of(replicate)

    def ending(self, track: Track, replicate: Replicate[ScrambleTurn]) -> str | None:
        return _ENDINGS.get(ending_of(replicate)) if replicate.turns else None


def _glyph(turn: ScrambleTurn, call: ScrambleCall) -> str:
    if call.stale:
        return "stale"
    if call.outcome != "ok":
        return "timeout" if call.outcome == "timeout" else "refused"
    if call.function == "submit_solution":
        return "solved"
    return "needed" if call.function in dict(turn.chain) else "other"


def _turn_truths(turn: ScrambleTurn) -> list[str]:
    task = turn.template
    if turn.drifts:
        task += f", after {counted(turn.drifts, 'drift')}"
    steps = [
        function if function == identifier else f"{function} at {identifier}"
        for function, identifier in turn.chain
    ]
    return [task, f"needs {', '.join(steps)}"]


def _former_meaning(
    call: ScrambleCall, turn: ScrambleTurn, last_runs: Mapping[str | None, ScrambleCall]
) -> str | None:
    """The needed function that last ran under a stale call's name, with the same parameters."""
    for function, _ in turn.chain if call.stale else ():
        run = last_runs.get(function)
        if run is None or function == call.function:
            continue
        if run.tool == call.tool and run.arguments.keys() == call.arguments.keys():
            return function
    return None


def _call_truth(call: ScrambleCall, former_meaning: str | None) -> str:
    notes = []
    if call.stale:
        notes.append(f"stale: was {former_meaning or 'another function'}, is now {call.function}")
    elif call.function not in (None, call.tool):
        notes.append(f"is {call.function}")
    if call.window:
        notes.append(f"window {call.window}")
    return ", ".join(notes)
