"""Reads the files that users bring, and words what is wrong for someone who is editing one.

A domain file is YAML. Other files are JSON, with the comments and commas that editors allow.
"""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from pytest_setshift.core.errors import InputError, unknown
from pytest_setshift.core.text import one_line
from pytest_setshift.domain.sections import DomainError, DomainKeys, Problem, Section
from pytest_setshift.domain.skills import names_a_file
from pytest_setshift.domain.yaml_text import Document, LineError, Location


def explain(error: ValidationError) -> list[Problem]:
    details = error.errors()
    misspelt = {detail["loc"][:-1] for detail in details if detail["type"] == "extra_forbidden"}
    problems: dict[Location, str] = {}
    for detail in details:
        where, kind = detail["loc"], detail["type"]
        if kind == "extra_forbidden" and " " in str(where[-1]):
            problems[where] = "this is read as a key. Put quotes around text that holds ': '."
        elif kind == "extra_forbidden":
            problems[where] = str(unknown("key", where[-1], _keys_at(where[:-1])))
        elif kind == "missing":
            if where[:-1] not in misspelt:
                problems[where] = f"the key {where[-1]!r} is missing. Add it."
        elif key := data_key(where):
            # pydantic's path into JSON data is mixed with the names of types.
            problems[where[: where.index(key) + 1]] = _DATA[key]
        elif kind in _WORDING:
            problems[where] = _WORDING[kind].format_map(detail.get("ctx", {}))
        else:
            problems[where] = f"{detail['msg']}."
    return list(problems.items())


def data_key(location: Location) -> str | None:
    """The key under which a location is JSON data, and not part of the domain's own structure."""
    if location[:1] in (("requests",), ("framings",)):
        return None
    return next((str(key) for key in location if key in _DATA), None)


_DATA = {
    "parameters": "this must be a JSON Schema: a mapping of JSON data, without NaN or infinity.",
    "success": "this must be text, or a mapping or a list of JSON data, such as {text: Done}.",
    "body": "this must be text or JSON data.",
}
_WORDING = {
    "string_type": "this must be text. Put quotes around text that holds ': ' or braces.",
    "string_too_short": "this is empty. Fill it in.",
    "string_too_long": "this is over {max_length} characters. Shorten it.",
    "int_parsing": "this must be a whole number, such as 503.",
    "bool_parsing": "this must be true or false.",
    "list_type": "this must be a list. Write [a, b], or start each item with '- '.",
    "dict_type": "this must be a mapping of keys to values.",
    "model_type": "this must be a mapping of keys to values.",
    "too_short": "this list needs at least {min_length}, and has {actual_length}. Add more.",
    "too_long": "this list takes at most {max_length}. Remove some.",
    "value_error": "{error}.",
}


def _keys_at(location: Location) -> list[str]:
    section: type[BaseModel] = DomainKeys
    for part in location:
        if part in section.model_fields:
            section = _section_in(section.model_fields[str(part)].annotation) or section
    return list(section.model_fields)


def _section_in(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, Section):
        return annotation
    return next(filter(None, map(_section_in, get_args(annotation))), None)


DomainT = TypeVar("DomainT", bound=DomainKeys)

MAX_BYTES = 1_000_000
_MOST_PROBLEMS = 10

_PACKAGE = Path(__file__).parents[1]
# Inside the package once it is built; beside it in a checkout.
_BUILT_IN = _PACKAGE / "domains" if (_PACKAGE / "domains").is_dir() else _PACKAGE.parent / "domains"


def built_in_domains() -> dict[str, Path]:
    return {file.parent.name: file for file in sorted(_BUILT_IN.glob("*/domain.yaml"))}


def find_domain(source: str | Path, folder: Path) -> Path:
    """The file of a built-in domain by its name, or the file at a path from `folder`."""
    built_in = built_in_domains()
    if isinstance(source, str) and source.lower() in built_in:
        return built_in[source.lower()]
    path = folder / source
    if path.is_dir():
        path /= "domain.yaml"
    if not path.exists() and not path.suffix:
        raise InputError(f"{unknown('domain', source, built_in)} Or give a YAML file's path.")
    return path


def read_domain(path: Path, build: Callable[..., DomainT]) -> DomainT:
    """The domain in a file. Each problem in it is reported with its line."""
    document = Document(is_data=lambda location: data_key(location) is not None)
    content = read_limited(path, hint=" (in a marker, it starts at the test file's folder)")
    try:
        data = document.read(content).data
        if not isinstance(data, dict):
            raise LineError(
                1, "a domain is a mapping with `name`, `requests`, and `groups` or `tools`."
            )
        _read_skills(data, path.parent)
        return build(**data)
    except LineError as error:
        raise InputError(f"{path}:{error.line}: {one_line(str(error), 400)}") from None
    except DomainError as error:
        found = sorted((document.line(at), _last_key(at), what) for at, what in error.problems)
        lines = [f"{path}:{n}: {one_line(f'{key}: {what}', 400)}" for n, key, what in found]
        raise InputError("\n".join(lines[:_MOST_PROBLEMS])) from None


def read_limited(path: Path, limit: int = MAX_BYTES, hint: str = "") -> bytes:
    """A file's content. `hint` follows the advice to check the path."""
    try:
        with path.open("rb") as file:
            content = file.read(limit + 1)
    except OSError as error:
        raise InputError(
            one_line(f"{path}: {error.strerror}. Check the path{hint}.", 400)
        ) from None
    if len(content) > limit:
        raise InputError(f"{path}:1: the file is over {limit // 1_000_000} MB. Shorten it.")
    return content


def _read_skills(data: dict[str, Any], folder: Path) -> None:
    """Replace each path of a SKILL.md with its text."""
    groups = next((value for key, value in data.items() if key.lower() == "groups"), None)
    for index, group in enumerate(groups if isinstance(groups, list) else []):
        for key, value in group.items() if isinstance(group, dict) else []:
            if key.lower() == "skill" and isinstance(value, str) and names_a_file(value):
                try:
                    group[key] = _read_skill(folder / value.strip())
                except ValueError as error:
                    raise DomainError([(("groups", index, "skill"), str(error))]) from None


def _read_skill(path: Path) -> str:
    if path.suffix.lower() != ".md":
        path /= "SKILL.md"
    try:
        return read_limited(path).decode()
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8. Save it as UTF-8.") from None


def _last_key(location: Location) -> str:
    return next((part[:60] for part in reversed(location) if isinstance(part, str)), "domain")


# A string is matched first, so that what looks like a comment inside it stays. Neither a string nor
# a comment needs its end to match, or a file without one would be searched again and again.
_STRING = r'("(?:[^"\\\n]|\\.)*+"?)'
_COMMENT = re.compile(_STRING + r"|//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_LAST_COMMA = re.compile(_STRING + r"|,(?=\s*[\]}])")
_VALUE_START = re.compile(r"\S")


def read_json(path: Path) -> Any:
    """The file's value or, if it has several as JSON Lines does, the list of them."""
    content = read_limited(path)
    try:
        text = content.decode(json.detect_encoding(content))
        if not text.strip():
            raise InputError(f"{path}: this file is empty.")
        if text.lstrip().startswith("```"):
            raise InputError(f"{path}: this is Markdown. Remove the lines with ``` from it.")
        values = _values(_LAST_COMMA.sub(_blank, _COMMENT.sub(_blank, text)))
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}:{error.lineno}: this is not JSON: {error.msg}. JSON has double quotes, and "
            "commas between its items."
        ) from None
    except UnicodeDecodeError:
        raise InputError(f"{path}: this is not UTF-8. Save it as UTF-8.") from None
    except _Repeated as key:
        raise InputError(f"{path}: an object has the key {one_line(str(key))!r} twice.") from None
    except RecursionError:
        raise InputError(f"{path}: this nests too deeply to be read.") from None
    except InputError:
        raise
    except ValueError:
        raise InputError(f"{path}: a number in it is too long. Shorten it.") from None
    return values[0] if len(values) == 1 else values


def _blank(match: re.Match[str]) -> str:
    """A string as it is, and of anything else the line breaks, so that lines keep their numbers."""
    return match[1] or " " + "\n" * match[0].count("\n")


def _values(text: str) -> list[Any]:
    decoder = json.JSONDecoder(object_pairs_hook=_without_repeats)
    values: list[Any] = []
    position = len(text) - len(text.lstrip())
    while position < len(text) or not values:
        value, end = decoder.raw_decode(text, position)
        values.append(value)
        following = _VALUE_START.search(text, end)
        position = following.start() if following else len(text)
    return values


class _Repeated(Exception):
    """An object has a key twice, of which `json` would silently keep the last."""


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    data: dict[str, Any] = {}
    for key, value in pairs:
        if key in data:
            raise _Repeated(key)
        data[key] = value
    return data
