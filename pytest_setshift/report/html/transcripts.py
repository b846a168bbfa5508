"""A section's conversations on the page: as strips of glyphs, and packed for the viewer.

A strip has a row for each replicate. All of its glyphs of one kind form one SVG path, so it has a
few elements however long it is. The texts are compressed, and viewer.js unpacks them on first use.
"""

import base64
import gzip
import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pytest_setshift.core.records import Call, Replicate, outcome_as_seen, result_as_seen
from pytest_setshift.core.text import one_line, printable
from pytest_setshift.experiments.view import Drawing, Fault, Note, Track, TurnNotes
from pytest_setshift.formats.figures import as_text
from pytest_setshift.report.sections import ReportSection, TurnLink, abridged, faults_in
from pytest_setshift.report.show import fault_lines, flags, turn_title
from pytest_setshift.report.views import view_of

_SAMPLE_TURNS = 14
_SAMPLE_CALLS = 28
_LONGEST_NAME = 60
_CRASH = "the agent crashed or timed out"

_Cell = Sequence[str]
"""Its glyphs."""
_Call = tuple[str, ...]
"""Tool, arguments, result, truth, outcome and mark, as viewer.js reads them."""


@dataclass(frozen=True)
class Strip:
    """Some conversations, a row each."""

    paths: dict[str, str]
    """By glyph, the outlines of all its cells."""
    lengths: list[int]
    """The cells in each row."""


def strips(tracks: Sequence[Track]) -> list[Strip]:
    return [
        _draw(track, [_flat(_cells(track, replicate)) for replicate in track.replicates])
        for track in tracks
    ]


def endings(track: Track) -> list[str]:
    """What stands at the end of each row."""
    view, found = view_of(track.study), []
    for replicate in track.replicates:
        ending = view.ending(track, replicate)
        if ending is None:
            ending = "unfinished" if replicate.turns else "not played"
        scenario = one_line(view.heading(track, replicate).get("scenario", ""), _LONGEST_NAME)
        found.append(f"{ending} · {scenario}" if scenario else ending)
    return found


def sample(link: TurnLink) -> Strip:
    """A few cells of one conversation, from just before a turn."""
    by_turn = _cells(link.track, link.replicate)
    start = max(len(_flat(by_turn[: link.turn])) - 3, 0)
    per_call = view_of(link.track.study).drawing.cell_per_call
    length = _SAMPLE_CALLS if per_call else _SAMPLE_TURNS
    return _draw(link.track, [_flat(by_turn)[start : start + length]])


def legend(drawing: Drawing, drawn: Sequence[Strip]) -> dict[str, tuple[str, str]]:
    """The glyphs that these strips use."""
    used = {glyph for strip in drawn for glyph in strip.paths}
    return {name: glyph for name, glyph in glyphs_of(drawing).items() if name in used}


def glyphs_of(drawing: Drawing) -> dict[str, tuple[str, str]]:
    """An experiment's own, and an exclamation mark on a block, which any turn can get."""
    width, height = drawing.cell_size
    block = f"m0.5 0.5h{width - 1}v{height - 1}h{1 - width}z"
    bar = f"m{width / 2 - 1.5} 1.5h2v{height - 8}h-2z"
    dot = f"m0 {height - 6.5}h2v2h-2z"
    return {**drawing.glyphs, "crash": (_CRASH, block + bar + dot)}


def _cells(track: Track, replicate: Replicate[Any]) -> list[list[_Cell]]:
    """For each turn, its own cell and any of its calls."""
    view = view_of(track.study)
    by_turn = []
    for turn, notes in zip(replicate.turns, view.notes(track, replicate), strict=True):
        calls = [note.glyphs for note in notes.calls] if view.drawing.cell_per_call else []
        by_turn.append([notes.glyphs if turn.error is None else ["crash"], *calls])
    return by_turn


def _flat(by_turn: Sequence[Sequence[_Cell]]) -> list[_Cell]:
    return [cell for cells in by_turn for cell in cells]


def _draw(track: Track, rows: Sequence[Sequence[_Cell]]) -> Strip:
    drawing = view_of(track.study).drawing
    width, height = drawing.cell_size
    glyphs = glyphs_of(drawing)
    outlines = defaultdict(list)
    for row, cells in enumerate(rows):
        for column, cell in enumerate(cells):
            for glyph in cell:
                outlines[glyph].append(f"M{column * width} {row * height}{glyphs[glyph][1]}")
    paths = {glyph: "".join(outlines[glyph]) for glyph in glyphs if glyph in outlines}
    return Strip(paths, [len(cells) for cells in rows])


def pack(section: ReportSection) -> str:
    """Base64, which no text inside it can break out of. Shared turns and calls are held once."""
    view = section.view
    turns: list[dict[str, Any]] = []
    places: dict[int, int] = {}
    calls: dict[_Call, int] = {}
    tracks = {}
    for track in section.tracks:
        for replicate in track.replicates:
            for turn, notes in zip(replicate.turns, view.notes(track, replicate), strict=True):
                if id(turn) not in places:
                    places[id(turn)] = len(turns)
                    turns.append(_turn(turn, notes, calls))
        study = track.study
        control = None
        if view.drawing.beside_control and track.result and track.result.control:
            control = section.track(study.id, track.result.control)
        tracks[track.id] = {
            "cellPerCall": view.drawing.cell_per_call,
            "player": f"{study.player} (scripted)" if study.scripted else study.player,
            "name": _text(track.name),
            "setting": _text(f"{study.setting}: {track.label}"),
            "flags": flags(study, track.name),
            "control": control.id if control else None,
            "replicates": [[places[id(turn)] for turn in r.turns] for r in track.replicates],
            # Two paths that share a turn can differ in what that turn shows about them.
            "faults": [_faults(track, replicate) for replicate in track.replicates],
        }
    content = {"tracks": tracks, "turns": turns, "calls": list(calls)}
    data = json.dumps(content, separators=(",", ":"), ensure_ascii=False)
    return base64.b64encode(gzip.compress(data.encode(), compresslevel=6, mtime=0)).decode()


def _faults(track: Track, replicate: Replicate[Any]) -> dict[int, dict[str, list[str]]]:
    """By the index of a turn, what went wrong in it and what to try."""
    by_turn: dict[int, list[Fault]] = defaultdict(list)
    for fault in faults_in(track, replicate).values():
        by_turn[fault.turn].append(fault)
    advice = view_of(track.study).advice
    return {
        turn: {
            "lines": [_text(line) for line in fault_lines(faults)],
            "advice": [advice[each.diagnosis] for each in faults if each.diagnosis in advice][:1],
        }
        for turn, faults in by_turn.items()
    }


def _turn(turn: Any, notes: TurnNotes, calls: dict[_Call, int]) -> dict[str, Any]:
    own_calls = [_call(*each) for each in zip(turn.calls, notes.calls, strict=True)]
    return {
        "title": _text(turn_title(turn, notes)),
        "afterChange": notes.after_change,
        "truths": [_text(truth) for truth in notes.truths],
        "prompt": _text(turn.prompt),
        "reply": _text(turn.reply),
        "judgement": _text(notes.judgement),
        "error": _text(turn.error or ""),
        "calls": [calls.setdefault(call, len(calls)) for call in own_calls],
        "writes": [(_text(note.text), note.glyphs[0]) for note in notes.writes],
    }


def _call(call: Call, note: Note) -> _Call:
    texts = call.tool, as_text(call.arguments), as_text(result_as_seen(call)), note.text
    return *map(_text, texts), outcome_as_seen(call), note.glyphs[0]


def _text(text: str) -> str:
    return abridged(printable(text.replace("\r\n", "\n")))
