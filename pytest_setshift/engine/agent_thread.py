"""Runs a user's code where it can be abandoned: on a daemon thread, or on the shared loop."""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any

from pytest_setshift.core.loop import shared_loop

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
