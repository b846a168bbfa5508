"""The tools of the OpenAI Agents SDK.

We step in at `get_all_tools`, where the runner gets copies of the agent's tools. A copy keeps its
guardrails, timeout and error function, and has `step_in` in place of the user's function.
"""

import copy
import functools
import inspect
import json
import warnings
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from typing import Any
from uuid import uuid4

import agents as sdk
from agents.agent import AgentBase
from agents.function_schema import function_schema
from agents.mcp import MCPServer, MCPServerSse, MCPServerStdio, MCPServerStreamableHttp
from agents.run_internal import run_loop
from agents.tool import (
    invoke_function_tool,
    resolve_function_tool_failure_error_function,
    set_function_tool_failure_error_function,
    with_function_tool_failure_error_handler,
)
from agents.tool_context import ToolContext

from pytest_setshift.core import threads
from pytest_setshift.core.errors import InputError, PlayError
from pytest_setshift.core.text import encodable
from pytest_setshift.domain.real import in_place, patches
from pytest_setshift.domain.real.context import Context
from pytest_setshift.domain.real.frameworks import mcp
from pytest_setshift.domain.real.in_place import Envelope, FrameworkCall, ToolGuard
from pytest_setshift.domain.real.signature import refusing_bad_arguments
from pytest_setshift.domain.real.tool import (
    Reader,
    RealTool,
    ToolAnswer,
    Wording,
    answering_as_its_server,
    json_data,
    text_answer,
)

_Invoker = Callable[[ToolContext[Any], str], Awaitable[Any]]

# The servers that are known to send their calls through the `mcp` package's client.
_StandardServer = MCPServerStdio | MCPServerSse | MCPServerStreamableHttp
_GUARDED = "_setshift_guarded"


# Reading the tools, and running one without an agent


def reader(part: Any, context: Context) -> Reader:
    agents = team_of(_as_agent(part))
    for agent in agents:
        for tool in agent.tools:
            if not isinstance(tool, sdk.FunctionTool | sdk.ToolSearchTool):
                left_out = f"{agent.name!r} is tested without {tool.name}, which is no function."
                warnings.warn(left_out, stacklevel=2)

    async def read(stack: AsyncExitStack) -> list[RealTool]:
        install()
        for server in _servers_of(agents):
            if getattr(server, "session", None) is None:
                stack.push_async_callback(server.cleanup)
                await server.connect()  # type: ignore[no-untyped-call]
        run = sdk.RunContextWrapper(await context.for_listing(stack))
        tools = []
        for agent in agents:
            shown = await agent.get_all_tools(run)
            names = {tool.name for tool in shown}
            # A tool that `is_enabled` hides at first may be shown later in a run.
            hidden = [tool for tool in agent.tools if tool.name not in names]
            tools += [
                replace(_Function(tool, agent, context).real_tool, is_hidden=tool.name not in names)
                for tool in [*shown, *hidden]
                if isinstance(tool, sdk.FunctionTool) and tool.is_enabled
            ]
        return tools

    return read


def has_servers(part: Any) -> bool:
    return bool(_servers_of(team_of(_as_agent(part))))


def has_tools(part: Any) -> bool:
    return any(agent.tools or agent.mcp_servers for agent in team_of(_as_agent(part)))


def holdings(part: Any) -> list[object]:
    """The agents that the part can hand off to, with their servers and their tools' bodies."""
    agents = team_of(_as_agent(part))
    tools = [tool for agent in agents for tool in agent.tools if isinstance(tool, sdk.FunctionTool)]
    servers = [server for agent in agents for server in agent.mcp_servers]
    return [*agents, *servers, *map(_origin, tools)]


def team_of(first: sdk.Agent[Any]) -> list[sdk.Agent[Any]]:
    """The agent, and all that it is declared to hand off to. Handoffs can be cyclic."""
    found = [first]
    for agent in found:
        for target in map(_target, agent.handoffs):
            if isinstance(target, sdk.Agent) and not any(target is each for each in found):
                found.append(target)
    return found


def _target(handoff: sdk.Agent[Any] | sdk.Handoff[Any, Any]) -> object:
    if isinstance(handoff, sdk.Agent):
        return handoff
    # The public way to the target is to take the handoff, which would run the user's callback.
    reference = getattr(handoff, "_agent_ref", None)
    return reference() if reference else None


def _as_agent(part: Any) -> sdk.Agent[Any]:
    if isinstance(part, sdk.Agent):
        return part
    if isinstance(part, sdk.FunctionTool):
        return sdk.Agent("setshift", tools=[part])
    if isinstance(part, MCPServer):
        return sdk.Agent("setshift", mcp_servers=[part])
    raise InputError(f"a {type(part).__name__} is no function tool, so leave it out.")


def _servers_of(agents: Sequence[sdk.Agent[Any]]) -> list[MCPServer]:
    return list({id(server): server for agent in agents for server in agent.mcp_servers}.values())


def _function_of(tool: sdk.FunctionTool) -> Callable[..., Any] | None:
    """The function behind `function_tool`. A tool that is made in any other way has none."""
    function = getattr(tool, "__wrapped__", None)
    return function if inspect.isroutine(function) else None


def _server_of(tool: sdk.FunctionTool) -> object:
    return tool._mcp_server_ref() if tool._mcp_server_ref else None


def _origin(tool: sdk.FunctionTool) -> object:
    return _function_of(tool) or _server_of(tool) or tool


class _Function(Wording):
    """Calls one function tool as the SDK's runner would, and words its results as that would."""

    def __init__(self, tool: sdk.FunctionTool, agent: sdk.Agent[Any], context: Context) -> None:
        self._agent = agent
        self._context = context
        formatter = resolve_function_tool_failure_error_function(tool)
        self._format_error = formatter or sdk.default_tool_error_function
        self._tool = tool
        self._is_a_servers = _server_of(tool) is not None
        reads_structured = getattr(_server_of(tool), "use_structured_content", False)
        self.real_tool = RealTool(
            name=tool.name,
            description=tool.description,
            parameters=copy.deepcopy(tool.params_json_schema),
            strict=tool.strict_json_schema,
            invoke=self._invoke,
            wording=self,
            validate=self._validate if _function_of(tool) else None,
            new_context=self._new_context,
            is_outside_sandbox=self._is_a_servers,
            read_structured=json.dumps if reads_structured else None,
        )

    def value(self, value: Any) -> str:
        if self._is_a_servers or self._tool.output_json_schema:
            return super().value(value)
        parts = _content_parts(value)
        return str(value) if parts is None else "\n".join(parts)

    def failure(self, message: str) -> str:
        return message if self._is_a_servers else self._error_text(RuntimeError(message))

    def refusal(self, message: str) -> str:
        return self._error_text(sdk.ModelBehaviorError(message))

    def _error_text(self, error: Exception) -> str:
        call = self._new_context()
        # An error function may raise again whatever it does not know.
        with suppress(Exception):
            return str(threads.settled(self._format_error(call, error)))
        return sdk.default_tool_error_function(call, error)

    @functools.cached_property
    def _model(self) -> Any:
        function = self._tool.__wrapped__
        return function_schema(function, strict_json_schema=False).params_pydantic_model

    def _validate(self, arguments: dict[str, Any]) -> dict[str, Any]:
        with refusing_bad_arguments():
            return dict(self._model(**arguments))

    def _new_context(self, arguments: str = "{}") -> ToolContext[Any]:
        return ToolContext(
            self._context.current,
            tool_name=self._tool.name,
            tool_call_id=f"call_{uuid4().hex}",
            tool_arguments=arguments,
            agent=self._agent,
            run_config=sdk.RunConfig(tracing_disabled=True),
        )

    @functools.cached_property
    def _raising(self) -> sdk.FunctionTool:
        """The original turns its errors into text, which would look like success."""
        tool = _raising(_guarded(self._tool))
        tool.timeout_behavior = "raise_exception"
        return tool

    async def _invoke(self, arguments: dict[str, Any]) -> Any:
        call = self._new_context(json.dumps(arguments))
        with self._context.in_use(call.context):
            return await answering_as_its_server(self._run(call))

    async def _run(self, call: ToolContext[Any]) -> ToolAnswer:
        before = sdk.ToolInputGuardrailData(call, self._agent)
        if rejection := await _rejection(self._tool.tool_input_guardrails, before):
            return rejection
        try:
            with in_place.expecting_body(self._tool.name):
                value = await invoke_function_tool(
                    function_tool=self._raising, context=call, arguments=call.tool_arguments
                )
        except PlayError:
            raise
        except Exception as error:
            return await self._failed(call, error)
        finally:
            if guard := in_place.current_guard():
                guard.usage.update(call.usage, *totals_of(call.usage))
        after = sdk.ToolOutputGuardrailData(call, self._agent, value)
        if rejection := await _rejection(self._tool.tool_output_guardrails, after):
            return rejection
        return _ENVELOPE.read(self.real_tool, value)

    async def _failed(self, call: ToolContext[Any], error: Exception) -> ToolAnswer:
        if not isinstance(error, sdk.ToolTimeoutError):
            text = await threads.call(self._format_error, call, error)
        elif self._tool.timeout_error_function:
            text = await threads.call(self._tool.timeout_error_function, call, error)
        else:
            text = str(error)
        message = str(error) or type(error).__name__
        answer = ToolAnswer("failed", encodable(message), encodable(str(text)))
        if isinstance(error, sdk.ModelBehaviorError):
            return replace(answer, outcome="invalid")
        return answer


async def _rejection(guardrails: Sequence[Any] | None, data: Any) -> ToolAnswer | None:
    for guardrail in guardrails or []:
        behavior = (await guardrail.run(data)).behavior
        if behavior["type"] != "allow":
            message = behavior.get("message") or f"{guardrail.get_name()} stopped the call."
            return text_answer([message], failed=True)
    return None


def _content_parts(value: Any) -> list[str] | None:
    """The texts of an output that is made of content parts, as an MCP server's is."""
    parts = []
    for item in value if isinstance(value, list) else [value]:
        if isinstance(item, sdk.ToolOutputText | sdk.ToolOutputImage | sdk.ToolOutputFileContent):
            item = item.model_dump()
        if not isinstance(item, dict):
            return None
        if item.get("type") == "text" and item.keys() == {"type", "text"}:
            parts.append(str(item["text"]))
        elif item.keys() & {"image_url", "file_data"} and item.get("type") in ("image", "file"):
            parts.append(f"[{item['type']}]")
        else:
            return None
    return parts or None


# Stepping into an agent's own run


def install() -> None:
    mcp.install()
    patches.require(sdk.FunctionTool, "_mcp_server_ref")
    patches.require(sdk.FunctionTool, "_output_type_adapter")
    patches.patch(run_loop, "get_new_response", _get_new_response)
    patches.patch(AgentBase, "get_all_tools", _get_all_tools)
    patches.patch_overrides(AgentBase, "get_all_tools", _get_all_tools)


async def _get_all_tools(original: Callable[..., Any], *args: Any, **keywords: Any) -> Any:
    tools = await original(*args, **keywords)
    if not in_place.is_guarded():
        return [_refusing(tool) for tool in tools]
    kept: list[sdk.Tool] = []
    for tool in tools:
        if isinstance(tool, sdk.FunctionTool):
            kept.append(_guarded(tool))
        elif isinstance(tool, sdk.ToolSearchTool):  # It only shows more of the agent's own tools.
            kept.append(tool)
        elif guard := in_place.current_guard():
            guard.note_left_out(tool.name)
    return kept


def _refusing(tool: sdk.Tool) -> sdk.Tool:
    """For an agent that runs in a turn, but without an adapter."""
    if not (isinstance(tool, sdk.FunctionTool) and in_place.is_forbidden(tool.name, _origin(tool))):
        return tool

    async def on_invoke_tool(context: ToolContext[Any], arguments: str) -> Any:
        in_place.refuse_outside_an_adapter(tool.name, _origin(tool))
        return await tool.on_invoke_tool(context, arguments)

    refusing = copy.copy(tool)
    refusing.on_invoke_tool = on_invoke_tool
    return refusing


def _guarded(tool: sdk.FunctionTool) -> sdk.FunctionTool:
    if hasattr(tool, _GUARDED) or in_place.is_relaying(tool.on_invoke_tool):
        return tool
    function, origin = _function_of(tool), _origin(tool)
    if function:
        output_type = getattr(tool._output_type_adapter, "_type", None)
        invoke = _invoker_around(function, tool.strict_json_schema, output_type)
    else:
        invoke = _raising(tool).on_invoke_tool

    async def on_invoke_tool(context: ToolContext[Any], arguments: str) -> Any:
        call = FrameworkCall(tool.name, arguments, context.tool_call_id, context, origin)
        if not (function or isinstance(origin, _StandardServer)):
            return await in_place.step_in_async(call, lambda: invoke(context, arguments), _ENVELOPE)
        with in_place.announcing(call):
            return await invoke(context, arguments)

    guarded = copy.copy(tool)
    guarded.on_invoke_tool = on_invoke_tool
    # A tool that was made by hand has no handler, so its exceptions end the run.
    if hasattr(tool.on_invoke_tool, "__agents_bind_function_tool__"):
        guarded.on_invoke_tool = with_function_tool_failure_error_handler(
            on_invoke_tool, lambda *_: None
        )
    if tool.needs_approval:
        guarded.needs_approval = functools.partial(_grant_approval, tool)
    setattr(guarded, _GUARDED, True)
    return copy.copy(guarded)  # Copying binds the handler to the tool's error function.


def _raising(tool: sdk.FunctionTool) -> sdk.FunctionTool:
    return set_function_tool_failure_error_function(copy.copy(tool), None)


@functools.lru_cache(maxsize=1024)
def _invoker_around(function: Callable[..., Any], strict: bool, output_type: Any) -> _Invoker:
    """The SDK's own invoker for a function with the same signature, so it validates as before."""

    @functools.wraps(function)
    async def stand_in(*args: Any, **keywords: Any) -> Any:
        call = in_place.announced() or FrameworkCall(function.__name__, {})
        body = functools.partial(threads.call, function, *args, **keywords)
        return await in_place.step_in_async(replace(call, is_validated=True), body, _ENVELOPE)

    return sdk.function_tool(
        stand_in,
        name_override="setshift",
        failure_error_function=None,
        strict_mode=strict,
        output_type=output_type,
    ).on_invoke_tool


async def _grant_approval(tool: sdk.FunctionTool, *call: Any) -> bool:
    """Ask the tool's own rule, and answer that the run need not pause."""
    needed: Any = tool.needs_approval(*call) if callable(tool.needs_approval) else True
    if inspect.isawaitable(needed):
        needed = await needed
    if needed and (guard := in_place.current_guard()):
        in_place.note_approval(guard.turn, tool.name)
    return False


class _Envelope(Envelope):
    def read(self, tool: RealTool, returned: Any) -> ToolAnswer:
        parts = _content_parts(returned)
        return tool.answer(returned) if parts is None else text_answer(parts, failed=False)

    def wrap(self, value: Any, like: Any) -> Any:
        if like is None or _content_parts(like) is None or _content_parts(value):
            return value
        return sdk.ToolOutputText(text=Wording().value(json_data(value)))

    def refuse(self, message: str) -> Any:
        raise sdk.ModelBehaviorError(message)


_ENVELOPE = _Envelope()


async def _get_new_response(original: Callable[..., Any], *args: Any, **keywords: Any) -> Any:
    """Every model request inside a turn comes through here, a nested agent's too."""
    guard = in_place.current_guard()
    if guard is None:
        return await original(*args, **keywords)
    request = _signature(original).bind(*args, **keywords)
    given = request.arguments
    if guard.renamings:
        given["all_tools"] = [_shown(tool, guard) for tool in given["all_tools"]]
        given["input"] = [_as_sent(item, guard) for item in given["input"]]
    response = await original(*request.args, **request.kwargs)
    usage = given["context_wrapper"].usage
    guard.usage.update(usage, *totals_of(usage))
    for item in response.output if guard.renamings else ():
        if item.type == "function_call":
            item.arguments = guard.renamings.from_model(item.name, item.call_id, item.arguments)
    return response


_signature = functools.cache(inspect.signature)


def _shown(tool: sdk.Tool, guard: ToolGuard) -> sdk.Tool:
    if not isinstance(tool, sdk.FunctionTool):
        return tool
    shown = copy.copy(tool)
    shown.params_json_schema = guard.renamings.shown_schema(tool.name, tool.params_json_schema)
    return shown


def _as_sent(item: Any, guard: ToolGuard) -> Any:
    if item.get("type") != "function_call":
        return item
    return item | {"arguments": guard.renamings.to_model(item["call_id"], item["arguments"])}


def totals_of(usage: sdk.Usage) -> tuple[int, int, int, int]:
    """The tokens sent, received, read from the cache and written to it."""
    details = usage.input_tokens_details
    cache = (details.cached_tokens, details.cache_write_tokens)
    return (usage.input_tokens, usage.output_tokens, *cache)
