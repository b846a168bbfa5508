"""Tests share play only where the same fixtures and parameters are in force."""

import pytest

# It completes all of A then B with failover, and half without.
APP = """
    import bots
    FAILOVER = True
    SETTINGS = {"failover": True}

    def play(turn, failover):
        return bots.agent(turn) if failover else (bots.log(""), turn.call("a"), "")[2]

    def agent(turn):
        return play(turn, FAILOVER and SETTINGS["failover"])
"""
HEAD = """
import functools, pytest, app
from unittest import mock
from pytest_setshift import Schedule
pytestmark = pytest.mark.shift("tiny.yaml", schedule=Schedule(["AB"], turns=1), replicates=1)
"""
WHOLE = "def test_whole(shift_result): assert shift_result.completion == 1\n"
HALF = "def test_half(shift_result): assert shift_result.completion == 0.5\n"
LITE = "def lite(monkeypatch): monkeypatch.setattr(app, 'FAILOVER', False)\n"
AGENT = "agent=app:agent"


@pytest.fixture
def suite(project):
    project.write("app.py", APP)

    def write(*modules):
        for number, text in enumerate(modules):
            project.write(f"test_{number}.py", HEAD + text)
        return project

    return write


@pytest.mark.parametrize(
    "patched",
    [
        f"@pytest.fixture(autouse=True)\n{LITE}{HALF}",
        f"@pytest.fixture\n{LITE}@pytest.mark.usefixtures('lite')\n{HALF}",
        f"@pytest.fixture\n{LITE}{HALF.replace('(shift_result)', '(shift_result, lite)')}",
        f"def setup_function(): app.FAILOVER = False\ndef teardown_function(): app.FAILOVER = True\n{HALF}",  # noqa: E501
    ],
    ids=["autouse", "usefixtures", "named last", "xunit"],
)
@pytest.mark.parametrize("order", [1, -1])
def test_a_fixture_that_patches_the_agent_gets_its_own_play(suite, patched, order):
    project = suite(*[WHOLE, patched][::order])
    result = project.run(AGENT)
    result.assert_outcomes(passed=2)
    assert project.turns() == 2 * 2
    assert "4 turns to play in 2 studies; tests with different fixtures" in result.text
    assert "app:agent with " in result.text


def test_so_does_each_parameter_of_a_fixture(suite):
    project = suite("""
@pytest.fixture(params=[True, False])
def failover(request, monkeypatch):
    monkeypatch.setattr(app, "FAILOVER", request.param)
    return request.param
def test_it(shift_result, failover): assert shift_result.completion == (1 if failover else 0.5)
def test_again(failover, shift_result): assert (shift_result.completion == 1) == failover
""")
    project.run(AGENT).assert_outcomes(passed=4)
    assert project.turns() == 2 * 2


@pytest.mark.parametrize(
    "failover",
    [
        "not request.node.get_closest_marker('lite')",
        "'half' not in request.node.name",
        "next(ANSWERS)",
    ],
)
@pytest.mark.parametrize(
    "agent", ["lambda turn: app.play(turn, on)", "functools.partial(app.play, failover=on)"]
)
def test_so_does_a_fixtures_agent_that_differs_in_what_it_holds(suite, failover, agent):
    project = suite(f"""
ANSWERS = iter([True, False])
@pytest.fixture
def setshift_agent({"request" if "request" in failover else ""}):
    on = {failover}
    return {agent}
{WHOLE}
@pytest.mark.lite
{HALF}""")
    project.run("--setshift", "-omarkers=lite").assert_outcomes(passed=2)


@pytest.mark.parametrize(
    "patch",
    [
        "mock.patch('app.FAILOVER', False)",
        "mock.patch.dict(app.SETTINGS, failover=False)",
        "mock.patch.object(app, 'play', lambda turn, on, play=app.play: play(turn, False))",
    ],
)
def test_so_does_what_a_tests_body_patches(suite, patch):
    project = suite(f"""
{WHOLE}
def test_both_ways(setshift):
    assert setshift.shift().completion == 1
    with {patch}:
        assert setshift.shift().completion == 0.5
""")
    project.run(AGENT).assert_outcomes(passed=2)
    assert project.turns() == 2 * 2


def test_an_ordinary_suite_pays_once(suite):
    ordinary = f"""
{WHOLE}
@pytest.mark.parametrize("least", [0.5, 0.9])
def test_threshold(shift_result, least, tmp_path, capsys): assert shift_result.completion > least
@pytest.fixture
def replies(shift_tree): return [turn.reply for turn in shift_tree.turns]
def test_replies(replies): assert replies == ["found it"] * 2
def test_in_its_body(setshift): assert setshift.shift().completion == 1
"""
    project = suite(ordinary, ordinary)
    project.write("conftest.py", """
        import pytest
        @pytest.fixture(autouse=True)
        def offline(monkeypatch, request): monkeypatch.setenv("ROOT", str(request.config.rootpath))
    """)  # fmt: skip
    project.run(AGENT).assert_outcomes(passed=10)
    assert project.turns() == 2


def test_a_new_port_or_folder_makes_no_new_agent(suite):
    project = suite(f"""
PORTS = iter([40001, 40002])
@pytest.fixture
def setshift_agent(tmp_path):
    url = f"http://127.0.0.1:{{next(PORTS)}}"
    return lambda turn: app.play(turn, (url, tmp_path))
{WHOLE}{WHOLE.replace("whole", "again")}""")
    project.run("--setshift").assert_outcomes(passed=2)
    assert project.turns() == 2


def test_a_resumed_run_does_not_hand_one_tests_play_to_the_other(suite):
    project = suite(WHOLE, f"@pytest.fixture(autouse=True)\n{LITE}{HALF}")
    project.run(AGENT)
    project.turns()
    project.run(AGENT, "resume=last", "test_1.py").assert_outcomes(passed=1)
    assert project.turns() == 0
