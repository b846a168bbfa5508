"""Serves each conversation's tools at an address of its own, on loopback.

Where the tools come from an mcp.json, this is a proxy, and the agent should notice no difference.
It gets the servers' instructions, each tool as its server lists it, and each true answer just as
the server sent it. An answer that a fake or a change has made is built from its value alone.
"""

import asyncio
import secrets
import socket
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from pytest_setshift.core.errors import TurnOver, missing_extra
from pytest_setshift.core.records import Call
from pytest_setshift.core.turn import NOT_RUN, Turn, control_of
from pytest_setshift.domain.environment import DomainEnvironment
from pytest_setshift.domain.interception import allow_server, connections_allowed
from pytest_setshift.domain.real.mcp.results import Message, result_of, text_of, text_result
from pytest_setshift.domain.real.tool import json_data

try:
    import uvicorn
    from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
    from mcp.server.transport_security import TransportSecuritySettings
    from starlette.responses import PlainTextResponse
    from starlette.types import Receive, Scope, Send

    from pytest_setshift.domain.real.mcp import sdk
    from pytest_setshift.domain.real.mcp.client import McpTool, Reply, server_replies
except ImportError as error:
    raise missing_extra("Serving tools over MCP", "mcp") from error

_SERVED = "setshift.served"
_NO_TURN = "No turn is running, so the call was not run. Make no more."
_LISTED = ("title", "annotations", "outputSchema", "icons", "_meta")
_SENT = ("content", "structuredContent", "isError", "_meta")


def mcp_url(turn: Turn) -> str:
    """The address at which the turn's tools are served, over MCP's streamable HTTP.

    Call it in every turn. The address stays the same until the conversation ends or forks.
    """
    return _host.serve(turn)


@dataclass(frozen=True)
class _Served:
    """What stands behind one address."""

    turn: Turn
    proxied: Mapping[str, McpTool]
    """The tools that come from MCP servers, by name."""
    listings: Mapping[str, Message]
    """What is listed of each of those, beyond its name, description and parameters."""

    @property
    def instructions(self) -> str | None:
        texts = dict.fromkeys(tool.instructions for tool in self.proxied.values())
        return "\n\n".join(filter(None, texts)) or None


class _Host:
    """One server for the whole process, which starts on first use."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._port: int | None = None
        self._paths: dict[object, str] = {}
        self._served: dict[str, _Served] = {}

    def serve(self, turn: Turn) -> str:
        control = control_of(turn)
        conversation = control.environment
        if control.revoked.is_set():  # Reading the tools of a finished run would start them again.
            raise TurnOver("this turn has ended")
        served = _served(turn)
        with self._lock:
            if control.revoked.is_set():
                raise TurnOver("this turn has ended")
            self._port = self._port or self._start()
            is_new = conversation not in self._paths
            path = self._paths.setdefault(conversation, f"/{secrets.token_hex(16)}/mcp")
            self._served[path] = served
        if is_new:
            control.memory.on_discard(lambda: self._close(conversation))
        return f"http://127.0.0.1:{self._port}{path}"

    def _close(self, conversation: object) -> None:
        with self._lock:
            del self._served[self._paths.pop(conversation)]

    def _start(self) -> int:
        # It listens from here on, so a client that comes before the thread is up just waits.
        listener = socket.create_server(("127.0.0.1", 0))
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        port: int = listener.getsockname()[1]
        hosts = [f"127.0.0.1:{port}", f"localhost:{port}"]
        security = TransportSecuritySettings(
            allowed_hosts=hosts, allowed_origins=[f"http://{host}" for host in hosts]
        )

        async def route(scope: Scope, receive: Receive, send: Send) -> None:
            served = self._served.get(scope["path"].rstrip("/"))
            if served is None:
                await PlainTextResponse("No conversation is here.", 404)(scope, receive, send)
                return
            server = _server_with(served.instructions)
            manager = StreamableHTTPSessionManager(
                server, json_response=True, stateless=True, security_settings=security
            )
            async with manager.run():
                await manager.handle_request({**scope, _SERVED: served}, receive, send)

        config = uvicorn.Config(route, lifespan="off", ws="none", log_config=None, access_log=False)
        allow_server(port)
        # The thread serves later plays too, so the guard of this one must not pass on to it.
        with connections_allowed():
            serving = uvicorn.Server(config).serve([listener])
            threading.Thread(
                target=asyncio.run, args=[serving], name="setshift-mcp", daemon=True
            ).start()
        return port


def _served(turn: Turn) -> _Served:
    environment = control_of(turn).environment
    if not (isinstance(environment, DomainEnvironment) and (own := environment.domain._own)):
        return _Served(turn, {}, {})
    proxied = {tool.name: tool for tool in own.source.tools() if isinstance(tool, McpTool)}
    listings = {name: _only(_LISTED, tool.listing) for name, tool in proxied.items()}
    # A client refuses a success that does not fit the output schema, so none is promised in vain.
    for name, listing in listings.items():
        if name in environment.altered_tools or _is_misfit(own.fakes.get(name), listing):
            listing.pop("outputSchema", None)
    return _Served(turn, proxied, listings)


def _is_misfit(fake: Any, listing: Message) -> bool:
    """Whether it is a fixed answer that does not fit the tool's output schema."""
    if fake is None or callable(fake):
        return False
    value = json_data(fake)
    return "structuredContent" not in result_of(value, text_of(value), listing.get("outputSchema"))


@lru_cache
def _server_with(instructions: str | None) -> Any:
    return sdk.make_server(_list_tools, _call_tool, instructions)


async def _list_tools(context: Any) -> list[Message]:
    served: _Served = context.request.scope[_SERVED]
    tools = []
    for tool in served.turn.tools:
        shown = {"name": tool.name, "description": tool.description, "inputSchema": tool.parameters}
        tools.append(shown | served.listings.get(tool.name, {}))
    return tools


async def _call_tool(context: Any, name: str, arguments: Message | None) -> Message:
    served: _Served = context.request.scope[_SERVED]
    control = control_of(served.turn)
    try:
        with server_replies() as replies:
            record = await control.acall(name, arguments)
    except TurnOver:
        return text_result(_NO_TURN, is_error=True)
    tool = served.proxied.get(name)
    if tool is None:
        record = record or NOT_RUN
        # A simulated failure is no MCP error: after a few of those, some clients block the server.
        return text_result(record.text, is_error=record._is_own_error)
    needs_structure = "outputSchema" in served.listings[name]
    if record is None:
        return text_result(NOT_RUN.text, is_error=needs_structure)
    if as_sent := _as_sent(record, replies):
        return as_sent
    if record._is_own_error:
        return text_result(record.text, is_error=True)
    true_result = next((sent for _, sent in replies if isinstance(sent, dict)), None)
    schema = tool.listing.get("outputSchema")
    result = result_of(record.result.get("result"), record.text, schema, true_result)
    if needs_structure and "structuredContent" not in result:
        control.warn(
            f"a faked or changed answer of {name} does not fit the tool's output schema, so the "
            "agent got it as an error"
        )
        return text_result(record.text, is_error=True)
    return result


def _as_sent(record: Call, replies: Sequence[Reply]) -> Message | None:
    """What the server sent, if the agent is to get just that. The protocol's error is raised."""
    for answer, sent in replies:
        if answer.text == record.text:
            if isinstance(sent, Exception):
                raise sent
            return _only(_SENT, sent)
    return None


def _only(keys: Sequence[str], message: Message) -> Message:
    return {key: message[key] for key in keys if key in message}


_host = _Host()
