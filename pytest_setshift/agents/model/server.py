"""A provider's endpoint, as all conversations share it: retries, pauses and lockouts."""

import threading
import time
from collections import Counter
from collections.abc import Callable
from typing import TypeVar

import httpx
from tenacity import RetryCallState, Retrying, retry_if_exception_type, wait_random_exponential

from pytest_setshift.agents.model.connections import Connections
from pytest_setshift.agents.model.faults import Fault, FaultKind
from pytest_setshift.agents.model.wire import Json
from pytest_setshift.core.turn import TurnControl

T = TypeVar("T")

BACKOFF: Callable[[RetryCallState], float] = wait_random_exponential(0.5, min=0.25, max=20)
"""Seconds to wait where the server gives no hint."""
_LONGEST_HINT = 120.0

_Limits = dict[FaultKind, int]
"""How often one request may meet each kind. Kinds that are not listed get all the retries."""
_NEVER_RETRIED: _Limits = {
    "key": 1,
    "quota": 1,
    "overflow": 1,
    "refusal": 1,
    "unreadable call": 1,
    "stale reasoning": 1,
    "setup": 1,
}
# The model may have been working, and billing, all that time.
_ONCE_ANSWERED: _Limits = {**_NEVER_RETRIED, "timeout": 6, "unreadable": 6, "silence": 4}
# Until a server has given one good reply, a wrong address is likelier than bad luck.
_UNTIL_ANSWERED: _Limits = {
    **_NEVER_RETRIED,
    "unreachable": 3,
    "timeout": 3,
    "unreadable": 3,
    "transient": 8,
    "silence": 4,
}


class Server:
    """One address, as reached with one set of credentials."""

    def __init__(self, url: httpx.URL, headers: dict[str, str]) -> None:
        self.connections = Connections(url, headers)
        self._answered = False
        self._lockout: Fault | None = None
        self._paused_until = 0.0
        self._lock = threading.Lock()

    def ask(
        self,
        control: TurnControl,
        body: bytes,
        read: Callable[[Json], T],
        *,
        timeout: float,
        retries: int,
    ) -> T:
        """Post `body` until `read` accepts the answer, or raise the last `Fault`."""
        met: Counter[FaultKind] = Counter()

        def attempt() -> T:
            self._await_clearance(control)
            try:
                answer = read(self.connections.post(body, timeout))
            except Fault as fault:
                met[fault.kind] += 1
                fault.attempts = met.total()
                if fault.kind in ("key", "quota"):
                    self._lockout = fault
                raise
            self._answered = True
            return answer

        def spent(_: RetryCallState) -> bool:
            limits = _ONCE_ANSWERED if self._answered else _UNTIL_ANSWERED
            return (
                self._lockout is not None
                or met.total() > retries
                or any(met[kind] >= limit for kind, limit in limits.items())
            )

        def sleep(seconds: float) -> None:
            control.revoked.wait(seconds)

        retrying = Retrying(
            retry=retry_if_exception_type(Fault),
            stop=spent,
            wait=self._wait,
            sleep=sleep,
            reraise=True,
        )
        try:
            return retrying(attempt)
        except Fault as fault:
            raise self._lockout or fault from None

    def _wait(self, state: RetryCallState) -> float:
        """How long this request waits. After a rate limit, all the others wait as well."""
        fault = state.outcome and state.outcome.exception()
        assert isinstance(fault, Fault)
        hinted = fault.wait is not None and fault.wait > 0
        seconds = min(fault.wait or 0, _LONGEST_HINT) if hinted else BACKOFF(state)
        if fault.kind == "rate limit":
            with self._lock:
                self._paused_until = max(self._paused_until, time.monotonic() + seconds)
        return seconds

    def _await_clearance(self, control: TurnControl) -> None:
        control.ensure_live()
        while not self._lockout and (pause := self._paused_until - time.monotonic()) > 0:
            control.revoked.wait(pause)
            control.ensure_live()
        if self._lockout:
            raise Fault(self._lockout.kind, str(self._lockout))


_servers: dict[object, Server] = {}


def server_at(url: httpx.URL, headers: dict[str, str]) -> Server:
    """The process's one `Server` for this address and these credentials."""
    key = (str(url), *sorted(headers.items()))
    return _servers.get(key) or _servers.setdefault(key, Server(url, headers))


def reset() -> None:
    """Close the connections, and forget pauses, bad keys and spent quotas."""
    while _servers:
        _servers.popitem()[1].connections.close()
