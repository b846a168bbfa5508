"""Runs the user's code where a hang can hold nothing up.

Agents, tools, fakes, changes, checks and sandboxes may all hang, and a thread cannot be stopped. So
sync code runs on daemon threads, which can be abandoned, and async code on one event loop that
lasts as long as the process. The caller waits with a timeout, and holds no lock of the turn.

The tasks of one turn share the conversation's data. They start in the order in which they were
submitted, and only one of them runs at a time, except that a task steps aside while it waits for a
real tool. So real tools run side by side, and a tool that is an agent can make calls of its own.

`asyncio` is slow to import and many runs have no async code, so it is imported where it is used.
"""

from __future__ import annotations

import contextvars
import functools
import inspect
import threading
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from concurrent import futures
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, TypeVar

from pytest_setshift.core.errors import PlayError, TurnOver

if TYPE_CHECKING:
    import asyncio

T = TypeVar("T")

_loop: asyncio.AbstractEventLoop | None = None
_lock = threading.Lock()


def shared_loop() -> asyncio.AbstractEventLoop:
    """It lasts as long as the process, so that a module-level async client keeps working."""
    import asyncio

    global _loop
    with _lock:
        if _loop is None:
            _loop = asyncio.new_event_loop()
            threading.Thread(target=_spin, args=[_loop], name="setshift-loop", daemon=True).start()
        return _loop


def on_shared_loop() -> bool:
    """Whether the caller runs on that loop, and so must not wait for anything that needs it."""
    import asyncio

    try:
        return asyncio.get_running_loop() is _loop
    except RuntimeError:
        return False


def _spin(loop: asyncio.AbstractEventLoop) -> None:
    while True:
        # A task that an agent started may raise these, and must not stop the others.
        with suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()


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
class TurnTask:
    """One piece of work that may run the user's code."""

    queue: TaskQueue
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


_task: contextvars.ContextVar[TurnTask] = contextvars.ContextVar("setshift_task")


class TaskQueue:
    """The tasks of one turn."""

    def __init__(self) -> None:
        self.ended: Future[None] = Future()
        self.running = threading.Lock()
        self._last_started: threading.Event | None = None
        self._tasks: list[TurnTask] = []

    def submit(self, what: str, work: Callable[[], Any], *, blocks_the_loop: bool) -> TurnTask:
        """The caller must hold the turn's lock, which settles the order of the tasks."""
        task = TurnTask(self, what, blocks_the_loop)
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

    def finish(self, timeout: float) -> TurnTask | None:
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


class _DaemonThreads(ThreadPoolExecutor):
    """An executor without a queue, whose threads nobody waits for when the process ends.

    It is a `ThreadPoolExecutor` only because a loop takes no other kind as its default.
    """

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        return start_blocking(functools.partial(fn, *args, **kwargs))


THREADS = _DaemonThreads()


def start(work: Coroutine[Any, Any, T]) -> Future[T]:
    """Run `work` on the shared loop, in the caller's context. Cancel the future to abandon it."""
    import asyncio

    loop = shared_loop()
    # The frameworks hand their sync tools to the loop's default executor.
    loop.set_default_executor(THREADS)
    return asyncio.run_coroutine_threadsafe(work, loop)


async def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """What `function` returns, whether it is sync or async. A sync one runs off the loop."""
    import asyncio

    if inspect.iscoroutinefunction(function):
        return await function(*args, **kwargs)
    result = await asyncio.to_thread(function, *args, **kwargs)
    # A sync decorator around an async function returns its coroutine.
    if inspect.isawaitable(result):
        return await result
    return result


async def awaited(result: Awaitable[T]) -> T:
    return await result


def settled(result: Any) -> Any:
    """The result of a quick function that may be async, for a caller that cannot await.

    That caller may be on the shared loop, so a coroutine gets a loop and a thread of its own.
    """
    import asyncio

    if inspect.iscoroutine(result):
        return start_blocking(lambda: asyncio.run(result)).result()
    return result


Returned = tuple[Any, BaseException | None]
"""What a function returned, or what it raised."""

_Work = tuple[contextvars.Context, Callable[[], Any], SimpleQueue[Returned]]


class AgentThread:
    """One thread for a whole conversation, since objects such as SQLite's are tied to theirs."""

    def __init__(self) -> None:
        self.waiting_for_the_loop = False
        self._work: SimpleQueue[_Work | None] = SimpleQueue()
        self._task: Future[None] | None = None
        threading.Thread(target=self._serve, name="setshift-agent", daemon=True).start()

    def submit(self, function: Callable[[], Any], returns: SimpleQueue[Returned]) -> None:
        self._work.put((contextvars.copy_context(), function, returns))

    def close(self) -> None:
        """Let go of the thread, and cancel what it left running on the loop."""
        self._work.put(None)
        if self._task:
            self._task.cancel()

    def _serve(self) -> None:
        import asyncio

        while work := self._work.get():
            context, function, returns = work
            value, error = attempt(context.run, function)
            if inspect.isawaitable(value):
                self.waiting_for_the_loop = True
                awaited = self._await(value, returns)
                self._task = context.run(asyncio.run_coroutine_threadsafe, awaited, shared_loop())
            else:
                returns.put((value, error))

    async def _await(self, awaitable: Awaitable[Any], returns: SimpleQueue[Returned]) -> None:
        self.waiting_for_the_loop = False
        try:
            returns.put((await awaitable, None))
        except BaseException as error:
            returns.put((None, error))


def attempt(function: Callable[..., Any], *arguments: Any) -> Returned:
    try:
        return function(*arguments), None
    except BaseException as error:
        return None, error
