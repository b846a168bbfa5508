"""Lists and calls the tools of the servers in an mcp.json.

A server is started once, and all conversations share it. But a server whose entry names the
sandbox is started for each sandbox, at its first call there, and ends just before the sandbox does.
To list its tools before any conversation, it is started once in a sandbox made for that purpose.
"""

import asyncio
import contextvars
import os
import re
from collections import Counter
from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import AsyncExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from pytest_setshift.core.errors import InputError, PlayError
from pytest_setshift.core.sandbox import Sandbox
from pytest_setshift.core.seeds import digest
from pytest_setshift.core.threads import shared_loop, start_blocking
from pytest_setshift.core.turn import current_sandbox
from pytest_setshift.domain.real.in_place import reads_whole_results
from pytest_setshift.domain.real.mcp import sdk
from pytest_setshift.domain.real.mcp.config import SANDBOX, ServerConfig
from pytest_setshift.domain.real.mcp.connection import Connection, Offer, SessionExpired
from pytest_setshift.domain.real.mcp.results import Message, answer_of, text_of
from pytest_setshift.domain.real.tool import RealTool, ToolAnswer, Wording, json_data

T = TypeVar("T")

SANDBOX_SECONDS = 600
"""The time for making a sandbox, listing the tools in it and taking it down."""

_LONGEST_NAME = 64  # Most providers take no longer name of a tool.
_SESSIONS_PER_CALL = 3

Reply = tuple[ToolAnswer, Message | Exception]
"""An answer, and the result or the protocol's error that the server sent for it."""

_replies: contextvars.ContextVar[list[Reply]] = contextvars.ContextVar("setshift_mcp_replies")


@dataclass(frozen=True, kw_only=True)
class McpTool(RealTool):
    """A server's tool, with what an MCP client sees of it beyond a name and its parameters."""

    listing: Message = field(repr=False, compare=False)
    instructions: str | None
    """Those of its server."""


class _Wording(Wording):
    def value(self, value: Any) -> str:
        return text_of(json_data(value))


@contextmanager
def server_replies() -> Iterator[list[Reply]]:
    """Collects what servers send for the calls that are made in this context."""
    token = _replies.set([])
    try:
        yield _replies.get()
    finally:
        _replies.reset(token)


async def connect_all(
    configs: Sequence[ServerConfig], make_sandbox: Callable[[], Any] | None, stack: AsyncExitStack
) -> list[RealTool]:
    """The tools of all servers, which start side by side."""
    servers = [_Server(config) for config in configs]
    stack.push_async_callback(_close_all, servers)
    shared = [server for server in servers if not server.config.uses_sandbox]
    offers = await _offers(shared, None)
    if others := [server for server in servers if server.config.uses_sandbox]:
        assert make_sandbox
        offers |= await _offers_in_a_sandbox(others, make_sandbox)
    listed = [(server, tool) for server in servers for tool in server.shown(offers[server])]
    names = _distinct_names([(server.config.name, tool["name"]) for server, tool in listed])
    return [
        McpTool(
            name=name,
            description=tool.get("description", ""),
            parameters=tool["inputSchema"],
            strict=None,
            invoke=partial(server.call, tool["name"]),
            wording=_Wording(),
            is_outside_sandbox=server in shared,
            listing=tool,
            instructions=offers[server].instructions,
        )
        for name, (server, tool) in zip(names, listed, strict=True)
    ]


class _Instance:
    """A running server. When its session expires, a new one takes that one's place."""

    def __init__(self, config: ServerConfig) -> None:
        self._config = config
        self._connections: list[Connection] = []
        """The last is in use. The others stay open, since calls may still be running on them."""
        self._is_closed = False
        self._connect()

    async def offer(self) -> Offer:
        return await self._connections[-1].offer()

    async def call(self, name: str, arguments: Message) -> Message:
        for _ in range(_SESSIONS_PER_CALL):
            connection = self._connections[-1]
            try:
                return await connection.call(name, arguments)
            except SessionExpired:
                if connection is self._connections[-1] and not self._is_closed:
                    self._connect()
        raise PlayError(
            f"{self._config.title} ended {_SESSIONS_PER_CALL} sessions in a row, without "
            f"answering a call of {name}."
        )

    async def close(self) -> None:
        self._is_closed = True
        await asyncio.gather(*(connection.close() for connection in self._connections))

    def _connect(self) -> None:
        # A connection outlasts the turn that first needs it, so it takes nothing of its context.
        self._connections.append(contextvars.Context().run(Connection, self._config))


class _Server:
    """An entry of the file, with the instances of it that are running."""

    def __init__(self, config: ServerConfig) -> None:
        self.config = config
        self._shared_config = None if config.uses_sandbox else config.resolved()
        self._instances: dict[Sandbox | None, _Instance] = {}

    def instance(self, sandbox: Sandbox | None) -> _Instance:
        """The one that serves a conversation with this sandbox. It is started if need be."""
        if self._shared_config:
            if not self._instances:
                self._instances[None] = _Instance(self._shared_config)
            return self._instances[None]
        if sandbox is None:
            raise self.config.error("it was called outside a conversation that has a sandbox.")
        if self not in sandbox.attached:
            config = self.config.resolved(self._text_of(sandbox.value))
            sandbox.attached[self] = self._instances[sandbox] = _Instance(config)
            sandbox.on_close(lambda: _wait_for(self._end(sandbox)))
        instance: _Instance = sandbox.attached[self]
        return instance

    def shown(self, offer: Offer) -> list[Message]:
        """The tools that neither the file nor the server keeps from a model."""
        tools = {tool["name"]: tool for tool in offer.tools if _is_for_models(tool)}
        self.config.tools.warn_of_slips(self.config.title, tools)
        return [tool for name, tool in tools.items() if self.config.tools.allows(name)]

    async def call(self, name: str, arguments: Message) -> ToolAnswer:
        try:
            instance = self.instance(current_sandbox())
        except InputError as error:
            raise PlayError(str(error)) from None
        reply: Reply
        try:
            result = await instance.call(name, arguments)
            reply = answer_of(result, is_whole=reads_whole_results()), result
        except sdk.ProtocolError as error:
            message = error.error.message
            outcome: Any = "invalid" if sdk.is_invalid_params(error) else "failed"
            reply = ToolAnswer(outcome, message, _Wording().failure(message)), error
        _replies.get([]).append(reply)
        return reply[0]

    async def close(self) -> None:
        await asyncio.gather(*(instance.close() for instance in self._instances.values()))

    async def _end(self, sandbox: Sandbox) -> None:
        await self._instances[sandbox].close()
        del self._instances[sandbox]

    def _text_of(self, value: object) -> str:
        if isinstance(value, os.PathLike):  # The server has another working folder than we have.
            return str(Path(value).absolute())
        has_text = isinstance(value, int) or type(value).__str__ is not object.__str__
        if has_text and not isinstance(value, bool | bytes) and str(value).strip():
            return str(value)
        given = repr(value) if value in (None, "") else f"a value of type {type(value).__name__}"
        raise self.config.error(
            f"${{{SANDBOX}}} needs a text, such as a path or a URL, but the sandbox gave "
            f"{given}. Have it give one, or an object whose `__str__` does."
        )


async def _close_all(servers: Sequence[_Server]) -> None:
    await asyncio.gather(*(server.close() for server in servers))


async def _offers(servers: Sequence[_Server], sandbox: Sandbox | None) -> dict[_Server, Offer]:
    started = {server: server.instance(sandbox) for server in servers}
    return {server: await instance.offer() for server, instance in started.items()}


async def _offers_in_a_sandbox(
    servers: Sequence[_Server], make_sandbox: Callable[[], Any]
) -> dict[_Server, Offer]:
    def read() -> dict[_Server, Offer]:
        try:
            sandbox = Sandbox(make_sandbox)
        except Exception as error:
            raise servers[0].config.error(f"its sandbox raised {error!r}.") from error
        try:
            return _wait_for(_offers(servers, sandbox))
        finally:
            sandbox.close()

    try:
        return await asyncio.wait_for(asyncio.wrap_future(start_blocking(read)), SANDBOX_SECONDS)
    except TimeoutError:
        problem = f"its sandbox was not made and taken down within {SANDBOX_SECONDS} seconds."
        raise servers[0].config.error(problem) from None


def _wait_for(work: Coroutine[Any, Any, T]) -> T:
    """Run `work` on the shared loop, from the thread that makes or closes a sandbox."""
    return asyncio.run_coroutine_threadsafe(work, shared_loop()).result()


def _is_for_models(tool: Message) -> bool:
    """MCP Apps, and OpenAI's Apps SDK before them, mark the tools that only a widget may call."""
    meta = tool.get("_meta", {})
    audience = meta["ui"].get("visibility") if isinstance(meta.get("ui"), dict) else None
    if isinstance(audience, list) and audience:
        return "model" in audience
    return bool(meta.get("openai/visibility") != "private")


def _distinct_names(tools: Sequence[tuple[str, str]]) -> list[str]:
    """A name for each pair of a server and a tool. Equal tools get their server's as a prefix.

    Where that would be too long or still not distinct, the prefix is cut and gets a digest.
    """
    own_uses = Counter(tool for _, tool in tools)
    prefixes = {server: re.sub(r"[^A-Za-z0-9_-]", "_", server) for server, _ in tools}
    names = [tool if own_uses[tool] == 1 else f"{prefixes[each]}_{tool}" for each, tool in tools]
    uses = Counter(names)
    for index, (server, tool) in enumerate(tools):
        if own_uses[tool] > 1 and (uses[names[index]] > 1 or len(names[index]) > _LONGEST_NAME):
            end = f"_{digest(server, tool)[:6]}_{tool}"[:_LONGEST_NAME]
            names[index] = prefixes[server][: _LONGEST_NAME - len(end)] + end
    return names
