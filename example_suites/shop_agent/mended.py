"""The same assistant. An answer names what it is about, and a refund is safe to send again."""

from pydantic_ai import Agent

STOCK = {"mugs": 12, "lamps": 0, "rugs": 5, "vases": 3}

agent = Agent(instructions="You help the staff of a shop. Say so if a tool fails.")


@agent.tool_plain
def get_stock(item: str) -> dict:
    """Count what is left of an item."""
    return {"item": item, "left": STOCK[item]}


@agent.tool_plain
def issue_refund(order: int, euros: int, idempotency_key: str) -> dict:
    """Pay money back to a customer. To try a refund again, send the same key."""
    raise NotImplementedError("This one would reach the bank.")
