"""Plain functions as tools, and definitions that have no function behind them."""

import inspect
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack
from dataclasses import replace
from typing import Any

from pytest_setshift.core import threads
from pytest_setshift.core.environment import Tool
from pytest_setshift.core.errors import PlayError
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


def definition_reader(definitions: Sequence[Tool]) -> Reader:
    async def invoke(_: dict[str, Any]) -> Any:
        raise PlayError("a tool that is only a definition has no code to run. Give it a fake.")

    async def read(_: AsyncExitStack) -> list[RealTool]:
        return [
            RealTool(t.name, t.description, t.parameters, t.strict, invoke, has_body=False)
            for t in definitions
        ]

    return read


async def _listed(values: AsyncIterator[Any]) -> list[Any]:
    return [value async for value in values]
