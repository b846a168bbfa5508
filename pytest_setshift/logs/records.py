"""Finds the conversations and the spans in a JSON value, under whatever keys they are."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from pytest_setshift.logs import langfuse, opentelemetry
from pytest_setshift.logs.messages import (
    Event,
    LoggedCall,
    LoggedText,
    Transcript,
    Unread,
    decoded,
    holds_messages,
    read_messages,
    reply_in,
)
from pytest_setshift.logs.traces import Span

Record = dict[str, Any]

MAX_DEPTH = 64

_CONTAINERS: list[tuple[Callable[[Record], bool], Callable[[Record], Iterator[Span]]]] = [
    (opentelemetry.is_span, opentelemetry.read_span),
    (langfuse.is_trace, langfuse.read_trace),
    (langfuse.is_observation, langfuse.read_observation),
]
"""How to tell each container, and how to read it. Any other object is a plain record."""

_TOOL_KEYS = ("tools", "functions")
_SYSTEM_KEYS = ("system", "instructions")


def read_record(value: Any, depth: int = 0) -> Iterator[Transcript | Span]:
    """What a value holds. Raises `RecursionError` if it nests past the limit."""
    record = _PlainRecord()
    yield from record.search(value, depth)
    yield from record.transcripts()


@dataclass
class _PlainRecord:
    """An object with a list of messages somewhere in it, and perhaps the model's response."""

    histories: list[list[Event]] = field(default_factory=list)
    reply: list[Event] = field(default_factory=list)
    tools: list[Any] = field(default_factory=list)
    system: list[Event] = field(default_factory=list)
    text_input: str | None = None
    """The Responses API takes one message from the user as a bare text."""
    response_id: str | None = None
    previous_response_id: str | None = None
    is_stored: bool = False
    """Whether the request goes on with a `conversation` that OpenAI keeps."""

    def search(self, value: Any, depth: int) -> Iterator[Transcript | Span]:
        """Takes the parts of this record from `value`, and yields what other records in it hold."""
        if depth > MAX_DEPTH:
            raise RecursionError
        if holds_messages(value):
            self._take_messages(read_messages(value))
        elif isinstance(value, list):
            for item in value:
                if isinstance(item, dict | list):
                    yield from read_record(item, depth + 1)
        elif isinstance(value, dict):
            yield from self._search_object(value, depth)

    def _search_object(self, value: Record, depth: int) -> Iterator[Transcript | Span]:
        for is_container, read in _CONTAINERS:
            if is_container(value):
                yield from read(value)
                return
        self._take_settings(value)
        if (reply := reply_in(value)) is not None:
            self.reply = self.reply or read_messages(reply)
            self.response_id = self.response_id or _text(value.get("id"))
            return
        for key, inner in value.items():
            if key not in _TOOL_KEYS and isinstance(inner := decoded(inner), dict | list):
                yield from self.search(inner, depth + 1)

    def _take_messages(self, events: list[Event]) -> None:
        if all(map(_is_from_the_agent, events)):
            self.reply = self.reply or events
        else:
            self.histories.append(events)

    def _take_settings(self, value: Record) -> None:
        for key in _TOOL_KEYS:
            if isinstance(tools := decoded(value.get(key)), list):
                self.tools = self.tools or tools
        for key in _SYSTEM_KEYS:
            if isinstance(prompt := value.get(key), str | list):
                events = read_messages([{"role": "system", "content": prompt}])
                self.system = self.system or [
                    each for each in events if isinstance(each, LoggedText)
                ]
        if "model" in value:
            self.text_input = self.text_input or _text(value.get("input"))
            self.is_stored |= "input" in value and bool(value.get("conversation"))
        previous = _text(value.get("previous_response_id"))
        self.previous_response_id = self.previous_response_id or previous

    def transcripts(self) -> Iterator[Transcript]:
        histories = self.histories
        if not histories and self.text_input:
            histories = [[LoggedText("user", self.text_input)]]
        for history in histories:
            # A logger may have added the response to the messages before it wrote them both.
            reply = [] if _is_from_the_agent(history[-1]) else self.reply
            events = [*self.system, *history, *reply]
            if self.is_stored:
                events.append(Unread("the request goes on with a conversation that OpenAI keeps"))
            yield Transcript(events, self.tools, self.response_id, self.previous_response_id)


def _is_from_the_agent(event: Event) -> bool:
    return isinstance(event, LoggedCall) or (
        isinstance(event, LoggedText) and event.role == "assistant"
    )


def _text(value: Any) -> str | None:
    return value if isinstance(value, str) else None
