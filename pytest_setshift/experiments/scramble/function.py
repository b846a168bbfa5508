"""One function of a world: its parameters' types, and how it is run."""

import copy
import inspect
import json
from collections.abc import Callable, Mapping
from inspect import Parameter
from typing import Any, get_origin

from pydantic import ValidationError
from pydantic_core import to_jsonable_python

from pytest_setshift.core.errors import InputError
from pytest_setshift.domain.real.signature import Signature, explain
from pytest_setshift.domain.real.threads import settled
from pytest_setshift.domain.schemas import Shape

_JSON_TYPES: dict[Any, str] = {
    str: "string",
    int: "integer",
    float: "number",
    bool: "boolean",
    list: "array",
    dict: "object",
    type(None): "null",
}
_OR = " or "


class ToolError(Exception):
    """Raised by a world's function to fail a call. The agent sees the message."""


class Function:
    """A parameter of one of JSON's own types gets its value as sent. Pydantic reads all others."""

    def __init__(self, body: Callable[..., Any]) -> None:
        state, *declared = _parameters_of(body)
        plain = {each.name: kind for each in declared if (kind := _json_type(each.annotation))}
        self.body = body
        self._signature = Signature(body, without=[state.name, *plain])
        self.name = self._signature.name
        self.description = self._signature.description
        self._others = Shape.of(self._signature.schema).properties
        if plain.keys() | self._others.keys() != {each.name for each in declared}:
            raise InputError(f"the parameters of {self.name} cannot have aliases.")
        self.parameters: Mapping[str, str] = {
            each.name: plain.get(each.name) or _types_of(self._others[each.name])
            for each in declared
        }
        """JSON types by name, such as "string or null". All are required."""

    @property
    def identity(self) -> tuple[Any, ...]:
        if self._others:
            return self.name, self.description, self.parameters, self.schema()
        return self.name, self.description, self.parameters

    def schema(self) -> dict[str, Any]:
        """What an agent is shown when nothing is scrambled."""
        described = copy.deepcopy(self._signature.schema)
        properties = {}
        for name, kind in self.parameters.items():
            properties[name] = described["properties"].get(name, {"type": kind})
            properties[name].setdefault("description", name.replace("_", " "))
        schema = {
            "type": "object",
            "properties": properties,
            "required": list(properties),
            "additionalProperties": False,
        }
        if "$defs" in described:
            schema["$defs"] = described["$defs"]
        return schema

    def check(self, arguments: Mapping[str, Any]) -> None:
        """Refuse a step of a recipe that would be refused if an agent sent it."""
        if not has_types(arguments, self.parameters):
            raise InputError(f"{self.name} takes exactly {self.parameters}, not {arguments}.")

    def run(
        self, state: Any, arguments: Mapping[str, Any], keys: Mapping[str, str] | None = None
    ) -> Any:
        """The output as JSON data that shares nothing with the state.

        `keys` has the names by which an error calls the parameters.
        """
        try:
            _, converted = self._signature.read({name: arguments[name] for name in self._others})
        except ValidationError as error:
            raise ToolError(explain(error, keys or {})) from None
        output = settled(self.body(state, **{**arguments, **converted}))
        return json.loads(json.dumps(output, allow_nan=False, default=to_jsonable_python))


def has_types(arguments: Mapping[str, Any], expected: Mapping[str, str]) -> bool:
    """Whether the arguments have exactly these keys and JSON types."""
    if arguments.keys() != expected.keys():
        return False
    return all(_has_type(value, expected[key].split(_OR)) for key, value in arguments.items())


def _has_type(value: Any, allowed: list[str]) -> bool:
    kind = _JSON_TYPES.get(type(value))
    return kind in allowed or (kind == "integer" and "number" in allowed)


def _json_type(annotation: Any) -> str | None:
    base = get_origin(annotation) or annotation
    return _JSON_TYPES.get(base) if isinstance(base, type) else None


def _types_of(shape: Shape) -> str:
    named = [kind for kind in _JSON_TYPES.values() if kind in shape.types]
    if named in ([], ["null"]):  # the schema names no type, as for `Any` or a mixed `Literal`
        return _OR.join(_JSON_TYPES.values())
    return _OR.join(named)


def _parameters_of(body: Callable[..., Any]) -> list[Parameter]:
    if not inspect.isfunction(body) and not inspect.ismethod(body):
        raise InputError(f"a world's functions are plain functions or methods, not {body!r}.")
    try:
        parameters = list(inspect.signature(body, eval_str=True).parameters.values())
    except NameError as error:
        fix = "Define that name in the function's module, or drop the annotation."
        raise InputError(f"the annotations of {body.__name__}: {error}. {fix}") from None
    if not parameters or not all(map(_can_be_sent, parameters[1:])):
        raise InputError(
            f"the function {body.__name__} must take the state, and then only named parameters "
            "that are annotated as str, int or another type that pydantic can describe."
        )
    return parameters


def _can_be_sent(parameter: Parameter) -> bool:
    by_name = parameter.kind in (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
    return by_name and parameter.annotation is not Parameter.empty
