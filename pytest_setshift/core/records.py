"""What happened in a conversation. Every score is a pure function of these."""

import json
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, TypedDict, TypeVar

Outcome = Literal["ok", "failed", "timeout", "invalid", "unknown"]

_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


@dataclass(frozen=True, slots=True)
class Usage:
    """What model requests used. `input_tokens` includes those read from or written to a cache."""

    requests: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    cost: float | None = field(
        default=None,
        metadata={
            "description": "In dollars; None where neither the provider nor a price gave one."
        },
    )
    cache_write_tokens: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        costs = [cost for cost in (self.cost, other.cost) if cost is not None]
        return Usage(
            self.requests + other.requests,
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cached_tokens + other.cached_tokens,
            sum(costs) if costs else None,
            self.cache_write_tokens + other.cache_write_tokens,
        )


@dataclass(frozen=True, slots=True)
class HttpResponse:
    """What the agent's HTTP client got for a call."""

    status: int | None
    """None if the client got its read timeout instead of a response."""
    body: Any = None
    """Text, which was sent as it is, or other JSON data."""
    headers: dict[str, str] = field(default_factory=dict)

    @property
    def text(self) -> str:
        if self.body is None:
            return ""
        if isinstance(self.body, str):
            return self.body
        return json.dumps(self.body, ensure_ascii=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class Call:
    """One call of a tool, and what the agent got back."""

    tool: str
    arguments: Any
    """A dict, or the text as sent where that was not a JSON object."""
    result: dict[str, Any]
    outcome: Outcome
    own_text: str | None = None
    """The answer in the tool's own words, where the tool is the user's."""
    response: HttpResponse | None = None
    """What the agent got in place of `result`, if it made the call over HTTP."""

    @property
    def text(self) -> str:
        """What a model is shown of the result."""
        return _encode(self.result) if self.own_text is None else self.own_text

    @property
    def _is_mistake(self) -> bool:
        """Whether the call itself was at fault, in its name or its arguments."""
        return self.outcome in ("invalid", "unknown")

    @property
    def _is_own_error(self) -> bool:
        """Whether one of the user's tools failed. A simulated tool says that in its text alone."""
        return self.own_text is not None and not self.result["ok"]


def outcome_as_seen(call: Call) -> str:
    """The outcome for a transcript. Over HTTP, a failed call may not have looked like one."""
    if call.response is None:
        return call.outcome
    if call.response.status is None:
        return "timeout"
    if call.outcome != "ok" and call.response.status < 400:
        return f"HTTP {call.response.status}"
    return call.outcome


def result_as_seen(call: Call) -> Any:
    """What the agent got, for a transcript: JSON data, or a text."""
    response = call.response
    if response is None:
        return call.result if call.own_text is None else call.own_text
    if response.status is None:
        return "no response: the request timed out"
    headers = [f"{name}: {value}" for name, value in response.headers.items()]
    status = ", ".join([f"HTTP {response.status}", *headers])
    return f"{status} {response.text}".rstrip()


CallT_co = TypeVar("CallT_co", bound=Call, covariant=True)


@dataclass(frozen=True, slots=True, kw_only=True)
class TurnRecord(Generic[CallT_co]):
    """What happened in one turn. Each experiment adds what it knows."""

    number: int
    prompt: str
    reply: str
    calls: tuple[CallT_co, ...]
    completed: bool
    cut_off: bool
    error: str | None
    usage: Usage


class Ending(TypedDict):
    """The fields of a `TurnRecord` that the runner knows and the environment does not."""

    number: int
    prompt: str
    reply: str
    cut_off: bool
    error: str | None
    usage: Usage


TurnT_co = TypeVar("TurnT_co", bound=TurnRecord[Call], covariant=True)


@dataclass(frozen=True, slots=True)
class Replicate(Generic[TurnT_co]):
    """One independently seeded repeat. `index` counts from 0."""

    index: int
    turns: tuple[TurnT_co, ...]
