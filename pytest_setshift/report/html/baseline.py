"""The gate's scores as tables, with a row for each and a way from it to its turns."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from pytest_setshift.experiments.view import Track
from pytest_setshift.formats.gate import Change, Gate
from pytest_setshift.report.html.marks import reach
from pytest_setshift.report.sections import Section, Spot

_WORST_FIRST = ("regressed", "undecided", "warned", "not gated", "held", None)


@dataclass(frozen=True)
class Row:
    """One score beside that of the baseline."""

    change: Change
    section: Section | None

    @property
    def name(self) -> str:
        return self.track.label if self.track else self.change.subject.rpartition(": ")[2]

    @property
    def verdict(self) -> str:
        return "perhaps worse" if self.change.verdict == "warned" else self.change.verdict or ""

    @property
    def worse_replicates(self) -> int:
        """All that `--setshift-exact` goes by. It can fail a score whose mean has risen."""
        sign = 1 if self.change.better == "lower" else -1
        return sum(sign * (value or 0) > 1e-12 for value in self.change.difference.values)

    @property
    def track(self) -> Track | None:
        if self.section and len(self.section.tracks) == 1:
            return self.section.tracks[0]
        # In format 1, only the subject names the path.
        return self._track(self.change.path or self.change.subject.rpartition(": ")[2])

    @property
    def spot(self) -> Spot | None:
        """The turn in which it first went wrong, if that has been saved."""
        example = self.change.example
        if example and (track := self._track(example.path)):
            for replicate in track.replicates:
                if replicate.index == example.replicate and example.turn <= len(replicate.turns):
                    return Spot(track, replicate, example.turn - 1)
        if self.section is None:
            return None
        return self.section.spot_in(self.track) if self.track else self.section.spot

    def _track(self, path: str) -> Track | None:
        return self.section.track(self.change.study, path) if self.section else None


@dataclass(frozen=True)
class Table:
    """The scores of one agent in one setting, the worst first."""

    title: str
    rows: list[Row]

    @property
    def alarming(self) -> list[Row]:
        return [row for row in self.rows if row.change.verdict in _WORST_FIRST[:3]]

    @property
    def others(self) -> list[Row]:
        return self.rows[len(self.alarming) :]

    def reach(self, metric: str) -> float:
        """The end of the scale that a metric's differences share."""
        return reach(row.change.difference for row in self.rows if row.change.metric == metric)


def tables(gate: Gate, section_of: Mapping[str, Section]) -> list[Table]:
    """The table with the worst regression comes first."""
    changes = [*gate.regressions, *(c for c in gate.changes if c.verdict != "regressed")]
    changes.sort(key=lambda change: _WORST_FIRST.index(change.verdict))
    rows = defaultdict(list)
    for change in changes:
        rows[change.subject.rpartition(": ")[0]].append(Row(change, section_of.get(change.study)))
    return [Table(title, each) for title, each in rows.items()]
