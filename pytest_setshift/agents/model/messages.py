"""Anthropic's Messages API."""

import re
from collections.abc import Sequence
from typing import ClassVar

from pytest_setshift.agents.model.wire import (
    CallReader,
    Completion,
    Json,
    ToolCall,
    WireFormat,
    dig,
    joined,
    tokens,
)
from pytest_setshift.core.environment import Tool
from pytest_setshift.core.errors import InputError
from pytest_setshift.core.records import Usage

_API_VERSION = "2026-10-21"
"""The version that we ask for. It is also the first that refuses all sampling options."""
_SAMPLING = ("temperature", "top_p", "top_k")

# The API requires a cap, and thinking counts against it.
_DEFAULT_CAP = 16_000
_ROOM_TO_ANSWER = 8_000

# Up to 4.5, Claude has no adaptive thinking, so an effort is sent as a number of tokens.
_TAKES_ONLY_BUDGETS = re.compile(r"claude-([a-z]+-)?([23]|4(?![-.][6-9](?!\d)))(?!\d)", re.I)
_BUDGET_OF_EFFORT = {"low": 2_000, "medium": 8_000, "high": 16_000, "xhigh": 24_000, "max": 32_000}
# This model spells its least thinking in a way of its own.
_THINKS_BETWEEN_TOOLS = re.compile(r"claude-sonnet-5[-.]5(?!\d)", re.I)

_THINKING_BLOCKS = ("thinking", "redacted_thinking")
_BINDING_BETA = "thinking-binding-controls-2026-08-01"


class Messages(WireFormat):
    """The format in which a message is a list of blocks, and thinking is signed."""

    path = "/messages"
    headers: ClassVar = {"anthropic-version": _API_VERSION}
    required_choice: ClassVar = {"type": "any"}
    may_refuse_strict_tools = True

    def settings(self) -> Json:
        self._check_sampling()
        thinking = self._thinking()
        budget = dig(thinking, "thinking", "budget_tokens") or 0
        cap = self.options.max_tokens or max(_DEFAULT_CAP, budget + _ROOM_TO_ANSWER)
        if cap <= budget:
            raise InputError(
                f"max_tokens={cap} leaves no room for an answer after {budget} tokens of "
                "reasoning. Raise it, or leave it out."
            )
        return {"max_tokens": cap, **thinking, "cache_control": self.cache_control()}

    def _thinking(self) -> Json:
        reasoning = self.options.reasoning
        if reasoning is None:
            return {}
        if reasoning == "none":
            least = "between_tools" if _THINKS_BETWEEN_TOOLS.search(self.model) else "disabled"
            return {"thinking": {"type": least}}
        if isinstance(reasoning, str) and _TAKES_ONLY_BUDGETS.search(self.model):
            reasoning = _BUDGET_OF_EFFORT.get(reasoning, reasoning)
        if isinstance(reasoning, int):
            return {"thinking": {"type": "enabled", "budget_tokens": reasoning}}
        return {"thinking": {"type": "adaptive"}, "output_config": {"effort": reasoning}}

    def _check_sampling(self) -> None:
        """The version is our choice, so the API's own error could not tell the user the way out."""
        options = self.options
        sent = {"temperature": options.temperature, "top_p": options.top_p} | options.extra_body
        given = [name for name in _SAMPLING if sent.get(name) is not None]
        headers = {name.lower(): value for name, value in options.extra_headers.items()}
        if given and headers.get("anthropic-version", _API_VERSION) >= _API_VERSION:
            raise InputError(
                f"Anthropic's current API refuses {' and '.join(given)}. Leave out all sampling "
                "options, or ask for the older API with the options auth_header=x-api-key and "
                'extra_headers={"anthropic-version": "2023-06-01"}.'
            )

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
        spec = {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
        return {**spec, "strict": True} if tool.strict else spec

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

    def completion(self, data: Json, reader: CallReader) -> Completion:
        blocks = [block for block in data["content"] if not _is_blank(block)]
        text = "\n".join(block["text"] for block in blocks if block["type"] == "text")
        calls = [_read_call(block, reader) for block in blocks if block["type"] == "tool_use"]
        # A message that ends in thinking is refused on replay.
        while blocks and blocks[-1]["type"] in _THINKING_BLOCKS:
            blocks.pop()
        items = [{"role": "assistant", "content": blocks}] if blocks else []
        return Completion(text, calls, items, reader.stop)


def _is_blank(block: Json) -> bool:
    return block["type"] == "text" and not block["text"].strip()


def _read_call(block: Json, reader: CallReader) -> ToolCall:
    """Read a call, and repair it in place for the history."""
    call = reader.read(block.get("id"), block.get("name"), block.get("input"))
    block.update(id=call.id, name=call.replayed_name, input=call.replayed_arguments)
    return call
