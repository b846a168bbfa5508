"""A domain's tools as they answer in play. Those of the user's are in `own_tools.py`."""

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from pytest_setshift.core.arguments import Arguments
from pytest_setshift.core.environment import Tool
from pytest_setshift.core.records import Outcome
from pytest_setshift.domain.placeholders import fill
from pytest_setshift.domain.schemas import (
    NO_PARAMETERS,
    Shape,
    argument_problem,
    make_validator,
)
from pytest_setshift.domain.sections import DomainTool

if TYPE_CHECKING:
    from jsonschema.protocols import Validator

UNAVAILABLE = "the service is unavailable"


class MadeUp(Arguments):
    """A scripted agent's arguments. They count as valid, and reach none of the user's code."""


@dataclass(frozen=True, slots=True)
class Answer:
    """What a tool gave, as a call's record holds it."""

    outcome: Outcome
    result: dict[str, Any]
    own_text: str | None = None
    value: Any = None
    """The tool's own value, if the outcome is `ok`."""
    has_inner_calls: bool = False
    """Whether the tool's body called tools of the domain, which are recorded by themselves."""


UNANSWERED = Answer("timeout", {"ok": False, "error": "the turn ended before the tool answered"})
"""Holds the place of a real tool's answer in a record."""


class Situation(NamedTuple):
    """What an answer may depend on, apart from the arguments."""

    request: str
    values: Mapping[str, Any]
    """Those of the request's placeholders."""
    state: dict[str, Any]
    """The data of the conversation's fakes."""


class PlayedTool(ABC):
    """One tool of a domain. Conversations share it, so it keeps nothing about them."""

    is_real = False
    is_available = True

    def __init__(self, spec: DomainTool, shown: Tool) -> None:
        self.name, self.spec, self.shown = spec.name, spec, shown
        self.defaults = optional_parameters(shown)

    @cached_property
    def _validator(self) -> "Validator":
        return make_validator(self.shown.parameters)

    def problem(self, arguments: Arguments) -> str | None:
        """Why the arguments are refused, if they are."""
        if isinstance(arguments, MadeUp):
            return None
        return arguments.problem or argument_problem(self._validator, arguments.value)

    def as_read(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Valid arguments as the tool understands them, with its defaults. They are JSON data."""
        return self.defaults | arguments

    def really_runs(self, arguments: Arguments) -> bool:
        """Whether a call needs `start`, and not `answer`."""
        return self.is_real and not isinstance(arguments, MadeUp)

    def start(self, calls: Sequence[Arguments]) -> Future[list[Answer]]:
        """Really make these calls, one after the other."""
        raise NotImplementedError

    @abstractmethod
    def answer(self, arguments: Arguments, situation: Situation) -> Answer:
        """The answer to arguments that were not refused."""

    @abstractmethod
    def success(self, value: Any) -> Answer:
        """The answer if the tool had returned `value`."""

    @abstractmethod
    def error(self, outcome: Outcome, message: str) -> Answer:
        """The answer if the call had gone wrong."""


class DeclaredTool(PlayedTool):
    """A tool of a domain file, which answers with its `success`."""

    def __init__(self, spec: DomainTool, framing: str = "") -> None:
        schema = {**NO_PARAMETERS, **(spec.parameters or {})}
        super().__init__(spec, Tool(spec.name, f"{spec.description} {framing}".strip(), schema))

    def answer(self, arguments: Arguments, situation: Situation) -> Answer:
        declared = {} if self.spec.success is None else self.spec.success
        return self._holding(fill(declared, {**situation.values, **arguments.value}))

    def success(self, value: Any) -> Answer:
        from pytest_setshift.domain.real.tool import json_data  # Its package is slow to import.

        return self._holding(json_data(value))

    def error(self, outcome: Outcome, message: str) -> Answer:
        return Answer(outcome, {"ok": False, "error": message})

    def _holding(self, value: Any) -> Answer:
        fields = value if isinstance(value, dict) else {"result": value}
        return Answer("ok", {"ok": True} | fields, value=value)


def no_such_tool(name: str, arguments: Arguments) -> Answer:
    if not name:
        return Answer("invalid", {"ok": False, "error": arguments.problem or "no tool was named"})
    return Answer("unknown", {"ok": False, "error": f"there is no tool named {name!r}"})


def emptied(value: Any) -> Any:
    """JSON data in the same shape, with its lists and texts emptied. Text may hold JSON too."""
    if isinstance(value, dict):
        return {key: emptied(each) for key, each in value.items()}
    if isinstance(value, list):
        return []
    if not isinstance(value, str):
        return value
    if value.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            data = json.loads(value)
            return value if emptied(data) == data else json.dumps(emptied(data))
    return ""


def optional_parameters(tool: Tool) -> dict[str, Any]:
    """The parameters that a call can do without, each with its default, or None if it has none."""
    required = tool.parameters.get("required", [])
    optional = {}
    for name, schema in tool.parameters.get("properties", {}).items():
        shape = Shape(tool.parameters, (schema,))
        defaults = [part["default"] for part in shape.parts() if "default" in part]
        # A strict schema lists every parameter as required, and leaves out a default of null.
        only_listed = tool.strict and (defaults or "null" in shape.types)
        if name not in required or only_listed:
            optional[name] = defaults[0] if defaults else None
    return optional
