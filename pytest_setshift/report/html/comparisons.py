"""Paired differences as tables: endpoints or conditions down, metrics across."""

from collections import defaultdict
from dataclasses import dataclass, field

from pytest_setshift.formats.gate import Change
from pytest_setshift.formats.report import Report
from pytest_setshift.report.contrast import contrasts
from pytest_setshift.report.html.marks import reach


@dataclass
class Table:
    """The differences between two studies."""

    rows: dict[tuple[str, str], dict[str, Change]] = field(default_factory=dict)
    """By study and endpoint or condition, then by metric."""

    def add(self, name: str, change: Change) -> None:
        self.rows.setdefault((change.study, name), {})[change.metric] = change

    @property
    def scales(self) -> dict[str, float]:
        """The metrics, each with the end of the scale that its column shares."""
        differences = defaultdict(list)
        for change in self._changes:
            differences[change.metric].append(change.difference)
        return {metric: reach(scores) for metric, scores in differences.items()}

    @property
    def pooled(self) -> list[Change]:
        return [c for (_, name), row in self.rows.items() if name == "pooled" for c in row.values()]

    @property
    def _changes(self) -> list[Change]:
        return [change for row in self.rows.values() for change in row.values()]


def within(report: Report) -> list[tuple[str, Table]]:
    """A table per pair of policies, framings or options. Models are ranked instead."""
    tables: dict[str, Table] = defaultdict(Table)
    for factor in ("policy", "framing", "options"):
        for contrast in contrasts(report, factor):
            title = f"{contrast.level} against {contrast.base}: {contrast.setting}"
            for change in contrast.changes:
                tables[title].add(change.subject, change)
    return list(tables.items())
