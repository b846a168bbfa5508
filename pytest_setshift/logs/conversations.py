"""Reads logs into whole conversations.

Logged requests repeat the conversation so far, in any order and over any number of files. So each
beginning of each transcript gets a digest, and a transcript is dropped if it is the beginning of
another. That takes one pass. Until the end, transcripts and spans wait in memory, compressed.
"""

import json
import pickle
import zlib
from array import array
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from pytest_setshift.logs.files import LogEntry, read_entries
from pytest_setshift.logs.masking import LoggedSecrets
from pytest_setshift.logs.messages import (
    Event,
    LoggedCall,
    LoggedText,
    ToolResult,
    Transcript,
    Unread,
    conversation_of,
    holds_messages,
    is_message,
    keys_of,
)
from pytest_setshift.logs.records import MAX_DEPTH, read_record
from pytest_setshift.logs.traces import Span, transcripts_of

_in_key_order = json.JSONEncoder(sort_keys=True).encode


@dataclass
class LoggedConversation:
    place: str
    """Where it was found, such as "monday.jsonl:12"."""
    events: list[Event]
    tools: list[Any] = field(default_factory=list)
    name: str | None = None
    says: Sequence[str] = ()
    """This and the name are those of the scenario that it was played from, if any."""


@dataclass
class CountsByReason:
    """Counts things by their reason, and remembers the places of the first few of each."""

    counts: dict[str, int] = field(default_factory=dict)
    places: dict[str, list[str]] = field(default_factory=dict)

    def add(self, reason: str, place: str) -> None:
        self.counts[reason] = self.counts.get(reason, 0) + 1
        if len(self.places.setdefault(reason, [])) < 5:
            self.places[reason].append(place)

    @property
    def total(self) -> int:
        return sum(self.counts.values())


class _Part(NamedTuple):
    """What one file holds of a conversation that has one message to a line."""

    place: str
    texts: bytes | None
    """The lines, packed. None if the file has a damaged line."""


class Logs:
    """The conversations in the files that it is given to `read`."""

    def __init__(self) -> None:
        self.damaged = CountsByReason()
        """The lines that could not be read."""
        self.empty = CountsByReason()
        """The records that hold neither messages nor spans."""
        self.repeats = 0
        """The transcripts that were a copy or the beginning of another."""
        self.secrets = LoggedSecrets()
        self._loose: dict[str, list[_Part]] = {}
        self._spans: dict[str, list[bytes]] = {}
        self._transcripts: dict[int, bytes] = {}
        self._beginnings = array("q")
        self._failures: set[int] = set()
        """The digests of the beginnings that end in a failed call."""
        self._by_response_id: dict[str, int] = {}
        self._tool_lists: dict[str, int] = {}
        """Each distinct list of definitions as JSON, and its number."""

    def read(self, path: Path, progress: Callable[[int], None] = lambda characters: None) -> None:
        loose: dict[str, list[LogEntry]] = {}
        has_damage = False
        for entry in read_entries(path):
            self.secrets.look_in(entry.text)
            if entry.damage:
                has_damage = True
                self.damaged.add(entry.damage, f"{path}:{entry.line}")
            elif _is_loose_message(entry.value):
                # Only the text is kept, since it takes far less memory than the value.
                lines = loose.setdefault(conversation_of(entry.value), [])
                lines.append(LogEntry(entry.line, entry.text))
            else:
                for place, value in _records(entry, path):
                    self._read_record(value, place)
            progress(len(entry.text))
        for name, lines in loose.items():
            texts = None if has_damage else pack([entry.text for entry in lines])
            part = _Part(f"{path}:{lines[0].line}", texts)
            self._loose.setdefault(name or str(path), []).append(part)

    def conversations(self) -> Iterator[LoggedConversation]:
        """Each conversation once, at its longest. Call this after the last file has been read."""
        for name in list(self._loose):
            self._read_parts(self._loose.pop(name))
        for trace_id in list(self._spans):
            places, spans = zip(*map(unpack, self._spans.pop(trace_id)), strict=True)
            found = list(transcripts_of(spans))
            for transcript in found:
                self._add(transcript, places[0])
            if not found:
                self.empty.add("spans with no attributes of a model's request", places[0])
        for digest in self._beginnings:
            if self._transcripts.pop(digest, None):
                self.repeats += 1
        tool_lists = [json.loads(text) for text in self._tool_lists]
        for packed in self._transcripts.values():
            place, events, tool_list = unpack(packed)
            if self._failures:
                self._mark_failures(events)
            yield LoggedConversation(place, events, tool_lists[tool_list])

    def tool_lists(self) -> Iterator[list[Any]]:
        """Every list of definitions that was found."""
        return map(json.loads, self._tool_lists)

    def _read_parts(self, parts: Sequence[_Part]) -> None:
        place, texts = parts[0]
        if any(part.texts != texts for part in parts):
            reason = (
                "several files have messages under one id. If they are one conversation, join the "
                "files in their order; if not, read each alone"
            )
            self._add(Transcript([Unread(reason)]), place)
        elif texts is None:
            reason = "a damaged line may have been one of the messages"
            self._add(Transcript([Unread(reason)]), place)
        else:
            self._read_record([json.loads(text) for text in unpack(texts)], place)

    def _read_record(self, value: Any, place: str) -> None:
        try:
            found = list(read_record(value))
            for each in found:
                if isinstance(each, Span):
                    self._spans.setdefault(each.trace_id, []).append(pack((place, each)))
                else:
                    self._add(each, place)
        except RecursionError:
            self.damaged.add(f"it nests deeper than {MAX_DEPTH} levels", place)
        except ValueError:
            self.damaged.add("a number in it cannot be read", place)
        else:
            if not found:
                self.empty.add(keys_of(value) if isinstance(value, dict) else "no object", place)

    def _add(self, transcript: Transcript, place: str) -> None:
        events = self._with_what_came_before(transcript)
        steps = list(_digests(events))
        whole = steps[-1][0] if steps else 0
        if events and isinstance(events[0], Unread):  # nothing tells it from others of its kind
            whole = hash((place, len(self._transcripts)))
        self._beginnings.extend(digest for digest, _ in steps[:-1])
        self._failures.update(digest for digest, event in steps if _has_failed(event))
        if transcript.response_id:
            self._by_response_id[transcript.response_id] = whole
        if whole in self._transcripts:
            self.repeats += 1
            return
        tool_list = self._tool_lists.setdefault(json.dumps(transcript.tools), len(self._tool_lists))
        self._transcripts[whole] = pack((place, events, tool_list))

    def _with_what_came_before(self, transcript: Transcript) -> list[Event]:
        if transcript.previous_response_id is None:
            return transcript.events
        if (before := self._by_response_id.get(transcript.previous_response_id)) is None:
            return [Unread("the request goes on from a response that is not before it in the log")]
        _, events, _ = unpack(self._transcripts[before])
        return [*events, *transcript.events]

    def _mark_failures(self, events: list[Event]) -> None:
        """Only the trace of its own turn says that a call failed, and not those that repeat it."""
        for digest, event in _digests(events):
            if isinstance(event, ToolResult) and digest in self._failures:
                event.failed = True


def _digests(events: list[Event]) -> Iterator[tuple[int, Event]]:
    """A digest of each beginning of the events, with the event that it ends in.

    The system prompt and the agent's own words are no part of it. Neither becomes part of a
    scenario, and either may be sent again in another form.
    """
    digest = 0
    for event, following in zip(events, [*events[1:], None], strict=False):
        key: object
        if isinstance(event, LoggedCall):
            key = ("call", event.id, event.tool, _in_key_order(event.arguments))
        elif isinstance(event, ToolResult):
            key = ("result", event.id, str(event.value))
        elif isinstance(event, Unread):
            key = ("unread", event.reason)
        elif event.role == "user":
            key = ("user", event.text)
        elif event.role == "assistant" and _ends_the_turn(following):
            key = "reply"
        else:
            continue
        digest = hash((digest, key))
        yield digest, event


def _ends_the_turn(following: Event | None) -> bool:
    return following is None or (
        isinstance(following, LoggedText) and following.role != "assistant"
    )


def _has_failed(event: Event) -> bool:
    return isinstance(event, ToolResult) and event.failed


def _records(entry: LogEntry, path: Path) -> Iterator[tuple[str, Any]]:
    """The entry's value or, if that is a list of records or conversations, each with its place."""
    if holds_messages(entry.value) and all(map(conversation_of, entry.value)):
        conversations: dict[str, list[Any]] = {}
        for message in entry.value:
            conversations.setdefault(conversation_of(message), []).append(message)
        for messages in conversations.values():
            yield f"{path}:{entry.line}", messages
    elif isinstance(entry.value, list) and entry.value and not holds_messages(entry.value):
        for number, record in enumerate(entry.value, 1):
            yield f"{path}:{entry.line} (record {number})", record
    else:
        yield f"{path}:{entry.line}", entry.value


def _is_loose_message(value: Any) -> bool:
    """Whether a line is one message, or one item of the Responses API, and not a whole record."""
    if not isinstance(value, dict):
        return False
    is_item = str(value.get("type")).endswith(("_call", "_call_output", "reasoning"))
    return (is_item or is_message(value)) and not any(map(holds_messages, value.values()))


def pack(value: object) -> bytes:
    """For what has to wait in memory. The bytes never leave this process."""
    # With the usual memLevel, setting up takes longer than compressing a short conversation.
    compressor = zlib.compressobj(level=1, memLevel=4)
    return compressor.compress(pickle.dumps(value)) + compressor.flush()


def unpack(packed: bytes) -> Any:
    return pickle.loads(zlib.decompress(packed))
