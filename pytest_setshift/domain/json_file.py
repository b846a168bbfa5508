"""Reads the JSON files that users bring, with the comments and commas that editors allow."""

import json
import re
from pathlib import Path
from typing import Any

from pytest_setshift.core.errors import InputError
from pytest_setshift.core.text import one_line
from pytest_setshift.domain.file import read_limited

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
