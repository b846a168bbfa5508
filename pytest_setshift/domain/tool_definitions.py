"""Reads tool definitions as OpenAI, Anthropic, Gemini, Bedrock, MCP and BFCL write them.

Each has its own wrapping around a tool, and its own spelling of a JSON Schema. The first part of
this file makes the parameters standard, and the second finds the tools.
"""

import copy
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pytest_setshift.core.environment import Tool
from pytest_setshift.core.errors import InputError
from pytest_setshift.core.text import one_line
from pytest_setshift.domain.schemas import (
    HOLD_NAMED_SCHEMAS,
    NO_PARAMETERS,
    schema_problem,
    subschemas,
)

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


_WRAPPERS = (
    "result",
    "tools",
    "toolConfig",
    "toolSpec",
    "function",
    "functions",
    "functionDeclarations",
    "function_declarations",
)
_SCHEMA_KEYS = (
    "parameters",
    "input_schema",
    "inputSchema",
    "parametersJsonSchema",
    "parameters_json_schema",
    "params_json_schema",
)
# These hold objects too, but not the schema of the arguments.
_OTHER_KEYS = re.compile(
    r"_?meta(data)?|annotations|cache_control|execution|icons|input_examples|(output|response).*"
)
# Other types are tools that the provider runs itself, or that take free text.
_FUNCTION_TYPES = (None, "function")
# As a key in JSON, where it cannot be inside a text, or at the start of a line of YAML.
_OPENAPI = re.compile(
    rb"""(?:^(?:\xef\xbb\xbf)?["']?|[{,]\s*")(?:openapi|swagger)["']? *: *["']?[23]\.\d""",
    re.MULTILINE,
)
_OPENAPI_HEAD = 100_000


@dataclass
class Definitions:
    """What a file of tool definitions holds."""

    tools: list[dict[str, Any]] = field(default_factory=list)
    """The function tools, with the keys of a domain's tools."""
    strict: set[str] = field(default_factory=set)
    """The names of those whose schema the provider is asked to enforce."""
    left_out: list[str] = field(default_factory=list)
    """The names of the tools that are not functions."""
    unread: dict[str, list[str]] = field(default_factory=dict)
    """The keys that were not read and may hold a schema, each with the tools that have it."""


def defined_tools(data: Any, origin: Path | str) -> list[Tool]:
    """The function tools that `data` defines, to be played. Messages start with `origin`.

    `data` is a `Tool`, one definition, or anything that a file of definitions may hold.
    """
    if isinstance(data, Tool):
        return [data]
    found = read_tools(copy.deepcopy([data]), origin)
    tools = []
    for entry in found.tools:
        name, schema = entry["name"], entry.get("parameters", NO_PARAMETERS)
        unread = [key for key, names in found.unread.items() if name in names]
        if unread and "parameters" not in entry:
            raise InputError(
                f"{origin}: the key {unread[0]!r} of {one_line(name)} is not read. If it holds the "
                "arguments, write them as a JSON Schema under `parameters`. If not, remove it."
            )
        if problem := schema_problem(schema):
            where = ".".join(map(str, ("parameters", *problem[0])))
            raise InputError(one_line(f"{origin}: the tool {name}, at {where}: {problem[1]}", 400))
        tools.append(Tool(name, str(entry["description"]), schema, name in found.strict))
    return tools


def refuse_openapi(path: Path) -> None:
    """Only its start is read, since such a file is often YAML, or too large."""
    with suppress(OSError), path.open("rb") as file:
        if _OPENAPI.search(file.read(_OPENAPI_HEAD)):
            raise InputError(
                f"{path}: this is an OpenAPI file, which is not supported. Give the tools as your "
                "agent has them: the JSON that it sends to its model, an mcp.json, or "
                "module:attribute."
            )


def read_tools(data: Any, path: Path | str) -> Definitions:
    """The tools in `data`, which was read from `path`."""
    is_one_tool = isinstance(data, dict) and "name" in data and data.keys() & _SCHEMA_KEYS
    if not (isinstance(data, list) or _wrapped_in(data) or is_one_tool):
        raise InputError(
            f'{path}: expected a list of tools, or an object with one under "tools", as OpenAI, '
            "Anthropic, Gemini, Bedrock and MCP write it."
        )
    found = Definitions()
    try:
        for number, entry in enumerate(_entries(data), 1):
            _read_entry(entry, number, found)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except RecursionError:
        raise InputError(f"{path}: this nests too deeply to be a list of tools.") from None
    return found


def _wrapped_in(data: Any) -> list[Any]:
    if not isinstance(data, dict) or data.keys() & _SCHEMA_KEYS:
        return []
    return [data[key] for key in _WRAPPERS if isinstance(data.get(key), dict | list)]


def _entries(data: Any) -> Iterator[Any]:
    if not isinstance(data, list) and not _wrapped_in(data):
        yield data
        return
    if isinstance(data, dict) and isinstance(data.get("function"), dict):
        # What stands beside a single tool is that tool's too, and may be a misplaced schema.
        beside = {key: data[key] for key in data if key not in ("type", "function")}
        yield from _entries(beside | data["function"])
        return
    for inner in data if isinstance(data, list) else _wrapped_in(data):
        yield from _entries(inner)


def _read_entry(entry: Any, number: int, found: Definitions) -> None:
    if not isinstance(entry, dict):
        raise InputError(f"expected a list of tools, but tool {number} is no object.")
    # A client's model that is dumped whole has a null for each key that is not set.
    entry = {key: value for key, value in entry.items() if value is not None}
    schema_key = next((key for key in _SCHEMA_KEYS if entry.get(key)), None)
    name = entry.get("name")
    if schema_key is None and entry.get("type") not in _FUNCTION_TYPES:
        found.left_out.append(str(name or entry["type"]))
        return
    if _is_switch(entry):
        found.left_out.extend(entry)
        return
    if not isinstance(name, str):
        keys = ", ".join(list(entry)[:10]) or "none"
        raise InputError(f'tool {number} has no "name". Its keys are: {keys}.')

    tool = {"name": name, "description": entry.get("description") or ""}
    if schema_key:
        tool["parameters"] = standard_schema(entry[schema_key], name)
    # A file of recorded requests lists the same tools in each.
    if tool in found.tools:
        return
    found.tools.append(tool)
    if entry.get("strict") is True:
        found.strict.add(name)
    for key, value in entry.items():
        if key != schema_key and _may_hold_schema(key, value):
            found.unread.setdefault(key, []).append(name)


def _is_switch(entry: dict[str, Any]) -> bool:
    """Whether this turns on a provider's own feature, as `{"googleSearch": {}}` does."""
    if len(entry) != 1 or entry.keys() & _SCHEMA_KEYS:
        return False
    (settings,) = entry.values()
    return isinstance(settings, dict) and not settings.keys() & _SCHEMA_KEYS


def _may_hold_schema(key: str, value: Any) -> bool:
    if key == "description" or _OTHER_KEYS.fullmatch(key):
        return False
    if isinstance(value, str):
        return value.lstrip().startswith("{")
    return isinstance(value, dict | list) and bool(value)
