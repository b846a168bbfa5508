"""Plays a pydantic-ai agent."""

import copy
import sys
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

from pytest_setshift.agents.frameworks.relay import NOT_RUN, Attempt, Relay, reply_text
from pytest_setshift.agents.frameworks.shared import SharedObject
from pytest_setshift.core.arguments import read_arguments
from pytest_setshift.core.environment import Tool
from pytest_setshift.core.errors import InputError, missing_extra
from pytest_setshift.core.turn import Turn

try:
    import pydantic_ai as ai
    from pydantic_ai.agent import AbstractAgent
    from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
    from pydantic_ai.models import ModelRequestContext
except ImportError as error:
    raise missing_extra("from_pydantic_ai", "pydantic-ai") from error


def from_pydantic_ai(
    agent: AbstractAgent[Any, Any], *, deps: Any = None, keep_tools: bool = False
) -> Callable[[Turn], Awaitable[str | None]]:
    """An agent for setshift that runs `agent` with the turn's tools in place of its own.

    With `keep_tools`, the agent keeps its own tools, which really run, and is given no others.
    """
    if not isinstance(agent, AbstractAgent):
        raise InputError(f"from_pydantic_ai takes a pydantic_ai.Agent, not {type(agent).__name__}.")

    @SharedObject(deps, "deps").watch
    async def pydantic_ai_agent(turn: Turn) -> str | None:
        relay = Relay(turn)
        unsent = []
        with nullcontext() if keep_tools else _with_simulated_tools(agent, relay):
            async with agent.iter(
                turn.prompt,
                message_history=ai.ModelMessagesTypeAdapter.validate_python(
                    turn.state.get("history", [])
                ),
                instructions=relay.instructions(keep_tools) or None,
                deps=deps,
                usage_limits=ai.UsageLimits(request_limit=None),
                capabilities=[_Watcher(relay, keep_tools)],
            ) as run:
                async for node in run:
                    usage = run.usage
                    relay.update_usage(
                        usage.input_tokens,
                        usage.output_tokens,
                        usage.cache_read_tokens,
                        usage.cache_write_tokens,
                    )
                    if agent.is_model_request_node(node) and not relay.may_request():
                        unsent.append(node.request)  # it holds the last calls' results
                        break
        messages = [*run.all_messages(), *unsent]
        relay.finish(ai.ModelMessagesTypeAdapter.dump_python(messages, mode="json"))
        return reply_text(run.result.output) if run.result else None

    return pydantic_ai_agent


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
    async def call(context: ai.RunContext[Any], /, **arguments: Any) -> str:
        return await relay.acall(Attempt(context.tool_call_id, tool.name, arguments), raises=True)

    schema = copy.deepcopy(tool.parameters)
    simulated: ai.Tool[Any] = ai.Tool.from_schema(
        call, tool.name, tool.description, schema, takes_ctx=True, sequential=True
    )
    simulated.strict = tool.strict
    return simulated


@dataclass
class _Watcher(AbstractCapability[Any]):
    """Joins the agent's run to the turn, through pydantic-ai's hooks."""

    relay: Relay
    keep_tools: bool

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="outermost")

    def get_wrapper_toolset(self, toolset: ai.AbstractToolset[Any]) -> ai.AbstractToolset[Any]:
        if self.keep_tools:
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
        if not self.keep_tools and (problem := read_arguments(args).problem):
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
