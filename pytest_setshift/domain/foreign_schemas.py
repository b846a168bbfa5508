"""Turns a tool's parameters, as providers and benchmarks write them, into a JSON Schema."""

import copy
import json
import re
from contextlib import suppress
from typing import Any

from pytest_setshift.core.errors import InputError
from pytest_setshift.core.text import one_line
from pytest_setshift.domain.dialects import HOLD_NAMED_SCHEMAS, subschemas
from pytest_setshift.domain.schemas import schema_problem

_SPELLINGS = {
    "string": ("str", "char"),
    "integer": ("int", "long", "short", "byte", "bigint"),
    "number": ("float", "double"),
    "boolean": ("bool",),
    "array": ("list", "tuple", "set", "arraylist", "queue", "stack"),
    "object": ("dict", "hashmap", "hashtable"),
    "null": ("none",),
}
_TYPES = {name: kind for kind, others in _SPELLINGS.items() for name in (kind, *others)}
_ANY_TYPE = ("any", "", "type_unspecified")
# Gemini's Python client writes these in snake case, and its API writes the counts as text.
_COUNTS = ("minItems", "maxItems", "minLength", "maxLength", "minProperties", "maxProperties")
_FROM_SNAKE_CASE = {
    re.sub("([A-Z])", r"_\1", key).lower(): key
    for key in (*_COUNTS, "anyOf", "additionalProperties")
}
_OBJECT_KEYWORDS = (*HOLD_NAMED_SCHEMAS, "additionalProperties", "propertyNames", "not", "if")


def standard_schema(written: Any, tool: str) -> dict[str, Any]:
    """Edits what it is given. A schema that is standard already stays as it is."""
    schema = _unwrapped(written)
    if not isinstance(schema, dict):
        raise InputError(
            f"the parameters of {one_line(tool)!r} are no JSON Schema. Write them as "
            '{"type": "object", "properties": {"NAME": {"type": "string"}}}.'
        )
    if "defs" in schema and "$defs" not in schema:  # Gemini writes references without the $.
        schema["$defs"] = schema.pop("defs")
    for _, part in subschemas(schema):
        _mend_keys(part)
        _mend_type(part)
        _mend_enum(part)
        _gather_required(part)
    kind = schema.get("type", "object")
    if isinstance(kind, list) and "object" in kind:  # arguments are never anything else
        schema["type"] = "object"
    return {"type": "object"} | schema


def readable_schema(written: dict[str, Any], tool: str) -> dict[str, Any]:
    """The schema of a real tool as it is or, if it is not valid, a standard copy."""
    if not written or schema_problem(written) is None:
        return written
    return standard_schema(copy.deepcopy(written), tool)


def _unwrapped(schema: Any) -> Any:
    if isinstance(schema, dict) and schema.keys() == {"json"}:  # Bedrock
        schema = schema["json"]
    if isinstance(schema, str):
        with suppress(ValueError):
            schema = json.loads(schema)
    if schema is True:
        return {}
    if _is_bare_properties(schema):
        return {"properties": schema}
    return schema


def _is_bare_properties(schema: Any) -> bool:
    """Whether this is `{"city": {...}}`, which as a schema would silently allow anything."""
    if not isinstance(schema, dict) or not schema or schema.keys() & _OBJECT_KEYWORDS:
        return False
    return all(isinstance(value, dict) for value in schema.values())


def _mend_keys(part: dict[str, Any]) -> None:
    for written, key in _FROM_SNAKE_CASE.items():
        if written in part:
            part[key] = part.pop(written)
    # A client's model that is dumped whole has a null for each keyword that is not set.
    for key in [key for key, value in part.items() if value is None]:
        if key not in ("default", "const"):
            del part[key]
    if part.get("properties") == []:  # PHP writes an empty object so.
        part["properties"] = {}
    if isinstance(part.get("ref"), str) and part["ref"].startswith("#/"):
        part["$ref"] = part.pop("ref").replace("#/defs/", "#/$defs/", 1)
    for key in _COUNTS:
        if isinstance(part.get(key), str) and re.fullmatch("[0-9]{1,18}", part[key]):
            part[key] = int(part[key])


def _mend_type(part: dict[str, Any]) -> None:
    written = part.get("type")
    if isinstance(written, list):
        part["type"] = [_TYPES.get(str(each).lower(), each) for each in written]
    elif isinstance(written, str) and written.lower() in _ANY_TYPE:
        del part["type"]
    elif isinstance(written, str):
        part["type"] = _TYPES.get(written.lower(), written)


def _mend_enum(part: dict[str, Any]) -> None:
    """Gemini lists the choices of a number as text."""
    if part.get("type") in ("integer", "number") and isinstance(part.get("enum"), list):
        with suppress(ValueError):
            choices = part["enum"]
            part["enum"] = [json.loads(each) if isinstance(each, str) else each for each in choices]


def _gather_required(part: dict[str, Any]) -> None:
    """Move each property's own `required: true` into the list where JSON Schema has it."""
    properties = part.get("properties")
    if not isinstance(properties, dict) or not isinstance(part.get("required", []), list):
        return
    for name, schema in properties.items():
        is_marked = isinstance(schema, dict) and isinstance(schema.get("required"), bool)
        if is_marked and schema.pop("required") and name not in part.get("required", []):
            part.setdefault("required", []).append(name)
