"""The one list of the experiments. All other code reaches them through `Experiment`."""

from pytest_setshift.experiments.change import ToolChanges
from pytest_setshift.experiments.protocol import Experiment
from pytest_setshift.experiments.scramble import Scramble
from pytest_setshift.experiments.shift import Shift

EXPERIMENTS: list[Experiment] = [Shift(), Scramble(), ToolChanges()]


def experiment_named(name: str) -> Experiment:
    return {experiment.name: experiment for experiment in EXPERIMENTS}[name]
