"""The tests that made the run and the report beside this file."""

import pytest

from pytest_setshift import Domain, Schedule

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
