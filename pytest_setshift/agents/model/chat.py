"""Chat completions, and the providers that speak a dialect of it."""

import math
from collections.abc import Sequence
from dataclasses import replace

from pytest_setshift.agents.model.faults import Fault, fault_in
from pytest_setshift.agents.model.wire import Json, Reply, ToolCall, UniqueId, Wire, dig, tokens
from pytest_setshift.core.environment import Tool
from pytest_setshift.core.records import Usage

_FAILED = ("error", "insufficient_system_resource", "aborted")
_CUT_OFF = ("length", "content_filter")


class Chat(Wire):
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
        sent = tokens(data, "usage", "prompt_tokens")
        # Gemini counts thinking in the total alone.
        rest = tokens(data, "usage", "total_tokens") - sent
        cached = (
            tokens(data, "usage", "prompt_tokens_details", "cached_tokens")
            or tokens(data, "usage", "prompt_cache_hit_tokens")  # DeepSeek
            or tokens(data, "timings", "cache_n")  # llama.cpp
        )
        received = max(rest, tokens(data, "usage", "completion_tokens"))
        return Usage(1, sent, received, min(cached, sent))

    def reply(self, data: Json, unique_id: UniqueId) -> Reply:
        choice = data["choices"][0]
        finish = choice.get("finish_reason")
        if choice.get("error"):
            raise fault_in(choice)
        if finish in _FAILED:
            raise Fault("transient", f"the reply ended with {finish!r}")
        message, finished = choice.get("message") or {}, finish not in _CUT_OFF
        calls = [
            _read_call(item, unique_id, finished=finished)
            for item in message.get("tool_calls") or ()
        ]
        text = message.get("content") or message.get("refusal") or ""
        if isinstance(text, list):
            text = "".join(part.get("text", "") for part in text)
        if not calls:
            message.pop("tool_calls", None)  # an empty list is refused on replay
            message["content"] = message.get("content") or text
        items = [{"role": "assistant"} | message] if text.strip() or calls else []
        return Reply(text, calls, items, finished)


def _read_call(item: Json, unique_id: UniqueId, *, finished: bool) -> ToolCall:
    """Read a call, and repair it in place for the history."""
    function = item["function"]
    sent = function.get("arguments")
    call = ToolCall.read(unique_id(item.get("id")), function.get("name"), sent, finished=finished)
    item.update(id=call.id, type="function")
    function.update(name=call.replayed_name, arguments=call.replayed_text(sent))
    return call


class DeepSeek(Chat):
    def settings(self) -> Json:
        if self.options.reasoning == "none":
            return {"max_tokens": self.options.max_tokens, "thinking": {"type": "disabled"}}
        return super().settings()


class OpenRouter(Chat):
    def settings(self) -> Json:
        reasoning = self.options.reasoning
        control = "max_tokens" if isinstance(reasoning, int) else "effort"
        return {
            "max_tokens": self.options.max_tokens,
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
