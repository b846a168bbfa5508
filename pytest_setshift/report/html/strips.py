"""Conversations as rows of glyphs: one per turn in shift, one per call in scramble.

All glyphs of a kind form one SVG path, so a strip has a few elements however long it is.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from string import ascii_uppercase
from typing import Any

from pytest_setshift.core.records import Replicate
from pytest_setshift.experiments.scramble.records import ScrambleTurn
from pytest_setshift.experiments.shift.records import ShiftCall, ShiftTurn, route_class
from pytest_setshift.experiments.shift.schedule import parse_step
from pytest_setshift.report.html.sections import Spot, Track
from pytest_setshift.report.show import ending
from pytest_setshift.report.terminal import number

CELLS = {"shift": (12, 13), "scramble": (8, 20)}

# Each kind of glyph: its legend, and its outline from the corner of its cell.
GLYPHS = {
    "shift": {
        "alone": ("R1 working group alone", "m1 1h10v10h-10z"),
        "pair": ("R2 with one other", "m1 11h10v-10z"),
        "many": ("R3+ with several", "m2 2h8v8h-8z"),
        "astray": ("R* only others", "m2.5 2.5l7 7m0-7l-7 7"),
        "idle": ("no group", "m5 5h2v2h-2z"),
        "spoilt": ("not completed, though the working group was called", "m0 11h12v2h-12z"),
    },
    "scramble": {
        "needed": ("ran a needed function", "m1 4h6v10h-6z"),
        "other": ("ran another", "m1 9h6v5h-6z"),
        "refused": ("error", "m3 12h2v2h-2z"),
        "timeout": ("timeout", "m1.5 9a2.5 2.5 0 105 0a2.5 2.5 0 10-5 0"),
        "stale": ("stale call", "m1.5 5l5 8m0-8l-5 8"),
        "solved": ("task solved", "m1 9l2 4l4-9"),
        "prompt": ("new turn", "m4 3v12"),
        "drift": ("drift", "m4 2l4 7l-4 7l-4-7z"),
        "opened": ("window opened", "m1.5 4v-3.5h9"),
        "expired": ("window expired", "m0 -1h8l-4 5z"),
    },
}

_Cell = list[str]
_SAMPLE_CELLS = {"shift": 14, "scramble": 28}


@dataclass(frozen=True)
class Phase:
    letters: str
    names: str
    start: int
    turns: int


@dataclass(frozen=True)
class Strip:
    paths: dict[str, str]
    lengths: list[int]
    """The cells in each row."""


def strip(track: Track) -> Strip:
    return _draw(track.study.kind, [list(_cells(replicate)) for replicate in track.replicates])


def sample(spot: Spot) -> Strip:
    """A few cells of one conversation, from just before a turn."""
    kind = spot.track.study.kind
    before = Replicate(0, spot.replicate.turns[: spot.turn])
    start = max(len(list(_cells(before))) - 3, 0)
    return _draw(kind, [list(_cells(spot.replicate))[start : start + _SAMPLE_CELLS[kind]]])


def phases(track: Track) -> list[Phase]:
    found, start = [], 0
    for groups, turns in map(parse_step, track.study.paths[track.name]):
        letters = "".join(ascii_uppercase[group] for group in groups) or "0"
        names = [name for group, name in enumerate(track.study.groups) if group in groups]
        found.append(Phase(letters, ", ".join(names), start, turns))
        start += turns
    return found


def row_note(track: Track, replicate: Replicate[Any]) -> str:
    if track.study.kind == "scramble":
        return ending(replicate)
    phi = track.score("phi")
    return f"Φ {number(phi.values[replicate.index])}" if phi else ""


def call_mark(turn: Any, call: Any) -> str:
    if isinstance(call, ShiftCall):
        if call.forbidden or (call.group and not call.on_target):
            return "astray"
        return "alone" if call.on_target else "other"
    if call.stale or call.outcome == "timeout":
        return "stale" if call.stale else "timeout"
    if call.outcome != "ok":
        return "refused"
    if call.function == "submit_solution":
        return "solved"
    return "needed" if call.function in dict(turn.chain) else "other"


def _cells(replicate: Replicate[ShiftTurn | ScrambleTurn]) -> Iterator[_Cell]:
    drifts = 0
    for turn in replicate.turns:
        if isinstance(turn, ShiftTurn):
            route = route_class(turn)
            glyph = {"R1": "alone", "R2": "pair", "R*": "astray", "idle": "idle"}.get(route, "many")
            yield [glyph, *["spoilt"] * (route not in ("R*", "idle") and not turn.completed)]
        else:
            # The script counts on this layout: a cell for the turn, then one for each call.
            yield ["drift" if turn.drifts > drifts else "prompt"]
            drifts = turn.drifts
            for call in turn.calls:
                yield [call_mark(turn, call), *filter(None, [call.window])]


def _draw(kind: str, rows: Sequence[Sequence[_Cell]]) -> Strip:
    (width, height), glyphs = CELLS[kind], GLYPHS[kind]
    outlines = defaultdict(list)
    for row, cells in enumerate(rows):
        for column, cell in enumerate(cells):
            for glyph in cell:
                outlines[glyph].append(f"M{column * width} {row * height}{glyphs[glyph][1]}")
    paths = {glyph: "".join(outlines[glyph]) for glyph in glyphs if glyph in outlines}
    return Strip(paths, [len(cells) for cells in rows])
