"""A metric's value: a float that knows its replicates and its interval."""

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any, Literal, Self

from pytest_setshift.stats.intervals import Interval, bounded_interval, count_interval, t_interval

Bounds = tuple[float, float]
Direction = Literal["higher", "lower"]

SHARE: Bounds = (0.0, 1.0)
COUNT: Bounds = (0.0, math.inf)


class _Checked(float):
    """A float that refuses to be compared when it is NaN, and passes that on through arithmetic.

    A plain NaN would let `assert not retries < 0.5` pass without any data.
    """

    _why_missing = "there is no data"

    def __bool__(self) -> bool:
        __tracebackhide__ = True
        _require(self)
        return float(self) != 0

    def __divmod__(self, other: float) -> tuple[float, float]:
        return self // other, self % other

    def __rdivmod__(self, other: float) -> tuple[float, float]:
        return other // self, other % self

    def is_integer(self) -> bool:
        __tracebackhide__ = True
        _require(self)
        return float(self).is_integer()

    def conjugate(self) -> float:
        return +self

    @property
    def real(self) -> float:
        return +self

    @property
    def imag(self) -> float:
        return +self if math.isnan(self) else 0.0

    @property
    def __array_priority__(self) -> float:
        """Without data, NumPy's numbers are asked to leave an operation to this class."""
        return math.inf if math.isnan(self) else -math.inf

    __hash__ = float.__hash__


def _missing(reason: str) -> float:
    value = _Checked(math.nan)
    value._why_missing = reason
    return value


def _require(*values: object) -> None:
    __tracebackhide__ = True
    for value in values:
        if isinstance(value, _Checked) and math.isnan(value):
            raise AssertionError(value._why_missing)


def _comparison(name: str) -> Callable[[_Checked, Any], Any]:
    def compare(self: _Checked, other: Any) -> Any:
        __tracebackhide__ = True
        _require(self, other)
        return getattr(operator, name)(float(self), other)

    return compare


def _arithmetic(name: str) -> Callable[..., Any]:
    def calculate(*operands: Any) -> Any:
        for value in operands:
            if isinstance(value, _Checked) and math.isnan(value):
                return _missing(value._why_missing)
        return getattr(float, name)(*operands)

    return calculate


_COMPARISONS = ("lt", "le", "eq", "ne", "ge", "gt")
_OF_TWO_NUMBERS = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")
_OF_ONE_NUMBER = ("neg", "pos", "abs", "round", "floor", "ceil", "trunc")

for _name in _COMPARISONS:
    setattr(_Checked, f"__{_name}__", _comparison(_name))
for _name in (*_OF_TWO_NUMBERS, *_OF_ONE_NUMBER):
    setattr(_Checked, f"__{_name}__", _arithmetic(f"__{_name}__"))
for _name in _OF_TWO_NUMBERS:
    setattr(_Checked, f"__r{_name}__", _arithmetic(f"__r{_name}__"))


class Estimate(_Checked):
    """The mean of one value per replicate (None where undefined), with a 95% interval.

    `weights` makes it a ratio of sums, such as retries over timeouts. `bounds` is the range of
    the values: (0, 1) for a share, (0, math.inf) for a count.
    """

    values: tuple[float | None, ...]
    weights: tuple[float, ...]
    bounds: Bounds
    _name: str
    _explain: Callable[[Self, Direction | None], list[str]] | None = None

    def __new__(
        cls,
        values: Iterable[float | None],
        weights: Iterable[float] | None = None,
        bounds: Bounds = SHARE,
    ) -> Self:
        given = list(values)
        pairs = [
            (None, 0) if value is None or weight == 0 else (float(value), weight)
            for value, weight in zip(
                given, [1] * len(given) if weights is None else weights, strict=True
            )
        ]
        defined = [(value, weight) for value, weight in pairs if value is not None]
        for value, weight in defined:
            within = bounds[0] - 1e-9 <= value <= bounds[1] + 1e-9
            if not (within and math.isfinite(value) and 0 < weight < math.inf):
                raise ValueError(
                    f"an Estimate needs finite values within its bounds {bounds}, and weights of "
                    f"at least 0; got {value} with weight {weight}. A count has bounds (0, inf)."
                )
        self = super().__new__(cls, _weighted_mean(defined))
        self.values = tuple(value for value, _ in pairs)
        self.weights = tuple(weight for _, weight in pairs)
        self.bounds = bounds
        return self._describe("the estimate", "no replicate has a value")

    def _describe(self, name: str, undefined_when: str) -> Self:
        self._name = name
        self._why_missing = f"{name} has no data: {undefined_when}"
        return self

    @property
    def n(self) -> int:
        """The number of replicates that have a value."""
        return sum(value is not None for value in self.values)

    @property
    def low(self) -> float:
        return self._interval[0] if self._interval else self._no_bound()

    @property
    def high(self) -> float:
        return self._interval[1] if self._interval else self._no_bound()

    def minus(self, other: "Estimate") -> "Estimate":
        """The paired difference, unweighted, over the replicates where both are defined."""
        differences = [
            None if mine is None or theirs is None else mine - theirs
            for mine, theirs in zip(self.values, other.values, strict=False)
        ]
        bounds = (self.bounds[0] - other.bounds[1], self.bounds[1] - other.bounds[0])
        return Estimate(differences, bounds=bounds)._describe(
            f"the difference in {self._name}", "no replicate has a value on both sides"
        )

    @cached_property
    def _interval(self) -> Interval | None:
        values = [value for value in self.values if value is not None]
        sizes = [weight for weight in self.weights if weight]
        least, most = self.bounds
        if not values:
            return None
        if math.isinf(least):
            return t_interval(values)
        span = 1 if math.isinf(most) else most - least
        totals = [max(v - least, 0) / span * m for v, m in zip(values, sizes, strict=True)]
        ends = (count_interval if math.isinf(most) else bounded_interval)(totals, sizes)
        return ends and (least + ends[0] * span, least + ends[1] * span)

    def _no_bound(self) -> float:
        if self.n == 0:
            return _missing(self._why_missing)
        return _missing(f"{self._name} has no interval: only one replicate has a value")

    def __repr__(self) -> str:
        if self.n == 0:
            return "no data"
        interval = f"95% {self.low:.3g} to {self.high:.3g}" if self._interval else "no interval"
        return f"{float(self):.4g} ({interval}, n={self.n})"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.values, self.weights, self.bounds)


def pooled(estimates: Sequence[Estimate]) -> Estimate:
    """Each replicate's mean over several estimates, such as those of a tree's endpoints."""
    rows = zip(*(estimate.values for estimate in estimates), strict=False)
    means = (_weighted_mean([(v, 1) for v in row if v is not None]) for row in rows)
    return Estimate([None if math.isnan(m) else m for m in means], bounds=estimates[0].bounds)


def _weighted_mean(pairs: list[tuple[float, float]]) -> float:
    if not pairs:
        return math.nan
    mean = math.fsum(v * w for v, w in pairs) / math.fsum(w for _, w in pairs)
    # Rounding must not take the mean of equal values below a threshold that each of them meets.
    return min(max(mean, min(pairs)[0]), max(pairs)[0])
