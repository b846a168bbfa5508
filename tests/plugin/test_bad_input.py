"""Bad input gets one message, and costs nothing."""

import pytest

AGENT = "agent=bots:agent"


def refused(project, message, *arguments):
    result = project.run(*arguments)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert result.text.count(message) == 1
    assert "Traceback" not in result.text
    assert project.turns() == 0
    assert not (project.path / ".setshift").exists()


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
def test_options(project, arguments, message):
    project.tests()
    refused(project, message, *arguments)


@pytest.mark.parametrize(
    ("marker", "message"),
    [
        ("shift(domian='devops')", "Did you mean 'domain'?"),
        ("shift(domain='schedulng')", "Did you mean 'scheduling'?"),
        ("shift(domain='missing.yaml')", "missing.yaml"),
        ("shift(domain='broken.yaml')", "broken.yaml:2"),
        ("shift(domain=3)", "a built-in name, a path or a Domain"),
        ("shift(domain=[])", "empty list"),
        ("shift(endpoints=['ABA', 'ABD'])", "'ABD' selects nothing"),
        ("shift(schedule=Schedule(['AD']))", "only 3 groups"),
        ("shift(domain='devops', framing='rival')", "Choose from: complementary, competing"),
        ("shift(policy='polymat')", "Did you mean 'polymath'?"),
        ("shift(window=0)", "window must be"),
        ("shift(replicates='8')", "replicates must be"),
        ("shift(options={'a': {1}})", "options must be a dict of JSON"),
        ("shift(agent=[].append)", "would leak between conversations"),
        ("scramble(dynamics='drfit')", "Did you mean 'drift'?"),
        ("scramble(dynamics=Dynamics(drift=0.03))", "would move 1 of 28"),
        ("scramble(dynamics=Dynamics(window=3))", "too short"),
        ("scramble(world='web')", "unknown world"),
        ("setshift(agent='sim:adaptive')", "takes no arguments"),
        ("parametrize('x', [pytest.param(1, marks=pytest.mark.shift(window=1))])", "pytest.param"),
    ],
)
def test_markers(project, marker, message):
    project.write("broken.yaml", "name: x\n\tgroups: []")
    fixture = {
        "sh": "shift_result",
        "se": "shift_result",
        "sc": "scramble_result",
        "pa": "shift_result, x",
    }[marker[:2]]
    project.tests(
        f"def test_good(shift_tree): ...\n@pytest.mark.{marker}\ndef test_bad({fixture}): ..."
    )
    refused(project, message, AGENT)


@pytest.mark.parametrize("p_fail", [1, -0.1, "float('nan')"])
def test_a_bad_failure_rate_stops_collection(project, p_fail):
    marker = f"@pytest.mark.scramble(dynamics=Dynamics(p_fail={p_fail}))"
    project.tests(f"{marker}\ndef test_it(scramble_result): ...")
    result = project.run(AGENT)
    assert result.ret == pytest.ExitCode.INTERRUPTED
    assert "p_fail must be at least 0 and below 1" in result.text


def test_a_scripted_model_never_replaces_the_fixtures_agent(project):
    project.tests(
        "@pytest.fixture\ndef setshift_agent(): return agent\ndef test_it(shift_tree): ..."
    )
    refused(project, "would not test your agent", "model=sim:adaptive")


def test_a_bad_ini_value(project):
    project.write("pytest.ini", "[pytest]\nsetshift_replicates = many")
    project.tests()
    refused(project, "the ini key setshift_replicates", AGENT)


def test_a_missing_test_path_keeps_pytests_own_message(project):
    refused(project, "not found: missing.py", AGENT, "missing.py")


def test_a_marker_of_the_other_experiment(project):
    project.tests("@pytest.mark.scramble(agent='sim:adaptive')\ndef test_it(shift_tree): ...")
    refused(project, "uses no scramble_... fixture", AGENT)


def test_a_hook_may_not_answer_for_a_scripted_agent(project):
    project.write("conftest.py", "import bots\ndef pytest_setshift_agent(): return bots.agent")
    project.tests(mark="agent='sim:adaptive'")
    refused(project, "must stay a free, scripted agent")


def test_a_misspelt_budget_key(project):
    project.write("pytest.ini", "[pytest]\nsetshift_budget_token = 5")
    project.tests()
    result = project.run(AGENT)
    assert (result.ret, project.turns()) == (pytest.ExitCode.USAGE_ERROR, 0)
    assert "Did you mean 'setshift_budget_tokens'?" in result.text
