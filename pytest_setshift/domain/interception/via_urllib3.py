"""Puts the interceptor into urllib3, which lies under requests and all of its adapters."""

import io
from collections.abc import Callable
from http.client import responses
from typing import Any

from urllib3 import HTTPConnectionPool, HTTPResponse, Retry
from urllib3.exceptions import MaxRetryError, ReadTimeoutError

from pytest_setshift.domain.interception.interceptor import decide
from pytest_setshift.domain.interception.standing import already_checked
from pytest_setshift.domain.interception.tool_call import ToolCall
from pytest_setshift.domain.interception.wrapping import wrap_once


def install() -> None:
    wrap_once(HTTPConnectionPool, "urlopen", _wrap)


def _wrap(send: Callable[..., Any]) -> Callable[..., Any]:
    def urlopen(pool: HTTPConnectionPool, method: str, url: str, *args: Any, **keys: Any) -> Any:
        host = f"[{pool.host}]" if ":" in pool.host else pool.host
        # Through a plain proxy, the pool is the proxy's and the URL is whole.
        whole = f"{pool.scheme}://{host}:{pool.port or ''}{url}" if url.startswith("/") else url
        verdict = decide(method, whole)
        if isinstance(verdict, ToolCall):
            given = dict(zip(("body", "headers", "retries"), args, strict=False)) | keys
            return _answer(verdict, pool, method, url, given)
        if verdict:
            verdict()
        with already_checked():
            return send(pool, method, url, *args, **keys)

    return urlopen


def _answer(
    call: ToolCall, pool: HTTPConnectionPool, method: str, url: str, given: dict[str, Any]
) -> HTTPResponse:
    """Make the attempts that the client's `Retry` asks for, each a call, without the waits."""
    retries = Retry.from_int(given.get("retries"), default=pool.retries)
    headers = {_text(k).lower(): _text(v) for k, v in (given.get("headers") or {}).items()}
    body = _read(given.get("body"))
    while True:
        reply = call.run(headers, body)
        if reply is None:
            timeout = ReadTimeoutError(pool, url, "Read timed out.")
            retries = retries.increment(method, url, error=timeout, _pool=pool)
            continue
        response = HTTPResponse(
            io.BytesIO(reply.body),
            reply.headers,
            reply.status,
            version=11,
            reason=responses.get(reply.status),
            preload_content=given.get("preload_content", True),
            retries=retries,
            request_method=method,
        )
        if not retries.is_retry(method, reply.status, "retry-after" in reply.headers):
            return response
        try:
            retries = retries.increment(method, url, response=response, _pool=pool)
        except MaxRetryError:
            if retries.raise_on_status:
                raise
            return response


def _read(body: Any) -> bytes:
    if hasattr(body, "read"):
        body = body.read()
    chunks = [body] if isinstance(body, str | bytes | bytearray | memoryview) else body or []
    return b"".join(chunk.encode() if isinstance(chunk, str) else chunk for chunk in chunks)


def _text(value: str | bytes) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else value
