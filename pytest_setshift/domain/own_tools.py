"""The user's own tools as they answer in play: from a fake, for real, or not at all."""

import asyncio
import inspect
import json
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from decimal import Decimal
from functools import cached_property
from typing import TYPE_CHECKING, Any

from pydantic import TypeAdapter

from pytest_setshift.core import threads
from pytest_setshift.core.arguments import Arguments
from pytest_setshift.core.environment import Tool
from pytest_setshift.core.errors import InputError, PlayError
from pytest_setshift.core.records import Outcome
from pytest_setshift.domain.own import OwnTools
from pytest_setshift.domain.real import RealTool, ToolAnswer
from pytest_setshift.domain.real.in_place import (
    RealCall,
    keep_patches_for,
    running_alone,
    waiting_call,
)
from pytest_setshift.domain.real.tool import NOT_AVAILABLE, InvalidArguments, json_data
from pytest_setshift.domain.schemas import (
    NO_PARAMETERS,
    Shape,
    make_validator,
    schema_problem,
)
from pytest_setshift.domain.sections import DomainTool
from pytest_setshift.domain.tool_definitions import readable_schema
from pytest_setshift.domain.tools import Answer, MadeUp, PlayedTool, Situation

if TYPE_CHECKING:
    from jsonschema.protocols import Validator

_ANY = TypeAdapter[Any](Any)
_CONTEXT_NAMES = ("context", "ctx", "runtime")
"""The names by which a fake asks for its framework's context, unless the tool has them itself."""


class OwnTool(PlayedTool):
    """One of the user's tools. As it is, neither run nor faked, it is only shown."""

    is_available = False

    def __init__(self, real: RealTool) -> None:
        schema = readable_schema(real.parameters, real.name)
        shown = Tool(real.name, real.description, schema, bool(real.strict))
        super().__init__(DomainTool(name=real.name), shown)
        self._real = real

    @cached_property
    def _validator(self) -> "Validator":
        schema = _with_optional(self.shown.parameters, self.defaults)
        # Another maker's server is not the user's to correct, so a broken schema allows anything.
        return make_validator(NO_PARAMETERS if schema_problem(schema) else schema)

    def problem(self, arguments: Arguments) -> str | None:
        if self._real.validate is None or arguments.problem or isinstance(arguments, MadeUp):
            return super().problem(arguments)
        waiting = waiting_call(arguments)
        if waiting and waiting.call.is_validated and waiting.arguments.value == arguments.value:
            return None
        return self._real.problem(arguments.value)

    def as_read(self, arguments: dict[str, Any]) -> dict[str, Any]:
        return self.defaults | arguments | self._validated(arguments)

    def _validated(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """What the tool's own validation makes of the arguments, or nothing if it cannot say."""
        if self._real.validate:
            with suppress(InvalidArguments):
                valid = _ANY.dump_python(self._real.validate(arguments), by_alias=True)
                return dict(json_data(_spelt_one_way(valid)))
        return {}

    def answer(self, arguments: Arguments, situation: Situation) -> Answer:
        if isinstance(arguments, MadeUp):
            return self.success({"answers": [situation.request], "given": arguments.value})
        return self._answer(arguments, situation.state)

    def success(self, value: Any) -> Answer:
        return _from_real(self._real.answer(value))

    def error(self, outcome: Outcome, message: str) -> Answer:
        word = self._real.refusal if outcome == "invalid" else self._real.failure
        said = word(message)
        return Answer(outcome, {"ok": False, "error": said.value}, said.text)

    def _answer(self, arguments: Arguments, state: dict[str, Any]) -> Answer:
        return self.error("failed", NOT_AVAILABLE)

    def _faked(self, value: Any, arguments: Arguments) -> Answer:
        """A framework that waits for the answer gets the value itself, and not its JSON."""
        waiting = waiting_call(arguments)
        return _from_real(waiting.faked(self._real, value)) if waiting else self.success(value)


class FixedTool(OwnTool):
    """One of the user's tools, whose fake is a fixed answer."""

    is_available = True

    def __init__(self, real: RealTool, value: Any) -> None:
        super().__init__(real)
        self._value = value

    def _answer(self, arguments: Arguments, state: dict[str, Any]) -> Answer:
        return self._faked(self._value, arguments)


class FakedTool(OwnTool):
    """One of the user's tools, whose fake is a function of `state` and the arguments."""

    is_available = True

    def __init__(self, real: RealTool, fake: Callable[..., Any]) -> None:
        super().__init__(real)
        self._fake = fake
        shapes = Shape.of(self.shown.parameters).properties
        contexts = [name for name in _CONTEXT_NAMES if real.new_context and name not in shapes]
        _, *wanted = _fake_parameters(real.name, fake, list(shapes), contexts)
        self._takes_all = any(each.kind is each.VAR_KEYWORD for each in wanted)
        self._takes = {each.name for each in wanted}
        self._takes_context = self._takes.intersection(contexts)
        needed = _without_default(wanted)
        self._blanks = {name: _blank(shape) for name, shape in shapes.items() if name in needed}

    def _answer(self, arguments: Arguments, state: dict[str, Any]) -> Answer:
        given = self._as_the_tool_reads(arguments.value)
        taken = {name: given[name] for name in given if self._takes_all or name in self._takes}
        # A copy, so that the fake can neither edit the record nor keep a part of it.
        taken = json.loads(json.dumps(taken))
        waiting = waiting_call(arguments)
        if self._takes_context and self._real.new_context:
            context = (waiting and waiting.call.context) or self._real.new_context()
            taken |= dict.fromkeys(self._takes_context, context)
        try:
            value = self._fake(state, **taken)
            if not inspect.iscoroutine(value):
                return self._faked(value, arguments)
        except (Exception, SystemExit) as error:
            if waiting:
                return _from_real(waiting.fake_raised(self._real, error))
            return self.error("failed", str(error) or type(error).__name__)
        value.close()
        raise PlayError(
            f"the fake of {self.name} returned a coroutine, which nothing awaits. Make it a plain "
            "function that returns its answer."
        )

    def _as_the_tool_reads(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """With the defaults filled in, and with a number that came as text converted."""
        read = self._validated(arguments)
        needed = {name: read.get(name, blank) for name, blank in self._blanks.items()}
        defaults = {name: value for name, value in self.defaults.items() if value is not None}
        converted = {
            name: read[name]
            for name, value in arguments.items()
            if isinstance(value, str) and not isinstance(read.get(name, value), str)
        }
        return needed | defaults | arguments | converted


class RunTool(OwnTool):
    """One of the user's tools that really runs."""

    is_available = True
    is_real = True

    def problem(self, arguments: Arguments) -> str | None:
        return arguments.problem  # The tool checks the rest in its own way.

    def start(self, calls: Sequence[Arguments]) -> Future[list[Answer]]:
        if len(calls) != 1:
            return threads.start(self._one_by_one(calls))
        (arguments,), waiting = calls, waiting_call(calls[0])

        def read(answer: ToolAnswer, call: RealCall) -> list[Answer]:
            return [replace(_from_real(answer), has_inner_calls=call.has_inner_calls)]

        if waiting and waiting.can_run(arguments.value):
            return keep_patches_for(waiting.start(self._real, read))
        with running_alone(self.name) as call:
            started = self._real.start(arguments.value, lambda answer: read(answer, call))
        return keep_patches_for(started)

    async def _one_by_one(self, calls: Sequence[Arguments]) -> list[Answer]:
        return [
            answer for each in calls for answer in await asyncio.wrap_future(self.start([each]))
        ]


def _spelt_one_way(value: Any) -> Any:
    """Equal amounts and instants can differ as text, as 19.9 and 19.90 do."""
    if isinstance(value, dict):
        return {key: _spelt_one_way(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_spelt_one_way(each) for each in value]
    if isinstance(value, Decimal) and str(value).lstrip("-").replace(".", "").isdigit():
        whole, _, fraction = str(value).partition(".")
        return f"{whole}.{fraction.rstrip('0')}".removesuffix(".")
    if isinstance(value, datetime) and value.tzinfo:
        with suppress(OverflowError):
            return value.astimezone(UTC)
    return value


def _with_optional(schema: dict[str, Any], optional: Mapping[str, Any]) -> dict[str, Any]:
    required = [name for name in schema.get("required", []) if name not in optional]
    return schema | {"required": required}


def _blank(shape: Shape) -> Any:
    """The value of an optional parameter whose schema has no default, as after `list` made it."""
    if shape.types == {"array"}:
        return []
    return {} if shape.types == {"object"} else None


def _from_real(answer: ToolAnswer) -> Answer:
    if answer.outcome == "ok":
        return Answer("ok", {"ok": True, "result": answer.value}, answer.text, answer.value)
    return Answer(answer.outcome, {"ok": False, "error": answer.value}, answer.text)


def _without_default(parameters: Sequence[inspect.Parameter]) -> list[str]:
    return [
        each.name
        for each in parameters
        if each.default is each.empty and each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)
    ]


def _fake_parameters(
    tool: str, fake: Callable[..., Any], offered: Sequence[str], contexts: Sequence[str]
) -> list[inspect.Parameter]:
    """A fake's parameters: `state`, and then any of the tool's or of `contexts`."""
    first = "fakes_state" if "state" in offered else "state"
    form = f"({', '.join([first, *offered])})"
    advice = f"Write it as a function of {form}; it may leave out any but the first."
    try:
        parameters = list(inspect.signature(fake).parameters.values())
    except ValueError:
        parameters = []
    if not parameters or parameters[0].kind > inspect.Parameter.VAR_POSITIONAL:
        raise InputError(f"the fake of {tool} does not take `state`. {advice}")
    if parameters[0].name in offered and parameters[0].kind != inspect.Parameter.POSITIONAL_ONLY:
        raise InputError(
            f"the first parameter of the fake of {tool} gets the conversation's state, so it "
            f"cannot be called {parameters[0].name!r}, as one of the tool's is. {advice}"
        )
    for name in _without_default(parameters[1:]):
        if name not in (*offered, *contexts):
            raise InputError(
                f"the fake of {tool} takes {name!r}, which the tool does not. {advice}"
            )
    return parameters


def own_tool(real: RealTool, own: OwnTools) -> OwnTool:
    if real.name in own.run:
        return RunTool(real)
    if real.name not in own.fakes:
        return OwnTool(real)
    fake = own.fakes[real.name]
    return FakedTool(real, fake) if callable(fake) else FixedTool(real, fake)
