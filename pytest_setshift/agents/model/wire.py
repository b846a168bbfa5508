"""What the tool loop needs from a wire format."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from pytest_setshift.agents.model.options import LoopOptions
from pytest_setshift.core.arguments import Arguments, read_arguments
from pytest_setshift.core.environment import Tool
from pytest_setshift.core.records import Usage

Json = dict[str, Any]
UniqueId = Callable[[object], str]
"""Gives back a call's id, or a new one if it is missing or has been used."""

_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode


@dataclass(frozen=True, slots=True)
class ToolCall:
    id: str
    name: str
    arguments: Arguments

    @classmethod
    def read(cls, call_id: str, name: object, sent: object, *, finished: bool) -> "ToolCall":
        if finished:
            arguments = read_arguments(sent)
        else:
            text = sent if isinstance(sent, str) else encode(sent)
            arguments = Arguments.unusable(text, "the reply was cut off, so the call was not run")
        return cls(call_id, name if isinstance(name, str) else "", arguments)

    # Servers refuse a history in which a call has no name, or arguments that are not an object.

    @property
    def replayed_name(self) -> str:
        return self.name or "unnamed"

    @property
    def replayed_arguments(self) -> Any:
        return {} if self.arguments.problem else self.arguments.value

    def replayed_text(self, sent: object) -> str:
        """The arguments as JSON text: the model's own, if nothing is wrong with it."""
        usable = isinstance(sent, str) and sent.strip() and not self.arguments.problem
        if usable and json.loads(str(sent)) == self.arguments.value:
            return str(sent)
        return encode(self.replayed_arguments)


@dataclass(frozen=True, slots=True)
class Reply:
    text: str
    calls: Sequence[ToolCall]
    items: Sequence[Json]
    """What joins the history: the reply as received, but for repairs. Nothing if it is empty."""
    finished: bool
    """False if the token cap or a filter cut it off."""


class Wire(ABC):
    """One model's requests and replies. Reading raises `Fault` for an error inside a reply."""

    path: ClassVar[str]
    history_field: ClassVar[str] = "messages"
    headers: ClassVar[dict[str, str]] = {}
    required_choice: ClassVar[object] = "required"

    def __init__(self, model: str, options: LoopOptions) -> None:
        self.model, self.options = model, options

    @abstractmethod
    def settings(self) -> Json:
        """The fields that this format spells in its own way. Those that are None are not sent."""

    def cache_control(self) -> Json | None:
        """Claude's caching. A write costs extra, and is never read if the system text changes."""
        return None if self.options.memory else {"type": "ephemeral"}

    @abstractmethod
    def tool(self, tool: Tool) -> Json: ...

    def system(self, text: str) -> tuple[Json, list[Json]]:
        """The system text, as fields of the request or as the history's first items."""
        return {}, [{"role": "system", "content": text}]

    @abstractmethod
    def results(self, results: Sequence[tuple[ToolCall, str]]) -> list[Json]: ...

    @abstractmethod
    def usage(self, data: Json) -> Usage: ...

    @abstractmethod
    def reply(self, data: Json, unique_id: UniqueId) -> Reply: ...


def encode(data: object) -> str:
    """JSON text that any server accepts, although models can produce NaN and lone surrogates."""
    try:
        text = _encode(data)
    except ValueError:
        text = _encode(json.loads(json.dumps(data), parse_constant=lambda _: None))
    return text.encode(errors="replace").decode()


def dig(data: Any, *path: str) -> Any:
    """The value at `path` in nested objects, or None."""
    for key in path:
        data = data.get(key) if isinstance(data, dict) else None
    return data


def tokens(data: Json, *path: str) -> int:
    """The count at `path`, or 0 if there is none."""
    count = dig(data, *path)
    return int(count) if isinstance(count, int | float) and 0 < count < 2**53 else 0
