"""Keeps the run's report, gates it, writes it and prints its summary. Never on a worker."""

from collections.abc import Generator
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import pytest

from pytest_setshift.core.errors import SetshiftError
from pytest_setshift.core.files import write_atomically
from pytest_setshift.core.text import counted, one_line
from pytest_setshift.formats.report import Gate, Report, Tests
from pytest_setshift.gate.decision import run_gate
from pytest_setshift.gate.matching import match
from pytest_setshift.plugin.keys import BROKEN, UPDATES
from pytest_setshift.plugin.names import stored_id
from pytest_setshift.plugin.startup import Setup, shown
from pytest_setshift.plugin.updates import UpdateChannel
from pytest_setshift.report import terminal, verdict
from pytest_setshift.report.assembly import Assembly, Update
from pytest_setshift.report.files import (
    complete_report_at,
    would_replace_a_complete_one,
    write_report,
)

_NOTHING_PLAYED = (
    "no test played an agent, since all of them were skipped. Mend what skips them, or leave out "
    "the --setshift options."
)


class Reporter:
    """The hooks that follow the tests, and end the run with its gate, files and summary."""

    def __init__(self, config: pytest.Config, setup: Setup, channel: UpdateChannel) -> None:
        self._config = config
        self._setup = setup
        self._channel = channel
        self._header_shown = False
        self._assembly = Assembly()
        self._tests = Tests()
        self._errors: list[str] = []
        self._broken: list[str] = []
        self._skipped: set[str] = set()
        self._finished = 0
        self._reached_the_end = False
        self._gate: Gate | None = None
        self._final: Report | None = None
        self._closing: list[str] = []

    def receive(self, update: Update) -> None:
        folder = self._setup.folder
        self._assembly.add(update)
        terminal_reporter: Any = self._config.pluginmanager.get_plugin("terminalreporter")
        if update.header and terminal_reporter and not self._header_shown:
            self._header_shown = True
            terminal_reporter.write_line("\n".join(update.header))
        with suppress(OSError, SetshiftError):  # the end of the run tries again, and says so
            folder.create(self._setup.run.resumed)
            for name, text in update.files.items():
                path = Path(name)
                folder.segments(path.parent.name).mkdir(parents=True, exist_ok=True)
                write_atomically(folder.segments(path.parent.name) / path.name, text.encode())
            write_report(self._report(["the run has not finished"]), folder, folder.report)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._errors.append(one_line(f"{report.nodeid} could not be collected"))

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when not in ("setup", "call", "teardown"):
            self._errors.append(one_line(f"a worker crashed in {report.nodeid}"))
        self._finished += report.when == "teardown"

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self) -> None:
        self._read_updates([])

    def _read_updates(self, carried: list[str]) -> None:
        for update in self._channel.collect(carried):
            self.receive(update)

    def add_test_report(self, report: pytest.TestReport) -> None:
        """Take in the report of a test that plays."""
        self._read_updates(getattr(report, UPDATES))
        self._tests.passed += report.when == "call" and report.passed
        if report.failed:
            crash = getattr(report.longrepr, "reprcrash", None)
            message = crash.message if crash else report.longreprtext
            self._tests.failed[one_line(report.nodeid, 300)] = one_line(message.partition("\n")[0])
        if report.skipped:
            self._skipped.add(stored_id(report.nodeid))
        if getattr(report, BROKEN):
            self._broken.append(report.nodeid)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        result = yield
        self._reached_the_end = True
        setup = self._setup
        if setup.options.only_looking or not setup.options.requested:
            return result
        self._read_updates([])
        if self._nothing_played(session):
            self._run_extra_test(session, "played", f"setshift: {_NOTHING_PLAYED}")
        if setup.baseline:
            report = self._report(self._stopped_early(session))
            gate = run_gate(
                setup.baseline, report, name=setup.baseline_name, exact=setup.options.exact
            )
            if report.complete:
                gate.refresh = setup.new_baseline_command(resumed=True)
            self._gate = gate
            failure = None if gate.passed else "\n".join(verdict.in_terminal(report, gate))
            self._run_extra_test(session, "baseline", failure)
        return result

    def _nothing_played(self, session: pytest.Session) -> bool:
        """Whether the run would otherwise be green without one result."""
        return not self._assembly.results() and not session.testsfailed

    def _run_extra_test(self, session: pytest.Session, name: str, failure: str | None) -> None:
        """A verdict is one more test, since an exit status alone would leave JUnit green."""
        hook, nodeid, location = self._config.hook, f"setshift::{name}", ("setshift", None, name)
        session.testscollected += 1
        hook.pytest_runtest_logstart(nodeid=nodeid, location=location)
        phases: tuple[Literal["setup", "call", "teardown"], ...] = ("setup", "call", "teardown")
        for when in phases:
            message = failure if when == "call" else None
            outcome: Literal["failed", "passed"] = "failed" if message else "passed"
            report = pytest.TestReport(nodeid, location, {}, outcome, message, when)
            hook.pytest_runtest_logreport(report=report)
        hook.pytest_runtest_logfinish(nodeid=nodeid, location=location)

    @pytest.hookimpl(trylast=True)  # By then xdist has waited for its workers.
    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        self._read_updates([])
        options = self._setup.options
        if options.only_looking:
            return
        if options.requested and not self._reached_the_end and not exitstatus:
            # A test has called pytest.exit with a status of 0, which would skip every verdict.
            exitstatus = session.exitstatus = pytest.ExitCode.INTERRUPTED
        if not (self._assembly or self._gate or (self._finished and options.report)):
            return
        interrupted = exitstatus not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED)
        stops = ["the run was interrupted"] if interrupted else self._stopped_early(session)
        report = self._final = self._report(stops)
        # Data goes first: a rendering that fails can be made again from the run's folder.
        paths = sorted(options.report, key=lambda path: path.suffix.lower() != ".json")
        written = [self._write(report, path) for path in (self._setup.folder.report, *paths)]
        if not all(written):
            session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED
        if set(report.errors) - {_NOTHING_PLAYED} or self._assembly.resumable:
            self._closing += ["incomplete. To go on from the finished segments:"]
            self._closing += [f"  {self._setup.resume_command}"]

    def _write(self, report: Report, path: Path) -> bool:
        """Write one of the report's files, and note what became of it."""
        folder, location = self._setup.folder, self._setup.location
        name = shown(path, self._config)
        try:
            if would_replace_a_complete_one(report, path) or _would_lose_results(report, path):
                self._closing.append(
                    f"error: {name} was kept, since it is complete and this run's report is not. "
                    f"To see this one: setshift report {location} -o FILE"
                )
                return False
            folder.create(self._setup.run.resumed)
            write_report(report, folder, path)
        except Exception as error:
            again = f"setshift report {location} -o {name}"
            self._closing.append(f"error: {name} was not written ({error!r}). Try: {again}")
            return False
        self._closing.append(f"run: {location}" if path == folder.report else f"report: {name}")
        return True

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._final is None:
            return
        terminalreporter.section("setshift")
        lines = terminal.summary(self._final)
        if self._gate:
            # A failed gate is listed in full among the failures.
            words = verdict.in_terminal if self._gate.passed else verdict.summary
            lines += words(self._final, self._gate)
        for line in [*lines, *self._closing]:
            terminalreporter.write_line(line)

    def _stopped_early(self, session: pytest.Session) -> list[str]:
        left = session.testscollected - self._finished
        stopped = left > 0 and (session.shouldfail or session.shouldstop)
        return [f"pytest stopped with {counted(left, 'test')} left"] if stopped else []

    def _report(self, stops: list[str]) -> Report:
        errors = list(dict.fromkeys([*self._errors, *stops]))
        studies = self._assembly.studies(planned_too=bool(errors or self._broken))
        lost = any(study.lost for study in studies)
        if self._broken and not lost:
            first = one_line(self._broken[0])
            errors.append(f"{counted(len(self._broken), 'test')} could not play, first {first}")
        results = self._assembly.results()
        if not (results or errors or lost):
            errors.append(_NOTHING_PLAYED)
        selection = self._assembly.selection.model_copy()
        selection.dropped = sorted({*selection.dropped, *self._skipped})
        info = self._setup.folder.info
        return Report(
            complete=not (errors or lost),
            run=info.name,
            location=self._setup.location,
            revision=info.revision,
            detect=self._setup.options.detect,
            results=results,
            selection=selection,
            studies=studies,
            errors=errors,
            tests=Tests(passed=self._tests.passed, failed=dict(sorted(self._tests.failed.items()))),
            gate=self._gate,
        )


def _would_lose_results(report: Report, path: Path) -> bool:
    """Whether the JSON report at `path` has results that this run lacks by a skip or by --lf."""
    selection = report.selection
    earlier = complete_report_at(path) if selection.dropped or selection.last_failed else None
    if earlier is None:
        return False
    missing = match(earlier.results, report.results, selection).missing
    if selection.last_failed:
        return bool(missing)
    # A report of format 1 does not say which tests read a result.
    return any(not old.tests or set(old.tests) & set(selection.dropped) for old in missing)
