"""Starts or reaches MCP servers, and calls their tools."""

import asyncio
import json
import os
import re
import sys
import tempfile
from collections import Counter
from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from pytest_setshift.core.errors import InputError, PlayError
from pytest_setshift.core.text import one_line, printable
from pytest_setshift.domain.real.holding import Held
from pytest_setshift.domain.real.mcp import sdk
from pytest_setshift.domain.real.mcp.config import ServerConfig
from pytest_setshift.domain.real.tool import InvalidArguments, RealTool, ToolAnswer, text_answer

STARTING_SECONDS = 60

_WATCHDOG = Path(__file__).with_name("watchdog.py")
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_INVALID_PARAMS = -32602
_READ_STDERR = 16_000
_SHOWN_STDERR = 2_000


async def connect_all(configs: Sequence[ServerConfig], stack: AsyncExitStack) -> list[RealTool]:
    """The tools of all servers, which start side by side. Equal names get their server's prefix."""
    resolved = [config.resolved() for config in configs]
    servers = [_Server(config) for config in resolved]
    stack.push_async_callback(_close_all, servers)
    listed = [(server.name, tool) for server in servers for tool in await server.tools()]
    uses = Counter(tool.name for _, tool in listed)
    return [tool if uses[tool.name] == 1 else _prefixed(tool, name) for name, tool in listed]


async def _close_all(servers: Sequence["_Server"]) -> None:
    await asyncio.gather(*(server.close() for server in servers))


def _prefixed(tool: RealTool, server: str) -> RealTool:
    prefix = re.sub(r"[^A-Za-z0-9_-]", "_", server)
    return replace(tool, name=f"{prefix}_{tool.name}")


class _Server:
    """One connection, which all conversations share. Making it starts the server."""

    def __init__(self, config: ServerConfig) -> None:
        self.name = config.name
        self._config = config
        self._title = f"{config.file}: the server {one_line(config.name)!r}"
        self._stderr = tempfile.TemporaryFile("a+b")  # noqa: SIM115
        self._status: int | None = None
        self._held = Held(self._open)

    async def tools(self) -> list[RealTool]:
        try:
            return await asyncio.wait_for(self._held.opened(), STARTING_SECONDS)
        except TimeoutError:
            raise self._error(f"it did not answer within {STARTING_SECONDS} seconds") from None
        except Exception as error:
            raise self._error(one_line(str(error) or type(error).__name__)) from None

    async def close(self) -> None:
        await self._held.close()
        self._stderr.close()

    async def _open(self, stack: AsyncExitStack) -> list[RealTool]:
        session = await sdk.open_session(stack, await self._streams(stack))
        listed = {tool["name"]: tool for tool in await sdk.list_tools(session)}
        return [self._real_tool(session, tool) for tool in listed.values()]

    async def _streams(self, stack: AsyncExitStack) -> Any:
        from mcp.client.sse import sse_client
        from mcp.client.stdio import StdioServerParameters, stdio_client

        config = self._config
        if config.transport == "http":
            return await sdk.http_streams(
                stack,
                config.url,
                headers=config.headers,
                follow_redirects=True,
                # A proxy from the environment could not reach our loopback.
                trust_env=urlsplit(config.url).hostname not in _LOOPBACK,
                event_hooks={"response": [self._note_status]},
            )
        if config.transport == "sse":
            return await stack.enter_async_context(sse_client(config.url, dict(config.headers)))
        command = [config.command, *config.args]
        if os.name == "posix":  # on Windows, the SDK's job object does the watchdog's work
            command = [sys.executable, "-I", "-S", str(_WATCHDOG), str(os.getpid()), *command]
        parameters = StdioServerParameters(
            command=command[0], args=command[1:], env=dict(config.env), cwd=config.cwd
        )
        stderr: Any = self._stderr
        return await stack.enter_async_context(stdio_client(parameters, stderr))

    async def _note_status(self, response: Any) -> None:
        if response.request.method == "POST" and response.is_error:
            self._status = response.status_code

    def _real_tool(self, session: Any, listed: sdk.Message) -> RealTool:
        async def invoke(arguments: dict[str, Any]) -> ToolAnswer:
            try:
                result = await self._held.while_open(session.call_tool(listed["name"], arguments))
            except Exception as error:
                if self._held.has_ended or sdk.is_disconnection(error):
                    raise PlayError(self._lost()) from None
                if isinstance(error, sdk.ProtocolError) and error.error.code == _INVALID_PARAMS:
                    raise InvalidArguments(error.error.message) from None
                raise
            message = sdk.wire(result)
            return text_answer(_texts(message), failed=message.get("isError", False))

        description, schema = listed.get("description", ""), listed["inputSchema"]
        return RealTool(listed["name"], description, schema, None, invoke)

    def _lost(self) -> str:
        if self._config.transport == "stdio" and not self._stderr.closed:
            return f"{self._title} has ended. {self._end_of_stderr()}"
        return f"{self._title} is no longer connected."

    def _error(self, cause: str) -> InputError:
        if self._config.transport == "stdio":
            return InputError(f"{self._title} did not start: {cause}. {self._end_of_stderr()}")
        if self._status in (401, 403):
            cause = f"it answered {self._status}, so check its `headers`"
        elif self._status:
            cause = f"it answered {self._status}"
        return InputError(f"{self._title} at {one_line(self._config.url)} cannot be used: {cause}.")

    def _end_of_stderr(self) -> str:
        self._stderr.seek(max(0, self._stderr.seek(0, os.SEEK_END) - _READ_STDERR))
        # Masked before it is cut, so that no half of a key is left.
        text = printable(self._stderr.read().decode(errors="replace").replace("\r\n", "\n"))
        tail = text.strip()[-_SHOWN_STDERR:]
        return f"The end of its stderr:\n{tail}" if tail else "Its stderr is empty."


def _texts(result: sdk.Message) -> list[str]:
    """A result's content as text. An image or a sound is only named."""
    texts = []
    for block in result["content"]:
        inner = block.get("resource", block)
        texts.append(inner.get("text", inner.get("uri", f"[{block['type']}]")))
    if not texts and "structuredContent" in result:
        return [json.dumps(result["structuredContent"], ensure_ascii=False)]
    return texts
