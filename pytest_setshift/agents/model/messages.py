"""Anthropic's Messages API."""

from collections.abc import Sequence
from typing import ClassVar

from pytest_setshift.agents.model.claude import API_VERSION, claude_settings
from pytest_setshift.agents.model.wire import (
    CallReader,
    Json,
    Reply,
    ToolCall,
    Wire,
    dig,
    joined,
    tokens,
)
from pytest_setshift.core.environment import Tool
from pytest_setshift.core.records import Usage

_THINKING_BLOCKS = ("thinking", "redacted_thinking")
_BINDING_BETA = "thinking-binding-controls-2026-08-01"


class Messages(Wire):
    """The format in which a message is a list of blocks, and thinking is signed."""

    path = "/messages"
    headers: ClassVar = {"anthropic-version": API_VERSION}
    required_choice: ClassVar = {"type": "any"}

    def settings(self) -> Json:
        return claude_settings(self.model, self.options) | {"cache_control": self.cache_control()}

    def structured_output(self, schema: Json) -> Json:
        return {"output_config": {"format": {"type": "json_schema", "schema": schema}}}

    def dropping_stale_reasoning(self) -> tuple[Json, dict[str, str]] | None:
        # Only adaptive thinking takes this setting. It is the default of all models that need it.
        chosen = dig(self.options.extra_body, "thinking", "type")
        if (chosen or dig(self.settings(), "thinking", "type")) not in (None, "adaptive"):
            return None
        thinking = {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}
        return {"thinking": thinking}, {"anthropic-beta": _BINDING_BETA}

    def without_reasoning(self, item: Json) -> Json:
        if not isinstance(item["content"], list):
            return item
        blocks = [block for block in item["content"] if block["type"] not in _THINKING_BLOCKS]
        return item | {"content": blocks}

    def tool(self, tool: Tool) -> Json:
        return {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}

    def system(self, text: str) -> tuple[Json, list[Json]]:
        return {"system": text}, []

    def results(self, results: Sequence[tuple[ToolCall, str]]) -> list[Json]:
        # Without is_error, which would tell this provider's models more than the others.
        blocks = [
            {"type": "tool_result", "tool_use_id": call.id, "content": text}
            for call, text in results
        ]
        return [{"role": "user", "content": blocks}]

    def usage(self, data: Json) -> Usage:
        fresh = tokens(data, "usage", "input_tokens")
        written = tokens(data, "usage", "cache_creation_input_tokens")
        cached = tokens(data, "usage", "cache_read_input_tokens")
        received = tokens(data, "usage", "output_tokens")
        return Usage(1, fresh + written + cached, received, cached, cache_write_tokens=written)

    def finish_reason(self, data: Json) -> str:
        return joined(data.get("stop_reason"))

    def refusal(self, data: Json) -> str:
        if data.get("stop_reason") != "refusal":
            return ""
        details = data.get("stop_details")
        return joined(dig(details, "category"), dig(details, "explanation"))

    def reply(self, data: Json, reader: CallReader) -> Reply:
        blocks = [block for block in data["content"] if not _is_blank(block)]
        text = "\n".join(block["text"] for block in blocks if block["type"] == "text")
        calls = [_read_call(block, reader) for block in blocks if block["type"] == "tool_use"]
        # A message that ends in thinking is refused on replay.
        while blocks and blocks[-1]["type"] in _THINKING_BLOCKS:
            blocks.pop()
        items = [{"role": "assistant", "content": blocks}] if blocks else []
        return Reply(text, calls, items, reader.stop)


def _is_blank(block: Json) -> bool:
    return block["type"] == "text" and not block["text"].strip()


def _read_call(block: Json, reader: CallReader) -> ToolCall:
    """Read a call, and repair it in place for the history."""
    call = reader.read(block.get("id"), block.get("name"), block.get("input"))
    block.update(id=call.id, name=call.replayed_name, input=call.replayed_arguments)
    return call
