"""Turns a request into a call of a simulated tool, and the call's record into a response."""

import json
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qs, urlsplit

from pytest_setshift.core.arguments import Arguments
from pytest_setshift.core.text import one_line
from pytest_setshift.core.turn import TurnControl
from pytest_setshift.domain.schemas import Shape
from pytest_setshift.domain.sections import DomainTool, Failure

_FORM = "application/x-www-form-urlencoded"


@dataclass(frozen=True)
class Reply:
    status: int
    headers: dict[str, str]
    body: bytes


@dataclass(frozen=True)
class ToolCall:
    control: TurnControl
    tool: DomainTool
    url: str
    in_path: dict[str, str]

    def run(self, content_type: str, body: bytes) -> Reply | None:
        """The response, or None for a timeout."""
        call = self.control.call(self.tool.name, self._arguments(content_type.lower(), body))
        if call is None:
            return _reply(429, {"error": "This turn is over. The call was not run; make no more."})
        if call.outcome == "ok":
            if isinstance(self.tool.success, list):
                return _reply(200, call.result["result"])
            return _reply(200, {key: call.result[key] for key in self.tool.success or {}})
        if call.outcome != "failed":
            return _reply(400, {"error": call.result["error"]})
        failure = self.tool.failure or Failure()
        return None if failure.timeout else _reply(failure.status, failure.body, failure.headers)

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


def _reply(status: int, body: Any, headers: dict[str, str] | None = None) -> Reply:
    if body is None or isinstance(body, str):
        content_type, content = "text/plain; charset=utf-8", (body or "").encode()
    else:
        content_type, content = "application/json", json.dumps(body).encode()
    own = {name.lower(): value for name, value in (headers or {}).items()}
    length = {"content-length": str(len(content))}
    return Reply(status, {"content-type": content_type} | own | length, content)
