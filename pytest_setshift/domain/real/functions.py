"""Plain functions as tools."""

from collections.abc import Callable
from typing import Any

from pytest_setshift.domain.real import threads
from pytest_setshift.domain.real.signature import Signature
from pytest_setshift.domain.real.tool import RealTool


def function_tool(function: Callable[..., Any]) -> RealTool:
    signature = Signature(function)

    async def invoke(arguments: dict[str, Any]) -> Any:
        positional, by_name = signature.read(arguments)
        return await threads.call(function, *positional, **by_name)

    return RealTool(signature.name, signature.description, signature.schema, None, invoke)
