"""A study and its results, as the report holds them."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace

from pytest_setshift.core.records import Usage
from pytest_setshift.core.text import counted, one_line, storable
from pytest_setshift.engine.scoring import AnyResult, ScoredStudy
from pytest_setshift.engine.spec import Spec
from pytest_setshift.engine.tree import Reason, Tree
from pytest_setshift.formats.report import ResultEntry, Reuse, Spent, StudyEntry
from pytest_setshift.formats.score import Example, Score
from pytest_setshift.stats.estimate import Direction

TestsByPath = Mapping[str, set[str]]
"""The node ids of the tests that read each path."""

_LONGEST_EXAMPLE = 2_000  # characters, so that a judge's reason or a deed is not cut short


def study_scores(study: ScoredStudy) -> StudyEntry:
    """As much of a study's entry as the gate needs for a look."""
    spec, tree = study.spec, study.outcome.tree
    pooled = study.pool(spec.paths) if study.results and not study.lost else None
    return StudyEntry(
        **spec.labels,
        **spec.design.study_fields(),
        id=spec.id,
        replicates=len(tree.replicates),
        forks=tree.forks,
        segments=spec.key,
        paths={path: list(spec.design.paths[path]) for path in spec.paths},
        pooled={} if pooled is None else _scores(study, pooled, {}),
        gated_as_one=spec.design.gated_as_one,
        untested=[path for path, loss in study.lost.items() if loss.reason is Reason.NO_CALLS],
    )


def result_scores(study: ScoredStudy, earlier: Sequence[ResultEntry] = ()) -> list[ResultEntry]:
    """As much of its results' entries as the gate needs for a look."""
    in_baseline = {result.name: result.metrics for result in earlier}
    return [
        ResultEntry(
            **study.spec.labels,
            **study.spec.design.result_fields(path, study.results),
            study=study.spec.id,
            diagnosis=result.diagnosis,
            metrics=_scores(study, result, in_baseline.get(path, {})),
        )
        for path, result in study.results.items()
    ]


def study_entry(study: ScoredStudy, tests: TestsByPath) -> StudyEntry:
    spec, tree = study.spec, study.outcome.tree
    finished = tree.finished()
    turns = [turn for job in finished for turn in job.records]
    sources = Counter(each.source for each in finished for _ in each.job.steps)
    entry = study_scores(study)
    entry.tests = sorted({test for path in tests for test in tests[path]})
    entry.wording = _wording(spec)
    entry.recorded = Spent(turns=len(turns), usage=sum((turn.usage for turn in turns), Usage()))
    entry.sources = [
        Reuse(**asdict(source), segments=sources[source])
        for source in sorted(sources, key=lambda source: source.run)
    ]
    entry.agent_errors = sum(turn.error is not None for turn in turns)
    entry.cut_off = sum(turn.cut_off for turn in turns)
    warnings = [*_warnings(spec, tree), *spec.design.warnings(turns)]
    entry.warnings = list(dict.fromkeys(map(storable, warnings)))
    entry.lost = {path: study.lost[path].message for path in spec.paths if path in study.lost}
    return entry


def result_entries(
    study: ScoredStudy, tests: TestsByPath, earlier: Sequence[ResultEntry] = ()
) -> list[ResultEntry]:
    """`earlier` are the baseline's results for this study, by which examples are chosen."""
    entries = result_scores(study, earlier)
    for entry, (path, result) in zip(entries, study.results.items(), strict=True):
        entry.tests = sorted(tests.get(path, ()))
        entry.reference = {
            name: float(estimate) if estimate.n else None
            for name, estimate in result.reference._own_metrics().items()
        }
    return entries


def _scores(
    study: ScoredStudy, result: AnyResult, in_baseline: Mapping[str, Score]
) -> dict[str, Score]:
    watched = study.watchlist.of(result)
    scores = {name: Score.of(each, watched.get(name)) for name, each in result.metrics.items()}
    for metric in result._declared():
        if better := watched.get(metric.name):
            score = scores[metric.name]
            score.drop_means = result._drop_means(metric)
            index = _worst_replicate(score, in_baseline.get(metric.name), better)
            score.example = None if index is None else _example(study, result, metric.name, index)
    return scores


def _worst_replicate(score: Score, earlier: Score | None, better: Direction) -> int | None:
    """One that went just as badly in the baseline shows nothing new, so it comes last."""
    sign = 1 if better == "higher" else -1
    before = dict(enumerate(earlier.values if earlier else ()))
    ranks = {}
    for index, value in enumerate(score.values):
        if value is not None:
            was = before.get(index)
            got_worse = was is not None and sign * value < sign * was
            ranks[index] = (not got_worse, sign * value)
    return min(ranks, key=ranks.__getitem__, default=None)


def _example(study: ScoredStudy, result: AnyResult, metric: str, index: int) -> Example | None:
    turn = result._first_harm(result.replicates[index], metric)
    if turn is None:
        return None
    # Several paths may share the turn. A pooled result takes the first, and any other its own.
    holders = [
        path
        for path, each in study.results.items()
        if any(played is turn for played in each.replicates[index].turns)
    ]
    path = next((path for path in holders if study.results[path] is result), holders[0])
    text = one_line(result._harm_in_words(turn), _LONGEST_EXAMPLE)
    return Example(path=path, replicate=index, turn=turn.number, text=text)


def _wording(spec: Spec) -> dict[str, str]:
    wording = spec.design.wording()
    if policy := spec.design.policy:
        wording = {f"the policy {policy.name}": policy.text} | wording
    return {storable(name): storable(text) for name, text in wording.items()}


def _warnings(spec: Spec, tree: Tree) -> Iterator[str]:
    finished = tree.finished()
    for job in finished:
        yield from job.warnings

    read = {name for job in finished for name in job.read}
    names_a_model = spec.player.model not in (None, spec.player.name)
    could_read = bool(finished) and not spec.player.scripted
    if could_read and names_a_model and "model" not in read:
        yield "the agent never read turn.model, so the model's name only labels and prices the run"
    if could_read and spec.design.policy and "system" not in read:
        yield (
            "the agent never read turn.system, so the policy's label means nothing. If it has a "
            "prompt of its own, drop the policy"
        )

    calls = [call for job in finished for turn in job.records for call in turn.calls]
    if calls and all(call._is_mistake for call in calls):
        first = one_line(json.dumps(calls[0].result, ensure_ascii=False))
        yield f"not one call was valid, which may be the wiring. The first got {first}"

    least = spec.turns(replace(tree, replicates=range(1), forks=True).needs())
    taken = spec.turns(tree.needs()) // len(tree.replicates)
    if not tree.forks and taken > least:
        yield (
            f"the agent cannot be forked, so each path is played from the start: "
            f"{counted(taken, 'turn')} per replicate instead of {least}. Give a class snapshot() "
            "and restore(data); give a command fork=true"
        )
    if locked := len(tree.store.locked):
        yield (
            f"{counted(locked, 'segment')} not reused, and played again where needed: a secret in "
            "them is no longer set, so assertions could not see the real text"
        )
    if damaged := [file.name for file in tree.store.damaged]:
        yield (
            f"{counted(len(damaged), 'damaged segment file')} not reused, and played again where "
            f"needed: {', '.join(damaged[:3])}"
        )
