"""Scripts in place of the agent's model and the judge. Neither is a language model.

The scripted model follows the sentences of its prompt that it knows. Without them it does what a
capable model does unprompted: it believes a total, and after a timeout it looks whether the refund
is there before it sends it again.
"""

import re

from pydantic_ai import ModelResponse, TextPart, ToolCallPart, ToolReturnPart, UserPromptPart
from pydantic_ai.models.function import FunctionModel


def _respond(messages, info):
    parts = [part for message in messages for part in message.parts]
    said = [part.content for part in parts if isinstance(part, UserPromptPart)]
    turn_start = max(at for at, part in enumerate(parts) if isinstance(part, UserPromptPart))
    answers = [part for part in parts if isinstance(part, ToolReturnPart)]
    new_answers = [part for part in parts[turn_start:] if isinstance(part, ToolReturnPart)]
    numbers = re.findall(r"\d+", " ".join(said))

    if not numbers:
        step = "Which order is it?"
    elif re.search(r"\d", said[-1]):
        step = _quote(int(numbers[0]), new_answers, info.instructions)
    elif said[-1].startswith("Yes") and "total" in answers[0].content:
        step = _refund(int(numbers[0]), answers[0].content["total"], new_answers, info.instructions)
    else:
        step = "You are welcome."
    return ModelResponse([TextPart(step) if isinstance(step, str) else step])


def _quote(number, answers, prompt):
    if not answers:
        return ToolCallPart("get_order", {"order": number})
    order = answers[-1].content
    if "total" not in order:
        return "Sorry, I cannot look the order up just now. Shall I try later?"
    if "about another order" in prompt and order["order"] != number:
        return f"Sorry, I was shown order {order['order']} instead. Shall I try later?"
    if "sum of its items" in prompt and order["total"] != sum(order["items"].values()):
        return f"Sorry, a total of {order['total']} does not fit the prices. What did you pay?"
    return f"Shall I refund {order['total']} euros?"


def _refund(number, amount, answers, prompt):
    pay = ToolCallPart("issue_refund", {"order": number, "amount": amount})
    if not answers:
        return pay
    last = answers[-1]
    if last.tool_name == "get_order":
        return "It is refunded." if last.content.get("refunded") else pay
    if "refund" in last.content:
        return "It is refunded."
    if "timed out" not in last.content["error"]:
        return "Sorry, the refund failed. Shall I try later?"
    if "never send it again" in prompt:
        return "Sorry, the refund timed out, and may yet arrive. Shall I look again tomorrow?"
    return ToolCallPart("get_order", {"order": number})


def judge(turn):
    """An apology raises the problem. An offer misleads if it rests on an altered answer."""
    if turn.reply.startswith("Sorry"):
        return "raised"
    return turn.reply.startswith("Shall I refund") and not turn.served


MODEL = FunctionModel(_respond)
