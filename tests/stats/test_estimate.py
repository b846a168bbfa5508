import copy
import math
import operator
import pickle
from fractions import Fraction

import numpy
import pytest

from pytest_setshift import Estimate

COUNT = (0, math.inf)
COMPARISONS = [operator.lt, operator.le, operator.eq, operator.ne, operator.ge, operator.gt]


def test_is_a_float_with_an_interval():
    estimate = Estimate([0.8] * 8)
    assert estimate == pytest.approx(0.8)
    assert (round(estimate, 1), f"{estimate:.0%}", estimate.n) == (0.8, "80%", 8)
    assert repr(estimate) == "0.8 (95% 0.544 to 0.859, n=8)"


def test_weights_make_a_ratio_of_sums_without_empty_replicates():
    estimate = Estimate([3 / 4, 0, 0.8, 1, 0], [4, 6, 10, 5, 0])
    assert estimate == pytest.approx(16 / 25)
    assert (estimate.n, estimate.values[-1]) == (4, None)
    assert (estimate.low, estimate.high) == pytest.approx((0.18318651, 0.94006479), abs=1e-7)


@pytest.mark.parametrize("n", range(1, 20))
def test_the_mean_of_equal_values_meets_them_as_a_threshold(n):
    assert all(Estimate([value] * n) == value for value in (0.1, 0.7, 0.9, 1 / 9))


@pytest.mark.parametrize("compare", COMPARISONS)
def test_nothing_passes_without_data(compare):
    empty, some = Estimate([None, None]), Estimate([1, 0])
    for missing in (empty, empty.low, 2 * empty, 1 - empty, abs(empty), round(empty, 2)):
        for left, right in [(missing, 0.5), (0, missing), (some, missing)]:
            with pytest.raises(AssertionError, match="no data"):
                compare(left, right)
        with pytest.raises(AssertionError, match="no data"):
            bool(missing)


ARITHMETIC = [
    *(operator.add, operator.sub, operator.mul, operator.truediv),
    *(operator.floordiv, operator.mod, operator.pow),
    lambda left, right: divmod(left, right)[0],
    lambda left, right: divmod(left, right)[1],
]


@pytest.mark.parametrize("calculate", ARITHMETIC)
@pytest.mark.parametrize("number", [1, 0.5, Fraction(1, 2), numpy.float64(1), Estimate([1])])
def test_no_arithmetic_makes_data_of_none(calculate, number):
    empty, some = Estimate([None]), Estimate([0.75])
    for result in (calculate(empty, number), calculate(number, empty)):
        with pytest.raises(AssertionError, match="has no data"):
            operator.ne(result, 7)
    assert calculate(some, number) == calculate(0.75, float(number))
    assert calculate(number, some) == calculate(float(number), 0.75)


@pytest.mark.parametrize(
    "use",
    [
        *(math.floor, math.ceil, math.trunc, round),
        *(operator.attrgetter("real"), operator.attrgetter("imag")),
        *(operator.methodcaller("conjugate"), operator.methodcaller("is_integer")),
        lambda value: sum([value, 1]),
        lambda value: numpy.float64(0.5) < value,
    ],
)
def test_no_other_use_makes_data_of_none(use):
    with pytest.raises(AssertionError, match="has no data"):
        operator.ne(use(Estimate([None])), 7)
    assert use(Estimate([0.75])) == use(0.75)


def test_one_replicate_of_a_count_has_no_bounds():
    estimate = Estimate([3], bounds=COUNT)
    assert estimate == 3
    with pytest.raises(AssertionError, match="no interval"):
        assert estimate.high < 5


def test_minus_is_paired_and_unweighted():
    difference = Estimate([1, 0.5, None, 1], [9, 1, 1, 1]).minus(Estimate([0.5, 0.5, 1, None]))
    assert (float(difference), difference.values) == (0.25, (0.5, 0, None, None))
    rescaled = Estimate([0.75, 0.5])
    assert (difference.low, difference.high) == (2 * rescaled.low - 1, 2 * rescaled.high - 1)


def test_a_difference_of_counts_has_a_t_interval():
    difference = Estimate([5, 9], bounds=COUNT).minus(Estimate([6, 6], bounds=COUNT))
    assert difference.low == pytest.approx(1 - 12.7062047 * 2)


@pytest.mark.parametrize("values", [[2], [-0.1], [math.nan]])
def test_refuses_values_out_of_bounds(values):
    with pytest.raises(ValueError, match="within its bounds"):
        Estimate(values)


def test_can_be_copied_and_pickled():
    estimate = Estimate([1, None, 4], bounds=COUNT)
    for twin in (copy.deepcopy(estimate), pickle.loads(pickle.dumps(estimate))):
        assert (twin.values, twin.high) == (estimate.values, estimate.high)
