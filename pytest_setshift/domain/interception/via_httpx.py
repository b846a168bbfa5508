"""Puts the interceptor into httpx, and into httpx2, which has the same interface."""

import copy
import functools
from collections.abc import Callable
from typing import Any

from pytest_setshift.domain.interception.interceptor import Refusal, decide
from pytest_setshift.domain.interception.standing import already_checked
from pytest_setshift.domain.interception.tool_call import Reply, ToolCall
from pytest_setshift.domain.interception.wrapping import wrap_once


def install(httpx: Any) -> None:
    wrap_once(httpx.HTTPTransport, "handle_request", functools.partial(_sync, httpx))
    wrap_once(httpx.AsyncHTTPTransport, "handle_async_request", functools.partial(_async, httpx))


def _sync(httpx: Any, send: Callable[..., Any]) -> Callable[..., Any]:
    def handle_request(transport: Any, request: Any) -> Any:
        verdict = _decide(request)
        if isinstance(verdict, ToolCall):
            reply = verdict.run(request.headers, request.read())
            return _response(httpx, request, reply)
        if verdict is None:
            with already_checked():
                return send(transport, request)
        return send(transport, _traced(request, _tripwire(verdict)))

    return handle_request


def _async(httpx: Any, send: Callable[..., Any]) -> Callable[..., Any]:
    async def handle_async_request(transport: Any, request: Any) -> Any:
        verdict = _decide(request)
        if isinstance(verdict, ToolCall):
            reply = verdict.run(request.headers, await request.aread())
            return _response(httpx, request, reply)
        if verdict is None:
            with already_checked():
                return await send(transport, request)
        trip = _tripwire(verdict)

        async def trace(event: str, info: object) -> None:
            trip(event, info)

        return await send(transport, _traced(request, trace))

    return handle_async_request


def _decide(request: Any) -> ToolCall | Refusal | None:
    if request.extensions.get("setshift_exempt"):
        return None
    return decide(request.method, str(request.url))


def _tripwire(refuse: Refusal) -> Callable[[str, object], None]:
    """A `trace` callback, which httpcore calls before it connects or sends anything.

    Refusing only there lets the user's own respx mocks, which lie in between, answer first.
    """
    tripped = False

    def trace(event: str, info: object) -> None:
        nonlocal tripped
        if not tripped:  # later events are the connection's cleanup
            tripped = True
            refuse()

    return trace


def _traced(request: Any, trace: Callable[..., Any]) -> Any:
    # A copy, since a redirect inherits the extensions.
    traced = copy.copy(request)
    traced.stream, traced.extensions = request.stream, {**request.extensions, "trace": trace}
    return traced


def _response(httpx: Any, request: Any, reply: Reply | None) -> Any:
    if reply is None:
        raise httpx.ReadTimeout("The read operation timed out", request=request)
    # A stream, as from the network: with `content`, `iter_raw` and `elapsed` would not work.
    return httpx.Response(reply.status, headers=reply.headers, stream=httpx.ByteStream(reply.body))
