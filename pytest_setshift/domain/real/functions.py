"""Plain functions as tools."""

from collections.abc import Callable
from contextlib import AsyncExitStack
from typing import Any

from pydantic import ValidationError

from pytest_setshift.domain.real import threads
from pytest_setshift.domain.real.signature import Signature, explain
from pytest_setshift.domain.real.tool import InvalidArguments, Reader, RealTool


def function_reader(function: Callable[..., Any]) -> Reader:
    signature = Signature(function)

    async def invoke(arguments: dict[str, Any]) -> Any:
        try:
            positional, by_name = signature.read(arguments)
        except ValidationError as error:
            raise InvalidArguments(explain(error, {})) from None
        return await threads.call(function, *positional, **by_name)

    async def read(_: AsyncExitStack) -> list[RealTool]:
        return [RealTool(signature.name, signature.description, signature.schema, None, invoke)]

    return read
