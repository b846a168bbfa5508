"""The gate under `--setshift-detect`: each study is judged look by look, until it is decided.

Play and `setshift compare` both go by this file and the stored scores, so they always agree.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pytest_setshift.formats.gate import Comparison
from pytest_setshift.formats.report import Report, ResultEntry, StudyEntry
from pytest_setshift.formats.score import Score
from pytest_setshift.gate.matching import Pair
from pytest_setshift.stats.sequential import (
    Decision,
    Gaps,
    ScoreAtLook,
    baseline_looks,
    decide,
    is_rare,
    looks,
    more_replicates,
)

Column = list[float | None]


class _Watched(NamedTuple):
    """A gated score on both sides."""

    result: ResultEntry
    path: str | None
    """None for the score of the whole study."""
    metric: str
    old: Score | None
    new: Score

    @property
    def name(self) -> str:
        return f"{self.path or ''}:{self.metric}"


@dataclass(frozen=True)
class StudyVerdict:
    """Where the looks at one study ended."""

    is_decided: bool
    changes: list[Comparison]

    @property
    def has_regressed(self) -> bool:
        return any(change.verdict == "regressed" for change in self.changes)


def sequential_changes(
    baseline: Report, studies: Sequence[StudyEntry], pairs: Sequence[Pair], detect: float
) -> list[Comparison]:
    by_study = defaultdict(list)
    for pair in pairs:
        by_study[pair.new.study].append(pair)
    return [
        change
        for study in studies
        for verdict in judge_study(baseline, study, by_study[study.id], detect)
        for change in verdict.changes
    ]


def judge_study(
    baseline: Report, study: StudyEntry, pairs: Sequence[Pair], detect: float
) -> list[StudyVerdict]:
    """A verdict against each of the baseline's studies, of which tests may have joined several."""
    by_earlier_study = defaultdict(list)
    for pair in pairs:
        by_earlier_study[pair.old.study].append(pair)
    return [_judge(baseline, study, each, detect) for each in by_earlier_study.values()]


def gated_columns(metrics: Iterable[dict[str, Score]]) -> dict[str, Column]:
    """The values of every gated score among these, under names that mean nothing."""
    scores = [score for each in metrics for score in each.values() if score.gate]
    return {str(index): column(score, score) for index, score in enumerate(scores)}


def gaps_in(report: Report, study_id: str) -> Gaps | None:
    """How a study's scores move the looks. They are the same whichever of its tests are run."""
    study = report.study(study_id)
    if study is None or not study.scenarios:
        return None
    columns = gated_columns(result.metrics for result in report.results_of(study))
    return Gaps.of(columns, study.scenarios)


def _judge(
    baseline: Report, study: StudyEntry, pairs: Sequence[Pair], detect: float
) -> StudyVerdict:
    """Look at ever more of a study's replicates, as far as it has them and the baseline does."""
    gaps = gaps_in(baseline, pairs[0].old.study)
    watched = list(_watched(baseline, study, pairs))
    old = _of_one_size({each.name: column(each.old, each.new) for each in watched if each.old})
    played = _of_one_size({each.name: column(each.new, each.new) for each in watched})
    sizes = [pair.old.replicates for pair in pairs]
    sizes += [len(values) for values in played.values()] or [study.replicates]
    # Every study of the baseline shares the run's chance of a false alarm.
    studies = max(len(baseline.studies), 1)
    for size in looks(detect, min(sizes), gaps):
        new = {name: values[:size] for name, values in played.items()}
        decision = decide(old, new, detect, studies, gaps)
        if decision.verdict != "undecided":
            break
    findings = {finding.name: finding for finding in decision.findings}
    changes = []
    for each in watched:
        finding = findings[each.name]
        if finding.old is None and finding.new is None:
            # A metric that the setting never has, such as retries without failures, is no finding.
            continue
        change = _change(each, finding, size)
        if _is_open(finding, decision):
            before, after = old[each.name], new[each.name]
            change.more_replicates = more_replicates(before, after, detect, decision.level, gaps)
            if size == len(before) < baseline_looks(detect, gaps)[0]:
                change.obstacle = "small baseline"
            elif gaps and size == len(before) and is_rare(after):
                change.obstacle = "few values"
        changes.append(change)
    is_gated = any(change.verdict != "not gated" for change in changes)
    return StudyVerdict(decision.verdict != "undecided" or not is_gated, changes)


def column(score: Score, watched: Score) -> Column:
    """A score's values, turned so that higher is better."""
    if watched.gate == "lower":
        return [None if value is None else 1 - value for value in score.values]
    return list(score.values)


def _of_one_size(columns: dict[str, Column]) -> dict[str, Column]:
    """Workers that were asked for different paths of a study may have played different waves."""
    size = min(map(len, columns.values()), default=0)
    return {name: values[:size] for name, values in columns.items()}


def _watched(baseline: Report, study: StudyEntry, pairs: Sequence[Pair]) -> Iterator[_Watched]:
    earlier = next((each for each in baseline.studies if each.id == pairs[0].old.study), None)
    pooled = set()
    # Scores over other paths than the baseline's would differ even for the same agent.
    if study.gated_as_one and earlier and earlier.paths == study.paths:
        for metric, score in study.pooled.items():
            if score.gate and metric in earlier.pooled:
                pooled.add(metric)
                yield _Watched(pairs[0].new, None, metric, earlier.pooled[metric], score)
    # A study's entry lacks the scores that only some of its tests, or workers, have asked for.
    for old, new in pairs:
        for metric, score in new.metrics.items():
            if score.gate and metric not in pooled:
                yield _Watched(new, new.name, metric, old.metrics.get(metric), score)


def _is_open(finding: ScoreAtLook, decision: Decision) -> bool:
    return finding.verdict == decision.verdict == "undecided"


def _change(watched: _Watched, finding: ScoreAtLook, replicates: int) -> Comparison:
    old, new = finding.old, finding.new
    is_turned = watched.new.gate == "lower" and not finding.vanished
    if is_turned:
        old, new = (None if value is None else 1 - value for value in (old, new))
    difference = Score(mean=None, low=None, high=None, values=[], weights=[], bounds=(-1, 1))
    if finding.drop is not None and finding.interval:
        sign = 1 if is_turned else -1
        difference.mean = sign * finding.drop
        difference.set_interval(*sorted(sign * end for end in finding.interval))
    change = Comparison(
        study=watched.result.study,
        subject=watched.result.subject_for(watched.path),
        metric=watched.metric,
        old=old,
        new=new,
        difference=difference,
        replicates=replicates,
        verdict=finding.verdict,
        p=finding.p,
    )
    change.describe(watched.new, watched.path)
    if finding.vanished:
        change.metric = f"replicates with {watched.metric}"
        change.better, change.example = "higher", None
        change.drop_means = f"no longer does what {watched.metric} measures"
    return change
