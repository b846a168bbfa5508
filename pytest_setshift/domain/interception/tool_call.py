"""Turns a request into a call of a simulated tool, and the call's record into a response."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qs, urlsplit

from pytest_setshift.core.arguments import Arguments, read_arguments
from pytest_setshift.core.records import HttpResponse
from pytest_setshift.core.seeds import digest
from pytest_setshift.core.text import one_line
from pytest_setshift.core.turn import TurnControl
from pytest_setshift.domain.environment import HttpArguments
from pytest_setshift.domain.schemas import Shape
from pytest_setshift.domain.sections import DomainTool

_FORM = "application/x-www-form-urlencoded"
_TOO_LATE = HttpResponse(429, {"error": "This turn is over. The call was not run; make no more."})


@dataclass(frozen=True)
class Reply:
    """A response, as a client library takes it."""

    status: int
    headers: dict[str, str]
    body: bytes


@dataclass(frozen=True)
class ToolCall:
    """A request that was made to a tool's address, in a running turn."""

    control: TurnControl
    tool: DomainTool
    url: str
    in_path: dict[str, str]

    def run(self, headers: Mapping[str, str], body: bytes) -> Reply | None:
        """The response, or None for a timeout. The names of `headers` are in lower case."""
        content_type = headers.get("content-type", "").lower()
        read = read_arguments(self._arguments(content_type, body))
        arguments = HttpArguments(read.value, read.problem, headers, digest(self.url, body.hex()))
        call = self.control.call(self.tool.name, arguments)
        if call is None:
            return _reply(_TOO_LATE)
        assert call.response is not None, "a DomainEnvironment records the response to a request"
        return _reply(call.response)

    def _arguments(self, content_type: str, body: bytes) -> dict[str, Any] | Arguments:
        """Only what the tool declares, since the rest is where API keys are."""
        shape = Shape.of(self.tool.parameters or {})
        texts = parse_qs(urlsplit(self.url).query, keep_blank_values=True)
        data: Any = None
        if content_type.startswith(_FORM):
            texts |= parse_qs(body.decode(errors="replace"), keep_blank_values=True)
        elif body:
            try:
                data = json.loads(body)
            except (ValueError, RecursionError):
                if "json" in content_type:
                    return Arguments.unusable("", "the body is not valid JSON")
        fields = shape.properties
        sent = {key: _typed(texts[key], fields[key]) for key in texts if key in fields}
        if isinstance(data, dict):
            sent |= {key: _declared(data[key], fields[key]) for key in data if key in fields}
        for key, text in self.in_path.items():
            sent[key] = _typed([text], fields[key]) if key in fields else text
        lacking = [key for key in shape.root.get("required", []) if key not in sent]
        dropped = [
            key for key in (*texts, *(data if isinstance(data, dict) else ())) if key not in sent
        ]
        if lacking and dropped:  # likely a slip in the domain, which the record would hide
            problem = f"{lacking[0]!r} is missing, and `parameters` has no {', '.join(dropped)}"
            return Arguments.unusable(json.dumps(sent), one_line(problem))
        return sent


def _typed(texts: list[str], shape: Shape) -> Any:
    """The value that a query, a form or a path spells. Text that does not fit stays text."""
    types, text = shape.types, texts[-1]
    if "array" in types and (len(texts) > 1 or "string" not in types):
        return [_typed([each], shape.items) for each in texts]
    if not types or "string" in types:
        return text
    if "boolean" in types and text.lower() in ("true", "false", "1", "0"):
        return text.lower() in ("true", "1")
    if "null" in types and not text:
        return None
    try:
        return _declared(json.loads(text), shape)
    except (ValueError, RecursionError):
        return text


def _declared(value: Any, shape: Shape, levels: int = 32) -> Any:
    """Data without the keys that its schema leaves out, wherever that lists any."""
    if levels and isinstance(value, list):
        items = shape.items
        return [_declared(item, items, levels - 1) for item in value]
    if levels and isinstance(value, dict) and (fields := shape.properties):
        return {k: _declared(v, fields[k], levels - 1) for k, v in value.items() if k in fields}
    return value


def _reply(response: HttpResponse) -> Reply | None:
    if response.status is None:
        return None
    is_text = response.body is None or isinstance(response.body, str)
    content = response.text.encode()
    headers = {
        "content-type": "text/plain; charset=utf-8" if is_text else "application/json",
        **{name.lower(): value for name, value in response.headers.items()},
        "content-length": str(len(content)),
    }
    return Reply(response.status, headers, content)
