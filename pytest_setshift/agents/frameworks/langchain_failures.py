"""Lets a graph's own middleware, handlers and retry policies meet the failures of its tools."""

from collections.abc import Callable
from typing import Any

from langchain.agents.middleware import ToolCallRequest
from langchain_core.messages import ToolMessage
from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel

from pytest_setshift.agents.frameworks.langchain_tools import SimulatedTool
from pytest_setshift.agents.frameworks.relay import Relay

_Execute = Callable[[ToolCallRequest], Any]


def raise_failures(graph: Any, relay: Relay, *, is_retried: bool = False) -> None:
    """Have the turn's tools raise in each `ToolNode` of a graph that was built for this turn."""
    if not isinstance(graph, Pregel):
        return
    for node in graph.nodes.values():
        has_policy = is_retried or bool(node.retry_policy or graph.retry_policy)
        if not isinstance(node.bound, ToolNode):
            raise_failures(node.bound, relay, is_retried=has_policy)
            continue
        ours = [
            each for each in node.bound.tools_by_name.values() if isinstance(each, SimulatedTool)
        ]
        for tool in ours:
            tool.raises = True
        # A retry policy sees only the exceptions that leave its node.
        if ours and not has_policy:
            _catch_last(node.bound, relay)


def _catch_last(node: ToolNode, relay: Relay) -> None:
    """Go around the node's own wrappers. LangGraph has no public way to add one to a made node."""
    wrap, async_wrap = node._wrap_tool_call, node._awrap_tool_call

    def message(request: ToolCallRequest, error: OSError) -> ToolMessage:
        name, call_id = request.tool_call["name"], request.tool_call["id"]
        return ToolMessage(relay.unhandled(error), tool_call_id=call_id, name=name, status="error")

    def catch(request: ToolCallRequest, execute: _Execute) -> Any:
        try:
            return wrap(request, execute) if wrap else execute(request)
        except OSError as error:
            return message(request, error)

    async def catch_async(request: ToolCallRequest, execute: _Execute) -> Any:
        try:
            return await (async_wrap(request, execute) if async_wrap else execute(request))
        except OSError as error:
            return message(request, error)

    node._wrap_tool_call = catch
    # A node that has only a sync wrapper uses that in an async run too.
    if async_wrap or not wrap:
        node._awrap_tool_call = catch_async
