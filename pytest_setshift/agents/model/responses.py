"""OpenAI's Responses API, without state on the server."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

from pytest_setshift.agents.model.faults import RequestFailure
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
from pytest_setshift.core.records import Usage

# These refuse to be asked for their encrypted reasoning.
_NEVER_REASONS = re.compile(r"gpt-[34]|chatgpt-|gpt-5-chat")


class Responses(WireFormat):
    """The format in which history is a list of items, of which messages are one kind."""

    path = "/responses"
    history_field = "input"
    takes_cache_key = True
    # From GPT-5.6 on, writes cost extra. In this mode only marked blocks are written.
    no_cache_writes: ClassVar = {"prompt_cache_options": {"mode": "explicit"}}

    def settings(self) -> Json:
        effort = self.options.reasoning
        settings: Json = {
            "store": False,
            "max_output_tokens": self.options.max_tokens,
            "reasoning": effort and {"effort": effort},
        }
        if not _NEVER_REASONS.match(self.model):
            # The server stores nothing, so reasoning can be sent back only in this form.
            settings["include"] = ["reasoning.encrypted_content"]
        return settings

    def structured_output(self, schema: Json) -> Json:
        spec = {"type": "json_schema", "name": "answer", "schema": schema, "strict": True}
        return {"text": {"format": spec}}

    def tool(self, tool: Tool) -> Json:
        return {
            "type": "function",
            "name": tool.name,
            "description": tool.description,
            "parameters": tool.parameters,
            "strict": tool.strict,  # on by default, which would hide mistakes in arguments
        }

    def results(self, results: Sequence[tuple[ToolCall, str]]) -> list[Json]:
        return [
            {"type": "function_call_output", "call_id": call.id, "output": text}
            for call, text in results
        ]

    def usage(self, data: Json) -> Usage:
        return Usage(
            1,
            tokens(data, "usage", "input_tokens"),
            tokens(data, "usage", "output_tokens"),
            tokens(data, "usage", "input_tokens_details", "cached_tokens"),
            cache_write_tokens=tokens(data, "usage", "input_tokens_details", "cache_write_tokens"),
        )

    def finish_reason(self, data: Json) -> str:
        return joined(dig(data, "incomplete_details", "reason") or data.get("status"))

    def refusal(self, data: Json) -> str:
        messages = [item for item in data.get("output") or () if item["type"] == "message"]
        parts = [part for message in messages for part in message.get("content") or ()]
        return joined(*(part.get("refusal") for part in parts))

    def completion(self, data: Json, reader: CallReader) -> Completion:
        if not data["output"] and reader.stop is Stop.FINISHED:
            raise RequestFailure("silence", "the reply has no output")
        if not data["output"] and reader.stop is Stop.UNKNOWN:
            raise RequestFailure(
                "transient", f"the reply ended with {self.finish_reason(data)!r}, empty"
            )
        if data.get("status") == "incomplete":  # even for a reason that we do not know
            reader = replace(reader, stop=Stop.CUT_OFF)
        texts, calls, items = [], [], []
        for item in data["output"]:
            if item["type"] == "message":
                parts = item.get("content") or ()
                text = "".join(part.get("text") or "" for part in parts)
                if not text.strip():
                    continue
                texts.append(text)
            elif item["type"] == "function_call":
                calls.append(_read_call(item, reader))
            items.append(item)
        # Reasoning is refused on replay without the item that it led to.
        while items and items[-1]["type"] == "reasoning":
            items.pop()
        return Completion("\n".join(texts), calls, items, reader.stop)


def _read_call(item: Json, reader: CallReader) -> ToolCall:
    """Read a call, and repair it in place for the history."""
    sent = item.get("arguments")
    call = reader.read(item.get("call_id"), item.get("name"), sent)
    item.update(call_id=call.id, name=call.replayed_name, arguments=call.replayed_text(sent))
    return call
