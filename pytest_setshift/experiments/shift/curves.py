"""The working group's share of the calls, turn by turn: each shift beside its control."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from string import ascii_uppercase

from pytest_setshift.experiments.shift.schedule import parse_step
from pytest_setshift.experiments.shift.windows import working_share
from pytest_setshift.experiments.view import Span, Track

WIDTH, HEIGHT = 320, 72


@dataclass(frozen=True)
class Panel:
    """The curve of one shift, with that of its control."""

    track: Track
    control: Track | None
    phases: list[Span]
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
            step = WIDTH / sum(phase.turns for phase in parts)
            beside = _line(control, step, start=parts[-1].start) if control else ""
            found.append(Panel(track, control, parts, step, _line(track, step), beside))
    return found


def phases(track: Track) -> list[Span]:
    found, start = [], 0
    for groups, turns in map(parse_step, track.study.paths[track.name]):
        letters = "".join(ascii_uppercase[group] for group in groups) or "0"
        names = [name for group, name in enumerate(track.study.groups) if group in groups]
        found.append(Span(letters, ", ".join(names), start, turns))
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
            y = f"{HEIGHT * (1 - share):.1f}"
            pieces += [f"V{y}" if joined else f"M{index * step:.1f} {y}"]
            pieces += [f"H{(index + 1) * step:.1f}"]
        joined = share is not None
    return "".join(pieces)
