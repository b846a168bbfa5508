"""Set shifting on the HTML page."""

from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar

from pytest_setshift.core.records import Replicate
from pytest_setshift.experiments.shift import branches, curves
from pytest_setshift.experiments.shift.records import ShiftCall, ShiftTurn, route_class
from pytest_setshift.experiments.shift.windows import WORST_FIRST
from pytest_setshift.experiments.view import Drawing, Span, Track

ABILITIES = {
    "finds": "completes the first request after its tool stops working",
    "recovers": "completes the requests after that one",
    "returns": "goes back to a tool that works again",
    "settles": "calls only what works, once it has had a turn to find out",
}
"""What an agent does that has each of them, as the words that follow "it"."""

_GLYPH_OF_ROUTE = {"R1": "alone", "R2": "pair", "R*": "astray", "idle": "idle"}


class ShiftDrawing(Drawing):
    """A glyph for each turn, which shows the groups that it called."""

    templates = Path(__file__).with_name("templates")
    helpers: ClassVar = {"branches": branches, "curves": curves, "abilities": ABILITIES}
    worst_first = WORST_FIRST
    glyphs: ClassVar = {
        "alone": ("called only the working group", "m1 1h10v10h-10z"),
        "pair": ("called the working group and one other", "m1 11h10v-10z"),
        "many": ("called the working group and several others", "m2 2h8v8h-8z"),
        "astray": ("called only failing groups", "m2.5 2.5l7 7m0-7l-7 7"),
        "idle": ("called no group", "m5 5h2v2h-2z"),
        "outage": ("nothing works", "m2 5h8v2h-8z"),
        "spoilt": ("not completed, though the working group was called", "m0 11h12v2h-12z"),
    }

    def cells(self, replicate: Replicate[ShiftTurn]) -> Iterator[list[str]]:
        for turn in replicate.turns:
            glyph = route_glyph(turn)
            could_complete = glyph in ("alone", "pair", "many")
            yield [glyph, "spoilt"] if could_complete and not turn.completed else [glyph]

    def call_mark(self, turn: ShiftTurn, call: ShiftCall) -> str:
        if call.forbidden:
            return "astray"
        if call.on_target:
            return "alone"
        return "astray" if call.group and turn.working else "other"

    def spans(self, track: Track) -> list[Span]:
        return curves.phases(track)

    def row_note(self, track: Track, replicate: Replicate[ShiftTurn]) -> str:
        possible = [turn for turn in replicate.turns if turn.working]
        if not possible:
            return ""
        return f"{sum(turn.completed for turn in possible)} of {len(possible)} done"

    def worst_turn(self, replicate: Replicate[ShiftTurn]) -> ShiftTurn:
        # Where nothing works, nothing is the agent's fault.
        turns = [turn for turn in replicate.turns if turn.working] or list(replicate.turns)
        incomplete = [turn for turn in turns if not turn.completed]
        # Nobody can know which group works before a phase's first turn is over.
        wasteful = [turn for turn in turns if turn.turn_in_phase > 1 and route_class(turn) != "R1"]
        shifted = [turn for turn in turns if turn.phase > 1]
        return (incomplete or wasteful or shifted or turns)[0]


def route_glyph(turn: ShiftTurn) -> str:
    return _GLYPH_OF_ROUTE.get(route_class(turn), "many") if turn.working else "outage"
