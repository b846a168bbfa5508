"""One HTTP request, with a total deadline, over a connection that is kept for the next."""

import functools
import json
import logging
import threading
import time
from contextlib import closing
from typing import Any

import httpx

from pytest_setshift.agents.model.faults import Fault, fault_in
from pytest_setshift.agents.model.wire import Json
from pytest_setshift.core.secrets import redact

_CONNECT_SECONDS = 5.0
_MAX_BYTES = 32 * 2**20

# Loading the certificates takes as long as twenty requests, so only one thread ever does.
_tls = functools.cache(httpx.create_ssl_context)
_tls_lock = threading.Lock()


class Connections:
    """A client for each request in flight: httpx's own pool slows down as it grows."""

    def __init__(self, url: httpx.URL, headers: dict[str, str]) -> None:
        self._url = url
        self._headers = httpx.Headers(headers)
        self._idle: list[httpx.Client] = []
        self._closed = False
        logging.getLogger("httpx").addFilter(_redact_record)

    def post(self, body: bytes, seconds: float) -> Json:
        """The JSON object that a successful request was answered with. Raises `Fault`."""
        client = self._take()
        try:
            response, content = self._exchange(client, body, seconds)
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
            raise Fault("unreachable", str(error) or type(error).__name__) from None
        except (httpx.TimeoutException, TimeoutError):
            raise Fault("timeout", f"no whole reply within {seconds:g} s") from None
        except httpx.RequestError as error:
            raise Fault("transient", f"{type(error).__name__}: {error}") from None
        finally:
            self._idle.append(client)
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
        for client in idle:
            client.close()

    def _take(self) -> httpx.Client:
        try:
            return self._idle.pop()
        except IndexError:
            pass
        try:
            with _tls_lock:
                return httpx.Client(verify=_tls())
        except (OSError, ImportError, ValueError, httpx.InvalidURL) as error:
            message = f"the environment's proxy or certificate settings are unusable: {error}"
            raise Fault("setup", message) from None

    def _exchange(
        self, client: httpx.Client, body: bytes, seconds: float
    ) -> tuple[httpx.Response, bytearray]:
        deadline = time.monotonic() + seconds
        timeouts = {"connect": min(seconds, _CONNECT_SECONDS), "write": seconds, "read": seconds}
        # The guard of HTTP-backed domains lets exempt requests pass.
        extensions = {"timeout": timeouts, "setshift_exempt": True}
        request = httpx.Request(
            "POST", self._url, headers=self._headers, content=body, extensions=extensions
        )
        content = bytearray()
        with closing(client.send(request, stream=True)) as response:
            # A read timeout starts again with every byte, and busy servers send blank lines.
            timeouts["read"] = max(deadline - time.monotonic(), 0.001)
            for chunk in response.iter_bytes():
                content += chunk
                if time.monotonic() > deadline:
                    raise TimeoutError
                if len(content) > _MAX_BYTES:
                    raise Fault("unreadable", f"a reply of over {_MAX_BYTES // 2**20} MB")
        return response, content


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
