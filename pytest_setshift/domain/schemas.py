"""The JSON Schemas of tool arguments: checking them, applying them, and making an example."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from typing import Any

from jsonschema import Draft202012Validator, SchemaError, ValidationError
from jsonschema.exceptions import best_match
from jsonschema.protocols import Validator
from jsonschema.validators import extend
from referencing import Registry
from referencing.exceptions import Unresolvable

from pytest_setshift.core.text import head
from pytest_setshift.domain.dialects import (
    allow_nulls,
    dialect_of,
    subschemas,
    without_foreign_patterns,
)
from pytest_setshift.domain.references import expansion_problem, lookup
from pytest_setshift.domain.yaml_text import Location

NO_PARAMETERS: dict[str, Any] = {"type": "object", "properties": {}}

_LARGEST_EXAMPLE = 200
_DEEPEST_EXAMPLE = 12
_REFERENCES = ("$ref", "$dynamicRef")

_checked: ContextVar[dict[tuple[int, str, int], list[Any]]] = ContextVar("setshift_checked")
"""For the arguments being checked, what each reference has found wrong with each value."""


def leaves(data: Any, where: Location = ()) -> Iterator[tuple[Location, str]]:
    """Every string in JSON data, with its location."""
    if isinstance(data, str):
        yield where, data
    elif isinstance(data, dict | list):
        for key, value in data.items() if isinstance(data, dict) else enumerate(data):
            yield from leaves(value, (*where, key))


def schema_problem(schema: dict[str, Any]) -> tuple[Location, str] | None:
    try:
        Draft202012Validator.check_schema({"$schema": schema.get("$schema", "")})
        schema = without_foreign_patterns(schema)
        dialect = dialect_of(schema)
        dialect.check_schema(schema)
    except SchemaError as error:
        cause = best_match(error.context) or error
        at = tuple(cause.absolute_path)
        fix = 'Write it as "null".' if cause.instance is None and "type" in at else "Correct it."
        return at, f"not a valid JSON Schema: {cause.message}. {fix}"
    except RecursionError:
        return (), "this schema nests too deeply. Move parts of it into `$defs`."
    if schema.get("type") != "object":
        return ("type",), "arguments are an object. Write `type: object`, with `properties`."
    first_uses = _references(schema)
    for target, where in first_uses.items():
        found = lookup(schema, target)
        if found is None and not target.startswith("#"):
            return where, f"{target!r} is remote, and nothing is fetched. Copy it into `$defs`."
        if found is None:
            return where, f"{target!r} points at nothing. Define it under `$defs`."
        try:
            dialect.check_schema(found)
        except SchemaError:
            return where, f"{target!r} is not a valid schema. Point at one under `$defs`."
    if problem := expansion_problem(schema, first_uses):
        target, what = problem
        return first_uses[target], f"{target!r} {what}"
    return None


def _references(schema: dict[str, Any]) -> dict[str, Location]:
    """What the schema refers to, and where it first does."""
    found: dict[str, Location] = {}
    for where, part in subschemas(schema):
        for key in _REFERENCES:
            if isinstance(part.get(key), str):
                found.setdefault(part[key], (*where, key))
    return found


def make_validator(schema: dict[str, Any]) -> Validator:
    schema = without_foreign_patterns(schema)
    allow_nulls(schema)
    dialect = _following_each_reference_once(dialect_of(schema))
    # At a `$schema`, jsonschema would go back to its own class.
    rules = {keyword: value for keyword, value in schema.items() if keyword != "$schema"}
    # An empty registry, because the default one fetches what it does not know.
    validator: Validator = dialect(rules, registry=Registry())
    return validator


@cache
def _following_each_reference_once(dialect: Any) -> Any:
    """Where branches lead to the same definition, checking would double with every level."""

    def once(follow: Callable[..., Iterable[ValidationError]]) -> Callable[..., Any]:
        def check(validator: Validator, target: str, value: Any, schema: Any) -> Any:
            known = _checked.get({})
            key = id(schema), target, id(value)
            if key in known:
                return [ValidationError(message, path=path) for message, path in known[key]]
            errors = list(follow(validator, target, value, schema))
            best = best_match(errors)
            known[key] = [] if best is None else [(best.message, tuple(best.absolute_path))]
            return errors

        return check

    keywords = {key: once(each) for key, each in dialect.VALIDATORS.items() if key in _REFERENCES}
    return extend(dialect, keywords)  # type: ignore[no-untyped-call]


def argument_problem(validator: Validator, arguments: Any) -> str | None:
    token = _checked.set({})
    try:
        error = best_match(validator.iter_errors(arguments))
    except (RecursionError, OverflowError, Unresolvable):
        return "the arguments cannot be checked against the schema"
    finally:
        _checked.reset(token)
    if error is None:
        return None
    place = ".".join(map(str, error.absolute_path)) or "arguments"
    return head(f"{place}: {error.message}", 300)


@dataclass(frozen=True)
class Shape:
    """What a schema says of one value, wherever `$ref`, `allOf`, `anyOf` and `oneOf` put it."""

    root: dict[str, Any]
    schemas: tuple[Any, ...]

    @classmethod
    def of(cls, schema: dict[str, Any]) -> "Shape":
        return cls(schema, (schema,))

    def parts(self, alternatives: int | None = None) -> list[dict[str, Any]]:
        """The schemas that apply, with only so many of each set of alternatives."""
        found: dict[int, dict[str, Any]] = {}
        queue = list(self.schemas)
        for part in queue:
            if isinstance(part, dict) and id(part) not in found:
                found[id(part)] = part
                if "$ref" in part:
                    queue.append(lookup(self.root, part["$ref"]))
                queue += _list(part.get("allOf"))
                queue += _list(part.get("anyOf"))[:alternatives]
                queue += _list(part.get("oneOf"))[:alternatives]
        return list(found.values())

    @property
    def types(self) -> set[str]:
        named = (part.get("type") for part in self.parts())
        return {kind for each in named for kind in _list(each) or [each] if isinstance(kind, str)}

    @property
    def properties(self) -> dict[str, "Shape"]:
        schemas: dict[str, list[Any]] = {}
        for part in self.parts():
            required = dict.fromkeys(_list(part.get("required")), True)
            for name, schema in (*part.get("properties", {}).items(), *required.items()):
                schemas.setdefault(name, []).append(schema)
        return {name: Shape(self.root, tuple(each)) for name, each in schemas.items()}

    @property
    def items(self) -> "Shape":
        return Shape(self.root, tuple(part.get("items") for part in self.parts()))


def example(schema: dict[str, Any], values: Mapping[str, str]) -> dict[str, Any]:
    """Plausible arguments, with the request's values where the names agree.

    They meet the common keywords, but not a `pattern` that comes without `examples`.
    """
    room = iter(range(_LARGEST_EXAMPLE))

    def make(shape: Shape, name: str, depth: int) -> Any:
        if next(room, None) is None or depth > _DEEPEST_EXAMPLE:
            return None
        parts = shape.parts(alternatives=1)
        said = {key: value for part in reversed(parts) for key, value in part.items()}
        kind = (_list(said.get("type")) or [said.get("type")])[0]
        kind = kind or ("object" if "properties" in said else "string")
        if depth:
            for sample in _samples(said, kind, values.get(name)):
                return sample
        if kind == "object":
            fields = shape.properties
            required = [key for part in parts for key in _list(part.get("required"))]
            return {key: make(fields[key], key, depth + 1) for key in required}
        if kind == "array":
            length = min(said.get("minItems", 1), said.get("maxItems", math.inf), 20)
            return [make(shape.items, name, depth + 1) for _ in range(int(length))]
        return _scalar(said, kind)

    arguments: dict[str, Any] = make(Shape.of(schema), "", 0)
    return arguments


def _samples(said: dict[str, Any], kind: Any, value: str | None) -> Iterator[Any]:
    """Values that the schema or the request offers, best first."""
    choices = [said["const"]] if "const" in said else _list(said.get("enum"))
    if value is not None and (value in choices or (kind == "string" and not choices)):
        yield value
    yield from choices
    if value and kind in ("integer", "number") and value.isdecimal() and len(value) < 19:
        yield int(value)
    yield from _list(said.get("examples"))
    if said.get("default") is not None:
        yield said["default"]


def _scalar(said: dict[str, Any], kind: Any) -> Any:
    if kind == "boolean":
        return True
    if kind == "null":
        return None
    if kind not in ("integer", "number"):
        text = "example".ljust(int(min(said.get("minLength", 0), 1000)), "x")
        return text[: int(said.get("maxLength", len(text)))]
    # Before draft 6, the exclusive bounds are booleans.
    bounds = {key: value for key, value in said.items() if type(value) in (int, float)}
    low = bounds.get("minimum", bounds.get("exclusiveMinimum", 0) + 1)
    if "exclusiveMaximum" in bounds and low >= (limit := bounds["exclusiveMaximum"]):
        floor = bounds.get("minimum", bounds.get("exclusiveMinimum", limit - 2))
        return limit - 1 if kind == "integer" else (floor + limit) / 2
    return min(low, bounds.get("maximum", low))


def _list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []
