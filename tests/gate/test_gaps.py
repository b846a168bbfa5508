"""The gate on scores that are often without a value, as those of scenarios are."""

import pytest

from pytest_setshift import Estimate
from pytest_setshift.formats.report import Report, ResultEntry, StudyEntry
from pytest_setshift.formats.score import Score
from pytest_setshift.gate.baseline import flaws_as_baseline
from pytest_setshift.gate.decision import run_gate
from pytest_setshift.report.verdict import in_terminal, what_a_pass_shows
from pytest_setshift.stats.sequential import (
    Gaps,
    baseline_is_enough,
    baseline_looks,
    decide,
    looks,
    possible_baseline_looks,
)


def every(nth, size, value=1):
    """A column with a value in one replicate of so many."""
    return [None if index % nth else value for index in range(size)]


def report(columns, *, scenarios=8, detect=None):
    """A study with these values of `coped` by change. A change without any has no result."""
    labels = {
        "kind": "change",
        "agent": "mine",
        "model": None,
        "options": {},
        "seed": 0,
        "policy": None,
        "domain": "shop",
        "scenarios": scenarios,
        "digests": {"scenarios": str(scenarios)},
        "test_digests": {"scenarios": str(scenarios)},
    }
    untested = [name for name, values in columns.items() if set(values) == {None}]
    study = StudyEntry(
        **labels,
        id="study",
        replicates=len(columns["none"]),
        forks=True,
        segments="",
        paths={name: [] for name in columns},
        lost=dict.fromkeys(untested, "nothing was tested"),
        untested=untested,
    )
    results = [
        ResultEntry(
            **labels,
            study="study",
            endpoint=name,
            diagnosis="",
            metrics={"coped": Score.of(Estimate(values), "higher")},
        )
        for name, values in columns.items()
        if name not in untested
    ]
    return Report(complete=not untested, run="", detect=detect, studies=[study], results=results)


def judged(old, new, *, exact=False, **keywords):
    baseline, run = report(old, **keywords), report(new, **keywords)
    gate = run_gate(baseline, run, name="base.json", exact=exact)
    return gate, " ".join(" ".join(in_terminal(run, gate)).split())


@pytest.mark.parametrize(("nth", "stretch"), [(1, 1), (2, 2), (3, 3), (4, 4), (12, 4)])
def test_the_rarest_score_stretches_the_looks_up_to_four_times(nth, stretch):
    columns = {"common": every(1, 24), "rare": every(nth, 24), "never": [None] * 24}
    assert Gaps.of(columns, scenarios=8) == Gaps(8, stretch)


def test_no_look_comes_before_every_scenario_is_played():
    assert looks(0.5, gaps=Gaps(8, 2)) == (8, 12, 18, 24, 36, 48, 72)
    assert looks(0.5, gaps=Gaps(70, 2)) == (70, 72)
    assert looks(0.5, gaps=Gaps(200, 2)) == baseline_looks(0.5, Gaps(200, 2)) == (200,)
    assert baseline_looks(0.5, Gaps(8, 1)) == (24, 36)
    assert baseline_looks(0.25, Gaps(8, 3)) == (144, 216, 288, 432)


def test_a_baseline_with_gaps_may_end_at_any_stretch_of_its_looks():
    assert possible_baseline_looks(0.5, 8) == (24, 36, 48, 54, 72, 96, 108, 144)


@pytest.mark.parametrize(
    ("column", "enough"),
    [
        (every(2, 72), False),
        (every(2, 96), True),
        # With 24 equal values, v is (0.25 / 6) ** 2. One in twelve has 16 at 192, and 24 at 288.
        (every(12, 192), False),
        (every(12, 288), True),
        # One in 64 would have 9 at the last look, and 1.8 * sqrt(2) / 9 is more than 0.25.
        (every(64, 192), True),
    ],
)
def test_when_a_baseline_with_gaps_is_enough(column, enough):
    columns = {"none": every(1, len(column)), "rare": column}
    assert baseline_is_enough(columns, 0.25, Gaps.of(columns, 8)) is enough


def test_a_score_with_a_value_in_a_third_of_the_replicates_is_gated():
    old = {"none": every(1, 36), "late_write": every(3, 36)}
    gate, text = judged(old, old | {"late_write": every(3, 36, value=0)}, detect=0.5)
    assert not gate.passed
    assert "regressed: on shop under late_write" in text
    assert judged(old, old, detect=0.5)[0].passed


def test_fewer_values_than_in_the_baseline_are_no_regression_by_themselves():
    decision = decide({"x": every(2, 96)}, {"x": every(4, 96)}, 0.25, gaps=Gaps(8, 2))
    assert decision.verdict == "held"


def test_a_commit_that_breaks_only_the_last_scenarios_of_the_pool_is_caught():
    old, new = {"none": [1] * 70}, {"none": [1] * 30 + [0] * 40}
    gate, _ = judged(old, new, scenarios=70, detect=0.5)
    assert [change.replicates for change in gate.regressions] == [70]


@pytest.mark.parametrize("rule", [{}, {"exact": True}, {"detect": 0.5}])
def test_no_gate_passes_on_a_part_of_the_scenarios(rule):
    gate, text = judged({"none": [1] * 70}, {"none": [1] * 30}, scenarios=70, **rule)
    assert not gate.passed
    assert "has 70 scenarios, of which 30 replicates would play only 30" in text


@pytest.mark.parametrize("rule", [{}, {"exact": True}, {"detect": 0.5}])
def test_a_broken_control_is_named_although_the_changes_have_no_result(rule):
    old = {"none": [1] * 24, "late_write": every(2, 24)}
    gate, text = judged(old, {"none": [0] * 24, "late_write": [None] * 24}, **rule)
    assert (gate.passed, gate.problems, gate.not_run) == (False, [], [])
    assert "regressed: on shop under none" in text


@pytest.mark.parametrize("rule", [{}, {"exact": True}, {"detect": 0.5}])
def test_a_change_that_has_lost_all_its_values_fails_the_gate_by_name(rule):
    old = {"none": [1] * 24, "late_write": every(2, 24)}
    gate, text = judged(old, old | {"late_write": [None] * 24}, **rule)
    assert not gate.passed
    assert "late_write on shop has no result: nothing was tested" in text


@pytest.mark.parametrize("detect", [None, 0.5])
def test_a_change_that_is_too_rare_fails_the_gate_by_name(detect):
    # The plain gate needs 7 pairs. Under 0.5, 1.8 * sqrt(2) / n must be below it, so n above 5.
    columns = {"none": [1] * 48, "down": every(6, 48), "stale": every(10, 48)}
    gate, text = judged(columns, columns, detect=detect)
    assert not gate.passed
    assert "too rare to gate, for mine on shop: stale (a value to compare in 5 of 48" in text
    assert "tool=" in text
    # 7 * 48 / 5 is 67.2, which takes nine rounds of the eight scenarios.
    assert ("--setshift-replicates=72 or more" in text) == (detect is None)
    [warning] = flaws_as_baseline(report(columns, detect=detect))
    assert "stale" in warning


def test_the_exact_gate_needs_one_replicate_with_a_value_on_both_sides():
    old = {"none": [1] * 8, "stale": every(8, 8)}
    assert judged(old, old, exact=True)[0].passed
    gate, text = judged(old, old | {"stale": every(8, 8)[::-1]}, exact=True)
    assert not gate.passed
    assert "stale (a value to compare in 0 of 8 replicates)" in text


def test_another_scenario_needs_a_new_baseline():
    old, new = report({"none": [1] * 8}), report({"none": [1] * 9}, scenarios=9)
    assert run_gate(old, new, name="", exact=False).problems == [
        "the scenarios of shop have changed since the baseline (8 then, and 9 now). "
        "Adding, removing or editing a scenario needs a new baseline"
    ]


def test_the_pooled_score_leaves_the_control_out():
    old = {name: [1] * 8 for name in ("none", "down", "stale")}
    gate, _ = judged(old, old | {"down": [0] * 8})
    [pooled] = [change for change in gate.changes if change.path is None]
    assert (pooled.old, pooled.new) == (1, 0.5)


def test_a_pass_counts_the_scores_that_are_perhaps_worse():
    # Five replicates that fall alike have p = 1 / 32.
    old, new = {"none": [1] * 8}, {"none": [0] * 5 + [1] * 3}
    gate, _ = judged(old, new)
    finding, _ = what_a_pass_shows(report(new), gate)
    assert finding == "no drop was clear enough to fail the gate, but 1 score is perhaps worse"
    assert gate.changes[0].detectable > 5 / 8
