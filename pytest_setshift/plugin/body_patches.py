"""Notices what a test's own body patches before and between its calls of `setshift`."""

import functools
import inspect
import operator
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from types import FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import pytest

from pytest_setshift.plugin.differences import is_users_module, members_of
from pytest_setshift.plugin.file_writes import file_writes
from pytest_setshift.plugin.in_force import names_in_force
from pytest_setshift.plugin.names import node_id

# With one of these a test can patch anything, so nothing that it plays is shared.
_PATCHING_FIXTURES = {"monkeypatch", "mocker"}
# Libraries are large, so all of them are watched only for a test whose code has such a name.
_PATCHING_NAMES = {"patch", "setattr", "MonkeyPatch"}
_DEEPEST = 6


@dataclass(frozen=True, repr=False)
class _Snapshot:
    """What the watched things held at one moment. Values are compared by identity."""

    environment: dict[str, str]
    file_writes: int
    objects: list[tuple[object, list[object]]]
    """The user's modules, the test's fixtures and agents, and what those hold in turn."""
    libraries: list[tuple[object, list[object]]]
    """Installed modules and classes. They gain members as they are used, which is no patch."""

    def is_outdated(self) -> bool:
        for watched, before in self.objects:
            now = _contents(watched)
            if len(now) != len(before) or _differ(now, before):
                return True
        for watched, before in self.libraries:
            if _differ(list(members_of(watched).values()), before):
                return True
        return _environment() != self.environment or file_writes() != self.file_writes


class BodyPatches:
    """Once the body has changed something, its play is shared with nothing that came before."""

    def __init__(self, item: pytest.Item) -> None:
        function = item.function  # type: ignore[attr-defined]
        arguments = inspect.signature(function).parameters
        self._item: Any = item
        self._may_patch_anything = not _PATCHING_FIXTURES.isdisjoint(arguments)
        self._may_patch_libraries = _names_a_patcher(function)
        self._agents: list[object] = []
        self._changes = 0
        self._before = self._snapshot()

    @contextmanager
    def playing(self, agent: object) -> Iterator[str | None]:
        """Gives what sets this play apart. What the agent itself changes meanwhile is no patch."""
        if self._may_patch_anything or self._before.is_outdated():
            self._changes += 1
        self._agents.append(agent)
        try:
            yield f"patches #{self._changes} of {node_id(self._item)}" if self._changes else None
        finally:
            self._before = self._snapshot()

    def _snapshot(self) -> _Snapshot:
        item, modules = self._item, list(sys.modules.values())
        fixtures = [item.funcargs.get(name) for name in names_in_force(item)]
        roots = [*filter(is_users_module, modules), *fixtures, item.instance, *self._agents]
        objects, libraries = _walk(roots)
        if self._may_patch_libraries:
            members = [each for module in modules for each in list(members_of(module).values())]
            classes = {id(each): each for each in members if issubclass(type(each), type)}
            libraries = [*modules, *classes.values()]
        return _Snapshot(
            environment=_environment(),
            file_writes=file_writes(),
            objects=[(each, _contents(each)) for each in objects],
            libraries=[(each, list(members_of(each).values())) for each in libraries],
        )


BODY_PATCHES: pytest.StashKey[BodyPatches] = pytest.StashKey()


def _names_a_patcher(function: Any) -> bool:
    """`mock.patch`, as a decorator, leaves `patchings` on the function."""
    code = getattr(inspect.unwrap(function), "__code__", None)
    names = code.co_names if code else ()
    return hasattr(function, "patchings") or not _PATCHING_NAMES.isdisjoint(names)


def _environment() -> dict[str, str]:
    return {name: text for name, text in os.environ.items() if name != "PYTEST_CURRENT_TEST"}


def _differ(now: list[object], before: list[object]) -> bool:
    """As far as the shorter one goes."""
    return any(map(operator.is_not, now, before))


def _walk(level: Iterable[object]) -> tuple[list[object], list[object]]:
    """The objects that can be reached from these, and the libraries' modules among them."""
    found: dict[int, object] = {}
    for _ in range(_DEEPEST):
        new = {id(each): each for each in level if id(each) not in found and _is_watched(each)}
        found |= new
        level = [each for held in new.values() if _is_users(held) for each in _contents(held)]
    objects = [each for each in found.values() if not _is_library(each)]
    return objects, list(filter(_is_library, found.values()))


def _is_watched(value: object) -> bool:
    """Python's modules, and the objects of pytest and this plugin, fill caches as they are used."""
    if value is None or type(value) in (str, bytes, int, float, bool):
        return False
    if _is_library(value):
        package = str(members_of(value).get("__name__")).partition(".")[0]
        return package not in sys.stdlib_module_names
    return not str(type(value).__module__).startswith(("pytest_setshift", "_pytest"))


def _is_library(value: object) -> bool:
    return issubclass(type(value), ModuleType) and not is_users_module(value)


def _is_users(value: object) -> bool:
    """Of a library's object only the members are watched, and not what they hold in turn."""
    kind = type(value)
    if issubclass(kind, ModuleType):
        return is_users_module(value)
    if issubclass(kind, dict | list | tuple | set | SimpleNamespace):
        return True
    if kind in (FunctionType, MethodType, functools.partial):
        return True
    owner = value if issubclass(kind, type) else kind
    return is_users_module(sys.modules.get(owner.__module__))


def _contents(value: Any) -> list[object]:
    """What an object holds now. This runs none of the object's own code."""
    kind = type(value)
    if issubclass(kind, dict):
        return [*dict.keys(value), *dict.values(value)]
    if kind in (list, tuple, set):
        return list(value)
    if kind is MethodType:
        return [value.__self__]
    if kind is functools.partial:
        return [value.func, value.args, value.keywords]
    members = list(members_of(value).items())
    contents = [each for name, each in members if not _is_a_note(name)]
    if kind is FunctionType:
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # The variable has no value yet.
                contents.append(cell.cell_contents)
    return contents


def _is_a_note(name: object) -> bool:
    """The warnings module and pytest keep notes of their own under such names."""
    return name != "__call__" and str(name).startswith(("__", "@"))
