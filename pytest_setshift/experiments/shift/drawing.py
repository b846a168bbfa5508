"""The two figures of set shifting on the HTML page: the schedule's tree, and the curves.

The tree has a row for each endpoint, so that it can stand in a table. A curve is the working
group's share of the calls, turn by turn, and each shift is drawn beside its control.
"""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from string import ascii_uppercase

from pytest_setshift.experiments.shift.behaviour import working_share
from pytest_setshift.experiments.shift.schedule import Phases, parse_path, parse_step
from pytest_setshift.experiments.view import Stretch, Track

CURVE_WIDTH, CURVE_HEIGHT = 320, 72
ROW_HEIGHT = 34  # as in report.css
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


def tree_rows(tracks: Sequence[Track]) -> list[Row]:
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


@dataclass(frozen=True)
class Panel:
    """The curve of one shift, with that of its control."""

    track: Track
    control: Track | None
    phases: list[Stretch]
    step: float
    """The width of a turn."""
    line: str
    control_line: str


def panels(tracks: Sequence[Track]) -> list[Panel]:
    played = {track.name: track for track in tracks if track.played}
    controls = {
        name: played.get(track.result.control or "") if track.result else None
        for name, track in played.items()
    }
    found = []
    for name, track in played.items():
        if track not in controls.values():
            control, parts = controls[name], phases(track)
            step = CURVE_WIDTH / sum(phase.turns for phase in parts)
            beside = _line(control, step, start=parts[-1].start) if control else ""
            found.append(Panel(track, control, parts, step, _line(track, step), beside))
    return found


def phases(track: Track) -> list[Stretch]:
    found, start = [], 0
    for groups, turns in map(parse_step, track.study.paths[track.name]):
        letters = "".join(ascii_uppercase[group] for group in groups) or "0"
        names = [name for group, name in enumerate(track.study.groups) if group in groups]
        found.append(Stretch(letters, ", ".join(names), start, turns))
        start += turns
    return found


def shares(track: Track) -> list[float | None]:
    """By turn, the mean over the replicates that got that far. None where nothing works."""
    means = []
    for index in range(max(len(replicate.turns) for replicate in track.replicates)):
        each = (working_share([r.turns[index]]) for r in track.replicates if index < len(r.turns))
        known = [share for share in each if share is not None]
        means.append(statistics.fmean(known) if known else None)
    return means


def _line(track: Track, step: float, start: int = 0) -> str:
    """Steps, a turn wide each, with a gap in an outage."""
    pieces, joined = [], False
    for index, share in list(enumerate(shares(track)))[start:]:
        if share is not None:
            y = f"{CURVE_HEIGHT * (1 - share):.1f}"
            pieces += [f"V{y}" if joined else f"M{index * step:.1f} {y}"]
            pieces += [f"H{(index + 1) * step:.1f}"]
        joined = share is not None
    return "".join(pieces)
