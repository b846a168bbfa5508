"""One HTTP request, with a total deadline, over a connection that is kept for the next."""

import functools
import json
import logging
import threading
import time
from collections.abc import Callable
from contextlib import closing
from typing import Any

import httpx

from pytest_setshift.agents.model.faults import Fault, fault_in
from pytest_setshift.agents.model.wire import Json
from pytest_setshift.core.secrets import redact

_CONNECT_SECONDS = 5.0
_MAX_BYTES = 32 * 2**20
_STREAM_OPENED = (".connect_tcp.complete", ".start_tls.complete")

# Loading the certificates takes as long as twenty requests, so only one thread ever does.
_tls = functools.cache(httpx.create_ssl_context)
_tls_lock = threading.Lock()


class _Connection:
    """A client that has one request in flight at most, and holds it to a deadline."""

    def __init__(self) -> None:
        with _tls_lock:
            self._client = httpx.Client(verify=_tls())
        self._deadline = 0.0

    def post(
        self, url: httpx.URL, headers: httpx.Headers, body: bytes, seconds: float
    ) -> tuple[httpx.Response, bytearray]:
        self._deadline = time.monotonic() + seconds
        timeouts = {"connect": min(seconds, _CONNECT_SECONDS), "write": seconds, "read": seconds}
        # The guard of HTTP-backed domains lets exempt requests pass.
        extensions = {"timeout": timeouts, "trace": self._trace, "setshift_exempt": True}
        request = httpx.Request("POST", url, headers=headers, content=body, extensions=extensions)
        content = bytearray()
        with closing(self._client.send(request, stream=True)) as response:
            for chunk in response.iter_bytes():
                content += chunk
                if len(content) > _MAX_BYTES:
                    raise Fault("unreadable", f"a reply of over {_MAX_BYTES // 2**20} MB")
        return response, content

    def close(self) -> None:
        self._client.close()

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


class Connections:
    """A client for each request in flight: httpx's own pool slows down as it grows."""

    def __init__(self, url: httpx.URL, headers: dict[str, str]) -> None:
        self._url = url
        self._headers = httpx.Headers(headers)
        self._idle: list[_Connection] = []
        self._closed = False
        logging.getLogger("httpx").addFilter(_redact_record)

    def post(self, body: bytes, seconds: float) -> Json:
        """The JSON object that a successful request was answered with. Raises `Fault`."""
        connection = self._take()
        try:
            response, content = connection.post(self._url, self._headers, body, seconds)
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
            raise Fault("unreachable", str(error) or type(error).__name__) from None
        except (httpx.TimeoutException, TimeoutError):
            raise Fault("timeout", f"no whole reply within {seconds:g} s") from None
        except httpx.RequestError as error:
            raise Fault("transient", f"{type(error).__name__}: {error}") from None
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
            raise Fault("unreadable", f"HTTP {response.status_code}: {data}")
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
            return _Connection()
        except (OSError, ImportError, ValueError, httpx.InvalidURL) as error:
            message = f"the environment's proxy or certificate settings are unusable: {error}"
            raise Fault("setup", message) from None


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
