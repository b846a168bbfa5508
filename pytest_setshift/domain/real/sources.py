"""Tells the kinds of source apart, and keeps a source's servers running until it is closed."""

import asyncio
import atexit
import contextvars
import os
import threading
from collections import Counter
from collections.abc import Callable, Container, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from types import MethodType, ModuleType
from typing import Any

from pytest_setshift.core import threads
from pytest_setshift.core.environment import Tool
from pytest_setshift.core.errors import InputError
from pytest_setshift.core.text import one_line
from pytest_setshift.domain.file import read_json
from pytest_setshift.domain.real import in_place, patches
from pytest_setshift.domain.real.context import Context
from pytest_setshift.domain.real.functions import definition_reader, function_reader
from pytest_setshift.domain.real.mcp import mcp_reader
from pytest_setshift.domain.real.mcp.config import servers_in
from pytest_setshift.domain.real.tool import KeptOpen, Reader, RealTool, ToolSource
from pytest_setshift.domain.tool_definitions import defined_tools

_CLOSING_SECONDS = 15
# Going by a base class's module, no framework is imported unless the user has done so.
_FRAMEWORKS = {
    "agents.agent": "openai_agents",
    "agents.mcp.server": "openai_agents",
    "agents.tool": "openai_agents",
    "langchain_core.tools.base": "langchain",
    "langgraph.prebuilt.tool_node": "langchain",
    "langgraph.pregel.main": "langchain",
    "pydantic_ai.agent.abstract": "pydantic_ai",
    "pydantic_ai.tools": "pydantic_ai",
    "pydantic_ai.toolsets.abstract": "pydantic_ai",
}
_in_use: set[ToolSource] = set()


def open_source(
    source: Any,
    context: Any = None,
    sandbox: Callable[[], Any] | None = None,
    named: Container[str] | None = None,
) -> ToolSource:
    """The tools of `source`. `context` is what a framework hands to them: its context or deps.

    A source is a function, a framework's tool or agent, a JSON definition, the path of an mcp.json
    or of a file of definitions, or a list of those. If `named` is given, a tool that its agent
    hides at first is left out unless it is among those, since a bare model would be shown it.
    """
    parts = source if isinstance(source, list | tuple) else [source]
    return _Source(parts, Context(context, "context", sandbox), sandbox, named)


def sources_in_use() -> set[ToolSource]:
    """The sources whose tools have been read, and that have not been closed since."""
    return set(_in_use)


def _framework_of(part: Any) -> ModuleType | None:
    """Our module for the framework that a part comes from."""
    for base in type(part).__mro__:
        if name := _FRAMEWORKS.get(base.__module__):
            return patches.framework_module(name)
    return None


def _has_servers(part: Any) -> bool:
    if framework := _framework_of(part):
        return bool(framework.has_servers(part))
    return isinstance(part, str | os.PathLike) and servers_in(read_json(Path(part))) is not None


def _holdings(part: Any) -> list[object]:
    framework = _framework_of(part)
    return list(framework.holdings(part)) if framework else [part]


def _identity(thing: object) -> object:
    """A bound method is a new object each time that it is looked up."""
    return (id(thing.__self__), thing.__func__) if isinstance(thing, MethodType) else id(thing)


def _reader(part: Any, context: Context, sandbox: Callable[[], Any] | None) -> Reader:
    if isinstance(part, str | os.PathLike):
        return _file_reader(Path(part), sandbox)
    if isinstance(part, Tool | dict):
        return definition_reader(defined_tools(part, "the source"))
    if framework := _framework_of(part):
        reader: Reader = framework.reader(part, context)
        return reader
    if callable(part):
        return function_reader(part)
    raise InputError(
        f"{one_line(repr(part), 80)} is no tool. Give functions, JSON definitions, the path of an "
        "mcp.json, or the tools or agent of pydantic-ai, the OpenAI Agents SDK or LangChain."
    )


def _file_reader(path: Path, sandbox: Callable[[], Any] | None) -> Reader:
    data = read_json(path)
    if servers_in(data) is not None:
        return mcp_reader(path, sandbox)
    try:
        return definition_reader(defined_tools(data, path))
    except InputError as error:
        if isinstance(data, list):
            raise
        raise InputError(f'{error} An mcp.json has its servers under "mcpServers".') from None


class _Source:
    """Reads its tools once. It remembers a failure too, since a server can be slow to fail."""

    def __init__(
        self,
        parts: Sequence[Any],
        context: Context,
        sandbox: Callable[[], Any] | None,
        named: Container[str] | None,
    ) -> None:
        self._named = named
        self.context = context
        self._parts = parts
        self._readers = [_reader(part, context, sandbox) for part in parts]
        self.has_servers = any(map(_has_servers, parts))
        self._holdings: dict[object, object] = {}
        self._by_name: dict[str, RealTool] = {}
        self._lock = threading.Lock()
        self._reading: Future[Sequence[RealTool]] | None = None
        self._held: list[KeptOpen[Sequence[RealTool]]] = []

    def tools(self) -> Sequence[RealTool]:
        with self._lock:
            if self._reading is None:
                _in_use.add(self)
                atexit.register(self.close)
                # In the context of a running turn, an agent's own tools may be overridden.
                self._reading = contextvars.Context().run(threads.start, self._read())
            reading = self._reading
        return reading.result()

    def by_name(self) -> Mapping[str, RealTool]:
        self.tools()
        return self._by_name

    def holdings(self) -> Sequence[object]:
        return list(self._holdings.values())

    def holds(self, thing: object) -> bool:
        return _identity(thing) in self._holdings

    def close(self) -> None:
        with self._lock:
            if self._reading is None:
                return
            self._reading.cancel()
            self._reading = None
            _in_use.discard(self)
            atexit.unregister(self.close)
            with suppress(TimeoutError):
                threads.start(self._release()).result(_CLOSING_SECONDS)
            if not _in_use:
                in_place.stop_patching()

    async def _read(self) -> Sequence[RealTool]:
        tools: list[RealTool] = []
        try:
            for reader in self._readers:
                self._held.append(KeptOpen(reader))
                for tool in await self._held[-1].opened():
                    if tool.is_hidden and self._named is not None and tool.name not in self._named:
                        continue
                    # The agents of a framework often share a tool.
                    if tool.new_context is None or tool not in tools:
                        tools.append(tool)
            _check_names(tools)
            self._by_name = {tool.name: tool for tool in tools}
            self._holdings = {_identity(x): x for part in self._parts for x in _holdings(part)}
        except Exception as error:
            await self._release()
            if isinstance(error, InputError):
                raise
            cause = one_line(f"{type(error).__name__}: {error}", 600)
            raise InputError(f"the tools could not be listed: {cause}") from error
        return tuple(tools)

    async def _release(self) -> None:
        await asyncio.gather(*(each.close() for each in self._held))
        self._held.clear()


def _check_names(tools: Sequence[RealTool]) -> None:
    if not tools:
        raise InputError("the source has no tools.")
    name, count = Counter(tool.name for tool in tools).most_common(1)[0]
    if count > 1:
        raise InputError(f"{count} tools are named {name!r}. Rename one, or leave it out.")
