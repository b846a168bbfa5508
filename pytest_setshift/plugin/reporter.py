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
from pytest_setshift.gate.paired import run_gate
from pytest_setshift.plugin.keys import BROKEN, UPDATES
from pytest_setshift.plugin.startup import Setup, shown
from pytest_setshift.plugin.updates import UpdateChannel
from pytest_setshift.report import terminal
from pytest_setshift.report.assembly import Assembly, Update
from pytest_setshift.report.files import write_report

GATE_TEST = "setshift::baseline"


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
        self._finished = 0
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
        if getattr(report, BROKEN):
            self._broken.append(report.nodeid)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        result = yield
        options, baseline = self._setup.options, self._setup.baseline
        if baseline and options.baseline and not options.only_looking:
            name = shown(options.baseline, self._config)
            report = self._report(self._stopped_early(session))
            self._gate = run_gate(baseline, report, name=name, exact=options.exact)
            self._gate.refresh = self._setup.refresh_command(name) if report.complete else None
            self._run_gate_test(session, self._gate)
        return result

    def _run_gate_test(self, session: pytest.Session, gate: Gate) -> None:
        """As one more test, since an exit status alone would leave JUnit green."""
        hook, location = self._config.hook, ("setshift", None, "baseline")
        session.testscollected += 1
        hook.pytest_runtest_logstart(nodeid=GATE_TEST, location=location)
        phases: tuple[Literal["setup", "call", "teardown"], ...] = ("setup", "call", "teardown")
        for when in phases:
            failure = (
                "\n".join(terminal.verdict(gate)) if when == "call" and not gate.passed else None
            )
            outcome: Literal["failed", "passed"] = "failed" if failure else "passed"
            report = pytest.TestReport(GATE_TEST, location, {}, outcome, failure, when)
            hook.pytest_runtest_logreport(report=report)
        hook.pytest_runtest_logfinish(nodeid=GATE_TEST, location=location)

    @pytest.hookimpl(trylast=True)  # once xdist has waited for its workers
    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        self._read_updates([])
        asked = self._gate or (self._finished and self._setup.options.report)
        if self._setup.options.only_looking or not (self._assembly or asked):
            return
        interrupted = exitstatus not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED)
        stops = ["the run was interrupted"] if interrupted else self._stopped_early(session)
        report = self._final = self._report(stops)
        folder = self._setup.folder
        # Data first: a rendering that fails can be made again from the run's folder.
        paths = sorted(self._setup.options.report, key=lambda path: path.suffix.lower() != ".json")
        for path in (folder.report, *paths):
            name = shown(path, self._config)
            try:
                folder.create(self._setup.run.resumed)
                write_report(report, folder, path)
            except Exception as error:
                again = f"setshift report {self._setup.location} -o {name}"
                self._closing.append(f"error: {name} was not written ({error!r}). Try: {again}")
                session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED
            else:
                is_run = path == folder.report
                self._closing.append(
                    f"run: {self._setup.location}" if is_run else f"report: {name}"
                )
        if report.errors or self._assembly.resumable:
            self._closing += ["incomplete. To go on from the finished segments:"]
            self._closing += [f"  {self._setup.resume_command}"]

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._final is None:
            return
        terminalreporter.section("setshift")
        lines = terminal.summary(self._final)
        if self._gate:  # a failed gate is listed in full among the failures
            lines += terminal.verdict(self._gate)[: None if self._gate.passed else 1]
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
        info = self._setup.folder.info
        return Report(
            complete=not (errors or lost),
            run=info.name,
            revision=info.revision,
            results=self._assembly.results(),
            studies=studies,
            errors=errors,
            tests=Tests(passed=self._tests.passed, failed=dict(sorted(self._tests.failed.items()))),
            gate=self._gate,
        )
