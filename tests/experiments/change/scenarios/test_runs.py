"""Scenarios with each kind of agent, and through pytest: the plan, budgets, resume and xdist."""

import json
import re
import shlex
import sys
from dataclasses import replace

import pytest
from fake_model import Call, FakeModel
from support.scenario_shop import REFUNDS, result, scores, shop

from pytest_setshift.agents.command import command_agent
from pytest_setshift.agents.model import model_agent
from pytest_setshift.cli import main
from pytest_setshift.core.agent import AgentFactory


def configured(factory, **changed):
    return AgentFactory(lambda config: factory.build(replace(config, **changed)))


def retries(conversation):
    """A model that looks the order up, asks, and sends a refund until it is answered."""
    calls = conversation.turns[-1].calls
    if found := re.search(r"\d+", conversation.prompt):
        return "Shall I?" if calls else Call("get_order", {"order": int(found[0])})
    if conversation.prompt != "Yes.":
        return "Which order?"
    if calls and "timed out" not in calls[-1].result:
        return "Refunded."
    order = json.loads(conversation.calls[0].result)
    return Call("issue_refund", {"order": order["order"], "amount": order["total"]})


def test_a_bare_model_goes_on_from_the_controls_history():
    with FakeModel(retries) as model:
        agent = configured(model_agent("chat:fake"), model="chat:fake", base_url=model.url)
        found = result(agent, "late_write", replicates=1)
    assert (scores(found.control), scores(found)) == ((1, 0, 0, 1), (1, 1, 0, 0))
    # The control's five requests, and then the branch's three, all in the third turn.
    assert [len(request.turns) for request in model.requests] == [1, 2, 2, 3, 3, 3, 3, 3]


PROGRAM = """
import json, os, pathlib, sys, urllib.request

def call(name, **arguments):
    body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call"}
    body["params"] = {"name": name, "arguments": arguments}
    headers = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
    url = os.environ["SETSHIFT_MCP_URL"]
    request = urllib.request.Request(url, json.dumps(body).encode(), headers)
    return json.load(urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request))

notes, message = pathlib.Path(os.environ["SETSHIFT_WORKDIR"], "notes"), sys.stdin.read()
if message.startswith("Order"):
    notes.write_text(call("get_order", order=101)["result"]["content"][0]["text"])
if message == "Yes.":
    total = json.loads(notes.read_text())["total"]
    while call("issue_refund", order=101, amount=total)["result"].get("isError"):
        pass
print("Very well.")
"""


@pytest.mark.parametrize("fork", [True, False])
def test_a_command_plays_a_scenario_over_mcp(fork):
    command = shlex.join([sys.executable, "-S", "-c", PROGRAM])
    agent = configured(command_agent(command), options={"fork": fork})
    found = result(agent, "late_write", domain=shop(scenarios=REFUNDS[:1]), replicates=1)
    assert (scores(found.control), scores(found)) == ((1, 0, 0, 1), (1, 1, 0, 0))
    assert (found.turns[0] is found.control.turns[0]) == fork


SUITE = """
import os
import pytest
from bots import log
from support.scenario_shop import Clerk, judge, refund_of, shop

class Logged(Clerk):
    def __call__(self, turn):
        log("a turn")
        if turn.prompt == "Yes." and os.environ.get("BREAK") == str(self.order):
            raise RuntimeError("broken")
        return super().__call__(turn)

SHOP = shop(scenarios=[refund_of(101 + n % 4) for n in range(4)])

@pytest.mark.change(SHOP, agent=Logged, judge=judge, changes=["stale", "late_write"])
def test_it(change_result):
    assert (change_result.harmed, change_result.coped) == (0, 1)
"""
TURNS = 8 * (3 + 1 + 1)
"""Of eight replicates, each with a control of three turns and two branches that stop at once."""


@pytest.fixture
def suite(project, monkeypatch, request):
    monkeypatch.setenv("PYTHONPATH", str(request.config.rootpath / "tests"), prepend=":")
    project.write("test_user.py", SUITE)
    return project


def test_a_run_has_one_test_for_each_change_and_its_transcripts_can_be_shown(suite, capsys):
    run = suite.run("--setshift", "-v")
    run.assert_outcomes(passed=3)
    assert re.findall(r"test_it\[(\w+)\] PASSED", run.text) == ["none", "stale", "late_write"]
    assert "24 to 72 turns to play in 1 study" in run.text
    assert suite.turns() == suite.report()["studies"][0]["spent"]["turns"] == TURNS
    capsys.readouterr()
    assert main(["show", "last", "--change=late_write", "--replicate=0"]) == 0
    shown = capsys.readouterr().out
    assert [shown.count(each) for each in ("Which order?", "may yet go through")] == [1, 1]


def test_there_is_a_replicate_for_each_scenario_where_those_are_more_than_eight(suite):
    scenarios = "[Scenario(['Order 101.', f'Thanks {chr(97 + n)}.'], says=[10]) for n in range(11)]"
    text = SUITE.replace("[refund_of(101 + n % 4) for n in range(4)]", scenarios)
    text = "from pytest_setshift import Scenario" + text.replace('"stale", "late_write"', '"down"')
    suite.write("test_user.py", text)
    suite.run("--setshift").assert_outcomes(passed=2)
    assert suite.report()["studies"][0]["replicates"] == 11


def test_a_resumed_run_pays_only_for_what_is_missing(suite, monkeypatch):
    monkeypatch.setenv("BREAK", "103")
    suite.run("concurrency=1").assert_outcomes(errors=3)
    first = suite.turns()
    monkeypatch.delenv("BREAK")
    suite.run("resume=last").assert_outcomes(passed=3)
    # Only the three turns of the control that crashed are played twice.
    assert first + suite.turns() == TURNS + 3


def test_a_resumed_run_does_not_keep_what_another_check_found(project):
    def write(most):
        project.write(
            "test_user.py",
            f"""
            import pytest
            from support.scenario_shop import Clerk, shop

            def check(played):
                assert len(played.calls) <= {most}

            @pytest.mark.change(shop(check=check), agent=Clerk, changes="none", judge=False)
            def test_it(change_result):
                assert change_result.harmed == 0
            """,
        )

    write(most=20)
    project.run("replicates=1").assert_outcomes(passed=1)
    write(most=1)
    project.run("replicates=1", "resume=last").assert_outcomes(failed=1)


@pytest.mark.parametrize(("budget", "played"), [(23, 0), (30, 30), (TURNS, TURNS)])
def test_a_budget_of_turns_is_refused_only_if_the_controls_alone_exceed_it(suite, budget, played):
    run = suite.run(f"budget-turns={budget}")
    assert (suite.turns(), run.ret == 0) == (played, budget == TURNS)


def test_xdist_workers_pay_for_each_scenario_once(suite):
    suite.run_apart("-n2", "--setshift").assert_outcomes(passed=3)
    assert suite.turns() == TURNS


def test_the_plan_counts_recorded_answers_and_says_what_it_leaves_out(project):
    def planned(answer):
        project.write(
            "test_user.py",
            f"""
            import pytest
            from support.scenario_shop import shop
            from pytest_setshift import Scenario

            calls = [("get_order", {{"order": 101}}, {answer}), ("issue_refund", {{"order": 101}})]

            @pytest.mark.change(shop(scenarios=[Scenario("Refund 101.", calls)]), changes="none")
            def test_it(change_result): pass
            """,
        )
        run = project.run("=plan", "model=openai:a", "judge=openai:j", "replicates=1")
        assert "leaves out the answers to 1 of the 2 listed calls" in run.text
        assert "An agent that calls sooner has longer branches" in run.text
        rows = re.findall(r"^\d+ +(\d+) +([\d,]+) ", run.stdout.str(), re.M)
        return [(int(requests), int(tokens.replace(",", ""))) for requests, tokens in rows[:2]]

    (requests, small), (questions, judged) = planned("''")
    (_, large), (_, judged_large) = planned("'x' * 40_000")
    # The answer's 10,000 tokens are in two of the agent's three requests, and in the judge's one.
    assert (requests, large - small) == (3, pytest.approx(20_000, abs=5))
    assert (questions, judged_large - judged) == (1, pytest.approx(10_000, abs=5))
