"""A parameter that gets a new name, under `renamed` and `ignored`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

from pytest_setshift.core.environment import Tool
from pytest_setshift.core.errors import InputError, NothingTested
from pytest_setshift.domain.tools import PlayedTool
from pytest_setshift.experiments.change.change import Change


@dataclass(frozen=True)
class Renaming:
    """One parameter's old and new name."""

    old: str
    new: str

    def shown(self, tool: Tool) -> Tool:
        """The tool as the list now has it."""
        schema = dict(tool.parameters)
        schema["properties"] = {self.now(name): each for name, each in schema["properties"].items()}
        if "required" in schema:
            schema["required"] = [self.now(name) for name in schema["required"]]
        return replace(tool, parameters=schema)

    def now(self, name: str) -> str:
        return self.new if name == self.old else name

    def refusal(self, tool: PlayedTool, arguments: Mapping[str, Any]) -> str | None:
        """Why `renamed` refuses a call. Some frameworks drop unknown arguments without a word."""
        if self.old in arguments:
            known = ", ".join(map(self.now, tool.shown.parameters["properties"]))
            return f"there is no parameter {self.old!r}. The parameters are: {known}"
        if self.new not in arguments and self.old not in tool.defaults:
            return f"the parameter {self.new!r} is missing"
        return None

    def as_understood(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """What the tool gets, in its own names. It no longer hears the old one."""
        return self.as_meant({name: arguments[name] for name in arguments if name != self.old})

    def as_meant(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """What the tool would get if it heard both names."""
        meant = dict(arguments)
        if self.new in meant:
            meant[self.old] = meant.pop(self.new)
        return meant


def candidates(change: Change, tool: PlayedTool) -> list[str]:
    """The parameters that a change could rename, the required ones first."""
    names = list(tool.shown.parameters.get("properties", {}))
    if change._kind == "ignored":
        names = [name for name in names if name in tool.defaults]
    if change._old is not None:
        names = [name for name in names if name == change._old]
    return sorted(names, key=lambda name: name in tool.defaults)


def choose(change: Change, tool: PlayedTool, used: set[str]) -> Renaming | None:
    """A parameter that the agent has `used` is preferred, since that is where it has a habit."""
    names = candidates(change, tool)
    if not names:
        return None
    old = next((name for name in names if name in used), names[0])
    new = change._new or f"{old}_value"
    while change._new is None and new in tool.shown.parameters["properties"]:
        new += "_2"
    return Renaming(old, new)


def as_now_listed(tools: Sequence[Tool], renamings: Mapping[str, Renaming]) -> list[Tool]:
    return [renamings[tool.name].shown(tool) if tool.name in renamings else tool for tool in tools]


def refuse_unlisted(change: Change) -> NoReturn:
    raise NothingTested(
        f"{change.name} changes the list of tools, which this agent never took from the turn, so "
        "it could not know. Have it read turn.tools, or leave this change out."
    )


def refuse_taken_name(change: Change, tool: PlayedTool) -> None:
    if change._new in tool.shown.parameters.get("properties", {}):
        raise InputError(f"{change.name}: {tool.name} has a parameter {change._new!r} already.")


def set_parameters(tool: PlayedTool, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments without those that only spell out a default."""
    return {
        name: value
        for name, value in arguments.items()
        if name not in tool.defaults or value not in (None, tool.defaults[name])
    }
