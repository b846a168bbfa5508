"""Who plays, and under which name."""

import json

from plugin.support import ONE, refused


def test_the_agent_comes_from_marker_command_line_fixture_or_ini_file(project):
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


def test_the_agent_hook_gives_a_spec_its_meaning(project):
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


def test_a_fixtures_patches_count_even_when_another_agent_wins(project):
    project.tests("""
        @pytest.fixture(params=["a", "b"])
        def setshift_agent(request, monkeypatch): monkeypatch.setenv("WORD", request.param)
        def echo(turn): return (turn.call("a"), os.environ["WORD"])[1]
        def test_it(shift_tree): assert shift_tree.turns[0].reply == os.environ["WORD"]
    """)
    project.run("agent=test_user:echo", ONE).assert_outcomes(passed=2)


def test_a_scripted_model_never_replaces_the_fixtures_agent(project):
    project.tests(
        "@pytest.fixture\ndef setshift_agent(): return agent\ndef test_it(shift_tree): ..."
    )
    refused(project, "would not test your agent", "model=sim:adaptive")


def test_a_hook_may_not_answer_for_a_scripted_agent(project):
    project.write("conftest.py", "import bots\ndef pytest_setshift_agent(): return bots.agent")
    project.tests(mark="agent='sim:adaptive'")
    refused(project, "must stay a free, scripted agent")


def test_a_key_bound_to_an_agent_is_not_in_its_name(project):
    project.tests("""
        import functools
        def keyed(first, turn, api_key, mode): agent(turn)
        def test_it(setshift):
            setshift.shift(agent=functools.partial(keyed, "k3y" * 12, api_key="k3y", mode="x"))
    """)
    text = project.run(ONE).text + json.dumps(project.report())
    assert ("k3y" in text, "mode='x'" in text) == (False, True)
