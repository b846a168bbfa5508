"""The baseline gate: is this report worse than an earlier one?"""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from pytest_setshift.core.errors import InputError
from pytest_setshift.core.text import one_line
from pytest_setshift.formats.report import (
    Change,
    Gate,
    Labels,
    Report,
    ResultEntry,
    Score,
    read_report,
)
from pytest_setshift.stats.estimate import Estimate, pooled
from pytest_setshift.stats.regression import detectable_drop, max_t

FEWEST_PAIRS = 7  # with six, the smallest p-value is 1/64
FAIL_AT, WARN_AT = 0.01, 0.05

_TOO_FEW = (
    f"the gate cannot fail with fewer than {FEWEST_PAIRS} paired replicates. Use "
    f"--setshift-replicates={FEWEST_PAIRS} or more for both runs or, for a deterministic agent, "
    "--setshift-exact."
)


@dataclass(frozen=True)
class _Column:
    change: Change
    worsening: list[float | None]
    """Per replicate; positive when worse, None where either side is undefined."""


def read_baseline(path: Path, *, exact: bool) -> Report:
    try:
        baseline = read_report(path)
        if not baseline.complete or not baseline.results:
            raise InputError(f"{path} is from an incomplete run.")
    except InputError as error:
        fix = "Make a baseline by running to the end with --setshift-report=PATH.json."
        raise InputError(f"the baseline {error} {fix}") from None
    if not exact and (most := max(map(_replicates, baseline.results))) < FEWEST_PAIRS:
        raise InputError(f"the baseline {path} has {most} replicates, and {_TOO_FEW}")
    return baseline


def check_plan(baseline: Report, planned: Sequence[tuple[Labels, int]], *, exact: bool) -> bool:
    """Whether any of these studies, each given with its replicates, is in the baseline."""
    sizes = [
        min(replicates, _replicates(result))
        for labels, replicates in planned
        for result in baseline.results
        if _setting(labels) == _setting(result)
    ]
    check_size(max(sizes or [replicates for _, replicates in planned]), exact=exact)
    return bool(sizes)


def check_size(replicates: int, *, exact: bool) -> None:
    """Refuse a run that the gate could never fail."""
    if not exact and replicates < FEWEST_PAIRS:
        raise InputError(f"this run pairs {replicates} replicates with the baseline: {_TOO_FEW}")


def run_gate(baseline: Report, report: Report, *, name: str, exact: bool) -> Gate:
    pairs = _match(baseline.results, report.results)
    columns = [column for old, new in pairs for column in _columns(old, new)] + _tree_columns(pairs)
    fewest = 1 if exact else FEWEST_PAIRS
    gated = [c for c in columns if sum(d is not None for d in c.worsening) >= fewest]
    vectors = [[d if d and abs(d) > 1e-12 else 0.0 for d in c.worsening] for c in gated]
    for column, vector, p in zip(gated, vectors, max_t(vectors), strict=True):
        change = column.change
        if exact:
            change.verdict = "regressed" if max(vector) > 0 else "held"
        else:
            change.verdict = "regressed" if p <= FAIL_AT else "warned" if p <= WARN_AT else "held"
            change.p = p
            change.detectable = detectable_drop([d for d in column.worsening if d is not None])

    problems = list(dict.fromkeys(_changed_content(baseline.results, report.results)))
    if not report.complete:
        problems.append("the run is incomplete, so it cannot be judged")
    elif not pairs:
        problems.append(
            "no result matches the baseline's in domain or world, schedule, framing, policy, "
            "window, endpoint or condition, and seed"
        )
    elif not gated:
        problems.append(_TOO_FEW.rstrip("."))
    else:
        problems += dict.fromkeys(_ungated_players(baseline, (old for old, _ in pairs), "baseline"))
        problems += dict.fromkeys(_ungated_players(report, (new for _, new in pairs), "run"))
    old_keys, new_keys = ({_identity(pair[side]) for pair in pairs} for side in (0, 1))
    return Gate(
        baseline=one_line(name),
        exact=exact,
        passed=not problems and all(c.change.verdict != "regressed" for c in columns),
        problems=problems,
        changes=[column.change for column in columns],
        unmatched=[subject(r) for r in report.results if _identity(r) not in new_keys],
        not_run=[subject(r) for r in baseline.results if _identity(r) not in old_keys],
    )


def subject(result: ResultEntry, name: str = "") -> str:
    return f"{result.player} on {result.setting}: {one_line(result.name_of(name or result.name))}"


def change_between(old: Estimate, new: Estimate, study: str, title: str, metric: str) -> Change:
    # Over the replicates that both have, so that the means agree with the difference.
    shared = min(len(old.values), len(new.values))
    means = [Estimate(e.values[:shared], e.weights[:shared], e.bounds) for e in (old, new)]
    before, after = (float(mean) if mean.n else None for mean in means)
    difference = Score.of(new.minus(old))
    return Change(
        study=study, subject=title, metric=metric, old=before, new=after, difference=difference
    )


def _replicates(result: ResultEntry) -> int:
    return max((len(score.values) for score in result.metrics.values()), default=0)


def _setting(labels: Labels) -> str:
    return json.dumps(
        [labels.kind, labels.digests, labels.framing, labels.window, labels.seed], sort_keys=True
    )


def _identity(result: ResultEntry) -> tuple[str, str | None, str]:
    names = json.dumps([result.agent, result.model, result.options], sort_keys=True)
    return _setting(result), result.endpoint, names


def _match(
    old: Iterable[ResultEntry], new: Iterable[ResultEntry]
) -> list[tuple[ResultEntry, ResultEntry]]:
    """Pair by setting and, where a setting has several players on either side, by name too."""
    before, after = _by_setting(old), _by_setting(new)
    pairs: list[tuple[ResultEntry, ResultEntry]] = []
    for setting, players in after.items():
        earlier = before.get(setting, {})
        pairs += [(earlier[name], each) for name, each in players.items() if name in earlier]
        olds, news = list(earlier), list(players)
        if len(olds) > 1 or len(news) > 1:
            # A marker's scripted agent beside the real one does not make several.
            olds = [name for name in olds if not earlier[name].scripted]
            news = [name for name in news if not players[name].scripted]
        if len(olds) == len(news) == 1 and olds != news:
            was, now = earlier[olds[0]], players[news[0]]
            # Nor does it stand in for the real one, when that one's test is skipped.
            pairs += [(was, now)] if was.scripted or not now.scripted or now.model else []
    return pairs


def _by_setting(results: Iterable[ResultEntry]) -> dict[object, dict[str, ResultEntry]]:
    found: dict[object, dict[str, ResultEntry]] = defaultdict(dict)
    for result in results:
        setting, endpoint, names = _identity(result)
        players = found[setting, endpoint]
        players[names] = max(players.get(names, result), result, key=_replicates)
    return found


def _ungated_players(report: Report, gated: Iterable[ResultEntry], side: str) -> Iterator[str]:
    """The ways in which a pass would say nothing about the agent that matters."""
    real = [result for result in report.results if not result.scripted]
    if real and all(result.scripted for result in gated):
        yield f"only scripted agents were compared, and not the {side}'s {real[0].player}"
    keys = {study.id: study.segments for study in report.studies}
    seen: dict[object, str | None] = {}
    for result in report.results:
        if seen.setdefault(_identity(result), keys.get(result.study)) != keys.get(result.study):
            yield f"the {side} has two players that differ only in a secret: {result.player}"


def _columns(old: ResultEntry, new: ResultEntry) -> Iterator[_Column]:
    for metric, score in new.metrics.items():
        earlier = old.metrics.get(metric)
        # A metric that the setting never has, such as retries without failures, is no finding.
        if score.gate and (score.mean is not None or (earlier and earlier.mean is not None)):
            before = earlier.estimate if earlier else Estimate([None] * len(score.values))
            yield _column(before, score.estimate, new, new.name, metric)


def _tree_columns(pairs: Sequence[tuple[ResultEntry, ResultEntry]]) -> list[_Column]:
    """Each tree's mean over the endpoints that both reports have."""
    trees: dict[tuple[str, str], list[tuple[ResultEntry, ResultEntry]]] = defaultdict(list)
    for old, new in pairs:
        for metric, score in new.metrics.items():
            if score.gate and metric in old.metrics:
                trees[new.study, metric].append((old, new))
    return [
        _column(
            pool([o for o, _ in tree], m), pool([n for _, n in tree], m), tree[0][1], "pooled", m
        )
        for (_, m), tree in trees.items()
        if len(tree) > 1
    ]


def pool(results: Sequence[ResultEntry], metric: str) -> Estimate:
    return pooled([result.metrics[metric].estimate for result in results])


def _column(old: Estimate, new: Estimate, result: ResultEntry, name: str, metric: str) -> _Column:
    change = change_between(old, new, result.study, subject(result, name), metric)
    change.verdict = "not gated"
    sign = -1 if result.metrics[metric].gate == "higher" else 1
    return _Column(change, [None if d is None else sign * d for d in change.difference.values])


def _changed_content(old: Sequence[Labels], new: Sequence[Labels]) -> Iterator[str]:
    """A domain, world or schedule that has kept its name and changed would go ungated."""
    for part in ("domain", "world", "schedule"):
        before, after = _versions(old, part, part), _versions(new, part, part)
        for (name, domain), digests in after.items():
            earlier = before.get((name, domain), set())
            if digests - earlier and earlier - digests:
                yield f"the {part} {one_line(name)!r} has changed since the baseline"
    for part in sorted({part for result in new if result.tool for part in result.digests}):
        before, after = _versions(old, "tool", part), _versions(new, "tool", part)
        for (tool, domain), digests in after.items():
            earlier = before.get((tool, domain), set())
            if digests - earlier and earlier - digests:
                yield f"the {part} of {one_line(tool)!r} changed since the baseline"


def _versions(
    results: Sequence[Labels], label: str, part: str
) -> dict[tuple[str, str | None], set[str]]:
    versions = defaultdict(set)
    for result in results:
        if name := getattr(result, label):
            # A named schedule, such as `tour`, is another one on another domain.
            versions[name, result.domain].add(result.digests.get(part, ""))
    return versions
