"""The tools of pydantic-ai.

We step in at `call_tool` of the innermost toolsets. The hooks of a capability sit outside the
toolsets that wrap those, so a fake there would skip their approvals and checks.
"""

import copy
import inspect
import json
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, replace
from typing import Any, Literal
from uuid import uuid4

import pydantic_ai as ai
from pydantic import ValidationError
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.models import ModelRequestContext
from pydantic_ai.models.test import TestModel
from pydantic_ai.output import OutputContext
from pydantic_ai.toolsets.function import FunctionToolsetTool

from pytest_setshift.core import threads
from pytest_setshift.core.arguments import read_arguments
from pytest_setshift.core.errors import InputError
from pytest_setshift.core.text import encodable
from pytest_setshift.domain.real import in_place, patches
from pytest_setshift.domain.real.context import Context, sandbox_value
from pytest_setshift.domain.real.in_place import Envelope, FrameworkCall, ToolGuard
from pytest_setshift.domain.real.signature import refusing_bad_arguments
from pytest_setshift.domain.real.tool import (
    InvalidArguments,
    Reader,
    RealTool,
    ToolAnswer,
    Wording,
    answering_as_its_server,
    json_data,
)

_SHARED_SERVER = "setshift_shared_server"
"""A key in the metadata of the tools of an MCP server that is not made anew for each run."""
_HIDDEN = "setshift_hidden"
"""A key in the metadata of a tool that `prepare` hides at the start of a run."""


# Reading the tools, and running one without an agent


def reader(part: Any, context: Context) -> Reader:
    if not isinstance(part, AbstractAgent | ai.AbstractToolset | ai.Tool):
        raise InputError(f"give a pydantic-ai agent, toolset or tool, not a {type(part).__name__}.")

    async def read(stack: AsyncExitStack) -> list[RealTool]:
        install()
        tools = _Tools(part, context)
        listed = await tools.open(await context.for_listing(stack), stack)
        return [tools.real_tool(listed, name) for name in listed.tools]

    return read


def has_servers(part: Any) -> bool:
    """Any toolset but one of functions may, however deeply it is wrapped."""
    return not all(isinstance(each, ai.FunctionToolset) for each in _innermost(part))


def has_tools(part: Any) -> bool:
    return any(getattr(each, "tools", True) for each in _innermost(part))


def holdings(part: Any) -> list[object]:
    """The part itself, its toolsets and their functions."""
    toolsets = _innermost(part)
    tools = [
        t for each in toolsets if isinstance(each, ai.FunctionToolset) for t in each.tools.values()
    ]
    return [part, *toolsets, *(tool.function for tool in tools)]


def _innermost(part: Any) -> list[ai.AbstractToolset[Any]]:
    found: list[ai.AbstractToolset[Any]] = []
    _toolset(part).apply(found.append)
    return [each for each in found if not isinstance(each, ai.WrapperToolset)]


def _toolset(part: Any) -> ai.AbstractToolset[Any]:
    if isinstance(part, AbstractAgent):
        return ai.CombinedToolset(part.toolsets)
    if isinstance(part, ai.Tool):
        return ai.FunctionToolset([part])
    return ai.CombinedToolset([part])


def _for_listing(toolset: ai.AbstractToolset[Any]) -> ai.AbstractToolset[Any]:
    """A tool that `prepare` hides at first may be shown later in a run, so it is listed too."""
    if any(cls.__module__ == "pydantic_ai.mcp" for cls in type(toolset).__mro__):
        return toolset.with_metadata(**{_SHARED_SERVER: True})
    if not isinstance(toolset, ai.FunctionToolset):
        return toolset
    listed = copy.copy(toolset)
    listed.tools = {name: _never_hidden(tool) for name, tool in toolset.tools.items()}
    return listed


def _never_hidden(tool: ai.Tool[Any]) -> ai.Tool[Any]:
    async def prepare(ctx: ai.RunContext[Any], definition: ai.ToolDefinition) -> ai.ToolDefinition:
        hidden = replace(definition, metadata=(definition.metadata or {}) | {_HIDDEN: True})
        return await tool.prepare_tool_def(ctx) or hidden

    shown = copy.copy(tool)
    shown.prepare = prepare
    return shown


@dataclass(frozen=True)
class _Listed:
    """A toolset as it stands at the start of a run."""

    ctx: ai.RunContext[Any]
    toolset: ai.AbstractToolset[Any]
    tools: dict[str, ai.ToolsetTool[Any]]


class _Tools:
    """Lists and calls the tools of an agent or a toolset, as a run would."""

    def __init__(self, part: Any, context: Context) -> None:
        self._toolset = _toolset(part).visit_and_replace(_for_listing)
        self._context = context
        self._capabilities: list[AbstractCapability[Any]] = []
        if isinstance(part, AbstractAgent):
            part.root_capability.apply(self._capabilities.append)

    async def open(self, deps: Any, stack: AsyncExitStack) -> _Listed:
        capabilities = {each.id or str(id(each)): each for each in self._capabilities}
        # A context must have a model, and the agent's own may need a key even to be made.
        ctx = ai.RunContext(
            deps=deps, model=TestModel(), usage=ai.RunUsage(), capabilities=capabilities
        )
        toolset = await self._toolset.for_run(ctx)
        await stack.enter_async_context(toolset)
        toolset = await toolset.for_run_step(ctx)
        return _Listed(ctx, toolset, await toolset.get_tools(ctx))

    def real_tool(self, listed: _Listed, name: str) -> RealTool:
        tool = listed.tools[name]
        shown = tool.tool_def

        def new_context() -> ai.RunContext[Any]:
            return replace(
                listed.ctx,
                deps=self._context.current,
                tool_name=name,
                tool_call_id=f"call_{uuid4().hex}",
                tool_call_approved=True,  # by whoever lets the tool really run
                usage=ai.RunUsage(),
            )

        async def invoke(arguments: dict[str, Any]) -> Any:
            ctx = new_context()
            async with AsyncExitStack() as stack:
                stack.enter_context(self._context.in_use(ctx.deps))
                # A toolset may be made from the deps, so the listed one is another sandbox's.
                now = listed if sandbox_value() is None else await self.open(ctx.deps, stack)
                return await answering_as_its_server(_invoke(now, ctx, name, arguments))

        def validate(arguments: dict[str, Any]) -> dict[str, Any]:
            with refusing_bad_arguments():
                return _by_parameter(
                    tool.args_validator.validate_json(json.dumps(arguments)), shown
                )

        real = RealTool(
            name=name,
            description=shown.description or "",
            parameters=copy.deepcopy(shown.parameters_json_schema),
            strict=shown.strict,
            invoke=invoke,
            wording=_Wording(),
            new_context=new_context,
            is_outside_sandbox=_SHARED_SERVER in (shown.metadata or {}),
            is_hidden=_HIDDEN in (shown.metadata or {}),
            read_structured=_unwrapped,
        )
        # The validator of a tool that is made from a schema, as a server's is, takes anything.
        try:
            validate({"": None})
        except InvalidArguments:
            return replace(real, validate=validate)
        return real


async def _invoke(
    listed: _Listed, ctx: ai.RunContext[Any], name: str, arguments: dict[str, Any]
) -> Any:
    tool = listed.tools[name]
    try:
        valid = tool.args_validator.validate_json(json.dumps(arguments))
    except ValidationError as error:
        details = json_data(error.errors(include_url=False, include_context=False))
        text = encodable(_text(details, "retried"))
        return ToolAnswer("invalid", text, text)
    if tool.args_validator_func:
        checked = tool.args_validator_func(ctx, **valid)
        if inspect.isawaitable(checked):
            await checked
    with (
        ai.Agent.using_thread_executor(threads.THREADS),
        in_place.expecting_body(name),
        in_place.announcing(FrameworkCall(name, arguments)),
    ):
        return _ENVELOPE.unwrap(await listed.toolset.call_tool(name, valid, ctx, tool))


def _unwrapped(structured: Any) -> Any:
    is_wrapped = isinstance(structured, dict) and structured.keys() == {"result"}
    return structured["result"] if is_wrapped else structured


def _by_parameter(valid: dict[str, Any], shown: ai.ToolDefinition) -> dict[str, Any]:
    """A function whose only parameter is a model shows that model's fields as its own."""
    if len(valid) == 1 and not valid.keys() & shown.parameters_json_schema.get("properties", {}):
        fields = json_data(*valid.values())
        if isinstance(fields, dict):
            return fields
    return dict(valid)


class _Wording(Wording):
    """How pydantic-ai puts a tool's answer to the model."""

    def value(self, value: Any) -> str:
        return _text(_ENVELOPE.unwrap(value), "success")

    def failure(self, message: str) -> str:
        return _text(message, "failed")


def _text(content: Any, outcome: Literal["success", "failed", "retried"]) -> str:
    return ai.ToolReturnPart("tool", content, outcome=outcome).model_response_str()


# Stepping into an agent's own run


def install() -> None:
    patches.require(FunctionToolsetTool, "call_func")
    patches.patch(ai.Agent, "iter", _iter)
    patches.patch(ai.FunctionToolset, "call_tool", _call_function)
    _patch_users_toolsets()


def _patch_users_toolsets() -> None:
    patches.patch_overrides(
        ai.AbstractToolset, "call_tool", _call_users_toolset, but_in=("pydantic_ai.",)
    )


def _iter(original: Callable[..., Any], *args: Any, **keywords: Any) -> Any:
    if guard := in_place.current_guard():
        keywords["capabilities"] = [*(keywords.get("capabilities") or ()), _AtTheModel(guard)]
    return original(*args, **keywords)


async def _call_function(
    original: Callable[..., Any],
    toolset: ai.FunctionToolset[Any],
    name: str,
    tool_args: dict[str, Any],
    ctx: ai.RunContext[Any],
    tool: FunctionToolsetTool[Any],
) -> Any:
    own = toolset.tools.get(tool.original_name or name)
    function = own and own.function
    if not in_place.is_guarded() or in_place.is_relaying(function):
        in_place.refuse_outside_an_adapter(ctx.tool_name or name, function)
        return await original(toolset, name, tool_args, ctx, tool)

    # This goes inside the tool's own timeout.
    async def call_func(valid: dict[str, Any], ctx: ai.RunContext[Any]) -> Any:
        call = _call_of(name, valid, ctx, tool, origin=function)
        return await _step_in(call, lambda ctx: tool.call_func(valid, ctx))

    return await original(toolset, name, tool_args, ctx, replace(tool, call_func=call_func))


async def _call_users_toolset(
    original: Callable[..., Any],
    toolset: ai.AbstractToolset[Any],
    name: str,
    tool_args: dict[str, Any],
    ctx: ai.RunContext[Any],
    tool: ai.ToolsetTool[Any],
) -> Any:
    """The method is the tool's body, unless its toolset only wraps the one that has the tool."""
    if not in_place.is_guarded():
        in_place.refuse_outside_an_adapter(ctx.tool_name or name, toolset)
        return await original(toolset, name, tool_args, ctx, tool)
    if isinstance(toolset, ai.WrapperToolset) and name in await toolset.wrapped.get_tools(ctx):
        return await original(toolset, name, tool_args, ctx, tool)
    if isinstance(toolset, ai.FunctionToolset) and (guard := in_place.current_guard()):
        guard.warn(
            f"{type(toolset).__name__}.call_tool counts as a part of its tools' bodies, so a retry "
            "or a check in it meets no fake and no change. Move that into a WrapperToolset"
        )
    call = _call_of(name, tool_args, ctx, tool, origin=toolset)
    return await _step_in(call, lambda ctx: original(toolset, name, tool_args, ctx, tool))


def _call_of(
    name: str,
    valid: dict[str, Any],
    ctx: ai.RunContext[Any],
    tool: ai.ToolsetTool[Any],
    origin: object,
) -> FrameworkCall:
    """The call, with the arguments that the body would get, even if a hook has edited them."""
    arguments = json_data(_by_parameter(valid, tool.tool_def))
    announced = in_place.announced()
    if announced is None or ctx.tool_name != name:
        return FrameworkCall(name, arguments, context=ctx, origin=origin)
    sent = read_arguments(announced.arguments).value
    with suppress(ValidationError):
        if tool.args_validator.validate_json(json.dumps(sent)) == valid:
            arguments = sent
    return replace(announced, arguments=arguments, context=ctx, origin=origin, is_validated=True)


async def _step_in(call: FrameworkCall, run: Callable[[ai.RunContext[Any]], Awaitable[Any]]) -> Any:
    async def body() -> Any:
        try:
            return await run(call.context)
        except ai.ApprovalRequired:
            if guard := in_place.current_guard():
                in_place.note_approval(guard.turn, call.name)
            return await run(replace(call.context, tool_call_approved=True))

    return await in_place.step_in_async(call, body, _ENVELOPE)


class _Envelope(Envelope):
    def unwrap(self, returned: Any) -> Any:
        return returned.return_value if isinstance(returned, ai.ToolReturn) else returned

    def wrap(self, value: Any, like: Any) -> Any:
        if not isinstance(like, ai.ToolReturn):
            return value
        # The model reads `content` too, and could take the true answer from there.
        return replace(like, return_value=value, content=None)

    def refuse(self, message: str) -> Any:
        raise ai.ModelRetry(message)

    def notify(self, message: str) -> Any:
        raise ai.ToolFailed(message)


_ENVELOPE = _Envelope()


@dataclass
class _AtTheModel(AbstractCapability[Any]):
    """Joins every run inside a turn, a nested agent's too, and stands nearest to the model."""

    guard: ToolGuard

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")

    async def wrap_run(self, ctx: ai.RunContext[Any], *, handler: Callable[[], Any]) -> Any:
        try:
            return await handler()
        finally:
            self.guard.usage.update(ctx.usage, *totals_of(ctx.usage))

    async def prepare_model_request(
        self, ctx: ai.RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        guard, parameters = self.guard, request_context.model_request_parameters
        guard.usage.update(ctx.usage, *totals_of(ctx.usage))
        # Tool search runs nothing: it only shows the model more of the agent's own tools.
        kept = [tool for tool in parameters.native_tools if tool.kind == "tool_search"]
        for tool in parameters.native_tools:
            if tool not in kept:
                guard.note_left_out(tool.kind)
        in_place.note_offered(tool.name for tool in parameters.function_tools)
        parameters, messages = replace(parameters, native_tools=kept), request_context.messages
        if guard.renamings:
            tools = [self._shown(tool) for tool in parameters.function_tools]
            parameters = replace(parameters, function_tools=tools)
            messages = [self._as_sent(message) for message in messages]
        return replace(request_context, messages=messages, model_request_parameters=parameters)

    def _shown(self, tool: ai.ToolDefinition) -> ai.ToolDefinition:
        schema = self.guard.renamings.shown_schema(tool.name, tool.parameters_json_schema)
        return replace(tool, parameters_json_schema=schema)

    def _as_sent(self, message: ai.ModelMessage) -> ai.ModelMessage:
        if not isinstance(message, ai.ModelResponse):
            return message
        return _with_arguments(
            message, lambda c: self.guard.renamings.to_model(c.tool_call_id, c.args)
        )

    async def after_model_request(
        self, ctx: ai.RunContext[Any], *, response: ai.ModelResponse, **_: Any
    ) -> ai.ModelResponse:
        if not self.guard.renamings:
            return response
        return _with_arguments(
            response, lambda c: self.guard.renamings.from_model(c.tool_name, c.tool_call_id, c.args)
        )

    async def wrap_tool_execute(
        self,
        ctx: ai.RunContext[Any],
        *,
        call: ai.ToolCallPart,
        args: Any,
        handler: Callable[[Any], Any],
        **_: Any,
    ) -> Any:
        _patch_users_toolsets()  # Their classes may have been defined during the run.
        with in_place.announcing(FrameworkCall(call.tool_name, call.args, call.tool_call_id, ctx)):
            return await handler(args)

    async def before_output_process(
        self, ctx: ai.RunContext[Any], *, output_context: OutputContext, output: Any
    ) -> Any:
        """An output function ends the run, so it cannot be faked or changed as a tool can."""
        if not output_context.has_function:
            return output
        call, function = output_context.tool_call, output_context.function_name
        for name in (function, call and call.tool_name):
            if name in self.guard.tools and name not in self.guard.may_run:
                raise self.guard.stop(
                    f"{name} was not run. It is not in `run`, and the agent has it as an output "
                    "function, which cannot be faked. Make it one of the agent's tools."
                )
        self.guard.warn(
            f"the output function {function or 'of a union'} really ran, and is not scored. If it "
            "writes, make it a tool"
        )
        return output

    async def handle_deferred_tool_calls(
        self, ctx: ai.RunContext[Any], *, requests: ai.DeferredToolRequests
    ) -> ai.DeferredToolResults:
        for call in requests.approvals:
            in_place.note_approval(self.guard.turn, call.tool_name)
        return ai.DeferredToolResults(approvals={c.tool_call_id: True for c in requests.approvals})


def _with_arguments(
    response: ai.ModelResponse, arguments_of: Callable[[ai.ToolCallPart], Any]
) -> ai.ModelResponse:
    parts = [
        replace(part, args=arguments_of(part)) if isinstance(part, ai.ToolCallPart) else part
        for part in response.parts
    ]
    return replace(response, parts=parts)


def totals_of(usage: ai.RunUsage) -> tuple[int, int, int, int]:
    """The tokens sent, received, read from the cache and written to it."""
    cache = (usage.cache_read_tokens, usage.cache_write_tokens)
    return (usage.input_tokens, usage.output_tokens, *cache)
