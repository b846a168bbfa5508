"""On whose behalf the running code works. Tasks, threads and a pool's jobs inherit that."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from weakref import WeakSet

from pytest_setshift.core.errors import PlayError
from pytest_setshift.domain.interception.hosts import Hosts


@dataclass(eq=False)
class Play:
    """One stretch of time in which a domain's conversations are played."""

    hosts: Hosts
    stray: PlayError | None = None
    """A refusal on a thread without a turn. It may have been any conversation's."""
    older_threads: WeakSet[threading.Thread] = field(default_factory=WeakSet)
    """If it broke off, the threads that may still have work from it in a queue."""


@dataclass(frozen=True, kw_only=True)
class Standing:
    """What the guard knows about a piece of running code, apart from its turn."""

    play: Play | None = None
    """The play during which it was set going. That guards it even after the play has ended."""
    from_agent: bool = False
    """It was set going from a turn, and not by something else that runs in the process."""
    single_job: bool = False
    """It is a timer or a pool's job, so a later play cannot have given it new work."""
    allowed: bool = False
    """It may reach any host, and none of its requests is a call of a simulated tool."""
    checked: bool = False
    """It is sending a request that has been let through, so its sockets need no second look."""


_UNGUARDED = Standing()
_standing: ContextVar[Standing] = ContextVar("setshift_standing", default=_UNGUARDED)


def current_standing() -> Standing:
    return _standing.get()


@contextmanager
def standing_as(standing: Standing) -> Iterator[None]:
    token = _standing.set(standing)
    try:
        yield
    finally:
        _standing.reset(token)


def connections_allowed() -> AbstractContextManager[None]:
    """Let the code inside really reach any host, a tool's included, through any client.

    That goes for the tasks, threads and pool jobs that it starts too, but not for other
    conversations that run meanwhile. In a coroutine, put the `await` inside.
    """
    return standing_as(Standing(allowed=True))


def already_checked() -> AbstractContextManager[None]:
    """Send a request that was let through, whichever proxy or IP address that takes."""
    return standing_as(replace(current_standing(), checked=True))
