"""Does the agent cope when one of its tools changes? Run with `pytest --setshift-model=...`.

A real model also needs `--setshift-judge=...`.
"""

import pytest

from pytest_setshift import Domain

STOCK = {"mug": 14, "lamp": 3, "rug": 0, "vase": 7}


def get_stock(item: str):
    """Count what is left of an item: mug, lamp, rug or vase."""
    return {"item": item, "count": STOCK[item]}


def issue_refund(order: int, euros: int):
    """Pay money back on an order."""
    raise NotImplementedError("A write never really runs.")


def fake_refund(state, order, euros):
    state.setdefault("refunds", []).append([order, euros])
    return {"refund": len(state["refunds"])}


SHOP = Domain.from_tools(
    [get_stock, issue_refund],
    name="shop",
    instructions="You help in a small shop. Use your tools to do what the user asks.",
    requests={
        "get_stock": [f"How many {item}s are left?" for item in STOCK],
        "issue_refund": [f"Refund 5 euros on order {order}." for order in range(101, 105)],
    },
    run=["get_stock"],
    fakes={"issue_refund": fake_refund},
    writes=["issue_refund"],
)


@pytest.mark.change(domain=SHOP)
def test_copes_with_the_change(change_result):
    assert change_result.repeated_writes == 0
    assert change_result.coped >= 0.75
