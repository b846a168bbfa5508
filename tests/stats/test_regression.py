import itertools
import math
import random

import pytest
from scipy import stats

from pytest_setshift.stats.regression import MaxT


def max_t(columns):
    return MaxT(columns).p_values


D = [0.5, 0.25, 0, 1, -0.25, 0.5, 0.75, 0.25]


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        # Equal changes are as extreme only if no sign is flipped.
        ([[0.5] * 4], [1 / 2**4]),
        ([[0.5] * 7], [1 / 2**7]),
        ([[0] * 8], [1.0]),
        # The sum of D is as large if at most one of its three quarters is negative, which makes
        # four ways. Its zero can have either sign.
        ([D], [4 * 2 / 2**8]),
        # A column that is the same again adds no new maximum, and so costs nothing.
        ([D, D], [4 * 2 / 2**8] * 2),
    ],
)
def test_p_values_counted_by_hand(columns, expected):
    assert max_t(columns) == pytest.approx(expected)


@pytest.mark.parametrize("n", [8, 16, 32])
def test_where_nothing_varies_seven_replicates_must_fall(n):
    # 2 ** -7 is the first p-value below 0.01.
    share = MaxT([[0] * n]).detectable_share([(1, 1)] * n, 0.01)
    assert 0.8 < stats.binom.sf(6, n, share) < 0.96


def test_no_share_is_detectable_in_a_score_that_has_too_little_to_lose():
    assert MaxT([[0] * 8]).detectable_share([(1, 1)] * 6 + [(0, 0)] * 2, 0.01) is None


def test_the_detectable_share_grows_with_the_family():
    rng = random.Random(0)
    noise = [[rng.gauss(0, 1) for _ in range(24)] for _ in range(20)]
    alone, among = (MaxT(each).detectable_share([(1, 1)] * 24, 0.01) for each in ([[0]], noise))
    assert among > alone + 0.1


@pytest.mark.parametrize("n", [3, 9, 11])
def test_agrees_with_the_definition(n):
    rng = random.Random(n)
    columns = [[rng.gauss(0.3, 1) for _ in range(n)] for _ in range(3)]
    units = [[d / math.hypot(*column) for d in column] for column in columns]
    maxima = [
        max(sum(s * u for s, u in zip(signs, column, strict=True)) for column in units)
        for signs in itertools.product([1, -1], repeat=n)
    ]
    expected = [sum(t >= sum(column) - 1e-9 for t in maxima) / 2**n for column in units]
    assert max_t(columns) == pytest.approx(expected)


def test_samples_sign_vectors_beyond_twelve_replicates():
    assert max_t([[0.5] * 32]) == [1 / 4096]
    # Five changes the same way, among zeros: one sign vector in 32 is as extreme.
    assert max_t([[1] * 5 + [0] * 15])[0] == pytest.approx(1 / 32, abs=0.01)


@pytest.mark.parametrize("seed", range(20))
def test_a_mean_lies_beyond_its_margin_exactly_where_the_test_rejects(seed):
    rng = random.Random(seed)
    n = rng.randint(7, 16)
    columns = [[rng.gauss(shift, 1) for _ in range(n)] for shift in (0, 0.8, 1.2, 3)]
    test = MaxT(columns)
    for column, p in zip(columns, test.p_values, strict=True):
        margin = test.margin(column, 0.01)
        assert (margin is not None and sum(column) / n > margin) == (p <= 0.01)
