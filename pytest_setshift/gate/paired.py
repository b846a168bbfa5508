"""The plain gate: a fixed number of replicates, each paired with its twin in the baseline."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

from pytest_setshift.core.text import counted
from pytest_setshift.formats.gate import Comparison
from pytest_setshift.formats.report import ResultEntry
from pytest_setshift.formats.score import Score
from pytest_setshift.gate.matching import Pair
from pytest_setshift.stats.estimate import Estimate, pooled
from pytest_setshift.stats.regression import MaxT

FEWEST_PAIRS = 7  # With six, the smallest p-value is 1/64.
FAIL_AT, WARN_AT = 0.01, 0.05
TOO_FEW = (
    f"the gate cannot fail with fewer than {FEWEST_PAIRS} paired replicates. Use "
    f"--setshift-replicates={FEWEST_PAIRS} or more for both runs or, for a deterministic agent, "
    "--setshift-exact."
)


@dataclass(frozen=True)
class _Column:
    """One score's change, replicate by replicate."""

    change: Comparison
    old: Estimate
    new: Estimate
    worsening: list[float | None]
    """Positive when worse, and None where either side is undefined."""

    @property
    def defined(self) -> list[float]:
        return [value for value in self.worsening if value is not None]

    @property
    def vector(self) -> list[float]:
        """With 0 for what is undefined, or is only an error of rounding."""
        return [value if value and abs(value) > 1e-12 else 0.0 for value in self.worsening]

    @property
    def rooms(self) -> tuple[tuple[float, float], ...]:
        """For each defined pair, how far the old value and the new one lie from the worst."""
        both = zip(self.old.values, self.new.values, strict=False)
        pairs = [(old, new) for old, new in both if old is not None and new is not None]
        sign = -1 if self.change.better == "higher" else 1
        worst = max(sign * end for end in self.new.bounds)
        if math.isinf(worst):
            # A count has no worst value, so twice the largest one seen stands for that.
            largest = max(sign * value for pair in pairs for value in pair)
            worst = largest + max(abs(largest), 1)
        return tuple((worst - sign * old, worst - sign * new) for old, new in pairs)


def paired_changes(pairs: Sequence[Pair], *, exact: bool) -> list[Comparison]:
    """Every watched score of every result, and each tree's mean over its endpoints."""
    columns = [column for pair in pairs for column in _columns(pair)] + _pooled_columns(pairs)
    gated = [column for column in columns if len(column.defined) >= (1 if exact else FEWEST_PAIRS)]
    if exact:
        for column in gated:
            column.change.verdict = "regressed" if max(column.vector) > 0 else "held"
    else:
        _test(gated)
    return [column.change for column in columns]


def too_few(sizes: Sequence[tuple[ResultEntry, int]]) -> str | None:
    """Why the gate could never fail for some agent, given each result's paired replicates.

    A marker's scripted agent may be smaller than the others, since it is not what is gated.
    """
    gated = [(result, size) for result, size in sizes if not result.scripted]
    if not gated and sizes:
        gated = [max(sizes, key=lambda pair: pair[1])]
    for result, size in gated:
        if size < FEWEST_PAIRS:
            pairs = f"pairs {counted(size, 'replicate')} with the baseline"
            return f"{result.player} on {result.full_setting} {pairs}, and {TOO_FEW}"
    return None


def change_between(
    old: Estimate, new: Estimate, study: str, subject: str, metric: str
) -> Comparison:
    """Its means are over the replicates that have a value on both sides, as its difference is."""
    difference = new.minus(old)
    before = after = None
    if difference.n:
        both = [index for index, value in enumerate(difference.values) if value is not None]
        before = float(Estimate([old.values[index] for index in both], bounds=old.bounds))
        after = float(Estimate([new.values[index] for index in both], bounds=new.bounds))
    return Comparison(
        study=study,
        subject=subject,
        metric=metric,
        old=before,
        new=after,
        difference=Score.of(difference),
        replicates=difference.n,
    )


def pool(results: Sequence[ResultEntry], metric: str) -> Estimate:
    """Each replicate's mean over these results. The control counts only if it is alone."""
    changed = [result for result in results if not result.is_control]
    return pooled([result.metrics[metric].estimate for result in changed or results])


def _test(columns: Sequence[_Column]) -> None:
    test = MaxT([column.vector for column in columns])
    # In a large run, many scores have the very same values.
    distinct = {column.rooms for column in columns}
    shares = {rooms: test.detectable_share(rooms, FAIL_AT) for rooms in distinct}
    for column, p in zip(columns, test.p_values, strict=True):
        change, difference = column.change, column.change.difference
        change.p = p
        change.verdict = "held"
        if p <= WARN_AT:
            change.verdict = "regressed" if p <= FAIL_AT else "warned"
        # This interval is the test's own, so it leaves out 0 exactly where the test says so.
        margin = test.margin(column.defined, FAIL_AT)
        if margin is not None and difference.mean is not None:
            difference.set_interval(difference.mean - margin, difference.mean + margin)
        _set_detectable(column, shares[column.rooms], margin)


def _set_detectable(column: _Column, share: float | None, margin: float | None) -> None:
    """It is never less than the margin, so no score passes with a larger drop than this."""
    room = max(map(fmean, zip(*column.rooms, strict=True)))
    size = room if share is None or margin is None else max(share * room, margin)
    column.change.detectable = min(size, room)
    column.change.could_miss_all = size >= room


def _columns(pair: Pair) -> Iterator[_Column]:
    for metric, score in pair.new.metrics.items():
        earlier = pair.old.metrics.get(metric)
        # A metric that the setting never has, such as retries without failures, is no finding.
        has_data = score.mean is not None or (earlier and earlier.mean is not None)
        if score.gate and has_data:
            before = earlier.estimate if earlier else Estimate([None] * len(score.values))
            yield _column(before, score.estimate, pair.new, metric, pair.new.name)


def _pooled_columns(pairs: Sequence[Pair]) -> list[_Column]:
    """Each tree's mean over the endpoints or changes that both reports have."""
    trees: dict[tuple[str, str, str], list[Pair]] = defaultdict(list)
    for pair in pairs:
        for metric, score in pair.new.metrics.items():
            if score.gate and metric in pair.old.metrics and not pair.new.is_control:
                trees[pair.old.study, pair.new.study, metric].append(pair)
    columns = []
    for (_, _, metric), tree in trees.items():
        if len(tree) > 1:
            olds, news = zip(*tree, strict=True)
            worst = max(tree, key=lambda pair: worsening(pair, metric)).new
            columns.append(_column(pool(olds, metric), pool(news, metric), worst, metric, None))
    return columns


def worsening(pair: Pair, metric: str) -> float:
    """By how much a gated score's mean has got worse."""
    old, new = pair.old.metrics[metric], pair.new.metrics[metric]
    drop = (old.mean or 0) - (new.mean or 0)
    return drop if new.gate == "higher" else -drop


def _column(
    old: Estimate, new: Estimate, result: ResultEntry, metric: str, path: str | None
) -> _Column:
    change = change_between(old, new, result.study, result.subject_for(path), metric)
    change.describe(result.metrics[metric], path)
    change.verdict = "not gated"
    change.difference.set_interval(None, None)
    sign = -1 if change.better == "higher" else 1
    losses = [None if each is None else sign * each for each in change.difference.values]
    return _Column(change, old, new, losses)
