"""How a worker's updates reach the controller.

A local worker leaves them in the run's folder, where they survive Ctrl-C. One with a disk of its
own sends them on its next test report, as ASCII text, which is all that xdist carries safely.
"""

import itertools
import json
import os
from contextlib import suppress

from pytest_setshift.core.files import write_atomically
from pytest_setshift.engine.folder import RunFolder
from pytest_setshift.report.assembly import Update


class UpdateChannel:
    """A worker uses `send` and `take_unsent`, and the controller `collect`."""

    def __init__(self, folder: RunFolder, *, remote: bool) -> None:
        self._run_folder = folder
        self._folder = folder.path / "updates"
        self._remote = remote
        self._sender = os.urandom(8).hex()
        self._numbers = itertools.count()
        self._unsent: list[str] = []
        self._sent_files: set[str] = set()

    def send(self, update: Update) -> None:
        if self._remote:
            self._attach_segments(update)
        text = json.dumps(update.model_dump(mode="json"))
        if not self._remote:
            with suppress(OSError):
                self._folder.mkdir(exist_ok=True)
                name = f"{self._sender}-{next(self._numbers):06}.json"
                write_atomically(self._folder / name, text.encode())
                return
        self._unsent.append(text)

    def take_unsent(self) -> list[str]:
        unsent, self._unsent = self._unsent, []
        return unsent

    def collect(self, carried: list[str]) -> list[Update]:
        """What has been left in the folder, and what a test report carried."""
        left = []
        for file in sorted(self._folder.glob("*.json")):
            left.append(file.read_text(encoding="ascii"))
            file.unlink()
        return [Update.model_validate_json(text) for text in (*left, *carried)]

    def _attach_segments(self, update: Update) -> None:
        for study in update.studies:
            for file in self._run_folder.saved_files(study.segments):
                name = f"{file.parent.name}/{file.name}"
                if name not in self._sent_files:
                    self._sent_files.add(name)
                    update.files[name] = file.read_text(encoding="utf-8")
