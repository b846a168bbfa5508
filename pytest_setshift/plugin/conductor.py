"""Turns the selected tests into studies, checks them before any spending, and plays them."""

import sys
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import Any

import pytest

from pytest_setshift.core.errors import InputError, PlayError, SetshiftError
from pytest_setshift.core.text import printable
from pytest_setshift.experiments.shift.result import ShiftTree
from pytest_setshift.plugin.cases import Case
from pytest_setshift.plugin.collection import Collection, group_for_workers, plays
from pytest_setshift.plugin.explain import RESULTS, Explainer
from pytest_setshift.plugin.mailbox import Mailbox
from pytest_setshift.plugin.preflight import Preflight
from pytest_setshift.plugin.progress import progress
from pytest_setshift.plugin.reporter import Reporter
from pytest_setshift.plugin.scoring import Scoring
from pytest_setshift.plugin.startup import Setup, set_up
from pytest_setshift.plugin.studies import Studies
from pytest_setshift.plugin.workers import BROKEN, PROBLEM, UPDATES
from pytest_setshift.report.assembly import Update
from pytest_setshift.stats.result import Result
from pytest_setshift.study.base import UNWIRED
from pytest_setshift.study.shift import ShiftStudy

_UNPLAYED: pytest.StashKey[bool] = pytest.StashKey()


class Conductor:
    def __init__(self, config: pytest.Config, setup: Setup) -> None:
        self.setup, self.options = setup, setup.options
        self.collection = Collection(setup.options)
        self._config = config
        self._studies = Studies(config, setup)
        self._scoring = Scoring(self._send, with_files=setup.remote)
        self._preflight = Preflight(config, setup, self._studies)
        self._mailbox = Mailbox(setup.folder.path, remote=setup.remote)
        is_worker = hasattr(config, "workerinput")
        self._reporter = None if is_worker else Reporter(config, setup, self._mailbox)
        self._told: set[str] = set()

    @classmethod
    def start(cls, config: pytest.Config) -> "Conductor":
        try:
            self = cls(config, set_up(config))
        except InputError as error:
            raise pytest.UsageError(printable(f"setshift: {error}")) from None
        if self.options.plan:
            config.option.dist = "no"  # the plan is made where the tests are collected
        players = self._studies.players
        parts = self, self.collection, players, players.names, self._preflight, self._reporter
        for part in (*parts, Explainer()):
            if part is not None:
                config.pluginmanager.register(part, f"setshift-{type(part).__name__.lower()}")
        return self

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(
        self, session: pytest.Session, items: list[pytest.Item]
    ) -> Generator[None]:
        yield  # so that -k, -m and --lf have had their say
        try:
            if session.testsfailed and not self._config.getoption("continue_on_collection_errors"):
                # pytest stops here and says why, but a worker would go on, and spend.
                items[:] = [item for item in items if self._reporter or not plays(item)]
                return
            if self.collection.problems:
                problems = self.collection.problems.items()
                raise InputError("\n".join(f"{test}: {problem}" for problem, test in problems))
            if getattr(self._config.option, "loadgroup", False):
                group_for_workers(items, remote=self.setup.remote)
            if (studies := self._preflight.check(items)) is not None:
                self._scoring.announce(studies, [] if self._reporter else self._preflight.header)
        except InputError as error:
            message = printable(f"setshift: {error}")
            if self._reporter:
                raise pytest.UsageError(message) from None
            # A worker that raised would be reported as a crash, once per worker.
            self._config.workeroutput[PROBLEM] = message  # type: ignore[attr-defined]
            items.clear()

    def play(self, request: pytest.FixtureRequest, case: Case) -> Any:
        """The result of a case's one endpoint or condition."""
        __tracebackhide__ = True
        [result] = self._play(request, case)
        self._hand_over(request.node, result)
        return result

    def play_tree(self, request: pytest.FixtureRequest, case: Case) -> ShiftTree:
        __tracebackhide__ = True
        results = self._play(request, case)
        study = self._studies.of(request.node, case)
        assert isinstance(study, ShiftStudy)
        tree = study.pool(results)
        self._hand_over(request.node, tree)
        return tree

    def _play(self, request: pytest.FixtureRequest, case: Case) -> list[Any]:
        __tracebackhide__ = True
        item = request.node
        if self.options.only_looking:
            pytest.skip("--setup-only plays no agent")
        with self.failing(item):
            study = self._studies.ready(request, case)
            if not study.settled.issuperset(study.wanted):
                self._scoring.announce([study], [])
                try:
                    with progress(self._config, study) as tick:
                        study.play(tick)
                except KeyboardInterrupt:
                    self._scoring.results(study, item)
                    raise
            results = self._scoring.results(study, item)
            if lost := [name for name in case.names if name not in results]:
                raise PlayError(self._loss(lost[0], study.lost[lost[0]]))
        return [results[name] for name in case.names]

    def _loss(self, name: str, cause: str) -> str:
        brief = cause.partition("\n")[0] if cause in self._told else cause
        self._told.add(cause)
        if cause.startswith(UNWIRED):
            return f"no result for {name}: {cause}"
        resume = f"Finished segments are saved. To go on from them:\n  {self.setup.resume_command}"
        return f"no result for {name}: {brief}\n{resume}"

    def _hand_over(self, item: pytest.Item, result: Result[Any, Any]) -> None:
        given = item.stash.setdefault(RESULTS, [])
        given.append(result)
        prefix = "setshift." if len(given) == 1 else f"setshift.{len(given)}."
        item.user_properties += [
            (prefix + name, round(float(result.metrics[name]), 6))
            for name in result._gated()
            if result.metrics[name].n
        ]

    @contextmanager
    def failing(self, item: pytest.Item) -> Iterator[None]:
        """Turn our errors into a plain message, which `xfail` will not hide."""
        try:
            yield
            return
        except SetshiftError as error:
            message = printable(f"setshift: {error}")
        item.stash[_UNPLAYED] = True
        raise pytest.fail.Exception(message, pytrace=False) from None

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if not plays(item):
            return report
        outcomes = pytest.skip.Exception, pytest.xfail.Exception
        raised = call.excinfo is not None and not call.excinfo.errisinstance(outcomes)
        broken = raised and (call.when == "setup" or item.stash.get(_UNPLAYED, False))
        if broken and hasattr(report, "wasxfail"):
            del report.wasxfail
            report.outcome = "failed"
        vars(report).update({UPDATES: self._mailbox.unsent(), BROKEN: broken})
        return report

    def pytest_unconfigure(self) -> None:
        if model := sys.modules.get("pytest_setshift.agents.model"):
            model.reset()

    def hear(self, report: pytest.TestReport) -> None:
        """On the controller, take in the report of a test that plays."""
        if self._reporter:
            self._reporter.hear(report)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if hasattr(report, UPDATES) and not hasattr(report, "node"):  # else from a worker
            self.hear(report)

    def _send(self, update: Update) -> None:
        if self._reporter:
            self._reporter.receive(update)
        else:
            self._mailbox.post(update)
