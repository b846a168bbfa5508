"""Answers the requests that an agent makes to its tools' addresses through httpx or urllib3.

Each library is wrapped at the last place where a request is still whole. A request for a tool
becomes a call in the running turn, and the call's record becomes the library's own kind of
response. httpx2 has the interface of httpx, and urllib3 lies under requests.
"""

import copy
import functools
import io
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from http.client import responses
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qs, urlsplit

from pytest_setshift.core.arguments import Arguments, read_arguments
from pytest_setshift.core.records import HttpResponse
from pytest_setshift.core.seeds import digest
from pytest_setshift.core.text import one_line
from pytest_setshift.domain.environment import HttpArguments
from pytest_setshift.domain.interception.guard import (
    Refusal,
    ToolRequest,
    already_checked,
    decide,
    wrap_once,
)
from pytest_setshift.domain.schemas import Shape

if TYPE_CHECKING:
    from urllib3 import HTTPConnectionPool, HTTPResponse

_FORM = "application/x-www-form-urlencoded"
_TOO_LATE = HttpResponse(429, {"error": "This turn is over. The call was not run; make no more."})


@dataclass(frozen=True)
class _EncodedResponse:
    """A response, as a client library takes it."""

    status: int
    headers: dict[str, str]
    body: bytes


def wrap_clients() -> None:
    """Wrap those of the libraries that are installed."""
    for httpx in map(import_module, filter(find_spec, ["httpx", "httpx2"])):
        sync_transport, async_transport = httpx.HTTPTransport, httpx.AsyncHTTPTransport
        wrap_once(sync_transport, "handle_request", functools.partial(_wrap_httpx, httpx))
        wrap_once(
            async_transport, "handle_async_request", functools.partial(_wrap_async_httpx, httpx)
        )
    if find_spec("urllib3"):
        wrap_once(import_module("urllib3").HTTPConnectionPool, "urlopen", _wrap_urllib3)


def _call_tool(
    request: ToolRequest, headers: Mapping[str, str], body: bytes
) -> _EncodedResponse | None:
    """The response, or None for a timeout. The names of `headers` are in lower case."""
    content_type = headers.get("content-type", "").lower()
    read = read_arguments(_arguments(request, content_type, body))
    arguments = HttpArguments(read.value, read.problem, headers, digest(request.url, body.hex()))
    call = request.control.call(request.tool.name, arguments)
    if call is None:
        return _encoded(_TOO_LATE)
    assert call.response is not None, "a DomainEnvironment records the response to a request"
    return _encoded(call.response)


def _arguments(request: ToolRequest, content_type: str, body: bytes) -> dict[str, Any] | Arguments:
    """The arguments that the tool declares. The rest is left out, since it may hold API keys."""
    shape = Shape.of(request.tool.parameters or {})
    texts = parse_qs(urlsplit(request.url).query, keep_blank_values=True)
    data: Any = None
    if content_type.startswith(_FORM):
        texts |= parse_qs(body.decode(errors="replace"), keep_blank_values=True)
    elif body:
        try:
            data = json.loads(body)
        except (ValueError, RecursionError):
            if "json" in content_type:
                return Arguments.unusable("", "the body is not valid JSON")
    fields = shape.properties
    sent = {key: _typed(texts[key], fields[key]) for key in texts if key in fields}
    if isinstance(data, dict):
        sent |= {key: _declared(data[key], fields[key]) for key in data if key in fields}
    for key, text in request.in_path.items():
        sent[key] = _typed([text], fields[key]) if key in fields else text
    lacking = [key for key in shape.root.get("required", []) if key not in sent]
    dropped = [
        key for key in (*texts, *(data if isinstance(data, dict) else ())) if key not in sent
    ]
    if lacking and dropped:  # This is likely a slip in the domain, which the record would hide.
        problem = f"{lacking[0]!r} is missing, and `parameters` has no {', '.join(dropped)}"
        return Arguments.unusable(json.dumps(sent), one_line(problem))
    return sent


def _typed(texts: list[str], shape: Shape) -> Any:
    """The value that a query, a form or a path spells. Text that does not fit stays text."""
    types, text = shape.types, texts[-1]
    if "array" in types and (len(texts) > 1 or "string" not in types):
        return [_typed([each], shape.items) for each in texts]
    if not types or "string" in types:
        return text
    if "boolean" in types and text.lower() in ("true", "false", "1", "0"):
        return text.lower() in ("true", "1")
    if "null" in types and not text:
        return None
    try:
        return _declared(json.loads(text), shape)
    except (ValueError, RecursionError):
        return text


def _declared(value: Any, shape: Shape, levels: int = 32) -> Any:
    """Data without the keys that its schema leaves out, wherever that lists any."""
    if levels and isinstance(value, list):
        items = shape.items
        return [_declared(item, items, levels - 1) for item in value]
    if levels and isinstance(value, dict) and (fields := shape.properties):
        return {k: _declared(v, fields[k], levels - 1) for k, v in value.items() if k in fields}
    return value


def _encoded(response: HttpResponse) -> _EncodedResponse | None:
    if response.status is None:
        return None
    is_text = response.body is None or isinstance(response.body, str)
    content = response.text.encode()
    headers = {
        "content-type": "text/plain; charset=utf-8" if is_text else "application/json",
        **{name.lower(): value for name, value in response.headers.items()},
        "content-length": str(len(content)),
    }
    return _EncodedResponse(response.status, headers, content)


def _wrap_httpx(httpx: Any, send: Callable[..., Any]) -> Callable[..., Any]:
    def handle_request(transport: Any, request: Any) -> Any:
        decision = _decide_for_httpx(request)
        if isinstance(decision, ToolRequest):
            encoded = _call_tool(decision, request.headers, request.read())
            return _httpx_response(httpx, request, encoded)
        if decision is None:
            with already_checked():
                return send(transport, request)
        return send(transport, _traced(request, _tripwire(decision)))

    return handle_request


def _wrap_async_httpx(httpx: Any, send: Callable[..., Any]) -> Callable[..., Any]:
    async def handle_async_request(transport: Any, request: Any) -> Any:
        decision = _decide_for_httpx(request)
        if isinstance(decision, ToolRequest):
            encoded = _call_tool(decision, request.headers, await request.aread())
            return _httpx_response(httpx, request, encoded)
        if decision is None:
            with already_checked():
                return await send(transport, request)
        trip = _tripwire(decision)

        async def trace(event: str, info: object) -> None:
            trip(event, info)

        return await send(transport, _traced(request, trace))

    return handle_async_request


def _decide_for_httpx(request: Any) -> ToolRequest | Refusal | None:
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
        if not tripped:  # Later events are the connection's cleanup.
            tripped = True
            refuse()

    return trace


def _traced(request: Any, trace: Callable[..., Any]) -> Any:
    # The request is copied, since a redirect would inherit its extensions.
    traced = copy.copy(request)
    traced.stream, traced.extensions = request.stream, {**request.extensions, "trace": trace}
    return traced


def _httpx_response(httpx: Any, request: Any, encoded: _EncodedResponse | None) -> Any:
    if encoded is None:
        raise httpx.ReadTimeout("The read operation timed out", request=request)
    # The body is a stream, as from the network. Otherwise `iter_raw` and `elapsed` would not work.
    return httpx.Response(
        encoded.status, headers=encoded.headers, stream=httpx.ByteStream(encoded.body)
    )


def _wrap_urllib3(send: Callable[..., Any]) -> Callable[..., Any]:
    def urlopen(pool: "HTTPConnectionPool", method: str, url: str, *args: Any, **keys: Any) -> Any:
        host = f"[{pool.host}]" if ":" in pool.host else pool.host
        # Through a plain proxy, the pool is the proxy's and the URL is whole.
        whole = f"{pool.scheme}://{host}:{pool.port or ''}{url}" if url.startswith("/") else url
        decision = decide(method, whole)
        if isinstance(decision, ToolRequest):
            given = dict(zip(("body", "headers", "retries"), args, strict=False)) | keys
            return _urllib3_response(decision, pool, method, url, given)
        if decision:
            decision()
        with already_checked():
            return send(pool, method, url, *args, **keys)

    return urlopen


def _urllib3_response(
    request: ToolRequest, pool: "HTTPConnectionPool", method: str, url: str, given: dict[str, Any]
) -> "HTTPResponse":
    """Make the attempts that the client's `Retry` asks for, each a call, without the waits."""
    from urllib3 import HTTPResponse, Retry
    from urllib3.exceptions import MaxRetryError, ReadTimeoutError

    retries = Retry.from_int(given.get("retries"), default=pool.retries)
    headers = {
        _header_text(k).lower(): _header_text(v) for k, v in (given.get("headers") or {}).items()
    }
    body = _body_bytes(given.get("body"))
    while True:
        encoded = _call_tool(request, headers, body)
        if encoded is None:
            timeout = ReadTimeoutError(pool, url, "Read timed out.")
            retries = retries.increment(method, url, error=timeout, _pool=pool)
            continue
        response = HTTPResponse(
            io.BytesIO(encoded.body),
            encoded.headers,
            encoded.status,
            version=11,
            reason=responses.get(encoded.status),
            preload_content=given.get("preload_content", True),
            retries=retries,
            request_method=method,
        )
        if not retries.is_retry(method, encoded.status, "retry-after" in encoded.headers):
            return response
        try:
            retries = retries.increment(method, url, response=response, _pool=pool)
        except MaxRetryError:
            if retries.raise_on_status:
                raise
            return response


def _body_bytes(body: Any) -> bytes:
    if hasattr(body, "read"):
        body = body.read()
    chunks = [body] if isinstance(body, str | bytes | bytearray | memoryview) else body or []
    return b"".join(chunk.encode() if isinstance(chunk, str) else chunk for chunk in chunks)


def _header_text(value: str | bytes) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else value
