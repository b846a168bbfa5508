"""The tools of pydantic-ai."""

import copy
import inspect
import json
from contextlib import AsyncExitStack
from dataclasses import replace
from typing import Any, Literal
from uuid import uuid4

import pydantic_ai as ai
from pydantic import ValidationError
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.models.test import TestModel

from pytest_setshift.core.errors import InputError
from pytest_setshift.core.text import encodable
from pytest_setshift.domain.real import threads
from pytest_setshift.domain.real.signature import refusing_bad_arguments
from pytest_setshift.domain.real.tool import (
    InvalidArguments,
    Reader,
    RealTool,
    ToolAnswer,
    Wording,
    json_data,
    report_usage,
)


def reader(part: Any, deps: Any) -> Reader:
    if not isinstance(part, AbstractAgent | ai.AbstractToolset | ai.Tool):
        raise InputError(f"give a pydantic-ai agent, toolset or tool, not a {type(part).__name__}.")

    async def read(stack: AsyncExitStack) -> list[RealTool]:
        # A context must have a model, and the agent's own may need a key even to be made.
        context = ai.RunContext(deps=deps, model=TestModel(), usage=ai.RunUsage())
        toolset = await _toolset(part).for_run(context)
        await stack.enter_async_context(toolset)
        toolset = await toolset.for_run_step(context)
        tools = await toolset.get_tools(context)
        return [_real_tool(toolset, tool, context) for tool in tools.values()]

    return read


def has_servers(part: Any) -> bool:
    """Any toolset but one of functions may, however deeply it is wrapped."""
    innermost: list[ai.AbstractToolset[Any]] = []
    _toolset(part).apply(innermost.append)
    return not all(isinstance(each, ai.FunctionToolset) for each in innermost)


def _toolset(part: Any) -> ai.AbstractToolset[Any]:
    if isinstance(part, AbstractAgent):
        return ai.CombinedToolset(part.toolsets)
    if isinstance(part, ai.Tool):
        return ai.FunctionToolset([part])
    return ai.CombinedToolset([part])


def _real_tool(
    toolset: ai.AbstractToolset[Any], tool: ai.ToolsetTool[Any], context: ai.RunContext[Any]
) -> RealTool:
    shown = tool.tool_def

    async def invoke(arguments: dict[str, Any]) -> Any:
        call = replace(
            context,
            tool_name=shown.name,
            tool_call_id=f"call_{uuid4().hex}",
            tool_call_approved=True,  # by whoever lets the tool really run
            usage=ai.RunUsage(),
        )
        try:
            valid = tool.args_validator.validate_json(json.dumps(arguments))
        except ValidationError as error:
            details = json_data(error.errors(include_url=False, include_context=False))
            text = _text(details, "retried")
            return ToolAnswer("invalid", encodable(text), encodable(text))
        if tool.args_validator_func:
            checked = tool.args_validator_func(call, **valid)
            if inspect.isawaitable(checked):
                await checked
        try:
            with ai.Agent.using_thread_executor(threads.THREADS):
                value = await toolset.call_tool(shown.name, valid, call, tool)
        finally:
            usage = call.usage  # A tool that runs an agent of its own hands this on to that.
            report_usage(usage.input_tokens, usage.output_tokens, usage.cache_read_tokens)
        return value.return_value if isinstance(value, ai.ToolReturn) else value

    def validate(arguments: dict[str, Any]) -> dict[str, Any]:
        with refusing_bad_arguments():
            return dict(tool.args_validator.validate_json(json.dumps(arguments)))

    schema = copy.deepcopy(shown.parameters_json_schema)
    real = RealTool(shown.name, shown.description or "", schema, shown.strict, invoke, _Wording())
    # The validator of a tool that is made from a schema, as a server's is, takes anything.
    try:
        validate({"": None})
    except InvalidArguments:
        return replace(real, validate=validate)
    return real


class _Wording(Wording):
    """How pydantic-ai puts a tool's answer to the model."""

    def value(self, value: Any) -> str:
        return _text(value, "success")

    def failure(self, message: str) -> str:
        return _text(message, "failed")


def _text(content: Any, outcome: Literal["success", "failed", "retried"]) -> str:
    return ai.ToolReturnPart("tool", content, outcome=outcome).model_response_str()
