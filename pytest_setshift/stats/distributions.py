"""The two quantile functions that intervals need, so that SciPy is not a dependency."""

import math
from functools import lru_cache

_TINY = 1e-300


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
