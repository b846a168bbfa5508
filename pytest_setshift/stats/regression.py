"""The paired sign-flip test with max-T: did any of many scores get worse?

A column holds one score's change per replicate, positive when worse.
"""

import bisect
import math
import statistics
from collections.abc import Sequence
from operator import add

from pytest_setshift.core.seeds import seeded
from pytest_setshift.stats.distributions import t_quantile

_ENUMERATED = 12  # Up to this many replicates, every sign vector is tried.
_ROUNDING = 1e-9


class MaxT:
    """The test of a family of columns. A column's statistic is its sum over its length."""

    def __init__(self, columns: Sequence[Sequence[float]]) -> None:
        n = max(map(len, columns), default=0)
        # A sign vector is an integer whose set bits flip replicates. The first is the identity.
        vectors: Sequence[int] = range(2**n)
        if n > _ENUMERATED:
            rng = seeded("sign flips", n)
            vectors = [0, *(rng.getrandbits(n) for _ in range(2**_ENUMERATED - 1))]
        octets = [[vector >> start & 255 for vector in vectors] for start in range(0, n, 8)]

        self._observed = []
        maxima = [-math.inf] * len(vectors)
        for column in columns:
            norm = math.hypot(*column) or 1
            units = [change / norm for change in column] + [0.0] * (n - len(column))
            sums = [0.0] * len(vectors)
            for index, flips in enumerate(octets):
                table = _signed_sums(units[8 * index : 8 * index + 8])
                sums = list(map(add, sums, map(table.__getitem__, flips)))
            self._observed.append(sums[0])
            maxima = list(map(max, maxima, sums))
        self._maxima = sorted(maxima)

    @property
    def p_values(self) -> list[float]:
        """Each column's, corrected for the whole family."""
        below = (bisect.bisect_left(self._maxima, z - _ROUNDING) for z in self._observed)
        return [1 - count / len(self._maxima) for count in below]

    def margin(self, changes: Sequence[float], level: float) -> float | None:
        """How far above 0 a mean with this spread must lie to have a p-value of at most `level`.

        None if so few changes could never reach that.
        """
        n = len(changes)
        critical = self._maxima[-1 - int(level * len(self._maxima))] + _ROUNDING
        if critical**2 >= n:
            return None
        # The statistic rises with Student's t, and this is the t at which it is critical.
        t = critical * math.sqrt((n - 1) / (n - critical**2))
        return t * statistics.stdev(changes) / math.sqrt(n)


def detectable_drop(changes: Sequence[float]) -> float | None:
    """The drop that would be caught about three times in four; None if nothing varied."""
    n = len(changes)
    if n < 2 or (spread := statistics.stdev(changes)) <= 1e-12:
        return None
    return (t_quantile(0.99, n - 1) + t_quantile(0.8, n - 1)) * spread / math.sqrt(n)


def _signed_sums(units: Sequence[float]) -> list[float]:
    """The sum of `units` under each sign vector, indexed by that vector."""
    sums = [0.0]
    for unit in units:
        sums = [total + unit for total in sums] + [total - unit for total in sums]
    return sums
