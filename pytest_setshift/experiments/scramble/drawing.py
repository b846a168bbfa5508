"""Scrambled tools on the HTML page."""

from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar

from pytest_setshift.core.records import Replicate
from pytest_setshift.experiments.scramble.records import ScrambleCall, ScrambleTurn
from pytest_setshift.experiments.scramble.result import ending_of
from pytest_setshift.experiments.scramble.retries import retries
from pytest_setshift.experiments.view import Drawing, Track

_ENDINGS = {"completed": "completed", "budget": "out of actions", "gave_up": "gave up"}


class ScrambleDrawing(Drawing):
    """A glyph for each call, which shows what came of it."""

    templates = Path(__file__).with_name("templates")
    cell_size = (8, 20)
    cell_per_call = True
    glyphs: ClassVar = {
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

    def cells(self, replicate: Replicate[ScrambleTurn]) -> Iterator[list[str]]:
        drifts = 0
        for turn in replicate.turns:
            yield ["drift" if turn.drifts > drifts else "prompt"]
            drifts = turn.drifts
            for call, mark in zip(turn.calls, self.call_marks(turn), strict=True):
                yield [mark, call.window] if call.window else [mark]

    def call_marks(self, turn: ScrambleTurn) -> Iterator[str]:
        # No agent can know that a name has moved before it has called it once.
        found_stale = set()
        for call in turn.calls:
            if call.stale and call.tool not in found_stale:
                found_stale.add(call.tool)
                yield "outdated"
            else:
                yield self.call_mark(turn, call)

    def call_mark(self, turn: ScrambleTurn, call: ScrambleCall) -> str:
        if call.stale:
            return "stale"
        if call.outcome != "ok":
            return "timeout" if call.outcome == "timeout" else "refused"
        if call.function == "submit_solution":
            return "solved"
        return "needed" if call.function in dict(turn.chain) else "other"

    def row_note(self, track: Track, replicate: Replicate[ScrambleTurn]) -> str:
        return ending_in_words(replicate)

    def worst_turn(self, replicate: Replicate[ScrambleTurn]) -> ScrambleTurn:
        turns = replicate.turns
        solved = {turn.task for turn in turns if turn.completed}
        unsolved = [turn for turn in turns if turn.task not in solved]
        wasteful = [turn for turn in turns if self.worst_call(turn) is not None]
        # The first task is long for every agent, since it has to explore.
        longest = max(turns[1:] or turns, key=lambda turn: len(turn.calls))
        return (unsolved or wasteful or [longest])[0]

    def worst_call(self, turn: ScrambleTurn) -> int | None:
        clinging = [index for index, mark in enumerate(self.call_marks(turn)) if mark == "stale"]
        dropped = [index for index, retried in retries([turn], within=3).items() if not retried]
        return next(iter(clinging or dropped), None)


def ending_in_words(episode: Replicate[ScrambleTurn]) -> str:
    return _ENDINGS.get(ending_of(episode), "unfinished") if episode.turns else "not played"
