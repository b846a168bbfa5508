"""Words pydantic's findings about a domain for someone who is editing a file."""

from typing import Any, get_args

from pydantic import BaseModel, ValidationError

from pytest_setshift.core.errors import unknown
from pytest_setshift.domain.sections import DomainKeys, Problem, Section
from pytest_setshift.domain.yaml_text import Location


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
