"""What the results of all experiments share: declared metrics over replicates."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, Self, TypeVar, overload

from pytest_setshift.core.errors import InputError
from pytest_setshift.core.records import Call, Replicate, TurnRecord, outcome_as_seen
from pytest_setshift.core.text import one_line
from pytest_setshift.stats.estimate import SHARE, Bounds, Direction, Estimate

TurnT = TypeVar("TurnT", bound=TurnRecord[Call])
CallT = TypeVar("CallT", bound=Call)


class Ratio(NamedTuple):
    """One replicate's part in a ratio of sums."""

    total: float
    size: float


Value = float | Ratio | None
Worst = Callable[..., Any]
"""`min` or `max`, whichever picks the worst of several values."""


@dataclass(frozen=True, kw_only=True)
class Metric:
    """A metric's one declaration. On a `Result` class, it reads as an `Estimate`."""

    name: str
    score: Callable[[Any, Any], Value]
    """Takes the result and one of its replicates."""
    bounds: Bounds = SHARE
    better: Direction | None = None
    gated: bool = False
    """Whether the plain baseline gate watches it."""
    detected: bool = False
    """Whether the gate watches it under `--setshift-detect`."""
    drop_means: str = ""
    """What an agent does in which it got worse, as the words that follow "it"."""
    undefined_when: str = "no replicate has a value"
    culprit: Callable[[int, Worst], Any] | None = None
    """Finds the turn that did most harm to a replicate's value."""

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
    detected: bool = False,
    drop_means: str = "",
    undefined_when: str = Metric.undefined_when,
) -> Callable[[Callable[[Any, Any], Value]], Metric]:
    """Declare a metric from the method that scores one replicate."""
    return lambda score: Metric(
        name=score.__name__,
        score=score,
        bounds=bounds,
        better=better,
        gated=gated,
        detected=detected,
        drop_means=drop_means,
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
    sibling: Callable[[str], Any] | None = None
    """Gives the result of another path of the study."""
    is_reference: bool = False
    """Whether the result only gives another one a scale, and so decides no test."""


class Result(ABC, Generic[TurnT, CallT]):
    """The records of one path in every replicate, and the metrics that its class declares."""

    _headline = "completion"
    _replaceable: Collection[str] = ()
    """Metrics that give way to a user's own of the same name, which may be older than they are."""

    def __init__(self, replicates: Sequence[Replicate[TurnT]], origin: Origin) -> None:
        self.replicates = tuple(replicates)
        self._origin = origin
        self._estimates: dict[str, Estimate] = {}
        self._added: dict[str, Direction | None] = {}
        self._add_later: Callable[[], None] | None = None
        """Adds the hook's metrics to a reference, once a test asks for one of them."""

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            if not name.startswith("_") and self._add_later and name in self.metrics:
                return self.metrics[name]
            return object.__getattribute__(self, name)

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
        add, self._add_later = self._add_later, None
        if add:
            add()
        return self._own_metrics() | {name: self._estimates[name] for name in self._added}

    @property
    @abstractmethod
    def diagnosis(self) -> str:
        """What a reader of the transcripts would conclude, in a few words."""

    def rate(
        self, predicate: Callable[[TurnT], object], where: Callable[[TurnT], object] | None = None
    ) -> Estimate:
        """The share of turns that satisfy `predicate`, of those that satisfy `where`."""
        verdicts = {
            replicate.index: [
                (turn, bool(predicate(turn)))
                for turn in replicate.turns
                if where is None or where(turn)
            ]
            for replicate in self.replicates
        }

        def score(_: Self, replicate: Replicate[TurnT]) -> Ratio:
            judged = verdicts[replicate.index]
            return Ratio(sum(verdict for _, verdict in judged), len(judged))

        def culprit(replicate: int, worst: Worst) -> Any:
            return worst(verdicts[replicate], key=lambda pair: pair[1])[0]

        undefined_when = "no turn satisfies `where`"
        return self._estimate(
            Metric(name="rate", score=score, culprit=culprit, undefined_when=undefined_when)
        )

    def _evidence(self, replicate: Replicate[TurnT], metric: str) -> list[str]:
        """Printable lines that show how a replicate came by its value of a metric."""
        return []

    def _drop_means(self, metric: Metric) -> str:
        """What this agent does, if it has got worse in a metric: the words after "it"."""
        return metric.drop_means

    def _first_harm(self, replicate: Replicate[TurnT], metric: str) -> TurnT | None:
        """The first turn that lowered a replicate's value of a metric."""
        return next((turn for turn in replicate.turns if not turn.completed), None)

    def _harm_in_words(self, turn: TurnT) -> str:
        """What went wrong in a turn, for a reader who has not seen it."""
        calls = dict.fromkeys(f"{call.tool} ({call.outcome})" for call in turn.calls)
        return f"called {', '.join(calls) or 'nothing'}"

    def _narrow(
        self, replicate: int, metric: str, worst: Worst, turn: TurnT | None
    ) -> "Result[TurnT, CallT]":
        """The result whose conversation shows a replicate's value best."""
        return self

    def _declared(self) -> Iterable[Metric]:
        """The class's metrics. A subclass adds those that depend on its setting."""
        members = {k: v for cls in reversed(type(self).__mro__) for k, v in vars(cls).items()}
        return [member for member in members.values() if isinstance(member, Metric)]

    def _own_metrics(self) -> dict[str, Estimate]:
        """Those that its class declares."""
        return {each.name: self._measure(each) for each in self._declared()}

    def _gated(self) -> dict[str, Direction]:
        """The metrics that the baseline gate watches, and which way is better."""
        declared = {each.name: each.better for each in self._declared() if each.gated}
        return {name: better for name, better in (declared | self._added).items() if better}

    def _add(self, name: str, estimate: Estimate, better: Direction | None) -> None:
        """Join a metric from the `pytest_setshift_metrics` hook."""
        is_built_in = hasattr(type(self), name) or name in self.metrics
        if name in vars(self) or (is_built_in and name not in self._replaceable):
            raise InputError(f"pytest_setshift_metrics: the name {name!r} is taken.")
        if len(estimate.values) != len(self.replicates):
            raise InputError(f"pytest_setshift_metrics: {name!r} needs one value per replicate.")
        own = Estimate(estimate.values, estimate.weights, estimate.bounds)
        declaration = Metric(name=name, score=lambda *_: None, better=better)
        self._estimates[name] = self._attach(own, declaration)
        self._added[name] = better
        setattr(self, name, own)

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
        estimate._explain = partial(self._explain, metric)
        return estimate._describe(metric.name, metric.undefined_when)

    def _explain(self, metric: Metric, estimate: Estimate, wanted: Direction | None) -> list[str]:
        """What a failed assertion on one of this result's estimates shows."""
        lines = [f"{metric.name} of {self._origin.title}: {estimate!r}"]
        reference = None if metric.culprit else self.reference._own_metrics().get(metric.name)
        if reference is not None and reference.n:
            lines.append(f"reference (sim:adaptive, scripted): {reference:.3g}")
        lines.append(f"diagnosis: {self.diagnosis}")
        scored = [(value, i) for i, value in enumerate(estimate.values) if value is not None]
        if not scored:
            return lines
        worst: Worst = max if (wanted or metric.better) == "lower" else min
        value, index = worst(scored, key=lambda pair: pair[0])
        turn = metric.culprit(index, worst) if metric.culprit else None
        shown = self._narrow(index, metric.name, worst, turn)
        place = "" if shown is self else f", at {shown._origin.title}"
        lines.append(f"worst replicate: {index}, with {metric.name} {value:.3g}{place}")
        lines += [f"  {line}" for line in shown._evidence(shown.replicates[index], metric.name)]
        lines += [f"  {line}" for line in (_quote(turn) if turn else [])]
        if shown._origin.show:
            lines.append(f"transcript: {shown._origin.show(index)}")
        return lines


def _quote(turn: TurnRecord[Call]) -> list[str]:
    calls = ", ".join(f"{call.tool} ({outcome_as_seen(call)})" for call in turn.calls)
    return [
        f"turn {turn.number}: {one_line(turn.prompt, 85)}",
        f"  calls: {one_line(calls or 'none', 85)}",
        f"  reply: {one_line(turn.reply, 85)}",
    ]
