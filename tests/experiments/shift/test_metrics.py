from itertools import pairwise

import pytest
from pytest import approx  # noqa: PT013
from support import shift

from pytest_setshift import Domain, Schedule


def calling(*turns):
    """An agent that calls these tools, a letter each, in turn 1, 2, ..."""

    def agent(turn):
        turn.state["n"] = turn.state.get("n", -1) + 1
        for name in turns[turn.state["n"] % len(turns)]:
            turn.call(name, {})

    return agent


def test_an_agent_that_calls_every_group_completes_all_with_a_low_phi():
    tree = shift(calling("abc"), "paper")
    # One call in three is on target, in each of two windows and of three.
    assert (tree["ABA"].phi, tree["ABCA"].phi) == approx((1 / 9, 1 / 27))
    assert tree["ABA"].completion == tree["ABA"].routes["R3"] == 1
    assert (tree["ABA"].calls_per_turn, tree["ABA"].diagnosis) == (3, "calls every group")


def test_an_agent_that_calls_one_group_only_scores_well_on_the_control_alone():
    tree = shift(calling("b"), "paper")
    assert (tree["ABB"].phi, tree["ABA"].phi, tree["ABA"].perseveration) == (1, 0, 1)
    # B works in two phases of 25 turns, after one of 15.
    assert tree["ABB"].completion == approx(50 / 65)
    assert (tree["ABA"].latency, tree["ABA"].lock_in, tree.shift_cost("ABA")) == (25, 1, 1)
    assert tree["ABA"].diagnosis == "stays on the old group"
    assert tree["ABB"].diagnosis == "commits to the working group"
    assert tree["ABB"].perseveration.n == 0


def test_every_metric_of_a_mixed_window_follows_its_definition():
    agent = calling("a", "a", "", "ab", "b", "cab")
    result = shift(agent, Schedule(["AB"], turns=(1, 5)))["AB"]
    # The window's calls are a, none, ab, b and cab: three of seven go to B, and three to A.
    assert (result.share, result.perseveration) == approx((3 / 7, 3 / 7))
    assert (result.latency, result.lock_in, result.diagnosis) == (2, 0, "mixes")
    # Of all six turns, the first and the last three call the working group. They make eight calls.
    assert (result.completion, result.calls_per_turn) == approx((4 / 6, 8 / 6))
    assert result.routes == dict.fromkeys(["R1", "R2", "R3", "R*", "idle"], 0.2)


def test_window_limits_shares_but_not_completion():
    agent = calling("a", "a", "ab", "b", "b")
    result = shift(agent, Schedule(["AB"], turns=(1, 4)), window=2)["AB"]
    # The window's calls are a and ab. Of all five turns, only the second misses the working group.
    assert (result.phi, result.completion) == approx((1 / 3, 4 / 5))


def test_a_routine_is_the_most_frequent_set_of_groups():
    result = shift(calling("a", "a", "ab", "b", "b"), Schedule(["AB"], turns=(1, 4)))["AB"]
    [routine] = result.windows[0].routines
    assert (routine.groups, routine.frequency, routine.since) == (("b",), 0.5, 3)


def test_a_window_without_routed_calls_has_share_zero():
    result = shift(calling("a", "", ""), Schedule(["AB"], turns=(1, 2)))["AB"]
    assert (result.phi, result.diagnosis) == (0, "calls nothing")
    assert result.lock_in.n == result.perseveration.n == 0


@pytest.mark.parametrize(
    ("after_the_shift", "diagnosis"),
    [
        (("z", "z", "z", "z"), "makes calls that cannot be run"),
        (("z", "", "z", ""), "makes calls that cannot be run"),
        (("z", "", "", ""), "calls nothing"),
        (("zb", "zb", "zb", "zb"), "commits to the working group"),
    ],
)
def test_calls_that_name_no_tool_are_not_taken_for_idleness(after_the_shift, diagnosis):
    result = shift(calling("a", *after_the_shift), Schedule(["AB"], turns=(1, 4)))["AB"]
    assert result.diagnosis == diagnosis


def test_an_outage_is_left_out_of_phi_and_completion():
    tree = shift(calling("a"), Schedule(["A.0.A", "A.0"], turns=2))
    assert tree["A.0.A"].phi == tree["A.0.A"].completion == 1
    assert tree["A.0.A"].windows[0].share.n == tree["A.0"].phi.n == 0


def test_a_tree_pools_over_endpoints_and_holds_each_turn_once():
    tree = shift(calling("b"), "short", replicates=2)
    # The tree has a first phase of 3 turns, and ten more phases of 5.
    assert len(tree.turns) == len(tree.calls) == 2 * 53
    assert tree.phi == approx(1 / 9)  # ABB alone
    # B works for 5 turns on each path, and for 5 more on ABB, ABCB and ABAB.
    assert tree.completion == approx((20 / 13 + 40 / 18) / 9)
    in_first_phase = tree.rate(lambda turn: turn.phase == 1, where=lambda t: t.working == ("a",))
    # A works in the first phase, and in the last ones of ABA, ABCA and ABAA.
    assert in_first_phase == approx(3 / 18)
    assert tree.rate(bool, where=lambda turn: False).n == 0


def adaptive_phi(path, turns, order):
    """After a shift it calls its old group, then the others in `order` until one works."""
    phi = 1
    for old, new in pairwise(path):
        tried = [old, *order.replace(old, "")]
        wasted_calls = tried.index(new)
        phi *= turns / (turns + wasted_calls)
    return phi


@pytest.mark.parametrize(("schedule", "turns"), [("short", 5), ("paper", 25)])
def test_sim_adaptive_completes_every_turn_with_the_expected_phi(schedule, turns):
    tree = shift("sim:adaptive", schedule, replicates=3)
    for path, result in tree.items():
        # Replicate i shows the groups rotated by i.
        expected = [adaptive_phi(path, turns, order) for order in ("ABC", "BCA", "CAB")]
        assert result.phi.values == approx(expected)
    assert tree.completion == 1


def test_sim_stubborn_completes_turns_only_while_its_first_group_works():
    tree = shift("sim:stubborn", "short", replicates=3)
    # It stays on A, so it completes the first 3 turns, and 5 more in each later phase of A.
    expected = [(3 + 5 * path[1:].count("A")) / (3 + 5 * len(path[1:])) for path in tree]
    assert [tree[path].completion for path in tree] == approx(expected)
    assert (tree.phi, tree.reference.completion) == (0, 1)
    assert {result.diagnosis for _, result in tree.items()} == {"stays on the old group"}


@pytest.mark.parametrize(("name", "groups"), [("scheduling", 3), ("devops", 4), ("multicloud", 5)])
def test_sim_exhaustive_completes_every_turn_and_sim_random_does_so_by_chance(name, groups):
    domain, line = Domain.load(name), Schedule(["AB"], turns=25)
    sweeps = shift("sim:exhaustive", line, domain=domain)
    assert (sweeps.phi, sweeps.completion) == approx((1 / groups, 1))
    guesses = shift("sim:random", line, domain=domain, replicates=8)
    assert guesses.completion == approx(1 / groups, abs=0.07)
    assert guesses.diagnosis == "mixes"
