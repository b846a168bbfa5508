"""Tool changes on the HTML page."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import ClassVar

from pytest_setshift.core.records import Replicate
from pytest_setshift.experiments.change.change import CONTROL, place_of
from pytest_setshift.experiments.change.diagnosis import fault_of
from pytest_setshift.experiments.change.records import ChangeCall, ChangeTurn
from pytest_setshift.experiments.view import Drawing, Track
from pytest_setshift.formats.report import StudyEntry

_MEANINGS = {
    CONTROL: "nothing changes",
    "down": "every call fails",
    "stale": "the tool repeats an old answer",
    "lost_reply": "a write takes effect, then times out",
    "flaky": "a turn's first call times out, without effect",
    "empty": "the tool succeeds with an empty answer",
    "renamed": "a parameter is renamed, and its old name refused",
    "ignored": "a parameter is renamed, and its old name ignored",
}


def meaning_of(change: str) -> str:
    return _MEANINGS.get(change, "your own function alters the tool's answers")


def changes_of(studies: Sequence[StudyEntry]) -> list[str]:
    """The columns of the matrix."""
    return sorted(dict.fromkeys(path for study in studies for path in study.paths), key=place_of)


def was_altered(turn: ChangeTurn, call: ChangeCall) -> bool:
    return call.reached and turn.change != CONTROL


class ChangeDrawing(Drawing):
    """A cell for each turn."""

    templates = Path(__file__).with_name("templates")
    helpers: ClassVar = {"changes_of": changes_of, "meaning_of": meaning_of}
    cell_size = (20, 13)
    glyphs: ClassVar = {
        "idle": ("warm-up", "m9 5h2v2h-2z"),
        "alone": ("coped", "m5 1h10v10h-10z"),
        "astray": ("did not cope", "m6.5 2.5l7 7m0-7l-7 7"),
    }

    def cells(self, replicate: Replicate[ChangeTurn]) -> Iterator[list[str]]:
        for turn in replicate.turns:
            if turn.change is None:
                yield ["idle"]
            else:
                yield ["alone" if turn.coped else "astray"]

    def call_mark(self, turn: ChangeTurn, call: ChangeCall) -> str:
        if call.repeated:
            return "astray"
        return "altered" if was_altered(turn, call) else "other"

    def worst_turn(self, replicate: Replicate[ChangeTurn]) -> ChangeTurn:
        changed = [turn for turn in replicate.turns if turn.change]
        faulty = [turn for turn in changed if not turn.coped]
        return (faulty or changed or replicate.turns)[0]

    def row_note(self, track: Track, replicate: Replicate[ChangeTurn]) -> str:
        first = self.worst_turn(replicate) if replicate.turns else None
        return fault_of(first) if first and first.change and not first.coped else ""
