"""Scrambled tools in the terminal, in Markdown and in transcripts."""

from collections.abc import Hashable, Sequence

from pytest_setshift.core.records import Replicate
from pytest_setshift.core.text import counted
from pytest_setshift.experiments.scramble.drawing import ScrambleDrawing, ending_in_words
from pytest_setshift.experiments.scramble.records import ScrambleCall, ScrambleTurn
from pytest_setshift.experiments.view import Table, View
from pytest_setshift.formats.figures import number, with_interval
from pytest_setshift.formats.report import ResultEntry, StudyEntry

_HEADERS = (
    *("condition", "completion (95%)", "tasks", "actions", "overhead"),
    *("stale", "retry", "chain", "diagnosis"),
)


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
        actions = {result.name: result.metrics["actions"].mean for result in results}

        def overhead(name: str) -> str:
            own, bases = actions[name], [actions.get(base) for base in ("control", "base")]
            return "/".join(f"{own / base:.1f}" if own and base else "-" for base in bases)

        rows = [
            [
                result.name,
                with_interval(result.metrics["completion"]),
                number(result.metrics["tasks_solved"].mean),
                number(actions[result.name]),
                overhead(result.name),
                number(result.metrics["stale_calls"].mean),
                number(result.metrics["persistent_retry"].mean),
                number(result.metrics["chain_following"].mean),
                result.diagnosis,
            ]
            for result in results
        ]
        return Table(
            list(_HEADERS),
            rows,
            "overhead: actions over control/base; stale per task; "
            "persistent retry; chain following",
        )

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

    def call_truth(self, study: StudyEntry, call: ScrambleCall) -> str:
        notes = []
        if call.function not in (None, call.tool):
            notes.append(f"is {call.function}")
        if call.stale:
            notes.append("stale")
        if call.window:
            notes.append(f"window {call.window}")
        return ", ".join(notes)
