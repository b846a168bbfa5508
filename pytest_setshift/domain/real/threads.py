"""Runs a user's code, sync or async, so that a call which hangs holds up nothing else."""

import asyncio
import functools
import inspect
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from pytest_setshift.core.loop import shared_loop
from pytest_setshift.core.workers import start_blocking

T = TypeVar("T")


class _DaemonThreads(ThreadPoolExecutor):
    """An executor without a queue, whose threads nobody waits for when the process ends.

    It is a `ThreadPoolExecutor` only because a loop takes no other kind as its default.
    """

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        return start_blocking(functools.partial(fn, *args, **kwargs))


THREADS = _DaemonThreads()


def start(work: Coroutine[Any, Any, T]) -> Future[T]:
    """Run `work` on the shared loop, in the caller's context. Cancel the future to abandon it."""
    loop = shared_loop()
    # The frameworks hand their sync tools to the loop's default executor.
    loop.set_default_executor(THREADS)
    return asyncio.run_coroutine_threadsafe(work, loop)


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
        return start_blocking(lambda: asyncio.run(result)).result()
    return result
