"""A score as the report stores it, and the base of all the report's parts."""

import math

from pydantic import BaseModel, ConfigDict

from pytest_setshift.core.field_docs import describe_fields
from pytest_setshift.stats.estimate import Direction, Estimate


class Part(BaseModel):
    """A part of the report. The docstrings of its fields go into the JSON Schema."""

    model_config = ConfigDict(
        json_schema_extra=describe_fields, defer_build=True, allow_inf_nan=False
    )


class Example(Part):
    """The first turn that lowered a score, in the worst replicate of those that got worse."""

    path: str
    replicate: int
    turn: int
    """Its number, from 1."""
    text: str


class Score(Part):
    """An estimate. `mean`, `low` and `high` are null where they do not exist."""

    mean: float | None
    low: float | None
    high: float | None
    values: list[float | None]
    weights: list[float]
    bounds: tuple[float | None, float | None] = (0, 1)
    """Null for an open end."""
    gate: Direction | None = None
    """Which way is better, if the baseline gate watches this metric."""
    drop_means: str = ""
    """For a watched metric, what an agent does in which it got worse: the words after "it"."""
    example: Example | None = None

    @classmethod
    def of(cls, estimate: Estimate, gate: Direction | None = None) -> "Score":
        return cls(
            mean=_finite(estimate),
            low=_finite(estimate.low),
            high=_finite(estimate.high),
            values=list(estimate.values),
            weights=list(estimate.weights),
            bounds=(_finite(estimate.bounds[0]), _finite(estimate.bounds[1])),
            gate=gate,
        )

    @property
    def estimate(self) -> Estimate:
        least, most = self.bounds
        bounds = (-math.inf if least is None else least, math.inf if most is None else most)
        return Estimate(self.values, self.weights, bounds)

    def set_interval(self, low: float | None, high: float | None) -> None:
        """Put another interval in place of the usual one, cut to the bounds."""
        least, most = self.bounds
        self.low = low if low is None or least is None else max(low, least)
        self.high = high if high is None or most is None else min(high, most)


def _finite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None
