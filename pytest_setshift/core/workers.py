"""Runs the user's code where a hang can hold nothing up.

Fakes, changes, checks and sandboxes may all hang, and a thread cannot be stopped. So they run on
daemon threads, while the caller waits with a timeout and holds no lock of the turn.

The jobs of one turn share the conversation's data. They start in the order in which they were
submitted, and only one of them runs at a time, except that a job steps aside while it waits for a
real tool. So real tools run side by side, and a tool that is an agent can make calls of its own.
"""

import contextvars
import threading
from collections import deque
from collections.abc import Callable
from concurrent import futures
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import Any, TypeVar

from pytest_setshift.core.errors import PlayError, TurnOver

T = TypeVar("T")

_idle: deque[SimpleQueue[Callable[[], None]]] = deque()
"""The inboxes of the threads that have nothing to do."""


def start_blocking(work: Callable[[], T]) -> Future[T]:
    """Run `work` on a daemon thread, in a copy of the caller's context."""
    future: Future[T] = Future()
    context = contextvars.copy_context()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(context.run(work))
            except StopIteration as error:  # An asyncio future that is given this never ends.
                future.set_exception(RuntimeError(repr(error)))
            except BaseException as error:
                future.set_exception(error)

    # Starting a thread costs more than all else in a call, so an idle one is used first.
    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = SimpleQueue()
        threading.Thread(target=_serve, args=[inbox], name="setshift-worker", daemon=True).start()
    inbox.put(run)
    return future


def _serve(inbox: SimpleQueue[Callable[[], None]]) -> None:
    while True:
        inbox.get()()
        _idle.append(inbox)


@dataclass(eq=False)
class Task:
    """One piece of work that may run the user's code."""

    queue: "TaskQueue"
    what: str
    """What messages call the code that is running, such as "the sandbox"."""
    blocks_the_loop: bool
    """Whether the caller waits on the event loop that real tools need."""
    future: Future[Any] = field(init=False)
    over: Future[None] = field(default_factory=Future)
    """Ends with the work or with the turn, whichever ends first."""

    def stop_waiting(self, _: object = None) -> None:
        with suppress(futures.InvalidStateError):
            self.over.set_result(None)


_task: contextvars.ContextVar[Task] = contextvars.ContextVar("setshift_task")


class TaskQueue:
    """The tasks of one turn."""

    def __init__(self) -> None:
        self.ended: Future[None] = Future()
        self.running = threading.Lock()
        self._last_started: threading.Event | None = None
        self._tasks: list[Task] = []

    def submit(self, what: str, work: Callable[[], Any], *, blocks_the_loop: bool) -> Task:
        """The caller must hold the turn's lock, which settles the order of the tasks."""
        task = Task(self, what, blocks_the_loop)
        earlier, started = self._last_started, threading.Event()
        self._last_started = started

        def run() -> Any:
            _task.set(task)
            if earlier:
                earlier.wait()
            with self.running:
                started.set()
                if self.ended.done():
                    raise TurnOver("this turn has ended")
                return work()

        task.future = start_blocking(run)
        task.future.add_done_callback(task.stop_waiting)
        self.ended.add_done_callback(task.stop_waiting)
        self._tasks.append(task)
        return task

    def end(self) -> None:
        """Start no further task, and stop waiting for real reads."""
        with suppress(futures.InvalidStateError):
            self.ended.set_result(None)

    def finish(self, timeout: float) -> Task | None:
        """Wait for the tasks that the agent left behind. Returns one that hung or failed."""
        tasks, self._tasks = self._tasks, []
        if not all(task.future.done() for task in tasks):
            futures.wait([task.future for task in tasks], timeout)
        for task in tasks:
            if not task.future.done():
                return task
            if not isinstance(task.future.exception(), TurnOver | None):
                return task
        return None


def wait_for_tool(name: str, start: Callable[[], Future[T]], *, writes: bool = False) -> T:
    """Start a real tool from inside a task, and let other tasks run until it has answered.

    A read is called off when the turn ends. A write is waited for, since its effect is scored.
    """
    task = _task.get()
    if task.blocks_the_loop:
        raise PlayError(
            f"turn.call cannot wait for the real tool {name} in an async agent, since both run on "
            "one event loop. Write `await turn.acall(...)` instead."
        )
    before, task.what = task.what, f"the real tool {name}"
    running = start()
    awaited: list[Future[Any]] = [running] if writes else [running, task.queue.ended]
    # `futures.wait` does not wake for a future that is cancelled before it runs.
    woken = threading.Event()
    for future in awaited:
        future.add_done_callback(lambda _: woken.set())
    task.queue.running.release()
    try:
        woken.wait()
    finally:
        task.queue.running.acquire()
    if running.done() and not running.cancelled():
        answer = running.result()
        task.what = before
        return answer
    if writes:
        raise PlayError(f"the real write {name} was cancelled, so nobody knows its effect.")
    running.cancel()
    raise TurnOver("this turn has ended")
