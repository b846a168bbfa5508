"""Plays a tree's missing jobs side by side, and saves each as it finishes."""

import contextvars
import heapq
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from queue import Empty, SimpleQueue

from pytest_setshift.core.environment import Steps
from pytest_setshift.core.errors import SetshiftError
from pytest_setshift.core.text import storable
from pytest_setshift.engine.agent_thread import attempt
from pytest_setshift.engine.conversation import Conversation, Rules
from pytest_setshift.engine.store import DiskError, Job, Played, Source
from pytest_setshift.engine.tree import Tree

_TICK = 0.2
_SILENT_TURNS = 40
_PATIENCE = 1.5  # seconds that interrupted conversations get to clean up


@dataclass(frozen=True)
class Loss:
    """Why a job was not finished."""

    job: Job
    message: str
    stops_the_run: bool


class Scheduler:
    def __init__(self, tree: Tree, rules: Rules, source: Source, losses: list[Loss]) -> None:
        """`losses` holds the run's so far, which are not tried again, and gains new ones."""
        self._store, self._rules, self._source, self._losses = tree.store, rules, source, losses
        self._tree, self._wired = tree, False
        self._serves = tree.missing()
        self._lost: set[Steps] = set()
        self._children: dict[Job | None, list[Job]] = defaultdict(list)
        self._ready: list[tuple[int, int, Steps, bool]] = []
        self._running: dict[Conversation, threading.Thread] = {}
        self._ended: SimpleQueue[tuple[Conversation, BaseException | None]] = SimpleQueue()
        for job in self._serves:
            self._children[job.parent if job.parent in self._serves else None].append(job)
        for loss in losses:
            self._lost |= self._serves.get(loss.job, set())

    def play(self, concurrency: int, tick: Callable[[], None]) -> None:
        self._queue(self._children[None])
        try:
            while self._start(concurrency):
                with suppress(Empty):
                    self._collect(*self._ended.get(timeout=_TICK))
                tick()
        finally:
            self._abort()

    def _queue(self, jobs: Iterable[Job]) -> None:
        for job in jobs:
            # The longest way to go first, so that no conversation is left to finish alone.
            start = len(job.path) - len(job.steps)
            to_go = max(sum(map(self._rules.setting.turns, p[start:])) for p in self._serves[job])
            heapq.heappush(self._ready, (-to_go, job.replicate, job.path, job.forks))

    def _start(self, concurrency: int) -> bool:
        """Fill the free places, and say whether anything is running."""
        while self._ready and len(self._running) < concurrency:
            job = Job(*heapq.heappop(self._ready)[1:])
            if self._serves[job] <= self._lost:
                continue  # no test could use it
            conversation = Conversation(self._rules, job)
            self._running[conversation] = threading.Thread(
                target=contextvars.copy_context().run,
                args=[self._work, conversation],
                name="setshift-conversation",
                daemon=True,
            )
            self._running[conversation].start()
        return bool(self._running)

    def _work(self, conversation: Conversation) -> None:
        self._ended.put((conversation, attempt(self._play_and_save, conversation)[1]))

    def _play_and_save(self, conversation: Conversation) -> None:
        job = conversation.job
        checkpoint = conversation.play(self._store.checkpoint(job.parent) if job.parent else None)
        read, warnings = sorted(conversation.read), conversation.warnings
        self._store.save(Played(job, conversation.turns, read, warnings, self._source), checkpoint)

    def _collect(self, conversation: Conversation, error: BaseException | None) -> None:
        del self._running[conversation]
        job = conversation.job
        if error is None:
            self._queue(self._children[job])
            if self._unwired():
                self._ready.clear()
            return
        if isinstance(error, KeyboardInterrupt):
            raise error
        cause = str(error) if isinstance(error, SetshiftError) else repr(error)
        message = storable(f"replicate {job.replicate}, turn {conversation.number}: {cause}")
        self._losses.append(Loss(job, message, isinstance(error, DiskError)))
        self._lost |= self._serves[job]
        if isinstance(error, DiskError):
            self._ready.clear()
            self._abort()

    def _unwired(self) -> bool:
        """Whether so many turns have gone by without one call that more would be wasted."""
        if self._wired:
            return False
        turns = [turn for played in self._tree.finished() for turn in played.records]
        self._wired = any(turn.calls for turn in turns)
        return not self._wired and len(turns) >= _SILENT_TURNS

    def _abort(self) -> None:
        running, self._running = self._running, {}
        for conversation in running:
            conversation.abort()
        deadline = time.monotonic() + _PATIENCE
        for conversation, thread in running.items():
            if thread.is_alive():
                thread.join(max(deadline - time.monotonic(), 0))
            conversation.release()
