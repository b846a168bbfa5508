"""What differs between versions 1 and 2 of the `mcp` package.

Its models spell their fields differently too, so make and read them by their names on the wire.
"""

from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from importlib import import_module
from typing import Any

from pydantic import BaseModel

from pytest_setshift.core.errors import missing_extra

try:
    import anyio
    import mcp
    from mcp import types
    from mcp.client.streamable_http import streamable_http_client
    from mcp.server.lowlevel import Server
except ImportError as error:
    raise missing_extra("MCP", "mcp") from error

_IS_VERSION_1 = not hasattr(mcp, "Client")
_UNSUPPORTED_VERSION = -32022

Message = dict[str, Any]
"""JSON data, as the protocol spells it."""

ProtocolError: Any = getattr(mcp, "McpError" if _IS_VERSION_1 else "MCPError")


class OwnSession(mcp.ClientSession):
    """A session that setshift opened, as opposed to one of the agent's."""


def wire(model: BaseModel) -> Message:
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)


def is_disconnection(error: Exception) -> bool:
    if isinstance(error, ProtocolError):
        # Servers use this code for errors of their own too, but not with these words.
        is_closed = error.error.code == types.CONNECTION_CLOSED
        return bool(is_closed and error.error.message.startswith("Connection closed"))
    return isinstance(error, anyio.ClosedResourceError | anyio.BrokenResourceError)


async def http_streams(stack: AsyncExitStack, url: str, **options: Any) -> Any:
    """The streams of a streamable HTTP server. The options are those of an httpx client."""
    httpx = import_module("httpx" if _IS_VERSION_1 else "httpx2")
    # A tool may be slow, and it is for the turn's own time limit to end the wait.
    client = httpx.AsyncClient(timeout=httpx.Timeout(None, connect=30), **options)
    await stack.enter_async_context(client)
    return await stack.enter_async_context(streamable_http_client(url, http_client=client))


async def open_session(stack: AsyncExitStack, streams: Any) -> mcp.ClientSession:
    session = await stack.enter_async_context(OwnSession(streams[0], streams[1]))
    try:
        await session.initialize()
    except ProtocolError as error:
        if _IS_VERSION_1 or error.error.code != _UNSUPPORTED_VERSION:
            raise
        await session.discover()  # the newest protocol has no handshake
    return session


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
) -> Server[Any]:
    """A server that validates nothing. Both functions take the request's context first."""

    async def on_list(context: Any, _: object) -> types.ListToolsResult:
        return types.ListToolsResult.model_validate({"tools": await list_tools(context)})

    async def on_call(context: Any, call: types.CallToolRequestParams) -> types.CallToolResult:
        result = await call_tool(context, call.name, call.arguments)
        return types.CallToolResult.model_validate(result)

    if not _IS_VERSION_1:
        return Server("setshift", on_list_tools=on_list, on_call_tool=on_call)
    server: Any = Server("setshift")
    old_types: Any = types

    def old_handler(handler: Callable[[Any, Any], Awaitable[Any]]) -> Any:
        async def handle(request: Any) -> Any:
            return old_types.ServerResult(await handler(server.request_context, request.params))

        return handle

    server.request_handlers[types.ListToolsRequest] = old_handler(on_list)
    server.request_handlers[types.CallToolRequest] = old_handler(on_call)
    return server  # type: ignore[no-any-return]
