"""Finished segments, a file each, in the folder of their setting and agent.

A file has three lines of JSON: its format and the digest of the rest, the records, and the
checkpoint from which its children go on.
"""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from pytest_setshift.core.environment import Steps
from pytest_setshift.core.errors import PlayError
from pytest_setshift.core.files import write_atomically
from pytest_setshift.core.records import Call, TurnRecord
from pytest_setshift.core.seeds import digest

FORMAT = 1


@dataclass(frozen=True)
class Job:
    """What is played in one go: one segment, or a whole path if the agent cannot fork."""

    replicate: int
    path: Steps
    forks: bool

    @property
    def steps(self) -> Steps:
        return self.path[-1:] if self.forks else self.path

    @property
    def parent(self) -> "Job | None":
        if self.forks and len(self.path) > 1:
            return replace(self, path=self.path[:-1])
        return None

    @property
    def file_name(self) -> str:
        steps = "_".join(self.path)[:60]
        return f"{self.replicate}_{steps}_{digest(self.path, self.forks)[:8]}.jsonl"


@dataclass(frozen=True)
class Source:
    """The run that played a job, and the state of the user's code in it."""

    run: str
    revision: str | None


@dataclass(frozen=True)
class FinishedJob:
    """A job's records, as they are saved."""

    job: Job
    turns: Sequence[Sequence[Any]]
    """The records of each step."""
    read: Sequence[str]
    """Which of `model` and `system` the agent looked at."""
    warnings: Sequence[str]
    source: Source
    parent: str | None = None
    """The digest of the segment that this one went on from."""

    @property
    def records(self) -> list[Any]:
        return [turn for step in self.turns for turn in step]


_HEADER = TypeAdapter(FinishedJob)


@cache
def _records(record_type: Any) -> TypeAdapter[Any]:
    return TypeAdapter(list[list[record_type]])


class Store:
    """The finished jobs of one setting and agent. Without a folder, nothing leaves memory."""

    def __init__(self, folder: Path | None, record_type: type[TurnRecord[Call]]) -> None:
        self.folder = folder
        self.damaged: list[Path] = []
        self._records = _records(record_type)  # type: ignore[arg-type]
        self._played: dict[Job, tuple[FinishedJob, str]] = {}
        self._checkpoints: dict[Job, bytes] = {}
        self._seen: set[tuple[str, int]] = set()

    def refresh(self) -> None:
        """Read what an earlier run or another process has written."""
        for file in sorted(self.folder.glob("*.jsonl")) if self.folder else []:
            if _version(file) in self._seen:
                continue
            try:
                self._seen.add(_version(file))
                checksum, records, _ = _read(file)
                played = _HEADER.validate_json(records)
                turns = self._records.validate_python(played.turns)
                self._played[played.job] = replace(played, turns=turns), checksum
            except (OSError, ValueError):
                self.damaged.append(file)

    def get(self, job: Job) -> FinishedJob | None:
        """A finished job, unless what it went on from has been played again since."""
        played, _ = self._played.get(job, (None, None))
        if played and (parent := job.parent):
            return played if self.get(parent) and played.parent == self._played[parent][1] else None
        return played

    def jobs(self) -> list[Job]:
        return list(self._played)

    def checkpoint(self, job: Job) -> bytes:
        if self.folder is None:
            return self._checkpoints[job]
        try:
            return _read(self.folder / job.file_name)[2]
        except (OSError, ValueError) as error:
            raise PlayError(f"the saved segment {job.file_name} cannot be read: {error}") from None

    def save(self, played: FinishedJob, checkpoint: bytes) -> None:
        job = played.job
        played = replace(played, parent=self._played[job.parent][1] if job.parent else None)
        if self.folder is None:
            self._checkpoints[job], self._played[job] = checkpoint, (played, "")
            return
        records = _HEADER.dump_json(replace(played, turns=self._records.dump_python(played.turns)))
        body = records + b"\n" + checkpoint + b"\n"
        checksum = hashlib.sha256(body).hexdigest()
        file = self.folder / job.file_name
        try:
            write_atomically(file, _first_line(checksum) + b"\n" + body)
        except OSError as error:
            raise DiskError(f"{self.folder} cannot be written: {error.strerror}.") from None
        self._seen.add(_version(file))
        self._played[job] = played, checksum


class DiskError(PlayError):
    """Nothing more can be saved, so nothing more should be paid for."""


def _version(file: Path) -> tuple[str, int]:
    return file.name, file.stat().st_mtime_ns


def _first_line(checksum: str) -> bytes:
    return json.dumps({"format": FORMAT, "sha256": checksum}).encode()


def _read(file: Path) -> tuple[str, bytes, bytes]:
    first_line, body = file.read_bytes().split(b"\n", 1)
    checksum = hashlib.sha256(body).hexdigest()
    if first_line != _first_line(checksum):
        raise ValueError("its checksum does not match")
    records, checkpoint = body.splitlines()
    return checksum, records, checkpoint
