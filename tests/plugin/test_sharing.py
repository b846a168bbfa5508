"""Tests share play only where nothing that pytest was told of could change the agent."""

import random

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

    class Slots:
        __slots__ = ["failover"]
    HIDDEN = Slots()
    HIDDEN.failover = True

    def hidden(turn):
        return play(turn, HIDDEN.failover)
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
    assert "4 turns to play in 2 studies" in result.text
    assert "not shared: 1 repeat of the same agent and setting, because of " in result.text
    assert "app:agent with " in result.text


@pytest.mark.parametrize("share", [None, "all"])
def test_each_parameter_of_a_fixture_gets_its_own_play(suite, share):
    project = suite(f"""
pytestmark = [pytestmark, pytest.mark.shift(share={share!r})]
@pytest.fixture(params=[True, False])
def failover(request, monkeypatch):
    monkeypatch.setattr(app, "FAILOVER", request.param)
    return request.param
def test_it(shift_result, failover): assert shift_result.completion == (1 if failover else 0.5)
def test_again(failover, shift_result): assert (shift_result.completion == 1) == failover
""")
    project.run(AGENT).assert_outcomes(passed=4)
    # The fixture takes `request`, so without `share` each function pays for both values.
    assert project.turns() == 2 * (2 if share else 4)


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
def test_an_agent_that_is_made_for_each_test_gets_its_own_play(suite, failover, agent):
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
def test_a_call_gets_its_own_play_of_what_the_body_has_patched(suite, patch):
    project = suite(f"""
{WHOLE}
def test_both_ways(setshift):
    assert setshift.shift().completion == 1
    with {patch}:
        assert setshift.shift().completion == 0.5
""")
    result = project.run(AGENT)
    result.assert_outcomes(passed=2)
    assert project.turns() == 3 * 2
    assert "not counted: calls of the setshift fixture in 1 test." in result.text


def test_an_ordinary_suite_pays_once(suite):
    ordinary = f"""
{WHOLE}
@pytest.mark.parametrize("least", [0.5, 0.9])
def test_threshold(shift_result, least, tmp_path, capsys): assert shift_result.completion > least
@pytest.fixture
def replies(shift_tree): return [turn.reply for turn in shift_tree.turns]
def test_replies(replies): assert replies == ["found it"] * 2
@pytest.mark.slow
def test_marked(shift_tree): assert shift_tree.completion == 1
"""
    project = suite(ordinary, ordinary)
    project.write("conftest.py", """
        import pytest
        @pytest.fixture(autouse=True)
        def offline(monkeypatch, pytestconfig): monkeypatch.setenv("IN", str(pytestconfig.rootpath))
        @pytest.fixture(autouse=True, scope="session")
        def server(request): return str(request)
    """)  # fmt: skip
    result = project.run(AGENT, "-omarkers=slow")
    result.assert_outcomes(passed=10)
    assert (project.turns(), "not shared" in result.text) == (2, False)


MADE_FOR_EACH_TEST = "@pytest.fixture\ndef setshift_agent(): return lambda turn: app.agent(turn)"
# Each text of a conftest.py, and the cause that the header gives for it.
HANDED_THE_TEST = {
    MADE_FOR_EACH_TEST: "setshift_agent in ., which is made anew for each test",
    "@pytest.fixture(autouse=True)\ndef mode(request): ...": "the fixture mode in ., which takes",
    "@pytest.fixture(autouse=True, scope='class')\ndef mode(request): ...": "the fixture mode in",
    "def pytest_runtest_setup(): ...": "the hook pytest_runtest_setup in conftest.py",
}


@pytest.mark.parametrize(("conftest", "cause"), HANDED_THE_TEST.items(), ids=range(4))
def test_the_header_names_what_splits_play_and_share_joins_it_again(suite, conftest, cause):
    two_paths = "@pytest.mark.shift(schedule=Schedule(['AB', 'AC'], turns=1), share={!r})\n" + WHOLE
    project = suite(two_paths.format(None), two_paths.format(None))
    project.write("conftest.py", f"import app, pytest\n{conftest}")
    project.write("pytest.ini", "[pytest]\nsetshift_agent = app:agent")
    result = project.run("--setshift")
    result.assert_outcomes(passed=4)
    assert project.turns() == 2 * 3  # The endpoints of one function still share their beginning.
    assert "6 turns to play in 2 studies" in result.text
    assert f"not shared: 1 repeat of the same agent and setting, because of {cause}" in result.text
    assert "need 6 turns" in project.run("budget-turns=5").text

    suite(two_paths.format("same"), two_paths.format("same"))
    result = project.run("budget-turns=5")
    result.assert_outcomes(passed=4)
    assert (project.turns(), "not shared" in result.text) == (3, False)


def test_calls_and_markers_share_by_their_name_alone(suite):
    project = suite(f"""
@pytest.mark.shift(share="usual")
{WHOLE}
@pytest.mark.parametrize("least", [0.5, 0.9])
def test_call(setshift, least): assert setshift.shift(share="usual").completion > least
@pytest.mark.shift(share="usual")
def test_marked_call(setshift, monkeypatch):
    assert setshift.shift().completion == 1
    monkeypatch.setattr(app, "FAILOVER", False)
    assert setshift.shift(share="lite").completion == 0.5
""")
    project.run(AGENT).assert_outcomes(passed=4)
    assert project.turns() == 2 * 2


def test_share_never_joins_two_agents(suite):
    module = """
pytestmark = [pytestmark, pytest.mark.shift(share="all")]
@pytest.fixture
def setshift_agent(): return functools.partial(app.play, failover={})
"""
    project = suite(module.format(True) + WHOLE, module.format(False) + HALF)
    project.run("--setshift").assert_outcomes(passed=2)


def test_a_fixture_that_gives_sharing_tests_two_agents_is_refused(suite):
    project = suite(f"""
pytestmark = [pytestmark, pytest.mark.shift(share="all")]
@pytest.fixture
def setshift_agent(request):
    return app.agent if "whole" in request.node.name else lambda turn: None
{WHOLE}{HALF}""")
    result = project.run("--setshift")
    result.assert_outcomes(passed=1, errors=1)
    assert "two different agents" in result.text


@pytest.mark.parametrize(
    ("plugin", "plays"),
    [
        ("def pytest_runtest_setup(item): app.FAILOVER = not item.get_closest_marker('lite')", 2),
        (
            "@pytest.fixture(autouse=True)\n"
            "def mode(request): app.FAILOVER = not request.node.get_closest_marker('lite')",
            3,
        ),
    ],
    ids=["hook", "fixture"],
)
def test_an_installed_plugin_that_goes_by_a_mark_splits_play(suite, plugin, plays):
    project = suite(WHOLE, f"@pytest.mark.lite\n{HALF}", WHOLE)
    project.write("env/site-packages/lite.py", f"import app, pytest\n{plugin}")
    project.run(
        AGENT, "-opythonpath=. env/site-packages", "-plite", "-omarkers=lite"
    ).assert_outcomes(passed=3)
    assert project.turns() == 2 * plays


def test_a_fixture_between_a_tests_two_plays_splits_play(suite):
    project = suite(f"""
@pytest.fixture
def lite(scramble_result, monkeypatch): monkeypatch.setattr(app, "FAILOVER", False)
{WHOLE}
@pytest.mark.scramble(agent="sim:adaptive", dynamics="control", replicates=1)
def test_half(lite, shift_result): assert shift_result.completion == 0.5
""")
    project.run(AGENT).assert_outcomes(passed=2)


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


def test_a_folders_hook_and_a_setup_function_keep_tests_apart(suite):
    reads = "def setup_function(function): " + SET.format("'half' in function.__name__")
    project = suite(f"{reads}\n{WHOLE}{HALF}")
    project.write("a/test_whole.py", HEAD.replace("tiny", "../tiny") + WHOLE)
    project.write("b/test_half.py", HEAD.replace("tiny", "../tiny") + HALF)
    project.write("b/conftest.py", "import app\ndef pytest_runtest_setup(): app.FAILOVER = False")
    project.run(AGENT, "-opythonpath=.").assert_outcomes(passed=4)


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


# Ways in which a test named `name` can turn failover `on` or off, and leave no trace afterwards.
WAYS = [
    """
def test_{name}(setshift):
    with mock.patch.object(app, "FAILOVER", {on}):
        assert setshift.shift(agent=app.agent).completion == 1
""",
    """
def test_{name}(setshift):
    app.HIDDEN.failover = {on}
    try: assert setshift.shift(agent=app.hidden).completion == 1
    finally: app.HIDDEN.failover = True
""",
    """
@pytest.fixture
def {name}(monkeypatch): monkeypatch.setattr(app, "FAILOVER", {on})
@pytest.mark.shift(agent=app.agent)
def test_{name}(shift_result, {name}): assert shift_result.completion == 1
""",
    """
@pytest.mark.shift(agent=app.agent)
@pytest.mark.parametrize("on", [{on}])
def test_{name}(shift_result, by_parameter): assert shift_result.completion == 1
""",
    """
@pytest.mark.shift(agent=app.agent)
@pytest.mark.failover({on})
def test_{name}(by_mark, shift_tree): assert shift_tree.completion == 1
""",
    """
@pytest.mark.failover({on})
def test_{name}(shift_result): assert shift_result.completion == 1
""",
]
FIXTURES_OF_THE_WAYS = """
@pytest.fixture
def by_parameter(on, monkeypatch): monkeypatch.setattr(app, "FAILOVER", on)
@pytest.fixture
def by_mark(request, monkeypatch):
    monkeypatch.setattr(app, "FAILOVER", *request.node.get_closest_marker("failover").args)
"""
AGENT_BY_MARK = """
@pytest.fixture
def setshift_agent(request):
    max_tokens = 64000 if request.node.get_closest_marker("failover").args[0] else 32768
    return lambda turn: app.play(turn, max_tokens > 50000)
"""


@pytest.mark.parametrize("seed", range(3))
def test_each_verdict_is_the_same_alone_together_and_in_any_order(suite, seed):
    rng = random.Random(seed)
    tests = {
        f"{'good' if on else 'broken'}_{number}": (way, on)
        for number, way in enumerate(WAYS)
        for on in (True, False)
    }
    modules = [FIXTURES_OF_THE_WAYS, AGENT_BY_MARK]
    for name, (way, on) in tests.items():
        modules[way is WAYS[-1]] += way.format(name=name, on=on)
    project = suite(*modules)

    def passing(names):
        ids = [f"test_{int(tests[name][0] is WAYS[-1])}.py::test_{name}" for name in names]
        arguments = project.arguments("--setshift", "-omarkers=failover", "--tb=no", *ids)
        passed, _, failed = project.pytester.inline_run(*arguments).listoutcomes()
        assert len(passed) + len(failed) == len(names)
        return {each.nodeid.partition("::test_")[2].partition("[")[0] for each in passed}

    names = list(tests)
    alone = [[name] for name in names[seed::3]]
    for chosen in [*alone, rng.sample(names, len(names)), rng.sample(names, 6)]:
        assert passing(chosen) == {name for name in chosen if name.startswith("good")}


SHOPS = """
from pytest_setshift import Change, Domain
import bots
def count(item: str): ...
def agent(turn): bots.log(""), turn.call("count", {"item": "mug"})
def never(turn): return False
def shop(stock):
    fakes = {"count": lambda state, item: stock[item]}
    return Domain.from_tools([count], name="shop", requests={"count": ["a", "b"]}, fakes=fakes)
def adding(extra): return Change("more", result=lambda left: left + extra["mug"])
FULL, EMPTY = shop({"mug": 5}), shop({"mug": 0})
ONE_MORE, TWO_MORE = adding({"mug": 1}), adding({"mug": 2})
"""
IN_THE_SHOP = """
import pytest
from shops import *
@pytest.mark.change({}, changes={}, agent=agent, judge=never, turns=(1, 1), replicates=1)
def test_it(change_tree): assert change_tree["more"].calls[-1].result["result"] == {}
"""


def test_objects_that_read_alike_share_only_if_they_are_the_same_also_on_a_resume(project):
    project.write("shops.py", SHOPS)
    cases = ["FULL ONE_MORE 6", "EMPTY ONE_MORE 1", "FULL TWO_MORE 7", "FULL ONE_MORE 6"]
    for number, case in enumerate(cases):
        project.write(f"test_{number}.py", IN_THE_SHOP.format(*case.split()))
    project.run("--setshift").assert_outcomes(passed=4)
    # Each shop has a warm-up, a control and a change. The other change is one more branch.
    assert project.turns() == 3 + 3 + 1
    for number in (3, 2, 1):
        project.run("resume=last", f"test_{number}.py").assert_outcomes(passed=1)
    assert project.turns() == 0


def test_a_scripted_agent_plays_apart_where_a_fixture_may_change_the_users_judge(project):
    project.write("shops.py", SHOPS)
    project.write("test_judged.py", """
        import os, pytest
        from shops import *
        def judge(turn): return bool(os.environ.get("STRICT"))
        pytestmark = pytest.mark.change(
            FULL, changes="down", agent="sim:adaptive", judge=judge, turns=(1, 1), replicates=1
        )
        @pytest.fixture
        def strict(monkeypatch): monkeypatch.setenv("STRICT", "1")
        def test_one(change_tree): ...
        def test_two(change_tree, strict): ...
    """)  # fmt: skip
    project.run().assert_outcomes(passed=2)
    assert len(project.report()["studies"]) == 2


def test_a_call_that_joins_a_played_study_is_gated(suite):
    calls = (
        "def test_one(setshift): setshift.shift({0})\ndef test_two(setshift): setshift.shift({0})"
    )
    project = suite(calls.format(""))
    project.run(AGENT, "report=base.json")
    suite(calls.format("share='all'"))
    assert project.run(AGENT, "baseline=base.json", "=exact").ret == 0
    [result] = project.report()["results"]
    assert result["tests"] == ["test_0.py::test_one", "test_0.py::test_two"]


@pytest.mark.parametrize("scope", ["class", "module", "package"])
def test_a_play_under_a_neighbours_fixture_is_not_handed_on_once_that_is_gone(suite, scope):
    project = suite(WHOLE)
    project.write("a/__init__.py", "")
    project.write("a/conftest.py", f"""
        import app, pytest
        @pytest.fixture(scope={scope!r})
        def lite():
            app.FAILOVER = False
            yield
            app.FAILOVER = True
    """)  # fmt: skip
    project.write("a/test_a.py", HEAD.replace("tiny", "../tiny") + """
class TestLite:
    def test_plays_nothing(self, lite): ...
    def test_half(self, shift_result): assert shift_result.completion == 0.5
    def test_again(self, shift_result): assert shift_result.completion == 0.5
""")  # fmt: skip
    result = project.run(AGENT, "-opythonpath=.")
    result.assert_outcomes(passed=4)
    assert project.turns() == 2 * 2
    assert "because of the neighbours' fixture lite in a, which lasts for all of a" in result.text
    project.run(AGENT, "-opythonpath=.", "resume=last", "-k", "again").assert_outcomes(passed=1)
    assert project.turns() == 0


def test_a_fixture_that_a_hook_adds_by_name_splits_play(suite):
    project = suite(WHOLE + HALF)
    project.write("conftest.py", f"""
import app, pytest
@pytest.fixture
{LITE}
def pytest_collection_modifyitems(items): items[1].fixturenames.insert(0, "lite")
""")  # fmt: skip
    result = project.run(AGENT)
    result.assert_outcomes(passed=2)
    assert "because of the fixture lite, which a hook has added" in result.text


def test_the_header_says_what_a_fixtures_agent_takes_if_paths_cannot_share_a_beginning(suite):
    fixture = "@pytest.fixture\ndef setshift_agent(): return app.agent\n"
    assert "cannot be forked" not in suite(fixture + WHOLE).run("=plan").text
    two_paths = "@pytest.mark.shift(schedule=Schedule(['AB', 'AC'], turns=1))\n"
    text = suite(fixture + two_paths + WHOLE).run("=plan").text
    assert "3 turns to play in 1 study; up to 4 if the fixture's agent cannot be forked" in text


def test_a_test_that_is_named_alone_resumes_the_play_that_it_had_beside_its_neighbours(suite):
    neighbour = "@pytest.fixture(scope='module')\ndef db(): ...\ndef test_other(db): ...\n"
    project = suite(neighbour + WHOLE)
    project.run(AGENT)
    assert project.turns() == 2
    for selection in (["test_0.py::test_whole"], []):
        assert project.run(AGENT, "resume=last", *selection).ret == 0
        assert project.turns() == 0
