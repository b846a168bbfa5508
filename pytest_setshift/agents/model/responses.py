"""OpenAI's Responses API, without state on the server."""

from collections.abc import Sequence

from pytest_setshift.agents.model.faults import Fault
from pytest_setshift.agents.model.wire import Json, Reply, ToolCall, UniqueId, Wire, tokens
from pytest_setshift.core.environment import Tool
from pytest_setshift.core.records import Usage


class Responses(Wire):
    path = "/responses"
    history_field = "input"

    def settings(self) -> Json:
        effort = self.options.reasoning
        return {
            "store": False,
            "max_output_tokens": self.options.max_tokens,
            "reasoning": effort and {"effort": effort},
        }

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
        )

    def reply(self, data: Json, unique_id: UniqueId) -> Reply:
        status = data.get("status")
        if status in ("failed", "cancelled"):
            raise Fault("transient", f"the reply's status is {status!r}")
        finished = status != "incomplete"
        texts, calls, items = [], [], []
        for item in data["output"]:
            if item["type"] == "message":
                parts = item.get("content") or ()
                text = "".join(part.get("text") or part.get("refusal") or "" for part in parts)
                if not text.strip():
                    continue
                texts.append(text)
            elif item["type"] == "function_call":
                calls.append(_read_call(item, unique_id, finished=finished))
            items.append(item)
        # Reasoning is refused on replay without the item that it led to.
        while items and items[-1]["type"] == "reasoning":
            items.pop()
        return Reply("\n".join(texts), calls, items, finished)


def _read_call(item: Json, unique_id: UniqueId, *, finished: bool) -> ToolCall:
    """Read a call, and repair it in place for the history."""
    sent = item.get("arguments")
    call = ToolCall.read(unique_id(item.get("call_id")), item.get("name"), sent, finished=finished)
    item.update(call_id=call.id, name=call.replayed_name, arguments=call.replayed_text(sent))
    return call
