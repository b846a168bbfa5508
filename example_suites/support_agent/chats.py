"""Hands the application to setshift: one instance for each conversation."""

import helpdesk
from pydantic_ai import ModelResponse, TextPart, ToolCallPart, ToolReturnPart
from pydantic_ai.models.function import FunctionModel

from pytest_setshift import Turn, from_pydantic_ai


def scripted(messages, info) -> ModelResponse:
    """A script, not a language model: it searches once and reports what it was told."""
    last = messages[-1].parts[-1]
    if not isinstance(last, ToolReturnPart):
        return ModelResponse([ToolCallPart("search_help_centre", {"query": last.content})])
    if "error" in last.content:
        return ModelResponse([TextPart("I cannot search right now. Please try again later.")])
    found = " ".join(last.content["articles"]) or "It has nothing on this."
    return ModelResponse([TextPart(f"I checked the help centre. {found}")])


class Mended:
    search = helpdesk.Search

    def __init__(self) -> None:
        self.answer = from_pydantic_ai(helpdesk.agent, deps=self.search(), keep_tools=True)

    async def __call__(self, turn: Turn) -> str | None:
        with helpdesk.agent.override(model=turn.model or FunctionModel(scripted)):
            return await self.answer(turn)


class Flawed(Mended):
    search = helpdesk.FlawedSearch
