"""The tools of the OpenAI Agents SDK."""

import copy
import json
import warnings
from collections.abc import Sequence
from contextlib import AsyncExitStack
from contextvars import ContextVar
from dataclasses import replace
from typing import Any
from uuid import uuid4

import agents as sdk
from agents.mcp import MCPServer
from agents.tool import (
    invoke_function_tool,
    resolve_function_tool_failure_error_function,
    set_function_tool_failure_error_function,
)
from agents.tool_context import ToolContext

from pytest_setshift.core.errors import InputError
from pytest_setshift.core.text import encodable
from pytest_setshift.domain.real import threads
from pytest_setshift.domain.real.tool import (
    Reader,
    RealTool,
    ToolAnswer,
    Wording,
    report_usage,
    text_answer,
)

_mcp_errors: ContextVar[list[bool]] = ContextVar("setshift_mcp_errors")
"""Whether each MCP result of the running call was an error, which the SDK's output leaves out."""


def reader(part: Any, context: Any) -> Reader:
    agents = _with_handoffs(_as_agent(part))
    for agent in agents:
        for tool in agent.tools:
            if not isinstance(tool, sdk.FunctionTool):
                left_out = f"{agent.name!r} is tested without {tool.name}, which is no function."
                warnings.warn(left_out, stacklevel=2)

    async def read(stack: AsyncExitStack) -> list[RealTool]:
        servers = {id(server): server for agent in agents for server in agent.mcp_servers}
        for server in servers.values():
            await _connect(server, stack)
        tools: list[RealTool] = []
        for agent in agents:
            listed = await agent.get_all_tools(sdk.RunContextWrapper(context))
            functions = [each for each in listed if isinstance(each, sdk.FunctionTool)]
            own = [_Function(each, agent, context).real_tool for each in functions]
            # Agents often share a tool.
            tools += [tool for tool in own if tool not in tools]
        return tools

    return read


def has_servers(part: Any) -> bool:
    return any(agent.mcp_servers for agent in _with_handoffs(_as_agent(part)))


def _as_agent(part: Any) -> sdk.Agent[Any]:
    if isinstance(part, sdk.Agent):
        return part
    if isinstance(part, sdk.FunctionTool):
        return sdk.Agent("setshift", tools=[part])
    if isinstance(part, MCPServer):
        return sdk.Agent("setshift", mcp_servers=[part])
    raise InputError(f"a {type(part).__name__} is no function tool, so leave it out.")


def _with_handoffs(first: sdk.Agent[Any]) -> list[sdk.Agent[Any]]:
    """The agent, and all that it can reach. Handoffs can be cyclic."""
    found = [first]
    for agent in found:
        for handoff in agent.handoffs:
            target = _target(handoff)
            if isinstance(target, sdk.Agent) and not any(target is each for each in found):
                found.append(target)
    return found


def _target(handoff: sdk.Agent[Any] | sdk.Handoff[Any, Any]) -> object:
    if isinstance(handoff, sdk.Agent):
        return handoff
    # The public way to the target is to take the handoff, which would run the user's callback.
    reference = getattr(handoff, "_agent_ref", None)
    return reference() if reference else None


def _tools_behind(tool: sdk.FunctionTool) -> frozenset[str]:
    """All that a tool from `Agent.as_tool` can reach. The SDK has no public way to its agent."""
    reached: list[Any] = [tool]
    for each in reached:
        if isinstance(inner := getattr(each, "_agent_instance", None), sdk.Agent):
            tools = [tool for agent in _with_handoffs(inner) for tool in agent.tools]
            reached += [tool for tool in tools if not any(tool is known for known in reached)]
    return frozenset(each.name for each in reached[1:])


async def _connect(server: MCPServer, stack: AsyncExitStack) -> None:
    if getattr(server, "session", None) is None:
        stack.push_async_callback(server.cleanup)
        await server.connect()  # type: ignore[no-untyped-call]
    stack.callback(setattr, server, "custom_data_extractor", server.custom_data_extractor)
    server.custom_data_extractor = lambda result: _mcp_errors.get([]).append(bool(result.is_error))


class _Function(Wording):
    """Calls one function tool as the SDK's runner would, and words its results as that would."""

    def __init__(self, tool: sdk.FunctionTool, agent: sdk.Agent[Any], context: Any) -> None:
        self._agent = agent
        self._context = context
        formatter = resolve_function_tool_failure_error_function(tool)
        self._format_error = formatter or sdk.default_tool_error_function
        # The original turns its errors into text, which would look like success.
        self._tool = set_function_tool_failure_error_function(copy.copy(tool), None)
        self._tool.timeout_behavior = "raise_exception"
        schema = copy.deepcopy(tool.params_json_schema)
        self.real_tool = RealTool(
            name=tool.name,
            description=tool.description,
            parameters=schema,
            strict=tool.strict_json_schema,
            invoke=self._invoke,
            wording=self,
            runs_others=_tools_behind(tool),
        )

    def value(self, value: Any) -> str:
        parts = _content_parts(value)
        return str(value) if parts is None else "\n".join(parts)

    def failure(self, message: str) -> str:
        return self._error_text(RuntimeError(message))

    def refusal(self, message: str) -> str:
        return self._error_text(sdk.ModelBehaviorError(message))

    def _error_text(self, error: Exception) -> str:
        text = self._format_error(sdk.RunContextWrapper(self._context), error)
        return str(threads.settled(text))

    async def _invoke(self, arguments: dict[str, Any]) -> ToolAnswer:
        sent = json.dumps(arguments)
        call = ToolContext(
            self._context,
            tool_name=self._tool.name,
            tool_call_id=f"call_{uuid4().hex}",
            tool_arguments=sent,
            agent=self._agent,
            run_config=sdk.RunConfig(tracing_disabled=True),
        )
        before = sdk.ToolInputGuardrailData(call, self._agent)
        if rejection := await _rejection(self._tool.tool_input_guardrails, before):
            return rejection
        _mcp_errors.set([])
        try:
            value = await invoke_function_tool(
                function_tool=self._tool, context=call, arguments=sent
            )
        except Exception as error:
            return await self._failed(call, error)
        finally:
            usage = call.usage
            cached = usage.input_tokens_details.cached_tokens
            report_usage(usage.input_tokens, usage.output_tokens, cached)
        after = sdk.ToolOutputGuardrailData(call, self._agent, value)
        if rejection := await _rejection(self._tool.tool_output_guardrails, after):
            return rejection
        parts = _content_parts(value)
        if parts is None and not any(_mcp_errors.get()):
            return self.real_tool.answer(value)
        return text_answer(parts or [], failed=any(_mcp_errors.get()))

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
