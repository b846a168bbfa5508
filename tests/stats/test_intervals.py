import math
import random
import statistics

import pytest
from scipy import stats

from pytest_setshift.stats.intervals import (
    beta_quantile,
    bounded_interval,
    count_interval,
    t_interval,
    t_quantile,
)


def padded_beta(totals, sizes, pad):
    """The Beta distribution with the mean and variance of a share that has one more replicate.

    That one has the mean size and the value `pad`. The variance is the Bayesian bootstrap's.
    """
    size = statistics.fmean(sizes)
    totals, sizes = [*totals, pad * size], [*sizes, size]
    n, mean = len(sizes), sum(totals) / sum(sizes)
    residuals = [(total - mean * each) / size for total, each in zip(totals, sizes, strict=True)]
    variance = sum(residual**2 for residual in residuals) / (n * (n + 1))
    strength = mean * (1 - mean) / variance - 1
    return stats.beta(mean * strength, (1 - mean) * strength)


@pytest.mark.parametrize(
    ("totals", "sizes"),
    [
        ([0.8] * 8, [1] * 8),
        ([0, 0, 0, 0.25, 1 / 3, 0.5, 1, 1], [1] * 8),
        ([3, 0, 8, 5], [4, 6, 10, 5]),
    ],
)
def test_a_share_is_padded_at_each_end(totals, sizes):
    expected = padded_beta(totals, sizes, 0).ppf(0.025), padded_beta(totals, sizes, 1).ppf(0.975)
    assert bounded_interval(totals, sizes) == pytest.approx(expected)


def test_a_perfect_score_reaches_down_to_where_it_would_be_rare():
    # At the lower end p, four successes in a row have the chance p ** 4 = 0.025.
    assert bounded_interval([1] * 4, [1] * 4) == pytest.approx((0.025 ** (1 / 4), 1))


@pytest.mark.parametrize(
    ("totals", "sizes", "error"),
    [
        # A plain mean has its usual standard error.
        ([0, 2, 3, 11, 4, 0, 7, 5], [1] * 8, stats.sem([0, 2, 3, 11, 4, 0, 7, 5])),
        # The rate is 3, so the residuals are -3, 3, -3 and 3, over a mean size of 2.5.
        ([0, 15, 0, 15], [1, 4, 1, 4], stats.sem([-3, 3, -3, 3]) / 2.5),
        # Equal counts get the error of a Poisson count of 12, over a size of 4.
        ([3] * 4, [1] * 4, math.sqrt(12) / 4),
    ],
)
def test_a_count_has_a_t_interval_on_the_log_scale(totals, sizes, error):
    rate = sum(totals) / sum(sizes)
    ends = stats.t.interval(0.95, len(totals) - 1, loc=math.log(rate), scale=error / rate)
    assert count_interval(totals, sizes) == pytest.approx([math.exp(end) for end in ends])


def test_a_count_of_nothing_reaches_up_to_where_it_would_be_rare():
    low, high = count_interval([0] * 20, [1] * 20)
    assert (low, stats.poisson.pmf(0, 20 * high)) == pytest.approx((0, 0.025))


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
