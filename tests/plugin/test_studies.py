"""Each study is played once, and scored for all of its tests."""

import pytest
from plugin.support import AGENT, ONE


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


def test_the_setshift_fixture_compares_settings_in_one_test(project):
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


@pytest.mark.parametrize("option", ["--setup-only", "--setup-plan", "--fixtures-per-test"])
def test_looking_at_fixtures_plays_nothing(project, option):
    project.tests()
    assert project.run("agent=bots:agent", option).ret == 0
    assert (project.turns(), (project.path / ".setshift").exists()) == (0, False)


def test_the_metrics_hook_adds_to_results_and_the_report(project):
    project.write("conftest.py", """
        def pytest_setshift_metrics(result):
            long = result.rate(lambda turn: len(turn.calls) > 1)
            return {"long": (long, "lower"), "replied": result.rate(lambda turn: turn.reply)}
    """)  # fmt: skip
    test = "def test_it(shift_result, shift_tree): assert shift_result.long == shift_tree.long"
    project.tests(f"{test} == 1 / 13", mark="endpoints='ABB'")
    project.run(AGENT, ONE).assert_outcomes(passed=1)
    [metrics] = project.scores()
    assert (metrics["long"]["gate"], metrics["replied"]["gate"]) == ("lower", None)


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ("{'phi': result.share}", "is taken"),
        ("{'x': 0.5}", "must return"),
        ("1 / 0", "ZeroDivision"),
        ("{'x': type(result.phi)([0, 1, 1])}", "one value per replicate"),
    ],
)
def test_a_bad_metrics_hook_loses_no_segment(project, answer, message):
    project.write("conftest.py", f"def pytest_setshift_metrics(result): return {answer}")
    project.tests()
    assert message in project.run(AGENT, ONE).text
    assert (project.turns(), project.report()["complete"]) == (53, False)
    project.write("conftest.py", "")
    project.run(AGENT, ONE, "resume=last").assert_outcomes(passed=9)
    assert project.turns() == 0


LARGE = """
    import weakref
    def large(turn): return (agent(turn), "x" * 600_000)[1]
    pytestmark = [pytestmark, pytest.mark.shift(agent=large, policy=[None, "adaptive"])]
    SEEN = []
    def test_first(shift_result):
        SEEN.append(weakref.ref(shift_result))
    def test_again(shift_result):
        assert len(shift_result.turns[0].reply) == 600_000
        assert (SEEN[0]() is None) == (not os.path.exists("conftest.py"))
"""


@pytest.mark.parametrize("has_hook", [False, True])
def test_a_large_study_leaves_memory_and_is_not_paid_for_again(project, has_hook):
    if has_hook:
        project.write("conftest.py", "import bots\ndef pytest_setshift_metrics(): bots.log('')")
    order = [f"test_user.py::test_{each}" for each in ("first", "again[no_policy-AB]")]
    project.tests(LARGE, mark="schedule=Schedule(['AB'], turns=1), replicates=1")
    # In this process, pytester would hold on to every result.
    project.run_apart("--setshift", *order).assert_outcomes(passed=3)
    # A hook may cost money, so its results are kept for the tests that are still to read them.
    assert project.turns() == 2 * (2 + has_hook)
    assert [study["spent"]["turns"] for study in project.report()["studies"]] == [2, 2]
