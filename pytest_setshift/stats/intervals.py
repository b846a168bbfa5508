"""95% intervals for few replicates whose scores pile up at the ends.

Replicate i gives `totals[i]` out of `sizes[i]`; a plain mean has sizes of 1.
"""

import math
import statistics
from collections.abc import Sequence

from pytest_setshift.stats.distributions import beta_quantile, t_quantile

Interval = tuple[float, float]


def bounded_interval(totals: Sequence[float], sizes: Sequence[float]) -> Interval:
    """A Beta interval for a share, padded with one replicate at the far end.

    It never has zero width, and is Clopper-Pearson's on 0/1 data.
    """
    pairs = list(zip(totals, sizes, strict=True))
    n, mean_size = len(pairs), statistics.fmean(sizes)

    def end(pad: int, p: float) -> float:
        if all(abs(y - pad * m) < 1e-12 for y, m in pairs):
            return float(pad)
        centre = (math.fsum(totals) / mean_size + pad) / (n + 1)
        squares = math.fsum(((y - centre * m) / mean_size) ** 2 for y, m in pairs)
        variance = (squares + (pad - centre) ** 2) / ((n + 1) * (n + 2))
        k = max(centre * (1 - centre) / variance - 1, 1)
        return beta_quantile(p, centre * k, (1 - centre) * k)

    return end(0, 0.025), end(1, 0.975)


def count_interval(totals: Sequence[float], sizes: Sequence[float]) -> Interval | None:
    """A t interval on the log of a rate, never narrower than a Poisson count would give."""
    n, size = len(totals), math.fsum(sizes)
    if n < 2:
        return None
    rate = math.fsum(totals) / size
    if rate == 0:
        return 0.0, -math.log(0.025) / size
    squares = math.fsum((y - rate * m) ** 2 for y, m in zip(totals, sizes, strict=True))
    error = max(math.sqrt(n / (n - 1) * squares) / size, math.sqrt(rate / size))
    factor = math.exp(min(t_quantile(0.975, n - 1) * error / rate, 700))
    return rate / factor, rate * factor


def t_interval(values: Sequence[float]) -> Interval | None:
    n = len(values)
    if n < 2:
        return None
    margin = t_quantile(0.975, n - 1) * statistics.stdev(values) / math.sqrt(n)
    return statistics.fmean(values) - margin, statistics.fmean(values) + margin
