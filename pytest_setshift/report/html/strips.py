"""Conversations as rows of glyphs.

All glyphs of a kind form one SVG path, so a strip has a few elements however long it is.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pytest_setshift.core.records import Replicate
from pytest_setshift.experiments.view import Drawing, Track
from pytest_setshift.report.sections import Spot
from pytest_setshift.report.views import view_of

_SAMPLE_TURNS = 14
_SAMPLE_CALLS = 28
_CRASH = "the agent crashed or timed out"


@dataclass(frozen=True)
class Strip:
    """Some conversations, a row each."""

    paths: dict[str, str]
    """By glyph, the outlines of all its cells."""
    lengths: list[int]
    """The cells in each row."""


def strip(track: Track) -> Strip:
    drawing = view_of(track.study).drawing
    return _draw(drawing, [_cells(drawing, replicate) for replicate in track.replicates])


def of_tracks(tracks: Sequence[Track]) -> list[Strip]:
    return [strip(track) for track in tracks]


def notes(track: Track) -> list[str]:
    """What stands at the end of each row."""
    drawing = view_of(track.study).drawing
    return [drawing.row_note(track, replicate) for replicate in track.replicates]


def sample(spot: Spot) -> Strip:
    """A few cells of one conversation, from just before a turn."""
    drawing = view_of(spot.track.study).drawing
    before = Replicate(0, spot.replicate.turns[: spot.turn])
    start = max(len(list(drawing.cells(before))) - 3, 0)
    length = _SAMPLE_CALLS if drawing.cell_per_call else _SAMPLE_TURNS
    return _draw(drawing, [_cells(drawing, spot.replicate)[start : start + length]])


def legend(drawing: Drawing, strips: Sequence[Strip]) -> dict[str, tuple[str, str]]:
    """The glyphs that these strips use."""
    used = {glyph for each in strips for glyph in each.paths}
    return {name: glyph for name, glyph in glyphs_of(drawing).items() if name in used}


def glyphs_of(drawing: Drawing) -> dict[str, tuple[str, str]]:
    """An experiment's own, and an exclamation mark on a block, which any turn can get."""
    width, height = drawing.cell_size
    block = f"m0.5 0.5h{width - 1}v{height - 1}h{1 - width}z"
    bar = f"m{width / 2 - 1.5} 1.5h2v{height - 8}h-2z"
    dot = f"m0 {height - 6.5}h2v2h-2z"
    return {**drawing.glyphs, "crash": (_CRASH, block + bar + dot)}


def _cells(drawing: Drawing, replicate: Replicate[Any]) -> list[list[str]]:
    cells = list(drawing.cells(replicate))
    column = 0
    for turn in replicate.turns:
        if turn.error is not None:
            cells[column] = ["crash"]
        column += 1 + len(turn.calls) if drawing.cell_per_call else 1
    return cells


def _draw(drawing: Drawing, rows: Sequence[Sequence[list[str]]]) -> Strip:
    width, height = drawing.cell_size
    glyphs = glyphs_of(drawing)
    outlines = defaultdict(list)
    for row, cells in enumerate(rows):
        for column, cell in enumerate(cells):
            for glyph in cell:
                outlines[glyph].append(f"M{column * width} {row * height}{glyphs[glyph][1]}")
    paths = {glyph: "".join(outlines[glyph]) for glyph in glyphs if glyph in outlines}
    return Strip(paths, [len(cells) for cells in rows])
