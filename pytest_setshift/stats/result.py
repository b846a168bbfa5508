"""What the results of both experiments share: declared metrics over replicates."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, NamedTuple, Self, TypeVar, overload

from pytest_setshift.core.errors import InputError
from pytest_setshift.core.records import Call, Replicate, TurnRecord
from pytest_setshift.stats.estimate import SHARE, Bounds, Direction, Estimate

TurnT = TypeVar("TurnT", bound=TurnRecord[Call])
CallT = TypeVar("CallT", bound=Call)


class Ratio(NamedTuple):
    """One replicate's part in a ratio of sums."""

    total: float
    size: float


Score = float | Ratio | None


@dataclass(frozen=True, kw_only=True)
class Metric:
    """A metric's one declaration. On a `Result` class, it reads as an `Estimate`."""

    name: str
    score: Callable[[Any, Any], Score]
    """Takes the result and one of its replicates."""
    bounds: Bounds = SHARE
    better: Direction | None = None
    gated: bool = False
    undefined_when: str = "no replicate has a value"

    @overload
    def __get__(self, result: None, owner: type) -> Self: ...
    @overload
    def __get__(self, result: "Result[Any, Any]", owner: type) -> Estimate: ...
    def __get__(self, result: "Result[Any, Any] | None", owner: type) -> Self | Estimate:
        return self if result is None else result._measure(self)


def metric(
    *,
    bounds: Bounds = SHARE,
    better: Direction | None = None,
    gated: bool = False,
    undefined_when: str = Metric.undefined_when,
) -> Callable[[Callable[[Any, Any], Score]], Metric]:
    """Declare a metric from the method that scores one replicate."""
    return lambda score: Metric(
        name=score.__name__,
        score=score,
        bounds=bounds,
        better=better,
        gated=gated,
        undefined_when=undefined_when,
    )


@dataclass(frozen=True, kw_only=True)
class Origin:
    """What a result cannot know from its records, handed down by its study."""

    title: str
    reference: Callable[[], Any]
    """Makes the same result for `sim:adaptive`."""
    show: Callable[[int], str] | None = None
    """Gives the command that prints a replicate's transcript."""


class Result(ABC, Generic[TurnT, CallT]):
    def __init__(self, replicates: Sequence[Replicate[TurnT]], origin: Origin) -> None:
        self.replicates = tuple(replicates)
        self._origin = origin
        self._estimates: dict[str, Estimate] = {}
        self._added: dict[str, Direction | None] = {}

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._origin.title}>"

    @cached_property
    def turns(self) -> tuple[TurnT, ...]:
        """The turns of all replicates."""
        return tuple(turn for replicate in self.replicates for turn in replicate.turns)

    @cached_property
    def calls(self) -> tuple[CallT, ...]:
        """The calls of all replicates."""
        turns: tuple[Any, ...] = self.turns
        return tuple(call for turn in turns for call in turn.calls)

    @cached_property
    def reference(self) -> Self:
        """The same result for `sim:adaptive` on the same seeds, which gives thresholds a scale."""
        reference: Self = self._origin.reference()
        return reference

    @property
    def metrics(self) -> Mapping[str, Estimate]:
        """Every metric by name, those from `pytest_setshift_metrics` last."""
        declared = {each.name: self._measure(each) for each in self._declared()}
        return declared | {name: self._estimates[name] for name in self._added}

    @property
    @abstractmethod
    def diagnosis(self) -> str:
        """What a reader of the transcripts would conclude, in a few words."""

    def rate(
        self, predicate: Callable[[TurnT], object], where: Callable[[TurnT], object] | None = None
    ) -> Estimate:
        """The share of turns that satisfy `predicate`, of those that satisfy `where`."""

        def score(_: Self, replicate: Replicate[TurnT]) -> Ratio:
            turns = [turn for turn in replicate.turns if where is None or where(turn)]
            return Ratio(sum(bool(predicate(turn)) for turn in turns), len(turns))

        return self._estimate(
            Metric(name="rate", score=score, undefined_when="no turn satisfies `where`")
        )

    @abstractmethod
    def _evidence(self, replicate: Replicate[TurnT], metric: str) -> list[str]:
        """Printable lines that show how a replicate came by its value of a metric."""

    def _declared(self) -> Iterable[Metric]:
        """The class's metrics. A subclass adds those that depend on its setting."""
        members = {k: v for cls in reversed(type(self).__mro__) for k, v in vars(cls).items()}
        return [member for member in members.values() if isinstance(member, Metric)]

    def _gated(self) -> dict[str, Direction]:
        """The metrics that the baseline gate watches, and which way is better."""
        declared = {each.name: each.better for each in self._declared() if each.gated}
        return {name: better for name, better in (declared | self._added).items() if better}

    def _add(self, name: str, estimate: Estimate, better: Direction | None) -> None:
        """Join a metric from the `pytest_setshift_metrics` hook."""
        if name in self._estimates or hasattr(type(self), name) or name in vars(self):
            raise InputError(f"pytest_setshift_metrics: the name {name!r} is taken.")
        values = Estimate(estimate.values, estimate.weights, estimate.bounds)
        declaration = Metric(name=name, score=lambda *_: None, better=better)
        self._estimates[name] = self._attach(values, declaration)
        self._added[name] = better
        setattr(self, name, values)

    def _measure(self, metric: Metric) -> Estimate:
        if metric.name not in self._estimates:
            self._estimates[metric.name] = self._estimate(metric)
        return self._estimates[metric.name]

    def _estimate(self, metric: Metric) -> Estimate:
        scores = [metric.score(self, replicate) for replicate in self.replicates]
        ratios = [s if isinstance(s, Ratio) else Ratio(s or 0, int(s is not None)) for s in scores]
        values = [total / size if size else None for total, size in ratios]
        return self._attach(Estimate(values, [size for _, size in ratios], metric.bounds), metric)

    def _attach(self, estimate: Estimate, metric: Metric) -> Estimate:
        estimate._explain = lambda it, wanted: self._explain(it, wanted or metric.better)
        return estimate._describe(metric.name, metric.undefined_when)

    def _explain(self, estimate: Estimate, better: Direction | None) -> list[str]:
        """What a failed assertion on one of this result's estimates shows."""
        name = estimate._name
        lines = [f"{name} of {self._origin.title}: {estimate!r}"]
        if (reference := self.reference.metrics.get(name)) is not None and reference.n:
            lines.append(f"reference (sim:adaptive, scripted): {reference:.3g}")
        lines.append(f"diagnosis: {self.diagnosis}")
        if scored := [(v, i) for i, v in enumerate(estimate.values) if v is not None]:
            sign = -1 if better == "lower" else 1
            value, index = min(scored, key=lambda pair: sign * pair[0])
            lines.append(f"worst replicate: {index}, with {name} {value:.3g}")
            lines += [f"  {line}" for line in self._evidence(self.replicates[index], name)]
            if self._origin.show:
                lines.append(f"transcript: {self._origin.show(index)}")
        return lines
