"""Counts how the tests came out, as far as the run's report needs that."""

import pytest

from pytest_setshift.core.text import counted, one_line
from pytest_setshift.formats.report import Tests
from pytest_setshift.plugin.keys import BROKEN, FREE
from pytest_setshift.plugin.names import stored_id


class Tally:
    """Is given pytest's reports, on the controller or in a run without workers."""

    def __init__(self) -> None:
        self.finished = 0
        """Of all tests, also those that play nothing."""
        self.errors: list[str] = []
        self.broken: list[str] = []
        """The tests that could not play."""
        self.skipped: set[str] = set()
        self._passed = 0
        self._failed: dict[str, str] = {}
        self._requested_ran = False
        self._requested_were_skipped = False

    @property
    def tests(self) -> Tests:
        return Tests(passed=self._passed, failed=dict(sorted(self._failed.items())))

    @property
    def only_free_tests_ran(self) -> bool:
        """Whether all the tests that needed a `--setshift` option were skipped in spite of it."""
        return self._requested_were_skipped and not self._requested_ran

    def add_collection(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self.errors.append(one_line(f"{report.nodeid} could not be collected"))

    def add_any_test(self, report: pytest.TestReport) -> None:
        if report.when == "teardown":
            self.finished += 1
        elif report.when not in ("setup", "call"):
            self.errors.append(one_line(f"a worker crashed in {report.nodeid}"))

    def add_playing_test(self, report: pytest.TestReport) -> None:
        # pytest counts an expected failure as a skip, although such a test has run.
        has_run = report.when == "call" and (not report.skipped or hasattr(report, "wasxfail"))
        is_skipped = report.skipped and not has_run
        if has_run and report.passed:
            self._passed += 1
        if is_skipped:
            self.skipped.add(stored_id(report.nodeid))
        if report.failed:
            crash = getattr(report.longrepr, "reprcrash", None)
            message = crash.message if crash else report.longreprtext
            self._failed[one_line(report.nodeid, 300)] = one_line(message.partition("\n")[0])
        if getattr(report, BROKEN):
            self.broken.append(report.nodeid)
        if not getattr(report, FREE):
            self._requested_ran |= has_run or report.failed
            self._requested_were_skipped |= is_skipped

    def stopped_early(self, session: pytest.Session) -> list[str]:
        left = session.testscollected - self.finished
        if left > 0 and (session.shouldfail or session.shouldstop):
            return [f"pytest stopped with {counted(left, 'test')} left"]
        return []
