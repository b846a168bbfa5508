"""Reads a span with OpenTelemetry's GenAI attributes or OpenInference's, flat or as OTLP JSON."""

from collections.abc import Iterator
from typing import Any

from pytest_setshift.core.text import one_line
from pytest_setshift.logs.messages import (
    NO_CONTENT,
    Event,
    LoggedText,
    Transcript,
    Unread,
    decoded,
    read_messages,
)
from pytest_setshift.logs.traces import Span, ToolRun

Attributes = dict[str, Any]

_AGENT_OPERATIONS = ("invoke_agent", "create_agent", "invoke_workflow", "AGENT", "CHAIN")
_ERROR_CODES = ("2", "ERROR", "STATUS_CODE_ERROR")
# Words in the names of the attributes in which other conventions keep the messages.
_CONTENT_WORDS = ("prompt.", "llm_request", "messages")
# What OpenInference writes in place of content that it was told to hide.
_HIDDEN = "__REDACTED__"
_USUAL_ATTRIBUTE_LIMIT = 128
_DROPPED = "a span has dropped attributes past its limit. Raise OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT"
# smolagents retells its calls in these as prose. The tools' spans have them as data.
_RETOLD_ROLES = ("tool-call", "tool-response")


def is_span(record: dict[str, Any]) -> bool:
    return _field(record, "span_id", "spanId") is not None and (
        "attributes" in record or "startTimeUnixNano" in record
    )


def read_span(record: dict[str, Any]) -> Iterator[Span]:
    span = Span(
        trace_id=str(_field(record, "trace_id", "traceId")),
        id=str(_field(record, "span_id", "spanId")),
        parent_id=str(_field(record, "parent_span_id", "parentSpanId", "parent_id")),
        start=str(_field(record, "start_time", "startTimeUnixNano", "startTime")),
    )
    attributes = _attributes(record)
    operation = attributes.get("openinference.span.kind") or attributes.get("gen_ai.operation.name")
    if operation in ("execute_tool", "TOOL"):
        span.kind, span.run = "tool", _tool_run(record, attributes)
    else:
        span.kind = "other" if operation in _AGENT_OPERATIONS else "model"
        span.transcript = _genai_transcript(attributes) or _openinference_transcript(
            attributes, _has_dropped_attributes(record)
        )
        span.lacks = None if span.transcript else _what_it_lacks(attributes)
    yield span


def _field(record: dict[str, Any], *names: str) -> Any:
    """Exporters spell a span's fields in several ways, and some keep its ids in a `context`."""
    context = record.get("context")
    for name in names:
        if value := record.get(name) or (isinstance(context, dict) and context.get(name)):
            return value
    return None


def _attributes(record: dict[str, Any]) -> Attributes:
    """A span's attributes, with those of its events, where the messages may be recorded instead."""
    events = _field(record, "events", "span_events")
    attributes: Attributes = {}
    for holder in [*(events if isinstance(events, list) else []), record]:
        given = decoded(holder.get("attributes")) if isinstance(holder, dict) else None
        attributes |= given if isinstance(given, dict) else _from_otlp_pairs(given)
    return attributes


def _has_dropped_attributes(record: dict[str, Any]) -> bool:
    """Not every exporter counts them, so a span that is just full is taken to have dropped some."""
    if _field(record, "droppedAttributesCount", "dropped_attributes_count"):
        return True
    attributes = record.get("attributes")
    return isinstance(attributes, dict | list) and len(attributes) == _USUAL_ATTRIBUTE_LIMIT


def _from_otlp_pairs(pairs: Any) -> Attributes:
    listed = [pair for pair in _list(pairs) if isinstance(pair, dict)]
    return {str(pair.get("key")): _from_otlp_value(pair.get("value")) for pair in listed}


def _from_otlp_value(value: Any) -> Any:
    """OTLP wraps each value in an object that names its type, as in `{"intValue": "7"}`."""
    if not isinstance(value, dict) or len(value) != 1:
        return value or None
    ((kind, inner),) = value.items()
    values = inner.get("values") if isinstance(inner, dict) else None
    if kind == "arrayValue":
        return [_from_otlp_value(each) for each in _list(values)]
    if kind == "kvlistValue":
        return _from_otlp_pairs(values)
    return int(str(inner)) if kind == "intValue" else inner


def _list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _what_it_lacks(attributes: Attributes) -> str | None:
    if not any(name.startswith(("gen_ai.", "llm.", "openinference.")) for name in attributes):
        return None
    others = [name for name in attributes if any(word in name for word in _CONTENT_WORDS)]
    if not others:
        return NO_CONTENT
    return (
        f"the spans have the attribute {one_line(others[0], 60)}, which is not read. The messages "
        "must be in gen_ai.input.messages or in llm.input_messages, and their recording switched on"
    )


# The spans of tools.


def _tool_run(record: dict[str, Any], attributes: Attributes) -> ToolRun:
    call_id = _field(attributes, "gen_ai.tool.call.id", "tool.id", "tool_call.id")
    arguments = decoded(_field(attributes, "gen_ai.tool.call.arguments", "input.value"))
    if isinstance(arguments, dict) and "sanitize_inputs_outputs" in arguments:
        arguments = _smolagents_arguments(arguments, decoded(attributes.get("tool.parameters")))
    return ToolRun(
        tool=str(_field(attributes, "gen_ai.tool.name", "tool.name") or record.get("name")),
        call_id=None if call_id is None else str(call_id),
        arguments=arguments,
        result=attributes.get("gen_ai.tool.call.result", attributes.get("output.value")),
        error=_error(record, attributes),
    )


def _smolagents_arguments(given: dict[str, Any], parameters: Any) -> Any:
    """smolagents records Python's `args` and `kwargs`, and the parameters in their order."""
    args, kwargs = given.get("args"), given.get("kwargs")
    if not (isinstance(args, list) and isinstance(kwargs, dict) and isinstance(parameters, dict)):
        return None
    return dict(zip(parameters, args, strict=False)) | kwargs


def _error(record: dict[str, Any], attributes: Attributes) -> str | None:
    status = record.get("status")
    status = status if isinstance(status, dict) else record
    has_failed = str(_field(status, "code", "status_code")).upper() in _ERROR_CODES
    if not has_failed and not attributes.get("error.type"):
        return None
    message = _field(status, "message", "description", "status_message")
    return str(message or attributes.get("error.type") or "")


# OpenTelemetry GenAI: the messages are JSON, as a text or as structured data.


def _genai_transcript(attributes: Attributes) -> Transcript | None:
    if not attributes.get("gen_ai.input.messages"):
        return None
    events: list[Event] = []
    instructions = decoded(attributes.get("gen_ai.system_instructions"))
    if isinstance(instructions, list):
        events += read_messages([{"role": "system", "parts": instructions}])
    elif isinstance(instructions, str):
        events.append(LoggedText("system", instructions))
    for name in ("gen_ai.input.messages", "gen_ai.output.messages"):
        messages = decoded(attributes.get(name, []))
        if isinstance(messages, list):
            events += read_messages(messages)
        else:
            events.append(Unread(f"{name} is no list in JSON. It may have been cut to a length"))
    return Transcript(events, _list(decoded(attributes.get("gen_ai.tool.definitions"))))


# OpenInference: each field of each message is an attribute, such as
# `llm.input_messages.2.message.tool_calls.0.tool_call.function.name`.


def _openinference_transcript(attributes: Attributes, is_full: bool) -> Transcript | None:
    llm = _nested(attributes).get("llm")
    if not isinstance(llm, dict) or not llm.get("input_messages"):
        return None
    messages = [
        *_items(llm["input_messages"], "message"),
        *_items(llm.get("output_messages"), "message"),
    ]
    tools = [_definition(tool) for tool in _items(llm.get("tools"), "tool")]
    if any(message.get("content") == _HIDDEN for message in messages):
        return Transcript([Unread(NO_CONTENT)])
    if is_full:
        return Transcript([Unread(_DROPPED)])
    kept = [_as_chat(message) for message in messages if message.get("role") not in _RETOLD_ROLES]
    return Transcript(read_messages(kept), tools)


def _nested(attributes: Attributes) -> Attributes:
    """The attributes under `llm`, with a level of nesting for each dot in their names."""
    root: Attributes = {}
    for name, value in attributes.items():
        *path, last = name.split(".")
        if (path or [last])[0] != "llm":
            continue
        node = root
        for key in path:
            if not isinstance(node.get(key), dict):
                node[key] = {}
            node = node[key]
        node[last] = value
    return root


def _items(listed: Any, key: str) -> list[dict[str, Any]]:
    """What each item of a list has under `key`. Real spans leave gaps between the numbers."""
    if isinstance(listed, dict):
        listed = [listed[number] for number in sorted(listed, key=lambda number: number.zfill(9))]
    inner = [item.get(key) if isinstance(item, dict) else None for item in _list(listed)]
    return [each if isinstance(each, dict) else {} for each in inner]


def _definition(tool: dict[str, Any]) -> Any:
    """`json_schema` is the provider's whole definition, or only the schema of the arguments."""
    schema = decoded(tool.get("json_schema"))
    if isinstance(schema, dict) and schema.get("type") == "object":
        return {
            "name": tool.get("name"),
            "description": tool.get("description"),
            "parameters": schema,
        }
    return schema


def _as_chat(message: dict[str, Any]) -> dict[str, Any]:
    chat = message | {"tool_calls": _items(message.get("tool_calls"), "tool_call")}
    if blocks := _items(message.get("contents"), "message_content"):
        # A call that is among the contents is among the `tool_calls` too.
        others = [block for block in blocks if block.get("type") != "tool_use"]
        chat["content"] = [{"type": "text"} | block for block in others]
    if message.get("tool_call_id"):  # Anthropic's results come with the role `user`.
        chat["role"] = "tool"
    if name := message.get("function_call_name"):
        arguments = message.get("function_call_arguments_json")
        chat["function_call"] = {"name": name, "arguments": arguments}
    return chat
