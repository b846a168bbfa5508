"""Plays an agent from the OpenAI Agents SDK."""

import copy
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any, cast

from pydantic_core import to_jsonable_python

from pytest_setshift.agents.frameworks.relay import NOT_RUN, Attempt, Relay, reply_text
from pytest_setshift.agents.frameworks.shared import SharedObject
from pytest_setshift.core.environment import Tool
from pytest_setshift.core.errors import InputError, missing_extra
from pytest_setshift.core.turn import Turn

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
        RunErrorDetails,
        RunHooks,
        Runner,
        ToolExecutionConfig,
        handoff,
    )
    from agents.sandbox import SandboxAgent
    from agents.tool import resolve_function_tool_failure_error_function
    from agents.tool_context import ToolContext

    from pytest_setshift.agents.frameworks.openai_handoffs import Team
except ImportError as error:
    raise missing_extra("from_openai_agents", "openai-agents") from error


def from_openai_agents(
    agent: Agent[Any],
    *,
    context: Any = None,
    run_config: RunConfig | None = None,
    keep_tools: bool = False,
    restart: bool = False,
) -> Callable[[Turn], Awaitable[str | None]]:
    """An agent for setshift that runs `agent` with the turn's tools in place of its own.

    The same goes for every agent that it hands off to. With `keep_tools`, they keep their own
    tools, which really run, and are given no others. A turn starts at the agent that answered
    the last one or, with `restart`, always at `agent`.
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

    team = Team(agent)
    shared = SharedObject(context, "context")

    @shared.watch
    async def openai_agent(turn: Turn) -> str | None:
        relay = Relay(turn)
        history = turn.state.get("history", [])
        items: list[Any] = [*history, {"role": "user", "content": turn.prompt}]
        try:
            result = await Runner.run(
                _adapt(agent if restart else team.in_charge(turn), relay, keep_tools, team),
                items,
                context=context,
                max_turns=None,
                hooks=_Watcher(relay),
                run_config=config,
            )
        except _Stop as stop:
            played = cast(RunErrorDetails, stop.run_data).new_items
            items += [item.to_input_item() for item in played]
            output = None
        else:
            items, output = result.to_input_list(), result.final_output
        relay.finish(to_jsonable_python(items))
        return reply_text(output)

    return openai_agent


def _adapt(agent: Agent[Any], relay: Relay, keep_tools: bool, team: Team) -> Agent[Any]:
    """A copy of `agent` for one turn. Handoffs are adapted when taken, since they can be cyclic."""

    async def instructions(context: RunContextWrapper[Any], _: Agent[Any]) -> str:
        own = await agent.get_system_prompt(context)
        return "\n\n".join(filter(None, [own, relay.instructions(keep_tools)]))

    def adapt_handoff(target: Agent[Any] | Handoff[Any, Any]) -> Handoff[Any, Any]:
        original = target if isinstance(target, Handoff) else handoff(target)

        async def take(context: RunContextWrapper[Any], arguments: str) -> Agent[Any]:
            taker = await original.on_invoke_handoff(context, arguments)
            team.put_in_charge(taker, relay.turn)
            return _adapt(taker, relay, keep_tools, team)

        return replace(original, on_invoke_handoff=take)

    if isinstance(agent, SandboxAgent) and not keep_tools:
        raise InputError(
            f"{agent.name!r} is a SandboxAgent, whose tools cannot be replaced. Pass a plain Agent "
            "with its instructions and model."
        )
    return agent.clone(
        instructions=instructions,
        handoffs=[adapt_handoff(target) for target in agent.handoffs],
        mcp_servers=agent.mcp_servers if keep_tools else [],
        tools=[_kept(tool, relay) for tool in agent.tools]
        if keep_tools
        else [_simulated(tool, relay, agent) for tool in relay.turn.tools],
    )


def _simulated(tool: Tool, relay: Relay, agent: Agent[Any]) -> FunctionTool:
    own = [
        each for each in agent.tools if isinstance(each, FunctionTool) and each.name == tool.name
    ]
    raises = any(resolve_function_tool_failure_error_function(each) is None for each in own)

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

    def __init__(self, relay: Relay) -> None:
        self._relay = relay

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
        offered = {tool.name for tool in await agent.get_all_tools(context)}
        offered |= {each.tool_name for each in agent.handoffs if isinstance(each, Handoff)}
        calls = [item for item in response.output if item.type == "function_call"]
        self._relay.expect((Attempt(c.call_id, c.name, c.arguments) for c in calls), offered)

    def _report_usage(self, context: RunContextWrapper[Any]) -> None:
        usage = context.usage
        cached = usage.input_tokens_details.cached_tokens
        written = usage.input_tokens_details.cache_write_tokens
        self._relay.update_usage(usage.input_tokens, usage.output_tokens, cached, written)
