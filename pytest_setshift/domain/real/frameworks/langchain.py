"""The tools of LangChain, and those of a LangGraph graph."""

import json
from collections.abc import Callable
from contextlib import AsyncExitStack
from typing import Any
from uuid import uuid4

from pydantic import BaseModel

from pytest_setshift.core.errors import InputError, missing_extra
from pytest_setshift.domain.real.signature import refusing_bad_arguments
from pytest_setshift.domain.real.tool import (
    InvalidArguments,
    Reader,
    RealTool,
    ToolAnswer,
    Wording,
    text_answer,
)

try:
    from langchain_core.messages import AIMessage, ToolMessage
    from langchain_core.runnables.config import var_child_runnable_config
    from langchain_core.tools import BaseTool, BaseToolkit
    from langchain_core.utils.function_calling import convert_to_openai_tool
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import tool_node
    from langgraph.pregel import Pregel
    from langsmith import tracing_context
except ImportError as error:
    raise missing_extra("Reading LangChain tools", "langchain") from error


def reader(part: Any, context: Any) -> Reader:
    tools = {id(tool): tool for tool in _tools_in(part)}.values()
    if not tools:
        raise InputError("this graph has no ToolNode, so give a list of its tools instead.")
    store = part.store if isinstance(part, Pregel) else None

    async def read(_: AsyncExitStack) -> list[RealTool]:
        return [_real_tool(tool, context, store) for tool in tools]

    return read


def has_servers(part: Any) -> bool:
    """Never, since even a tool of an MCP server carries its own description."""
    return False


def _tools_in(part: Any) -> list[BaseTool]:
    if isinstance(part, BaseTool):
        return [part]
    if isinstance(part, BaseToolkit):
        return part.get_tools()
    if isinstance(part, tool_node.ToolNode):
        return list(part.tools_by_name.values())
    if isinstance(part, Pregel):
        return [tool for node in part.nodes.values() for tool in _tools_in(node.bound)]
    return []


def _real_tool(tool: BaseTool, context: Any, store: Any) -> RealTool:
    # Only a graph can inject a tool's runtime, state and store.
    builder = StateGraph(MessagesState)
    builder.add_node("tool", tool_node.ToolNode([tool], handle_tool_errors=False))
    graph: Any = builder.add_edge(START, "tool").compile(store=store)

    async def invoke(arguments: dict[str, Any]) -> ToolAnswer:
        call = {"name": tool.name, "args": arguments, "id": f"call_{uuid4().hex}"}
        # Otherwise this graph would take itself for a part of the one whose agent is calling.
        var_child_runnable_config.set(None)
        try:
            with tracing_context(enabled=False):
                request = {"messages": [AIMessage("", tool_calls=[call])]}
                state = await graph.ainvoke(request, context=context)
        except tool_node.ToolInvocationError as error:
            raise InvalidArguments(error.message) from None
        answers = [each for each in state["messages"] if isinstance(each, ToolMessage)]
        return text_answer(_texts(answers[-1]), failed=answers[-1].status == "error")

    shown = convert_to_openai_tool(tool)["function"]
    return RealTool(
        name=shown["name"],
        description=shown.get("description", ""),
        parameters=shown["parameters"],
        strict=shown.get("strict"),
        invoke=invoke,
        wording=_Wording(),
        validate=_validator(tool.tool_call_schema),
        returns_directly=tool.return_direct,
    )


def _validator(model: Any) -> Callable[[dict[str, Any]], dict[str, Any]] | None:
    if not (isinstance(model, type) and issubclass(model, BaseModel)):
        return None

    def validate(arguments: dict[str, Any]) -> dict[str, Any]:
        with refusing_bad_arguments():
            return dict(model.model_validate(arguments))

    return validate


def _texts(message: ToolMessage) -> list[str]:
    if isinstance(message.content, str):
        return [message.content]
    if not message.content:
        return ["[]"]
    return [
        block if isinstance(block, str) else block.get("text", f"[{block.get('type')}]")
        for block in message.content
    ]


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
