"""Tells the kinds of source apart."""

from collections.abc import Sequence
from typing import Any

from pytest_setshift.core.errors import InputError
from pytest_setshift.domain.real.functions import function_tool
from pytest_setshift.domain.real.tool import RealTool, ToolSource


def open_source(source: Any, context: Any = None) -> ToolSource:
    """The tools of `source`. `context` is what a framework hands to them: its context or deps."""
    if not isinstance(source, list | tuple) or not all(map(callable, source)):
        raise InputError(f"tools come from a list of functions, not from {source!r}.")
    return _Functions([function_tool(each) for each in source])


class _Functions:
    def __init__(self, tools: Sequence[RealTool]) -> None:
        self._tools = tools

    def tools(self) -> Sequence[RealTool]:
        return self._tools

    def close(self) -> None:
        pass
