"""Keeps keys out of everything that is stored or printed."""

import json
import os
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from pytest_setshift.core.seeds import digest

MASK = "[redacted]"

_SECRET_NAME = re.compile(r"(key|token|secret|password|authorization|auth|cookie|sig)$", re.I)
_SURE_NAME = re.compile(r"(api.?key|secret|password|authorization)$", re.I)
# Shorter values, such as "test" or "postgres", are also ordinary words.
_SHORTEST_KEY = 8
_SHORTEST_GUESS = 12

# Process-wide, as the environment is. Replaced whole, so that threads can read it unlocked.
_known: tuple[str, ...] = ()


def protect(secret: str) -> None:
    """Have `redact` mask this value from now on."""
    global _known
    secret = secret.strip()
    if len(secret) >= _SHORTEST_KEY:
        spellings = {secret, json.dumps(secret)[1:-1]}
        _known = tuple(sorted({*_known, *spellings}, key=len, reverse=True))


def protect_environment() -> None:
    """Protect the values of environment variables that are named like secrets."""
    for name, value in os.environ.items():
        if name.endswith("API_KEY") or (
            _SECRET_NAME.search(name) and len(value) >= _SHORTEST_GUESS
        ):
            protect(value)


def protect_url(url: str) -> None:
    """Protect the password and any key in the query of a URL."""
    parts = urlsplit(url)
    credential = parts.password or parts.username or ""
    protect(credential)
    protect(unquote(credential))
    mask(dict(parse_qsl(parts.query)))


def mask(data: Any, name: str = "") -> Any:
    """A copy of JSON data without the values that are named like secrets, which it protects."""
    if isinstance(data, Mapping):
        return {key: mask(value, str(key)) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [mask(value, name) for value in data]
    if not isinstance(data, str):
        return data
    # A short value of `prompt_key`, say, is a setting that tells two studies apart.
    if _SURE_NAME.search(name) or (_SECRET_NAME.search(name) and len(data) >= _SHORTEST_KEY):
        protect(data)
        protect(data.rpartition(" ")[2])  # the key in "Bearer KEY"
        return MASK
    return redact(data)


def conceal(text: str) -> str:
    """Like `redact`, but a process that knows the same secrets can `reveal` them again."""
    for secret in _known:
        text = text.replace(secret, _stand_in(secret))
    return text


def reveal(text: str) -> str:
    for secret in _known:
        text = text.replace(_stand_in(secret), secret)
    return text


def _stand_in(secret: str) -> str:
    return f"[redacted {digest(secret)[:5]}]"


def redact(text: str) -> str:
    for secret in _known:
        text = text.replace(secret, MASK)
    return text
