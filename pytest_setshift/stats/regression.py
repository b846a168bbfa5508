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

_ENUMERATED = 12  # up to this many replicates, every sign vector is tried


def max_t(columns: Sequence[Sequence[float]]) -> list[float]:
    """Each column's p-value, corrected for the whole family of columns."""
    n = max(map(len, columns), default=0)
    # A sign vector is an integer whose set bits flip replicates. The first is the identity.
    vectors: Sequence[int] = range(2**n)
    if n > _ENUMERATED:
        rng = seeded("sign flips", n)
        vectors = [0, *(rng.getrandbits(n) for _ in range(2**_ENUMERATED - 1))]
    octets = [[vector >> start & 255 for vector in vectors] for start in range(0, n, 8)]

    observed, maxima = [], [-math.inf] * len(vectors)
    for column in columns:
        norm = math.hypot(*column) or 1
        units = [change / norm for change in column] + [0.0] * (n - len(column))
        sums = [0.0] * len(vectors)
        for index, flips in enumerate(octets):
            table = _signed_sums(units[8 * index : 8 * index + 8])
            sums = list(map(add, sums, map(table.__getitem__, flips)))
        observed.append(sums[0])
        maxima = list(map(max, maxima, sums))
    maxima.sort()
    return [1 - bisect.bisect_left(maxima, z - 1e-9) / len(maxima) for z in observed]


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
