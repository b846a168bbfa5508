"""Finds the model that judges a study."""

from pytest_setshift.engine.run import Run
from pytest_setshift.engine.spec import Spec


def adviser_for(spec: Spec, run: Run) -> None:
    run.judge_for(spec)
