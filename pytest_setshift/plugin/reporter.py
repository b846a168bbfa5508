"""What the user is told of a run: its progress, the gate's verdict, its files and its summary.

There is one `Reporter`, and never on an xdist worker. It gathers the updates that studies send,
and rewrites the run's own report after each, so that even a killed run leaves one. After the last
test it runs the gate, whose verdict pytest counts as one more test.
"""

import math
import time
from collections.abc import Generator, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, Literal

import pytest

from pytest_setshift.core.errors import SetshiftError
from pytest_setshift.core.files import write_atomically
from pytest_setshift.core.text import counted, one_line
from pytest_setshift.engine.budget import Account
from pytest_setshift.engine.play import Progress
from pytest_setshift.engine.spec import Spec
from pytest_setshift.formats.gate import Gate
from pytest_setshift.formats.labels import Labels
from pytest_setshift.formats.report import Report, Tests
from pytest_setshift.gate.baseline import flaws_as_baseline
from pytest_setshift.gate.decision import run_gate
from pytest_setshift.plugin.collection import stored_id
from pytest_setshift.plugin.options import Setup, is_json, shown
from pytest_setshift.plugin.xdist import BROKEN, FREE, UPDATES, UpdateChannel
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
_PHASES: tuple[Literal["setup", "call", "teardown"], ...] = ("setup", "call", "teardown")
_LIVE_EVERY, _PLAIN_EVERY = 0.2, 20.0  # seconds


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
            _run_extra_test(session, "played", f"setshift: {_NOTHING_PLAYED}")
        if setup.baseline:
            report = self._report(self._tally.stopped_early(session))
            gate = run_gate(
                setup.baseline, report, name=setup.baseline_name, exact=setup.options.exact
            )
            if report.complete:
                gate.refresh = setup.new_baseline_command(resumed=True)
            self._gate = gate
            failure = None if gate.passed else "\n".join(verdict.in_terminal(report, gate))
            _run_extra_test(session, "baseline", failure)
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
        paths = sorted(options.report, key=lambda path: not is_json(path))
        written = [self._write(report, path) for path in (self._setup.folder.report, *paths)]
        if not all(written):
            session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED
        elif report.complete and not self._setup.baseline and any(map(is_json, paths)):
            for flaw in flaws_as_baseline(report):
                self._closing += terminal.wrap(f"warning: {flaw}")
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


class Tally:
    """Counts how the tests came out, as far as the run's report needs that."""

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


def _run_extra_test(session: pytest.Session, name: str, failure: str | None) -> None:
    """Report a verdict on the whole run as a test. An exit status would leave JUnit green."""
    hook, nodeid, location = session.config.hook, f"setshift::{name}", ("setshift", None, name)
    session.testscollected += 1
    hook.pytest_runtest_logstart(nodeid=nodeid, location=location)
    for when in _PHASES:
        message = failure if when == "call" else None
        outcome: Literal["failed", "passed"] = "failed" if message else "passed"
        report = pytest.TestReport(nodeid, location, {}, outcome, message, when)
        hook.pytest_runtest_logreport(report=report)
    hook.pytest_runtest_logfinish(nodeid=nodeid, location=location)


@contextmanager
def progress(config: pytest.Config, spec: Spec, wave: int | None) -> Iterator[Progress]:
    """Show how a study's play goes: on one live line on a terminal, on plain lines elsewhere.

    The count starts anew in each `wave`, which is None for a study that is played in one go.
    """
    terminal: Any = config.pluginmanager.get_plugin("terminalreporter")
    capture: Any = config.pluginmanager.get_plugin("capturemanager")
    silent = terminal is None or hasattr(config, "workerinput")
    live = not silent and terminal.isatty and terminal.hasmarkup
    every = _LIVE_EVERY if live else _PLAIN_EVERY
    due = math.inf if silent else time.monotonic()
    if spec.player.scripted:
        # A scripted study is usually over before anyone wonders.
        due += max(every, 1)
    shown = False

    def write(text: str) -> None:
        # Play happens inside a test, whose output pytest is capturing.
        with capture.global_and_fixture_disabled() if capture else nullcontext():
            terminal.ensure_newline()
            terminal.write(text, flush=True)

    def tick(account: Account, planned: int) -> None:
        nonlocal due, shown
        if time.monotonic() < due:
            return
        labels, played, usage = Labels(**spec.labels), account.turns, account.usage
        tokens = f", {usage.input_tokens + usage.output_tokens:,} tokens" if usage.requests else ""
        cost = "" if usage.cost is None else f", ${usage.cost:,.2f}"
        title = f"{labels.player} on {labels.dynamics or labels.setting}"
        total = f"{'at most ' if spec.design.scenarios else ''}{max(planned, played):,}"
        place = f"wave {wave}, turn" if wave else "turn"
        line = f"setshift: {place} {played:,} of {total}{tokens}{cost}: {title}"
        lead = "\n" if not shown and terminal.currentfspath is None else ""
        width = config.get_terminal_writer().fullwidth - 1
        write(f"\r{one_line(line, width)}\x1b[K" if live else f"{lead}{one_line(line)}\n")
        due, shown = time.monotonic() + every, True

    try:
        yield tick
    finally:
        if live and shown:
            write("\r\x1b[K")
