"""Finished segments, a file each, in the folder of their setting and agent.

After its seal, a file has two lines of JSON: the records, and the checkpoint from which its
children go on. Secrets are concealed in both. Since format 2, the job in a file has only its own
steps, and the rest of its path is that of the parent which it names by checksum. Format 3 adds the
records of scenarios, and checkpoints that hold several forks.
"""

import hashlib
import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter
from pydantic_core import to_json

from pytest_setshift.core.environment import Steps
from pytest_setshift.core.errors import PlayError
from pytest_setshift.core.records import Call, TurnRecord
from pytest_setshift.core.secrets import (
    UnknownSecret,
    conceal_json,
    protect_environment,
    reveal_json,
)
from pytest_setshift.core.seeds import digest
from pytest_setshift.engine.checkpoints import (
    CONTENTS_FOLDER,
    FORMAT,
    Checkpoint,
    Checkpoints,
    Contents,
    Segment,
    read_sealed,
    write_sealed,
)

RENAMED_STEPS = "renamed.json"
"""Beside segments that were taken over from a run of format 2: the new names of their steps."""


@dataclass(frozen=True)
class Job:
    """What is played in one go: one segment, or a whole path if the agent cannot fork."""

    replicate: int
    path: Steps
    forks: bool

    def __hash__(self) -> int:
        # A path can be long, and its end tells it from nearly all others.
        return hash((self.replicate, len(self.path), self.path[-8:]))

    @property
    def steps(self) -> Steps:
        return self.path[-1:] if self.forks else self.path

    @property
    def parent(self) -> "Job | None":
        if self.forks and len(self.path) > 1:
            return Job(self.replicate, self.path[:-1], self.forks)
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
_LARGE_RECORDS = 100_000  # bytes in one segment


@cache
def _records(record_type: Any) -> TypeAdapter[Any]:
    return TypeAdapter(list[list[record_type]])


class _Answers:
    """Keeps one copy of each answer, however many calls got it or hold it as their truth."""

    def __init__(self) -> None:
        self._by_digest: dict[bytes, Any] = {}

    def shared_in(self, finished: FinishedJob) -> FinishedJob:
        turns = [
            [replace(turn, calls=tuple(map(self._shared_in_call, turn.calls))) for turn in step]
            for step in finished.turns
        ]
        return replace(finished, turns=turns)

    def _shared_in_call(self, call: Call) -> Call:
        values = {field.name: getattr(call, field.name) for field in fields(call)}
        return replace(call, **{name: self._first_copy(value) for name, value in values.items()})

    def _first_copy(self, value: Any) -> Any:
        if type(value) not in (dict, str):
            return value
        # By their JSON, since == takes 1 for True and overlooks the order of keys.
        return self._by_digest.setdefault(hashlib.sha256(to_json(value)).digest(), value)


@dataclass(frozen=True)
class _Found:
    """A file that has been read, before it is known whether its parent is there too."""

    finished: FinishedJob
    checksum: str
    format: int
    modified_ns: int


class Store:
    """The finished jobs of one setting and agent. Without a folder, nothing leaves memory.

    A store that is only `for_showing` leaves secrets concealed, and needs no agent's files.
    """

    def __init__(
        self, folder: Path | None, record_type: type[TurnRecord[Call]], *, for_showing: bool = False
    ) -> None:
        self.folder = folder
        self.damaged: list[Path] = []
        self.locked: set[Path] = set()
        """Files whose records hold a secret that this process cannot put back."""
        self._for_showing = for_showing
        self._renamed: dict[str, str] = {}
        self._records = _records(record_type)  # type: ignore[arg-type]
        self._finished: dict[Job, FinishedJob] = {}
        self._in_memory: dict[Job, Checkpoint] = {}
        self._segments: dict[Job, Segment] = {}
        self._found: dict[Path, _Found] = {}
        self._answers = _Answers()
        # Writing makes copies of all that is written. The C library keeps such memory for the
        # thread that used it, so there is one thread for all conversations.
        self._writer = ThreadPoolExecutor(1, "setshift-writer")
        files = (folder or Path()).parent / CONTENTS_FOLDER
        self._checkpoints = Checkpoints(Contents(files))

    def refresh(self) -> None:
        """Read what an earlier run or another process has written."""
        if self.folder is None:
            return
        news = [file for file in sorted(self.folder.glob("*.jsonl")) if self._is_new(file)]
        for file in news:
            self._found.pop(file, None)
            self.locked.discard(file)  # A fixture may have set the secret since the last try.
            try:
                self._found[file] = self._read(file)
            except UnknownSecret:
                self.locked.add(file)
            except (OSError, ValueError):
                if file not in self.damaged:
                    self.damaged.append(file)
        if news:
            # Without that file, the segments that it names are only played again.
            with suppress(OSError, ValueError, LookupError):
                self._renamed = json.loads((self.folder / RENAMED_STEPS).read_bytes())["steps"]
            self._link()

    def rename_steps(self, steps: Mapping[str, str]) -> None:
        """Go by other names for some steps. Nothing changes on disk."""
        self._renamed |= steps
        self._link()

    def get(self, job: Job) -> FinishedJob | None:
        """A finished job, unless what it went on from is lost or has been played again since."""
        return self._finished.get(job)

    def jobs(self) -> list[Job]:
        return list(self._finished)

    def checkpoint(self, job: Job) -> Checkpoint:
        if self.folder is None:
            return self._in_memory[job]
        return self._checkpoints.load(self._segments[job])

    def save(self, finished: FinishedJob, checkpoint: Checkpoint) -> None:
        if self.folder is None:
            self._in_memory[finished.job] = checkpoint
            self._finished[finished.job] = finished
            return
        self._writer.submit(self._write, self.folder, finished, checkpoint).result()

    def _write(self, folder: Path, finished: FinishedJob, checkpoint: Checkpoint) -> None:
        job = finished.job
        protect_environment()  # The agent may have loaded keys.
        parent = self._segments[job.parent] if job.parent else None
        finished = replace(finished, parent=parent.checksum if parent else None)
        stored = replace(finished, job=replace(job, path=job.steps))
        records = _HEADER.dump_json(replace(stored, turns=self._records.dump_python(stored.turns)))
        if len(records) > _LARGE_RECORDS:
            finished = self._answers.shared_in(finished)
            stored = replace(stored, turns=finished.turns)
        records = conceal_json(records.decode()).encode()
        file = folder / job.file_name
        try:
            line, text = self._checkpoints.encode(checkpoint, parent)
            checksum = write_sealed(file, [records, line])
            self._found[file] = _Found(stored, checksum, FORMAT, file.stat().st_mtime_ns)
        except OSError as error:
            raise DiskError(f"{folder} cannot be written: {error.strerror}.") from None
        self._segments[job] = Segment(file, checksum, FORMAT, parent)
        self._checkpoints.remember(self._segments[job], text)
        self._finished[job] = finished

    def _is_new(self, file: Path) -> bool:
        return file not in self._found or self._found[file].modified_ns != file.stat().st_mtime_ns

    def _read(self, file: Path) -> _Found:
        modified_ns = file.stat().st_mtime_ns
        sealed = read_sealed(file)
        records, checkpoint = sealed.lines
        text = records.decode()
        if not self._for_showing:
            text = reveal_json(text)
            if sealed.format > 1 and not self._checkpoints.has_its_files(checkpoint):
                raise ValueError("a file of its agent's is damaged")
        finished = _HEADER.validate_json(text)
        finished = replace(finished, turns=self._records.validate_python(finished.turns))
        if len(records) > _LARGE_RECORDS:
            finished = self._answers.shared_in(finished)
        return _Found(finished, sealed.checksum, sealed.format, modified_ns)

    def _link(self) -> None:
        """Follow the checksums from the first segments on. What they do not reach is of no use."""
        children: dict[str | None, list[Path]] = defaultdict(list)
        for file, found in self._found.items():
            children[found.finished.parent].append(file)
        self._finished, self._segments = {}, {}
        parents: list[tuple[Steps, Segment | None]] = [((), None)]
        while parents:
            path, parent = parents.pop()
            for file in children.pop(parent.checksum if parent else None, []):
                found = self._found[file]
                steps = tuple(self._renamed.get(step, step) for step in found.finished.job.steps)
                job = replace(found.finished.job, path=path + steps)
                self._finished[job] = replace(found.finished, job=job)
                self._segments[job] = Segment(file, found.checksum, found.format, parent)
                parents.append((job.path, self._segments[job]))


class DiskError(PlayError):
    """Nothing more can be saved, so nothing more should be paid for."""
