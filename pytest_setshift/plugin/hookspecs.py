"""The hooks that a `conftest.py` or another plugin may implement."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from collections.abc import Mapping

    from pytest_setshift.experiments.scramble.result import ScrambleResult
    from pytest_setshift.experiments.shift.result import ShiftResult
    from pytest_setshift.stats.estimate import Direction, Estimate


@pytest.hookspec(firstresult=True)
def pytest_setshift_agent(spec: str, config: pytest.Config) -> object:
    """Return the agent for a spec, or None to leave it to others.

    `spec` names the agent or, where none is given, the model.
    """


@pytest.hookspec
def pytest_setshift_metrics(
    result: ShiftResult | ScrambleResult,
) -> Mapping[str, Estimate | tuple[Estimate, Direction]] | None:
    """Return more estimates by name, for an endpoint's or a condition's result and the reports.

    One that is paired with "higher" or "lower", whichever is better, joins the baseline gate.
    """
