"""Answers an unmodified agent's own HTTP requests on the schedule, and keeps it from production.

Requests through httpx and urllib3 can be answered. All other clients are stopped at the socket.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec

from pytest_setshift.domain.interception import via_httpx, via_socket, via_threads
from pytest_setshift.domain.interception.hosts import allow_server
from pytest_setshift.domain.interception.interceptor import playing
from pytest_setshift.domain.interception.standing import connections_allowed
from pytest_setshift.domain.model import Domain

__all__ = ["allow_server", "connections_allowed", "intercepting"]


@contextmanager
def intercepting(domain: Domain) -> Iterator[None]:
    """Play `domain` inside this. Raises `PlayError` if a thread without a turn was refused.

    The wrappers stay until exit, since an abandoned thread outlives its test. They are looked for
    every time, since undoing a mock of the same method takes them away.
    """
    via_socket.install()
    via_threads.install()
    for library in ("httpx", "httpx2"):
        if find_spec(library):
            via_httpx.install(import_module(library))
    if find_spec("urllib3"):
        from pytest_setshift.domain.interception import via_urllib3

        via_urllib3.install()
    with playing(domain):
        yield
