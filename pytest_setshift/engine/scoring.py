"""Turns a study's outcome into the results that tests get, and says which the gate watches."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from pytest_setshift.core.errors import InputError, PlayError, SetshiftError, unknown
from pytest_setshift.core.text import storable
from pytest_setshift.engine.play import REFERENCE, play_reference
from pytest_setshift.engine.tree import Loss, Reason, StudyOutcome
from pytest_setshift.stats.estimate import Direction, Estimate, pooled
from pytest_setshift.stats.result import Origin, Result


@dataclass(frozen=True)
class Watchlist:
    """What the tests of one study have asked for together."""

    detects: bool = False
    """Whether the run is under `--setshift-detect`."""
    defaults: bool = True
    """Whether some test leaves the choice to the experiment."""
    named: frozenset[str] = frozenset()
    """What the other tests give as `gate=`."""

    def of(self, result: Result[Any, Any]) -> dict[str, Direction]:
        """The watched metrics, each with the way that is better."""
        metrics = result.metrics
        directions = {each.name: each.better for each in result._declared()} | result._added
        chosen = set(self.named)
        if self.defaults and self.detects:
            chosen |= {each.name for each in result._declared() if each.detected}
            chosen |= {name for name in result._added if _is_share(metrics[name])}
        elif self.defaults:
            chosen |= set(result._gated())
        return {name: way for name, way in directions.items() if name in chosen and way}

    def check(self, result: Result[Any, Any]) -> None:
        """Refuse a name that the gate could not watch in a result like this one."""
        watched = self.of(result)
        for name in sorted(self.named):
            if name not in result.metrics:
                raise unknown("metric in gate=", name, result.metrics)
            if name not in watched:
                raise InputError(f"gate= names {name!r}, of which neither more nor less is better.")
            if self.detects and not _is_share(result.metrics[name]):
                raise InputError(
                    f"gate= names {name!r}, which does not lie in 0..1, as --setshift-detect needs."
                )


def _is_share(estimate: Estimate) -> bool:
    least, most = estimate.bounds
    return least >= 0 and most <= 1


AnyResult = Result[Any, Any]


class ScoredStudy:
    """A result for each finished path, and the loss of each other one."""

    def __init__(
        self,
        outcome: StudyOutcome,
        add_metrics: Callable[[AnyResult], None] = lambda result: None,
        location: str | None = None,
        watchlist: Watchlist | None = None,
        *,
        is_reference: bool = False,
    ) -> None:
        """`location` is the run's folder, as the user would type it in a command."""
        self.watchlist = watchlist or Watchlist()
        self._add_metrics = add_metrics
        self.outcome = outcome
        self.spec = outcome.spec
        self.results: dict[str, AnyResult] = {}
        self.lost = dict(outcome.lost)
        self._location = location
        self._is_reference = is_reference
        for path, replicates in outcome.finished.items():
            try:
                result = self.spec.design.result(path, replicates, self._origin(path))
                add_metrics(result)
            except SetshiftError as error:
                self.lost[path] = Loss(Reason.of(error), storable(str(error)))
            else:
                self.results[path] = result

    def result(self, path: str) -> AnyResult:
        if path in self.lost:
            raise PlayError(self.lost[path].message)
        return self.results[path]

    def pool(self, paths: Sequence[str]) -> AnyResult | None:
        """One result over these paths, if the experiment pools them."""
        design = self.spec.design
        origin = Origin(title=design.title(None), reference=lambda: self._reference.pool(paths))
        results = [self.result(path) for path in paths]
        whole = design.pool(results, origin)
        if whole is None:
            return None
        if any(result._add_later for result in results):
            whole._add_later = partial(_add_pooled_metrics, whole, results)
        else:
            _add_pooled_metrics(whole, results)
        return whole

    @cached_property
    def _reference(self) -> "ScoredStudy":
        if self.spec.player.name == REFERENCE:
            reference = ScoredStudy(self.outcome, location=self._location)
        else:
            outcome = play_reference(self.spec, self.outcome.tree.replicates)
            reference = ScoredStudy(outcome, is_reference=True)
        for result in reference.results.values():
            # A hook may cost money, or fail on a scripted agent's replies, so it waits to be asked.
            result._add_later = partial(self._add_metrics, result)
        return reference

    def _origin(self, path: str) -> Origin:
        return Origin(
            title=self.spec.design.title(path),
            reference=lambda: self._reference.result(path),
            show=partial(self._show_command, path) if self._location else None,
            sibling=self.result,
            is_reference=self._is_reference,
        )

    def _show_command(self, path: str, replicate: int) -> str:
        flags = [f"--study={self.spec.id}", *self.spec.design.show_flags(path)]
        return f"setshift show {self._location} {' '.join(flags)} --replicate={replicate}"


def _add_pooled_metrics(whole: AnyResult, parts: Sequence[AnyResult]) -> None:
    """Give a pooled result the mean of each metric that the hook has given to all its parts."""
    metrics = [part.metrics for part in parts]
    for name, better in parts[0]._added.items():
        if all(name in each for each in metrics):
            whole._add(name, pooled([each[name] for each in metrics]), better)
