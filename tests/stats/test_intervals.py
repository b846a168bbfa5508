import random

import pytest
from scipy import stats

from pytest_setshift.stats.distributions import beta_quantile, t_quantile
from pytest_setshift.stats.intervals import bounded_interval, count_interval, t_interval


@pytest.mark.parametrize(
    ("interval", "totals", "sizes", "expected"),
    [
        (bounded_interval, [1] * 4, None, (0.39763536, 1.0)),
        (bounded_interval, [0] * 16, None, (0.0, 0.20590721)),
        (bounded_interval, [0.8] * 8, None, (0.54406793, 0.8594768)),
        (bounded_interval, [1] * 11 + [0] * 9, None, (0.31527813, 0.7694221)),
        (bounded_interval, [0, 0, 0, 0.25, 1 / 3, 0.5, 1, 1], None, (0.1273045, 0.71445684)),
        (bounded_interval, [3, 0, 8, 5], [4, 6, 10, 5], (0.18318651, 0.94006479)),
        (count_interval, [0, 2, 3, 11, 4, 0, 7, 5], None, (1.84464969, 8.67373361)),
        (count_interval, [0] * 20, None, (0.0, 0.18444397)),
        (count_interval, [4, 9, 0, 14], [2, 4, 1, 4], (1.24273637, 4.84800599)),
    ],
)
def test_vectors(interval, totals, sizes, expected):
    assert interval(totals, sizes or [1] * len(totals)) == pytest.approx(expected, abs=1e-7)


def test_quantiles_agree_with_scipy():
    rng = random.Random(0)
    for _ in range(300):
        a, b = (10 ** rng.uniform(-1.7, 4) for _ in "ab")
        p = rng.choice([0.025, 0.975])
        assert beta_quantile(p, a, b) == pytest.approx(stats.beta.ppf(p, a, b), abs=1e-9)
    for degrees in (1, 2, 7, 15, 999):
        for p in (0.8, 0.975, 0.99):
            assert t_quantile(p, degrees) == pytest.approx(stats.t.ppf(p, degrees), rel=1e-8)


@pytest.mark.parametrize("n", [1, 5, 16])
def test_is_clopper_pearson_on_binary_data(n):
    for k in range(n + 1):
        exact = stats.binomtest(k, n).proportion_ci()
        ours = bounded_interval([1] * k + [0] * (n - k), [1] * n)
        assert ours == pytest.approx((exact.low, exact.high), abs=1e-8)


def test_covers_the_mean_of_scores_that_pile_up_at_the_ends():
    rng = random.Random(1)
    samples = [rng.choices([0, 0.5, 1], [1, 1, 8], k=8) for _ in range(400)]
    intervals = [bounded_interval(sample, [1] * 8) for sample in samples]
    assert sum(low <= 0.85 <= high for low, high in intervals) >= 0.95 * 400


def test_t_interval_agrees_with_scipy():
    values = [3, -1, 4, 1.5]
    assert t_interval(values) == pytest.approx(stats.ttest_1samp(values, 0).confidence_interval())
