"""Why a reply ended: by the model's doing, which is scored, or the provider's, which is not."""

import re
from enum import Enum, auto


class Stop(Enum):
    """The kinds of finish reason that call for different action."""

    FINISHED = auto()
    CUT_OFF = auto()
    MALFORMED = auto()
    """The model tried to call a tool, and the provider could not read the call."""
    REFUSED = auto()
    OVERFLOWED = auto()
    FAILED = auto()
    UNSTATED = auto()
    UNKNOWN = auto()


_CALLING = ("tool_calls", "tool_use", "function_call")
# The first kind that has one of a reason's words wins. A reason can have several: Gemini sends
# "function_call_filter: MALFORMED_FUNCTION_CALL", and OpenRouter adds its upstream's to its own.
_WORDS = {
    Stop.REFUSED: {
        *("refusal", "content_filter", "content_filtered", "guardrail_intervened", "sensitive"),
        *("safety", "recitation", "blocklist", "prohibited_content", "spii"),
        *("image_safety", "image_prohibited_content", "image_recitation"),
    },
    Stop.MALFORMED: {
        *("malformed_function_call", "unexpected_tool_call", "too_many_tool_calls"),
        *("malformed_tool_use", "schema_enforcement_failed"),
    },
    Stop.OVERFLOWED: {"model_context_window_exceeded", "model_length"},
    Stop.FAILED: {
        *("error", "failed", "network_error", "insufficient_system_resource"),
        *("abort", "aborted", "cancelled"),
    },
    Stop.CUT_OFF: {
        *("length", "max_tokens", "max_output_tokens", "reasoning_deadline_exceeded"),
        "incomplete",
    },
    Stop.FINISHED: {
        *("stop", "end_turn", "completed", "stop_sequence", "eos", "eos_token"),
        *_CALLING,
    },
}
_WORD = re.compile(r"\w+")


def stop_of(reason: str) -> Stop:
    """The kind of a finish reason, as any provider spells it."""
    words = _WORD.findall(reason.lower())
    if not words:
        return Stop.UNSTATED
    for stop, known in _WORDS.items():
        if not known.isdisjoint(words):
            return stop
    return Stop.UNKNOWN


def announces_a_call(reason: str) -> bool:
    return any(word in _CALLING for word in _WORD.findall(reason.lower()))
