"""`{name}` in a domain's texts. Plain substitution in one pass: what is filled in stays text."""

import json
import re
from collections.abc import Mapping
from typing import Any

# Not \w alone, which leaves out the vowel signs of Indic scripts and decomposed accents.
_NAME = r"(?![\d-])(?:[A-Za-z0-9_-]|[^\x00-\x7f\s])+"
# Doubled braces around a name are that name in single braces.
_PLACEHOLDER = re.compile(rf"\{{(\{{{_NAME}\}})\}}|\{{({_NAME})\}}")


def names_in(text: str) -> list[str]:
    return [match[2] for match in _PLACEHOLDER.finditer(text) if match[2]]


def literal(text: str) -> str:
    """The template that gives exactly `text`."""
    return re.sub(rf"\{{{_NAME}\}}", r"{\g<0>}", text)


def fill(data: Any, values: Mapping[str, Any]) -> Any:
    """A copy of JSON data with its strings filled in. An omitted value is the empty string."""

    def substitute(match: re.Match[str]) -> str:
        value = match[1] or values.get(match[2], "")
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)

    if isinstance(data, str):
        return _PLACEHOLDER.sub(substitute, data)
    if isinstance(data, dict):
        return {key: fill(value, values) for key, value in data.items()}
    if isinstance(data, list):
        return [fill(value, values) for value in data]
    return data
