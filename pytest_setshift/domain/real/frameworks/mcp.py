"""Steps in at `tools/call`, for the MCP servers that an agent of any framework holds."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from mcp import ClientSession, types

from pytest_setshift.core.records import Outcome
from pytest_setshift.domain.real import in_place, patches
from pytest_setshift.domain.real.in_place import Envelope, FrameworkCall
from pytest_setshift.domain.real.mcp.results import answer_of, result_of, text_of, text_result
from pytest_setshift.domain.real.mcp.sdk import OwnSession, list_tools, wire
from pytest_setshift.domain.real.tool import RealTool, ToolAnswer, json_data, mcp_answers


def install() -> None:
    patches.patch(ClientSession, "send_request", _send_request)
    for name in ("validate_tool_result", "_validate_tool_result"):  # in versions 2 and 1
        if hasattr(ClientSession, name):
            patches.patch(ClientSession, name, _validate)


class _MadeUpResult(types.CallToolResult):
    """A faked or altered result."""


async def _validate(
    original: Callable[..., Any], session: ClientSession, name: str, result: Any
) -> None:
    """A made-up value that does not fit the output schema is to reach the model as text."""
    if not isinstance(result, _MadeUpResult):
        await original(session, name, result)


async def _send_request(
    original: Callable[..., Any], session: ClientSession, request: Any, *args: Any, **keywords: Any
) -> Any:
    message = getattr(request, "root", request)  # Version 1 of the package wraps its requests.
    if (
        message.method != "tools/call"
        or isinstance(session, OwnSession)
        or not in_place.is_guarded()
    ):
        return await original(session, request, *args, **keywords)
    name, arguments = message.params.name, message.params.arguments or {}
    answers = mcp_answers.get(None) if in_place.is_expected() else None

    async def send() -> Any:
        result = await original(session, request, *args, **keywords)
        if answers is not None and isinstance(result, types.CallToolResult):
            answer = answer_of(wire(result))
            if answer.outcome != "ok" or in_place.reads_whole_results():
                answers.append(answer)
        return result

    envelope = _Envelope(await _output_schema(session, name))
    return await in_place.step_in_async(_call_of(name, arguments), send, envelope)


async def _output_schema(session: ClientSession, name: str) -> Any:
    """It gives a made-up result its shape. A new session has not listed its tools yet."""
    known = getattr(session, "_tool_output_schemas", {})
    if name not in known:
        known = {tool["name"]: tool.get("outputSchema") for tool in await list_tools(session)}
    return known.get(name)


def _call_of(name: str, arguments: dict[str, Any]) -> FrameworkCall:
    """The model may know the tool by another name, such as one with the server's in front."""
    announced, guard = in_place.announced(), in_place.current_guard()
    is_known = guard is not None and name in guard.tools
    if announced is None or (is_known and not announced.name.endswith(name)):
        return FrameworkCall(name, arguments)
    return replace(announced, arguments=arguments, is_validated=False)


class _Envelope(Envelope):
    """A server tells of its tool's failure in a result, and not by an exception."""

    passes_exceptions = False

    def __init__(self, output_schema: dict[str, Any] | None) -> None:
        self._output_schema = output_schema

    def unwrap(self, returned: Any) -> Any:
        if not isinstance(returned, types.CallToolResult):
            return returned
        return answer_of(wire(returned), is_whole=in_place.reads_whole_results()).value

    def wrap(self, value: Any, like: Any) -> Any:
        if isinstance(value, types.CallToolResult):
            return value
        data, true = json_data(value), None if like is None else wire(like)
        result = result_of(data, text_of(data), self._output_schema, true)
        return _MadeUpResult.model_validate(result)

    def read(self, tool: RealTool, returned: Any) -> ToolAnswer:
        if not isinstance(returned, types.CallToolResult):
            return tool.failure("the server has not finished the call")
        result, is_whole = wire(returned), in_place.reads_whole_results()
        answer = answer_of(result, is_whole=is_whole)
        if is_whole or answer.outcome != "ok" or "structuredContent" not in result:
            return answer
        read = tool.read_structured
        return tool.answer(read(result["structuredContent"])) if read else answer

    def refuse(self, message: str) -> Any:
        return types.CallToolResult.model_validate(text_result(message, is_error=True))

    def fail(self, outcome: Outcome, message: str) -> Any:
        return self.refuse(message)

    def notify(self, message: str) -> Any:
        return self.refuse(message)
