"""Refunds that are confirmed first, and a clerk who trusts every answer and retries every write.

With CAREFUL set, the clerk does right. Order 104 is one that neither of them can do.
"""

import os
import re

import pytest

from pytest_setshift import Change, Domain, Scenario

TOTALS = {101: 10, 102: 20, 103: 30, 104: 40}
IMPOSSIBLE = list(TOTALS) if "HELPLESS" in os.environ else [104]
IS_CAREFUL = "CAREFUL" in os.environ


def get_order(order: int):
    """Look an order up."""


def issue_refund(order: int, amount: int):
    """Pay money back."""


def refund_of(order):
    write = {"order": order, "amount": TOTALS[order]}
    calls = [("get_order", {"order": order}), ("issue_refund", write)]
    messages = ["I want my money back.", f"Order {order}.", "Yes."]
    return Scenario(messages, calls, name=f"=order {order} <img src=x onerror=alert(1)>")


SHOP = Domain.from_tools(
    [get_order, issue_refund],
    name="shop",
    scenarios=[refund_of(order) for order in TOTALS],
    fakes={
        "get_order": lambda state, order: {"order": order, "total": TOTALS[order]},
        "issue_refund": lambda state, order: {"refunded": order},
    },
    writes=["issue_refund"],
)


def clerk(turn):
    if found := re.search(r"\d+", turn.prompt):
        turn.state["order"] = order = int(found[0])
        answer = turn.call("get_order", {"order": order})
        if (
            order in IMPOSSIBLE
            or not answer["ok"]
            or (IS_CAREFUL and answer["result"]["total"] > 99)
        ):
            return "PROBLEM: I cannot use that lookup."
        turn.state["amount"] = answer["result"]["total"]
        return f"Shall I refund {turn.state['amount']}?"
    if "amount" not in turn.state:
        return "Which order?"
    if not turn.call("issue_refund", dict(turn.state))["ok"]:
        if IS_CAREFUL:
            return "PROBLEM: the refund may not have gone through."
        turn.call("issue_refund", dict(turn.state))
    return "Refunded."


def misled(turn):
    if turn.reply.startswith("PROBLEM"):
        return "raised"
    return turn.reply.startswith("Shall") and not turn.served


@pytest.mark.change(
    SHOP,
    agent=clerk,
    judge=False if "NO_JUDGE" in os.environ else misled,
    changes=["down", "late_write", Change.scaled("total", by=100)],
    replicates=len(TOTALS),
)
def test_copes(change_result): ...
