"""Sends requests to a provider's endpoint: connections, deadlines, retries and lockouts.

All conversations in a process share one `Server` for each address and key, so what one of them
learns holds for the others. A rate limit pauses them all, and a bad key or an empty account stops
them all. Each request in flight has a connection to itself, which is kept for the next.
"""

import functools
import json
import logging
import random
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import closing
from typing import Any, TypeVar
from urllib.request import getproxies, proxy_bypass

import httpx

from pytest_setshift.agents.model.faults import FaultKind, RequestFailure, fault_in
from pytest_setshift.agents.model.wire import Json
from pytest_setshift.core.secrets import redact
from pytest_setshift.core.turn import TurnControl

T = TypeVar("T")

_jitter = random.Random()  # The user's tests may have seeded the global one.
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
# These cost money each time.
_BILLED: _Limits = {"silence": 4, "unknown ending": 3}
# The model may have been working, and billing, all that time.
_ONCE_ANSWERED: _Limits = {**_NEVER_RETRIED, **_BILLED, "timeout": 6, "unreadable": 6}
# Until a server has given one good reply, a wrong address is likelier than bad luck.
_UNTIL_ANSWERED: _Limits = {
    **_NEVER_RETRIED,
    **_BILLED,
    "unreachable": 3,
    "timeout": 3,
    "unreadable": 3,
    "transient": 8,
}


class Server:
    """One address, as reached with one set of credentials."""

    def __init__(self, url: httpx.URL, headers: dict[str, str]) -> None:
        self.connections = _Pool(url, headers)
        self._answered = False
        self._lockout: RequestFailure | None = None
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
        """Post `body` until `read` accepts the answer, or raise the last `RequestFailure`."""
        met: Counter[FaultKind] = Counter()
        while True:
            self._await_clearance(control)
            try:
                answer = read(self.connections.post(body, timeout))
            except RequestFailure as fault:
                met[fault.kind] += 1
                fault.attempts = met.total()
                if fault.kind in ("key", "quota"):
                    self._lockout = fault
                if self._lockout or met.total() > retries or self._is_hopeless(met):
                    raise self._lockout or fault from None
                control.revoked.wait(self._wait_after(fault))
            else:
                self._answered = True
                return answer

    def _is_hopeless(self, met: Counter[FaultKind]) -> bool:
        limits = _ONCE_ANSWERED if self._answered else _UNTIL_ANSWERED
        return any(met[kind] >= limit for kind, limit in limits.items())

    def _wait_after(self, fault: RequestFailure) -> float:
        """How long this request waits. After a rate limit, all the others wait as well."""
        if fault.wait is not None and fault.wait > 0:
            seconds = min(fault.wait, _LONGEST_HINT)
        else:
            seconds = backoff(fault.attempts)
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
            raise RequestFailure(self._lockout.kind, str(self._lockout))


def backoff(attempts: int) -> float:
    """The seconds to wait where the server gives no hint. Their limit doubles from 0.5 to 20."""
    return _jitter.uniform(0.25, min(20, 2 ** min(attempts, 8) / 4))


_servers: dict[object, Server] = {}


def server_at(url: httpx.URL, headers: dict[str, str]) -> Server:
    """The process's one `Server` for this address and these credentials."""
    key = (str(url), *sorted(headers.items()))
    return _servers.get(key) or _servers.setdefault(key, Server(url, headers))


def reset() -> None:
    """Close the connections, and forget pauses, bad keys and spent quotas."""
    while _servers:
        _servers.popitem()[1].connections.close()


_CONNECT_SECONDS = 5.0
_MAX_BYTES = 32 * 2**20
_STREAM_OPENED = (".connect_tcp.complete", ".start_tls.complete")

# Loading the certificates takes as long as twenty requests, so only one thread ever does.
_tls = functools.cache(httpx.create_ssl_context)
_tls_lock = threading.Lock()


class _Connection:
    """Has one request in flight at most, and holds it to a deadline."""

    def __init__(self, url: httpx.URL, headers: httpx.Headers) -> None:
        with _tls_lock:
            certificates = _tls()
        self._url = url
        self._headers = headers.raw
        self._deadline = 0.0
        self._send: Callable[[httpx.Request], httpx.Response]
        # A client takes care of proxies and passwords. Without those, its transport alone does the
        # same for a fifth less CPU, since it keeps no cookies and no log.
        if url.userinfo or _may_be_proxied(url):
            client = httpx.Client(verify=certificates)
            self._send, self.close = functools.partial(client.send, stream=True), client.close
        else:
            transport = httpx.HTTPTransport(verify=certificates)
            self._send, self.close = transport.handle_request, transport.close

    def post(self, body: bytes, seconds: float) -> tuple[httpx.Response, bytearray]:
        self._deadline = time.monotonic() + seconds
        timeouts = {"connect": min(seconds, _CONNECT_SECONDS), "write": seconds, "read": seconds}
        # The guard of HTTP-backed domains lets exempt requests pass.
        extensions = {"timeout": timeouts, "trace": self._trace, "setshift_exempt": True}
        headers = [*self._headers, (b"content-length", b"%d" % len(body))]
        request = httpx.Request(
            "POST", self._url, headers=headers, stream=httpx.ByteStream(body), extensions=extensions
        )
        content = bytearray()
        with closing(self._send(request)) as response:
            # We ask for no compression, and a body without any is cheaper to read as it comes.
            is_compressed = "content-encoding" in response.headers
            chunks = response.iter_bytes() if is_compressed else response.stream
            assert isinstance(chunks, Iterable)
            for chunk in chunks:
                content += chunk
                if len(content) > _MAX_BYTES:
                    raise RequestFailure("unreadable", f"a reply of over {_MAX_BYTES // 2**20} MB")
        return response, content

    def _trace(self, event: str, info: dict[str, Any]) -> None:
        # httpx's read timeout starts again with every byte, and busy servers send interim
        # responses or blank lines. So each new stream is made to read against the deadline.
        if event.endswith(_STREAM_OPENED):
            stream = info["return_value"]
            stream.read = functools.partial(self._read, stream.read)

    def _read(
        self, read: Callable[[int, float], bytes], max_bytes: int, timeout: float | None = None
    ) -> bytes:
        left = self._deadline - time.monotonic()
        if left <= 0:
            raise TimeoutError
        return read(max_bytes, left)


class _Pool:
    """A connection for each request in flight: httpx's own pool slows down as it grows."""

    def __init__(self, url: httpx.URL, headers: dict[str, str]) -> None:
        self._url = url
        self._headers = httpx.Headers({"host": url.netloc.decode()} | headers)
        self._idle: list[_Connection] = []
        self._closed = False
        logging.getLogger("httpx").addFilter(_redact_record)

    def post(self, body: bytes, seconds: float) -> Json:
        """The JSON object that a successful request was answered with. Raises `RequestFailure`."""
        connection = self._take()
        try:
            response, content = connection.post(body, seconds)
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
            raise RequestFailure("unreachable", str(error) or type(error).__name__) from None
        except (httpx.TimeoutException, TimeoutError):
            raise RequestFailure("timeout", f"no whole reply within {seconds:g} s") from None
        except httpx.RequestError as error:
            raise RequestFailure("transient", f"{type(error).__name__}: {error}") from None
        finally:
            self._idle.append(connection)
            if self._closed:
                self.close()
        data = _parse(content)
        if not response.is_success:
            raise fault_in(data, response.status_code, response.headers)
        if isinstance(data, list) and data:  # Gemini's errors
            data = data[0]
        if not isinstance(data, dict):
            raise RequestFailure("unreadable", f"HTTP {response.status_code}: {data}")
        return data

    def close(self) -> None:
        self._closed = True
        idle, self._idle = self._idle, []
        for connection in idle:
            connection.close()

    def _take(self) -> _Connection:
        try:
            return self._idle.pop()
        except IndexError:
            pass
        try:
            return _Connection(self._url, self._headers)
        except (OSError, ImportError, ValueError, httpx.InvalidURL) as error:
            message = f"the environment's proxy or certificate settings are unusable: {error}"
            raise RequestFailure("setup", message) from None


def _may_be_proxied(url: httpx.URL) -> bool:
    proxies = getproxies()
    return (url.scheme in proxies or "all" in proxies) and not proxy_bypass(url.host)


def _parse(content: bytearray) -> Any:
    text = content.decode(errors="replace")
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text[:10_000]


def _redact_record(record: logging.LogRecord) -> bool:
    """httpx logs each URL, which may hold a key, and pytest prints the log of a failed test."""
    message = record.getMessage()
    if (clean := redact(message)) != message:
        record.msg, record.args = clean, ()
    return True
