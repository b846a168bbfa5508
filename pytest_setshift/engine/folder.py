"""A run's folder: what it was started with, its segments and its report."""

import json
import shutil
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock
from pydantic import BaseModel

from pytest_setshift.core.errors import InputError
from pytest_setshift.core.files import write_atomically
from pytest_setshift.core.records import Call, TurnRecord
from pytest_setshift.engine.store import Store

FORMAT = 1
_INFO = "run.json"


class Choices(BaseModel, frozen=True):
    """What a resumed run must have in common with the one that it continues."""

    seed: int
    agent: str | None
    model: list[str]
    options: dict[str, Any]
    options_digest: str
    """Covers the secret values too, which `options` masks."""


class RunInfo(BaseModel, frozen=True):
    """What `run.json` holds."""

    format: Literal[1] = 1
    name: str
    started: datetime
    revision: str | None
    """The git commit, with `-dirty` if tracked files had changed."""
    requested: bool
    """False for a bare `pytest`, which plays only scripted agents."""
    choices: Choices

    @classmethod
    def new(cls, name: str, choices: Choices, root: Path, *, requested: bool) -> "RunInfo":
        now, revision = datetime.now(UTC), _revision(root)
        return cls(name=name, started=now, revision=revision, requested=requested, choices=choices)


@dataclass(frozen=True)
class RunFolder:
    """Where a run is kept. It exists only after `create`."""

    path: Path
    info: RunInfo

    @property
    def report(self) -> Path:
        return self.path / "report.json"

    def segments(self, key: str) -> Path:
        return self.path / "segments" / key

    def create(self, resumed: "RunFolder | None") -> None:
        """Make the folder, unless another process has. It starts with all that `resumed` has."""
        if (self.path / _INFO).exists():
            return
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            # `--setshift-dir` may name a folder with the user's files in it, which git must see.
            all_ours = list(self.path.parent.iterdir()) == [self.path]
            write_atomically((self.path.parent if all_ours else self.path) / ".gitignore", b"*\n")
            with FileLock(self.path / "run.lock"):
                if (self.path / _INFO).exists():
                    return
                for file in resumed.path.glob("segments/*/*.jsonl") if resumed else []:
                    self.segments(file.parent.name).mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(file, self.segments(file.parent.name) / file.name)
                # Last, so that a folder with only some of the copies is never taken for a run.
                write_atomically(self.path / _INFO, self.info.model_dump_json(indent=2).encode())
        except OSError as error:
            raise InputError(
                f"the run cannot be kept in {self.path.parent}: {error.strerror}. "
                "Make room, or choose another --setshift-dir."
            ) from None

    def check_resumable(self, choices: Choices) -> None:
        then, now = self.info.choices.model_dump(), choices.model_dump()
        names = [name for name in ("seed", "agent", "model", "options") if then[name] != now[name]]
        changes = [f"{name} was {then[name]!r} and is now {now[name]!r}" for name in names]
        if changes or then != now:
            raise InputError(
                f"the run {self.info.name} cannot be resumed: "
                f"{'; '.join(changes) or 'a secret in the options has changed'}. "
                "Give the same values, or leave out --setshift-resume."
            )


def open_store(folder: RunFolder | None, key: str, record_type: type[TurnRecord[Call]]) -> Store:
    store = Store(folder.segments(key) if folder else None, record_type)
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
    found: list[RunFolder] = []
    for file in sorted(runs.glob(f"*/{_INFO}"), reverse=True):
        # Names sort by the second, so nothing older than the first that counts needs reading.
        if any(each.info.requested and file.parent.name < each.path.name[:15] for each in found):
            break
        found.append(_open(file.parent))
    if not found:
        raise InputError(f"there is no earlier run in {runs}.")
    # What a bare `pytest` has played since is not what anyone means.
    return max(found, key=lambda folder: (folder.info.requested, folder.info.started))


def _open(path: Path) -> RunFolder:
    try:
        data = json.loads((path / _INFO).read_bytes())
        newer = data["format"] > FORMAT
        if not newer:
            return RunFolder(path, RunInfo.model_validate(data))
    except (OSError, ValueError, LookupError, TypeError):
        raise InputError(f"{path / _INFO} is damaged. Name another run.") from None
    raise InputError(f"the run {path} is of a newer format. Upgrade pytest-setshift.")


def _revision(root: Path) -> str | None:
    command = ["git", "describe", "--always", "--dirty", "--abbrev=12", "--exclude=*"]
    with suppress(OSError, subprocess.SubprocessError):
        done = subprocess.run(command, cwd=root, capture_output=True, text=True, timeout=10)
        return done.stdout.strip() or None
    return None
