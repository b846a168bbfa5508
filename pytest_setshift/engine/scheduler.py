"""Plays a tree's missing jobs side by side, and saves each as it finishes.

The order in which the jobs start decides how often a provider's prompt cache is missed.
"""

import heapq
import itertools
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue

from pytest_setshift.core.environment import Steps
from pytest_setshift.core.errors import SetshiftError
from pytest_setshift.core.text import storable
from pytest_setshift.core.threads import attempt, start_blocking
from pytest_setshift.engine.conversation import SANDBOX_GRACE, Conversation, ConversationConfig
from pytest_setshift.engine.store import FinishedJob, Job, Source
from pytest_setshift.engine.tree import Loss, Reason, Tree

_Heap = list[tuple[int, int, Job]]
"""Jobs by a priority, of which the lowest is first, and then in the order of their arrival."""


class JobQueue:
    """Hands out each job once its parent is finished.

    Providers forget a conversation after about five minutes, and reading it afresh costs as much
    as a dozen cached requests. So the job with the longest history is first, which starts a child
    right after its parent. But a job that would otherwise be left to finish alone goes before it.
    """

    def __init__(
        self, jobs: Collection[Job], turns: Callable[[str], int], concurrency: int
    ) -> None:
        """`turns` gives the length of a step. Parents that are not among `jobs` are finished."""
        self._concurrency = concurrency
        self._turns_in_step = turns
        self._turns = {job: sum(map(turns, job.steps)) for job in jobs}
        self._unstarted_turns = sum(self._turns.values())
        self._children: dict[Job | None, list[Job]] = defaultdict(list)
        for job in sorted(jobs, key=lambda job: (job.replicate, job.path)):
            self._children[job.parent if job.parent in self._turns else None].append(job)
        self._turns_to_go: dict[Job, int] = {}
        for job in sorted(jobs, key=lambda job: len(job.path), reverse=True):
            after = max((self._turns_to_go[child] for child in self._children[job]), default=0)
            self._turns_to_go[job] = self._turns[job] + after
        self._turns_before: dict[Job, int] = {}
        self._ready: set[Job] = set()
        self._by_history: _Heap = []
        self._by_turns_to_go: _Heap = []
        self._arrivals = itertools.count()
        self._add_children(None)

    def __bool__(self) -> bool:
        """Whether a job is ready to start."""
        return bool(self._ready)

    def pop(self) -> Job:
        """Take the job that should start next."""
        job = self._first(self._by_turns_to_go)
        if self._turns_to_go[job] < self._unstarted_turns / self._concurrency:
            job = self._first(self._by_history)
        self._ready.remove(job)
        self._unstarted_turns -= self._turns[job]
        return job

    def finish(self, job: Job) -> None:
        """Make the children of a finished job ready."""
        self._add_children(job)

    def clear(self) -> None:
        self._ready.clear()

    def _add_children(self, parent: Job | None) -> None:
        for job in sorted(self._children[parent], key=self._turns_to_go.__getitem__, reverse=True):
            history = self._history(job)
            arrival = next(self._arrivals)
            heapq.heappush(self._by_history, (-history, arrival, job))
            heapq.heappush(self._by_turns_to_go, (-self._turns_to_go[job], arrival, job))
            self._ready.add(job)

    def _history(self, job: Job) -> int:
        """The turns before a job. They are counted from its parent's, since paths can be long."""
        parent = job.parent
        if parent is not None and parent in self._turns_before:
            self._turns_before[job] = self._turns_before[parent] + self._turns[parent]
        else:
            self._turns_before[job] = sum(map(self._turns_in_step, job.path)) - self._turns[job]
        return self._turns_before[job]

    def _first(self, heap: _Heap) -> Job:
        while heap[0][-1] not in self._ready:  # it was taken from the other heap
            heapq.heappop(heap)
        return heap[0][-1]


_TICK_SECONDS = 0.2
_CLEANUP_SECONDS = 1.5
_MOST_TURNS_WITHOUT_A_CALL = 40


class Scheduler:
    """Starts each job once its parent is finished, unless no test could use it any more."""

    def __init__(
        self,
        tree: Tree,
        config: ConversationConfig,
        source: Source,
        earlier: Iterable[Loss],
        concurrency: int,
    ) -> None:
        """The jobs of `earlier` losses are not tried again."""
        self._tree = tree
        self._config = config
        self._source = source
        self._concurrency = concurrency
        self._paths_of = tree.missing()
        self._lost_paths = {path for loss in earlier for path in self._paths_through(loss.job)}
        self._losses: list[Loss] = []
        self._has_called = False
        self._ready = JobQueue(self._paths_of, config.setting.turns, concurrency)
        self._running: dict[Conversation, Future[None]] = {}
        self._ended: SimpleQueue[tuple[Conversation, BaseException | None]] = SimpleQueue()

    def play(self, tick: Callable[[], None]) -> list[Loss]:
        """Play all that can be played, and return what was lost on the way."""
        try:
            self._start()
            while self._running:
                with suppress(Empty):
                    self._collect(*self._ended.get(timeout=_TICK_SECONDS))
                tick()
                if not self._seems_unwired():
                    self._start()
        finally:
            self._abort()
        return self._losses

    def _paths_through(self, job: Job | None) -> set[Steps]:
        return self._paths_of.get(job, set()) if job else set()

    def _start(self) -> None:
        while self._ready and len(self._running) < self._concurrency:
            job = self._ready.pop()
            if self._paths_of[job] <= self._lost_paths:
                continue
            conversation = Conversation(self._config, job)
            self._running[conversation] = start_blocking(partial(self._work, conversation))

    def _work(self, conversation: Conversation) -> None:
        _, error = attempt(self._play_and_save, conversation)
        self._ended.put((conversation, error))

    def _play_and_save(self, conversation: Conversation) -> None:
        job, store = conversation.job, self._tree.store
        if job.parent and (parent := store.get(job.parent)):
            checkpoint = conversation.play(parent.records, partial(store.checkpoint, job.parent))
        else:
            checkpoint = conversation.play((), None)
        read, warnings = sorted(conversation.read), conversation.warnings
        store.save(FinishedJob(job, conversation.turns, read, warnings, self._source), checkpoint)

    def _collect(self, conversation: Conversation, error: BaseException | None) -> None:
        del self._running[conversation]
        job = conversation.job
        if error is None:
            self._ready.finish(job)
            return
        if isinstance(error, KeyboardInterrupt):
            raise error
        cause = str(error) if isinstance(error, SetshiftError) else repr(error)
        message = storable(f"replicate {job.replicate}, turn {conversation.number}: {cause}")
        loss = Loss(Reason.of(error), message, job)
        self._losses.append(loss)
        self._lost_paths |= self._paths_of[job]
        if loss.reason in (Reason.DISK, Reason.JUDGE):
            self._ready.clear()
            self._abort()

    def _seems_unwired(self) -> bool:
        """Whether so many turns have gone by without one call that more would be wasted.

        Play goes on if one of the conversations that are still running makes a call.
        """
        if self._has_called:
            return False
        turns = [turn for job in self._tree.finished() for turn in job.records]
        self._has_called = any(turn.calls for turn in turns)
        return not self._has_called and len(turns) >= _MOST_TURNS_WITHOUT_A_CALL

    def _abort(self) -> None:
        running, self._running = self._running, {}
        for conversation in running:
            conversation.abort()
        started = time.monotonic()
        for conversation, work in running.items():
            deadline = started + (SANDBOX_GRACE if conversation.uses_sandbox else _CLEANUP_SECONDS)
            wait([work], max(deadline - time.monotonic(), 0))
            conversation.release()
