"""Runs a user's code, sync or async, so that a call which hangs holds up nothing else."""

import asyncio
import contextvars
import inspect
import threading
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from queue import SimpleQueue
from typing import Any, TypeVar

from pytest_setshift.core.loop import shared_loop

T = TypeVar("T")


class _ThreadPerCall(ThreadPoolExecutor):
    """An executor without a queue, whose threads nobody waits for when the process ends.

    It is a `ThreadPoolExecutor` only because a loop takes no other kind as its default.
    """

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        future: Future[T] = Future()

        def work() -> None:
            if not future.set_running_or_notify_cancel():
                return
            try:
                future.set_result(fn(*args, **kwargs))
            except StopIteration as error:  # an asyncio future that is given this never ends
                future.set_exception(RuntimeError(repr(error)))
            except BaseException as error:
                future.set_exception(error)

        self._run(work)
        return future

    def _run(self, work: Callable[[], None]) -> None:
        threading.Thread(target=work, name="setshift-tool", daemon=True).start()


class _IdleThreadsFirst(_ThreadPerCall):
    """Starts a thread only if none is idle, since that costs more than all else in a call."""

    def __init__(self) -> None:
        super().__init__()
        self._idle: deque[SimpleQueue[Callable[[], None]]] = deque()

    def _run(self, work: Callable[[], None]) -> None:
        try:
            inbox = self._idle.pop()
        except IndexError:
            inbox = SimpleQueue()
            super()._run(lambda: self._serve(inbox))
        inbox.put(work)

    def _serve(self, inbox: SimpleQueue[Callable[[], None]]) -> None:
        while True:
            inbox.get()()
            self._idle.append(inbox)


THREADS = _ThreadPerCall()
_KEPT_THREADS = _IdleThreadsFirst()


def start(work: Coroutine[Any, Any, T]) -> Future[T]:
    """Run `work` on the shared loop, in the caller's context. Cancel the future to abandon it."""
    loop = shared_loop()
    # The frameworks hand their sync tools to the loop's default executor.
    loop.set_default_executor(THREADS)
    return asyncio.run_coroutine_threadsafe(work, loop)


def start_blocking(work: Callable[[], T]) -> Future[T]:
    """Run `work` on another thread, in the caller's context."""
    return _KEPT_THREADS.submit(contextvars.copy_context().run, work)


async def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """What `function` returns, whether it is sync or async. A sync one runs off the loop."""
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
    if inspect.iscoroutine(result):
        return THREADS.submit(asyncio.run, result).result()
    return result
