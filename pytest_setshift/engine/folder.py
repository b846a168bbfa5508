"""A run's folder: what it was started with, its segments and its report."""

import json
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from pytest_setshift.core.errors import InputError
from pytest_setshift.core.files import locked, write_atomically
from pytest_setshift.core.records import Call, TurnRecord
from pytest_setshift.engine.checkpoints import CONTENTS_FOLDER
from pytest_setshift.engine.store import RENAMED_STEPS, Store

FORMAT = 3
_INFO = "run.json"


class Choices(BaseModel, frozen=True):
    """What a resumed run must have in common with the one that it continues."""

    seed: int
    agent: str | None
    model: list[str]
    options: dict[str, Any]
    options_digest: str
    """Covers the secret values too, which `options` masks."""
    base_url: str | None = None
    agent_errors: str = "fail"
    """Format 1 has neither this nor the base URL."""
    scored_timeout: float | None = None
    """The timeout, where a turn that passes it is scored."""


class RunInfo(BaseModel, frozen=True):
    """What `run.json` holds."""

    format: Literal[1, 2, 3] = 3
    name: str
    started: datetime
    revision: str | None
    """The git commit, with `-dirty` and a digest of the changes if there were any."""
    requested: bool
    """False for a bare `pytest`, which plays only scripted agents."""
    choices: Choices


@dataclass(frozen=True)
class RunFolder:
    """Where a run is kept. It exists only after `create`."""

    path: Path
    info: RunInfo
    is_shared: bool = True
    """Whether other processes may write here too, as those of pytest-xdist do."""

    @property
    def report(self) -> Path:
        return self.path / "report.json"

    def segments(self, key: str) -> Path:
        return self.path / "segments" / key

    def lock(self, file: Path) -> AbstractContextManager[object]:
        return locked(file) if self.is_shared else nullcontext()

    def saved_files(self, key: str) -> list[Path]:
        """The segments of a study, or of all with `*`, after the agents' files that they need."""
        agents_files = self.segments(CONTENTS_FOLDER).glob("*.json")
        renamed = self.path.glob(f"segments/{key}/{RENAMED_STEPS}")
        return [*agents_files, *renamed, *self.path.glob(f"segments/{key}/*.jsonl")]

    def create(self, resumed: "RunFolder | None") -> None:
        """Make the folder, unless another process has. It starts with all that `resumed` has."""
        if (self.path / _INFO).exists():
            return
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            # `--setshift-dir` may name a folder with the user's files in it, which git must see.
            all_ours = list(self.path.parent.iterdir()) == [self.path]
            write_atomically((self.path.parent if all_ours else self.path) / ".gitignore", b"*\n")
            with self.lock(self.path / "run.lock"):
                if (self.path / _INFO).exists():
                    return
                for file in resumed.saved_files("*") if resumed else []:
                    self.segments(file.parent.name).mkdir(parents=True, exist_ok=True)
                    _link_or_copy(file, self.segments(file.parent.name) / file.name)
                # Last, so that a folder with only some of the copies is never taken for a run.
                write_atomically(self.path / _INFO, self.info.model_dump_json(indent=2).encode())
        except OSError as error:
            raise InputError(
                f"the run cannot be kept in {self.path.parent}: {error.strerror}. "
                "Make room, or choose another --setshift-dir."
            ) from None

    def has_segments(self, key: str) -> bool:
        return any(self.segments(key).glob("*.jsonl"))


def _link_or_copy(file: Path, copy: Path) -> None:
    """An agent's file can be large and never changes, so runs share it if the disk lets them."""
    copy.unlink(missing_ok=True)
    if file.parent.name == CONTENTS_FOLDER:
        with suppress(OSError):
            copy.hardlink_to(file)
            return
    shutil.copyfile(file, copy)


def open_store(
    folder: RunFolder | None,
    key: str,
    record_type: type[TurnRecord[Call]],
    *,
    for_showing: bool = False,
) -> Store:
    store = Store(folder.segments(key) if folder else None, record_type, for_showing=for_showing)
    store.refresh()
    return store


def find_run(run: str, runs: Path, start: Path) -> RunFolder:
    """A run by its name in `runs`, by its folder from `start`, or the `last` one."""
    if run != "last":
        for path in (runs / run, start / run):
            if run and (path / _INFO).is_file():
                return _open(path)
        raise InputError(
            f"there is no run {run!r} in {runs}. Give a run's name or folder, or last."
        )
    for folder in runs_in(runs):
        return folder
    raise InputError(f"there is no earlier run in {runs}.")


def runs_in(runs: Path) -> Iterator[RunFolder]:
    """The latest first. Those of a bare `pytest` are last, since nobody means them."""
    files = sorted(runs.glob(f"*/{_INFO}"), reverse=True)
    bare = []
    # A name begins with the second in which its run started, so older runs need not be read yet.
    for _, same_second in groupby(files, lambda file: file.parent.name[:15]):
        folders = [_open(file.parent) for file in same_second]
        for folder in sorted(folders, key=lambda folder: folder.info.started, reverse=True):
            if folder.info.requested:
                yield folder
            else:
                bare.append(folder)
    yield from bare


def _open(path: Path) -> RunFolder:
    try:
        data = json.loads((path / _INFO).read_bytes())
        newer = data["format"] > FORMAT
        if not newer:
            return RunFolder(path, RunInfo.model_validate(data))
    except (OSError, ValueError, LookupError, TypeError):
        raise InputError(f"{path / _INFO} is damaged. Name another run.") from None
    raise InputError(f"the run {path} is of a newer format. Upgrade pytest-setshift.")
