"""Finds the view of the experiment that a stored result belongs to."""

from collections import defaultdict

from pytest_setshift.core.errors import InputError
from pytest_setshift.experiments import EXPERIMENTS, experiment_named
from pytest_setshift.experiments.view import View
from pytest_setshift.formats.labels import Labels
from pytest_setshift.formats.report import Report, StudyEntry


def all_views() -> dict[str, View]:
    return {experiment.name: experiment.view() for experiment in EXPERIMENTS}


def view_of(labels: Labels) -> View:
    try:
        return experiment_named(labels.kind).view()
    except KeyError:
        problem = f"the report is of an unknown experiment, {labels.kind!r}."
        raise InputError(f"{problem} Upgrade pytest-setshift.") from None


def tables_of(report: Report) -> list[list[StudyEntry]]:
    """The studies that are shown together."""
    tables = defaultdict(list)
    for study in report.studies:
        tables[study.kind, view_of(study).table_key(study)].append(study)
    return list(tables.values())
