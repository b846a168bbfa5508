"""The order in which jobs start, which decides how often a provider's prompt cache is missed."""

import heapq
import itertools
from collections import defaultdict
from collections.abc import Callable, Collection

from pytest_setshift.engine.store import Job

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
