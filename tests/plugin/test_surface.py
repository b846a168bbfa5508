"""Markers, fixtures, ids, and who plays."""

import pytest

NINE = ["ABC", "ABA", "ABB", "ABCA", "ABCB", "ABCC", "ABAC", "ABAB", "ABAA"]
ONE = "replicates=1"


def ids(project, *arguments):
    lines = project.run("--collect-only", "-q", *arguments).outlines
    return [line.partition("::")[2] for line in lines if "::" in line]


def test_ids(project):
    project.tests("""
        def test_endpoint(shift_result): ...
        def test_tree(shift_tree): ...
        def test_condition(scramble_result): ...
        @pytest.mark.shift(
            domain=["devops"], framing=["competing"], policy=[None, "adaptive"],
            options=[{"temperature": 0}], endpoints="ABB",
        )
        def test_lists(shift_result): ...
        @pytest.mark.scramble(dynamics=Dynamics(p_fail=0.3, window=8))
        def test_custom(scramble_dynamics): ...
    """)
    conditions = ["control", "base", "failure", "drift", "window", "all"]
    assert ids(project) == [
        *(f"test_endpoint[{path}]" for path in NINE),
        "test_tree",
        *(f"test_condition[{name}]" for name in conditions),
        "test_lists[temperature=0-devops-competing-no_policy-ABB]",
        "test_lists[temperature=0-devops-competing-adaptive-ABB]",
        "test_custom[p_fail=0.3,window=8]",
    ]
    both = ids(project, "model=sim:adaptive", "model=sim:random", "-k", "test_tree")
    assert both == ["test_tree[sim:adaptive]", "test_tree[sim:random]"]


def test_fixtures_that_play_nothing_run_in_a_bare_pytest(project):
    project.tests("""
        @pytest.mark.shift(endpoints="ABA")
        def test_shift(shift_domain, shift_schedule, shift_endpoint):
            assert (shift_domain.name, shift_schedule.name) == ("tiny", "short")
            assert shift_endpoint == Endpoint("ABA", ("a",), "reversal", "reversal", "ABB")

        def test_map(scramble_map):
            assert scramble_map[scramble_map.identifier("read_file")] == "read_file"
            assert len(scramble_map.items() - scramble_map.drift().items()) == 7

        def test_other(): ...
    """)
    project.run().assert_outcomes(passed=3)
    project.run("-m", "not setshift").assert_outcomes(passed=1, deselected=2)
    assert not (project.path / ".setshift").exists()


@pytest.mark.parametrize(
    "ini", ["setshift_agent = bots:agent", "addopts = --setshift-agent=bots:agent"]
)
def test_a_bare_pytest_spends_nothing(project, ini):
    project.write("pytest.ini", f"[pytest]\n{ini}\nsetshift_report = out.json")
    project.tests("""
        def test_marker(shift_tree): ...
        def test_fixture(setshift): setshift.shift()
        @pytest.mark.shift(agent=agent)
        def test_object(shift_tree): ...
        @pytest.mark.shift(agent="sim:adaptive", replicates=1)
        def test_scripted(shift_tree): assert shift_tree.completion == 1
    """)
    result = project.run("-rs")
    result.assert_outcomes(skipped=3, passed=1)
    assert "it would play an agent" in result.text
    assert (project.turns(), (project.path / "out.json").exists()) == (0, False)
    project.run("--setshift", ONE).assert_outcomes(passed=4)


def test_options_in_the_environment_count_as_typed(project, monkeypatch):
    project.tests()
    monkeypatch.setenv("PYTEST_ADDOPTS", "--setshift-model=sim:adaptive --setshift-replicates=1")
    result = project.pytester.runpytest_subprocess("-p", "setshift")
    result.assert_outcomes(passed=9)


@pytest.mark.parametrize(("selection", "turns"), [([], 265), (["-k", "ABB"], 65)])
def test_a_segment_is_paid_for_once(project, selection, turns):
    project.tests(
        """
        def test_one(shift_result): ...
        def test_tree(shift_tree): ...
        @pytest.mark.shift(window=5)
        def test_window(shift_result): ...
        @pytest.mark.shift(schedule=Schedule(["ABB"], turns=(15, 25, 25)))
        def test_own_schedule(shift_result): ...
        def test_fixture(setshift): setshift.shift(endpoints="control")
    """,
        mark="share='one'",
    )
    result = project.run("agent=bots:agent", "schedule=paper", "replicates=2", *selection)
    assert (result.ret, project.turns()) == (0, 2 * turns)
    assert f"setshift: {2 * turns} turns to play" in result.text


def test_skipped_tests_cost_nothing(project):
    project.tests("""
        @pytest.mark.skip
        def test_skip(shift_tree): ...
        @pytest.mark.skipif(True, reason="")
        def test_skipif(shift_tree): ...
        @pytest.mark.skipif("1 + 1 == 2")
        def test_text(shift_tree): ...
        @pytest.mark.xfail(run=False)
        def test_not_run(shift_tree): ...
        @pytest.mark.skipif("1 + 1 == 3")
        @pytest.mark.shift(endpoints="ABB")
        def test_runs(shift_result): ...
    """)
    result = project.run("agent=bots:agent", ONE)
    result.assert_outcomes(passed=1, skipped=3, xfailed=1)
    assert (project.turns(), "13 turns to play" in result.text) == (13, True)
    assert project.report()["complete"]


def test_where_the_agent_comes_from(project):
    project.write("sub/who.py", "def make(name): return lambda turn: (turn.call('a'), name)[1]\n"
                  "ini, typed, marked = map(make, ['ini', 'typed', 'marked'])")  # fmt: skip
    project.write("pytest.ini", "[pytest]\nsetshift_agent = sub/who.py:ini")
    project.write("sub/test_who.py", """
        import pytest
        pytestmark = pytest.mark.shift("../tiny.yaml", endpoints="ABB", replicates=1)
        def test_plain(shift_tree): print("plain", shift_tree.turns[0].reply)
        class TestFixture:
            @pytest.fixture
            def setshift_agent(self): return lambda turn: (turn.call("a"), "fixture")[1]
            def test_it(self, shift_tree): print("class", shift_tree.turns[0].reply)
            @pytest.mark.shift(agent="who.py:marked")
            def test_marked(self, shift_tree): print("marker", shift_tree.turns[0].reply)
    """)  # fmt: skip
    for arguments, expected in [
        (["--setshift"], ["plain ini", "class fixture", "marker marked"]),
        (["agent=sub.who:typed"], ["plain typed", "class typed", "marker marked"]),
    ]:
        text = project.run("-s", *arguments).text
        assert [each for each in expected if each in text] == expected


def test_two_agents_never_share_results(project):
    project.tests(
        """
        import functools
        def says(word): return lambda turn: (turn.call("a"), log(word), word)[2]
        def speak(word, turn): return says(word)(turn)

        @pytest.fixture
        def setshift_agent(word): return says(word.upper().lower())
        class Word(str): ...

        @pytest.mark.parametrize("word", ["a", "b"])
        def test_parameters(shift_tree, word): assert shift_tree.turns[0].reply == word
        @pytest.mark.parametrize("word", ["b"])
        def test_again(shift_tree, word): assert shift_tree.turns[0].reply == word
        @pytest.mark.parametrize("word", [Word("c")])
        def test_object(shift_tree, word): assert shift_tree.turns[0].reply == word
        @pytest.mark.parametrize("word", [Word("d")])
        def test_other_object(shift_tree, word): assert shift_tree.turns[0].reply == word

        @pytest.mark.parametrize("word", ["unused"])
        def test_closures(setshift, word):
            for each in "ef":
                for agent in (says(each), functools.partial(speak, each)):
                    assert setshift.shift(agent=agent).turns[0].reply == each
        """,
        mark="schedule=Schedule(['AB'], turns=1)",
    )
    project.run("--setshift", ONE).assert_outcomes(passed=6)
    assert project.turns() == 2 * (5 + 4)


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


def test_the_agent_hook(project):
    project.write("conftest.py", """
        import bots
        def pytest_setshift_agent(spec, config):
            return bots.agent if spec in ("acme:large", "mine") else None
    """)  # fmt: skip
    project.tests()
    for choice in ("model=acme:large", "agent=mine"):
        project.run(choice, ONE).assert_outcomes(passed=9)
        assert project.turns() == 53
    project.run("model=sim:adaptive", ONE).assert_outcomes(passed=9)


def test_comparing_settings_in_one_test(project):
    project.tests("""
        def test_it(setshift):
            good, bad = (setshift.shift(agent=f"sim:{name}") for name in ("adaptive", "stubborn"))
            assert good.completion.minus(bad.completion).low > 0
            assert setshift.scramble(dynamics="control", agent="sim:adaptive").actions == 25

        def test_needs_one_condition(setshift):
            setshift.scramble(agent="sim:adaptive")
    """)
    result = project.run()
    result.assert_outcomes(passed=1, failed=1)
    assert 'such as dynamics="drift"' in result.text


def test_an_unused_plugin_is_silent_and_imports_little(project):
    project.write("test_plain.py", """
        import sys
        def test_it():
            assert not {"pydantic", "httpx", "yaml", "pytest_setshift.core"} & set(sys.modules)
    """)  # fmt: skip
    project.write("conftest.py", """
        import sys
        def pytest_sessionfinish(): assert "pydantic" not in sys.modules
    """)  # fmt: skip
    for arguments in ([], ["-n1"]):
        result = project.run_apart("-q", *arguments)
        result.assert_outcomes(passed=1)
        assert "setshift" not in result.text


def test_a_fixtures_patches_count_even_when_another_agent_wins(project):
    project.tests("""
        @pytest.fixture(params=["a", "b"])
        def setshift_agent(request, monkeypatch): monkeypatch.setenv("WORD", request.param)
        def echo(turn): return (turn.call("a"), os.environ["WORD"])[1]
        def test_it(shift_tree): assert shift_tree.turns[0].reply == os.environ["WORD"]
    """)
    project.run("agent=test_user:echo", ONE).assert_outcomes(passed=2)


def test_a_typed_model_replaces_one_in_addopts(project):
    project.write("pytest.ini", "[pytest]\naddopts = --setshift-model=sim:random")
    project.tests("def test_it(shift_tree): ...")
    project.run("model=sim:adaptive", ONE).assert_outcomes(passed=1)
    assert {result["model"] for result in project.report()["results"]} == {"sim:adaptive"}


def test_the_fixtures_of_one_test_have_one_model(project):
    project.tests("""
        @pytest.mark.shift(endpoints="ABB")
        def test_it(shift_result, setshift): assert setshift.shift()["ABB"] is shift_result
    """)
    project.run("model=sim:adaptive", "model=sim:random", ONE).assert_outcomes(passed=2)


@pytest.mark.parametrize("option", ["--setup-only", "--setup-plan", "--fixtures-per-test"])
def test_looking_at_fixtures_plays_nothing(project, option):
    project.tests()
    assert project.run("agent=bots:agent", option).ret == 0
    assert (project.turns(), (project.path / ".setshift").exists()) == (0, False)
