"""The JSON Schemas of tool arguments: checking them, applying them, and making an example.

Real tools' schemas differ from what the `jsonschema` library expects, so the first part of this
file deals with their dialects. The second follows their `$ref`s, and refuses a schema that would
expand without end. The rest checks arguments against a schema, and reads a value's shape from it.

`jsonschema` is slow to import and a scripted run may never need it, so it is imported where used.
"""

from __future__ import annotations

import copy
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any

from pytest_setshift.core.text import head
from pytest_setshift.domain.yaml_text import Location

if TYPE_CHECKING:
    from jsonschema.protocols import Validator

_HOLD_DATA = ("const", "default", "enum", "example", "examples")
HOLD_NAMED_SCHEMAS = (
    "$defs",
    "definitions",
    "dependencies",
    "dependentSchemas",
    "patternProperties",
    "properties",
)
_COMBINE = ("$ref", "allOf", "anyOf", "oneOf", "const")
# Unicode classes and escapes, named groups and their references, and "any character".
_JAVASCRIPT_ONLY = re.compile(r"\\[pPu]\{[^{}]+\}|\\k<\w+>|(?<=\()\?<\w+>|\[\^\]|(?<=\\[wds])-")


def subschemas(schema: Any, where: Location = ()) -> Iterator[tuple[Location, dict[str, Any]]]:
    """A schema and all those inside it, with their locations. The caller may edit each in place."""
    if isinstance(schema, list):
        for index, each in enumerate(schema):
            yield from subschemas(each, (*where, index))
    elif isinstance(schema, dict):
        yield where, schema
        for key, value in schema.items():
            if key in HOLD_NAMED_SCHEMAS and isinstance(value, dict):
                for name, each in value.items():
                    yield from subschemas(each, (*where, key, name))
            elif key not in _HOLD_DATA:
                yield from subschemas(value, (*where, key))


def dialect_of(schema: dict[str, Any]) -> type[Validator]:
    """The draft that a schema names or, if it names none, the latest that has its keywords."""
    from jsonschema import Draft4Validator, Draft7Validator, Draft202012Validator
    from jsonschema.validators import validator_for

    parts = [part for _, part in subschemas(schema)]
    bounds = [part.get(key) for part in parts for key in ("exclusiveMinimum", "exclusiveMaximum")]
    if any(isinstance(bound, bool) for bound in bounds):
        return validator_for(schema, Draft4Validator)
    if any(isinstance(part.get("items"), list) for part in parts):
        return validator_for(schema, Draft7Validator)
    return validator_for(schema, Draft202012Validator)


def without_foreign_patterns(schema: dict[str, Any]) -> dict[str, Any]:
    """A copy without the patterns that Python cannot apply."""
    schema = copy.deepcopy(schema)
    for _, part in subschemas(schema):
        if is_foreign_pattern(part.get("pattern")):
            del part["pattern"]
        by_pattern = part.get("patternProperties")
        if isinstance(by_pattern, dict) and any(map(is_foreign_pattern, by_pattern)):
            del part["patternProperties"]
            part.pop("additionalProperties", None)  # it would refuse the keys that they match
    return schema


def is_foreign_pattern(pattern: object) -> bool:
    """Whether this is valid in JavaScript, as JSON Schema asks, but not in Python."""
    if not isinstance(pattern, str) or _compiles(pattern):
        return False
    return _compiles(_JAVASCRIPT_ONLY.sub("0", pattern))


def _compiles(pattern: str) -> bool:
    try:
        re.compile(pattern)
    except (re.error, OverflowError):
        return False
    return True


def allow_nulls(schema: dict[str, Any]) -> None:
    """Rewrite OpenAPI's and Gemini's `nullable: true` in place, as JSON Schema says it."""
    for _, part in subschemas(schema):
        if part.get("nullable") is not True:
            continue
        if "type" in part:
            types = part["type"] if isinstance(part["type"], list) else [part["type"]]
            part["type"] = [*types, "null"]
        if "enum" in part:
            part["enum"] = [*part["enum"], None]
        if combined := {key: part.pop(key) for key in _COMBINE if key in part}:
            part["anyOf"] = [combined, {"type": "null"}]


MOST_SCHEMAS_PER_VALUE = 10_000
DEEPEST_CHAIN = 100


def lookup(root: dict[str, Any], target: Any) -> Any:
    """What a reference points at, or None."""
    from referencing import Registry
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012

    with suppress(Unresolvable, ValueError, TypeError, AttributeError):
        resolver = Registry().resolver_with_root(DRAFT202012.create_resource(root))
        return resolver.lookup(target).contents
    return None


class _Unbounded(Exception):
    """Says what is wrong with a reference, in words that follow its name."""


def expansion_problem(root: dict[str, Any], targets: Iterable[str]) -> tuple[str, str] | None:
    """The first of the targets that stands for too much, and what is wrong with it."""
    measured: dict[int, tuple[int, int]] = {}
    too_deep = f"leads through more than {DEEPEST_CHAIN} schemas in a row. Merge some of them."

    def measure(schema: Any, above: tuple[int, ...]) -> tuple[int, int]:
        """How many schemas apply to a value through this one, and their longest chain."""
        if id(schema) in above:
            raise _Unbounded("is defined by itself alone. Give it a `type` instead.")
        if len(above) > DEEPEST_CHAIN:
            raise _Unbounded(too_deep)
        if id(schema) not in measured:
            parts = [measure(part, (*above, id(schema))) for part in _applied(root, schema)]
            count = 1 + sum(count for count, _ in parts)
            depth = 1 + max((depth for _, depth in parts), default=0)
            if depth > DEEPEST_CHAIN:
                raise _Unbounded(too_deep)
            if count > MOST_SCHEMAS_PER_VALUE:
                raise _Unbounded(
                    f"stands for more than {MOST_SCHEMAS_PER_VALUE:,} schemas for one value, "
                    "once its references are followed. Remove those that are repeated."
                )
            measured[id(schema)] = count, depth
        return measured[id(schema)]

    for target in targets:
        try:
            measure(lookup(root, target), ())
        except _Unbounded as problem:
            return target, str(problem)
    return None


def _applied(root: dict[str, Any], schema: Any) -> Iterator[Any]:
    """The schemas that this one applies to the same value, and not to a part of it."""
    if not isinstance(schema, dict):
        return
    for keyword, value in schema.items():
        if keyword in ("$ref", "$dynamicRef"):
            yield lookup(root, value)
        elif keyword in ("not", "if", "then", "else"):
            yield value
        elif keyword in ("allOf", "anyOf", "oneOf") and isinstance(value, list):
            yield from value
        elif keyword in ("dependentSchemas", "dependencies") and isinstance(value, dict):
            yield from value.values()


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
    from jsonschema import Draft202012Validator, SchemaError
    from jsonschema.exceptions import best_match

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
    from referencing import Registry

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
    from jsonschema.exceptions import ValidationError, best_match
    from jsonschema.validators import extend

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
    from jsonschema.exceptions import best_match
    from referencing.exceptions import Unresolvable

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
    def of(cls, schema: dict[str, Any]) -> Shape:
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
    def properties(self) -> dict[str, Shape]:
        schemas: dict[str, list[Any]] = {}
        for part in self.parts():
            required = dict.fromkeys(_list(part.get("required")), True)
            for name, schema in (*part.get("properties", {}).items(), *required.items()):
                schemas.setdefault(name, []).append(schema)
        return {name: Shape(self.root, tuple(each)) for name, each in schemas.items()}

    @property
    def items(self) -> Shape:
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
