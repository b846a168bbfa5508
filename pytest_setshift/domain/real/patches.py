"""Replaces functions of the frameworks for the length of a run, and puts them back.

The framework under test is patched by its module's `install`. But a tool may run an agent of
another framework, and may even be the first to import it. So each library's entry points get a
trigger as soon as they exist, which installs that library's patches when it is first called.
Nothing is imported while the library itself is, since two threads could then deadlock.
"""

import functools
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NamedTuple

from pytest_setshift.core.errors import InputError, PlayError
from pytest_setshift.core.turn import Turn, context_turn, control_of
from pytest_setshift.domain.real.context import own_tools_of

_CHAT_METHODS = ("_generate_with_cache", "_agenerate_with_cache", "stream", "astream")
# By a library's module: our module for it, and a class with the methods that ours patches.
_ENTRY_POINTS = {
    "agents.agent": ("openai_agents", "AgentBase", ("get_all_tools",)),
    "langchain_core.language_models.chat_models": ("langchain", "BaseChatModel", _CHAT_METHODS),
    "langchain_core.tools.base": ("langchain", "BaseTool", ("run", "arun")),
    "mcp.client.session": ("mcp", "ClientSession", ("send_request",)),
    "pydantic_ai.agent": ("pydantic_ai", "Agent", ("iter",)),
}


class _Patch(NamedTuple):
    original: Any
    is_inherited: bool
    function: Any
    is_trigger: bool


_lock = threading.RLock()
_patches: dict[tuple[Any, str], _Patch] = {}


def framework_module(name: str) -> ModuleType:
    return import_module(f"{__package__}.frameworks.{name}")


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
    is_field = name in getattr(owner, "__dataclass_fields__", ())
    is_abstract = getattr(getattr(owner, name, None), "__isabstractmethod__", False)
    if is_abstract or not (is_field or hasattr(owner, name)):
        raise InputError(
            f"this version of the framework has no {owner.__name__}.{name}, without which its "
            "tools could really run. Install a version that pytest-setshift's extra allows."
        )


def _replace(
    owner: Any, name: str, replacement: Callable[..., Any], *, is_trigger: bool = False
) -> None:
    with _lock:
        earlier = _patches.get((owner, name))
        if earlier and (is_trigger or not earlier.is_trigger):
            return
        original = earlier.original if earlier else getattr(owner, name)
        is_inherited = earlier.is_inherited if earlier else name not in vars(owner)

        @functools.wraps(original)
        def patched(*args: Any, **keywords: Any) -> Any:
            return replacement(original, *args, **keywords)

        _patches[owner, name] = _Patch(original, is_inherited, patched, is_trigger)
        setattr(owner, name, patched)


def undo_all() -> None:
    with _lock:
        if _IMPORTS in sys.meta_path:
            sys.meta_path.remove(_IMPORTS)
        for (owner, name), each in list(_patches.items()):
            if vars(owner).get(name) is not each.function:
                continue  # Other code has wrapped ours since, and must not lose its wrapper.
            del _patches[owner, name]
            if each.is_inherited:
                delattr(owner, name)
            else:
                setattr(owner, name, each.original)


# Libraries other than the one under test


def patch_others_on_first_use() -> None:
    """Set the triggers, in the libraries that have been imported and in those that will be."""
    with _lock:
        if _IMPORTS in sys.meta_path:
            return
        sys.meta_path.insert(0, _IMPORTS)
        for name in _ENTRY_POINTS.keys() & sys.modules.keys():
            _set_triggers(name)


def _set_triggers(module: str) -> None:
    ours, class_name, methods = _ENTRY_POINTS[module]
    owner = getattr(sys.modules.get(module), class_name, None)
    for name in methods:
        if hasattr(owner, name):  # The user may have a package of their own that is named `agents`.
            _replace(owner, name, functools.partial(_trigger, ours, owner, name), is_trigger=True)


def _trigger(
    ours: str, owner: Any, name: str, original: Callable[..., Any], /, *args: Any, **keywords: Any
) -> Any:
    with suppress(ImportError, InputError):
        framework_module(ours).install()
    installed = _patches.get((owner, name))
    if installed and not installed.is_trigger:
        return installed.function(*args, **keywords)
    if turn := context_turn():
        _report_unpatched(turn, owner.__module__, runs_tools=name not in _CHAT_METHODS)
    return original(*args, **keywords)


def _report_unpatched(turn: Turn, module: str, *, runs_tools: bool) -> None:
    """With `requests=`, all that a real tool calls has always run, so that is only a warning."""
    control, own = control_of(turn), own_tools_of(turn)
    problem = (
        f"setshift cannot step into this installation of {module}, so its tools would really run. "
        "Install pytest-setshift's extra for that framework"
    )
    if runs_tools and own and own.scenarios:
        control.fail(PlayError(f"{problem}."))
        raise PlayError(f"{problem}.")
    control.warn(problem)


class _Imports:
    """A finder that has the other finders do the work, and sets a module's triggers afterwards."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name not in _ENTRY_POINTS:
            return None
        specs = (each.find_spec(name, path, target) for each in sys.meta_path if each is not self)
        spec = next(filter(None, specs), None)
        if spec and spec.loader:
            spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
        return spec


class _Loader:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._loader.exec_module(module)
        _set_triggers(module.__name__)


_IMPORTS = _Imports()
