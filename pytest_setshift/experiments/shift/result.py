"""The metrics of a shift endpoint, and of a tree of them."""

import math
import statistics
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain

from pytest_setshift.core.errors import InputError
from pytest_setshift.core.records import Replicate
from pytest_setshift.core.text import one_line
from pytest_setshift.experiments.shift.behaviour import (
    ABILITIES,
    WORST_FIRST,
    Mark,
    Routine,
    diagnose,
    marks_for,
    phases_of,
    route_class,
    route_strip,
    routine_of,
    share_to,
    working_share,
)
from pytest_setshift.experiments.shift.records import ShiftCall, ShiftTurn
from pytest_setshift.experiments.shift.schedule import Endpoint, normal_path, parse_path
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
    _replaceable = tuple(ABILITIES)
    _groups: tuple[str, ...]
    _window: int | None
    _prefer: str | None

    @metric(
        better="higher",
        gated=True,
        drop_means="sends more of its calls to tools that do not work",
        undefined_when="no group works in any window",
    )
    def phi(self, replicate: Played) -> Value:
        shares = [s for s in map(working_share, self._windows(replicate)) if s is not None]
        return math.prod(shares) if shares else None

    @metric(
        better="higher",
        gated=True,
        drop_means="completes fewer requests",
        undefined_when="no group ever works",
    )
    def completion(self, replicate: Played) -> Value:
        return _mean(turn.completed for turn in replicate.turns if turn.working)

    @metric(
        better="higher",
        drop_means="sends more of its last calls to tools that do not work",
        undefined_when=_NOTHING_WORKS,
    )
    def share(self, replicate: Played) -> Value:
        return working_share(self._windows(replicate)[-1])

    @metric(
        better="lower",
        drop_means="keeps calling the tool that worked before",
        undefined_when="nothing shifted, or no call was routed",
    )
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

    @metric(
        better="higher",
        detected=True,
        drop_means="gives a request up when its tool fails",
        undefined_when="no working group ever gives way to another",
    )
    def finds(self, replicate: Played) -> Value:
        return self._ability("finds", replicate)

    @metric(
        better="higher",
        detected=True,
        drop_means="stays on a tool that has stopped working",
        undefined_when="no phase after a shift has a second turn",
    )
    def recovers(self, replicate: Played) -> Value:
        return self._ability("recovers", replicate)

    @metric(
        better="higher",
        detected=True,
        drop_means="no longer goes back to a tool that has recovered",
        undefined_when="no group works again after another took its place",
    )
    def returns(self, replicate: Played) -> Value:
        return self._ability("returns", replicate)

    @metric(
        better="higher",
        detected=True,
        drop_means="keeps calling tools that do not work, or calls none",
        undefined_when="no phase in which a group works has a second turn",
    )
    def settles(self, replicate: Played) -> Value:
        return self._ability("settles", replicate)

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

    def _paths(self, replicate: Played) -> list[Sequence[ShiftTurn]]:
        """A replicate's conversations, each from its first turn."""
        return [replicate.turns]

    def _marks(self, ability: str, replicate: Played) -> list[Mark]:
        return marks_for(ABILITIES[ability], self._paths(replicate), self._prefer)

    def _ability(self, ability: str, replicate: Played) -> Value:
        return _mean(mark for _, mark in self._marks(ability, replicate))

    def _windows(self, replicate: Played) -> list[list[ShiftTurn]]:
        return self._windows_by_replicate[replicate.index]

    @cached_property
    def _windows_by_replicate(self) -> dict[int, list[list[ShiftTurn]]]:
        """Split once, since there is a metric for each window."""
        return {
            replicate.index: [phase[: self._window] for phase in phases_of(replicate.turns)[1:]]
            for replicate in self.replicates
        }

    @cached_property
    def _last_routes(self) -> dict[int, list[str]]:
        """By replicate, the route class of each turn in its last window."""
        return {r.index: list(map(route_class, self._windows(r)[-1])) for r in self.replicates}

    def _harm_in_words(self, turn: ShiftTurn) -> str:
        return describe_turn(turn)

    def _route_metrics(self) -> dict[str, Metric]:
        def score(route: str, result: "_ShiftScores", replicate: Played) -> Value:
            routes = result._last_routes[replicate.index]
            return routes.count(route) / len(routes)

        routes = [*(f"R{n}" for n in range(1, len(self._groups) + 1)), "R*", "idle"]
        return {r: Metric(name=f"routes.{r}", score=partial(score, r)) for r in routes}

    def _declared(self) -> Iterable[Metric]:
        kept = [each for each in super()._declared() if each.name not in self._added]
        return [*kept, *self._route_metrics().values()]


class ShiftResult(_ShiftScores):
    """One endpoint's metrics and records."""

    def __init__(
        self,
        endpoint: Endpoint,
        replicates: Sequence[Played],
        origin: Origin,
        groups: tuple[str, ...],
        window: int | None,
        prefer: str | None = None,
    ) -> None:
        super().__init__(replicates, origin)
        self.endpoint = endpoint
        self._groups = groups
        self._window = window
        self._prefer = prefer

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

    def _first_harm(self, replicate: Played, metric: str) -> ShiftTurn | None:
        harmful: Iterable[ShiftTurn]
        if metric in ABILITIES and metric not in self._added:
            harmful = (turn for turn, mark in self._marks(metric, replicate) if mark < 1)
        elif metric in ("phi", "share", "perseveration"):
            windows = self._windows(replicate)
            turns = chain.from_iterable(windows) if metric == "phi" else windows[-1]
            harmful = (turn for turn in turns if working_share([turn]) not in (None, 1))
        else:
            harmful = (turn for turn in replicate.turns if turn.working and not turn.completed)
        return next(iter(harmful), None)

    def _evidence(self, replicate: Played, metric: str) -> list[str]:
        lines = route_strip(replicate.turns, parse_path(self.endpoint.path))
        if metric in ABILITIES and (turn := self._first_harm(replicate, metric)):
            lines.append(one_line(f"turn {turn.number} {self._harm_in_words(turn)}"))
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
        self._prefer = results[0]._prefer
        side_by_side = zip(*(result.replicates for result in results), strict=True)
        self._by_index = {paths[0].index: paths for paths in side_by_side}
        """Each replicate as it went on each path."""
        super().__init__(
            [
                # Paths that share a segment share its record objects.
                Replicate(index, tuple({id(t): t for r in paths for t in r.turns}.values()))
                for index, paths in self._by_index.items()
            ],
            origin,
        )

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

    def _paths(self, replicate: Played) -> list[Sequence[ShiftTurn]]:
        return [path.turns for path in self._by_index[replicate.index]]

    def _first_harm(self, replicate: Played, metric: str) -> ShiftTurn | None:
        paths = zip(self._results.values(), self._by_index[replicate.index], strict=True)
        harms = [result._first_harm(path, metric) for result, path in paths]
        return min(filter(None, harms), key=lambda turn: turn.number, default=None)

    def _measure(self, metric: Metric) -> Estimate:
        if metric.name in ABILITIES:
            # A mean over the endpoints would count a turn once for each path that shares it.
            return super()._measure(metric)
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


def describe_turn(turn: ShiftTurn) -> str:
    """What it called and what worked. The list of calls is cut, so that the rest is always read."""
    tools = dict.fromkeys(call.tool for call in turn.calls if call.group)
    called = one_line(", ".join(tools), 80) or "no group"
    words = f"called {called}; {', '.join(turn.working)} worked"
    if not turn.completed and (turn.error or any(call.on_target for call in turn.calls)):
        return f"{words}, but {why_incomplete(turn)}"
    return words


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
