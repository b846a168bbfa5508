"""Turns the result of an MCP call into a tool's answer, and an answer back into a result.

A result may say the same thing twice: as text, and as structured content. An answer has one value,
which is what a change alters and what a fake gives. So the value holds all that the result says,
and an altered result is built from the value alone. Nothing of the true one can then slip through.

Where the structured content only repeats the text, the value is the text's. Where it says more,
the value is `{"content": ..., "structuredContent": ...}`.

That holds for a domain with scenarios. One with `requests` has its users' changes and judges
written for a plainer value: the text alone, with its URI for a link.
"""

import json
from typing import Any

from pytest_setshift.core.text import encodable
from pytest_setshift.domain.real.tool import ToolAnswer, text_answer
from pytest_setshift.domain.schemas import argument_problem, make_validator, schema_problem

Message = dict[str, Any]
"""JSON data, as the protocol spells it."""

_STRUCTURED = "structuredContent"


def answer_of(result: Message, *, is_whole: bool = True) -> ToolAnswer:
    """The answer that a server's result amounts to. An image or a sound is only named."""
    texts = [_text_of_block(block, is_whole) for block in result["content"]]
    structured = result.get(_STRUCTURED)
    if not texts and structured is not None:
        texts = [text_of(structured)]
    answer = text_answer(texts, failed=result.get("isError", False))
    if structured is None or answer.outcome != "ok" or not is_whole:
        return answer
    if structured in _structured_forms(answer.value, answer.text, _only_key(structured)):
        return answer
    value = {"content": answer.value, _STRUCTURED: structured}
    return ToolAnswer("ok", value, encodable(f"{answer.text}\n{text_of(structured)}"))


def text_of(value: Any) -> str:
    """What a model is shown of a value that a fake or a change has made."""
    if _has_both_parts(value):
        return f"{text_of(value['content'])}\n{text_of(value[_STRUCTURED])}"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def result_of(
    value: Any, text: str, output_schema: Message | None, true_result: Message | None = None
) -> Message:
    """The result of a server that answers with `value`, which reads as `text`.

    It has structured content only if the value fits the output schema. Of `true_result`, only the
    shape is used.
    """
    if _has_both_parts(value):
        content = _blocks(value["content"], text_of(value["content"]))
        forms = [value[_STRUCTURED]]
        schema = output_schema or {"type": "object"}
    else:
        content = _blocks(value, text)
        schema = output_schema or _shape_of(true_result or {})
        forms = _structured_forms(value, text, _only_key(schema.get("properties")))
    for form in forms:
        if schema and _fits(form, schema):
            return {"content": content, _STRUCTURED: form, "isError": False}
    return {"content": content, "isError": False}


def text_result(text: str, *, is_error: bool) -> Message:
    return {"content": [{"type": "text", "text": text}], "isError": is_error}


def _text_of_block(block: Message, is_whole: bool) -> str:
    if is_whole and block["type"] == "resource_link":
        return text_of({key: block[key] for key in block if key not in ("_meta", "icons")})
    inner = block.get("resource", block)
    return str(inner.get("text", inner.get("uri", f"[{block['type']}]")))


def _blocks(value: Any, text: str) -> list[Message]:
    """A value as a result's content. The links in it become links again."""
    parts = value if isinstance(value, list) else [value]
    if not any(map(_is_link, parts)):
        return [{"type": "text", "text": text}]
    return [part if _is_link(part) else {"type": "text", "text": text_of(part)} for part in parts]


def _is_link(part: Any) -> bool:
    if not isinstance(part, dict) or part.get("type") != "resource_link":
        return False
    return all(part.get(key) and isinstance(part[key], str) for key in ("uri", "name"))


def _has_both_parts(value: Any) -> bool:
    return isinstance(value, dict) and set(value) == {"content", _STRUCTURED}


def _structured_forms(value: Any, text: str, key: str | None) -> list[Any]:
    """The structured contents that say just what a text says.

    Servers wrap what is no object under one key. They send a list as one text for each item, so
    a list of one item reads as that item.
    """
    if key is None:
        return [value, [value], text]
    return [value, {key: value}, {key: text}, {key: [value]}]


def _only_key(data: Any) -> str | None:
    return next(iter(data)) if isinstance(data, dict) and len(data) == 1 else None


def _shape_of(result: Message) -> Message:
    """A schema for a tool that sends structured content without declaring one, or else {}."""
    structured = result.get(_STRUCTURED)
    if structured is None:
        return {}
    key = _only_key(structured)
    if key is None or answer_of(result).value == structured:
        return {"type": "object"}
    return {"type": "object", "properties": {key: {}}, "required": [key]}


def _fits(data: Any, schema: Message) -> bool:
    # That check is meant for parameters, which are always an object. A result need not be one.
    if schema_problem(schema | {"type": "object"}):
        return isinstance(data, dict)
    return argument_problem(make_validator(schema), data) is None
