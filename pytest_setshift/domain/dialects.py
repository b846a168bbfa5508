"""The ways in which real tools' schemas differ from what the `jsonschema` package reads."""

import copy
import re
from collections.abc import Iterator
from typing import Any

from jsonschema import Draft4Validator, Draft7Validator, Draft202012Validator
from jsonschema.protocols import Validator
from jsonschema.validators import validator_for

from pytest_setshift.domain.yaml_text import Location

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
