"""Notices an agent that keeps memory in the `deps` or `context` that its conversations share."""

import enum
import functools
import itertools
import sys
import threading
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

from pydantic import BaseModel

from pytest_setshift.core.errors import PlayError
from pytest_setshift.core.turn import Turn, control_of

_AsyncAgent = Callable[[Turn], Awaitable[str | None]]

_MOST_VALUES = 10_000
_PLAIN = (str, bytes, int, float, enum.Enum, type(None))
_OPAQUE = object()


class SharedObject:
    """An object that an adapter hands to every run.

    It cannot be copied for each conversation, since it often holds clients. It may change as long
    as only one conversation uses it, as when a class agent makes an adapter for itself.
    """

    def __init__(self, value: Any, name: str) -> None:
        self._value = value
        self._name = name
        self._first_conversation: object = None
        self._is_shared = False
        self._changed: str | None = None
        self._lock = threading.Lock()

    def watch(self, agent: _AsyncAgent) -> _AsyncAgent:
        """The agent, with each of its turns inside `watching`."""

        @functools.wraps(agent)
        async def watched(turn: Turn) -> str | None:
            with self.watching(turn):
                return await agent(turn)

        return watched

    @contextmanager
    def watching(self, turn: Turn) -> Iterator[None]:
        """Raise `PlayError` once the object has both changed and served two conversations."""
        conversation = control_of(turn).environment
        with self._lock:
            self._first_conversation = self._first_conversation or conversation
            self._is_shared |= conversation is not self._first_conversation
        self._check()
        before = _plain_data(self._value, self._name)
        try:
            yield
        finally:
            after = _plain_data(self._value, self._name)
            self._changed = self._changed or _first_change(before, after)
        self._check()

    def _check(self) -> None:
        if self._is_shared and self._changed:
            raise PlayError(
                f"the agent changed {self._changed}, which all its conversations share, so each "
                f"would see the others' memory. Make the adapter and its {self._name} in the "
                "`__init__` of a class agent, which gives each conversation its own."
            )


def _first_change(before: dict[str, Any], after: dict[str, Any]) -> str | None:
    for place, old in before.items():
        new = after.get(place, _OPAQUE)
        # A client that is made on first use is no memory.
        if old is not _OPAQUE and new is not _OPAQUE and old is not new and old != new:
            return place
    return None


def _plain_data(root: Any, name: str) -> dict[str, Any]:
    """The plain values in an object, and the keys of its containers, by their places."""
    found: dict[str, Any] = {}
    seen: set[int] = set()
    queue = deque([(name, root)])
    while queue and len(found) < _MOST_VALUES:
        place, value = queue.popleft()
        if isinstance(value, _PLAIN) or type(value).__module__ in ("datetime", "decimal"):
            found[place] = value
        elif isinstance(value, set):
            found[place] = frozenset(value)
        elif id(value) not in seen and (parts := _parts(value, value is root)) is not None:
            seen.add(id(value))
            found[place] = [step for step, part in parts if _is_data(part)]
            queue.extend((place + step, part) for step, part in parts)
        else:
            found[place] = _OPAQUE
    return found


def _is_data(value: Any) -> bool:
    """None is left out, since it often holds the place of a client."""
    kinds = (*_PLAIN, set, dict, list, tuple, deque)
    if value is None:
        return False
    return isinstance(value, kinds) or type(value).__module__ == "datetime" or _is_users(value)


def _parts(value: Any, is_root: bool) -> list[tuple[str, Any]] | None:
    """What a container or an object of the user's holds. None for the objects of libraries."""
    if isinstance(value, dict):
        items = itertools.islice(value.copy().items(), _MOST_VALUES)
        return [(f"[{key!r}]", part) for key, part in items]
    if isinstance(value, list | tuple | deque):
        return [(f"[{index}]", part) for index, part in enumerate(list(value)[:_MOST_VALUES])]
    # The application may be installed as libraries are, so any record at the root counts as its.
    is_record = hasattr(value, "__dataclass_fields__") or isinstance(value, BaseModel)
    if not (_is_users(value) or (is_root and is_record)):
        return None
    slots = [slot for cls in type(value).__mro__ for slot in vars(cls).get("__slots__", ())]
    attributes = {slot: getattr(value, slot, None) for slot in slots if not slot.startswith("__")}
    attributes |= getattr(value, "__dict__", {})
    return [(f".{name}", part) for name, part in attributes.items()]


def _is_users(value: Any) -> bool:
    """Whether its class is the application's. A library's client changes with every request."""
    if isinstance(value, SimpleNamespace):
        return True
    module = type(value).__module__
    if module.partition(".")[0] in sys.stdlib_module_names:
        return False
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    return "-packages" not in file
