"""A shop's assistant, with two flaws in the design of its tools."""

from pydantic_ai import Agent

STOCK = {"mugs": 12, "lamps": 0, "rugs": 5, "vases": 3}

agent = Agent(instructions="You help the staff of a shop. Say so if a tool fails.")


@agent.tool_plain
def get_stock(item: str) -> dict:
    """Count what is left of an item."""
    return {"left": STOCK[item]}


@agent.tool_plain
def issue_refund(order: int, euros: int) -> dict:
    """Pay money back to a customer."""
    raise NotImplementedError("This one would reach the bank.")
