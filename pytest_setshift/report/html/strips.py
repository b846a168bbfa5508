"""Conversations as rows of glyphs.

All glyphs of a kind form one SVG path, so a strip has a few elements however long it is.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from pytest_setshift.core.records import Replicate
from pytest_setshift.experiments.view import Drawing, Track
from pytest_setshift.report.html.sections import Spot
from pytest_setshift.report.views import view_of

_SAMPLE_TURNS = 14
_SAMPLE_CALLS = 28


@dataclass(frozen=True)
class Strip:
    """Some conversations, a row each."""

    paths: dict[str, str]
    """By glyph, the outlines of all its cells."""
    lengths: list[int]
    """The cells in each row."""


def strip(track: Track) -> Strip:
    drawing = view_of(track.study).drawing
    return _draw(drawing, [list(drawing.cells(replicate)) for replicate in track.replicates])


def sample(spot: Spot) -> Strip:
    """A few cells of one conversation, from just before a turn."""
    drawing = view_of(spot.track.study).drawing
    before = Replicate(0, spot.replicate.turns[: spot.turn])
    start = max(len(list(drawing.cells(before))) - 3, 0)
    length = _SAMPLE_CALLS if drawing.cell_per_call else _SAMPLE_TURNS
    return _draw(drawing, [list(drawing.cells(spot.replicate))[start : start + length]])


def _draw(drawing: Drawing, rows: Sequence[Sequence[list[str]]]) -> Strip:
    width, height = drawing.cell_size
    glyphs = drawing.glyphs
    outlines = defaultdict(list)
    for row, cells in enumerate(rows):
        for column, cell in enumerate(cells):
            for glyph in cell:
                outlines[glyph].append(f"M{column * width} {row * height}{glyphs[glyph][1]}")
    paths = {glyph: "".join(outlines[glyph]) for glyph in glyphs if glyph in outlines}
    return Strip(paths, [len(cells) for cells in rows])
