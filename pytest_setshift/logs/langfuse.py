"""Reads a Langfuse trace, whose spans are called observations."""

from collections.abc import Iterator
from typing import Any

from pytest_setshift.logs.messages import (
    Event,
    LoggedText,
    Transcript,
    decoded,
    holds_messages,
    keys_of,
    read_messages,
    reply_in,
)
from pytest_setshift.logs.traces import Span, ToolRun


def is_trace(record: dict[str, Any]) -> bool:
    observations = record.get("observations")
    if not isinstance(observations, list):
        return False
    return "htmlPath" in record or any(map(is_observation, observations))


def read_trace(record: dict[str, Any]) -> Iterator[Span]:
    """The trace's own input and output are passed over, since they lack the calls."""
    for observation in record["observations"]:
        if is_observation(observation):
            yield from read_observation(observation)
        else:
            lacks = "the trace has only the ids of its observations. Fetch each trace by its id"
            yield Span(str(record.get("id")), str(observation), None, "", lacks=lacks)


def is_observation(record: Any) -> bool:
    return isinstance(record, dict) and record.keys() >= {"id", "traceId", "type", "startTime"}


def read_observation(record: dict[str, Any]) -> Iterator[Span]:
    parent = record.get("parentObservationId")
    span = Span(str(record["traceId"]), str(record["id"]), str(parent), str(record["startTime"]))
    given, output = decoded(record.get("input")), record.get("output")
    if record["type"] == "TOOL":
        error = str(record.get("statusMessage") or "") if record.get("level") == "ERROR" else None
        span.kind, span.run = "tool", ToolRun(_tool_name(record), None, given, output, error)
    elif record["type"] == "GENERATION":
        span.kind = "model"
        span.transcript = _transcript(given, decoded(output))
        span.lacks = None if span.transcript else _what_it_lacks(given)
    yield span


def _tool_name(record: dict[str, Any]) -> str:
    """A span that came over OpenTelemetry keeps its attributes, and its name may say more."""
    metadata = decoded(record.get("metadata"))
    attributes = metadata.get("attributes") if isinstance(metadata, dict) else None
    names = attributes if isinstance(attributes, dict) else {}
    return str(names.get("gen_ai.tool.name") or names.get("tool.name") or record.get("name"))


def _transcript(given: Any, output: Any) -> Transcript | None:
    request = given if isinstance(given, dict) else {"messages": given}
    messages: Any = next(filter(holds_messages, request.values()), None)
    if messages is None:
        return None
    # Langfuse's LangChain handler lists the tools' definitions as if they were messages.
    tools = [message["content"] for message in messages if _is_definition(message)]
    for holder in (request, output):
        if isinstance(holder, dict) and isinstance(holder.get("tools"), list):
            tools += holder["tools"]
    events = read_messages([message for message in messages if not _is_definition(message)])
    instructions = output.get("instructions") if isinstance(output, dict) else None
    if isinstance(instructions, str):
        events.insert(0, LoggedText("system", instructions))
    return Transcript(events + _reply(output), tools)


def _is_definition(message: Any) -> bool:
    if not isinstance(message, dict) or message.get("role") != "tool" or "tool_call_id" in message:
        return False
    content = message.get("content")
    return isinstance(content, dict) and bool(content.keys() & {"function", "input_schema"})


def _reply(output: Any) -> list[Event]:
    if holds_messages(output):
        return read_messages(output)
    if isinstance(output, str):
        return [LoggedText("assistant", output)]
    if isinstance(output, dict) and "message" in output:  # one choice of a chat completion
        output = output["message"]
    # An output of another shape may hold calls. Without it, the turn counts as not yet over.
    return read_messages(reply_in(output) or [])


def _what_it_lacks(given: Any) -> str:
    if given is None:
        return "the generations' input was not recorded"
    found = f". It has {keys_of(given)}" if isinstance(given, dict) else ""
    return f"the generations' input holds no list of objects with a role and content{found}"
