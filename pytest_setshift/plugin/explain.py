"""Adds to a failed assertion what the estimates in it rest on."""

from collections.abc import Generator
from typing import Any

import pytest

from pytest_setshift.core.text import printable
from pytest_setshift.stats.estimate import Direction, Estimate
from pytest_setshift.stats.result import Result

_MOST_EXPLAINED = 3

RESULTS: pytest.StashKey[list[Result[Any, Any]]] = pytest.StashKey()
"""The results that a test has been given."""


class Explainer:
    """In a section of the report, since pytest cuts a comparison's own explanation short."""

    def __init__(self) -> None:
        self._compared: list[tuple[Estimate, Direction | None]] = []

    def pytest_runtest_setup(self) -> None:
        self._compared.clear()

    def pytest_assertrepr_compare(self, op: str, left: object, right: object) -> None:
        for mine, other, flipped in ((left, right, False), (right, left, True)):
            if isinstance(mine, Estimate) and mine._explain:
                self._compared.append((mine, _wanted(op, mine, other, flipped=flipped)))
                return

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        failed = call.when == "call" and call.excinfo and call.excinfo.errisinstance(AssertionError)
        if failed and (add_section := getattr(report.longrepr, "addsection", None)):
            # The hook above is silent inside all(...), and for bounds and differences.
            headlines = [(r.metrics[r._headline], None) for r in item.stash.get(RESULTS, [])]
            for estimate, wanted in (self._compared or headlines)[-_MOST_EXPLAINED:]:
                lines = estimate._explain(estimate, wanted) if estimate._explain else []
                add_section("setshift", printable("\n".join(lines)))
        return report


def _wanted(op: str, estimate: Estimate, other: object, *, flipped: bool) -> Direction | None:
    """The way that the estimate should have gone."""
    if op in ("<", "<=", ">", ">="):
        return "higher" if op.startswith(">") != flipped else "lower"
    target = getattr(other, "expected", other)  # of pytest.approx
    if op == "==" and isinstance(target, int | float):
        return "higher" if float(estimate) < float(target) else "lower"
    return None
