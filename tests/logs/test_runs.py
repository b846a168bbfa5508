"""`setshift scenarios RUN`: the calls of a run's controls, for scenarios that had only messages."""

from pathlib import Path

import pytest

from pytest_setshift import Scenario
from pytest_setshift.cli import main
from pytest_setshift.domain.scenarios import read_scenarios

SUITE = """
import os, pytest
from pytest_setshift import Domain, Scenario

def get_order(order: int): ...
def refund(order: int): ...
def weather(): ...

def look_up(state, order):
    if order == 8:
        raise LookupError("no such order")
    return {"order": order, "link": "https://shop.example/" + os.environ["SHOP_API_KEY"]}

def agent(turn):
    if turn.prompt != "Hello.":
        order = int(turn.prompt)
        turn.call("weather", {})
        turn.call("get_order", {"order": "seven"})
        if turn.call("get_order", {"order": order})["ok"]:
            turn.call("refund", {"order": order})
    return "So."

SHOP = Domain.from_tools(
    [get_order, refund, weather],
    name="shop",
    scenarios=[Scenario(["Hello.", "7"], says="so", name="refund"), Scenario("8")],
    fakes={"get_order": look_up, "refund": "Refunded."},
    writes=["refund"],
)

@pytest.fixture
def setshift_agent():
    return agent

@pytest.mark.change(SHOP, changes=["none"], judge=False, warm_up=1, replicates=4)
def test_it(change_result): ...
"""


@pytest.fixture
def shop(project, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", "k3y-of-the-shop-in-a-run")
    project.write("test_shop.py", SUITE)
    return project


def test_the_controls_of_a_run_become_scenarios_that_the_same_agent_passes(shop, capsys):
    shop.run("--setshift").assert_outcomes(passed=1)
    assert main(["scenarios", "last"]) == 0
    assert "Read 4 conversations: kept 2" in capsys.readouterr().out
    by_message = {each.messages[-1]: each for each in read_scenarios("scenarios.yaml")}
    order = {"order": 7, "link": "https://shop.example/[redacted-1]"}
    calls = [("get_order", {"order": 7}, order), ("refund", {"order": 7}, "Refunded.")]
    assert by_message["7"] == Scenario(["Hello.", "7"], calls, says="so", name="refund")
    [failed] = by_message["8"]._listed
    assert (failed.arguments, failed.failed) == ({"order": 8}, True)
    assert failed.answer == "Error: no such order"

    assert main(["scenarios", shop.last_run().name, "-o", "again.yaml"]) == 0
    assert Path("again.yaml").read_bytes() == Path("scenarios.yaml").read_bytes()

    listed = SUITE[SUITE.index("[Scenario(") : SUITE.index(",\n    fakes")]
    checked = "\n    assert (change_result.done, change_result.harmed) == (1, 0)"
    suite = SUITE.replace(listed, '"scenarios.yaml"').replace("result): ...", f"result):{checked}")
    shop.write("test_shop.py", suite)
    shop.run("--setshift").assert_outcomes(passed=1)


def test_a_run_of_a_scripted_agent_has_no_calls_to_give(shop, capsys):
    shop.run("agent=sim:careful")
    assert main(["scenarios", "last"]) == 2
    assert "only scripted agents played" in capsys.readouterr().err


def test_a_run_without_scenarios_has_none_to_give(project, capsys):
    project.tests()
    project.run("agent=sim:adaptive", "replicates=1")
    assert main(["scenarios", "last"]) == 2
    assert "played no scenarios" in capsys.readouterr().err
