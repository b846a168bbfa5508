"""What every source of real tools provides."""

import asyncio
import copy
import json
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import AsyncExitStack, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any, Generic, Literal, Protocol, TypeVar

from pydantic import BaseModel, TypeAdapter
from pydantic_core import to_json

from pytest_setshift.core import threads
from pytest_setshift.core.errors import PlayError
from pytest_setshift.core.text import encodable
from pytest_setshift.core.threads import start_blocking
from pytest_setshift.domain.real.context import Context

T = TypeVar("T")
R = TypeVar("R")

NOT_AVAILABLE = "this tool is not available"
"""The answer of a tool that can neither run nor be faked. No real tool ever gives it."""


@dataclass(frozen=True)
class ToolAnswer:
    """What one call gave. It holds no secret, and shares nothing with the tool."""

    outcome: Literal["ok", "failed", "invalid"]
    """`invalid` means that the arguments were refused, so that the tool did not run."""
    value: Any
    """The tool's value as JSON data, or the error's message if the outcome is not `ok`."""
    text: str
    """What the model sees, in the words of the tool's framework."""


class Wording:
    """How a source puts values and errors to the model. Each framework overrides what differs."""

    def value(self, value: Any) -> str:
        if isinstance(value, str):
            return value
        return json.dumps(json_data(value), ensure_ascii=False)

    def failure(self, message: str) -> str:
        return f"Error: {message}"

    def refusal(self, message: str) -> str:
        return self.failure(message)


class InvalidArguments(Exception):
    """Raised by a tool's `invoke` when the arguments were refused before the tool ran."""


@dataclass(frozen=True)
class RealTool:
    """One of the user's tools, as its own framework shows it to a model."""

    name: str
    description: str
    parameters: dict[str, Any]
    """A JSON Schema."""
    strict: bool | None
    """Whether the provider is asked to enforce the schema. None leaves that to the framework."""
    invoke: Callable[[dict[str, Any]], Awaitable[Any]] = field(repr=False, compare=False)
    """Returns the tool's value or a whole `ToolAnswer`, or raises. Use `start`."""
    wording: Wording = field(default=Wording(), repr=False, compare=False)
    invoke_blocking: Callable[[dict[str, Any]], Any] | None = field(
        default=None, repr=False, compare=False
    )
    """Does what `invoke` does, for a tool that needs no loop. It costs half as much."""
    validate: Callable[[dict[str, Any]], dict[str, Any]] | None = field(
        default=None, repr=False, compare=False
    )
    """Gives the values that the tool would get, without running it, or raises `InvalidArguments`.

    It is None where only the schema says what the tool takes.
    """
    has_body: bool = True
    """False for a bare definition, which has no code to run."""
    is_outside_sandbox: bool = False
    """Whether it belongs to a server that all conversations share."""
    is_hidden: bool = field(default=False, compare=False)
    """Whether its agent hides it from the model at the start of a run."""
    read_structured: Callable[[Any], Any] | None = field(default=None, repr=False, compare=False)
    """Gives the value of an MCP result's structured content, if its framework prefers that."""
    new_context: Callable[[], Any] | None = field(default=None, repr=False, compare=False)
    """Makes its framework's context for a call outside any agent's run. A fake may ask for that."""

    def start(
        self, arguments: Mapping[str, Any], read: Callable[[ToolAnswer], Any] = lambda each: each
    ) -> Future[Any]:
        """Really run the tool, and give what `read` makes of the answer.

        Whatever the tool raises becomes a failed answer. A server that is gone is a `PlayError`.
        """
        given = copy.deepcopy(dict(arguments))

        async def run() -> Any:
            return read(await self._run(given))

        if self.invoke_blocking:
            return start_blocking(lambda: read(self._run_blocking(given)))
        return threads.start(run())

    def problem(self, arguments: dict[str, Any]) -> str | None:
        """Why the tool's own validation refuses these arguments, if it does."""
        try:
            if self.validate:
                self.validate(arguments)
        except InvalidArguments as error:
            return str(error)
        return None

    def answer(self, value: Any) -> ToolAnswer:
        """The answer if the tool had returned `value`: a fake's, say, or a changed one."""
        value = without_iterators(value)
        try:
            data = _through_json(value)
        except ValueError:
            value = data = json_data(value)
        return ToolAnswer("ok", data, encodable(self.wording.value(value)))

    def failure(self, message: str) -> ToolAnswer:
        """The answer if the tool had raised an error with this message."""
        return ToolAnswer("failed", encodable(message), encodable(self.wording.failure(message)))

    def refusal(self, message: str) -> ToolAnswer:
        """The answer if the arguments had been refused for this reason."""
        return ToolAnswer("invalid", encodable(message), encodable(self.wording.refusal(message)))

    async def _run(self, arguments: dict[str, Any]) -> ToolAnswer:
        try:
            value = await self.invoke(arguments)
            return value if isinstance(value, ToolAnswer) else self.answer(value)
        except PlayError:
            raise
        except asyncio.CancelledError:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            return self.failure("the call was cancelled")  # by the tool's own code
        except (Exception, SystemExit) as error:
            return self.raised(error)

    def _run_blocking(self, arguments: dict[str, Any]) -> ToolAnswer:
        assert self.invoke_blocking
        try:
            return self.answer(self.invoke_blocking(arguments))
        except (Exception, SystemExit) as error:
            return self.raised(error)

    def raised(self, error: BaseException) -> ToolAnswer:
        """The answer if the tool had raised this."""
        if isinstance(error, InvalidArguments):
            return self.refusal(str(error))
        return self.failure(str(error) or type(error).__name__)


Reader = Callable[[AsyncExitStack], Awaitable[Sequence[RealTool]]]
"""Lists one part of a source's tools, on the shared loop. What it starts goes on the stack."""


class KeptOpen(Generic[T]):
    """Runs `open_` in a task of its own, and keeps open what that puts on the stack.

    MCP clients must be closed by the task that opened them, and take that task down if they break.
    """

    def __init__(self, open_: Callable[[AsyncExitStack], Awaitable[T]]) -> None:
        self._opened: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._closing = asyncio.Event()
        self._task = asyncio.create_task(self._hold(open_))

    @property
    def has_ended(self) -> bool:
        return self._task.done()

    async def opened(self) -> T:
        """What `open_` returned or raised."""
        return await self.while_open(asyncio.shield(self._opened))

    async def while_open(self, work: Awaitable[R]) -> R:
        """The result of `work`, which might wait for ever if the connection ended first."""
        working = asyncio.ensure_future(work)
        try:
            await asyncio.wait([working, self._task], return_when=asyncio.FIRST_COMPLETED)
            if working.done():
                return working.result()
        finally:
            working.cancel()
        error = None if self._task.cancelled() else self._task.exception()
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        raise error or ConnectionError("the connection is closed")

    async def close(self) -> None:
        if not self._opened.done() and not self._closing.is_set():
            self._task.cancel()
        self._closing.set()
        await asyncio.gather(self._task, return_exceptions=True)

    async def _hold(self, open_: Callable[[AsyncExitStack], Awaitable[T]]) -> None:
        async with AsyncExitStack() as stack:
            self._opened.set_result(await open_(stack))
            await self._closing.wait()


class ToolSource(Protocol):
    """Where real tools come from. Making one is cheap, and starts nothing."""

    has_servers: bool
    """Whether `tools` may start or reach a server."""
    context: Context
    """What a framework hands to the tools."""

    def tools(self) -> Sequence[RealTool]:
        """The tools, with distinct names, or an `InputError` that says why there are none.

        The first call may start servers, and later ones return the same tools. Any thread may
        call it, but for the shared loop's.
        """

    def by_name(self) -> Mapping[str, RealTool]:
        """The same tools, by their names."""

    def holdings(self) -> Sequence[object]:
        """The user's agents, tools, functions and servers that the tools were read from."""

    def holds(self, thing: object) -> bool:
        """Whether this very object is among the holdings."""

    def close(self) -> None:
        """Stop what `tools` started. It may be called at any time, and more than once."""


mcp_answers: ContextVar[list[ToolAnswer]] = ContextVar("setshift_mcp_answers")
"""Where the answers of an agent's own MCP server go, while one of its tools runs by itself."""


async def answering_as_its_server(call: Awaitable[T]) -> T | ToolAnswer:
    """The result of a framework's call or, if that went to an MCP server, the server's answer.

    A framework hides whether a server's result was an error, and reshapes its value.
    """
    answers: list[ToolAnswer] = []
    token = mcp_answers.set(answers)
    try:
        result = await call
    finally:
        mcp_answers.reset(token)
    return answers[-1] if answers else result


def text_answer(parts: Sequence[str], *, failed: bool) -> ToolAnswer:
    """The answer of a tool whose value is known only as the texts that the model sees."""
    text = encodable("\n".join(parts))
    if failed:
        return ToolAnswer("failed", text, text)
    values = [_json_in(part) for part in parts]
    return ToolAnswer("ok", json_data(values[0] if len(values) == 1 else values), text)


def _json_in(text: str) -> Any:
    """The data that the text spells, so that a change can keep its shape, or else the text."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def without_iterators(value: Any) -> Any:
    """The value with a list for each iterator in it, since those can be read only once.

    What holds no iterator stays the object that it was.
    """
    try:
        return _listed(value)
    except RecursionError:  # The value holds itself.
        return value


def _listed(value: Any) -> Any:
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, Iterator):
        return [_listed(each) for each in value]
    parts = _parts_of(value)
    changed = {key: new for key, old in parts.items() if (new := _listed(old)) is not old}
    if not changed:
        return value
    if isinstance(value, dict):
        return value | changed
    if isinstance(value, list | tuple):
        return list((parts | changed).values())
    record = copy.copy(value)
    for name, part in changed.items():
        object.__setattr__(record, name, part)
    return record


def _parts_of(value: Any) -> dict[Any, Any]:
    if isinstance(value, dict):
        return value
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    if isinstance(value, BaseModel):
        return vars(value)
    if is_dataclass(value):
        return {each.name: getattr(value, each.name, None) for each in fields(value)}
    return {}


def json_data(value: Any) -> Any:
    """A copy of any value as JSON data. What JSON cannot hold becomes text."""
    with suppress(ValueError):
        return _through_json(value)
    try:
        return _through_json(_as_text(TypeAdapter[Any](Any).dump_python(value)))
    except (ValueError, RecursionError):  # The value holds itself.
        return encodable(str(value))


def _through_json(value: Any) -> Any:
    """Raises `ValueError` for binary data, a lone surrogate or a cycle."""
    return json.loads(to_json(value, fallback=str, inf_nan_mode="strings"))


def _as_text(value: Any) -> Any:
    """The value with its bytes named by their size, and its texts made encodable."""
    if isinstance(value, bytes | bytearray):
        return f"[{len(value)} bytes]"
    if isinstance(value, dict):
        return {_as_text(key): _as_text(each) for key, each in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [_as_text(each) for each in value]
    return encodable(value) if isinstance(value, str) else value
