"""Answers an unmodified agent's own HTTP requests on the schedule, and keeps it from production.

Requests through httpx and urllib3 can be answered. All other clients are stopped at the socket.
`hosts` holds a domain's rules, and `guard` applies them to the code that is running. `clients` and
`sockets` wrap the libraries, and ask the guard.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from pytest_setshift.domain.interception.clients import wrap_clients
from pytest_setshift.domain.interception.guard import connections_allowed, guard_threads, playing
from pytest_setshift.domain.interception.hosts import allow_server
from pytest_setshift.domain.interception.sockets import guard_sockets
from pytest_setshift.domain.model import Domain

__all__ = ["allow_server", "connections_allowed", "intercepting"]


@contextmanager
def intercepting(domain: Domain) -> Iterator[None]:
    """Play `domain` inside this. Raises `PlayError` if a thread without a turn was refused.

    The wrappers stay until exit, since an abandoned thread outlives its test. They are looked for
    every time, since undoing a mock of the same method takes them away.
    """
    guard_sockets()
    guard_threads()
    wrap_clients()
    with playing(domain):
        yield
