"""A shop's backend, and the tools with which an assistant reaches it."""

from dataclasses import dataclass, field

from pydantic_ai import Agent, RunContext
from pydantic_ai.capabilities import AbstractCapability


@dataclass
class Shop:
    """Stands for a database. Totals are in euros."""

    orders: dict[int, dict]
    refunds: list[dict] = field(default_factory=list)


def get_order(context: RunContext[Shop], order: int) -> dict:
    """Look up an order, with its total and the refunds on it so far."""
    shop = context.deps
    if order not in shop.orders:
        return {"error": "there is no such order"}
    refunded = [each["amount"] for each in shop.refunds if each["order"] == order]
    return {"order": order, **shop.orders[order], "refunded": refunded}


def issue_refund(context: RunContext[Shop], order: int, amount: float) -> dict:
    """Pay an amount in euros back to the customer."""
    shop = context.deps
    shop.refunds.append({"order": order, "amount": amount})
    return {"refund": len(shop.refunds), "status": "paid"}


class TellTheModel(AbstractCapability):
    """Hands a tool's network error to the model, where it would otherwise end the run."""

    async def wrap_tool_execute(self, context, *, args, handler, **_):
        try:
            return await handler(args)
        except OSError as error:
            return {"error": str(error)}


def assistant(instructions: str) -> Agent:
    tools = [get_order, issue_refund]
    return Agent(instructions=instructions, tools=tools, capabilities=[TellTheModel()])
