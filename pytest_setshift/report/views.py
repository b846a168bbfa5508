"""Reads a report through the views of its experiments: tables, pooled scores and advice."""

from collections import defaultdict
from collections.abc import Sequence

from pytest_setshift.core.errors import InputError
from pytest_setshift.experiments import EXPERIMENTS, experiment_named
from pytest_setshift.experiments.view import Measure, View
from pytest_setshift.formats.gate import Comparison
from pytest_setshift.formats.labels import Labels
from pytest_setshift.formats.report import Report, ResultEntry, StudyEntry
from pytest_setshift.formats.score import Score
from pytest_setshift.stats.estimate import pooled


def all_views() -> dict[str, View]:
    return {experiment.name: experiment.view() for experiment in EXPERIMENTS}


def view_of(labels: Labels) -> View:
    try:
        return experiment_named(labels.kind).view().for_labels(labels)
    except KeyError:
        problem = f"the report is of an unknown experiment, {labels.kind!r}."
        raise InputError(f"{problem} Upgrade pytest-setshift.") from None


def tables_of(report: Report) -> list[list[StudyEntry]]:
    """The studies that are shown together."""
    tables = defaultdict(list)
    for study in report.studies:
        tables[study.kind, view_of(study).table_key(study)].append(study)
    return list(tables.values())


def setting_of(study: StudyEntry) -> str:
    """What the studies of one table have in common. A study of scenarios is a table by itself."""
    return study.full_setting if study.scenarios else study.setting


def results_in(report: Report, studies: Sequence[StudyEntry]) -> list[ResultEntry]:
    return [result for study in studies for result in report.results_of(study)]


def measured_by(measure: Measure, results: Sequence[ResultEntry]) -> list[ResultEntry]:
    """The results that a measure is the mean of. An agent gets no credit for an easy control."""
    chosen = [result for result in results if result.is_control == measure.of_control]
    return [result for result in chosen if measure.metric in result.metrics]


def pooled_score(report: Report, results: Sequence[ResultEntry], metric: str) -> Score | None:
    """The one score that every format gives for several results together."""
    scores = [result.metrics[metric] for result in results]
    if len(scores) < 2:
        return scores[0] if scores else None
    # A study's own pooled score counts a turn once, however many of its paths share that turn.
    study = report.study(results[0].study)
    cells = {(result.study, result.name) for result in results}
    if study and metric in study.pooled and cells == {(study.id, path) for path in study.paths}:
        return study.pooled[metric]
    return Score.of(pooled([score.estimate for score in scores]))


def diagnosis_for(report: Report, change: Comparison) -> str:
    """The diagnosis that best explains why a score fell, or "" if there is none."""
    path = change.example.path if change.example else change.path
    for result in report.results:
        if result.study == change.study and result.name == path:
            return view_of(result).finding(result, change.metric)
    return ""


def advice_for(report: Report, change: Comparison) -> str:
    """What to try about a score that fell, or "" if nothing is known to help."""
    study = report.study(change.study)
    return view_of(study).advice.get(diagnosis_for(report, change), "") if study else ""
