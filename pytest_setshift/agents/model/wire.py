"""What the tool loop needs from a wire format."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from pytest_setshift.agents.model.options import LoopOptions
from pytest_setshift.agents.model.stops import Stop
from pytest_setshift.core.arguments import Arguments, read_arguments
from pytest_setshift.core.environment import Tool
from pytest_setshift.core.records import Usage

Json = dict[str, Any]
UniqueId = Callable[[object], str]
"""Gives back a call's id, or a new one if it is missing or has been used."""

_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode

_PORTABLE_NAME = re.compile(r"[a-zA-Z_][a-zA-Z0-9_-]{0,63}")
_NOT_RUN_AFTER = {
    Stop.CUT_OFF: "the reply was cut off, so the call was not run",
    Stop.MALFORMED: "the provider could not read the call, so it was not run",
}


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A call as the model made it, and as it is sent back in a form that every server accepts."""

    id: str
    name: str
    arguments: Arguments
    replayed_name: str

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
class CallReader:
    """Reads the calls of one reply."""

    stop: Stop
    unique_id: UniqueId
    is_offered: Callable[[str], bool]

    def read(self, sent_id: object, sent_name: object, sent: object) -> ToolCall:
        if problem := _NOT_RUN_AFTER.get(self.stop):
            arguments = Arguments.unusable(sent if isinstance(sent, str) else encode(sent), problem)
        else:
            arguments = read_arguments(sent)
        name = sent_name if isinstance(sent_name, str) else ""
        return ToolCall(self.unique_id(sent_id), name, arguments, self._replayed(name))

    def _replayed(self, name: str) -> str:
        if not name:
            return "unnamed"
        if _PORTABLE_NAME.fullmatch(name) or self.is_offered(name):
            return name
        # Without the prefix, "south.search" would come back as a failed call to a real tool.
        return "invalid_" + re.sub(r"[^a-zA-Z0-9_-]", "_", name[:56])


@dataclass(frozen=True, slots=True)
class Reply:
    """What a model answered, in any wire format."""

    text: str
    calls: Sequence[ToolCall]
    items: Sequence[Json]
    """What joins the history: the reply as received, but for repairs. Nothing if it is empty."""
    stop: Stop

    @property
    def finished(self) -> bool:
        """False if the token cap cut it off."""
        return self.stop is not Stop.CUT_OFF

    @property
    def unreadable_call(self) -> Arguments | None:
        """What there is of a call that the provider could not read, and did not pass on."""
        if self.stop is Stop.MALFORMED and not self.calls:
            return Arguments.unusable(self.text, _NOT_RUN_AFTER[Stop.MALFORMED])
        return None


class Wire(ABC):
    """One model's requests and replies. Reading raises `Fault` for an error inside a reply."""

    path: ClassVar[str]
    history_field: ClassVar[str] = "messages"
    headers: ClassVar[dict[str, str]] = {}
    required_choice: ClassVar[object] = "required"
    takes_cache_key: ClassVar[bool] = False
    no_cache_writes: ClassVar[Json] = {}
    """The fields that stop a provider from writing, and billing, a cache unasked."""

    def __init__(self, model: str, options: LoopOptions) -> None:
        self.model = model
        self.options = options

    @abstractmethod
    def settings(self) -> Json:
        """The fields that this format spells in its own way. Those that are None are not sent.

        Raises `InputError` for options that the model is known to refuse.
        """

    def cache_control(self) -> Json | None:
        """Claude's caching. A write costs extra, and is never read if the system text changes."""
        return None if self.options.memory else {"type": "ephemeral"}

    def structured_output(self, schema: Json) -> Json:
        """The fields that hold a reply to a JSON Schema."""
        spec = {"name": "answer", "schema": schema, "strict": True}
        return {"response_format": {"type": "json_schema", "json_schema": spec}}

    def dropping_stale_reasoning(self) -> tuple[Json, dict[str, str]] | None:
        """The fields and headers that have the server skip such reasoning, if there are any."""
        return None

    def without_reasoning(self, item: Json) -> Json:
        """An item of the history, without the signed reasoning in it."""
        return item

    def assistant(self, text: str) -> Json:
        """A message of the model's that holds only this text."""
        return {"role": "assistant", "content": text}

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
    def finish_reason(self, data: Json) -> str:
        """Why the reply ended, in the provider's words; empty if it does not say."""

    def refusal(self, data: Json) -> str:
        """The text with which the provider declined to answer; empty if there is none."""
        return ""

    @abstractmethod
    def reply(self, data: Json, reader: CallReader) -> Reply: ...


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


def joined(*parts: object) -> str:
    """The distinct parts that are not empty, as one text."""
    return ": ".join(dict.fromkeys(str(part) for part in parts if part))


def tokens(data: Json, *path: str) -> int:
    """The count at `path`, or 0 if there is none."""
    count = dig(data, *path)
    return int(count) if isinstance(count, int | float) and 0 < count < 2**53 else 0
