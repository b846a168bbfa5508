"""An agent as the engine sees it: what to call, and what may be assumed about it."""

import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from pytest_setshift.core.errors import InputError


@dataclass(frozen=True, kw_only=True)
class Agent:
    """The user's agent, or one of ours, checked and ready to play."""

    target: Callable[..., Any]
    """A function of the turn, or a class whose instances are."""
    forks: bool = True
    """Whether all its memory is saved with a segment. If not, paths are played from the start."""
    scripted: bool = False
    """A `sim:` agent, which costs nothing."""
    built_in: bool = False
    """Our tool loop. It bounds its own waiting, and its errors are never scored."""
    check: Callable[[], object] = lambda: None
    """Raises `InputError` if play could not start, as without a key. Skipped if nothing plays."""


@dataclass(frozen=True, kw_only=True)
class Dialogue:
    """What our own agents must know about an experiment."""

    scripted_agents: Mapping[str, Callable[..., Any]]
    """By the name after `sim:`. The one named `adaptive` is the reference of every result."""
    ends_with_reply: bool = True
    """Whether the agent ends a turn by replying. Otherwise one of its calls ends it."""
    judges_reply: bool = False
    """Whether the reply is scored. If so, what a model says before its last call is no reply."""
    hides_schemas: bool = False
    """Whether the agent must find out what the tools take, which native tool calling hinders."""


# It has no repr, since options and URLs can hold keys.
@dataclass(frozen=True, kw_only=True, repr=False)
class AgentConfig:
    """What the run has chosen for an agent."""

    dialogue: Dialogue
    model: str | None
    options: Mapping[str, Any]
    base_url: str | None
    timeout: float


@dataclass(frozen=True)
class AgentFactory:
    """One of our own agents, which depends on the experiment and checks its options."""

    build: Callable[[AgentConfig], Agent]


def class_of(target: object) -> type | None:
    """The class that `target` instantiates, if it is a class or a partial of one."""
    inner = _unwrap(target)
    return inner if inspect.isclass(inner) else None


def as_agent(target: Any, config: AgentConfig) -> Agent:
    """Check that `target` can be an agent, and find out whether it can be forked."""
    if isinstance(target, AgentFactory):
        return target.build(config)
    if cls := class_of(target):
        return _class_agent(target, cls)
    inner = _unwrap(target)
    if inspect.isgeneratorfunction(inner) or inspect.isasyncgenfunction(inner):
        raise InputError(f"the agent {inner.__qualname__} yields. Return the reply instead.")
    if inspect.isfunction(inner):
        _check_signature(target, ["turn"], f"the agent {inner.__qualname__} must take the turn")
        return Agent(target=target)
    if callable(inner):
        what = "a bound method" if inspect.ismethod(inner) else f"an instance of {_type(inner)}"
        raise InputError(
            f"the agent is {what}, whose memory would leak between conversations. "
            "Pass its class, a functools.partial of the class, or a function of the turn."
        )
    raise InputError(f"an agent is a function of the turn or a class, not a {_type(inner)}.")


def _class_agent(target: Callable[..., Any], cls: type) -> Agent:
    name = f"the agent class {cls.__qualname__}"
    if not any("__call__" in vars(base) for base in cls.__mro__):
        raise InputError(f"{name} needs a __call__(self, turn) method.")
    if hasattr(cls, "snapshot") != hasattr(cls, "restore"):
        raise InputError(f"{name} needs both snapshot() and restore(data), or neither.")
    _check_signature(target, [], f"{name} is instantiated without arguments")
    return Agent(target=target, forks=hasattr(cls, "snapshot"))


def _check_signature(target: Callable[..., Any], arguments: list[str], rule: str) -> None:
    try:
        inspect.signature(target, follow_wrapped=False).bind(*arguments)
    except TypeError as error:
        raise InputError(f"{rule} ({error}). Bind others with functools.partial.") from None


def _unwrap(target: object) -> Any:
    while isinstance(target, functools.partial):
        target = target.func
    return target


def _type(value: object) -> str:
    return type(value).__qualname__
