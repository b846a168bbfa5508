"""Reads whatever an agent sends as a call's arguments, without ever raising."""

import json
from dataclasses import dataclass
from typing import Any

from pytest_setshift.core.text import encodable, head

MAX_CHARACTERS = 100_000
MAX_DEPTH = 32
_EXCERPT = 2_000

_encode = json.JSONEncoder(ensure_ascii=False).encode
_encode_strictly = json.JSONEncoder(ensure_ascii=False, allow_nan=False).encode


@dataclass(frozen=True, slots=True)
class Arguments:
    """A call's arguments: a private dict of JSON data or, with a `problem`, the text as sent."""

    value: Any
    problem: str | None = None

    @classmethod
    def unusable(cls, sent: str, problem: str) -> "Arguments":
        return cls(head(encodable(sent), _EXCERPT), problem)


def read_arguments(sent: object) -> Arguments:
    """Accept a dict or JSON text; None and blank text mean no arguments."""
    if isinstance(sent, Arguments):
        return sent
    text = ""
    try:
        text = sent if isinstance(sent, str) else _encode(sent)
        if len(text) > MAX_CHARACTERS:
            return Arguments.unusable(text, f"arguments exceed {MAX_CHARACTERS} characters")
        # Through JSON again, to refuse NaN and to clean what escapes in the text were hiding.
        clean = _encode_strictly(json.loads(text.strip() or "{}"))
        value = json.loads(encodable(clean))
    except RecursionError:
        return Arguments.unusable(text, f"arguments nest deeper than {MAX_DEPTH} levels")
    except (TypeError, ValueError):
        return Arguments.unusable(text, "arguments are not valid JSON")
    if value is None:
        return Arguments({})
    if not isinstance(value, dict):
        return Arguments.unusable(text, "arguments must be a JSON object")
    if _nests_deeper(value, MAX_DEPTH):
        return Arguments.unusable(text, f"arguments nest deeper than {MAX_DEPTH} levels")
    return Arguments(value)


def _nests_deeper(value: Any, levels: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    children = value.values() if isinstance(value, dict) else value
    return levels == 0 or any(_nests_deeper(child, levels - 1) for child in children)
