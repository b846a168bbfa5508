"""Lays out a schedule's tree with a row per endpoint, so that it can stand in a table."""

from collections.abc import Sequence
from dataclasses import dataclass

from pytest_setshift.experiments.shift.schedule import Phases, parse_path
from pytest_setshift.experiments.view import Track

ROW_HEIGHT = 34  # as in figures.css
_GAP = 12


@dataclass(frozen=True)
class Node:
    """A phase, drawn as a pill."""

    letters: str
    x: int
    width: int
    edge: str
    """The line from its parent, with y = 0 in the middle of this row."""


@dataclass(frozen=True)
class Row:
    """An endpoint's part of the tree."""

    track: Track
    nodes: list[Node]
    """Those that no earlier row has drawn. The last is the endpoint."""


def rows(tracks: Sequence[Track]) -> list[Row]:
    paths = {parse_path(track.name): track for track in tracks}
    first_seen = {start: i for i, start in enumerate(dict.fromkeys(_starts(*paths)))}
    width = 12 + 8 * max((len(phase) or 1 for path in paths for phase in path), default=1)
    drawn: dict[Phases, int] = {}
    found = []
    for row, path in enumerate(sorted(paths, key=lambda p: [first_seen[s] for s in _starts(p)])):
        nodes = []
        for start in (start for start in _starts(path) if start not in drawn):
            drawn[start] = row
            x = (len(start) - 1) * (width + _GAP) + 1
            edge = _edge(x, width, row - drawn[start[:-1]]) if start[1:] else ""
            nodes.append(Node(start[-1] or "0", x, width, edge))
        found.append(Row(paths[path], nodes))
    return found


def _starts(*paths: Phases) -> list[Phases]:
    return [path[:end] for path in paths for end in range(1, len(path) + 1)]


def _edge(x: int, width: int, rows_down: int) -> str:
    if not rows_down:
        return f"M{x - _GAP} 0H{x}"
    return f"M{x - _GAP - width // 2} {10 - rows_down * ROW_HEIGHT}V-6q0 6 6 6H{x}"
