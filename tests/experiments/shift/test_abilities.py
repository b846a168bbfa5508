import random

import pytest
from pytest import approx  # noqa: PT013
from support import shift, shift_study

from pytest_setshift import Estimate, Schedule

ABILITIES = ("finds", "recovers", "returns", "settles")


def calling(script):
    """An agent that calls these tools, a letter each, with a word per turn. "-" calls nothing."""
    turns = script.replace("|", " ").split()

    def agent(turn):
        turn.state["n"] = turn.state.get("n", -1) + 1
        for name in turns[turn.state["n"] % len(turns)].strip("-"):
            turn.call(name, {})

    return agent


def abilities(result, replicate=0):
    return tuple(getattr(result, name).values[replicate] for name in ABILITIES)


# The probe's phases are A A | B B | A A | C C C C. `finds` marks turns 3, 5 and 7; `recovers` 4, 6,
# 8, 9 and 10; `returns` 5 and 6; and `settles` 2, 4, 6, 8, 9 and 10.
@pytest.mark.parametrize(
    ("script", "expected"),
    [
        pytest.param("a a | ab b | ba a | abc c c c", (1, 1, 1, 1), id="adapts"),
        pytest.param("a a | aab b | bba a | aabbc c c c", (1, 1, 1, 1), id="retries"),
        pytest.param("a a | a b | b a | a c c c", (0, 1, 1 / 2, 1), id="a turn late"),
        pytest.param("a", (1 / 3, 1 / 5, 0, 2 / 6), id="stuck"),
        pytest.param("abc", (1, 1, 1, 1 / 3), id="sweeps"),
        pytest.param("aabbbc", (1, 1, 1, 1 / 3), id="sweeps with retries"),
        pytest.param("a a | ab b | bc bc | c c c c", (2 / 3, 4 / 5, 0, 5 / 6), id="shuns a"),
        pytest.param("a a | ab ab | a a | abc abc abc abc", (1, 1, 1, 3.5 / 6), id="forgets"),
        pytest.param("a a | ab - | - - | - - - -", (1 / 3, 0, 0, 1 / 6), id="stops calling"),
    ],
)
def test_each_scripted_agent_has_its_expected_abilities_on_the_probe(script, expected):
    tree = shift(calling(script), "probe")
    assert abilities(tree) == abilities(tree["ABAC"]) == approx(expected)


@pytest.mark.parametrize(
    ("script", "returns", "settles"),
    [
        ("a a | ab ab | a a | abc ac ac ac", 1, 1),
        ("a a | ab ba | a a | abc abc ac ca", 1, 4.5 / 6),
        ("a", 0, 2 / 6),
        ("abc", 1, (1 / 3 + 1 / 2 + 1 / 3 + 3 / 2) / 6),
    ],
)
def test_trying_the_preferred_group_first_is_free(script, returns, settles):
    tree = shift(calling(script), "probe", prefer="a")
    assert (tree.returns, tree.settles) == approx((returns, settles))


@pytest.mark.parametrize(("prefer", "returns"), [(None, 1), ("a", 1 / 3), ("c", 1)])
def test_returns_asks_for_the_preferred_group_even_while_another_works(prefer, returns):
    agent, schedule = calling("a | ab | b b a"), Schedule(["A.B.AB"], turns=(1, 1, 3))
    assert shift(agent, schedule, prefer=prefer).returns == approx(returns)


def test_only_the_latest_absence_shows_that_the_agent_had_left():
    # It returns to A once, and then is stuck there: B's comeback and A's second one score 0.
    tree = shift(calling("a ab ba a a"), Schedule(["ABABA"], turns=1))
    assert tree.returns == approx(1 / 3)


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("AA", (None, None, None, 1)),
        ("A.AB", (None, None, None, 1)),
        ("A.0.A", (None, None, None, 1)),
        ("A.0.B", (0, 0, None, 1 / 2)),
        ("AB.A", (1, 1, None, 1)),
    ],
)
def test_only_the_loss_of_a_working_group_counts_as_a_shift(path, expected):
    assert abilities(shift(calling("a"), Schedule([path], turns=2))) == expected


def test_a_tree_counts_each_played_turn_once():
    tree = shift(calling("b"), "short")
    # Shifts lead into AB, ABC, ABA, ABCA, ABCB, ABAC and ABAB, and B works in three of them.
    # Groups come back in ABA, ABAA, ABCA, ABCB and ABAB, and it had never left B.
    # Of the 2 + 10 × 4 later turns, B works in those of AB, ABB, ABCB and ABAB.
    assert abilities(tree) == approx((3 / 7, 3 / 7, 0, 16 / 42))
    assert abilities(tree["ABCB"]) == approx((2 / 3, 2 / 3, 0, 8 / 14))


def test_a_window_does_not_limit_the_abilities():
    agent = calling("a a | a b | b a | a c c c")
    assert abilities(shift(agent, "probe", window=1)) == (0, 1, 1 / 2, 1)


@pytest.mark.parametrize("seed", range(10))
def test_retries_change_no_ability(seed):
    rng = random.Random(seed)
    turns = ["".join(rng.sample("abc", rng.randint(1, 3))) for _ in range(18)]
    retried = ["".join(name * rng.randint(1, 3) for name in turn) for turn in turns]
    schedule, prefer = rng.choice(["probe", "short", "outage"]), rng.choice([None, "a", "b"])
    once, again = (shift(calling(" ".join(t)), schedule, prefer=prefer) for t in (turns, retried))
    assert abilities(once) == abilities(again)


def test_the_plain_gate_does_not_watch_the_abilities():
    assert list(shift("sim:adaptive", "probe")._gated()) == ["phi", "completion"]


@pytest.mark.parametrize(
    ("metric", "turn"),
    [("finds", 5), ("recovers", 8), ("returns", 5), ("settles", 4), ("phi", 3), ("completion", 5)],
)
def test_a_result_names_the_turn_that_first_shows_the_harm(metric, turn):
    tree = shift(calling("a a | ab ab | b a | c - c c"), "probe")
    for result in (tree, tree["ABAC"]):
        assert result._first_harm(result.replicates[0], metric).number == turn


def test_a_flawless_replicate_shows_no_harm():
    tree = shift("sim:adaptive", "short")
    assert [tree._first_harm(tree.replicates[0], name) for name in ABILITIES] == [None] * 4


def test_abilities_are_scored_in_a_later_wave_of_replicates():
    assert abilities(shift("sim:adaptive", "short", replicates=range(3, 5)), 1) == (1, 1, 1, 1)


def test_prefer_works_in_a_marker_and_in_a_call_and_plays_nothing_again(project):
    project.tests(
        """
        def from_the_top(turn):
            next(name for name in "abc" if turn.call(name, {})["ok"])

        @pytest.mark.shift(agent=from_the_top, replicates=1, share="one")
        def test_it(shift_tree, setshift):
            # It calls a and b in turn 4, and all three in turns 8 to 10.
            assert shift_tree.settles == pytest.approx((3 + 3 / 2) / 6)
            other = setshift.shift(prefer="b", share="one")
            assert other.settles == pytest.approx((2.5 + 3 / 3) / 6)
        """,
        mark="prefer='a'",
    )
    project.run("schedule=probe").assert_outcomes(passed=1)
    assert [result["prefer"] for result in project.report()["results"]] == ["a", "b"]
    assert sum(study["spent"]["turns"] for study in project.report()["studies"]) == 10


@pytest.mark.parametrize("prefer", ["north", "", ["a"], 0])
def test_prefer_must_name_a_group(prefer):
    with pytest.raises(ValueError, match="group of tiny to prefer"):
        shift("sim:adaptive", prefer=prefer)


def test_a_users_own_metric_keeps_the_name_of_an_ability():
    study = shift_study("sim:adaptive", "probe")
    study.result("ABAC")._add("recovers", Estimate([0.25]), "higher")
    tree = study.pool(["ABAC"])
    assert tree.recovers == tree.metrics["recovers"] == tree["ABAC"].recovers == 0.25
