"""Serves each conversation's tools at an address of its own, on loopback."""

import asyncio
import secrets
import socket
import threading
from typing import Any

from pytest_setshift.core.errors import TurnOver, missing_extra
from pytest_setshift.core.turn import NOT_RUN, Turn, control_of
from pytest_setshift.domain.interception import allow_server, connections_allowed

try:
    import uvicorn
    from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
    from mcp.server.transport_security import TransportSecuritySettings
    from starlette.responses import PlainTextResponse
    from starlette.types import Receive, Scope, Send

    from pytest_setshift.domain.real.mcp import sdk
except ImportError as error:
    raise missing_extra("Serving tools over MCP", "mcp") from error

_TURN = "setshift.turn"
_NO_TURN = "No turn is running, so the call was not run. Make no more."


def mcp_url(turn: Turn) -> str:
    """The address at which the turn's tools are served, over MCP's streamable HTTP.

    Call it in every turn. The address stays the same until the conversation ends or forks.
    """
    return _host.serve(turn)


class _Host:
    """One server for the whole process, which starts on first use."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._port: int | None = None
        self._paths: dict[object, str] = {}
        self._turns: dict[str, Turn] = {}

    def serve(self, turn: Turn) -> str:
        control = control_of(turn)
        conversation = control.environment
        with self._lock:
            if control.revoked.is_set():
                raise TurnOver("this turn has ended")
            self._port = self._port or self._start()
            is_new = conversation not in self._paths
            path = self._paths.setdefault(conversation, f"/{secrets.token_hex(16)}/mcp")
            self._turns[path] = turn
        if is_new:
            control.memory.on_discard(lambda: self._close(conversation))
        return f"http://127.0.0.1:{self._port}{path}"

    def _close(self, conversation: object) -> None:
        with self._lock:
            del self._turns[self._paths.pop(conversation)]

    def _start(self) -> int:
        # It listens from here on, so a client that comes before the thread is up just waits.
        listener = socket.create_server(("127.0.0.1", 0))
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        port: int = listener.getsockname()[1]
        hosts = [f"127.0.0.1:{port}", f"localhost:{port}"]
        manager = StreamableHTTPSessionManager(
            sdk.make_server(_list_tools, _call_tool),
            json_response=True,
            stateless=True,
            security_settings=TransportSecuritySettings(
                allowed_hosts=hosts, allowed_origins=[f"http://{host}" for host in hosts]
            ),
        )

        async def route(scope: Scope, receive: Receive, send: Send) -> None:
            if turn := self._turns.get(scope["path"].rstrip("/")):
                await manager.handle_request({**scope, _TURN: turn}, receive, send)
            else:
                await PlainTextResponse("No conversation is here.", 404)(scope, receive, send)

        config = uvicorn.Config(route, lifespan="off", ws="none", log_config=None, access_log=False)

        async def run() -> None:
            async with manager.run():
                await uvicorn.Server(config).serve([listener])

        allow_server(port)
        # The thread serves later plays too, so the guard of this one must not pass on to it.
        with connections_allowed():
            threading.Thread(
                target=asyncio.run, args=[run()], name="setshift-mcp", daemon=True
            ).start()
        return port


def _turn_of(context: Any) -> Turn:
    turn: Turn = context.request.scope[_TURN]
    return turn


async def _list_tools(context: Any) -> list[sdk.Message]:
    return [
        {"name": tool.name, "description": tool.description, "inputSchema": tool.parameters}
        for tool in _turn_of(context).tools
    ]


async def _call_tool(context: Any, name: str, arguments: sdk.Message | None) -> sdk.Message:
    try:
        record = await control_of(_turn_of(context)).acall(name, arguments) or NOT_RUN
    except TurnOver:
        return _result(_NO_TURN, is_error=True)
    # A simulated failure is no MCP error: after a few of those, some clients block the server.
    return _result(record.text, is_error=record._is_own_error)


def _result(text: str, *, is_error: bool) -> sdk.Message:
    return {"content": [{"type": "text", "text": text}], "isError": is_error}


_host = _Host()
