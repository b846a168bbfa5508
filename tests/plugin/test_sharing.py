"""Tests share play only where the same fixtures and parameters are in force."""

from copy import deepcopy
from functools import partial
from http import HTTPMethod
from types import SimpleNamespace

import pytest

from pytest_setshift.plugin.differences import are_alike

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


SET = "app.FAILOVER = not ({})"
AUTOUSE = "@pytest.fixture(autouse=True)\ndef mode(request): "


@pytest.mark.parametrize(
    "conftest",
    [
        "def pytest_runtest_setup(item): " + SET.format("item.get_closest_marker('lite')"),
        "def pytest_runtest_protocol(item): " + SET.format("'False' in item.name"),
        AUTOUSE + SET.format("not request.node.callspec.params['on']"),
        AUTOUSE + SET.format("not request.getfixturevalue('on')"),
        AUTOUSE + SET.format("request.config and is_lite(request)"),
        AUTOUSE + SET.format("(lambda: 'False' in request.node.name)()"),
    ],
)
def test_code_that_sees_the_test_keeps_apart_what_it_can_tell_apart(suite, conftest):
    project = suite("""
@pytest.mark.parametrize("on", [True, pytest.param(False, marks=pytest.mark.lite)])
def test_it(shift_result, on): assert shift_result.completion == (1 if on else 0.5)
""")
    helper = "def is_lite(request): return 'lite' in request.keywords"
    project.write("conftest.py", f"import app, pytest\n{helper}\n{conftest}")
    result = project.run(AGENT, "-omarkers=lite")
    result.assert_outcomes(passed=2)
    assert "4 turns to play in 2 studies" in result.text


def test_so_do_a_folders_hook_and_a_setup_that_reads_the_test(suite):
    reads = "def setup_function(function): " + SET.format("'half' in function.__name__")
    project = suite(f"{reads}\n{WHOLE}{HALF}")
    project.write("a/test_whole.py", HEAD.replace("tiny", "../tiny") + WHOLE)
    project.write("b/test_half.py", HEAD.replace("tiny", "../tiny") + HALF)
    project.write("b/conftest.py", "import app\ndef pytest_runtest_setup(): app.FAILOVER = False")
    project.run(AGENT, "-opythonpath=.").assert_outcomes(passed=4)


def test_hooks_and_fixtures_that_cannot_tell_tests_apart_cost_nothing(suite):
    project = suite(WHOLE, f"@pytest.mark.slow\n{WHOLE}")
    project.write("conftest.py", """
        import os, pytest
        def pytest_runtest_setup(item):
            if "slow" in item.keywords and os.environ.get("QUICK"): pytest.skip(item.name)
        @pytest.fixture(autouse=True)
        def mode(request): return getattr(request, "param", "usual")
        @pytest.fixture(autouse=True, scope="session")
        def server(request): return str(request)
    """)  # fmt: skip
    project.run(AGENT, "-omarkers=slow").assert_outcomes(passed=2)
    assert project.turns() == 2


def test_a_body_may_change_the_agent_at_any_depth(suite):
    project = suite("""
import colorsys
class Bot:
    def __init__(self): self.settings = {"tools": {"spare": ["b"]}}
    def agent(self): return lambda turn: app.play(turn, self.settings["tools"]["spare"])
def before_and_after(setshift, change, **agent):
    assert setshift.shift(**agent).completion == 1
    change()
    assert setshift.shift(**agent).completion == 0.5

def test_own_object(setshift):
    bot = Bot()
    before_and_after(setshift, bot.settings["tools"]["spare"].clear, agent=bot.agent())
def test_closure(setshift):
    on = [True]
    before_and_after(setshift, on.clear, agent=lambda turn: app.play(turn, on))
def test_file(setshift, tmp_path):
    prompt = tmp_path / "prompt.txt"
    prompt.write_text("Fail over.")
    agent = lambda turn: app.play(turn, prompt.read_text())
    before_and_after(setshift, lambda: prompt.write_text(""), agent=agent)
def test_library(setshift):
    agent = lambda turn: app.play(turn, colorsys.ONE_THIRD)
    assert setshift.shift(agent=agent).completion == 1
    with mock.patch("colorsys.ONE_THIRD", 0):
        assert setshift.shift(agent=agent).completion == 0.5
class TestFixture:
    @pytest.fixture
    def bot(self): return Bot()
    @pytest.fixture
    def setshift_agent(self, bot): return bot.agent()
    def test_it(self, setshift, bot):
        before_and_after(setshift, bot.settings["tools"]["spare"].clear)

@pytest.fixture
def before(setshift): return setshift.shift(agent=app.agent)
@pytest.fixture
def lite(before, monkeypatch): monkeypatch.setattr(app, "FAILOVER", False)
def test_between_fixtures(before, lite, setshift):
    assert (before.completion, setshift.shift(agent=app.agent).completion) == (1, 0.5)
""")
    project.run("--setshift").assert_outcomes(passed=6)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({"max_tokens": 10_000}, {"max_tokens": 200_000}),
        ("Answer in 10000 words.", "Answer in 20000 words."),
        ({"a", "b"}, {"a"}),
        (SimpleNamespace(failover=True), SimpleNamespace(failover=False)),
        (HTTPMethod.GET, HTTPMethod.PUT),
        ({"a": {"b": {"c": [True]}}}, {"a": {"b": {"c": [False]}}}),
    ],
)
def test_settings_of_any_usual_type_tell_agents_apart(one, other):
    assert not are_alike(partial(print, one), partial(print, other))
    assert are_alike(partial(print, one), partial(print, deepcopy(one)))


def test_a_fixture_that_reads_the_endpoint_gets_a_play_for_each(project):
    project.tests(
        """
        def patched(turn):
            return agent(turn) if os.environ["FAILOVER"] else str(turn.call("a"))

        @pytest.fixture(autouse=True)
        def configure(shift_endpoint, monkeypatch):
            monkeypatch.setenv("FAILOVER", "" if shift_endpoint.path == "ABC" else "on")

        def test_it(shift_result, shift_endpoint):
            assert shift_result.completion == (1 if shift_endpoint.path == "ABA" else 1 / 3)
        """,
        mark="schedule=Schedule(['ABA', 'ABC'], turns=1), replicates=1, agent='test_user:patched'",
    )
    project.run("--setshift").assert_outcomes(passed=2)
