"""What the studies of one run share: its folder, its budget and the segments paid for."""

from __future__ import annotations

import json
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import BaseModel

from pytest_setshift.core.agent import Agent
from pytest_setshift.core.environment import RewindingSetting
from pytest_setshift.core.errors import InputError, PlayError
from pytest_setshift.core.files import write_atomically
from pytest_setshift.engine.budget import Budget, Limits
from pytest_setshift.engine.folder import RunFolder, open_store
from pytest_setshift.engine.resume import FormerStudy, Readers, former_studies
from pytest_setshift.engine.spec import Spec
from pytest_setshift.engine.store import RENAMED_STEPS, Source, Store
from pytest_setshift.engine.tree import Loss, Reason, Tree

if TYPE_CHECKING:
    from pytest_setshift.agents.model.judge import JudgeModel


class _SharedLosses(BaseModel, defer_build=True):
    """The file through which workers tell each other what not to try again."""

    format: int = 2
    losses: list[Loss]


@dataclass(kw_only=True)
class Run:
    """The state that outlasts a study. Without a folder, it stays in memory."""

    concurrency: int = 1
    timeout: float = 600
    score_errors: bool = False
    base_url: str | None = field(default=None, repr=False)
    budget: Budget = field(default_factory=lambda: Budget(Limits(), None))
    folder: RunFolder | None = None
    resumed: RunFolder | None = None

    _judges: dict[tuple[str, str | None], JudgeModel] = field(default_factory=dict, repr=False)
    _failed_judges: dict[JudgeModel, str] = field(default_factory=dict, repr=False)
    _stores: dict[str, Store] = field(default_factory=dict)
    _former: dict[str, FormerStudy] = field(default_factory=dict)
    _losses: dict[str, list[Loss]] = field(default_factory=dict)

    @property
    def source(self) -> Source:
        if self.folder is None:
            return Source("", None)
        return Source(self.folder.info.name, self.folder.info.revision)

    def adopt(self, readers: Readers) -> None:
        """Find what the resumed run has of these studies under the names of an older format."""
        self._former = former_studies(readers, self.resumed) if self.resumed else {}

    @property
    def adopts_shared_play(self) -> bool:
        """Whether several studies go on from what was a single one in the resumed run."""
        return len({former.key for former in self._former.values()}) < len(self._former)

    def take_over(self) -> None:
        """Copy what was adopted now, so that a run which goes on from this one finds it all."""
        for key in self._former:
            with self._locked(key):
                self._copy_former(key)

    def resumed_store(self, spec: Spec) -> Store:
        """What the resumed run has of a study. Reading it changes nothing on disk."""
        former = self._former.get(spec.key, FormerStudy(spec.key))
        store = open_store(self.resumed, former.key, spec.design.setting.record_type)
        store.rename_steps(former.steps)
        return store

    def stored_bytes(self, spec: Spec) -> int:
        files = self.folder.segments(spec.key).glob("*.jsonl") if self.folder else ()
        return sum(file.stat().st_size for file in files)

    def forget(self, spec: Spec) -> None:
        """Free the memory of a study's records. They are read from the folder if needed again."""
        if self.folder:
            self._stores.pop(spec.key, None)

    def tree(self, spec: Spec, replicates: range, agent: Agent | None) -> Tree:
        if spec.key not in self._stores:
            record_type = spec.design.setting.record_type
            self._stores[spec.key] = open_store(self.folder, spec.key, record_type)
        return tree_in(self._stores[spec.key], spec, replicates, agent)

    @contextmanager
    def exclusive(self, key: str) -> Iterator[None]:
        """Keep other workers from a store, and learn what they have finished and lost there."""
        if self.folder is None:
            yield
            return
        with self._locked(key) as folder:
            self._copy_former(key)
            file = folder / "losses.json"
            if file.exists():
                self.add_losses(key, _SharedLosses.model_validate_json(file.read_bytes()).losses)
            self._stores[key].refresh()
            yield
            if losses := self.losses(key):
                # If the disk is full, the losses say so already.
                with suppress(OSError):
                    write_atomically(file, _SharedLosses(losses=losses).model_dump_json().encode())

    @contextmanager
    def _locked(self, key: str) -> Iterator[Path]:
        assert self.folder
        self.folder.create(self.resumed)
        folder = self.folder.segments(key)
        try:
            folder.mkdir(parents=True, exist_ok=True)
            lock = self.folder.lock(folder / "lock")
        except OSError as error:
            raise PlayError(f"{folder} cannot be written: {error.strerror}.") from None
        with lock:
            yield folder

    def _copy_former(self, key: str) -> None:
        former = self._former.get(key)
        if not (former and self.folder and self.resumed):
            return
        folder = self.folder.segments(key)
        try:
            if former.steps:
                renamed = json.dumps({"format": 1, "steps": former.steps})
                write_atomically(folder / RENAMED_STEPS, renamed.encode())
            if not self.folder.has_segments(key):
                for file in self.resumed.segments(former.key).glob("*.jsonl"):
                    shutil.copyfile(file, folder / file.name)
        except OSError as error:
            raise InputError(f"{folder} cannot be written: {error.strerror}.") from None

    def losses(self, key: str) -> list[Loss]:
        return list(self._losses.get(key, []))

    def add_losses(self, key: str, losses: Sequence[Loss]) -> None:
        self._losses[key] = list(dict.fromkeys([*self.losses(key), *losses]))

    def judge_for(self, spec: Spec) -> JudgeModel | None:
        """The model that judges a study, if any. A scripted agent has none, and stays free.

        Raises `InputError` if it could not be asked, or has failed in an earlier study.
        """
        choice = spec.design.judge_model
        if choice is None or spec.player.scripted:
            return None
        key = choice.model, choice.server(spec.player.model, self.base_url)
        if key not in self._judges:
            # This brings in httpx, which a run without a model should not wait for.
            from pytest_setshift.agents.model.judge import JudgeModel

            try:
                self._judges[key] = JudgeModel(*key, self.timeout)
            except InputError as error:
                raise InputError(f"the judge: {error}") from None
        judge = self._judges[key]
        if judge in self._failed_judges:
            cause = self._failed_judges[judge]
            raise InputError(f"nothing was played, since the judge has failed before, in {cause}")
        return judge

    def note_judge(self, judge: JudgeModel | None, losses: Sequence[Loss]) -> None:
        """Remember a judge that has failed, so that no later study pays for turns in vain."""
        for loss in losses:
            if judge and loss.reason is Reason.JUDGE:
                self._failed_judges.setdefault(judge, loss.message)

    def check(self) -> None:
        """Raise if an earlier study was lost to a cause that every study shares."""
        for losses in self._losses.values():
            for loss in losses:
                if loss.reason is Reason.DISK:
                    raise PlayError(loss.message)


def tree_in(store: Store, spec: Spec, replicates: range, agent: Agent | None) -> Tree:
    """An agent that is not known yet is taken to fork, unless the store shows otherwise."""
    forks = agent.forks if agent else all(job.forks for job in store.jobs())
    # A rewound branch always needs its control, even if the agent then starts it anew.
    forks = forks or isinstance(spec.design.setting, RewindingSetting)
    return Tree(store, [spec.design.paths[path] for path in spec.paths], replicates, forks)
