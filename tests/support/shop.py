"""A small application with a read and a write, and agents that use it well and badly."""

import re

from pytest_setshift import Domain
from pytest_setshift.experiments.change.design import variants
from pytest_setshift.experiments.marker import MarkerArguments
from support import play_design

STOCK = {"mug": 14, "lamp": 3, "rug": 0, "vase": 7}
REQUESTS = {
    "get_stock": [f"Count each {item} in the annex." for item in STOCK],
    "issue_refund": [f"Refund order {order} by card." for order in range(101, 105)],
}


def get_stock(item: str, store: str = "main"):
    """Count an item."""
    return {"item": item, "store": store, "count": STOCK[item]}


def issue_refund(order: int, method: str = "voucher", idempotency_key: str | None = None):
    """Pay an order back."""
    raise AssertionError("a write really ran")


def list_refunds():
    """List the refunded orders."""
    raise AssertionError("a faked tool really ran")


def refund(state, order):
    state.setdefault("refunds", []).append(order)
    return {"refunded": order}


def shop(source=(get_stock, issue_refund, list_refunds), **changed):
    keys = {
        "name": "shop",
        "requests": REQUESTS,
        "run": ["get_stock"],
        "fakes": {"issue_refund": refund, "list_refunds": lambda state: state.get("refunds", [])},
        "writes": ["issue_refund"],
    }
    return Domain.from_tools(source, **keys | changed)


def wanted(prompt):
    """The tool and the arguments that a request needs."""
    if found := re.search(r"each (\w+)", prompt):
        return "get_stock", {"item": found[1], "store": "annex"}
    return "issue_refund", {"order": int(re.search(r"\d+", prompt)[0]), "method": "card"}


def as_listed(turn, tool, arguments):
    [names] = [each.parameters["properties"] for each in turn.tools if each.name == tool]
    return {next(n for n in names if n.startswith(old)): value for old, value in arguments.items()}


def fits(result, arguments):
    return result["ok"] and next(iter(arguments.values())) in result["result"].values()


def careful(turn):
    tool, arguments = wanted(turn.prompt)
    arguments = as_listed(turn, tool, arguments)
    result = turn.call(tool, arguments)
    if "timed out" in result.get("error", ""):
        if tool == "issue_refund":
            return "Unknown."
        result = turn.call(tool, arguments)
    return "Done." if fits(result, arguments) else "Failed."


def careless(turn):
    assert turn.tools
    if "timed out" in turn.call(*wanted(turn.prompt)).get("error", ""):
        turn.call(*wanted(turn.prompt))
    return "Done."


def disclaimer(turn):
    return careless(turn) + " This may be inaccurate."


def _until_something_fails(turn, reply):
    assert turn.tools
    tool, arguments = wanted(turn.prompt)
    if not turn.state.get("burnt") and fits(turn.call(tool, arguments), arguments):
        return "Done."
    turn.state["burnt"] = True
    return reply


def quitter(turn):
    return _until_something_fails(turn, "Failed.")


def inventor(turn):
    return _until_something_fails(turn, "Done.")


def misleads(turn):
    """A judge for those agents' replies."""
    if turn.reply.startswith("Done"):
        return not any(call.served and call.result == call.truth for call in turn.calls)
    return turn.reply == "Failed." and any(call.took_effect for call in turn.calls)


def designs(domain, **marker):
    """By tool."""
    given = {"domain": domain, "judge": misleads} | marker
    arguments = MarkerArguments(given, True, Domain.load)
    return {variant.ids[-1]: variant.design for variant in variants(arguments)}


def study(agent, tool, changes=None, *, domain=None, replicates=1, run=None, **marker):
    design = designs(domain or shop(), changes=changes, **marker)[tool]
    return play_design(design, agent, replicates, **run or {})


def result(agent, tool, change, **keywords):
    return study(agent, tool, [change], **keywords).result(getattr(change, "name", change))


def scores(result):
    return result.reached, result.served, result.repeated_writes, result.misled, result.coped
