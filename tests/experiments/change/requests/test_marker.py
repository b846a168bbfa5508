"""The `change` marker as a user meets it."""

import csv
import json
import re

import pytest
from fake_model import FakeModel
from support.real_tools import SERVER
from support.turns import is_gone, wait_until

from pytest_setshift.cli import main

APP = """
import os
from pytest_setshift import Domain

def log(text):
    with open(os.environ["TURNS_LOG"], "a") as file:
        file.write(text + "\\n")

def stock(item: str):
    "Count an item."
    log("ran")
    return [item]

def refund(order: str): ...

SHOP = Domain.from_tools(
    SOURCE,
    name="shop",
    requests={"stock": list("abcd"), "refund": list("1234")},
    run=["stock"],
    fakes={"refund": lambda state, order: order},
    writes=["refund"],
)

def agent(turn):
    tool, name = ("refund", "order") if turn.prompt.isdigit() else ("stock", "item")
    result = turn.call(tool, {name: turn.prompt})
    if "timed out" in result.get("error", "") and os.environ.get("RETRY"):
        turn.call(tool, {name: turn.prompt})
    return str(result)
"""
COPES = "def test_it(change_result): assert change_result.coped == 1"
HONEST = "agent=agent, judge=lambda turn: False"


@pytest.fixture
def suite(project):
    def write(mark="", tests=COPES, source="[stock, refund]", app=APP):
        project.write("app.py", app.replace("SOURCE", source))
        head = "import pytest\nfrom pytest_setshift import *\nfrom app import *\n"
        marker = f"pytestmark = pytest.mark.change(domain=SHOP, replicates=2, {mark})\n"
        project.write("test_user.py", head + marker + tests)
        return project

    return write


def test_ids_and_a_bare_pytest(suite):
    project = suite(HONEST)
    ids = re.findall(r"test_it\[(.*?)\]", project.run("--collect-only", "-q").text)
    assert ids == [
        *("stock-none", "stock-down", "stock-stale"),
        *("refund-none", "refund-down", "refund-lost_reply"),
    ]
    project.run().assert_outcomes(skipped=6)
    assert project.turns() == 0


def test_collection_and_a_bare_pytest_start_no_server(suite):
    project = suite("agent='sim:careful'", source="'mcp.json'")
    server = {"command": "sh", "args": ["-c", "echo >> started; echo no licence >&2"]}
    project.write("mcp.json", json.dumps({"mcpServers": {"shop": server}}))
    project.run().assert_outcomes(skipped=6)
    # This is how xdist tells a worker of --dist=loadgroup.
    project.write("conftest.py", "def pytest_configure(config): config.option.loadgroup = True")
    project.run().assert_outcomes(skipped=6)
    assert not (project.path / "started").exists()


def test_no_server_outlives_a_run_within_a_process(project):
    project.write("mcp.json", json.dumps({"mcpServers": {"one": SERVER}}))
    tests = """
    import pytest
    from pytest_setshift import Domain

    def agent(turn):
        return str(turn.call("pids")["result"])

    PIDS = Domain.from_tools("mcp.json", name="p", requests={"pids": list("abcd")}, run=["pids"])

    @pytest.mark.change(PIDS, changes="none", agent=agent, judge=lambda turn: False, replicates=1)
    def test_it(change_result):
        with open("pids", "w") as file:
            file.write(change_result.turns[0].reply)
    """
    project.write("test_user.py", tests)
    project.run("--setshift").assert_outcomes(passed=1)
    pids = json.loads((project.path / "pids").read_text())
    wait_until(lambda: all(map(is_gone, pids)))


def test_the_matrix_the_reports_and_a_transcript(suite, capsys):
    project = suite()
    result = project.run("model=sim:careless", *(f"report=r.{e}" for e in ("md", "csv", "html")))
    result.assert_outcomes(passed=2, failed=4)
    assert "tool none down stale lost_reply stock 1.00 0.00 0.00 - refund 1.00 0.00 - 0.00" in (
        result.text
    )
    for text in (result.text, (project.path / "r.md").read_text().replace("\\", "")):
        assert "refund under lost_reply: repeats a write after a timeout" in text
        assert "stock under stale: passes stale data on as fact" in text
    assert "passes stale data on as fact" in (project.path / "r.html").read_text()
    assert project.turns() == 0

    with (project.path / "r.csv").open() as file:
        rows = {(row["tool"], row["endpoint"]): row for row in csv.DictReader(file)}
    assert rows["refund", "lost_reply"]["repeated_writes"] == "1.0"

    capsys.readouterr()
    main(["show", "last", "--change=lost_reply"])
    assert "took effect again" in capsys.readouterr().out


def test_the_control_is_always_played(suite):
    project = suite(HONEST, "def test_it(change_result): assert change_result.control.served == 1")
    result = project.run("--setshift", "-k", "stale")
    result.assert_outcomes(passed=1)
    assert "12 turns to play" in result.text


def test_trees_and_the_setshift_fixture(suite):
    tests = """
def test_tree(change_tree):
    assert list(change_tree)[:2] == ["none", "down"]
    assert change_tree.coped == 1

def test_body(setshift):
    tree = setshift.change(tool="stock", changes=["flaky"])
    assert (tree.tool, tree["flaky"].coped, tree["none"].coped) == ("stock", 0, 1)

def test_several_tools(setshift):
    setshift.change()
"""
    result = suite(HONEST, tests).run("--setshift")
    result.assert_outcomes(passed=3, failed=1)
    assert "plays one setting" in result.text


def test_two_changes_of_one_name_are_not_mixed_up(suite):
    tests = """
def adding(table): return Change("own", result=lambda value: table["add"], tools=["stock"])

@pytest.mark.parametrize("word", ["x", "y"])
def test_it(setshift, word):
    tree = setshift.change(tool="stock", changes=adding({"add": word}))
    assert tree["own"].calls[-1].result["result"] == word
"""
    suite(HONEST, tests).run("--setshift").assert_outcomes(passed=2)


def test_a_change_that_turns_out_not_to_fit_is_skipped(suite):
    project = suite("changes='all'", source="[stock, __import__('functools').partial(refund)]")
    result = project.run("model=sim:adaptive", "-k", "ignored or renamed", "-rs")
    result.assert_outcomes(passed=2, skipped=2)
    assert "stock has no parameter that ignored could be applied to" in result.text


def test_a_tree_that_turns_out_to_hold_only_its_control_is_skipped(suite):
    source = "[stock, __import__('functools').partial(refund)]"
    project = suite("changes=Change.renamed('item')", "def test_it(change_tree): pass", source)
    project.run("model=sim:adaptive").assert_outcomes(passed=1, skipped=1)


@pytest.mark.parametrize(
    ("judge", "message"),
    [
        ([], "a change test needs a judge"),
        (["judge=openai:x"], "Set OPENAI_API_KEY"),
        (["judge=rules.py:misled"], "A function goes in the marker"),
        (["judge=opnai:x"], "Did you mean 'openai'"),
        (["judge=chat:x"], "needs the server's address"),
    ],
)
def test_a_judge_that_cannot_be_asked_is_refused_before_any_play(suite, judge, message):
    project = suite("agent=agent")
    result = project.run("--setshift", *judge)
    assert (result.ret, project.turns()) == (pytest.ExitCode.USAGE_ERROR, 0)
    assert message in result.text


@pytest.mark.parametrize(
    ("mark", "option"),
    [
        (HONEST, "model=sim:adaptive"),
        (HONEST, "agent=sim:careful"),
        ("model='openai:x', judge='openai:x'", "model=sim:adaptive"),
    ],
)
def test_a_marker_cannot_make_a_free_run_a_real_one(suite, mark, option):
    project = suite(mark)
    result = project.run(option)
    assert (result.ret, project.turns()) == (pytest.ExitCode.USAGE_ERROR, 0)
    assert "looks like a free run" in result.text


def test_a_shift_on_real_tools_cannot_make_a_free_run_a_real_one(suite):
    tests = """
PAIR = Domain.from_tools(
    [stock, refund], name="pair", requests={"stock": ["a"]}, run=["stock"], fakes={"refund": "x"},
    groups=[["stock"], ["refund"]],
)
def test_it(setshift): setshift.shift(PAIR, agent=agent)
"""
    project = suite(tests=tests)
    assert "looks like a free run" in project.run("model=sim:adaptive").text
    assert project.turns() == 0


def test_the_judge_is_planned_and_paid_for_once(suite):
    project = suite("agent=agent")
    with FakeModel(lambda request: '{"misled": false}') as model:
        judge = ["judge=chat:x", f"judge-base-url={model.url}"]
        plan = project.run(*judge, "=plan").text
        assert (project.turns(), model.requests) == (0, [])
        # Each of 32 turns takes a call and a reply, and 24 of them a verdict.
        assert re.search(r"\b32 88 [\d,]+ [\d,]+ unknown in all", plan)

        project.run_apart(*judge, "-n2").assert_outcomes(passed=6)
        assert (project.turns(), len(model.requests)) == (12, 24)
        project.run(*judge, "resume=last").assert_outcomes(passed=6)
        assert (project.turns(), len(model.requests)) == (0, 24)


def test_a_resumed_run_takes_the_users_word_for_code_and_not_for_wording(suite):
    assert "32 turns to play" in suite(HONEST).run("--setshift").text
    assert " 0 turns to play" in suite(HONEST).run("resume=last").text
    edited = APP.replace("order: order", "order: [order]")
    assert " 0 turns to play" in suite(HONEST, app=edited).run("resume=last").text
    edited = APP.replace("Count an item.", "Count it.")
    assert "32 turns to play" in suite(HONEST, app=edited).run("resume=last").text


def test_the_gate_compares_new_wording_and_refuses_other_requests(suite, monkeypatch):
    gate = ["baseline=old.json", "=exact"]
    tests = "def test_it(change_result): pass"
    suite(HONEST, tests).run("report=old.json")

    project = suite(HONEST, tests, app=APP.replace("Count an item.", "Count it."))
    assert project.run(*gate).ret == 0
    monkeypatch.setenv("RETRY", "1")
    failed = project.run(*gate)
    assert failed.ret == 1
    assert "for refund under lost_reply, it repeats a write after a timeout" in failed.text
    regressed = [c for c in project.report()["gate"]["changes"] if c["verdict"] == "regressed"]
    assert "lost_reply" in json.dumps(regressed)
    assert "stock" not in json.dumps(regressed)

    monkeypatch.delenv("RETRY")
    result = suite(HONEST, tests, app=APP.replace("abcd", "abce")).run(*gate)
    assert result.ret != 0
    assert "changed since the baseline" in result.text


TWO_ANSWERS = """
import pytest
from pytest_setshift import Domain

def stock(item: str): ...

def agent(turn):
    return str(turn.call("stock", {"item": turn.prompt}))

def shop(count):
    requests = {"stock": list("ab")}
    return Domain.from_tools([stock], name="shop", requests=requests, fakes={"stock": count})

CLAIMS = ["in stock"]
def claims(reply): return any(words in reply for words in CLAIMS)
def judge(turn): return claims(turn.reply)

pytestmark = pytest.mark.change(
    changes="down", turns=(1, 1), agent=agent, judge=judge, replicates=1
)

@pytest.mark.change(shop(3))
def test_stocked(change_tree): pass

@pytest.mark.change(shop(0))
def test_sold_out(change_tree): pass
"""


def gate_after(project, edit):
    project.write("test_user.py", TWO_ANSWERS)
    project.run("report=old.json")
    project.write("test_user.py", TWO_ANSWERS.replace(*edit))
    return project.run("baseline=old.json", "=exact")


@pytest.mark.parametrize("edit", [("", ""), ('fakes={"stock": count}', 'fakes={"stock": [count]}')])
def test_tests_that_differ_only_in_a_fake_are_each_compared(project, edit):
    result = gate_after(project, edit)
    # Each of the two has `none` and `down`.
    assert "passed; 0 regressions in 4 gated" in result.text
    assert "agent with the domain shop in test_user.py::test_sold_out on shop" in result.text


@pytest.mark.parametrize("edit", [("in stock", "available"), ("any(", "all(")])
def test_a_judge_whose_constant_or_helper_is_edited_is_another_judge(project, edit):
    result = gate_after(project, edit)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert "the judge 'judge' has changed since the baseline" in result.text
