"""Anthropic's Messages API."""

from collections.abc import Sequence
from typing import ClassVar

from pytest_setshift.agents.model.faults import Fault
from pytest_setshift.agents.model.wire import Json, Reply, ToolCall, UniqueId, Wire, tokens
from pytest_setshift.core.environment import Tool
from pytest_setshift.core.records import Usage

# The API requires a cap, and thinking counts against it.
_MAX_TOKENS = 16_000
_CUT_OFF = ("max_tokens", "refusal", "schema_enforcement_failed")


class Messages(Wire):
    path = "/messages"
    headers: ClassVar = {"anthropic-version": "2026-10-21"}
    required_choice: ClassVar = {"type": "any"}

    def settings(self) -> Json:
        settings: Json = {
            "max_tokens": self.options.max_tokens or _MAX_TOKENS,
            "cache_control": self.cache_control(),
        }
        match self.options.reasoning:
            case "none":
                settings["thinking"] = {"type": "disabled"}
            case int(budget):
                settings["thinking"] = {"type": "enabled", "budget_tokens": budget}
            case str(effort):
                settings |= {"thinking": {"type": "adaptive"}, "output_config": {"effort": effort}}
        return settings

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
        return Usage(1, fresh + written + cached, tokens(data, "usage", "output_tokens"), cached)

    def reply(self, data: Json, unique_id: UniqueId) -> Reply:
        stop = data.get("stop_reason")
        if stop == "model_context_window_exceeded":
            raise Fault("overflow", f"the reply ended with {stop!r}")
        finished = stop not in _CUT_OFF
        blocks = [b for b in data["content"] if b["type"] != "text" or b["text"].strip()]
        text = "\n".join(block["text"] for block in blocks if block["type"] == "text")
        calls = [
            _read_call(block, unique_id, finished=finished)
            for block in blocks
            if block["type"] == "tool_use"
        ]
        # A message that ends in thinking is refused on replay.
        while blocks and blocks[-1]["type"] in ("thinking", "redacted_thinking"):
            blocks.pop()
        items = [{"role": "assistant", "content": blocks}] if blocks else []
        return Reply(text, calls, items, finished)


def _read_call(block: Json, unique_id: UniqueId, *, finished: bool) -> ToolCall:
    """Read a call, and repair it in place for the history."""
    sent = block.get("input")
    call = ToolCall.read(unique_id(block.get("id")), block.get("name"), sent, finished=finished)
    block.update(id=call.id, name=call.replayed_name, input=call.replayed_arguments)
    return call
