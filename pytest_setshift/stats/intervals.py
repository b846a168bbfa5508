"""95% intervals for few replicates whose scores pile up at the ends.

Replicate i gives `totals[i]` out of `sizes[i]`; a plain mean has sizes of 1. The two quantile
functions that the intervals need are here too, so that SciPy is not a dependency.
"""

import math
import statistics
from collections.abc import Sequence
from functools import lru_cache

Interval = tuple[float, float]

_TINY = 1e-300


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


@lru_cache(maxsize=4096)
def beta_quantile(p: float, a: float, b: float) -> float:
    """The x at which the Beta(a, b) distribution function is p."""
    log_beta = math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
    low, high, x = 0.0, 1.0, a / (a + b)
    for _ in range(200):  # Newton's method, bisecting whenever it leaves the bracket
        front = math.exp(a * math.log(x) + b * math.log1p(-x) - log_beta)
        if x < (a + 1) / (a + b + 2):
            excess = front * _continued_fraction(x, a, b) / a - p
        else:
            excess = 1 - front * _continued_fraction(1 - x, b, a) / b - p
        low, high = (x, high) if excess < 0 else (low, x)
        if abs(excess) < 1e-13 or high - low < 1e-15:
            break
        x -= excess * x * (1 - x) / max(front, _TINY)
        if not low < x < high:
            x = (low + high) / 2
    return x


def t_quantile(p: float, degrees: int) -> float:
    """The p quantile of Student's t, for p above one half."""
    x = beta_quantile(2 * (1 - p), degrees / 2, 0.5)
    return math.sqrt(degrees * (1 - x) / x)


def _continued_fraction(x: float, a: float, b: float) -> float:
    """The incomplete beta function's continued fraction, by Lentz's method."""
    value, c, d = 1.0, 1.0, 0.0
    for step in range(1, 100_000):
        m, odd = divmod(step, 2)
        if odd:
            term = -(a + m) * (a + b + m) * x / ((a + 2 * m) * (a + 2 * m + 1))
        else:
            term = m * (b - m) * x / ((a + 2 * m - 1) * (a + 2 * m))
        d = 1 / (1 + term * d or _TINY)
        c = 1 + term / c or _TINY
        value *= c * d
        if abs(c * d - 1) < 1e-15:
            break
    return 1 / value
