"""Plays an agent from the OpenAI Agents SDK."""

import copy
import inspect
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

from pydantic_core import to_jsonable_python

from pytest_setshift.agents.frameworks.relay import NOT_RUN, UNANSWERED, Attempt, Relay, reply_text
from pytest_setshift.core.environment import Tool
from pytest_setshift.core.errors import InputError, PlayError, missing_extra
from pytest_setshift.core.turn import Turn
from pytest_setshift.domain.real import in_place
from pytest_setshift.domain.real.context import Context

try:
    from agents import (
        Agent,
        AgentsException,
        FunctionTool,
        Handoff,
        ItemHelpers,
        ModelResponse,
        RunConfig,
        RunContextWrapper,
        RunHooks,
        Runner,
        ToolExecutionConfig,
        handoff,
    )
    from agents.run_config import CallModelData, ModelInputData
    from agents.sandbox import SandboxAgent
    from agents.tool import resolve_function_tool_failure_error_function
    from agents.tool_context import ToolContext

    from pytest_setshift.domain.real.frameworks import openai_agents as framework
except ImportError as error:
    raise missing_extra("from_openai_agents", "openai-agents") from error

_ORIGINAL = "_setshift_original"
"""On the copy of an agent that is made for one turn, the attribute that holds the agent itself."""


def from_openai_agents(
    agent: Agent[Any],
    *,
    context: Any = None,
    run_config: RunConfig | None = None,
    keep_tools: bool = False,
    restart: bool = False,
) -> Callable[[Turn], Awaitable[str | None]]:
    """An agent for setshift that runs `agent`, and every agent that it hands off to.

    If the domain was made from their tools, they run as they ship, and only the bodies of their
    tools are faked, failed or run. Otherwise they get the turn's tools in place of their own. With
    `keep_tools`, they keep their own even then, which really run, and are given no others.

    A turn starts at the agent that answered the last one or, with `restart`, always at `agent`.
    """
    if not isinstance(agent, Agent):
        raise InputError(f"from_openai_agents takes an agents.Agent, not {type(agent).__name__}.")
    own_config = run_config or RunConfig()
    config = replace(
        own_config,
        tracing_disabled=True,
        tool_not_found_behavior="return_error_to_model",
        tool_execution=replace(
            own_config.tool_execution or ToolExecutionConfig(), max_function_tool_concurrency=1
        ),
    )
    team = _Team(agent)
    given = Context(context, "context")

    async def openai_agent(turn: Turn) -> str | None:
        relay = Relay(turn)
        is_kept = relay.keeps_own_tools(framework, agent, keep_tools=keep_tools)
        first = agent if restart else team.in_charge(turn)
        items: list[Any] = [
            *turn.state.get("history", []),
            {"role": "user", "content": turn.prompt},
        ]
        if relay.is_in_place:
            _refuse_sandbox_agent(first)
            turn_config = _with_instructions(config, relay.instructions())
        else:
            first, turn_config = _adapt(first, relay, is_kept), config
        output = None
        with relay.running(given) as value, relay.catching_crashes():
            try:
                result = await Runner.run(
                    first,
                    items,
                    context=value,
                    max_turns=None,
                    hooks=_Watcher(relay, team),
                    run_config=turn_config,
                )
            except AgentsException as error:
                played = error.run_data.new_items if error.run_data else []
                items = _answered([*items, *(item.to_input_item() for item in played)])
                if not isinstance(error, _Stop):
                    raise
            else:
                items, output = result.to_input_list(), result.final_output
        relay.finish(to_jsonable_python(items))
        return reply_text(output)

    return openai_agent


def _answered(items: list[Any]) -> list[Any]:
    """The items with an answer to every call, without which providers refuse them."""
    answered = {item["call_id"] for item in items if item.get("type") == "function_call_output"}
    calls = [item["call_id"] for item in items if item.get("type") == "function_call"]
    return items + [
        {"type": "function_call_output", "call_id": call_id, "output": UNANSWERED}
        for call_id in calls
        if call_id not in answered
    ]


def _with_instructions(config: RunConfig, added: str) -> RunConfig:
    """Add to the instructions on their way to the model, so that the agents stay as they are."""
    own_filter = config.call_model_input_filter

    async def add(data: CallModelData[Any]) -> ModelInputData:
        filtered = own_filter(data) if own_filter else data.model_data
        request = await filtered if inspect.isawaitable(filtered) else filtered
        if in_place.is_inside_a_tool():
            return request
        instructions = "\n\n".join(filter(None, [request.instructions, added]))
        return replace(request, instructions=instructions)

    return replace(config, call_model_input_filter=add) if added else config


def _refuse_sandbox_agent(agent: Agent[Any]) -> None:
    if isinstance(agent, SandboxAgent):
        raise InputError(
            f"{agent.name!r} is a SandboxAgent, whose tools cannot be replaced. Pass a plain Agent "
            "with its instructions and model."
        )


class _Team:
    """Finds the agent that a handoff left in charge, of which a conversation saves the name."""

    def __init__(self, first: Agent[Any]) -> None:
        self._first = first
        self._handed_to: dict[str, Agent[Any]] = {}

    def put_in_charge(self, agent: Agent[Any], turn: Turn) -> None:
        self._handed_to[agent.name] = getattr(agent, _ORIGINAL, agent)
        turn.state["agent"] = agent.name

    def in_charge(self, turn: Turn) -> Agent[Any]:
        if (name := turn.state.get("agent")) is None:
            return self._first
        named = [agent for agent in framework.team_of(self._first) if agent.name == name]
        if len(named) == 1:
            return named[0]
        if not named and name in self._handed_to:
            return self._handed_to[name]
        raise PlayError(
            f"a handoff left the agent {name!r} in charge, but {len(named)} agents in `handoffs` "
            "have that name. Give each its own, or pass restart=True if your application starts "
            "every turn at its first agent."
        )


def _adapt(agent: Agent[Any], relay: Relay, keep_tools: bool) -> Agent[Any]:
    """A copy of `agent` for one turn. Handoffs are adapted when taken, since they can be cyclic."""

    async def instructions(context: RunContextWrapper[Any], _: Agent[Any]) -> str:
        own = await agent.get_system_prompt(context)
        return "\n\n".join(filter(None, [own, relay.instructions()]))

    def adapt_handoff(target: Agent[Any] | Handoff[Any, Any]) -> Handoff[Any, Any]:
        original = target if isinstance(target, Handoff) else handoff(target)

        async def take(context: RunContextWrapper[Any], arguments: str) -> Agent[Any]:
            taker = await original.on_invoke_handoff(context, arguments)
            return _adapt(taker, relay, keep_tools)

        return replace(original, on_invoke_handoff=take)

    if not keep_tools:
        _refuse_sandbox_agent(agent)
    adapted = agent.clone(
        instructions=instructions,
        handoffs=[adapt_handoff(target) for target in agent.handoffs],
        mcp_servers=agent.mcp_servers if keep_tools else [],
        tools=[_kept(tool, relay) for tool in agent.tools]
        if keep_tools
        else [_simulated(tool, relay, agent) for tool in relay.turn.tools],
    )
    setattr(adapted, _ORIGINAL, agent)
    return adapted


def _simulated(tool: Tool, relay: Relay, agent: Agent[Any]) -> FunctionTool:
    own = [
        each for each in agent.tools if isinstance(each, FunctionTool) and each.name == tool.name
    ]
    raises = any(resolve_function_tool_failure_error_function(each) is None for each in own)

    @in_place.relaying
    async def call(context: ToolContext[Any], arguments: str) -> str:
        attempt = Attempt(context.tool_call_id, tool.name, arguments)
        try:
            return await relay.acall(attempt, raises=raises)
        except OSError as error:
            return relay.unhandled(error)

    schema = copy.deepcopy(tool.parameters)
    return FunctionTool(tool.name, tool.description, schema, call, strict_json_schema=tool.strict)


def _kept(tool: Any, relay: Relay) -> Any:
    if not isinstance(tool, FunctionTool):
        return tool

    async def call(context: ToolContext[Any], arguments: str) -> Any:
        with relay.holding():
            return await tool.on_invoke_tool(context, arguments)
        return NOT_RUN

    kept = copy.copy(tool)
    kept.on_invoke_tool = call
    return kept


class _Stop(AgentsException):
    """Ends a run before its next request. The SDK attaches the items so far."""


class _Watcher(RunHooks[Any]):
    """Joins the agent's run to the turn, through the SDK's hooks."""

    def __init__(self, relay: Relay, team: _Team) -> None:
        self._relay = relay
        self._team = team

    async def on_handoff(
        self, context: RunContextWrapper[Any], from_agent: Agent[Any], to_agent: Agent[Any]
    ) -> None:
        if self._relay.is_in_place:
            _refuse_sandbox_agent(to_agent)
        self._team.put_in_charge(to_agent, self._relay.turn)

    async def on_llm_start(self, context: RunContextWrapper[Any], *_: Any, **__: Any) -> None:
        self._report_usage(context)
        if not self._relay.may_request():
            raise _Stop

    async def on_llm_end(
        self, context: RunContextWrapper[Any], agent: Agent[Any], response: ModelResponse
    ) -> None:
        self._report_usage(context)
        refusals = filter(None, map(ItemHelpers.extract_refusal, response.output))
        self._relay.note_finish(refusal=next(refusals, None))
        calls = [item for item in response.output if item.type == "function_call"]
        offered = {tool.name for tool in await agent.get_all_tools(context)} if calls else set()
        offered |= {
            each.tool_name if isinstance(each, Handoff) else Handoff.default_tool_name(each)
            for each in agent.handoffs
        }
        self._relay.expect((Attempt(c.call_id, c.name, c.arguments) for c in calls), offered)

    def _report_usage(self, context: RunContextWrapper[Any]) -> None:
        self._relay.update_usage(context.usage, *framework.totals_of(context.usage))
