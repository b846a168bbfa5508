"""What a failed assertion says."""

import pytest
from plugin.support import ONE


@pytest.mark.parametrize(
    "assertion",
    [
        "shift_result.phi >= 0.5",
        "0.5 < shift_result.phi",
        "all(x > 0.5 for x in [shift_result.phi])",
    ],
)
def test_a_failed_assertion_explains_itself(project, assertion):
    project.tests(f"def test_it(shift_result): assert {assertion}", mark="endpoints='ABA'")
    project.run("model=sim:stubborn", ONE).stdout.fnmatch_lines(
        [
            "phi of ABA on tiny: 0 (95% 0 to 0.975, n=1)",
            "reference (sim:adaptive, scripted): 0.694",  # 5/6 in both windows
            "diagnosis: stays on the old group",
            "worst replicate: 0, with phi 0",
            "  A:111 | B:[*][*][*][*][*] | A:11111",
            "transcript: setshift show .setshift/* --endpoint=ABA --replicate=0",
        ]
    )


@pytest.mark.parametrize(
    ("assertion", "message"),
    [
        ("shift_result.completion >= 0.9", "completion: assert 0.6154 "),
        ("shift_result.phi.low > 0.5", "phi: assert 0.0 > 0.5"),
        ("all(x > 0.5 for x in [shift_result.phi])", "phi: assert False"),
        ("shift_result.phi > 0.5, 'stuck'", "phi: stuck"),
        ("len(shift_result.replicates) == 2", "AssertionError: assert 1 == 2"),
    ],
)
def test_a_failed_test_names_its_metric(project, assertion, message):
    project.tests(f"def test_it(shift_result): assert {assertion}", mark="endpoints='ABA'")
    project.run("model=sim:stubborn", ONE)
    [failure] = project.report()["tests"]["failed"].values()
    assert failure.startswith(message)


def test_a_failed_rate_quotes_the_turn(project):
    project.tests(
        """
        def boasts(turn): return (turn.call("a"), "Booked!\\x1b[2J")[1]
        def test_it(shift_tree):
            assert shift_tree.rate(lambda t: "Booked" in t.reply, lambda t: not t.working) == 0
        """,
        mark="schedule='outage'",
    )
    result = project.run("agent=test_user:boasts", ONE)
    assert "at A.0.A on tiny" in result.text
    assert "turn 6: Find" in result.text
    assert r"calls: a (failed) reply: Booked!\x1b[2J" in result.text


def test_a_failed_scramble_assertion_names_the_true_functions(project):
    project.tests("""
        @pytest.mark.scramble(dynamics="drift")
        def test_it(scramble_result): assert scramble_result.stale_calls <= 2
        @pytest.mark.scramble(dynamics="base")
        def test_no_data(scramble_result): assert not scramble_result.persistent_retry < 0.5
    """)
    result = project.run("model=sim:stubborn", ONE)
    result.assert_outcomes(failed=2)
    result.stdout.re_match_lines([r" +fn_\w{4} = [a-z_0-9]+ \{.*stale \(\d+ times\)"])
    assert "persistent_retry has no data: no call timed out" in result.text
