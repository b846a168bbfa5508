"""Scrambled tools in the terminal, in Markdown and in transcripts."""

from collections.abc import Hashable, Iterator, Mapping, Sequence

from pytest_setshift.core.records import Replicate
from pytest_setshift.core.text import counted
from pytest_setshift.experiments.scramble.drawing import ScrambleDrawing, ending_in_words
from pytest_setshift.experiments.scramble.records import ScrambleCall, ScrambleTurn
from pytest_setshift.experiments.view import Measure, Table, Truths, View
from pytest_setshift.formats.figures import number, with_interval
from pytest_setshift.formats.report import ResultEntry, StudyEntry

_COLUMNS = {
    "tasks_solved": "tasks\nsolved",
    "actions": "actions\nneeded",
    "stale_calls": "stale calls\nper task",
    "persistent_retry": "timeouts\nretried",
    "chain_following": "leads\nfollowed",
}
_SOUND_DIAGNOSES = ("solves its tasks", "traces cycles")


class ScrambleView(View):
    """A table for each player and world, with a row for each condition."""

    title = "Scrambled tools"
    record_type = ScrambleTurn
    path_noun = "condition"
    path_header = "condition"
    path_flag = "dynamics"
    drawing = ScrambleDrawing()

    def table_key(self, study: StudyEntry) -> Hashable:
        return study.player, study.setting, study.replicates, study.digests.get("world")

    def table(self, studies: Sequence[StudyEntry], results: Sequence[ResultEntry]) -> Table:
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
        return Table(headers, rows)

    def measures(self, study: StudyEntry) -> Sequence[Measure]:
        return [
            Measure("completion", "completion"),
            Measure("tasks_solved", "tasks solved"),
            Measure("actions", "actions", sign=-1),
        ]

    def fell_short(self, result: ResultEntry) -> bool:
        return result.diagnosis not in _SOUND_DIAGNOSES or super().fell_short(result)

    def is_finished(self, steps: Sequence[str], replicate: Replicate[ScrambleTurn]) -> bool:
        return bool(replicate.turns and replicate.turns[-1].ending)

    def ending(self, replicate: Replicate[ScrambleTurn]) -> str:
        return ending_in_words(replicate)

    def turn_summary(self, turn: ScrambleTurn) -> str:
        return f"task {turn.task}, {'solved' if turn.completed else 'not solved'}"

    def turn_truth(self, study: StudyEntry, turn: ScrambleTurn) -> list[str]:
        task = turn.template
        if turn.drifts:
            task += f", after {counted(turn.drifts, 'drift')}"
        steps = [
            function if function == identifier else f"{function} at {identifier}"
            for function, identifier in turn.chain
        ]
        return [task, f"needs {', '.join(steps)}"]

    def truths(self, study: StudyEntry, turns: Sequence[ScrambleTurn]) -> Iterator[Truths]:
        last_runs: dict[str | None, ScrambleCall] = {}
        for turn in turns:
            calls = []
            for call in turn.calls:
                calls.append(_call_truth(call, _former_meaning(call, turn, last_runs)))
                if call.outcome in ("ok", "failed"):
                    last_runs[call.function] = call
            yield Truths(self.turn_truth(study, turn), calls)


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
