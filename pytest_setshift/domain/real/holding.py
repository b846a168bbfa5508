"""Keeps connections open between calls."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from typing import Generic, TypeVar

T = TypeVar("T")
R = TypeVar("R")


class Held(Generic[T]):
    """Runs `open_` in a task of its own, and keeps open what that puts on the stack.

    MCP clients must be closed by the task that opened them, and take that task down if they break.
    """

    def __init__(self, open_: Callable[[AsyncExitStack], Awaitable[T]]) -> None:
        self._opened: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._closing = asyncio.Event()
        self._task = asyncio.create_task(self._hold(open_))

    @property
    def has_ended(self) -> bool:
        return self._task.done()

    async def opened(self) -> T:
        """What `open_` returned or raised."""
        return await self.while_open(asyncio.shield(self._opened))

    async def while_open(self, work: Awaitable[R]) -> R:
        """The result of `work`, which might wait for ever if the connection ended first."""
        working = asyncio.ensure_future(work)
        try:
            await asyncio.wait([working, self._task], return_when=asyncio.FIRST_COMPLETED)
            if working.done():
                return working.result()
        finally:
            working.cancel()
        error = None if self._task.cancelled() else self._task.exception()
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        raise error or ConnectionError("the connection is closed")

    async def close(self) -> None:
        if not self._opened.done() and not self._closing.is_set():
            self._task.cancel()
        self._closing.set()
        await asyncio.gather(self._task, return_exceptions=True)

    async def _hold(self, open_: Callable[[AsyncExitStack], Awaitable[T]]) -> None:
        async with AsyncExitStack() as stack:
            self._opened.set_result(await open_(stack))
            await self._closing.wait()
