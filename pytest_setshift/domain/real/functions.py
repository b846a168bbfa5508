"""Plain functions as tools."""

import inspect
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack
from dataclasses import replace
from typing import Any

from pytest_setshift.domain.real import threads
from pytest_setshift.domain.real.signature import Signature, refusing_bad_arguments
from pytest_setshift.domain.real.tool import Reader, RealTool


def function_reader(function: Callable[..., Any]) -> Reader:
    signature = Signature(function)

    def values_of(arguments: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        with refusing_bad_arguments():
            return signature.read(arguments)

    def validate(arguments: dict[str, Any]) -> dict[str, Any]:
        with refusing_bad_arguments():
            return signature.values(arguments)

    async def invoke(arguments: dict[str, Any]) -> Any:
        positional, by_name = values_of(arguments)
        result = await threads.call(function, *positional, **by_name)
        return await _listed(result) if inspect.isasyncgen(result) else result

    def invoke_blocking(arguments: dict[str, Any]) -> Any:
        positional, by_name = values_of(arguments)
        result = function(*positional, **by_name)
        # A sync decorator around an async function returns its coroutine.
        if inspect.isawaitable(result):
            return threads.start(threads.awaited(result)).result()
        if inspect.isasyncgen(result):
            return threads.start(_listed(result)).result()
        return result

    async def read(_: AsyncExitStack) -> list[RealTool]:
        tool = RealTool(
            signature.name, signature.description, signature.schema, None, invoke, validate=validate
        )
        if inspect.iscoroutinefunction(function):
            return [tool]
        return [replace(tool, invoke_blocking=invoke_blocking)]

    return read


async def _listed(values: AsyncIterator[Any]) -> list[Any]:
    return [value async for value in values]
