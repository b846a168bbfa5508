"""Drafts a domain's tools from a file of tool definitions."""

from dataclasses import dataclass
from pathlib import Path
from string import ascii_uppercase
from typing import Any

from pytest_setshift.core.errors import InputError
from pytest_setshift.core.text import counted, one_line
from pytest_setshift.domain.model import Domain
from pytest_setshift.domain.schemas import NO_PARAMETERS, argument_problem, example, make_validator
from pytest_setshift.domain.sections import DomainError
from pytest_setshift.domain.tool_definitions import read_tools
from pytest_setshift.domain.yaml_text import Document, LineError, dump

_MOST_GROUPS = len(ascii_uppercase)


@dataclass(frozen=True)
class Draft:
    """The tools' part of a domain file, and what its owner should be told."""

    yaml: str
    arguments: dict[str, Any]
    """By tool, something to call it with."""
    notes: list[str]


def draft(data: Any, path: Path) -> Draft:
    """A group for each tool: which of them do the same job, only their owner knows."""
    found = read_tools(data, path)
    tools = found.tools
    if len(tools) < 2:
        raise InputError(
            f"{path} has {counted(len(tools), 'function tool')}. A domain needs at least two "
            "that do the same job, so add the other provider's."
        )
    grouped, rest = tools[:_MOST_GROUPS], tools[_MOST_GROUPS:]
    keys: dict[str, Any] = {"groups": [{"name": t["name"], "tools": [t]} for t in grouped]}
    if rest:
        keys["side_effects"] = rest
    text = _checked(keys, path)

    notes = ["Each tool is a group of its own for now. See the three TODOs in domain.yaml."]
    if rest:
        notes.append(f"Those after the first {_MOST_GROUPS} are under `side_effects`.")
    if found.left_out:
        notes.append(f"Left out, since they are not functions: {', '.join(found.left_out)}.")
    for key, names in found.unread.items():
        notes.append(
            f"The key {key!r} was not read. If it holds the arguments, write them as a JSON Schema "
            f"under `parameters`, for {', '.join(names)}."
        )
    arguments = {}
    for tool in grouped:
        name, schema = tool["name"].strip(), tool.get("parameters", NO_PARAMETERS)
        arguments[name] = example(schema, {})
        if problem := argument_problem(make_validator(schema), arguments[name]):
            notes.append(f"First give {name} valid ARGUMENTS in my_agent.py ({problem}).")
    return Draft(text, arguments, notes)


def _checked(keys: dict[str, Any], path: Path) -> str:
    """The keys as YAML, if they make a domain that can be read back."""
    try:
        Domain(name="draft", requests={"templates": ["Draft."]}, **keys)
        text = dump(keys)
        Document(is_data=lambda _: False).read(text)
    except DomainError as error:
        (section, index, *inside), what = error.problems[0]
        tool = f"the tool {keys[str(section)][int(index)]['name']!r}"
        place = ".".join(map(str, inside[2:] if section == "groups" else inside)) or "name"
        raise InputError(f"{path}: {one_line(f'{tool}, at {place}: {what}', 400)}") from None
    except LineError as error:
        raise InputError(f"{path}: as a domain, {error}") from None
    return text
