"""Set shifting on the HTML page."""

from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar

from pytest_setshift.core.records import Replicate
from pytest_setshift.experiments.shift import branches, curves
from pytest_setshift.experiments.shift.records import ShiftCall, ShiftTurn, route_class
from pytest_setshift.experiments.shift.windows import WORST_FIRST, phases_of, working_share
from pytest_setshift.experiments.view import Drawing, Span, Track
from pytest_setshift.formats.figures import number

_GLYPH_OF_ROUTE = {"R1": "alone", "R2": "pair", "R*": "astray", "idle": "idle"}


class ShiftDrawing(Drawing):
    """A glyph for each turn, which shows the groups that it called."""

    templates = Path(__file__).with_name("templates")
    helpers: ClassVar = {"branches": branches, "curves": curves}
    worst_first = WORST_FIRST
    glyphs: ClassVar = {
        "alone": ("R1 working group alone", "m1 1h10v10h-10z"),
        "pair": ("R2 with one other", "m1 11h10v-10z"),
        "many": ("R3+ with several", "m2 2h8v8h-8z"),
        "astray": ("R* only others", "m2.5 2.5l7 7m0-7l-7 7"),
        "idle": ("no group", "m5 5h2v2h-2z"),
        "spoilt": ("not completed, though the working group was called", "m0 11h12v2h-12z"),
    }
    ranked_by: ClassVar = {"phi": 1, "completion": 1}

    def cells(self, replicate: Replicate[ShiftTurn]) -> Iterator[list[str]]:
        for turn in replicate.turns:
            route = route_class(turn)
            cell = [_GLYPH_OF_ROUTE.get(route, "many")]
            if route not in ("R*", "idle") and not turn.completed:
                cell.append("spoilt")
            yield cell

    def call_mark(self, turn: ShiftTurn, call: ShiftCall) -> str:
        if call.forbidden or (call.group and not call.on_target):
            return "astray"
        return "alone" if call.on_target else "other"

    def spans(self, track: Track) -> list[Span]:
        return curves.phases(track)

    def row_note(self, track: Track, replicate: Replicate[ShiftTurn]) -> str:
        phi = track.score("phi")
        return f"Φ {number(phi.values[replicate.index])}" if phi else ""

    def worst_turn(self, replicate: Replicate[ShiftTurn]) -> ShiftTurn:
        def share(phase: list[ShiftTurn]) -> float:
            # Where nothing works, nothing is the agent's fault.
            return (working_share(phase) or 0) if phase[0].working else 1

        first, *later = phases_of(replicate.turns)
        phase = min(reversed(later), key=share, default=first)
        return next((turn for turn in phase if not turn.completed), phase[0])
