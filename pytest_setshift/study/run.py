"""What the studies of one run share: its folder, its budget and the segments paid for."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from filelock import FileLock
from pydantic import BaseModel

from pytest_setshift.core.environment import Setting
from pytest_setshift.core.errors import PlayError
from pytest_setshift.core.files import write_atomically
from pytest_setshift.engine.budget import Budget, Limits
from pytest_setshift.engine.folder import RunFolder, open_store
from pytest_setshift.engine.scheduler import Loss
from pytest_setshift.engine.store import Source, Store


class _Losses(BaseModel):
    format: int = 1
    losses: list[Loss]


@dataclass(kw_only=True)
class Run:
    """Without a folder, a run stays in memory."""

    seed: int = 0
    concurrency: int = 1
    timeout: float = 600
    score_errors: bool = False
    budget: Budget = field(default_factory=lambda: Budget(Limits(), None))
    folder: RunFolder | None = None
    resumed: RunFolder | None = None
    location: str = ""
    """The folder, as the user would type it in a command."""

    _stores: dict[str, Store] = field(default_factory=dict)
    _losses: dict[str, list[Loss]] = field(default_factory=dict)

    @property
    def source(self) -> Source:
        info = self.folder and self.folder.info
        return Source(info.name, info.revision) if info else Source("", None)

    def store(self, key: str, setting: Setting) -> Store:
        if key not in self._stores:
            self._stores[key] = open_store(self.folder, key, setting.record_type)
        return self._stores[key]

    @contextmanager
    def exclusive(self, key: str) -> Iterator[list[Loss]]:
        """Keep other workers from a store, and yield the losses that any of them has had there."""
        known = self._losses.setdefault(key, [])
        if self.folder is None:
            yield known
            return
        self.folder.create(self.resumed)
        folder = self.folder.segments(key)
        try:
            folder.mkdir(parents=True, exist_ok=True)
            lock = FileLock(folder / "lock").acquire()
        except OSError as error:
            raise PlayError(f"{folder} cannot be written: {error.strerror}.") from None
        with lock:
            file = folder / "losses.json"
            if file.exists():
                known += [
                    x
                    for x in _Losses.model_validate_json(file.read_bytes()).losses
                    if x not in known
                ]
            self._stores[key].refresh()
            yield known
            if known:
                with suppress(OSError):  # a full disk is what the losses already say
                    write_atomically(file, _Losses(losses=known).model_dump_json().encode())

    def check(self) -> None:
        """Raise if an earlier study was lost to a cause that every study shares."""
        for losses in self._losses.values():
            for loss in losses:
                if loss.stops_the_run:
                    raise PlayError(loss.message)
