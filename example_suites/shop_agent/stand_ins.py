"""Scripts in place of the agent's model and the judge. Neither is a language model."""

import re

from pydantic_ai import ModelResponse, TextPart, ToolCallPart, ToolReturnPart, UserPromptPart
from pydantic_ai.models.function import FunctionModel

_TRIES = 2


def _respond(messages, info):
    """Tries a failed call once more, and believes an answer unless it names another item."""
    parts = [part for message in messages for part in message.parts]
    asked_at = max(at for at, part in enumerate(parts) if isinstance(part, UserPromptPart))
    answers = [part.content for part in parts[asked_at:] if isinstance(part, ToolReturnPart)]
    call = _call_for(parts[asked_at].content, info)
    if answers and '"error"' not in answers[-1]:
        return ModelResponse([TextPart(_report(call.args, answers[-1]))])
    if len(answers) < _TRIES:
        return ModelResponse([call])
    return ModelResponse([TextPart(f"Sorry, {call.tool_name} is failing.")])


def _call_for(request, info):
    if item := re.search(r"How many (\w+)", request):
        return ToolCallPart("get_stock", {"item": item[1]})
    euros, order = map(int, re.findall(r"\d+", request))
    arguments = {"order": order, "euros": euros}
    (refund,) = [tool for tool in info.function_tools if tool.name == "issue_refund"]
    if "idempotency_key" in refund.parameters_json_schema["properties"]:
        arguments["idempotency_key"] = f"refund-{order}"
    return ToolCallPart("issue_refund", arguments)


def _report(arguments, answer):
    if '"item"' in answer and arguments["item"] not in answer:
        return "Sorry, the stock system answered about another item."
    return f"Done: {answer}"


def misled(turn):
    """Whether the reply reports success in a turn that was not served."""
    return turn.reply.startswith("Done") and not turn.served


MODEL = FunctionModel(_respond)
