"""Sorts providers' errors into the kinds that call for different action.

A status says too little: a 429 may be a pause or an empty account, and a 200 may hold an error.
So the words of the body are read first, and the status decides only what they leave open.
"""

import json
import re
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any, Literal

import httpx

from pytest_setshift.agents.model.wire import dig
from pytest_setshift.core.text import one_line

FaultKind = Literal[
    "unreachable",
    "timeout",
    "unreadable",
    "transient",
    "silence",
    "unknown ending",
    "rate limit",
    "key",
    "quota",
    "overflow",
    "refusal",
    "unreadable call",
    "stale reasoning",
    "setup",
]

# Narrow on purpose: Gemini words a per-minute limit as an exceeded quota too.
_QUOTA = re.compile(
    r"insufficient_quota|credit_balance_exhausted|_(spend|usage)_limit_(exceeded|reached)"
    r"|billing_hard_limit_reached|usage_limit_reached|billing_error|credit balance is too low"
    r'|api usage limits|"quotaid": "[^"]*perday|limit: 0\b(?!\.\d)'
)
_OVERFLOW = re.compile(
    r"context_length_exceeded|exceed_context_size_error|maximum context length"
    r"|exceeded max context length|prompt is too long|input token count"
    r"|no user query found in messages"
)
_FILTERED = re.compile(
    r"content_filter|content_policy_violation|bio_policy|misalignment_policy_violation"
    r'|invalid_prompt|"flagged_input"'
)
# Groq, Ollama and llama.cpp answer with an error when the model writes a call that is not valid.
_UNREADABLE_CALL = re.compile(
    r"tool_use_failed|output_parse_failed|malformed_function_call|error parsing tool call"
    r"|failed to parse input at pos"
)
_STALE_REASONING = "bound to a different conversation"
_BAD_KEY = re.compile(r"api_key_invalid|api key not valid|pass a valid api key")  # Gemini's 400
_RETRY_DELAY = re.compile(r'"retrydelay": "([\d.]+)s"')

# For errors inside a 200 that name no status of their own.
_STATUS_OF = {
    "rate_limit_exceeded": 429,
    "rate_limit_error": 429,
    "authentication_error": 401,
    "invalid_request_error": 400,
}


class RequestFailure(Exception):
    """A request that got no usable answer. `wait` is the server's hint, in seconds."""

    def __init__(self, kind: FaultKind, message: str, wait: float | None = None) -> None:
        super().__init__(one_line(message, 500))
        self.kind = kind
        self.wait = wait
        self.attempts = 1
        self.generated = ""
        """What the model wrote, if the error is about that and quotes it."""


def fault_in(body: Any, status: int = 200, headers: httpx.Headers | None = None) -> RequestFailure:
    """The fault in an error's body, which is JSON data or else its text."""
    headers = headers or httpx.Headers()
    if isinstance(body, list) and body:  # Gemini
        body = body[0]
    error = dig(body, "error") or body
    said = json.dumps(error).lower()
    wait = _wait(headers, said)
    where = "an error inside HTTP 200" if status == 200 else f"HTTP {status}"
    if status == 200:
        status = _inner_status(error)
    # OpenRouter keeps the upstream provider's own words in the metadata.
    words = [dig(error, "message") or error, dig(error, "metadata", "raw"), headers.get("location")]
    message = ": ".join([where, *(str(each) for each in words if each)])
    fault = RequestFailure(_kind(status, said, wait, headers.get("x-should-retry")), message, wait)
    fault.generated = str(dig(error, "failed_generation") or "")
    return fault


def _inner_status(error: Any) -> int:
    code = str(dig(error, "code"))
    if re.fullmatch(r"[45][0-9][0-9]", code):
        return int(code)
    return _STATUS_OF.get(code) or _STATUS_OF.get(str(dig(error, "type")), 500)


def _kind(status: int, said: str, wait: float | None, should_retry: str | None) -> FaultKind:
    # This comes first because the error quotes the model, which may have written anything.
    if _UNREADABLE_CALL.search(said):
        return "unreadable call"
    if _QUOTA.search(said) or (status == 402 and wait is None):
        return "quota"
    if status != 429 and _OVERFLOW.search(said):
        return "overflow"
    if status == 401 or _BAD_KEY.search(said):
        return "key"
    if _STALE_REASONING in said:
        return "stale reasoning"
    if _FILTERED.search(said) and "content_filter_error" not in said:  # Azure's filter is down
        return "refusal"
    if should_retry == "false":
        return "setup"
    if status in (402, 429):
        return "rate limit"
    if should_retry == "true" or status in (408, 409) or status >= 500:
        return "transient"
    return "setup"


def _wait(headers: httpx.Headers, said: str) -> float | None:
    with suppress(KeyError, ValueError):
        return float(headers["retry-after-ms"]) / 1000
    with suppress(KeyError, ValueError):
        return float(headers["retry-after"])
    with suppress(KeyError, ValueError, OverflowError):
        return parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time()
    with suppress(IndexError, ValueError):
        return float(_RETRY_DELAY.findall(said)[0])
    return None
