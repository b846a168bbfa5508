"""Reads messages, in each of their shapes, as a list of events.

A reader knows what it may pass over, such as a model's reasoning. Whatever else it does not know
ends the events with an `Unread`, so that the conversation is left out and not misread.
"""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from pytest_setshift.core.text import one_line

Message = dict[str, Any]


@dataclass
class LoggedText:
    """What the system prompt, the user or the agent said."""

    role: str
    """`system`, `user` or `assistant`."""
    text: str


@dataclass
class LoggedCall:
    id: str | None
    tool: str
    arguments: Any


@dataclass
class ToolResult:
    id: str | None
    value: Any
    failed: bool = False


@dataclass
class Unread:
    """Here the conversation goes on in a way that cannot be read."""

    reason: str


Event = LoggedText | LoggedCall | ToolResult | Unread


@dataclass
class Transcript:
    """A conversation as far as one record shows it."""

    events: list[Event]
    tools: list[Any] = field(default_factory=list)
    """The definitions of the tools that the model was given."""
    response_id: str | None = None
    previous_response_id: str | None = None
    """With this, OpenAI keeps the conversation so far, and the events are only what is new."""


def is_text_of(event: Event, role: str) -> bool:
    return isinstance(event, LoggedText) and event.role == role


def calls_with_results(events: list[Event]) -> list[tuple[LoggedCall, ToolResult | None]]:
    """Ids may repeat, so a result belongs to the earliest open call with its id."""
    calls: list[LoggedCall] = []
    results: dict[int, ToolResult] = {}
    open_calls: dict[str | None, list[int]] = {}
    for event in events:
        if isinstance(event, LoggedCall):
            open_calls.setdefault(event.id, []).append(len(calls))
            calls.append(event)
        elif isinstance(event, ToolResult) and open_calls.get(event.id):
            results[open_calls[event.id].pop(0)] = event
    return [(call, results.get(number)) for number, call in enumerate(calls)]


def why_unreadable(events: list[Event]) -> str | None:
    for event in events:
        if isinstance(event, Unread):
            return event.reason
    answered = sum(result is not None for _, result in calls_with_results(events))
    if answered < sum(isinstance(event, ToolResult) for event in events):
        return "a tool's answer belongs to no call in the log"
    return None


NO_CONTENT = (
    "the messages' content was not recorded. OpenTelemetry leaves it out unless that is switched on"
)


_MESSAGE_KEYS = frozenset(["content", "parts", "tool_calls", "function_call"])

_CONVERSATION_KEYS = frozenset(
    noun + ending
    for noun in ("conversation", "session", "thread", "chat")
    for ending in ("", "_id", "id", "Id", "ID")
)
_OWNER_KEYS = _CONVERSATION_KEYS | {"user_id", "userId"}
_ABOUT_CALLS = re.compile("tool|function", re.IGNORECASE)


class _Unreadable(Exception):
    """Says why a conversation is left out."""


def is_message(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    if isinstance(value.get("role"), str):
        return not _MESSAGE_KEYS.isdisjoint(value)
    return value.get("type") in ("function_call", "function_call_output")


def holds_messages(value: Any) -> bool:
    return isinstance(value, list) and any(map(is_message, value))


def conversation_of(message: Any) -> str:
    """Which conversation a message says that it belongs to. It is empty if it does not say."""
    return " ".join(sorted(map(str, _ids(message, _CONVERSATION_KEYS))))


def _ids(message: Any, keys: frozenset[str]) -> Iterator[tuple[str, str]]:
    """What a message, or its `metadata`, has under these keys."""
    if isinstance(message, dict):
        for key in keys.intersection(message):
            if message[key] is not None:
                yield key, str(message[key])
        if "metadata" in message:
            yield from _ids(message["metadata"], keys)


def read_messages(messages: list[Any]) -> list[Event]:
    owners: dict[str, str] = {}
    for message in messages:
        for key, value in _ids(message, _OWNER_KEYS):
            if owners.setdefault(key, value) != value:
                return [Unread(f"the messages differ in `{key}`, so they are no one conversation")]
    events: list[Event] = []
    try:
        for message in messages:
            if not isinstance(message, dict):
                raise _Unreadable("one of the messages is no JSON object")
            events += _reader_of(message)(message)
    except _Unreadable as error:
        events.append(Unread(str(error)))
    return events


def _reader_of(message: Message) -> Callable[[Message], Iterator[Event]]:
    for has_shape, read in _SHAPES:
        if has_shape(message):
            return read
    return _read_chat


def reply_in(response: Any) -> list[Any] | None:
    """The messages in a model's response, or None if this is no response."""
    if not isinstance(response, dict):
        return None
    if is_message(response):
        return [response] if response.get("role") in ("assistant", None) else None
    choices = response.get("choices")
    if isinstance(choices, list) and choices and isinstance(choices[0], dict):
        return reply_in(choices[0].get("message"))
    if response.get("object") == "response" and isinstance(response.get("output"), list):
        return list(response["output"])
    return None


def decoded(value: Any) -> Any:
    """The list or object that a text spells in JSON. Any other value stays as it is."""
    if isinstance(value, str) and value.lstrip()[:1] in ("[", "{"):
        try:
            return json.loads(value)
        except ValueError:
            return value
    return value


# OpenTelemetry GenAI: a message has `parts`.

_SILENT_PARTS = ("reasoning", "thinking", "server_tool_call", "server_tool_call_response")


def _is_opentelemetry(message: Message) -> bool:
    return "parts" in message


def _read_opentelemetry(message: Message) -> Iterator[Event]:
    for part in _objects(message["parts"]):
        kind = part.get("type")
        if kind == "text" and "content" not in part:
            raise _Unreadable(NO_CONTENT)
        if kind == "text":
            yield _said(message, part["content"])
        elif kind == "tool_call":
            yield _call(part.get("id"), part.get("name"), part.get("arguments"))
        elif kind == "tool_call_response":
            # The convention says `response`, and pydantic-ai writes `result`.
            yield ToolResult(_id(part.get("id")), part.get("response", part.get("result")))
        elif kind not in _SILENT_PARTS:
            raise _unknown_part(part)


# OpenAI Responses: all but the messages are items with a `type` and no `role`.

_SILENT_ITEMS = (
    "reasoning",
    # The provider runs these itself.
    "web_search_call",
    "file_search_call",
    "code_interpreter_call",
    "mcp_list_tools",
)


def _is_responses_item(message: Message) -> bool:
    return "role" not in message and "type" in message


def _read_responses_item(item: Message) -> Iterator[Event]:
    if item["type"] == "function_call":
        yield _call(item.get("call_id"), item.get("name"), item.get("arguments"))
    elif item["type"] == "function_call_output":
        yield ToolResult(_id(item.get("call_id")), _answer(item.get("output")))
    elif item["type"] not in _SILENT_ITEMS:
        raise _Unreadable(f"an item has the type {_named(item['type'])}, which is not read")


# Anthropic: calls and their results are blocks of a message's `content`.

_SILENT_BLOCKS = (
    "thinking",
    "redacted_thinking",
    "reasoning",
    # The provider runs these itself.
    "server_tool_use",
    "web_search_tool_result",
    "web_fetch_tool_result",
    "code_execution_tool_result",
)


def _is_anthropic(message: Message) -> bool:
    content = message.get("content")
    if not isinstance(content, list):
        return False
    return any(_type_of(block) in ("tool_use", "tool_result") for block in content)


def _read_anthropic(message: Message) -> Iterator[Event]:
    for block in _objects(message["content"]):
        if block.get("type") == "tool_use":
            yield _call(block.get("id"), block.get("name"), block.get("input"))
        elif block.get("type") == "tool_result":
            answer = _answer(block.get("content", ""))
            yield ToolResult(_id(block.get("tool_use_id")), answer, block.get("is_error") is True)
        else:
            yield _said(message, [block])


# OpenAI chat, and the plain messages of all the others.


def _read_chat(message: Message) -> Iterator[Event]:
    if message.get("role") in ("tool", "function"):
        answer = _answer(message.get("content"))
        # LangChain's tool messages have a status, and loggers add Anthropic's flag.
        failed = message.get("status") == "error" or message.get("is_error") is True
        yield ToolResult(_id(message.get("tool_call_id")), answer, failed)
        return
    yield _said(message, message.get("content"))
    calls = _objects(_chat_calls(message))
    if not calls and message.get("role") == "assistant":
        for key, value in message.items():
            if value and isinstance(value, list | dict) and _ABOUT_CALLS.search(key):
                raise _Unreadable(f"a message has {_named(key)}, which is not read")
    for call in calls:
        if isinstance(function := call.get("function"), dict):
            yield _call(call.get("id"), function.get("name"), function.get("arguments"))
        elif "args" in call:  # as LangChain writes it
            yield _call(call.get("id"), call.get("name"), call["args"])
        else:
            raise _Unreadable(f"a tool call has no `function`, but {keys_of(call)}")


def _chat_calls(message: Message) -> Any:
    if calls := message.get("tool_calls"):
        return decoded(calls)
    if call := message.get("function_call"):  # the older form, with one call and no id
        return [{"function": call}]
    more = message.get("additional_kwargs")  # where LangChain keeps the provider's own fields
    return _chat_calls(more) if isinstance(more, dict) else []


_SHAPES: list[tuple[Callable[[Message], bool], Callable[[Message], Iterator[Event]]]] = [
    (_is_opentelemetry, _read_opentelemetry),
    (_is_responses_item, _read_responses_item),
    (_is_anthropic, _read_anthropic),
]
"""How to tell each shape of message, and how to read it. One that none fits is read as chat."""


# What the shapes have in common.

_ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}
_TEXT_BLOCKS = ("text", "input_text", "output_text", "refusal")
_MEDIA_BLOCKS = ("image", "image_url", "input_image", "input_file", "document")


def _said(message: Message, content: Any) -> LoggedText:
    role = _ROLES.get(str(message.get("role")).lower())
    if role is None:
        raise _Unreadable(
            f"a message has the role {_named(message.get('role'))}, which is not read"
        )
    return LoggedText(role, _text(content))


def _text(content: Any) -> str:
    if content is None or isinstance(content, str):
        return content or ""
    texts = []
    for block in _objects(content):
        if block.get("type") in _TEXT_BLOCKS:
            texts.append(str(block.get("text") or block.get("refusal") or ""))
        elif block.get("type") not in _SILENT_BLOCKS:
            raise _unknown_part(block)
    return "\n".join(texts)


def _answer(content: Any) -> Any:
    """A tool's answer: the text of its blocks or, if it has none, the value as it was logged."""
    kinds = [_type_of(block) for block in content] if isinstance(content, list) else []
    if kinds and all(kind in _TEXT_BLOCKS + _MEDIA_BLOCKS for kind in kinds):
        return _text(content)
    return content


def _call(call_id: Any, tool: Any, arguments: Any) -> LoggedCall:
    if not isinstance(tool, str):
        raise _Unreadable("a tool call has no name")
    value = {} if arguments in (None, "") else decoded(arguments)
    if not isinstance(value, dict):
        raise _Unreadable(f"the arguments of a call of {one_line(tool, 60)} are no JSON object")
    return LoggedCall(_id(call_id), tool, value)


def _id(value: Any) -> str | None:
    return None if value in (None, "") else str(value)


def _type_of(block: Any) -> Any:
    return block.get("type") if isinstance(block, dict) else None


def _objects(value: Any) -> list[Message]:
    if not isinstance(value, list) or not all(isinstance(each, dict) for each in value):
        raise _Unreadable("a message's content or calls are no list of objects")
    return value


def _unknown_part(part: Message) -> _Unreadable:
    if "type" not in part:
        return _Unreadable(f"a part of a message has no `type`, but {keys_of(part)}")
    return _Unreadable(
        f"a part of a message has the type {_named(part['type'])}, which is not read"
    )


def _named(value: Any) -> str:
    return repr(one_line(str(value), 60))


def keys_of(mapping: dict[str, Any]) -> str:
    """Words for what was found, where that is not what is read."""
    return one_line(f"the keys {', '.join(list(mapping)[:8])}" if mapping else "no keys", 160)
