"""Notices when a fixture gives two tests agents with the same code and other settings."""

import functools
import inspect
import os
import re
import sys
import sysconfig
import tempfile
from collections.abc import Mapping
from enum import Enum
from types import SimpleNamespace
from typing import Any

_DEEPEST = 5
# A port, an id or a temporary path is new in every test, and makes no new agent.
_INCIDENTAL = re.compile(rf"{re.escape(tempfile.gettempdir())}\S*|:\d{{4,5}}\b|[0-9a-f-]{{12,}}")
_FREE_PORTS = range(32_768, 65_536)
_INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})


def are_alike(one: Any, other: Any, depth: int = _DEEPEST) -> bool:
    """Whether two agents, or two of the values in them, show no difference that could matter."""
    if one is other:
        return True
    if type(one) is not type(other):
        return False
    if isinstance(one, Enum | set | frozenset):
        return bool(one == other)
    if isinstance(one, int):
        return one == other or (one in _FREE_PORTS and other in _FREE_PORTS)
    if isinstance(one, str | bytes | float | os.PathLike):
        return _INCIDENTAL.sub("", str(one)) == _INCIDENTAL.sub("", str(other))
    if inspect.isfunction(one) and one.__code__ is not other.__code__:
        return False
    mine, theirs = _parts(one), _parts(other)
    if depth == 0 or mine is None or theirs is None:
        return True
    return mine.keys() == theirs.keys() and all(
        are_alike(mine[key], theirs[key], depth - 1) for key in mine
    )


def _parts(value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, functools.partial):
        return {"function": value.func, **dict(enumerate(value.args)), **value.keywords}
    if inspect.isfunction(value):
        defaults = dict(enumerate(value.__defaults__ or ())) | (value.__kwdefaults__ or {})
        return defaults | dict(inspect.getclosurevars(value).nonlocals)
    if inspect.ismethod(value):
        return {"function": value.__func__, "self": value.__self__}
    if isinstance(value, SimpleNamespace):
        return vars(value)
    if isinstance(value, dict):
        return value
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    if inspect.isclass(value) and "__call__" in vars(value):
        return {
            name: each for name, each in vars(value).items() if name[0] != "_" or name == "__call__"
        }
    # The user's own objects hold their settings. Those of libraries hold sockets and counters.
    module = sys.modules.get(type(value).__module__)
    return members_of(value) if is_users_module(module) else None


def members_of(value: object) -> Mapping[str, Any]:
    """Like `vars`, but it runs no code of a proxy's or a lazy module's, and never raises."""
    try:
        members: Mapping[str, Any] = object.__getattribute__(value, "__dict__")
    except AttributeError:
        return {}
    return members


def is_users_module(module: object) -> bool:
    return _is_users_namespace(members_of(module))


def is_users_function(function: object) -> bool:
    return _is_users_namespace(getattr(function, "__globals__", {}))


def _is_users_namespace(members: Mapping[str, Any]) -> bool:
    file, name = str(members.get("__file__") or ""), str(members.get("__name__"))
    is_installed = file.startswith(_INSTALLED) or "site-packages" in file
    return bool(file) and not is_installed and not name.startswith(("pytest_setshift", "_pytest"))
