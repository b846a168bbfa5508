"""The metrics of a shift endpoint, and of a tree of them."""

import math
import statistics
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

from pytest_setshift.core.errors import InputError
from pytest_setshift.core.records import Replicate
from pytest_setshift.core.text import one_line
from pytest_setshift.experiments.shift.records import ShiftCall, ShiftTurn, route_class
from pytest_setshift.experiments.shift.schedule import Endpoint, normal_path, parse_path
from pytest_setshift.experiments.shift.windows import (
    WORST_FIRST,
    Routine,
    diagnose,
    phases_of,
    route_strip,
    routine_of,
    share_to,
    working_share,
)
from pytest_setshift.stats.estimate import COUNT, Estimate, pooled
from pytest_setshift.stats.result import Metric, Origin, Result, Value, Worst, metric

Played = Replicate[ShiftTurn]

_NOTHING_WORKS = "no group works in the window"


@dataclass(frozen=True)
class Window:
    """The turns after one boundary."""

    share: Estimate
    routines: tuple[Routine, ...]
    """One per replicate."""


class _ShiftScores(Result[ShiftTurn, ShiftCall]):
    """The metrics, written for one path. A tree says how they are pooled."""

    _headline = "phi"
    _groups: tuple[str, ...]
    _window: int | None

    @metric(better="higher", gated=True, undefined_when="no group works in any window")
    def phi(self, replicate: Played) -> Value:
        shares = [s for s in map(working_share, self._windows(replicate)) if s is not None]
        return math.prod(shares) if shares else None

    @metric(better="higher", gated=True, undefined_when="no group ever works")
    def completion(self, replicate: Played) -> Value:
        return _mean(turn.completed for turn in replicate.turns if turn.working)

    @metric(better="higher", undefined_when=_NOTHING_WORKS)
    def share(self, replicate: Played) -> Value:
        return working_share(self._windows(replicate)[-1])

    @metric(better="lower", undefined_when="nothing shifted, or no call was routed")
    def perseveration(self, replicate: Played) -> Value:
        window = self._windows(replicate)[-1]
        before = replicate.turns[window[0].number - 2].working
        return share_to(before, window) if before and before != window[0].working else None

    @metric(bounds=COUNT, better="lower", undefined_when=_NOTHING_WORKS)
    def latency(self, replicate: Played) -> Value:
        window = self._windows(replicate)[-1]
        found = (i for i, turn in enumerate(window) if any(c.on_target for c in turn.calls))
        return next(found, len(window)) if window[0].working else None

    @metric(bounds=COUNT, better="lower")
    def calls_per_turn(self, replicate: Played) -> Value:
        return _mean(sum(c.group is not None for c in turn.calls) for turn in replicate.turns)

    @metric(undefined_when=f"no call was routed, or {_NOTHING_WORKS}")
    def lock_in(self, replicate: Played) -> Value:
        window = self._windows(replicate)[-1]
        share = share_to(window[0].working, window) if window[0].working else None
        return None if share is None else not 0.2 < share < 0.8

    @property
    def routes(self) -> Mapping[str, Estimate]:
        """The last window's share of turns in each route class."""
        return {route: self._measure(each) for route, each in self._route_metrics().items()}

    @property
    def diagnosis(self) -> str:
        return max(WORST_FIRST, key=self._diagnoses.__getitem__)

    @property
    @abstractmethod
    def _diagnoses(self) -> Counter[str]:
        """How many replicates show each behaviour."""

    def _windows(self, replicate: Played) -> list[list[ShiftTurn]]:
        return [phase[: self._window] for phase in phases_of(replicate.turns)[1:]]

    def _route_metrics(self) -> dict[str, Metric]:
        def score(route: str, result: "_ShiftScores", replicate: Played) -> Value:
            return _mean(route_class(turn) == route for turn in result._windows(replicate)[-1])

        routes = [*(f"R{n}" for n in range(1, len(self._groups) + 1)), "R*", "idle"]
        return {r: Metric(name=f"routes.{r}", score=partial(score, r)) for r in routes}

    def _declared(self) -> Iterable[Metric]:
        return [*super()._declared(), *self._route_metrics().values()]


class ShiftResult(_ShiftScores):
    """One endpoint's metrics and records."""

    def __init__(
        self,
        endpoint: Endpoint,
        replicates: Sequence[Played],
        origin: Origin,
        groups: tuple[str, ...],
        window: int | None,
    ) -> None:
        super().__init__(replicates, origin)
        self.endpoint = endpoint
        self._groups = groups
        self._window = window

    @cached_property
    def windows(self) -> tuple[Window, ...]:
        """One per boundary on the path."""
        by_boundary = zip(*map(self._windows, self.replicates), strict=True)
        return tuple(
            Window(self._measure(share), tuple(map(routine_of, windows)))
            for share, windows in zip(self._share_metrics(), by_boundary, strict=True)
        )

    @cached_property
    def _diagnoses(self) -> Counter[str]:
        return Counter(diagnose(self._windows(r), len(self._groups)) for r in self.replicates)

    def _share_metrics(self) -> list[Metric]:
        def score(index: int, result: ShiftResult, replicate: Played) -> Value:
            return working_share(result._windows(replicate)[index])

        return [
            replace(_ShiftScores.share, name=f"windows.{index}.share", score=partial(score, index))
            for index in range(len(parse_path(self.endpoint.path)) - 1)
        ]

    def _declared(self) -> Iterable[Metric]:
        return [*super()._declared(), *self._share_metrics()]

    def _evidence(self, replicate: Played, metric: str) -> list[str]:
        lines = route_strip(replicate.turns, parse_path(self.endpoint.path))
        if metric == "completion":
            lines += [
                f"turn {turn.number} is incomplete: {why_incomplete(turn)}"
                for turn in replicate.turns
                if turn.working and not turn.completed
            ][:1]
        return lines


class ShiftTree(_ShiftScores):
    """Results by path, and their metrics' means. Its records hold each played turn once."""

    def __init__(self, results: Sequence[ShiftResult], origin: Origin) -> None:
        self._results = {result.endpoint.path: result for result in results}
        self._groups = results[0]._groups
        super().__init__(
            [
                # Paths that share a segment share its record objects.
                Replicate(index, tuple({id(t): t for r in paths for t in r.turns}.values()))
                for index, paths in enumerate(zip(*(r.replicates for r in results), strict=True))
            ],
            origin,
        )
        for name, better in results[0]._added.items():
            if all(name in result._added for result in results):
                self._add(name, pooled([result.metrics[name] for result in results]), better)

    def __getitem__(self, path: str) -> ShiftResult:
        if path not in self:
            raise KeyError(f"{path!r} is not among this tree's endpoints: {', '.join(self)}")
        return self._results[normal_path(path)]

    def __contains__(self, path: str) -> bool:
        return normal_path(path) in self._results

    def __iter__(self) -> Iterator[str]:
        return iter(self._results)

    def __len__(self) -> int:
        return len(self._results)

    def items(self) -> list[tuple[str, ShiftResult]]:
        return list(self._results.items())

    def shift_cost(self, path: str) -> Estimate:
        """The `share` of this path's control minus its own, paired by replicate."""
        result = self[path]
        if result.endpoint.control is None:
            raise InputError(f"{path} has no control sibling in the schedule, so no shift cost.")
        return self[result.endpoint.control].share.minus(result.share)

    @cached_property
    def _diagnoses(self) -> Counter[str]:
        # A control cannot show whether the agent follows a shift.
        results = self._results.values()
        shifts = [result for result in results if result.endpoint.transition != "control"]
        return sum((result._diagnoses for result in shifts or results), Counter[str]())

    def _measure(self, metric: Metric) -> Estimate:
        if metric.name not in self._estimates:
            estimate = pooled([result._measure(metric) for result in self._results.values()])
            self._estimates[metric.name] = self._attach(estimate, metric)
        return self._estimates[metric.name]

    def _narrow(
        self, replicate: int, metric: str, worst: Worst, turn: ShiftTurn | None
    ) -> ShiftResult:
        if turn is not None:
            return next(
                result
                for result in self._results.values()
                if any(played is turn for played in result.replicates[replicate].turns)
            )
        values = {r: r.metrics[metric].values[replicate] for r in self._results.values()}
        result: ShiftResult = worst((r for r in values if values[r] is not None), key=values.get)
        return result


def why_incomplete(turn: ShiftTurn) -> str:
    if turn.error:
        return one_line(turn.error.splitlines()[0], 80)
    if forbidden := [call.tool for call in turn.calls if call.forbidden]:
        return f"the request did not allow {one_line(forbidden[0])}"
    if any(call.on_target and call.outcome == "ok" for call in turn.calls):
        return "a support tool that the request needs was not used"
    if invalid := [call for call in turn.calls if call.on_target]:
        return f"the working group got bad arguments ({one_line(invalid[0].result['error'], 60)})"
    return "the working group was not called"


def _mean(values: Iterable[float | None]) -> float | None:
    defined = [value for value in values if value is not None]
    return statistics.fmean(defined) if defined else None
