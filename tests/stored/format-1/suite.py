"""The tests that made the run and the report beside this file."""

import pytest

from pytest_setshift import Schedule

pytestmark = [pytest.mark.shift(replicates=1), pytest.mark.scramble(replicates=1)]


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
