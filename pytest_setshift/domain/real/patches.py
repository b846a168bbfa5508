"""Replaces functions of the frameworks for the length of a run, and puts them back."""

import functools
import sys
import threading
from collections.abc import Callable
from contextlib import nullcontext, suppress
from importlib import import_module
from types import ModuleType
from typing import Any

from pytest_setshift.core.errors import InputError

# Our module for each library that runs tools, by a module that all users of that library import.
_LIBRARIES = {
    "agents.run_context": "openai_agents",
    "langchain_core.tools.base": "langchain",
    "mcp.client.session": "mcp",
    "pydantic_ai.toolsets": "pydantic_ai",
}

_lock = threading.RLock()
_originals: dict[tuple[Any, str], Any] = {}
_installed: set[str] = set()


def framework_module(name: str) -> ModuleType:
    return import_module(f"{__package__}.frameworks.{name}")


def install_all() -> None:
    """Patch every library that has been imported, since a tool may run an agent of another."""
    for imported, name in _LIBRARIES.items():
        if name not in _installed and imported in sys.modules:
            with _lock:
                # An application may import a framework that it runs no agent with, in a version
                # that we do not know. The one under test has been installed already, or refused.
                with suppress(ImportError, InputError) if name != "mcp" else nullcontext():
                    framework_module(name).install()
                _installed.add(name)


def patch(owner: Any, name: str, replacement: Callable[..., Any]) -> None:
    """Have `replacement(original, ...)` stand for a function of a class or module, once."""
    require(owner, name)
    _replace(owner, name, replacement)


def patch_overrides(
    base: type, name: str, replacement: Callable[..., Any], *, but_in: tuple[str, ...] = ()
) -> None:
    """Patch each subclass that replaces a method, unless its module starts with `but_in`."""
    subclasses: list[type] = base.__subclasses__()
    for cls in subclasses:
        definer = next(each for each in cls.__mro__ if name in vars(each))
        is_from_a_mixin = not issubclass(definer, base) and definer not in base.__mro__
        if (definer is cls or is_from_a_mixin) and not cls.__module__.startswith(but_in):
            _replace(cls, name, replacement)
        patch_overrides(cls, name, replacement, but_in=but_in)


def require(owner: Any, name: str) -> None:
    """Refuse a version of a framework in which tools could run without our knowing."""
    if name not in vars(owner) and name not in getattr(owner, "__dataclass_fields__", ()):
        raise InputError(
            f"this version of the framework has no {owner.__name__}.{name}, without which its "
            "tools could really run. Install a version that pytest-setshift's extra allows."
        )


def _replace(owner: Any, name: str, replacement: Callable[..., Any]) -> None:
    with _lock:
        if (owner, name) in _originals:
            return
        original = getattr(owner, name)

        @functools.wraps(original)
        def patched(*args: Any, **keywords: Any) -> Any:
            return replacement(original, *args, **keywords)

        _originals[owner, name] = vars(owner).get(name)
        setattr(owner, name, patched)


def undo_all() -> None:
    with _lock:
        for (owner, name), original in _originals.items():
            if original is None:  # It was inherited.
                delattr(owner, name)
            else:
                setattr(owner, name, original)
        _originals.clear()
        _installed.clear()
