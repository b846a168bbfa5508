"""Notices what a test's own body patches before and between its calls of `setshift`."""

import inspect
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import pytest

from pytest_setshift.plugin.differences import is_users_module, members_of
from pytest_setshift.plugin.names import node_id

# With one of these a test can patch a library too, which is not watched.
_PATCHING_FIXTURES = {"monkeypatch", "mocker"}


class BodyPatches:
    """Once the body has changed something, its play is shared with nothing that came before."""

    def __init__(self, item: pytest.Item) -> None:
        self._test = node_id(item)
        arguments = inspect.signature(item.function).parameters  # type: ignore[attr-defined]
        self._may_patch_anything = not _PATCHING_FIXTURES.isdisjoint(arguments)
        self._state = _user_state()
        self._changes = 0

    @contextmanager
    def playing(self) -> Iterator[str | None]:
        """Gives what sets this play apart. What the agent itself changes meanwhile is no patch."""
        if self._may_patch_anything or _has_changed(self._state, _user_state()):
            self._changes += 1
        try:
            yield f"patches #{self._changes} of {self._test}" if self._changes else None
        finally:
            self._state = _user_state()


BODY_PATCHES: pytest.StashKey[BodyPatches] = pytest.StashKey()

_State = dict[tuple[object, ...], object]


def _user_state() -> _State:
    """The environment, each name in the user's modules, and the members of what it holds."""
    state: _State = {("os",): None}
    for name, text in os.environ.items():
        if name != "PYTEST_CURRENT_TEST":
            # Interning makes equal texts identical, and values are compared by identity.
            state["os", name] = sys.intern(text)
    for module_name, module in list(sys.modules.items()):
        if not is_users_module(module):
            continue
        for name, value in list(members_of(module).items()):
            # The warnings module and pytest keep notes of their own under such names.
            if name.startswith(("__", "@")):
                continue
            state[module_name, name] = value
            for key, member in list(_contents(value).items()):
                state[module_name, name, key] = member
    return state


def _contents(value: object) -> Mapping[str, object]:
    if type(value) is dict:
        return value
    return {} if issubclass(type(value), type(sys)) else members_of(value)


def _has_changed(before: _State, after: _State) -> bool:
    """A module that was imported in between is no change."""
    modules = {key[0] for key in before}
    keys = [key for key in before | after if key[0] in modules]
    return any(before.get(key) is not after.get(key) for key in keys)
