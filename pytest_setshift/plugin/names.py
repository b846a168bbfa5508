"""Names for agents that are objects. Results are shared exactly where names are equal."""

import functools
import os
import re
import sys
from pathlib import Path
from typing import Any

import pytest

from pytest_setshift.core.secrets import MASK, mask
from pytest_setshift.core.seeds import digest
from pytest_setshift.core.text import one_line
from pytest_setshift.plugin.collection import parameters_of
from pytest_setshift.plugin.keys import AGENT_FIXTURE, CASES

_LONGEST_SHOWN = 30


def node_id(item: pytest.Item) -> str:
    return stored_id(item.nodeid)


def stored_id(nodeid: str) -> str:
    """A test's id as the report holds it, without the group that xdist may have added."""
    return one_line(nodeid.partition("@setshift-")[0], 1_000)


def function_id(item: pytest.Item) -> str:
    """The same without the ids of its parameters."""
    parent = item.parent.nodeid if item.parent else ""
    return f"{parent}::{getattr(item, 'originalname', item.name)}"


class Names:
    """Each name is the same in every process and run, and belongs to one agent."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._given: dict[int, tuple[str, object]] = {}

    def of_fixture(self, item: pytest.Item) -> str:
        """The fixture's agent is shared within a module or class, and one set of parameters."""
        others = self.of_parameters(item)
        scope = item.parent.nodeid if item.parent else ""
        name = f"{AGENT_FIXTURE} in {scope}"
        return f"{name} [{', '.join(others)}]" if others else name

    def of_parameters(self, item: pytest.Item) -> list[str]:
        return [
            f"{name}={self.of(value, item, name)}"
            for name, value in sorted(parameters_of(item).items())
            if name != CASES
        ]

    def of(self, value: Any, item: pytest.Item, parameter: str = "") -> str:
        if _is_plain(value):
            return _shown(value, parameter)
        if id(value) not in self._given:
            name = self._importable(value) or self._numbered(self._local(value, item))
            self._given[id(value)] = name, value  # kept alive, so that its id stays its own
        return self._given[id(value)][0]

    def of_path(self, path: Path) -> str:
        return Path(os.path.relpath(path, self._root)).as_posix()

    def _importable(self, value: Any) -> str | None:
        if isinstance(value, functools.partial) and _is_plain([value.args, value.keywords]):
            keywords = [f"{name}={_shown(each, name)}" for name, each in value.keywords.items()]
            inner = self._importable(value.func)
            return inner and f"{inner}({', '.join([*map(_shown, value.args), *keywords])})"
        module = sys.modules.get(getattr(value, "__module__", ""))
        name = getattr(value, "__qualname__", "")
        if not (module and getattr(module, name, None) is value):
            return None
        file = Path(getattr(module, "__file__", None) or "")
        is_local = file.is_relative_to(self._root) and "site-packages" not in file.parts
        return f"{self.of_path(file) if is_local else module.__name__}:{name}"

    def _local(self, value: Any, item: pytest.Item) -> str:
        """By the test module's variable that holds an object, or else by where it is used."""
        variables = vars(getattr(item, "module", item)).items()
        if holders := [name for name, held in variables if held is value]:
            return f"{self.of_path(item.path)}:{holders[0]}"
        place = item.nodeid
        for node, marker in item.iter_markers_with_node():
            if marker.kwargs.get("agent") is value:
                place = re.sub(r"(::\w+)\[.*", r"\1", node.nodeid)  # without the parameters' ids
        label = getattr(getattr(value, "func", value), "__name__", type(value).__name__)
        return f"{label} in {place}"

    def _numbered(self, name: str) -> str:
        taken = sum(given.partition(" #")[0] == name for given, _ in self._given.values())
        return f"{name} #{taken + 1}" if taken else name


def _shown(value: object, name: str = "") -> str:
    """A plain value or, if it could be a key, a digest that still tells it from others."""
    text = repr(value)
    is_safe = len(text) <= _LONGEST_SHOWN and MASK not in repr(mask(value, name))
    return text if is_safe else f"<{digest(text)[:8]}>"


def _is_plain(value: object) -> bool:
    """Whether `repr` says all that there is to a value."""
    if type(value) in (list, tuple):
        return all(map(_is_plain, value))  # type: ignore[call-overload]
    if type(value) is dict:
        return _is_plain(list(value.items()))
    return value is None or type(value) in (str, int, float, bool)
