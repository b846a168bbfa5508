"""Offers a conversation's tools on stdin and stdout, to MCP clients that cannot speak HTTP."""

import argparse
import asyncio
import os
import sys
from collections.abc import Sequence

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
        asyncio.run(_bridge(url))
    except ImportError:
        print(missing_extra("The MCP bridge", "mcp"), file=sys.stderr)
        return 2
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


async def _bridge(url: str) -> None:
    import httpx2
    from mcp import Client, types
    from mcp.client.streamable_http import streamable_http_client
    from mcp.server.lowlevel import Server
    from mcp.server.stdio import stdio_server

    in_order = asyncio.Lock()

    async def list_tools(*_: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=tools)

    async def call_tool(_: object, call: types.CallToolRequestParams) -> types.CallToolResult:
        async with in_order:
            result = await client.call_tool(call.name, call.arguments)
        return types.CallToolResult(content=result.content, is_error=result.is_error)

    server = Server("setshift", on_list_tools=list_tools, on_call_tool=call_tool)
    async with (
        # A proxy from the environment could not reach our loopback.
        httpx2.AsyncClient(trust_env=False, timeout=60) as http,
        Client(streamable_http_client(url, http_client=http)) as client,
    ):
        tools = (await client.list_tools()).tools
        async with stdio_server() as (incoming, outgoing):
            await server.run(incoming, outgoing, server.create_initialization_options())


if __name__ == "__main__":
    sys.exit(main())
