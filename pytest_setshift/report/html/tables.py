"""The page's tables of differences, and the arithmetic of the small figures in their cells."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from pytest_setshift.experiments.view import Track
from pytest_setshift.formats.figures import number
from pytest_setshift.formats.gate import Comparison, Gate
from pytest_setshift.formats.report import Report
from pytest_setshift.formats.score import Score
from pytest_setshift.report.contrast import contrasts
from pytest_setshift.report.sections import ReportSection

_BINS = 10
_WORST_FIRST = ("regressed", "undecided", "warned", "not gated", "held", None)


@dataclass(frozen=True)
class BaselineRow:
    """One score beside that of the baseline."""

    change: Comparison
    section: ReportSection | None

    @property
    def name(self) -> str:
        return self.track.label if self.track else self.change.subject.rpartition(": ")[2]

    @property
    def verdict(self) -> str:
        return "perhaps worse" if self.change.verdict == "warned" else self.change.verdict or ""

    @property
    def is_alarming(self) -> bool:
        return self.change.verdict in _WORST_FIRST[:3]

    @property
    def worse_replicates(self) -> int:
        """All that `--setshift-exact` goes by. It can fail a score whose mean has risen."""
        sign = 1 if self.change.better == "lower" else -1
        return sum(sign * (value or 0) > 1e-12 for value in self.change.difference.values)

    @property
    def track(self) -> Track | None:
        if self.section is None:
            return None
        own = [track for track in self.section.tracks if track.study.id == self.change.study]
        # In format 1, only the subject names the path.
        path = self.change.path or self.change.subject.rpartition(": ")[2]
        return own[0] if len(own) == 1 else self.section.track(self.change.study, path)

    @property
    def mean_elsewhere(self) -> float | None:
        """The mean that the rest of the page shows, if the gate's own differs from that.

        The gate weighs each replicate alike, and takes only those that it can pair.
        """
        metric = self.change.metric
        score = self.track.score(metric) if self.track else None
        if self.section and not self.track and not any(r.is_control for r in self.section.results):
            score = self.section.study.pooled.get(metric)
        is_same = score is None or number(score.mean) == number(self.change.new)
        return None if is_same or score is None else score.mean


@dataclass(frozen=True)
class BaselineTable:
    """The scores of one agent in one setting, the worst first."""

    title: str
    rows: list[BaselineRow]

    def reach(self, metric: str) -> float:
        """The end of the scale that a metric's differences share."""
        return reach(row.change.difference for row in self.rows if row.change.metric == metric)


def against_baseline(gate: Gate, section_of: Mapping[str, ReportSection]) -> list[BaselineTable]:
    """The table with the worst regression comes first."""
    changes = [*gate.regressions, *(c for c in gate.changes if c.verdict != "regressed")]
    changes.sort(key=lambda change: _WORST_FIRST.index(change.verdict))
    rows = defaultdict(list)
    for change in changes:
        title = change.subject.rpartition(": ")[0]
        rows[title].append(BaselineRow(change, section_of.get(change.study)))
    return [BaselineTable(title, each) for title, each in rows.items()]


@dataclass
class ContrastTable:
    """The differences between two studies: endpoints or conditions down, and metrics across."""

    rows: dict[tuple[str, str], dict[str, Comparison]] = field(default_factory=dict)
    """By study and endpoint or condition, then by metric."""

    @property
    def scales(self) -> dict[str, float]:
        """The metrics, each with the end of the scale that its column shares."""
        differences = defaultdict(list)
        for row in self.rows.values():
            for change in row.values():
                differences[change.metric].append(change.difference)
        return {metric: reach(scores) for metric, scores in differences.items()}

    @property
    def pooled(self) -> list[Comparison]:
        return [c for (_, name), row in self.rows.items() if name == "pooled" for c in row.values()]


def contrast_tables(report: Report) -> dict[str, ContrastTable]:
    """By title, a table for each pair of policies, framings or options. Models are ranked."""
    tables: dict[str, ContrastTable] = defaultdict(ContrastTable)
    for factor in ("policy", "framing", "options"):
        for contrast in contrasts(report, factor):
            rows = tables[f"{contrast.level} against {contrast.base}: {contrast.setting}"].rows
            for change in contrast.changes:
                rows.setdefault((change.study, change.subject), {})[change.metric] = change
    return dict(tables)


def place(value: float, least: float, most: float) -> float:
    """Where a value lies on a scale, from 0 to 1."""
    return min(max((value - least) / (most - least), 0.0), 1.0) if most > least else 0.0


def reach(scores: Iterable[Score | None]) -> float:
    """The end of a scale that holds all of these means and intervals."""
    ends = (end for s in scores if s for end in (s.mean, s.low, s.high) if end is not None)
    return max(map(abs, ends), default=0) or 1


def scale(scores: Sequence[Score | None]) -> float:
    """The most that a metric can be or, if it has no bound, the most that these scores reach."""
    bounds = [score.bounds[1] for score in scores if score]
    return next((bound for bound in bounds if bound is not None), reach(scores))


def histogram(shares: Score) -> list[int]:
    """Replicates per tenth. As in `lock_in`, 0.2 and 0.8 belong to the outer bins."""
    counts = [0] * _BINS
    for share in shares.values:
        if share is not None:
            outward = 1e-9 if share >= 0.5 else -1e-9
            counts[min(int(share * _BINS + outward), _BINS - 1)] += 1
    return counts
