"""A study's conversations, read back from its run's folder."""

from typing import Any

from pytest_setshift.core.records import Replicate
from pytest_setshift.engine.folder import RunFolder, open_store
from pytest_setshift.engine.tree import Tree
from pytest_setshift.experiments.scramble.records import ScrambleTurn
from pytest_setshift.experiments.shift.records import ShiftTurn
from pytest_setshift.formats.report import StudyEntry


def conversations(folder: RunFolder, study: StudyEntry) -> dict[str, list[Replicate[Any]]]:
    """By endpoint or condition, each replicate's turns, as far as they were finished.

    Paths that share a segment share its record objects.
    """
    store = open_store(folder, study.segments, ShiftTurn if study.kind == "shift" else ScrambleTurn)
    paths = {name: tuple(steps) for name, steps in study.paths.items()}
    tree = Tree(store, list(paths.values()), study.replicates, study.forks)
    return {name: tree.records(steps) for name, steps in paths.items()}
