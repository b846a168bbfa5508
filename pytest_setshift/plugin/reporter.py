"""Keeps the run's report, gates it, writes it and prints its summary. Never on a worker."""

from collections.abc import Generator
from contextlib import suppress
from pathlib import Path
from typing import Any

import pytest

from pytest_setshift.core.errors import SetshiftError
from pytest_setshift.core.files import write_atomically
from pytest_setshift.core.text import counted, one_line
from pytest_setshift.formats.gate import Gate
from pytest_setshift.formats.report import Report
from pytest_setshift.gate.decision import run_gate
from pytest_setshift.plugin.extra_test import run_extra_test
from pytest_setshift.plugin.keys import UPDATES
from pytest_setshift.plugin.startup import Setup, shown
from pytest_setshift.plugin.tally import Tally
from pytest_setshift.plugin.updates import UpdateChannel
from pytest_setshift.report import terminal, verdict
from pytest_setshift.report.assembly import Assembly, Update
from pytest_setshift.report.files import (
    results_narrowed_away,
    would_replace_a_complete_one,
    write_report,
)

_NOTHING_PLAYED = (
    "no test played the agent, since all that would were skipped. Mend what skips them, or leave "
    "out the --setshift options."
)


class Reporter:
    """The hooks that follow the tests, and end the run with its gate, files and summary."""

    def __init__(self, config: pytest.Config, setup: Setup, channel: UpdateChannel) -> None:
        self._config = config
        self._setup = setup
        self._channel = channel
        self._header_shown = False
        self._assembly = Assembly()
        self._tally = Tally()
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
        # If this fails, the end of the run tries again, and says so.
        with suppress(OSError, SetshiftError):
            folder.create(self._setup.run.resumed)
            for name, text in update.files.items():
                path = Path(name)
                folder.segments(path.parent.name).mkdir(parents=True, exist_ok=True)
                write_atomically(folder.segments(path.parent.name) / path.name, text.encode())
            write_report(self._report(["the run has not finished"]), folder, folder.report)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        self._tally.add_collection(report)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._tally.add_any_test(report)

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self) -> None:
        self._read_updates([])

    def _read_updates(self, carried: list[str]) -> None:
        for update in self._channel.collect(carried):
            self.receive(update)

    def add_test_report(self, report: pytest.TestReport) -> None:
        """Take in the report of a test that plays."""
        self._read_updates(getattr(report, UPDATES))
        self._tally.add_playing_test(report)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        result = yield
        self._reached_the_end = True
        setup = self._setup
        if setup.options.only_looking or not setup.options.requested:
            return result
        self._read_updates([])
        if self._nothing_played and not session.testsfailed:
            run_extra_test(session, "played", f"setshift: {_NOTHING_PLAYED}")
        if setup.baseline:
            report = self._report(self._tally.stopped_early(session))
            gate = run_gate(
                setup.baseline, report, name=setup.baseline_name, exact=setup.options.exact
            )
            if report.complete:
                gate.refresh = setup.new_baseline_command(resumed=True)
            self._gate = gate
            failure = None if gate.passed else "\n".join(verdict.in_terminal(report, gate))
            run_extra_test(session, "baseline", failure)
        return result

    @property
    def _nothing_played(self) -> bool:
        if self._setup.options.requested and self._tally.only_free_tests_ran:
            return True
        return not self._assembly.results()

    @pytest.hookimpl(trylast=True)  # By then xdist has waited for its workers.
    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        self._read_updates([])
        options = self._setup.options
        if options.only_looking:
            return
        if options.requested and not self._reached_the_end and not exitstatus:
            # A test has called pytest.exit with a status of 0, which would skip every verdict.
            exitstatus = session.exitstatus = pytest.ExitCode.INTERRUPTED
        if not (self._assembly or self._gate or (self._tally.finished and options.report)):
            return
        interrupted = exitstatus not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED)
        stops = ["the run was interrupted"] if interrupted else self._tally.stopped_early(session)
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
            if would_replace_a_complete_one(report, path):
                self._closing.append(
                    f"error: {name} was kept, since it is complete and this run's report is not. "
                    f"To see this one: setshift report {location} -o FILE"
                )
                return False
            if path != folder.report and (lost := results_narrowed_away(report, path)):
                self._closing.append(
                    f"warning: {name} no longer has {counted(lost, 'result')} that this run left "
                    "out. As a baseline, it would not gate those tests."
                )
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

    def _report(self, stops: list[str]) -> Report:
        errors = list(dict.fromkeys([*self._tally.errors, *stops]))
        studies = self._assembly.studies(planned_too=bool(errors or self._tally.broken))
        lost = any(study.lost for study in studies)
        if self._tally.broken and not lost:
            first = one_line(self._tally.broken[0])
            errors.append(
                f"{counted(len(self._tally.broken), 'test')} could not play, first {first}"
            )
        if self._nothing_played and not (errors or lost):
            errors.append(_NOTHING_PLAYED)
        selection = self._assembly.selection.model_copy()
        selection.dropped = sorted({*selection.dropped, *self._tally.skipped})
        info = self._setup.folder.info
        return Report(
            complete=not (errors or lost),
            run=info.name,
            location=self._setup.location,
            revision=info.revision,
            detect=self._setup.options.detect,
            results=self._assembly.results(),
            selection=selection,
            studies=studies,
            errors=errors,
            tests=self._tally.tests,
            gate=self._gate,
        )
