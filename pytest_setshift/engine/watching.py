"""Which of a study's metrics the gate watches."""

from dataclasses import dataclass
from typing import Any

from pytest_setshift.core.errors import InputError, unknown
from pytest_setshift.stats.estimate import Direction, Estimate
from pytest_setshift.stats.result import Result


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
