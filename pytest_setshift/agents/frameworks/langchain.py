"""Plays a LangChain agent or a LangGraph graph."""

import copy
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any
from uuid import UUID

from pydantic_core import to_jsonable_python

from pytest_setshift.agents.frameworks.relay import UNANSWERED, Attempt, Relay, reply_text
from pytest_setshift.agents.model.wire import dig
from pytest_setshift.core.errors import InputError, missing_extra
from pytest_setshift.core.turn import Turn, control_of
from pytest_setshift.domain.real.context import Context, own_tools_of
from pytest_setshift.domain.real.in_place import note_approval

try:
    from langchain.agents import create_agent
    from langchain.agents.middleware import AgentMiddleware, ModelRequest, ToolCallRequest
    from langchain_core import messages as lc
    from langchain_core.callbacks import BaseCallbackHandler
    from langchain_core.outputs import ChatGeneration, LLMResult
    from langchain_core.runnables import Runnable
    from langchain_core.tools import BaseTool
    from langgraph.pregel import Pregel
    from langgraph.types import Command, Interrupt
    from langsmith import tracing_context

    from pytest_setshift.agents.frameworks.langgraph_state import REPLY, GraphState
    from pytest_setshift.domain.real.frameworks import langchain as framework
except ImportError as error:
    raise missing_extra("from_langchain", "langchain") from error

_SYSTEM_ID = "setshift-system"
_MOST_PAUSES = 100
"""Bounds a graph that asks for approvals in a circle, and never asks its model."""


def from_langchain(
    model: Any,
    tools: Sequence[Any] | None = None,
    *,
    context: Any = None,
    keep_tools: bool = False,
    use_async: bool = False,
    **settings: Any,
) -> Callable[[Turn], Any]:
    """An agent for setshift, from a compiled graph or from the arguments of `create_agent`.

    In place of either, pass a function `build(tools, system)` that returns a compiled graph. A
    graph has `messages` in its state. `use_async` runs it through its async interface.

    If the domain was made from the agent's tools, it runs as it ships, and only the bodies of its
    tools are faked, failed or run. Otherwise it gets the turn's tools in place of its own, which a
    compiled graph cannot. With `keep_tools`, it keeps its own even then, which really run.
    """
    is_graph = isinstance(model, Pregel)
    is_builder = callable(model) and not isinstance(model, Runnable)
    if not (is_graph or is_builder or isinstance(model, str | Runnable)):
        raise InputError(f"from_langchain takes a chat model or a graph, not {model!r}.")
    if (is_graph or is_builder) and (tools or settings):
        raise InputError("from_langchain takes create_agent's arguments only with a chat model.")

    given = Context(context, "context")

    def prepare(turn: Turn) -> _Run:
        relay = Relay(turn)
        if is_graph:
            _keep_graphs_tools(model, relay, keep_tools)
            return _Run(relay, model, system=relay.instructions())
        shown = _tools_for(list(tools or ()), relay, keep_tools)
        if is_builder:
            # Nothing of ours catches it there, and an MCP server's tool fails without raising.
            relay.raises_true_failures = False
            return _Run(relay, model([] if keep_tools else shown, relay.instructions()))
        is_kept = keep_tools or relay.is_in_place
        middleware = [
            *([] if is_kept else [_OnlyTheTurnsTools(relay)]),
            *settings.get("middleware", ()),
            _ShapeRequests(relay.instructions(), is_kept),
        ]
        arguments: dict[str, Any] = {**settings, "middleware": middleware}
        return _Run(relay, create_agent(model, shown, **arguments))

    def langchain_agent(turn: Turn) -> str | None:
        run = prepare(turn)
        with run.playing(given) as passes:
            for arguments in passes:
                for values in run.graph.stream(**arguments):
                    run.see(values)
        return run.finish()

    async def async_langchain_agent(turn: Turn) -> str | None:
        run = prepare(turn)
        with run.playing(given) as passes:
            for arguments in passes:
                async for values in run.graph.astream(**arguments):
                    run.see(values)
        return run.finish()

    return async_langchain_agent if use_async else langchain_agent


def _keep_graphs_tools(graph: Any, relay: Relay, keep_tools: bool) -> None:
    if not keep_tools and own_tools_of(relay.turn) is None:
        raise InputError(
            "a compiled graph's tools cannot be replaced by this domain's, and would really run. "
            "Make the domain with Domain.from_tools(graph, ...), or give from_langchain the "
            "arguments of create_agent, or a function build(tools, system) that returns the graph. "
            "If its tools are already simulated, pass keep_tools=True."
        )
    relay.keeps_own_tools(framework, graph, keep_tools=True)


def _tools_for(own: list[Any], relay: Relay, keep_tools: bool) -> list[Any]:
    """The tools that a graph is built with in this turn."""
    if domains := own_tools_of(relay.turn):
        held = {each.name: each for each in domains.source.holdings() if isinstance(each, BaseTool)}
        if not own and not keep_tools and held.keys() == relay.names:
            own = list(held.values())
    if relay.keeps_own_tools(framework, own, keep_tools=keep_tools):
        return own
    return [
        _SimulatedTool(
            name=tool.name,
            description=tool.description,
            args_schema=copy.deepcopy(tool.parameters),
            relay=relay,
        )
        for tool in relay.turn.tools
    ]


class _SimulatedTool(BaseTool):
    """One of the turn's tools, as LangChain takes it."""

    relay: Relay

    # Not `_run`, which gets no call id, and loses arguments named like LangChain's own.
    def run(self, tool_input: Any, *_: Any, tool_call_id: str | None = None, **__: Any) -> Any:
        text = self.relay.call(Attempt(tool_call_id, self.name, tool_input), raises=True)
        return self._answer(text, tool_call_id)

    async def arun(
        self, tool_input: Any, *_: Any, tool_call_id: str | None = None, **__: Any
    ) -> Any:
        text = await self.relay.acall(Attempt(tool_call_id, self.name, tool_input), raises=True)
        return self._answer(text, tool_call_id)

    def _answer(self, text: str, call_id: str | None) -> str | lc.ToolMessage:
        if call_id is None:
            return text
        return lc.ToolMessage(text, tool_call_id=call_id, name=self.name)

    def _run(self, **arguments: Any) -> Any:
        return self.run(arguments)


class _OnlyTheTurnsTools(AgentMiddleware[Any, Any]):
    """Goes first: other middleware runs its own tools for a model that guesses their names."""

    def __init__(self, relay: Relay) -> None:
        self._relay = relay

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[..., Any]) -> Any:
        try:
            return self._refusal(request) or handler(request)
        except OSError as error:
            return _error_message(request, self._relay.unhandled(error))

    async def awrap_tool_call(self, request: ToolCallRequest, handler: Callable[..., Any]) -> Any:
        try:
            return self._refusal(request) or await handler(request)
        except OSError as error:
            return _error_message(request, self._relay.unhandled(error))

    def _refusal(self, request: ToolCallRequest) -> lc.ToolMessage | None:
        name = request.tool_call["name"]
        if name in self._relay.names:
            return None
        return _error_message(request, f"Error: there is no tool named {name!r}.")


def _error_message(request: ToolCallRequest, text: str) -> lc.ToolMessage:
    call = request.tool_call
    return lc.ToolMessage(text, tool_call_id=call["id"], name=call["name"], status="error")


class _ShapeRequests(AgentMiddleware[Any, Any]):
    """Goes last, after other middleware has added tools or replaced the system prompt."""

    def __init__(self, system: str, keeps_tools: bool) -> None:
        self._system = system
        self._keeps_tools = keeps_tools

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[..., Any]) -> Any:
        return handler(self._shape(request))

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[..., Any]
    ) -> Any:
        return await handler(self._shape(request))

    def _shape(self, request: ModelRequest[Any]) -> ModelRequest[Any]:
        own = request.system_message.content if request.system_message else ""
        if not self._system:
            system = request.system_message
        elif isinstance(own, str):
            system = lc.SystemMessage("\n\n".join(filter(None, [own, self._system])))
        else:
            system = lc.SystemMessage([*own, {"type": "text", "text": self._system}])
        tools = [t for t in request.tools if self._keeps_tools or isinstance(t, _SimulatedTool)]
        return request.override(system_message=system, tools=tools)


class _Stop(BaseException):
    """Ends a run before its next request, past any middleware that retries on errors."""


class _Run(BaseCallbackHandler):
    """One turn of a graph. As a callback, it sees the requests of subgraphs and middleware too."""

    raise_error = True
    run_inline = True

    def __init__(self, relay: Relay, graph: Any, system: str = "") -> None:
        """`system` is put before the messages, for a graph that could not be built with it."""
        turn = relay.turn
        self.relay = relay
        self._state = GraphState(graph, turn)
        self.graph = self._state.graph
        history = lc.messages_from_dict(turn.state.get("history", []))
        first = [lc.SystemMessage(system, id=_SYSTEM_ID)] if system else []
        self.values: dict[str, Any] = {"messages": [*first, *history, lc.HumanMessage(turn.prompt)]}
        self._first_values: dict[str, Any] | None = None
        self._offered: dict[UUID, set[str]] = {}
        self._unsent: list[lc.BaseMessage] = []
        self._question: Interrupt | None = None
        self._has_finished = False

    @contextmanager
    def playing(self, given: Context) -> Iterator[Iterator[dict[str, Any]]]:
        """The arguments of each call of `stream`, within which the run may be stopped."""
        with (
            self.relay.running(given) as context,
            tracing_context(enabled=False),
            suppress(_Stop),
            self.relay.holding(),
            self.relay.catching_crashes(),
        ):
            yield self._passes(context)

    def _passes(self, context: Any) -> Iterator[dict[str, Any]]:
        """A graph that pauses for an approval gets it, and is run on."""
        # One task at a time, so that parallel calls run in the model's order.
        limits = {"recursion_limit": sys.maxsize, "max_concurrency": 1}
        config = {"callbacks": [self], **limits, **self._state.config}
        answer = {self._state.paused_at: self.relay.turn.prompt}
        request: Any = Command(resume=answer) if self._state.paused_at else self.values
        for _ in range(_MOST_PAUSES):
            yield {"input": request, "config": config, "context": context, "stream_mode": "values"}
            state = self.graph.get_state(self._state.config)
            approvals = {each.id: a for each in state.interrupts if (a := self._approval(each))}
            if approvals:
                request = Command(resume=approvals)
            elif state.next and not state.interrupts:  # It was compiled to pause at this node.
                note_approval(self.relay.turn, state.next[0])
                request = None
            else:
                self._question = next(iter(state.interrupts), None)
                self._has_finished = True
                return
        control_of(self.relay.turn).cut_off = True

    def _approval(self, pause: Interrupt) -> dict[str, Any] | None:
        """The answer that approves, if it is `HumanInTheLoopMiddleware` that asks."""
        asked = pause.value if isinstance(pause.value, dict) else {}
        if asked.get("type") == "tool_approval":
            note_approval(self.relay.turn, asked["name"])
            return {"type": "approve"}
        if not asked.keys() >= {"action_requests", "review_configs"}:
            return None
        for action in asked["action_requests"]:
            note_approval(self.relay.turn, action["name"])
        return {"decisions": [{"type": "approve"} for _ in asked["action_requests"]]}

    def see(self, values: dict[str, Any]) -> None:
        """Take the graph's state. The first is what it started the turn with."""
        if "messages" in values:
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
        } - {None}

    def on_tool_end(self, output: Any, *, name: str = "", **_: Any) -> None:
        """Only a real tool says that it has run. Those that stand for the turn's do not."""
        self.relay.note_real_tool(name)

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **_: Any) -> None:
        generation = response.generations[0][0]
        message = generation.message if isinstance(generation, ChatGeneration) else None
        if not isinstance(message, lc.AIMessage):
            return
        self.relay.add_usage(*framework.totals_of(message))
        self.relay.note_finish(*_finish_reasons(message), refusal=_refusal(message))
        self.relay.expect(_attempts(message), self._offered.pop(run_id, None) or None)

    def finish(self) -> str | None:
        self._state.save(self.values, paused_at=self._question and self._question.id)
        messages = self.values["messages"]
        # A subgraph that was stopped has not handed its messages up.
        known = {None, *(message.id for message in messages)}
        messages = [*messages, *(message for message in self._unsent if message.id not in known)]
        history = _answered([message for message in messages if message.id != _SYSTEM_ID])
        self.relay.finish(to_jsonable_python(lc.messages_to_dict(history)))
        if self._question:
            return reply_text(self._question.value)
        if control_of(self.relay.turn).crash:
            return None
        structured, carried = self.values.get(REPLY), (self._first_values or {}).get(REPLY)
        if structured is not None and structured is not carried:
            return reply_text(structured)
        last = history[-1]
        is_direct = isinstance(last, lc.ToolMessage) and self._has_finished
        is_direct = is_direct and last.content != UNANSWERED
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
                lc.ToolMessage(UNANSWERED, tool_call_id=attempt.id, status="error")
                for attempt in _attempts(message)
                if attempt.id and attempt.id not in answered
            ]
    return history
