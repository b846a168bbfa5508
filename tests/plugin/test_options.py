"""The command line and the ini file. Bad input gets one message, and costs nothing."""

import pytest
from plugin.support import AGENT, ONE, refused


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--setshift"], "there is no agent to test"),
        (["model="], "the value is empty"),
        (["model=opnai:x"], "Did you mean 'openai'?"),
        (["model=gpt-5"], "Write PROVIDER:NAME"),
        (["model=cmd:ls"], "unknown provider"),
        (["model=sim:adaptiv"], "Did you mean 'sim:adaptive'?"),
        (["model=sim:adaptive", "option=temprature=0"], "Did you mean 'temperature'?"),
        (["model=openrouter:x"], "OPENROUTER_API_KEY"),
        (["model=sim:adaptive", AGENT], "would not test your agent"),
        (["agent=nowhere:agent"], "No module named 'nowhere'"),
        (["agent=nowhere.py:agent"], "cannot be imported"),
        (["agent=bots:agnt"], "Did you mean 'agent'?"),
        (["agent=bots"], "Write module:attribute"),
        ([AGENT, "schedule=papr"], "Did you mean 'paper'?"),
        ([AGENT, "replicates=0"], "a whole number of at least 1"),
        ([AGENT, "timeout=nan"], "a number above 0"),
        ([AGENT, "budget-usd=-1"], "a number above 0"),
        ([AGENT, "agent-errors=ignore"], "takes fail|score"),
        ([AGENT, "option=temperature"], "takes KEY=VALUE"),
        ([AGENT, "price=1"], "such as 0.5,2"),
        ([AGENT, "=exact"], "needs --setshift-baseline"),
        ([AGENT, "resume=last"], "there is no earlier run"),
        ([AGENT, "resume=nope"], "there is no run 'nope'"),
        ([AGENT, "report=out.txt"], "must end in .json"),
        ([AGENT, "report=tiny.yaml/out.json"], "cannot be written"),
        ([AGENT, "dir=tiny.yaml"], "the run cannot be kept"),
        ([AGENT, "-k", "nothing"], "no selected test plays an agent"),
        ([AGENT, "budget-turns=423"], "need 424 turns"),
    ],
)
def test_a_bad_option_is_refused_unpaid(project, arguments, message):
    project.tests()
    refused(project, message, *arguments)


def test_a_bad_ini_value_is_refused_unpaid(project):
    project.write("pytest.ini", "[pytest]\nsetshift_replicates = many")
    project.tests()
    refused(project, "the ini key setshift_replicates", AGENT)


def test_a_missing_test_path_keeps_pytests_own_message(project):
    refused(project, "not found: missing.py", AGENT, "missing.py")


def test_a_misspelt_budget_key_is_refused_unpaid(project):
    project.write("pytest.ini", "[pytest]\nsetshift_budget_token = 5")
    project.tests()
    result = project.run(AGENT)
    assert (result.ret, project.turns()) == (pytest.ExitCode.USAGE_ERROR, 0)
    assert "Did you mean 'setshift_budget_tokens'?" in result.text


def test_a_marker_beats_the_command_line_and_that_the_ini_file(project):
    project.write("pyproject.toml", """
        [tool.pytest.ini_options]
        setshift_model = "from-ini"
        setshift_option = ["a=1", "b=1", "c=1"]
        setshift_replicates = 3
        setshift_schedule = "outage"
        setshift_seed = 5
    """)  # fmt: skip
    project.tests("""
        def echo(turn): return (turn.call("a"), repr([turn.model, turn.options]))[1]
        def test_plain(shift_tree):
            print("plain", len(shift_tree.replicates), list(shift_tree), shift_tree.turns[0].reply)
        @pytest.mark.shift(model="marked", options={"c": 3}, replicates=2, schedule="tour")
        def test_marked(shift_tree):
            print("marked", len(shift_tree.replicates), list(shift_tree), shift_tree.turns[0].reply)
    """)
    text = project.run("-s", "agent=test_user:echo", "option=b=two", "option=c=[2]").text
    assert "plain 3 ['A.0.A', 'A.B.AB'] ['from-ini', {'a': 1, 'b': 'two', 'c': [2]}]" in text
    assert "marked 2 ['ABCA'] ['marked', {'a': 1, 'b': 'two', 'c': 3}]" in text
    assert project.report()["results"][0]["seed"] == 5
    text = project.run("-s", "agent=test_user:echo", "model=typed", ONE).text
    assert "plain 1 ['A.0.A', 'A.B.AB'] ['typed'," in text
    assert "marked 1 " in text


def test_a_typed_model_replaces_one_in_addopts(project):
    project.write("pytest.ini", "[pytest]\naddopts = --setshift-model=sim:random")
    project.tests("def test_it(shift_tree): ...")
    project.run("model=sim:adaptive", ONE).assert_outcomes(passed=1)
    assert {result["model"] for result in project.report()["results"]} == {"sim:adaptive"}


def test_a_path_after_a_space_gets_a_warning(project):
    project.tests()
    text = project.run("model=sim:adaptive", ONE, "--setshift-report", "out.json").text
    assert "write --setshift-report=PATH" in text
