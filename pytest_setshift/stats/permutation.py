"""The two-sample permutation test with max-T: did any of several scores fall?

A column holds one score's values in 0..1, None where it is undefined: the old run's replicates,
and then the new run's. A permutation deals the replicates out afresh to the two runs.

A strict level takes hundreds of thousands of permutations, so they are worked on in batches. A
*mask* is an integer with one bit for each permutation of a batch, and one `&` or `^` serves all.
"""

import math
import random
import statistics
from collections.abc import Sequence

from pytest_setshift.core.seeds import seeded

Column = Sequence[float | None]

_BATCH = 2**14
_ALL = (1 << _BATCH) - 1
_MIXING_ROUNDS = 14  # Each round halves what the permutations of a batch have in common.
_STEPS = 2520  # Values count in whole steps. Halves, thirds and so on up to tenths stay exact.
_EXPECTED_AT_LEVEL = 20


class _Score:
    """One column, prepared so that its statistic is a sum of whole numbers over the new run."""

    def __init__(self, column: Column, new_size: int, least_drop: float) -> None:
        shortfalls = [None if value is None else round((1 - value) * _STEPS) for value in column]
        defined = [shortfall for shortfall in shortfalls if shortfall is not None] or [0]
        mean = statistics.fmean(defined)
        # A replicate without a value speaks for neither run.
        self.weights = [round(mean) if each is None else each for each in shortfalls]
        self.observed = sum(self.weights[-new_size:])
        self._expected = statistics.fmean(self.weights) * new_size
        self._spread = math.dist(self.weights, [mean] * len(column))
        old_share = 1 - new_size / len(column)
        defined_share = len(defined) / len(column)
        self._least_excess = least_drop * _STEPS * new_size * old_share * defined_share

    @property
    def statistic(self) -> float:
        """The observed drop in pooled standard deviations, times a factor that all scores share."""
        return (self.observed - self._expected) / self._spread if self._spread else 0.0

    def threshold(self, statistic: float) -> int:
        """The least sum at which this score both reaches `statistic` and falls far enough."""
        excess = max(statistic * self._spread, self._least_excess)
        return math.ceil(self._expected + excess - 1e-6)


def p_values(
    columns: Sequence[Column],
    tested: Sequence[int],
    *,
    new_size: int,
    least_drop: float,
    level: float,
) -> list[float]:
    """The p-value of each column whose index is in `tested`, corrected for all the columns.

    It is the share of permutations in which some score falls by `least_drop` or more, and by as
    many pooled standard deviations as the tested one did. Without `least_drop`, a score that is
    the same in all replicates but one or two would hide real drops in the others.
    """
    scores = [_Score(column, new_size, least_drop) for column in columns]
    thresholds = []
    for index in tested:
        row = [score.threshold(scores[index].statistic) for score in scores]
        row[index] = scores[index].observed
        thresholds.append(row)

    size = len(columns[0])
    rng = seeded("permutations", size, new_size)
    # The order in which the replicates really came counts as one permutation.
    tried, as_extreme = 1, [1] * len(tested)
    while tried < _EXPECTED_AT_LEVEL / level:
        masks = _deal(size, new_size, rng)
        sums = [_add_up(masks, score.weights) for score in scores]
        for position, row in enumerate(thresholds):
            reached = 0
            for digits, threshold in zip(sums, row, strict=True):
                reached |= _at_least(digits, threshold)
            as_extreme[position] += reached.bit_count()
        tried += _BATCH
        if min(as_extreme) > 2 * _EXPECTED_AT_LEVEL + level * _BATCH:
            break  # No further permutations could bring a p-value down to the level.
    return [count / tried for count in as_extreme]


def _deal(size: int, new_size: int, rng: random.Random) -> list[int]:
    """For each replicate, the mask of the permutations that put it in the new run."""
    masks = [_ALL] * new_size + [0] * (size - new_size)
    for _ in range(_MIXING_ROUNDS):
        rng.shuffle(masks)
        for first in range(0, size - 1, 2):
            # In each permutation, a coin decides whether these two replicates change places.
            swapped = (masks[first] ^ masks[first + 1]) & rng.getrandbits(_BATCH)
            masks[first] ^= swapped
            masks[first + 1] ^= swapped
    rng.shuffle(masks)
    return masks


def _add_up(masks: Sequence[int], weights: Sequence[int]) -> list[int]:
    """Each permutation's sum of the new run's weights, as a mask per binary digit, lowest first."""
    digits = []
    carries: list[int] = []
    for place in range(sum(weights).bit_length()):
        terms = [mask for mask, weight in zip(masks, weights, strict=True) if weight >> place & 1]
        terms += carries
        digit, carries = 0, []
        while terms:
            first = terms.pop()
            second = terms.pop() if terms else 0
            half_sum = first ^ second
            carries.append((first & second) | (half_sum & digit))
            digit ^= half_sum
        digits.append(digit)
    return digits


def _at_least(digits: Sequence[int], threshold: int) -> int:
    """The mask of the permutations whose sum is `threshold` or more."""
    if threshold.bit_length() > len(digits):
        return 0
    reached = _ALL
    for place, digit in enumerate(digits):
        if threshold >> place & 1:
            reached &= digit
        else:
            reached |= digit
    return reached
