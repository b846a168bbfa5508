"""Chat completions, and the providers that speak a dialect of it."""

import math
from collections.abc import Sequence
from dataclasses import replace

from pytest_setshift.agents.model.faults import RequestFailure, fault_in
from pytest_setshift.agents.model.wire import (
    CallReader,
    Completion,
    Json,
    Stop,
    ToolCall,
    WireFormat,
    dig,
    joined,
    tokens,
)
from pytest_setshift.core.environment import Tool
from pytest_setshift.core.errors import InputError
from pytest_setshift.core.records import Usage

_REASONING_FIELDS = ("reasoning", "reasoning_details", "thinking_blocks")


class Chat(WireFormat):
    """The format as most servers speak it."""

    path = "/chat/completions"

    def settings(self) -> Json:
        # Ollama and DeepSeek silently ignore the newer max_completion_tokens.
        return {"max_tokens": self.options.max_tokens, "reasoning_effort": self.options.reasoning}

    def tool(self, tool: Tool) -> Json:
        spec: Json = {
            "name": tool.name,
            "description": tool.description,
            "parameters": tool.parameters,
        }
        if tool.strict:
            spec["strict"] = True
        return {"type": "function", "function": spec}

    def results(self, results: Sequence[tuple[ToolCall, str]]) -> list[Json]:
        return [
            {"role": "tool", "tool_call_id": call.id, "content": text} for call, text in results
        ]

    def usage(self, data: Json) -> Usage:
        usage = data.get("usage")
        details = dig(usage, "prompt_tokens_details")
        sent = tokens(usage, "prompt_tokens")
        # Gemini counts thinking in the total alone.
        rest = tokens(usage, "total_tokens") - sent if sent else 0
        cached = (
            tokens(details, "cached_tokens")
            or tokens(usage, "prompt_cache_hit_tokens")  # DeepSeek
            or tokens(data, "timings", "cache_n")  # llama.cpp
        )
        received = max(rest, tokens(usage, "completion_tokens"))
        written = (
            tokens(details, "cache_write_tokens")
            or tokens(usage, "cache_creation_input_tokens")  # LiteLLM
        )
        return Usage(1, sent, received, min(cached, sent), cache_write_tokens=written)

    def without_reasoning(self, item: Json) -> Json:
        return {name: value for name, value in item.items() if name not in _REASONING_FIELDS}

    def finish_reason(self, data: Json) -> str:
        choice = data["choices"][0]
        return joined(choice.get("finish_reason"), choice.get("native_finish_reason"))

    def refusal(self, data: Json) -> str:
        message = dig(data["choices"][0], "message")
        content = dig(message, "content")
        parts = [message, *content] if isinstance(content, list) else [message]
        return joined(*(dig(part, "refusal") for part in parts))

    def completion(self, data: Json, reader: CallReader) -> Completion:
        choice = data["choices"][0]
        if choice.get("error") and reader.stop is not Stop.MALFORMED:
            raise fault_in(choice)
        message = choice.get("message") or {}
        if not message and reader.stop is Stop.FINISHED:
            raise RequestFailure("transient", "the reply has no message")
        calls = [_read_call(item, reader) for item in message.get("tool_calls") or ()]
        text = _read_content(message)
        if not calls:
            message.pop("tool_calls", None)  # an empty list is refused on replay
        items = [message | {"role": "assistant"}] if text.strip() or calls else []
        return Completion(text, calls, items, reader.stop)


def _read_content(message: Json) -> str:
    """Read a message's text, and remove in place the blank text that is refused on replay."""
    content = message.get("content")
    if isinstance(content, list):
        parts = [part for part in content if "text" not in part or part["text"].strip()]
        message["content"] = parts or None
        return "".join(part.get("text", "") for part in content)
    if content is not None and not content.strip():
        message["content"] = None
    return content or ""


def _read_call(item: Json, reader: CallReader) -> ToolCall:
    """Read a call, and repair it in place for the history."""
    function = item["function"]
    sent = function.get("arguments")
    call = reader.read(item.get("id"), function.get("name"), sent)
    item.update(id=call.id, type="function")
    function.update(name=call.replayed_name, arguments=call.replayed_text(sent))
    return call


class DeepSeek(Chat):
    """DeepSeek, which reasons by default and wants its reasoning back."""

    def assistant(self, text: str) -> Json:
        return super().assistant(text) | {"reasoning_content": ""}

    def settings(self) -> Json:
        if self.options.reasoning == "none":
            return {"max_tokens": self.options.max_tokens, "thinking": {"type": "disabled"}}
        return super().settings()

    def structured_output(self, schema: Json) -> Json:
        return {"response_format": {"type": "json_object"}}  # DeepSeek refuses a schema.


class OpenRouter(Chat):
    """OpenRouter, which has one form of reasoning option for all models, and reports cost."""

    def settings(self) -> Json:
        reasoning = self.options.reasoning
        cap = self.options.max_tokens
        if isinstance(reasoning, int) and cap and cap <= reasoning:
            raise InputError(
                f"max_tokens={cap} leaves no room for an answer after {reasoning} tokens of "
                "reasoning. Raise it, or leave it out."
            )
        control = "max_tokens" if isinstance(reasoning, int) else "effort"
        return {
            "max_tokens": cap,
            "reasoning": reasoning and {control: reasoning},
            # Compression cuts the middle out of a long history, and the test is about history.
            "plugins": [{"id": "context-compression", "enabled": False}],
            "cache_control": self.cache_control() if "anthropic/" in self.model else None,
        }

    def usage(self, data: Json) -> Usage:
        parts = [dig(data, "usage", "cost")]
        if dig(data, "usage", "is_byok"):  # then `cost` is only OpenRouter's fee
            parts.append(dig(data, "usage", "cost_details", "upstream_inference_cost"))
        known = all(isinstance(part, int | float) and 0 <= part < math.inf for part in parts)
        return replace(super().usage(data), cost=sum(parts) if known else None)
