"""Reads tool definitions as OpenAI, Anthropic and MCP's `tools/list` spell them in JSON."""

import json
from pathlib import Path
from typing import Any

from pytest_setshift.core.errors import InputError
from pytest_setshift.core.text import one_line
from pytest_setshift.domain.file import read_limited

_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema")
# Other types are tools that the provider runs itself, or that take free text.
_FUNCTION_TYPES = (None, "function")


def read_tools(path: Path) -> tuple[list[dict[str, Any]], list[str]]:
    """The function tools, with the keys of a domain's tools, and the names of all others."""
    content = read_limited(path)
    try:
        data = json.loads(content, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}:{error.lineno}: this is not JSON: {error.msg}. Write the list of tools with "
            "`json.dump`: double quotes, no comments and no trailing commas."
        ) from None
    except UnicodeDecodeError:
        raise InputError(f"{path}: this is not UTF-8. Save it as UTF-8.") from None
    except ValueError:
        raise InputError(f"{path}: a number in it is too long. Shorten it.") from None
    except RecursionError:
        raise InputError(f"{path}: this nests too deeply to be a list of tools.") from None
    except _Repeated as key:
        raise InputError(f"{path}: an object has the key {one_line(str(key))!r} twice.") from None
    for wrapper in ("result", "tools"):
        data = data.get(wrapper, data) if isinstance(data, dict) else data
    if not isinstance(data, list) or not all(isinstance(entry, dict) for entry in data):
        raise InputError(f'{path}: expected a list of tools, or an object with one under "tools".')

    tools, others = [], []
    for number, entry in enumerate(data, 1):
        inner = entry["function"] if isinstance(entry.get("function"), dict) else entry
        schema = next((inner[key] for key in _SCHEMA_KEYS if inner.get(key)), None)
        if schema is None and entry.get("type") not in _FUNCTION_TYPES:
            others.append(str(inner.get("name") or entry["type"]))
        elif not isinstance(inner.get("name"), str):
            raise InputError(f'{path}: tool {number} has no "name". Give it one.')
        else:
            tool = {"name": inner["name"], "description": inner.get("description") or ""}
            tools.append(tool | ({"parameters": _as_object(schema)} if schema else {}))
    return tools, others


class _Repeated(Exception):
    pass


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    data: dict[str, Any] = {}
    for key, value in pairs:
        if key in data:
            raise _Repeated(key)
        data[key] = value
    return data


def _as_object(schema: Any) -> Any:
    return {"type": "object"} | schema if isinstance(schema, dict) else schema
