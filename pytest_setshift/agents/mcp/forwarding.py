"""A server on stdin and stdout that passes every request on to one over HTTP."""

import asyncio
from contextlib import AsyncExitStack
from typing import Any

from mcp.server.lowlevel import NotificationOptions
from mcp.server.stdio import stdio_server

from pytest_setshift.domain.real.mcp import sdk


async def forward(url: str) -> None:
    in_order = asyncio.Lock()

    async def list_tools(_: Any) -> list[sdk.Message]:
        known[:] = await sdk.list_tools(session)
        return list(known)

    async def call_tool(context: Any, name: str, arguments: sdk.Message | None) -> sdk.Message:
        async with in_order:
            result = sdk.wire(await session.call_tool(name, arguments))
            # The server over HTTP keeps no connection on which it could announce a change.
            before = list(known)
            if await list_tools(context) != before:
                await context.session.send_tool_list_changed()
        return result

    server = sdk.make_server(list_tools, call_tool)
    options = server.create_initialization_options(NotificationOptions(tools_changed=True))
    async with AsyncExitStack() as stack:
        # A proxy from the environment could not reach our loopback.
        session = await sdk.open_session(stack, await sdk.http_streams(stack, url, trust_env=False))
        known = await sdk.list_tools(session)
        incoming, outgoing = await stack.enter_async_context(stdio_server())
        await server.run(incoming, outgoing, options)
