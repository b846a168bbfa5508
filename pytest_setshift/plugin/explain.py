"""Adds to a failed assertion the names of its metrics, and what their estimates rest on."""

import re
from collections.abc import Generator, Sequence
from typing import Any

import pytest

from pytest_setshift.core.text import one_line, printable
from pytest_setshift.stats.estimate import Direction, Estimate
from pytest_setshift.stats.result import Result

_MOST_EXPLAINED = 3

RESULTS: pytest.StashKey[list[Result[Any, Any]]] = pytest.StashKey()
"""The results that a test has been given."""

_Compared = tuple[Estimate, Direction | None]
"""An estimate, and the way that it should have gone if that is known."""


class Explainer:
    """In a section of the report, since pytest cuts a comparison's own explanation short."""

    def __init__(self) -> None:
        self._compared: list[_Compared] = []

    def pytest_runtest_setup(self) -> None:
        self._compared.clear()

    def pytest_runtest_teardown(self, item: pytest.Item) -> None:
        # pytest keeps every test until the end of the run, and results can be large.
        item.stash.get(RESULTS, []).clear()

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
        if call.when == "call" and call.excinfo and call.excinfo.errisinstance(AssertionError):
            self._explain(report.longrepr, call.excinfo, item.stash.get(RESULTS, []))
        return report

    def _explain(
        self,
        failure: Any,
        raised: pytest.ExceptionInfo[BaseException],
        results: Sequence[Result[Any, Any]],
    ) -> None:
        if not hasattr(failure, "addsection"):
            return
        # The hook above is silent inside all(...), and for bounds and differences.
        asserted = (self._compared or _mentioned(raised, results))[-_MOST_EXPLAINED:]
        names = ", ".join(dict.fromkeys(one_line(estimate._name) for estimate, _ in asserted))
        # This message is all that the short summary, JUnit and the reports show of a failure.
        if asserted and failure.reprcrash and f"{names} has no" not in failure.reprcrash.message:
            message = failure.reprcrash.message.removeprefix("AssertionError: ")
            failure.reprcrash.message = f"{names}: {message}"
        headlines = [(result.metrics[result._headline], None) for result in results]
        for estimate, wanted in asserted or headlines[-_MOST_EXPLAINED:]:
            lines = estimate._explain(estimate, wanted) if estimate._explain else []
            failure.addsection("setshift", printable("\n".join(lines)))


def _mentioned(
    raised: pytest.ExceptionInfo[BaseException], results: Sequence[Result[Any, Any]]
) -> list[_Compared]:
    """The metrics that the source of the failed statement reads as attributes."""
    entry = raised.traceback[-1]
    if not results or entry.frame.code.fullsource is None:
        return []
    attributes = dict.fromkeys(re.findall(r"\.(\w+)", str(entry.statement)))
    return [
        (result.metrics[name], None)
        for result in results
        for name in attributes
        if name in result.metrics
    ]


def _wanted(op: str, estimate: Estimate, other: object, *, flipped: bool) -> Direction | None:
    """The way that the estimate should have gone."""
    if op in ("<", "<=", ">", ">="):
        return "higher" if op.startswith(">") != flipped else "lower"
    target = getattr(other, "expected", other)  # of pytest.approx
    if op == "==" and isinstance(target, int | float):
        return "higher" if float(estimate) < float(target) else "lower"
    return None
