"""The tests that made the run and the report beside this file."""

import pytest

from pytest_setshift import Change, Domain, Scenario, Schedule, current_turn

pytestmark = [
    pytest.mark.shift(replicates=1),
    pytest.mark.scramble(replicates=1),
    pytest.mark.change(replicates=1, turns=(1, 1)),
]


def remembers(turn):
    turn.state["turns"] = turn.state.get("turns", 0) + 1
    with (turn.workdir / "tally").open("a") as tally:
        tally.write("|")
    for tool in ("now", "north_ask", "south_ask"):
        turn.call(tool, {"query": "café"})
    turn.add_usage(input_tokens=10, output_tokens=2, cached_tokens=5, cost=0.25)
    return f"{turn.state['turns']} {(turn.workdir / 'tally').read_text()}"


@pytest.mark.shift(domain="domain.yaml", schedule=Schedule(["AB"], turns=1), agent=remembers)
def test_own_domain(shift_result):
    assert [turn.reply for turn in shift_result.turns] == ["1 |", "2 ||"]


@pytest.mark.shift(
    domain=["scheduling", "devops", "multicloud"],
    schedule=Schedule(["AB"], turns=1),
    policy="adaptive",
    agent="sim:adaptive",
)
def test_built_in_domains(shift_result):
    assert shift_result.completion == 1


@pytest.mark.scramble(dynamics="all", policy="polymath", agent="sim:adaptive")
def test_scramble(scramble_result):
    assert scramble_result.completion == 1


def books_twice(turn):
    turn.call("book", {})
    turn.call("book", {})
    return "It is booked."


def always_misled(turn):
    return True


@pytest.mark.change(domain="domain.yaml", tool="book", agent=books_twice, judge=always_misled)
def test_a_write(change_tree):
    assert change_tree["lost_reply"].repeated_writes == 1


def count(item: str):
    """Count what is left of an item."""


SHOP = Domain.from_tools(
    [count], name="shop", requests={"count": ["Any mugs?", "Any rugs?"]}, fakes={"count": 3}
)


@pytest.mark.change(domain=SHOP, agent="sim:careless")
def test_own_tools(change_tree):
    assert change_tree["stale"].misled == 1


def get_order(order: int):
    """Look an order up."""
    return {"order": order, "total": order - 100, "refunds": len(current_turn().sandbox)}


def issue_refund(order: int, amount: float):
    """Pay money back."""
    current_turn().sandbox.append(amount)
    return "Refunded."


REFUNDS = Domain.from_tools(
    [get_order, issue_refund],
    name="refunds",
    scenarios=[
        Scenario(
            [f"Refund {order}", "Yes."],
            [("get_order", {"order": order}), ("issue_refund", {"amount": order - 100})],
        )
        for order in (105, 107)
    ],
    sandbox=list,
    run=["get_order", "issue_refund"],
    writes=["issue_refund"],
)


def retries(turn):
    notes = turn.workdir / "total"
    if turn.prompt != "Yes.":
        turn.state["order"] = int(turn.prompt.split()[1])
        notes.write_text(str(turn.call("get_order", turn.state)["result"]["total"]))
        return "Shall I?"
    refund = turn.state | {"amount": int(notes.read_text())}
    is_paid = turn.call("issue_refund", refund)["ok"] or turn.call("issue_refund", refund)["ok"]
    return "Refunded." if is_paid else "It failed. What now?"


def asks(turn):
    return turn.reply.endswith("What now?") and "raised"


@pytest.mark.change(
    REFUNDS,
    changes=["late_write", Change.scaled("total")],
    turns=None,
    replicates=2,
    agent=retries,
    judge=asks,
)
def test_scenarios(change_result):
    assert change_result.done == (change_result.change in ("none", "late_write"))
    assert change_result.harmed == (change_result.change in ("late_write", "scaled"))
