"""The tools of LangChain, and those of a LangGraph graph.

We step in at `BaseTool.run` and `arun`, which go on with a copy of the tool whose `_run` and
`_arun` are `step_in`. Middleware sits outside a tool's validation, so a fake there would skip that.
"""

import copy
import functools
import json
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from typing import Any
from uuid import uuid4

from pydantic import BaseModel

from pytest_setshift.core import threads
from pytest_setshift.core.errors import InputError, missing_extra
from pytest_setshift.core.threads import on_shared_loop
from pytest_setshift.domain.real import in_place, patches
from pytest_setshift.domain.real.context import Context
from pytest_setshift.domain.real.in_place import Envelope, FrameworkCall, ToolGuard
from pytest_setshift.domain.real.signature import refusing_bad_arguments
from pytest_setshift.domain.real.tool import (
    InvalidArguments,
    Reader,
    RealTool,
    ToolAnswer,
    Wording,
    answering_as_its_server,
    json_data,
    text_answer,
)

try:
    from langchain_core.language_models import BaseChatModel
    from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, ToolMessage
    from langchain_core.runnables.config import var_child_runnable_config
    from langchain_core.tools import BaseTool, BaseToolkit
    from langchain_core.tools.base import TOOL_MESSAGE_BLOCK_TYPES
    from langchain_core.utils.function_calling import convert_to_openai_tool
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import tool_node
    from langgraph.pregel import Pregel
    from langgraph.runtime import Runtime, get_runtime
    from langgraph.types import Command
    from langsmith import tracing_context
except ImportError as error:
    raise missing_extra("Reading LangChain tools", "langchain") from error

_MCP_MODULES = ("langchain.mcp.tools", "langchain_mcp_adapters.tools")
_ENTRY_POINTS = ("invoke", "ainvoke", "run", "arun")
_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema", "parameters_json_schema")
"""Where the providers' formats have a tool's schema."""


# Reading the tools, and running one without an agent


def reader(part: Any, context: Context) -> Reader:
    tools = {id(tool): tool for tool in tools_in(part)}.values()
    if not tools:
        raise InputError("this graph has no ToolNode, so give a list of its tools instead.")
    store = part.store if isinstance(part, Pregel) else None

    async def read(_: AsyncExitStack) -> list[RealTool]:
        install()
        return [_real_tool(tool, context, store) for tool in tools]

    return read


def has_servers(part: Any) -> bool:
    """Never, since even a tool of an MCP server carries its own description."""
    return False


def has_tools(part: Any) -> bool:
    return bool(part)


def holdings(part: Any) -> list[object]:
    """The part itself, its tools and their functions. `create_agent` takes a list of parts."""
    if isinstance(part, list):
        return [each for item in part for each in holdings(item)]
    tools = tools_in(part)
    return [part, *tools, *map(_origin, tools)]


def tools_in(part: Any) -> list[BaseTool]:
    if isinstance(part, BaseTool):
        return [part]
    if isinstance(part, BaseToolkit):
        return part.get_tools()
    if isinstance(part, tool_node.ToolNode):
        return list(part.tools_by_name.values())
    if isinstance(part, Pregel):
        return [tool for node in part.nodes.values() for tool in tools_in(node.bound)]
    return []


def _origin(tool: BaseTool) -> object:
    return getattr(tool, "func", None) or getattr(tool, "coroutine", None) or tool


def _is_a_servers(tool: BaseTool) -> bool:
    return getattr(_origin(tool), "__module__", None) in _MCP_MODULES


def _real_tool(tool: BaseTool, context: Context, store: Any) -> RealTool:
    @functools.cache
    def graph() -> Any:
        """Only a graph can inject a tool's runtime, state and store."""
        builder = StateGraph(MessagesState)
        builder.add_node("tool", tool_node.ToolNode([tool], handle_tool_errors=False))
        return builder.add_edge(START, "tool").compile(store=store)

    async def run(arguments: dict[str, Any], value: Any) -> ToolAnswer:
        call = {"name": tool.name, "args": arguments, "id": f"call_{uuid4().hex}"}
        # Otherwise this graph would take itself for a part of the one whose agent is calling.
        var_child_runnable_config.set(None)
        try:
            with tracing_context(enabled=False), in_place.expecting_body(tool.name):
                request = {"messages": [AIMessage("", tool_calls=[call])]}
                state = await graph().ainvoke(request, context=value)
        except tool_node.ToolInvocationError as error:
            raise InvalidArguments(error.message) from None
        answers = [each for each in state["messages"] if isinstance(each, ToolMessage)]
        if not answers:
            return text_answer(["the tool paused to ask the user"], failed=True)
        return _answer_in(answers[-1])

    async def invoke(arguments: dict[str, Any]) -> Any:
        value = context.current
        with context.in_use(value):
            return await answering_as_its_server(run(arguments, value))

    shown = convert_to_openai_tool(tool)["function"]
    return RealTool(
        name=shown["name"],
        description=shown.get("description", ""),
        parameters=shown["parameters"],
        strict=shown.get("strict"),
        invoke=invoke,
        wording=_Wording(),
        validate=_validator(tool),
        new_context=lambda: Runtime(context=context.current, store=store),
        is_outside_sandbox=_is_a_servers(tool),
    )


def _validator(tool: BaseTool) -> Callable[[dict[str, Any]], dict[str, Any]] | None:
    shown = tool.tool_call_schema
    own: Any = tool.args_schema
    if not (isinstance(shown, type) and issubclass(shown, BaseModel)):
        return None
    # The model that is shown lacks the tool's validators, and the tool's own may need injections.
    is_whole = isinstance(own, type) and issubclass(own, BaseModel)
    model = own if is_whole and own.model_fields.keys() == shown.model_fields.keys() else shown

    def validate(arguments: dict[str, Any]) -> dict[str, Any]:
        with refusing_bad_arguments():
            return dict(model.model_validate(arguments))

    return validate


def _answer_in(message: ToolMessage) -> ToolAnswer:
    return text_answer(_texts(message.content), failed=message.status == "error")


def _texts(content: Any) -> list[str]:
    """What a model reads of a message's content, or of a value that is to become that."""
    if isinstance(content, str):
        return [content]
    if content and isinstance(content, list) and all(map(_is_block, content)):
        return [b if isinstance(b, str) else b.get("text", f"[{b['type']}]") for b in content]
    return [_Wording().value(content)]


def _is_block(item: Any) -> bool:
    kinds = TOOL_MESSAGE_BLOCK_TYPES
    return isinstance(item, str) or (isinstance(item, dict) and item.get("type") in kinds)


class _Wording(Wording):
    """How LangChain puts a tool's answer to the model."""

    def value(self, value: Any) -> str:
        if isinstance(value, str):
            return value
        try:
            return json.dumps(value, ensure_ascii=False)
        except (TypeError, ValueError):
            return str(value)

    def failure(self, message: str) -> str:
        return tool_node.TOOL_CALL_ERROR_TEMPLATE.format(error=message)

    def refusal(self, message: str) -> str:
        return message


# Stepping into an agent's own run


def install() -> None:
    patches.patch(BaseTool, "run", _run)
    patches.patch(BaseTool, "arun", _arun)
    patches.patch(BaseChatModel, "_generate_with_cache", _generate)
    patches.patch(BaseChatModel, "_agenerate_with_cache", _agenerate)
    patches.patch(BaseChatModel, "stream", _stream)
    patches.patch(BaseChatModel, "astream", _astream)
    _patch_users_tools()


def _patch_users_tools() -> None:
    for name in _ENTRY_POINTS:
        enter = functools.partial(_enter, name)
        patches.patch_overrides(
            BaseTool, name, enter, but_in=("langchain_core.", "pytest_setshift.")
        )


def _enter(name: str, original: Callable[..., Any], tool: BaseTool, *args: Any, **keys: Any) -> Any:
    """A class with an entry point of its own may do its work there, and never get to `run`."""
    guard = in_place.current_guard()
    if not in_place.is_guarded():
        in_place.refuse_outside_an_adapter(tool.name, _origin(tool))
    if guard is None:
        may_run = in_place.is_inside_a_tool() or not in_place.is_guarded()
    else:
        is_in_run = tool.name in guard.may_run and guard.is_domains_own(_origin(tool))
        may_run = is_in_run or in_place.is_helper(tool.name, is_models=_is_models(args))
    return (original if may_run else getattr(BaseTool, name))(tool, *args, **keys)


def _is_models(args: tuple[Any, ...]) -> bool:
    return bool(args) and isinstance(args[0], dict) and args[0].get("type") == "tool_call"


def _run(original: Callable[..., Any], tool: BaseTool, *args: Any, **keywords: Any) -> Any:
    if not in_place.is_guarded():
        in_place.refuse_outside_an_adapter(tool.name, _origin(tool))
        return original(tool, *args, **keywords)
    is_async_only = getattr(tool, "func", True) is None
    if is_async_only and not on_shared_loop():
        return threads.start(BaseTool.arun(tool, *args, **keywords)).result()
    call = _call_of(tool, args, keywords)
    return original(_guarded(tool, call), *args, **keywords)


async def _arun(original: Callable[..., Any], tool: BaseTool, *args: Any, **keywords: Any) -> Any:
    if not in_place.is_guarded():
        in_place.refuse_outside_an_adapter(tool.name, _origin(tool))
        return await original(tool, *args, **keywords)
    call = _call_of(tool, args, keywords)
    if not _is_a_servers(tool):
        return await original(_guarded(tool, call), *args, **keywords)
    with in_place.announcing(call):
        return await original(tool, *args, **keywords)


def _call_of(tool: BaseTool, args: tuple[Any, ...], keywords: dict[str, Any]) -> FrameworkCall:
    given = args[0] if args else keywords["tool_input"]
    if not isinstance(given, dict):
        given = {next(iter(tool.args), "input"): given}
    # A graph has added what it injects, which no model sent.
    arguments = json_data(tool._filter_injected_args(given))
    runtime: Any = next((x for x in given.values() if isinstance(x, tool_node.ToolRuntime)), None)
    if runtime is None:
        with suppress(RuntimeError, KeyError):
            runtime = get_runtime()
    call_id = keywords.get("tool_call_id")
    return FrameworkCall(tool.name, arguments, call_id, runtime, _origin(tool), is_validated=True)


def _guarded(tool: BaseTool, call: FrameworkCall) -> BaseTool:
    envelope = _Envelope(tool, call.id)

    # LangChain reads these signatures to know what to inject.
    @functools.wraps(tool._run)
    def run(*args: Any, **keywords: Any) -> Any:
        return in_place.step_in(call, lambda: tool._run(*args, **keywords), envelope)

    @functools.wraps(tool._arun)
    async def arun(*args: Any, **keywords: Any) -> Any:
        return await in_place.step_in_async(call, lambda: tool._arun(*args, **keywords), envelope)

    guarded = copy.copy(tool)
    vars(guarded).update(_run=run, _arun=arun)
    return guarded


class _Envelope(Envelope):
    """A value may come with an artifact, as a message, or as a message inside a `Command`."""

    def __init__(self, tool: BaseTool, call_id: str | None) -> None:
        self._name = tool.name
        self._call_id = call_id
        self._has_artifact = tool.response_format == "content_and_artifact"

    def unwrap(self, returned: Any) -> Any:
        content = returned[0] if self._is_pair(returned) else returned
        message = _message_in(content)
        return content if message is None else message.content

    def wrap(self, value: Any, like: Any) -> Any:
        if like is None and self._is_pair(value):
            return value
        content, artifact = like if self._is_pair(like) else (like, None)
        if old := _message_in(content):
            new = old.model_copy(update={"content": _Wording().value(value)})
            value = new if content is old else _with_message(content, old, new)
        return (value, artifact) if self._has_artifact else value

    def read(self, tool: RealTool, returned: Any) -> ToolAnswer:
        if message := _message_in(returned):
            return _answer_in(message)
        return text_answer(_texts(self.unwrap(returned)), failed=False)

    def refuse(self, message: str) -> Any:
        if self._call_id is None:
            return self.wrap(message, None)
        error = ToolMessage(message, tool_call_id=self._call_id, name=self._name, status="error")
        return self.wrap(error, None)

    def notify(self, message: str) -> Any:
        return self.refuse(message)

    def _is_pair(self, returned: Any) -> bool:
        return self._has_artifact and isinstance(returned, tuple) and len(returned) == 2


def _message_in(returned: Any) -> ToolMessage | None:
    is_update = isinstance(returned, Command) and isinstance(returned.update, dict)
    messages = returned.update.get("messages", []) if is_update else [returned]
    if not isinstance(messages, list):
        messages = [messages]
    return next((each for each in reversed(messages) if isinstance(each, ToolMessage)), None)


def _with_message(command: Any, old: ToolMessage, new: ToolMessage) -> Any:
    given = command.update["messages"]
    messages = [new] if given is old else [new if each is old else each for each in given]
    return replace(command, update=command.update | {"messages": messages})


def _generate(
    original: Callable[..., Any], model: Any, messages: list[BaseMessage], *args: Any, **keys: Any
) -> Any:
    """Every model request inside a turn comes through here, a nested agent's too."""
    if (guard := in_place.current_guard()) is None:
        return original(model, messages, *args, **keys)
    result = original(model, _as_sent(messages, guard), *args, **_shown(keys, guard))
    _report_usage(result.generations[0].message, guard)
    return _as_understood(result, guard)


async def _agenerate(
    original: Callable[..., Any], model: Any, messages: list[BaseMessage], *args: Any, **keys: Any
) -> Any:
    if (guard := in_place.current_guard()) is None:
        return await original(model, messages, *args, **keys)
    result = await original(model, _as_sent(messages, guard), *args, **_shown(keys, guard))
    _report_usage(result.generations[0].message, guard)
    return _as_understood(result, guard)


def _stream(original: Callable[..., Any], model: Any, *args: Any, **keys: Any) -> Iterator[Any]:
    """A renamed parameter cannot be translated in pieces, so the answer then comes whole."""
    guard = in_place.current_guard()
    if guard and guard.renamings:
        yield model.invoke(*args, **keys)
    else:
        for chunk in original(model, *args, **(_shown(keys, guard) if guard else keys)):
            _report_chunk(chunk, guard)
            yield chunk


async def _astream(
    original: Callable[..., Any], model: Any, *args: Any, **keys: Any
) -> AsyncIterator[Any]:
    guard = in_place.current_guard()
    if guard and guard.renamings:
        yield await model.ainvoke(*args, **keys)
    else:
        async for chunk in original(model, *args, **(_shown(keys, guard) if guard else keys)):
            _report_chunk(chunk, guard)
            yield chunk


def _report_chunk(chunk: BaseMessage, guard: ToolGuard | None) -> None:
    # A model that cannot stream gives one whole message, which has been through `_generate`.
    if guard and isinstance(chunk, AIMessageChunk):
        _report_usage(chunk, guard)


def _report_usage(message: BaseMessage, guard: ToolGuard) -> None:
    """LangChain's own adapter hears of each request through its callbacks, but no other does."""
    if guard.framework != __name__ and isinstance(message, AIMessage):
        guard.usage.update(message, *totals_of(message))


def totals_of(message: AIMessage) -> tuple[int, int, int, int]:
    """The tokens sent, received, read from the cache and written to it."""
    usage: Any = message.usage_metadata or {}
    details = usage.get("input_token_details", {})

    # OpenAI's cache tokens have their tier in front, and Anthropic's their lifetime.
    def total(ending: str) -> int:
        return sum(count or 0 for name, count in details.items() if name.endswith(ending))

    by_lifetime = total("ephemeral_5m_input_tokens") + total("ephemeral_1h_input_tokens")
    cache = (total("cache_read"), max(total("cache_creation"), by_lifetime))
    return (usage.get("input_tokens", 0), usage.get("output_tokens", 0), *cache)


def _shown(keywords: dict[str, Any], guard: ToolGuard) -> dict[str, Any]:
    """A request's settings. By now its tools are in their provider's format."""
    _patch_users_tools()  # Their classes may have been defined during the run.
    if not keywords.get("tools"):
        return keywords
    in_place.note_offered(_names_in(keywords["tools"]))
    tools = []
    for tool in keywords["tools"]:
        if _is_hosted(tool, guard):
            guard.note_left_out(str(tool.get("name") or tool.get("type") or next(iter(tool))))
        else:
            tools.append(_renamed(tool, guard) if guard.renamings else tool)
    others = {key: each for key, each in keywords.items() if key != "tools"}
    return keywords | {"tools": tools} if tools else others


def _names_in(data: Any) -> Iterator[str]:
    """The names of the tools, however deep a provider's format has them."""
    if isinstance(data, dict) and isinstance(data.get("name"), str):
        yield data["name"]
    elif isinstance(data, dict | list):
        for each in data.values() if isinstance(data, dict) else data:
            yield from _names_in(each)


def _is_hosted(tool: Any, guard: ToolGuard) -> bool:
    """Whether the provider would run it, as it does a web search."""
    if not isinstance(tool, dict) or not tool or tool.get("name") in guard.tools:
        return False
    marks = {*_SCHEMA_KEYS, "function", "function_declarations", "functionDeclarations", "toolSpec"}
    has_schema = any(tool.get(key) is not None for key in marks)
    return not has_schema and tool.get("type") not in ("function", "tool_search")


def _renamed(data: Any, guard: ToolGuard) -> Any:
    if isinstance(data, list):
        return [_renamed(each, guard) for each in data]
    if not isinstance(data, dict):
        return data
    key = next((key for key in _SCHEMA_KEYS if isinstance(data.get(key), dict)), None)
    if key is None or not isinstance(data.get("name"), str):
        return {name: _renamed(each, guard) for name, each in data.items()}
    if "json" in data[key]:  # Bedrock has the schema one level further down.
        return data | {key: {"json": guard.renamings.shown_schema(data["name"], data[key]["json"])}}
    return data | {key: guard.renamings.shown_schema(data["name"], data[key])}


def _as_sent(messages: list[BaseMessage], guard: ToolGuard) -> list[BaseMessage]:
    def as_sent(message: AIMessage) -> AIMessage:
        calls = [
            c | {"args": guard.renamings.to_model(c["id"], c["args"])} for c in message.tool_calls
        ]
        return message.model_copy(update={"tool_calls": calls})

    if not guard.renamings:
        return messages
    return [as_sent(each) if isinstance(each, AIMessage) else each for each in messages]


def _as_understood(result: Any, guard: ToolGuard) -> Any:
    for generation in result.generations if guard.renamings else ():
        for call in getattr(generation.message, "tool_calls", ()):
            call["args"] = guard.renamings.from_model(call["name"], call["id"], call["args"])
    return result
