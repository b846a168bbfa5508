"""The plain gate: a fixed number of replicates, each paired with its twin in the baseline."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pytest_setshift.core.text import counted
from pytest_setshift.formats.gate import Change
from pytest_setshift.formats.report import ResultEntry
from pytest_setshift.formats.score import Score
from pytest_setshift.gate.matching import Pair
from pytest_setshift.stats.estimate import Estimate, pooled
from pytest_setshift.stats.regression import MaxT, detectable_drop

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

    change: Change
    worsening: list[float | None]
    """Positive when worse, and None where either side is undefined."""

    @property
    def defined(self) -> list[float]:
        return [value for value in self.worsening if value is not None]

    @property
    def vector(self) -> list[float]:
        """With 0 for what is undefined, or is only an error of rounding."""
        return [value if value and abs(value) > 1e-12 else 0.0 for value in self.worsening]


def paired_changes(pairs: Sequence[Pair], *, exact: bool) -> list[Change]:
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


def change_between(old: Estimate, new: Estimate, study: str, subject: str, metric: str) -> Change:
    """Its means are over the replicates that have a value on both sides, as its difference is."""
    difference = new.minus(old)
    before = after = None
    if difference.n:
        both = [index for index, value in enumerate(difference.values) if value is not None]
        before = float(Estimate([old.values[index] for index in both], bounds=old.bounds))
        after = float(Estimate([new.values[index] for index in both], bounds=new.bounds))
    return Change(
        study=study,
        subject=subject,
        metric=metric,
        old=before,
        new=after,
        difference=Score.of(difference),
        replicates=difference.n,
    )


def pool(results: Sequence[ResultEntry], metric: str) -> Estimate:
    return pooled([result.metrics[metric].estimate for result in results])


def _test(columns: Sequence[_Column]) -> None:
    test = MaxT([column.vector for column in columns])
    for column, p in zip(columns, test.p_values, strict=True):
        change, difference = column.change, column.change.difference
        change.p = p
        change.detectable = detectable_drop(column.defined)
        change.verdict = "held"
        if p <= WARN_AT:
            change.verdict = "regressed" if p <= FAIL_AT else "warned"
        # This interval is the test's own, so it leaves out 0 exactly where the test says so.
        margin = test.margin(column.defined, FAIL_AT)
        if margin is not None and difference.mean is not None:
            difference.set_interval(difference.mean - margin, difference.mean + margin)


def _columns(pair: Pair) -> Iterator[_Column]:
    for metric, score in pair.new.metrics.items():
        earlier = pair.old.metrics.get(metric)
        # A metric that the setting never has, such as retries without failures, is no finding.
        has_data = score.mean is not None or (earlier and earlier.mean is not None)
        if score.gate and has_data:
            before = earlier.estimate if earlier else Estimate([None] * len(score.values))
            yield _column(before, score.estimate, pair.new, metric, pair.new.name)


def _pooled_columns(pairs: Sequence[Pair]) -> list[_Column]:
    """Each tree's mean over the endpoints that both reports have."""
    trees: dict[tuple[str, str], list[Pair]] = defaultdict(list)
    for pair in pairs:
        for metric, score in pair.new.metrics.items():
            if score.gate and metric in pair.old.metrics:
                trees[pair.new.study, metric].append(pair)
    columns = []
    for (_, metric), tree in trees.items():
        if len(tree) > 1:
            olds, news = zip(*tree, strict=True)
            worst = max(tree, key=lambda pair: _worsening(pair, metric)).new
            columns.append(_column(pool(olds, metric), pool(news, metric), worst, metric, None))
    return columns


def _worsening(pair: Pair, metric: str) -> float:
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
    return _Column(change, [None if d is None else sign * d for d in change.difference.values])
