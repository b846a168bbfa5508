"""Plays a LangChain agent or a LangGraph graph."""

import copy
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any
from uuid import UUID, uuid4

from pydantic_core import to_jsonable_python

from pytest_setshift.agents.frameworks.relay import NOT_RUN, Attempt, Relay, reply_text
from pytest_setshift.agents.frameworks.shared import SharedObject
from pytest_setshift.agents.model.wire import dig
from pytest_setshift.core.errors import InputError, missing_extra
from pytest_setshift.core.turn import Turn

try:
    from langchain.agents import create_agent
    from langchain_core import messages as lc
    from langchain_core.callbacks import BaseCallbackHandler
    from langchain_core.outputs import ChatGeneration, LLMResult
    from langchain_core.runnables import Runnable
    from langgraph.pregel import Pregel
    from langsmith import tracing_context

    from pytest_setshift.agents.frameworks.langchain_failures import raise_failures
    from pytest_setshift.agents.frameworks.langchain_state import REPLY, dump_state, starting_from
    from pytest_setshift.agents.frameworks.langchain_tools import (
        RefuseOtherTools,
        ShapeRequests,
        SimulatedTool,
    )
except ImportError as error:
    raise missing_extra("from_langchain", "langchain") from error

_SYSTEM_ID = "setshift-system"


def from_langchain(
    model: Any,
    tools: Sequence[Any] | None = None,
    *,
    context: Any = None,
    keep_tools: bool = False,
    use_async: bool = False,
    **settings: Any,
) -> Callable[[Turn], Any]:
    """An agent for setshift, from the arguments of `create_agent`, with the turn's tools.

    In place of a model, pass a function `build(tools, system)` that returns a compiled graph with
    `messages` in its state. With `keep_tools`, the agent keeps its own tools, which really run,
    and is given no others; a compiled graph is accepted only then. `use_async` runs the graph
    through its async interface.
    """
    is_graph = isinstance(model, Pregel)
    is_builder = callable(model) and not isinstance(model, Runnable)
    if is_graph and not keep_tools:
        raise InputError(
            "a compiled graph's tools cannot be replaced, and would really run. Give "
            "from_langchain the arguments of create_agent, or a function build(tools, system) "
            "that returns the graph. If its tools are already simulated, pass keep_tools=True."
        )
    if not (is_graph or is_builder or isinstance(model, str | Runnable)):
        raise InputError(f"from_langchain takes a chat model or a graph, not {model!r}.")
    if (is_graph or is_builder) and (tools or settings):
        raise InputError("from_langchain takes create_agent's arguments only with a chat model.")

    shared = SharedObject(context, "context")

    def prepare(turn: Turn) -> tuple[_Run, Any]:
        run = _Run(turn, context)
        simulated = [] if keep_tools else _simulated_tools(run.relay)
        system = run.relay.instructions(keep_tools)
        if is_graph:
            graph = model
            run.values["messages"][:0] = [lc.SystemMessage(system, id=_SYSTEM_ID)] if system else []
        elif is_builder:
            graph = model(simulated, system)
        else:
            middleware = [
                *([] if keep_tools else [RefuseOtherTools(run.relay.names)]),
                *settings.get("middleware", ()),
                ShapeRequests(system, keep_tools),
            ]
            arguments: dict[str, Any] = {**settings, "middleware": middleware}
            graph = create_agent(model, tools if keep_tools else simulated, **arguments)
        if run.relay.own_tools():
            raise_failures(graph, run.relay)
        return run, starting_from(graph, turn)

    def langchain_agent(turn: Turn) -> str | None:
        run, graph = prepare(turn)
        with shared.watching(turn), run.playing() as arguments:
            for values in graph.stream(**arguments):
                run.see(values)
        return run.finish(graph)

    async def async_langchain_agent(turn: Turn) -> str | None:
        run, graph = prepare(turn)
        with shared.watching(turn), run.playing() as arguments:
            async for values in graph.astream(**arguments):
                run.see(values)
        return run.finish(graph)

    return async_langchain_agent if use_async else langchain_agent


def _simulated_tools(relay: Relay) -> list[SimulatedTool]:
    direct = _returning_directly(relay)
    return [
        SimulatedTool(
            name=tool.name,
            description=tool.description,
            args_schema=copy.deepcopy(tool.parameters),
            relay=relay,
            return_direct=tool.name in direct,
        )
        for tool in relay.turn.tools
    ]


def _returning_directly(relay: Relay) -> set[str]:
    return {tool.name for tool in relay.own_tools() if tool.returns_directly}


class _Stop(BaseException):
    """Ends a run before its next request, past any middleware that retries on errors."""


class _Run(BaseCallbackHandler):
    """One turn of a graph. As a callback, it sees the requests of subgraphs and middleware too."""

    raise_error = True
    run_inline = True

    def __init__(self, turn: Turn, context: Any) -> None:
        self.relay = Relay(turn)
        history = lc.messages_from_dict(turn.state.get("history", []))
        self.values: dict[str, Any] = {"messages": [*history, lc.HumanMessage(turn.prompt)]}
        self._first_values: dict[str, Any] | None = None
        self._context = context
        self._offered: dict[UUID, set[str]] = {}
        self._unsent: list[lc.BaseMessage] = []

    @contextmanager
    def playing(self) -> Iterator[dict[str, Any]]:
        """The arguments of `stream`, within which the run may be stopped."""
        # One task at a time, so that parallel calls run in the model's order.
        config = {
            "callbacks": [self],
            "recursion_limit": sys.maxsize,
            "max_concurrency": 1,
            "configurable": {"thread_id": str(uuid4())},
        }
        with tracing_context(enabled=False), suppress(_Stop), self.relay.holding():
            yield {
                "input": self.values,
                "config": config,
                "context": self._context,
                "stream_mode": "values",
            }

    def see(self, values: dict[str, Any]) -> None:
        """Take the graph's state. The first is what it started the turn with."""
        self._first_values = self._first_values or values
        self.values = values

    def on_chat_model_start(
        self, serialized: Any, messages: list[list[lc.BaseMessage]], *, run_id: UUID, **extra: Any
    ) -> None:
        if not self.relay.may_request():
            self._unsent = messages[0]
            raise _Stop
        tools = extra.get("invocation_params", {}).get("tools") or []
        self._offered[run_id] = {
            tool.get("function", tool).get("name") for tool in tools if isinstance(tool, dict)
        }

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **_: Any) -> None:
        generation = response.generations[0][0]
        message = generation.message if isinstance(generation, ChatGeneration) else None
        if not isinstance(message, lc.AIMessage):
            return
        if usage := message.usage_metadata:
            details = usage.get("input_token_details", {})
            cached, written = details.get("cache_read", 0), details.get("cache_creation", 0)
            self.relay.add_usage(usage["input_tokens"], usage["output_tokens"], cached, written)
        self.relay.note_finish(*_finish_reasons(message), refusal=_refusal(message))
        self.relay.expect(_attempts(message), self._offered.pop(run_id, set()))

    def finish(self, graph: Any) -> str | None:
        dump_state(graph, self.values, self.relay.turn)
        messages = self.values["messages"]
        # A subgraph that was stopped has not handed its messages up.
        known = {None, *(message.id for message in messages)}
        messages = [*messages, *(message for message in self._unsent if message.id not in known)]
        history = _answered([message for message in messages if message.id != _SYSTEM_ID])
        self.relay.finish(to_jsonable_python(lc.messages_to_dict(history)))
        structured, carried = self.values.get(REPLY), (self._first_values or {}).get(REPLY)
        if structured is not None and structured is not carried:
            return reply_text(structured)
        last = history[-1]
        is_direct = isinstance(last, lc.ToolMessage) and last.name in _returning_directly(
            self.relay
        )
        return str(last.text) if is_direct or isinstance(last, lc.AIMessage) else None


def _finish_reasons(message: lc.AIMessage) -> list[object]:
    """Each of LangChain's integrations keeps its provider's own name for the field."""
    about = message.response_metadata
    reasons = [about.get(name) for name in ("finish_reason", "stop_reason", "stopReason")]
    return [*reasons, dig(about, "incomplete_details", "reason")]


def _refusal(message: lc.AIMessage) -> object:
    blocks = message.content if isinstance(message.content, list) else []
    parts = [message.additional_kwargs, *blocks]
    return next(filter(None, (dig(part, "refusal") for part in parts)), None)


def _attempts(message: lc.AIMessage) -> list[Attempt]:
    # LangChain files unreadable calls apart, and forgets where they stood among the others.
    calls: list[Any] = [*message.tool_calls, *message.invalid_tool_calls]
    return [Attempt(call["id"], call["name"] or "", call["args"]) for call in calls]


def _answered(messages: list[lc.BaseMessage]) -> list[lc.BaseMessage]:
    """The messages with an answer to every call, without which providers refuse them."""
    answered = {each.tool_call_id for each in messages if isinstance(each, lc.ToolMessage)}
    history = []
    for message in messages:
        history.append(message)
        if isinstance(message, lc.AIMessage):
            history += [
                lc.ToolMessage(NOT_RUN, tool_call_id=attempt.id, status="error")
                for attempt in _attempts(message)
                if attempt.id and attempt.id not in answered
            ]
    return history
