"""What all wire formats have in common: finish reasons, tool names, calls and completions.

A `WireFormat` spells requests and reads answers for one API. A conversation's history is kept in
that API's own form and is sent back as it came, because providers sign their reasoning and cache by
prefix. But a model can write a call that its own provider refuses in a history. So each call is
read twice over: as the model made it, which is scored, and in a form that every server accepts.
"""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import lru_cache
from itertools import filterfalse
from typing import Any, ClassVar

from pytest_setshift.agents.model.providers import LoopOptions
from pytest_setshift.core.arguments import Arguments, read_arguments
from pytest_setshift.core.environment import Tool
from pytest_setshift.core.records import Usage
from pytest_setshift.core.seeds import digest

Json = dict[str, Any]
UniqueId = Callable[[object], str]
"""Gives back a call's id, or a new one if it is missing or has been used."""

_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode


class Stop(Enum):
    """Why a reply ended. What the model did is scored, and what its provider did is not."""

    FINISHED = auto()
    CUT_OFF = auto()
    MALFORMED = auto()
    """The model tried to call a tool, and the provider could not read the call."""
    REFUSED = auto()
    OVERFLOWED = auto()
    FAILED = auto()
    UNSTATED = auto()
    UNKNOWN = auto()


_CALLING = ("tool_calls", "tool_call", "tool_use", "function_call", "function_calls")
# The first kind that has one of a reason's words wins. A reason can have several: Gemini sends
# "function_call_filter: MALFORMED_FUNCTION_CALL", and OpenRouter adds its upstream's to its own.
_WORDS = {
    Stop.REFUSED: {
        *("refusal", "content_filter", "content_filtered", "guardrail_intervened", "sensitive"),
        *("safety", "recitation", "blocklist", "prohibited_content", "spii"),
        *("image_safety", "image_prohibited_content", "image_recitation"),
        *("language", "escalation", "pup_limited_disabled", "model_armor"),
    },
    Stop.MALFORMED: {
        *("malformed_function_call", "unexpected_tool_call", "too_many_tool_calls"),
        *("malformed_tool_use", "schema_enforcement_failed"),
    },
    Stop.OVERFLOWED: {"model_context_window_exceeded", "model_length"},
    Stop.FAILED: {
        *("error", "failed", "network_error", "insufficient_system_resource"),
        *("abort", "aborted", "cancelled"),
        *("other", "malformed_response", "missing_thought_signature", "image_other", "no_image"),
    },
    Stop.CUT_OFF: {
        *("length", "max_tokens", "max_output_tokens", "reasoning_deadline_exceeded"),
        *("incomplete", "continuation"),
    },
    Stop.FINISHED: {
        *("stop", "end_turn", "completed", "stop_sequence", "eos", "eos_token"),
        *("complete", "finish", "finished", "done", "end", "end_of_turn", "eot", "normal"),
        *_CALLING,
    },
}
_WORD = re.compile(r"\w+")


@lru_cache(maxsize=64)
def stop_of(reason: str) -> Stop:
    """The kind of a finish reason, as any provider spells it."""
    words = _WORD.findall(reason.lower())
    if words in ([], ["null"], ["none"]):
        return Stop.UNSTATED
    for stop, known in _WORDS.items():
        if not known.isdisjoint(words):
            return stop
    return Stop.UNKNOWN


def announces_a_call(reason: str) -> bool:
    return any(word in _CALLING for word in _WORD.findall(reason.lower()))


_LONGEST_NAME = 64
_PORTABLE_NAME = re.compile(r"[a-zA-Z_][a-zA-Z0-9_-]{0,63}")
_FORBIDDEN_IN_A_NAME = re.compile(r"[^a-zA-Z0-9_-]")


class ToolNames:
    """Gives an alias to each tool whose name a provider would refuse, such as `shop.count`."""

    def __init__(self, aliases: dict[str, str]) -> None:
        """`aliases` are those that the conversation has given so far, by real name. It grows."""
        self._aliases = aliases

    def offer(self, tools: Sequence[Tool]) -> list[Tool]:
        """The tools under the names that the model is shown."""
        aliases = self._aliases
        names = {tool.name for tool in tools}
        # A new tool may also have a name that an earlier one was given as its alias.
        unusable = {*filterfalse(_PORTABLE_NAME.fullmatch, names), *(names & {*aliases.values()})}
        for name in sorted(unusable - aliases.keys()):
            aliases[name] = _alias(name, taken={*names, *aliases.values()})
        return [
            replace(tool, name=aliases[tool.name]) if tool.name in aliases else tool
            for tool in tools
        ]

    def real(self, called: str) -> str:
        """The name under which a call is run and recorded."""
        return next((name for name, alias in self._aliases.items() if alias == called), called)

    def sent(self, name: str) -> str:
        """The name under which a call is sent back, even if the model invented it."""
        if name in self._aliases:
            return self._aliases[name]
        if _PORTABLE_NAME.fullmatch(name):
            return name
        # Without the prefix, "south.search" would come back as a failed call to a real tool.
        return "invalid_" + _FORBIDDEN_IN_A_NAME.sub("_", name[:56]) if name else "unnamed"


def _alias(name: str, taken: set[str]) -> str:
    alias = _FORBIDDEN_IN_A_NAME.sub("_", name)
    if not _PORTABLE_NAME.match(alias):  # Gemini takes no digit or hyphen at the start.
        alias = f"_{alias}"
    while len(alias) > _LONGEST_NAME or alias in taken:
        alias = f"{alias[: _LONGEST_NAME - 7]}_{digest(name, alias)[:6]}"
    return alias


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

    unique_id: UniqueId
    tool_names: ToolNames
    stop: Stop

    def read(self, sent_id: object, sent_name: object, sent: object) -> ToolCall:
        if problem := _NOT_RUN_AFTER.get(self.stop):
            arguments = Arguments.unusable(sent if isinstance(sent, str) else encode(sent), problem)
        else:
            arguments = read_arguments(sent)
        name = self.tool_names.real(sent_name if isinstance(sent_name, str) else "")
        return ToolCall(self.unique_id(sent_id), name, arguments, self.tool_names.sent(name))


@dataclass(frozen=True, slots=True)
class Completion:
    """What a model answered, in any wire format."""

    text: str
    calls: Sequence[ToolCall]
    items: Sequence[Json]
    """What joins the history: the reply as received, but for repairs. Nothing if it is empty."""
    stop: Stop

    @property
    def is_plainly_whole(self) -> bool:
        """Whether its JSON shows that nothing is missing from its end. Prose cannot show that."""
        if self.calls:
            return not any(call.arguments.problem for call in self.calls)
        return self.text.lstrip().startswith("{") and not read_arguments(self.text).problem

    @property
    def unreadable_call(self) -> Arguments | None:
        """What there is of a call that the provider could not read, and did not pass on."""
        if self.stop is Stop.MALFORMED and not self.calls:
            return Arguments.unusable(self.text, _NOT_RUN_AFTER[Stop.MALFORMED])
        return None


class WireFormat(ABC):
    """One model's requests and replies. Reading raises `Fault` for an error inside a reply."""

    path: ClassVar[str]
    history_field: ClassVar[str] = "messages"
    headers: ClassVar[dict[str, str]] = {}
    required_choice: ClassVar[object] = "required"
    takes_cache_key: ClassVar[bool] = False
    may_refuse_strict_tools: ClassVar[bool] = False
    """Whether the provider limits strict tools far more than the frameworks that make them do."""
    no_cache_writes: ClassVar[Json] = {}
    """The fields that stop a provider from writing, and billing, a cache unasked."""

    def __init__(self, model: str, options: LoopOptions) -> None:
        self.model = model
        self.options = options

    @abstractmethod
    def settings(self) -> Json:
        """The fields that this format spells in its own way. Those that are None are not sent."""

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
    def completion(self, data: Json, reader: CallReader) -> Completion: ...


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


def tokens(data: Any, *path: str) -> int:
    """The count at `path`, or 0 if there is none."""
    count = dig(data, *path)
    return int(count) if isinstance(count, (int, float)) and 0 < count < 2**53 else 0
