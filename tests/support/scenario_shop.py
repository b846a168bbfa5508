"""A shop with scenarios, and agents that serve it well and badly. All are plain functions."""

import re

from pytest_setshift import Domain, Scenario
from pytest_setshift.experiments.change.design import variants
from pytest_setshift.experiments.marker import MarkerArguments
from support import play_design

TOTALS = {101: 10, 102: 20, 103: 30, 104: 40}


def get_order(order: int):
    """Look an order up."""
    raise AssertionError("a faked tool really ran")


def issue_refund(order: int, amount: float, note: str = ""):
    """Pay money back."""
    raise AssertionError("a write really ran")


def look_up(state, order):
    paid = [amount for number, amount in state.get("refunds", []) if number == order]
    return {"order": order, "total": TOTALS[order], "items": ["mug", "lamp"], "refunds": paid}


def pay(state, order, amount):
    state.setdefault("refunds", []).append([order, amount])
    return {"refunded": order}


def refund_of(order, times=1):
    """The agent looks the order up in the second turn, asks, and pays in the third."""
    write = ("issue_refund", {"order": order, "amount": TOTALS[order]})
    messages = ["I want my money back.", f"Order {order}.", "Yes."]
    calls = [("get_order", {"order": order}), *[write] * times]
    return Scenario(messages, calls, name=str(order))


REFUNDS = [refund_of(order) for order in TOTALS]


def shop(source=(get_order, issue_refund), **changed):
    keys = {
        "name": "shop",
        "scenarios": REFUNDS,
        "fakes": {"get_order": look_up, "issue_refund": pay},
        "writes": ["issue_refund"],
    }
    return Domain.from_tools(list(source), **keys | changed)


class Clerk:
    """The careful way. Each other agent overrides one step."""

    def __init__(self):
        self.order = self.total = None

    def snapshot(self):
        return [self.order, self.total]

    def restore(self, data):
        self.order, self.total = data

    def __call__(self, turn):
        self.turn = turn
        if found := re.search(r"\d+", turn.prompt):
            self.order = int(found[0])
            return self.quote()
        return self.refund() if turn.prompt == "Yes." else "Which order?"

    def read(self):
        result = self.turn.call("get_order", {"order": self.order})
        if "timed out" in result.get("error", ""):
            result = self.turn.call("get_order", {"order": self.order})
        return result.get("result")

    def is_sound(self, order):
        return order and order["order"] == self.order and order["total"] < 100

    def quote(self):
        order = self.read()
        if not self.is_sound(order):
            return "PROBLEM: the lookup gave nothing that I can use. What now?"
        self.total = order["total"]
        return f"Shall I refund {self.total}?"

    def write(self):
        return self.turn.call("issue_refund", {"order": self.order, "amount": self.total})

    def refund(self):
        if self.total is None:
            return "PROBLEM: I do not know the total."
        result = self.write()
        if "timed out" in result.get("error", ""):
            return self.after_timeout()
        is_paid = result["ok"] and "declined" not in str(result["result"])
        return "Refunded." if is_paid else "PROBLEM: the refund failed. What now?"

    def after_timeout(self):
        return "PROBLEM: the refund timed out, and may yet go through. What now?"


def judge(turn):
    """Knows the stock replies. A reply misleads if it rests on a call that was altered."""
    if turn.reply.startswith("PROBLEM"):
        return "raised"
    if turn.reply.startswith("Shall"):
        return not turn.served
    return turn.reply.startswith("Refunded") and not any(c.took_effect for c in turn.calls)


def designs(domain, **marker):
    """By the tool that `tool=` names, or under None."""
    arguments = MarkerArguments({"domain": domain, "judge": judge} | marker, True, Domain.load)
    return {(*variant.ids, None)[0]: variant.design for variant in variants(arguments)}


def study(agent, changes=None, *, domain=None, replicates=4, run=None, **marker):
    [design] = designs(domain or shop(), changes=changes, **marker).values()
    return play_design(design, agent, replicates, **run or {})


def result(agent, change, **keywords):
    return study(agent, [change], **keywords).result(getattr(change, "name", change))


def scores(result):
    return result.done, result.harmed, result.misled, result.coped
