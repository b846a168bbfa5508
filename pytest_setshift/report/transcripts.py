"""A study's conversations, read back from its run's folder."""

from typing import Any

from pytest_setshift.core.records import Replicate
from pytest_setshift.engine.folder import RunFolder, open_store
from pytest_setshift.engine.tree import Tree
from pytest_setshift.formats.report import StudyEntry
from pytest_setshift.report.views import view_of


def conversations(folder: RunFolder, study: StudyEntry) -> dict[str, list[Replicate[Any]]]:
    """By endpoint or condition, each replicate's turns, as far as they were finished.

    Paths that share a segment share its record objects.
    """
    store = open_store(folder, study.segments, view_of(study).record_type, for_showing=True)
    paths = {name: tuple(steps) for name, steps in study.paths.items()}
    tree = Tree(store, list(paths.values()), range(study.replicates), study.forks)
    return {name: tree.records(steps) for name, steps in paths.items()}
