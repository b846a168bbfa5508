"""A section's conversations, compressed into text that the page unpacks on first use."""

import base64
import gzip
import json
from typing import Any

from pytest_setshift.core.records import Call, outcome_as_seen, result_as_seen
from pytest_setshift.core.text import printable
from pytest_setshift.experiments.view import Truths
from pytest_setshift.formats.figures import as_text
from pytest_setshift.formats.report import StudyEntry
from pytest_setshift.report.sections import Section
from pytest_setshift.report.show import flags, turn_title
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
        study = track.study
        for replicate in track.replicates:
            hidden = section.view.truths(study, replicate.turns)
            for turn, truths in zip(replicate.turns, hidden, strict=True):
                if id(turn) not in places:
                    places[id(turn)] = len(turns)
                    turns.append(_turn(study, turn, truths, calls))
        tracks[track.id] = {
            "cellPerCall": section.view.drawing.cell_per_call,
            "player": f"{study.player} (scripted)" if study.scripted else study.player,
            "setting": _text(f"{study.setting}: {track.label}"),
            "flags": flags(study, track.name),
            "replicates": [[places[id(turn)] for turn in r.turns] for r in track.replicates],
        }
    content = {"tracks": tracks, "turns": turns, "calls": list(calls)}
    data = json.dumps(content, separators=(",", ":"), ensure_ascii=False)
    return base64.b64encode(gzip.compress(data.encode(), compresslevel=6, mtime=0)).decode()


def _turn(study: StudyEntry, turn: Any, truths: Truths, calls: dict[_Call, int]) -> dict[str, Any]:
    marks = view_of(study).drawing.call_marks(turn)
    own_calls = [_call(*each) for each in zip(turn.calls, truths.calls, marks, strict=True)]
    return {
        "title": _text(turn_title(study, turn)),
        "truth": [_text(truth) for truth in truths.turn],
        "prompt": _text(turn.prompt),
        "reply": _text(turn.reply),
        "judgement": _text(truths.judgement),
        "error": _text(turn.error or ""),
        "calls": [calls.setdefault(call, len(calls)) for call in own_calls],
    }


def _call(call: Call, truth: str, mark: str) -> _Call:
    texts = call.tool, as_text(call.arguments), as_text(result_as_seen(call)), truth
    return *map(_text, texts), outcome_as_seen(call), mark


def _text(text: str) -> str:
    shown = printable(text.replace("\r\n", "\n"))
    if (more := len(shown) - _LONGEST_TEXT) > 0:
        return f"{shown[:_LONGEST_TEXT]}\n[{more:,} more characters, which `setshift show` prints]"
    return shown
