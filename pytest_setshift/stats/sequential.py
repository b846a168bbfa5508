"""The rule behind `--setshift-detect`: when to look at a run, and what to conclude there.

A run is given as named columns with one value per replicate. Values lie in 0..1, higher is better,
and None stands where a score is undefined. `detect` is the least drop that must not go unnoticed.
Every result depends on the arguments alone, and not on the order of the columns.

A study of scenarios has *gaps*: a change has a value only in those replicates whose scenario meets
it. All of its scores are gated, however many values they lack, and its looks come later to make up
for that. No look comes before every scenario has been played.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from statistics import NormalDist, fmean
from typing import Literal, Self

from pytest_setshift.stats.permutation import Column, p_values

Columns = Mapping[str, Column]
Verdict = Literal["regressed", "held", "undecided"]

FALSE_ALARMS = 0.01
"""The chance that a whole run of an unchanged agent is called regressed is at most this."""

_LOOKS = (12, 24, 36, 48, 72, 96, 144)
_BASELINE_LOOKS = (48, 72, 96, 144)
_LOOKS_ARE_FOR = 0.25
_LARGEST_STRETCH = 4
_FEWEST_FOR_A_SHARE = 24  # replicates, to tell how often a score has a value
_STANDARD_ERRORS = 1.8  # An interval reaches this far to each side of a drop.
_ROUNDING = 1e-9


@dataclass(frozen=True, kw_only=True)
class ScoreAtLook:
    """What one look shows of one score."""

    name: str
    verdict: Verdict | Literal["not gated"]
    old: float | None
    """The baseline's mean, over the replicates in which the score is defined."""
    new: float | None
    drop: float | None = None
    interval: tuple[float, float] | None = None
    """Around the drop. It ends below `detect` if the score held, and lies above 0 if it fell."""
    p: float | None = None
    """Corrected for the study's other scores. None unless the score fell far enough to test."""
    vanished: bool = False
    """The finding is that the score has become undefined in most replicates.

    The means, the drop and the interval are then of the share of replicates that define it.
    """


@dataclass(frozen=True, kw_only=True)
class Decision:
    """What one look shows of one study. Before the last look, "undecided" means: go on."""

    verdict: Verdict
    findings: tuple[ScoreAtLook, ...]
    """The largest drop comes first."""
    level: float
    """The p-value at or below which a score has regressed."""

    @property
    def regressed(self) -> tuple[ScoreAtLook, ...]:
        return tuple(finding for finding in self.findings if finding.verdict == "regressed")


@dataclass(frozen=True)
class Gaps:
    """What moves the looks at a study whose scores are often without a value."""

    scenarios: int
    stretch: int = 1
    """The factor by which every look comes later."""

    @classmethod
    def of(cls, baseline: Columns, scenarios: int) -> Self:
        """The stretch gives the rarest score about as many values as one without gaps has."""
        counts = {name: _count(column) for name, column in baseline.items()}
        factors = [math.ceil(len(baseline[name]) / n) for name, n in counts.items() if n]
        return cls(scenarios, min(max(factors, default=1), _LARGEST_STRETCH))


@dataclass(frozen=True)
class _Sample:
    """The defined values of one column."""

    n: float
    mean: float
    variance: float

    @classmethod
    def of(cls, column: Column) -> Self | None:
        values = [value for value in column if value is not None]
        if not values:
            return None
        mean = fmean(values)
        squares = math.fsum((value - mean) ** 2 for value in values)
        return cls(len(values), mean, squares / max(len(values) - 1, 1))

    @property
    def uncertainty(self) -> float:
        """The variance of the mean, padded so that a few equal values do not look certain."""
        return (self.variance + 1 / self.n) / self.n


def looks(detect: float, most: int | None = None, gaps: Gaps | None = None) -> tuple[int, ...]:
    """The numbers of replicates at which a gated run is judged.

    `most` ends them sooner, with a look of its own: give the baseline's size, or a smaller limit.
    """
    sizes = _scaled(_LOOKS, detect)
    if gaps:
        sizes = _stretched(sizes, gaps.stretch, least=gaps.scenarios)
    if most is None or most >= sizes[-1]:
        return sizes
    return (*(size for size in sizes if size < most), most)


def baseline_looks(detect: float, gaps: Gaps | None = None) -> tuple[int, ...]:
    """The numbers of replicates at which a baseline may end."""
    sizes = _scaled(_BASELINE_LOOKS, detect)
    if gaps:
        return _stretched(sizes, gaps.stretch, least=max(gaps.scenarios, _FEWEST_FOR_A_SHARE))
    return sizes


def possible_baseline_looks(detect: float, scenarios: int) -> tuple[int, ...]:
    """Those of a baseline with gaps under every stretch, since only play shows which it needs."""
    every = [Gaps(scenarios, stretch) for stretch in range(1, _LARGEST_STRETCH + 1)]
    return tuple(sorted({size for gaps in every for size in baseline_looks(detect, gaps)}))


def baseline_is_enough(columns: Columns, detect: float, gaps: Gaps | None = None) -> bool:
    """Whether a baseline knows every gated score well enough, or has reached its last look.

    It also ends if a score is so rare that even the last look would have too few values of it.
    """
    sizes = baseline_looks(detect, gaps)
    if _size(columns) < sizes[0]:
        return False
    if _size(columns) >= sizes[-1]:
        return True
    gated = [column for column in columns.values() if is_gated(column, gaps)]
    repeats = math.ceil(sizes[-1] / _size(columns))
    if gaps and not all(could_hold([*column] * repeats, detect) for column in gated):
        return True
    samples = map(_Sample.of, gated)
    return all(sample.uncertainty <= (detect / 6) ** 2 + _ROUNDING for sample in samples if sample)


def is_gated(baseline: Column, gaps: Gaps | None = None) -> bool:
    """Whether a score is defined in half of a baseline's replicates or, with gaps, in any."""
    if gaps:
        return _count(baseline) > 0
    return bool(baseline) and _defined_share(baseline) >= 0.5


def could_hold(baseline: Column, detect: float) -> bool:
    """Whether a run that had just the baseline's values would be shown to have held."""
    sample = _Sample.of(baseline)
    return sample is not None and _STANDARD_ERRORS * math.sqrt(2 * sample.uncertainty) < detect


def is_rare(baseline: Column) -> bool:
    """Whether a score lacks more values than the largest stretch makes up for."""
    return _count(baseline) * _LARGEST_STRETCH < len(baseline)


def decide(
    old: Columns, new: Columns, detect: float, studies: int = 1, gaps: Gaps | None = None
) -> Decision:
    """Judge the replicates played so far against the whole baseline.

    `studies` is how many studies share the run's chance of a false alarm. A score of the baseline
    that `new` lacks counts as undefined there. If no score is gated, the study stays undecided.
    """
    level = FALSE_ALARMS / (len(looks(detect, _size(old), gaps)) * studies)
    undefined: Column = [None] * _size(new)
    names = [name for name in old if is_gated(old[name], gaps)]
    gated = {name: (old[name], new.get(name, undefined)) for name in names}
    findings = {name: _compare(name, *pair, detect, gaps) for name, pair in gated.items()}

    suspects = [each for each in findings.values() if _is_suspect(each, *gated[each.name], detect)]
    for suspect, p in zip(suspects, _test(suspects, gated, detect, level, gaps), strict=True):
        verdict = "regressed" if p <= level else suspect.verdict
        findings[suspect.name] = replace(suspect, verdict=verdict, p=p)

    verdicts = {finding.verdict for finding in findings.values()}
    overall: Verdict = "undecided"
    if "regressed" in verdicts:
        overall = "regressed"
    elif verdicts == {"held"}:
        overall = "held"

    for name in {*old, *new} - set(gated):
        before, after = _mean(old.get(name, ())), _mean(new.get(name, ()))
        findings[name] = ScoreAtLook(name=name, verdict="not gated", old=before, new=after)
    return Decision(
        verdict=overall, findings=tuple(sorted(findings.values(), key=_rank)), level=level
    )


def more_replicates(
    old: Column, new: Column, detect: float, level: float, gaps: Gaps | None = None
) -> int | None:
    """About how many more replicates would decide a score, if its mean and spread stayed.

    `level` is the `Decision`'s. None means that no run up to ten times the last look would do: the
    baseline is too uncertain for a drop of this size, or the new run has no value to go by.
    """
    if not gaps and _is_vanishing(old, new, detect):
        old, new = _is_defined(old), _is_defined(new)
    before, after = _Sample.of(old), _Sample.of(new)
    if before is None or after is None:
        return None
    drop = before.mean - after.mean
    needed_errors = NormalDist().inv_cdf(1 - level)
    for more in range(1, 10 * looks(detect, gaps=gaps)[-1] - len(new)):
        grown = replace(after, n=after.n * (1 + more / len(new)))
        error = math.sqrt(before.uncertainty + grown.uncertainty)
        if drop + _STANDARD_ERRORS * error < detect:
            return more
        if drop >= max(detect / 2, needed_errors * error):
            return more
    return None


def _compare(name: str, old: Column, new: Column, detect: float, gaps: Gaps | None) -> ScoreAtLook:
    """A gated score's finding before the permutation test: held or undecided."""
    # With gaps, the control's own score shows a drop that leaves the changes without values.
    vanished = not gaps and _is_vanishing(old, new, detect)
    if vanished:
        old, new = _is_defined(old), _is_defined(new)
    before, after = _Sample.of(old), _Sample.of(new)
    if before is None or after is None:
        return ScoreAtLook(name=name, verdict="undecided", old=_mean(old), new=None)
    drop = before.mean - after.mean
    margin = _STANDARD_ERRORS * math.sqrt(before.uncertainty + after.uncertainty)
    low, high = max(drop - margin, -1.0), drop + margin
    return ScoreAtLook(
        name=name,
        verdict="held" if high < detect and not vanished else "undecided",
        old=before.mean,
        new=after.mean,
        drop=drop,
        interval=(low, min(high, 1.0)),
        vanished=vanished,
    )


def _is_vanishing(old: Column, new: Column, detect: float) -> bool:
    """Whether a score is now mostly undefined, and clearly more often than it was.

    This is tested like any other drop, because a score that is defined in six replicates out of
    ten often falls below half by chance.
    """
    if not new or _defined_share(new) >= 0.5:
        return False
    return _defined_share(old) - _defined_share(new) >= detect / 2 - _ROUNDING


def _is_suspect(finding: ScoreAtLook, old: Column, new: Column, detect: float) -> bool:
    """Whether a score has regressed, provided that the permutation test agrees."""
    if finding.drop is None or finding.interval is None:
        return False
    if list(new) == list(old[: len(new)]):
        # These replicates scored just the same in the baseline. They are merely its harder ones.
        return False
    return finding.drop >= detect / 2 - _ROUNDING and finding.interval[0] > 0


def _test(
    suspects: list[ScoreAtLook],
    gated: Mapping[str, tuple[Column, Column]],
    detect: float,
    level: float,
    gaps: Gaps | None,
) -> list[float]:
    """The suspects' p-values, in a family of every finding that could have been made."""
    if not suspects:
        return []
    family: dict[tuple[str, bool], Column] = {}
    for name, (old, new) in gated.items():
        family[name, False] = [*old, *new]
        if not gaps:
            family[name, True] = _is_defined([*old, *new])
    return p_values(
        list(family.values()),
        [list(family).index((suspect.name, suspect.vanished)) for suspect in suspects],
        new_size=len(gated[suspects[0].name][1]),
        least_drop=detect / 2,
        level=level,
    )


def _scaled(sizes: tuple[int, ...], detect: float) -> tuple[int, ...]:
    factor = (_LOOKS_ARE_FOR / detect) ** 2
    return tuple(sorted({math.ceil(size * factor - _ROUNDING) for size in sizes}))


def _stretched(sizes: tuple[int, ...], stretch: int, least: int) -> tuple[int, ...]:
    return tuple(sorted({max(size * stretch, least) for size in sizes}))


def _rank(finding: ScoreAtLook) -> tuple[float, str]:
    return (math.inf if finding.drop is None else -finding.drop, finding.name)


def _size(columns: Columns) -> int:
    return max(map(len, columns.values()), default=0)


def _mean(column: Column) -> float | None:
    sample = _Sample.of(column)
    return sample.mean if sample else None


def _count(column: Column) -> int:
    return sum(value is not None for value in column)


def _is_defined(column: Column) -> list[float]:
    return [0.0 if value is None else 1.0 for value in column]


def _defined_share(column: Column) -> float:
    return fmean(_is_defined(column))
