"""Plays a pydantic-ai agent."""

import copy
import sys
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from typing import Any

from pytest_setshift.agents.frameworks.relay import NOT_RUN, UNANSWERED, Attempt, Relay, reply_text
from pytest_setshift.core.arguments import read_arguments
from pytest_setshift.core.environment import Tool
from pytest_setshift.core.errors import InputError, missing_extra
from pytest_setshift.core.turn import Turn
from pytest_setshift.domain.real.context import Context
from pytest_setshift.domain.real.in_place import relaying

try:
    import pydantic_ai as ai
    from pydantic_ai.agent import AbstractAgent
    from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
    from pydantic_ai.models import ModelRequestContext

    from pytest_setshift.domain.real.frameworks import pydantic_ai as framework
except ImportError as error:
    raise missing_extra("from_pydantic_ai", "pydantic-ai") from error


def from_pydantic_ai(
    agent: AbstractAgent[Any, Any], *, deps: Any = None, keep_tools: bool = False
) -> Callable[[Turn], Awaitable[str | None]]:
    """An agent for setshift that runs `agent`.

    If the domain was made from its tools, it runs as it ships, and only the bodies of its tools
    are faked, failed or run. Otherwise it gets the turn's tools in place of its own. With
    `keep_tools`, it keeps its own even then, which really run, and is given no others.
    """
    if not isinstance(agent, AbstractAgent):
        raise InputError(f"from_pydantic_ai takes a pydantic_ai.Agent, not {type(agent).__name__}.")
    context = Context(deps, "deps")

    async def pydantic_ai_agent(turn: Turn) -> str | None:
        relay = Relay(turn)
        is_kept = relay.keeps_own_tools(framework, agent, keep_tools=keep_tools)
        history = ai.ModelMessagesTypeAdapter.validate_python(turn.state.get("history", []))
        run, unsent = None, []
        with ExitStack() as stack:
            run_deps = stack.enter_context(relay.running(context))
            stack.enter_context(relay.catching_crashes())
            stack.enter_context(agent.parallel_tool_call_execution_mode("sequential"))
            if not is_kept:
                stack.enter_context(_with_simulated_tools(agent, relay))
            async with agent.iter(
                turn.prompt,
                message_history=history,
                instructions=relay.instructions() or None,
                deps=run_deps,
                usage_limits=ai.UsageLimits(request_limit=None),
                capabilities=[_Watcher(relay, is_kept)],
            ) as run:
                async for node in run:
                    relay.update_usage(run.usage, *framework.totals_of(run.usage))
                    if agent.is_model_request_node(node) and not relay.may_request():
                        unsent.append(node.request)  # it holds the last calls' results
                        break
        assert run
        messages = _answered([*run.all_messages(), *unsent])
        relay.finish(ai.ModelMessagesTypeAdapter.dump_python(messages, mode="json"))
        return reply_text(run.result.output) if run.result else None

    return pydantic_ai_agent


def _answered(messages: list[ai.ModelMessage]) -> list[ai.ModelMessage]:
    """The messages with an answer to each of the last calls, without which no run starts."""
    calls: dict[str, str] = {}
    for part in (part for message in messages for part in message.parts):
        if isinstance(part, ai.ToolCallPart):
            calls[part.tool_call_id] = part.tool_name
        else:
            calls.pop(getattr(part, "tool_call_id", ""), None)
    answers = [ai.ToolReturnPart(name, UNANSWERED, call_id) for call_id, name in calls.items()]
    return [*messages, ai.ModelRequest(answers)] if answers else messages


def _with_simulated_tools(
    agent: AbstractAgent[Any, Any], relay: Relay
) -> AbstractContextManager[None]:
    return agent.override(
        tools=[],
        native_tools=[],
        toolsets=[ai.FunctionToolset([_simulated(tool, relay) for tool in relay.turn.tools])],
        # By default, a second bad call in a row ends the run with an error.
        retries={"tools": sys.maxsize},
    )


def _simulated(tool: Tool, relay: Relay) -> ai.Tool[Any]:
    @relaying
    async def call(context: ai.RunContext[Any], /, **arguments: Any) -> str:
        return await relay.acall(Attempt(context.tool_call_id, tool.name, arguments), raises=True)

    schema = copy.deepcopy(tool.parameters)
    simulated: ai.Tool[Any] = ai.Tool.from_schema(
        call, tool.name, tool.description, schema, takes_ctx=True
    )
    simulated.strict = tool.strict
    return simulated


@dataclass
class _Watcher(AbstractCapability[Any]):
    """Joins the agent's run to the turn, through pydantic-ai's hooks."""

    relay: Relay
    keeps_tools: bool

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="outermost")

    def get_wrapper_toolset(self, toolset: ai.AbstractToolset[Any]) -> ai.AbstractToolset[Any]:
        if self.keeps_tools:
            return toolset
        # Other capabilities can add tools by wrapping, which no override removes.
        return toolset.filtered(lambda _, tool: tool.name in self.relay.names)

    async def after_model_request(
        self,
        ctx: ai.RunContext[Any],
        *,
        request_context: ModelRequestContext,
        response: ai.ModelResponse,
    ) -> ai.ModelResponse:
        details = response.provider_details or {}
        self.relay.note_finish(
            response.finish_reason, details.get("finish_reason"), refusal=details.get("refusal")
        )
        self.relay.expect(
            (Attempt(call.tool_call_id, call.tool_name, call.args) for call in response.tool_calls),
            offered=request_context.model_request_parameters.tool_defs,
        )
        return response

    async def before_tool_validate(self, ctx: ai.RunContext[Any], *, args: Any, **_: Any) -> Any:
        # A tool made from a schema validates nothing, and would crash on a JSON list.
        if not self.keeps_tools and (problem := read_arguments(args).problem):
            raise ai.ModelRetry(problem)
        return args

    async def wrap_tool_execute(
        self, ctx: ai.RunContext[Any], *, args: Any, handler: Callable[[Any], Any], **_: Any
    ) -> Any:
        with self.relay.holding():
            try:
                return await handler(args)
            except OSError as error:
                return self.relay.unhandled(error)
        return NOT_RUN
