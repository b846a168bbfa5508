"""The turn's tools as LangChain tools, and the middleware that keeps all others from running."""

from collections.abc import Callable, Container
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ToolCallRequest
from langchain_core.messages import SystemMessage, ToolMessage
from langchain_core.tools import BaseTool

from pytest_setshift.agents.frameworks.relay import Attempt, Relay


class SimulatedTool(BaseTool):
    """One of the turn's tools, as LangChain takes it."""

    relay: Relay
    raises: bool = False
    """Whether a failure is an exception, which it is only in a node that is ready for one."""

    # Not `_run`, which gets no call id, and loses arguments named like LangChain's own.
    def run(self, tool_input: Any, *_: Any, tool_call_id: str | None = None, **__: Any) -> Any:
        text = self.relay.call(Attempt(tool_call_id, self.name, tool_input), raises=self.raises)
        return self._answer(text, tool_call_id)

    async def arun(
        self, tool_input: Any, *_: Any, tool_call_id: str | None = None, **__: Any
    ) -> Any:
        attempt = Attempt(tool_call_id, self.name, tool_input)
        return self._answer(await self.relay.acall(attempt, raises=self.raises), tool_call_id)

    def _answer(self, text: str, call_id: str | None) -> str | ToolMessage:
        if call_id is None:
            return text
        return ToolMessage(text, tool_call_id=call_id, name=self.name)

    def _run(self, **arguments: Any) -> Any:
        return self.run(arguments)


class RefuseOtherTools(AgentMiddleware[Any, Any]):
    """Goes first: other middleware runs its own tools for a model that guesses their names."""

    def __init__(self, names: Container[str]) -> None:
        self._names = names

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[..., Any]) -> Any:
        return self._refusal(request) or handler(request)

    async def awrap_tool_call(self, request: ToolCallRequest, handler: Callable[..., Any]) -> Any:
        return self._refusal(request) or await handler(request)

    def _refusal(self, request: ToolCallRequest) -> ToolMessage | None:
        name, call_id = request.tool_call["name"], request.tool_call["id"]
        if name in self._names:
            return None
        text = f"Error: there is no tool named {name!r}."
        return ToolMessage(text, tool_call_id=call_id, name=name, status="error")


class ShapeRequests(AgentMiddleware[Any, Any]):
    """Goes last, after other middleware has added tools or replaced the system prompt."""

    def __init__(self, system: str, keep_tools: bool) -> None:
        self._system = system
        self._keep_tools = keep_tools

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
            system = SystemMessage("\n\n".join(filter(None, [own, self._system])))
        else:
            system = SystemMessage([*own, {"type": "text", "text": self._system}])
        tools = [t for t in request.tools if self._keep_tools or isinstance(t, SimulatedTool)]
        return request.override(system_message=system, tools=tools)
