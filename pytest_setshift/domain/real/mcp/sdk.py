"""What differs between versions 1 and 2 of the `mcp` package.

Its models spell their fields differently too, so make and read them by their names on the wire.
"""

from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from importlib import import_module
from typing import Any

from pydantic import BaseModel

from pytest_setshift.core.errors import missing_extra
from pytest_setshift.domain.real.mcp.config import ServerConfig
from pytest_setshift.domain.real.mcp.results import Message

try:
    import anyio
    import mcp
    from mcp import types
    from mcp.client.sse import sse_client
    from mcp.client.streamable_http import streamable_http_client
    from mcp.server.lowlevel import Server
except ImportError as error:
    raise missing_extra("MCP", "mcp") from error

_IS_VERSION_1 = not hasattr(mcp, "Client")
_UNSUPPORTED_VERSION = -32022
# The package's own words for a lost connection. Servers use the same code for errors of theirs.
_LOST_CONNECTION = ("Connection closed", "SSE stream", "HTTP request failed")

ProtocolError: Any = getattr(mcp, "McpError" if _IS_VERSION_1 else "MCPError")
CLOSED_STREAM = (anyio.ClosedResourceError, anyio.BrokenResourceError)


class OwnSession(mcp.ClientSession):
    """A session that setshift opened, as opposed to one of the agent's."""


def wire(model: BaseModel) -> Message:
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)


def is_disconnection(error: Exception) -> bool:
    if isinstance(error, ProtocolError):
        is_closed = error.error.code == types.CONNECTION_CLOSED
        return bool(is_closed and error.error.message.startswith(_LOST_CONNECTION))
    return isinstance(error, CLOSED_STREAM)


def is_invalid_params(error: Exception) -> bool:
    return isinstance(error, ProtocolError) and error.error.code == types.INVALID_PARAMS


def request_answered_by(received: Any) -> str:
    """The id of the request that a message from a stream replies to, or "" if it is no reply."""
    message = received.message.root if _IS_VERSION_1 else received.message
    return "" if hasattr(message, "method") else str(message.id)


def stream_pair() -> tuple[Any, Any]:
    """The sending and the receiving end of a stream that a session can read."""
    return anyio.create_memory_object_stream(0)


async def stdio_streams(
    stack: AsyncExitStack, command: list[str], config: ServerConfig, stderr: Any
) -> Any:
    parameters = mcp.StdioServerParameters(
        command=command[0], args=command[1:], env=dict(config.env), cwd=config.cwd
    )
    return await stack.enter_async_context(mcp.stdio_client(parameters, stderr))


async def http_streams(stack: AsyncExitStack, url: str, **options: Any) -> Any:
    """The streams of a streamable HTTP server. The options are those of an httpx client."""
    client = await stack.enter_async_context(_http_client(options))
    return await stack.enter_async_context(streamable_http_client(url, http_client=client))


async def sse_streams(stack: AsyncExitStack, url: str, **options: Any) -> Any:
    """The streams of a server on SSE. The options are those of an httpx client."""
    client = sse_client(url, httpx_client_factory=lambda *_, **__: _http_client(options))
    return await stack.enter_async_context(client)


def _http_client(options: dict[str, Any]) -> Any:
    httpx = import_module("httpx" if _IS_VERSION_1 else "httpx2")
    # A tool may be slow, and it is for the turn's own time limit to end the wait.
    return httpx.AsyncClient(timeout=httpx.Timeout(None, connect=30), **options)


async def open_session(stack: AsyncExitStack, streams: Any) -> tuple[OwnSession, str | None]:
    """A session that is ready for calls, and the server's instructions."""
    session = await stack.enter_async_context(OwnSession(streams[0], streams[1]))
    try:
        return session, (await session.initialize()).instructions
    except ProtocolError as error:
        if _IS_VERSION_1 or error.error.code != _UNSUPPORTED_VERSION:
            raise
    return session, (await session.discover()).instructions  # The newest has no handshake.


async def list_tools(session: mcp.ClientSession) -> list[Message]:
    """The tools on all pages."""
    try:
        page = wire(await session.list_tools())
    except ProtocolError as error:
        if error.error.code != types.METHOD_NOT_FOUND:
            raise
        return []  # the server offers only prompts or resources
    tools: list[Message] = page["tools"]
    seen = set()
    while (cursor := page.get("nextCursor")) and cursor not in seen:
        seen.add(cursor)
        page = wire(await session.list_tools(params=types.PaginatedRequestParams(cursor=cursor)))
        tools += page["tools"]
    return tools


def make_server(
    list_tools: Callable[[Any], Awaitable[list[Message]]],
    call_tool: Callable[[Any, str, Message | None], Awaitable[Message]],
    instructions: str | None,
) -> Server[Any]:
    """A server that validates nothing. Both functions take the request's context first."""

    async def on_list(context: Any, _: object) -> types.ListToolsResult:
        return types.ListToolsResult.model_validate({"tools": await list_tools(context)})

    async def on_call(context: Any, call: types.CallToolRequestParams) -> types.CallToolResult:
        result = await call_tool(context, call.name, call.arguments)
        return types.CallToolResult.model_validate(result)

    if not _IS_VERSION_1:
        return Server(
            "setshift", instructions=instructions, on_list_tools=on_list, on_call_tool=on_call
        )
    server: Any = Server("setshift", instructions=instructions)
    old_types: Any = types

    def old_handler(handler: Callable[[Any, Any], Awaitable[Any]]) -> Any:
        async def handle(request: Any) -> Any:
            return old_types.ServerResult(await handler(server.request_context, request.params))

        return handle

    server.request_handlers[types.ListToolsRequest] = old_handler(on_list)
    server.request_handlers[types.CallToolRequest] = old_handler(on_call)
    return server  # type: ignore[no-any-return]
