import itertools
import math
import random
import statistics

import pytest

from pytest_setshift.stats.permutation import p_values
from pytest_setshift.stats.sequential import (
    baseline_is_enough,
    baseline_looks,
    decide,
    looks,
    more_replicates,
)


def coins(rng, chance, n):
    return [float(rng.random() < chance) for _ in range(n)]


def only(decision):
    [finding] = decision.findings
    return finding


def test_looks_scale_with_the_square_of_the_drop():
    assert looks(0.25) == (12, 24, 36, 48, 72, 96, 144)
    assert looks(0.5) == (3, 6, 9, 12, 18, 24, 36)
    assert looks(0.1) == (75, 150, 225, 300, 450, 600, 900)
    assert baseline_looks(0.25) == (48, 72, 96, 144)
    assert baseline_looks(0.125) == (192, 288, 384, 576)


@pytest.mark.parametrize(
    ("most", "expected"), [(48, (12, 24, 36, 48)), (30, (12, 24, 30)), (5, (5,))]
)
def test_a_limit_is_the_last_look(most, expected):
    assert looks(0.25, most) == expected


@pytest.mark.parametrize(
    ("column", "enough"),
    [
        ([1] * 47, False),
        ([1] * 48, True),
        # (0.25 / 6)² is 0.001736. These have v = 0.001704 and v = 0.002059.
        ([0] * 3 + [1] * 45, True),
        ([0] * 4 + [1] * 44, False),
        ([0, 1] * 48, False),
        ([0, 1] * 72, True),
        ([0, 1] * 12 + [None] * 24, False),
        ([0, 1] * 11 + [None] * 26, True),
    ],
)
def test_when_a_baseline_is_enough(column, enough):
    assert baseline_is_enough({"steady": [1] * len(column), "x": column}, 0.25) is enough


def test_a_steady_score_holds_at_the_first_look():
    decision = decide({"x": [1] * 48}, {"x": [1] * 12}, 0.25, studies=5)
    margin = 1.8 * math.sqrt(1 / 48**2 + 1 / 12**2)
    assert decision.verdict == "held"
    assert decision.level == pytest.approx(0.01 / (4 * 5))
    assert only(decision).interval == pytest.approx((-margin, margin))


def test_the_scores_that_regressed_come_largest_drop_first():
    old = {name: [1] * 48 for name in "abc"}
    decision = decide(old, {"a": [0.5] * 12, "b": [1] * 12, "c": [0.25] * 12}, 0.25)
    assert decision.verdict == "regressed"
    assert [(each.name, each.drop) for each in decision.regressed] == [("c", 0.75), ("a", 0.5)]
    assert all(each.p <= decision.level for each in decision.regressed)


def test_a_certain_drop_of_less_than_half_the_size_holds():
    assert decide({"x": [1] * 48}, {"x": [0.9] * 24}, 0.25).verdict == "held"
    assert decide({"x": [1] * 48}, {"x": [0.875] * 24}, 0.25).verdict == "regressed"


def test_replicates_that_score_as_in_the_baseline_never_regress():
    old = [0] * 12 + [1] * 36
    assert decide({"x": old}, {"x": old[:12]}, 0.25).verdict == "undecided"
    assert decide({"x": old}, {"x": old}, 0.25).verdict == "held"
    assert decide({"x": old[::-1]}, {"x": old[:12]}, 0.25).verdict == "regressed"


def test_a_score_that_the_baseline_mostly_lacks_is_not_gated():
    old = {"rare": [1] * 23 + [None] * 25}
    new = {"rare": [0] * 12, "added": [0] * 12}
    assert decide(old, new, 0.25).verdict == "undecided"
    decision = decide(old | {"x": [1] * 48}, new | {"x": [1] * 12}, 0.25)
    assert [each.verdict for each in decision.findings] == ["held", "not gated", "not gated"]
    assert decision.verdict == "held"


@pytest.mark.parametrize("column", [[None] * 12, [1] * 5 + [None] * 7, None])
def test_a_score_that_vanishes_has_regressed(column):
    new = {"y": [1] * 12}
    if column:
        new["x"] = column
    [finding] = decide({"x": [1] * 48, "y": [1] * 48}, new, 0.25).regressed
    assert (finding.name, finding.vanished, finding.old) == ("x", True, 1)


def test_a_score_that_falls_below_half_by_chance_has_not_regressed():
    old = [1, None] * 20 + [1] * 8
    assert decide({"x": old}, {"x": [1] * 5 + [None] * 7}, 0.25).verdict == "undecided"


def test_an_outlier_in_one_score_does_not_hide_a_drop_in_another():
    old = {"x": [1, 0] * 48, "steady": [0.9] * 2 + [1] * 94}
    decision = decide(old, {"x": [0] * 12, "steady": [1] * 12}, 0.25)
    # By chance, all 12 new replicates are among the 60 zeros one time in 2,000. Both outliers are
    # among them one time in 90, which would be the larger drop in standard deviations.
    assert decision.verdict == "regressed"


@pytest.mark.parametrize("seed", range(4))
def test_p_values_agree_with_trying_every_permutation(seed):
    rng = random.Random(seed)
    columns = [[rng.randrange(7) / 6 for _ in range(9)] for _ in range(3)]
    for column in columns:
        column += [rng.randrange(4) / 6 for _ in range(4)]

    def drop(column, new):
        old = [value for index, value in enumerate(column) if index not in new]
        return statistics.fmean(old) - statistics.fmean(column[index] for index in new)

    spreads = [statistics.pstdev(column) for column in columns]
    maxima = []
    for new in itertools.combinations(range(13), 4):
        drops = [drop(column, new) for column in columns]
        maxima.append(max(d / s if d >= 0.1 else 0 for d, s in zip(drops, spreads, strict=True)))
    observed = [drop(column, range(9, 13)) for column in columns]
    tested = [index for index in range(3) if observed[index] >= 0.1]
    expected = [
        statistics.fmean(t >= observed[index] / spreads[index] - 1e-9 for t in maxima)
        for index in tested
    ]
    found = p_values(columns, tested, new_size=4, least_drop=0.1, level=0.001)
    assert found == pytest.approx(expected, abs=0.015)


def test_a_small_p_value_agrees_with_fishers_exact_test():
    column = [0] * 30 + [1] * 114 + [0] * 60 + [1] * 84
    ways = sum(math.comb(90, k) * math.comb(198, 144 - k) for k in range(60, 91))
    [p] = p_values([column], [0], new_size=144, least_drop=0.125, level=0.01 / 140)
    assert p == pytest.approx(ways / math.comb(288, 144), rel=0.5)


def test_intervals_agree_with_verdicts_in_any_order_of_columns():
    rng = random.Random(0)
    seen = set()
    for _ in range(40):
        old = {name: coins(rng, 0.9, 48) for name in "ab"}
        new = {name: coins(rng, rng.uniform(0.3, 1), 24) for name in "ab"}
        decision = decide(old, new, 0.25)
        assert decision == decide(dict(reversed(old.items())), new, 0.25)
        for finding in decision.findings:
            low, high = finding.interval
            agrees = {"held": high < 0.25, "regressed": low > 0, "undecided": high >= 0.25}
            assert agrees[finding.verdict]
            seen.add(finding.verdict)
    assert len(seen) == 3


def test_how_many_more_replicates_an_undecided_score_needs():
    # 1.8 √(1/48² + 1/n²) is below 0.25 from n = 8.
    assert more_replicates([1] * 48, [1] * 4, 0.25, 0.0025) == 4
    # The baseline's error alone, 0.075, is too much to confirm a drop of 1/6 or rule out 0.25.
    assert more_replicates([0, 1] * 24, [0, 0, 1] * 16, 0.25, 0.0025) is None
    assert more_replicates([1] * 48, [], 0.25, 0.0025) is None
