"""A section's conversations, compressed into text that the page unpacks on first use."""

import base64
import gzip
import json
from typing import Any

from pytest_setshift.core.records import outcome_as_seen, result_as_seen
from pytest_setshift.core.text import printable
from pytest_setshift.formats.report import StudyEntry
from pytest_setshift.report.html.sections import Section
from pytest_setshift.report.show import as_text, flags, turn_title
from pytest_setshift.report.views import view_of

_LONGEST_TEXT = 10_000

_Call = tuple[str, ...]
"""Tool, arguments, result, truth, outcome and mark, as transcripts.js reads them."""


def pack(section: Section) -> str:
    """Base64, which no text inside it can break out of. Shared turns and calls are held once."""
    turns: list[dict[str, Any]] = []
    places: dict[int, int] = {}
    calls: dict[_Call, int] = {}
    tracks = {}
    for track in section.tracks:
        for turn in (turn for replicate in track.replicates for turn in replicate.turns):
            if id(turn) not in places:
                places[id(turn)] = len(turns)
                turns.append(_turn(track.study, turn, calls))
        study = track.study
        tracks[track.id] = {
            "cellPerCall": section.view.drawing.cell_per_call,
            "player": f"{study.player} (scripted)" if study.scripted else study.player,
            "setting": _text(f"{study.setting}: {track.name}"),
            "flags": flags(study, track.name),
            "replicates": [[places[id(turn)] for turn in r.turns] for r in track.replicates],
        }
    content = {"tracks": tracks, "turns": turns, "calls": list(calls)}
    data = json.dumps(content, separators=(",", ":"), ensure_ascii=False)
    return base64.b64encode(gzip.compress(data.encode(), compresslevel=6, mtime=0)).decode()


def _turn(study: StudyEntry, turn: Any, calls: dict[_Call, int]) -> dict[str, Any]:
    return {
        "title": turn_title(study, turn),
        "truth": [_text(truth) for truth in view_of(study).turn_truth(study, turn)],
        "prompt": _text(turn.prompt),
        "reply": _text(turn.reply),
        "error": _text(turn.error or ""),
        "calls": [calls.setdefault(_call(study, turn, call), len(calls)) for call in turn.calls],
    }


def _call(study: StudyEntry, turn: Any, call: Any) -> _Call:
    view = view_of(study)
    texts = (
        call.tool,
        as_text(call.arguments),
        as_text(result_as_seen(call)),
        view.call_truth(study, call),
    )
    return *map(_text, texts), outcome_as_seen(call), view.drawing.call_mark(turn, call)


def _text(text: str) -> str:
    shown = printable(text.replace("\r\n", "\n"))
    if (more := len(shown) - _LONGEST_TEXT) > 0:
        return f"{shown[:_LONGEST_TEXT]}\n[{more:,} more characters, which `setshift show` prints]"
    return shown
