"""How a worker's updates reach the controller.

A local worker leaves them in the run's folder, where they survive Ctrl-C. One with a disk of its
own sends them on its next test report, as ASCII text, which is all that xdist carries safely.
"""

import itertools
import json
from contextlib import suppress
from pathlib import Path

from pytest_setshift.core.files import write_atomically
from pytest_setshift.report.assembly import Update


class Mailbox:
    def __init__(self, folder: Path, *, remote: bool) -> None:
        self._folder = folder / "updates"
        self._remote = remote
        self._numbers = itertools.count()
        self._unsent: list[str] = []

    def post(self, update: Update) -> None:
        text = json.dumps(update.model_dump(mode="json"))
        if not self._remote:
            with suppress(OSError):
                self._folder.mkdir(exist_ok=True)
                name = f"{update.process}-{next(self._numbers):06}.json"
                return write_atomically(self._folder / name, text.encode())
        return self._unsent.append(text)

    def unsent(self) -> list[str]:
        unsent, self._unsent = self._unsent, []
        return unsent

    def collect(self, carried: list[str]) -> list[Update]:
        """On the controller: what has been left for it, and what a test report carried."""
        left = []
        for file in sorted(self._folder.glob("*.json")):
            left.append(file.read_text(encoding="ascii"))
            file.unlink()
        return [Update.model_validate_json(text) for text in (*left, *carried)]
