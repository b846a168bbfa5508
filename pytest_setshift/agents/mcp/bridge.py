"""Offers a conversation's tools on stdin and stdout, to MCP clients that cannot speak HTTP."""

import argparse
import asyncio
import os
import sys
from collections.abc import Sequence
from contextlib import AsyncExitStack
from importlib import import_module
from typing import Any

from pytest_setshift.core.errors import missing_extra
from pytest_setshift.core.text import one_line


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="setshift mcp-bridge", description=__doc__)
    parser.add_argument(
        "url", nargs="?", default=os.environ.get("SETSHIFT_MCP_URL"), help="or $SETSHIFT_MCP_URL"
    )
    url = parser.parse_args(argv).url
    if not url:
        parser.error("give the URL, or pass SETSHIFT_MCP_URL on to this process.")
    try:
        import_module("mcp")
    except ImportError:
        print(missing_extra("The MCP bridge", "mcp"), file=sys.stderr)
        return 2
    try:
        asyncio.run(_forward(url))
    except Exception as error:
        cause: BaseException = error
        while isinstance(cause, BaseExceptionGroup):
            cause = cause.exceptions[0]
        print(
            f"{parser.prog}: no tools are served at {one_line(url)} ({one_line(str(cause))}). "
            "An address lasts only as long as its conversation.",
            file=sys.stderr,
        )
        return 1
    return 0


async def _forward(url: str) -> None:
    """Pass every request on to the server at `url`, until stdin ends."""
    from mcp.server.lowlevel import NotificationOptions
    from mcp.server.stdio import stdio_server

    from pytest_setshift.domain.real.mcp import sdk

    in_order = asyncio.Lock()

    async def list_tools(_: Any) -> list[dict[str, Any]]:
        known[:] = await sdk.list_tools(session)
        return list(known)

    async def call_tool(context: Any, name: str, arguments: Any) -> dict[str, Any]:
        async with in_order:
            result = sdk.wire(await session.call_tool(name, arguments))
            # The server over HTTP keeps no connection on which it could announce a change.
            before = list(known)
            if await list_tools(context) != before:
                await context.session.send_tool_list_changed()
        return result

    async with AsyncExitStack() as stack:
        # A proxy from the environment could not reach our loopback.
        streams = await sdk.http_streams(stack, url, trust_env=False)
        session, instructions = await sdk.open_session(stack, streams)
        known = await sdk.list_tools(session)
        server = sdk.make_server(list_tools, call_tool, instructions)
        options = server.create_initialization_options(NotificationOptions(tools_changed=True))
        incoming, outgoing = await stack.enter_async_context(stdio_server())
        await server.run(incoming, outgoing, options)


if __name__ == "__main__":
    sys.exit(main())
