"""The plugin's stateful part: it checks the selected tests before any spending, and plays them.

This is where the other files meet. In the order of a run: `options` settles the set-up,
`collection` parametrizes the tests, `players` and `sharing` say who plays and with whom, and
`preflight` prints the plan or refuses the run. Then each fixture gets its result from `studies`,
and the `reporter` ends the run.
"""

import sys
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any
from warnings import WarningMessage

import pytest

from pytest_setshift.core.errors import InputError, PlayError, SetshiftError
from pytest_setshift.core.text import printable
from pytest_setshift.engine.scoring import AnyResult, ScoredStudy
from pytest_setshift.engine.tree import Loss
from pytest_setshift.experiments import experiment_named
from pytest_setshift.plugin.collection import (
    NOT_REQUESTED,
    Case,
    Collection,
    group_for_workers,
    is_called_by_k_or_m,
    is_free,
    is_skipped,
    marker_arguments,
    plays,
    read_selection,
)
from pytest_setshift.plugin.explain import RESULTS, Explainer
from pytest_setshift.plugin.masking import Masker
from pytest_setshift.plugin.options import Setup, check_ini_warnings, set_up
from pytest_setshift.plugin.players import Players
from pytest_setshift.plugin.preflight import check_something_plays, preflight
from pytest_setshift.plugin.reporter import Reporter
from pytest_setshift.plugin.sharing import Sharing, fixtures_before_play
from pytest_setshift.plugin.studies import Studies, StudyRunner
from pytest_setshift.plugin.xdist import BROKEN, FREE, PROBLEM, UPDATES, UpdateChannel, check_remote

_COULD_NOT_PLAY: pytest.StashKey[bool] = pytest.StashKey()


class SetshiftPlugin:
    """Is registered only in a run that has one of our options or fixtures."""

    def __init__(self, config: pytest.Config, setup: Setup) -> None:
        self.setup = setup
        self.options = setup.options
        self._sharing = Sharing(config.rootpath)
        self.collection = Collection(setup.options, self._sharing.names.of_setting)
        self._config = config
        self._channel = UpdateChannel(setup.folder, remote=setup.remote)
        self.reporter: Reporter | None = None
        """None on a worker, whose updates go to the controller's."""
        if not hasattr(config, "workerinput"):
            self.reporter = Reporter(config, setup, self._channel)
        self._players = Players(config, setup.options, self._sharing)
        send = self.reporter.receive if self.reporter else self._channel.send
        self._studies = Studies(setup, self._players)
        self._runner = StudyRunner(config, setup, self._studies, send)
        self._header: list[str] = []
        self._warnings: list[str] = []
        self._unmatched: list[pytest.Item] = []
        self._skipped_files: list[str] = []
        self._losses_told: set[str] = set()
        self._others_sources = _sources_in_use()
        """Those of the program that called pytest, which this run must leave open."""

    @classmethod
    def start(cls, config: pytest.Config) -> "SetshiftPlugin":
        try:
            plugin = cls(config, set_up(config))
        except InputError as error:
            raise pytest.UsageError(_message(error)) from None
        if plugin.options.plan:
            # The plan is made where the tests are collected, so xdist must start no workers.
            config.option.dist = "no"
        config.pluginmanager.register(plugin, "setshift-session")
        config.pluginmanager.register(Explainer(), "setshift-explainer")
        config.pluginmanager.register(Masker(), "setshift-masker")
        if plugin.reporter:
            config.pluginmanager.register(plugin.reporter, "setshift-reporter")
        return plugin

    def settings_for_worker(self, *, remote: bool) -> dict[str, Any]:
        """What the controller has settled, and must be the same on every worker."""
        baseline, options = self.setup.baseline, self.options
        if remote:
            check_remote(self._config, has_budget_or_resume=bool(options.limits or options.resume))
        return {
            "project": self._config.rootpath.name if remote else None,
            "revision": self.setup.folder.info.revision,
            "baseline": baseline and baseline.to_json(),
        }

    @pytest.hookimpl(trylast=True)
    def pytest_setshift_agent(self, spec: str) -> object:
        return self._players.default_meaning(spec)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.skipped:
            self._skipped_files.append(report.nodeid)

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self.collection.mark(item)
        self._sharing.add(item)

    def pytest_deselected(self, items: Sequence[pytest.Item]) -> None:
        if is_called_by_k_or_m(self._config):
            self._unmatched += filter(plays, items)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(
        self, session: pytest.Session, items: list[pytest.Item]
    ) -> Generator[None]:
        collected = [item for item in items if plays(item)]
        yield  # After this, -k, -m and --lf have had their say.
        if session.testsfailed and not self._config.getoption("continue_on_collection_errors"):
            # pytest stops here and says why, but a worker would go on, and spend.
            if not self.reporter:
                items[:] = [item for item in items if not plays(item)]
            return
        try:
            self._prepare(collected, [item for item in items if plays(item)])
        except InputError as error:
            if self.reporter:
                raise pytest.UsageError(_message(error)) from None
            # A worker that raised would be reported as a crash, once per worker.
            self._config.workeroutput[PROBLEM] = _message(error)  # type: ignore[attr-defined]
            items.clear()

    def _prepare(self, collected: list[pytest.Item], selected: list[pytest.Item]) -> None:
        self.collection.raise_problems()
        check_something_plays(selected, self.setup)
        running = [item for item in selected if not is_skipped(item)]
        if getattr(self._config.option, "loadgroup", False):
            # Grouping reads a test's tools, which a skipped test must start no server for.
            group_for_workers(running, remote=self.setup.remote)
        self._studies.selection = read_selection(
            self._config, collected, running, self._unmatched, self._skipped_files
        )
        self._header = preflight(running, self.setup, self._studies, self._sharing)
        if self._header and not self.options.only_looking:
            header = [] if self.reporter else self._header
            self._runner.announce(self._studies, header, forget=True)

    def pytest_report_collectionfinish(self) -> list[str]:
        return self._header

    def pytest_warning_recorded(self, warning_message: WarningMessage) -> None:
        self._warnings.append(str(warning_message.message))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self) -> bool | None:
        if not self.options.requested:
            return None
        check_ini_warnings(self._warnings)
        # An answer other than None tells pytest that no test is left to run.
        return True if self.options.plan else None

    def set_up_other_fixtures(self, request: pytest.FixtureRequest) -> None:
        """A test's fixtures are in force during play, in whatever order it names them."""
        for name in fixtures_before_play(request.node):
            request.getfixturevalue(name)

    def case_of_call(
        self,
        item: pytest.Item,
        kind: str,
        given: Mapping[str, Any],
        *,
        per_path: bool,
        model: str | None,
        example: str,
    ) -> Case:
        """What a call of the `setshift` fixture asks for, over the test's markers."""
        experiment = experiment_named(kind)
        with self._failing(item):
            arguments = {**marker_arguments(item, experiment), **given}
            case, *others = self.collection.markers.expand(
                experiment, arguments, item, per_path=per_path, plays=True, model=model
            )
            if others:
                such_as = f", such as {example}" if example else ""
                raise InputError(
                    f"setshift.{kind}() plays one setting: give single values{such_as}."
                )
        if not (self.options.requested or case.plays_unasked):
            pytest.skip(NOT_REQUESTED)
        return case

    def play_path(self, request: pytest.FixtureRequest, case: Case) -> AnyResult:
        """The result of a case's one path."""
        __tracebackhide__ = True
        [path] = case.paths
        study = self._play(request, case)
        return _hand_over(request.node, study, study.result(path))

    def play_pooled(self, request: pytest.FixtureRequest, case: Case) -> AnyResult:
        __tracebackhide__ = True
        study = self._play(request, case)
        pooled = study.pool(case.applicable.paths)
        assert pooled is not None, "an experiment with such a fixture must pool its results"
        return _hand_over(request.node, study, pooled)

    def _play(self, request: pytest.FixtureRequest, case: Case) -> ScoredStudy:
        __tracebackhide__ = True
        if self.options.only_looking:
            pytest.skip("--setup-only plays no agent")
        with self._failing(request.node):
            if not case.applicable.paths:
                pytest.skip(case.design.why_skipped(case.paths[0]) or "")
            study = self._runner.results(request, case.applicable)
            for path in case.paths:
                if path in study.lost:
                    raise PlayError(f"no result for {path}: {self._explain(study.lost[path])}")
        return study

    def _explain(self, loss: Loss) -> str:
        if not loss.resumable:
            return loss.message
        # Only the first test that lacks a result shows the whole of a traceback.
        is_repeated = loss.message in self._losses_told
        self._losses_told.add(loss.message)
        cause = loss.message.partition("\n")[0] if is_repeated else loss.message
        command = self.setup.resume_command
        return f"{cause}\nFinished segments are saved. To go on from them:\n  {command}"

    @contextmanager
    def _failing(self, item: pytest.Item) -> Iterator[None]:
        """Turn our errors into a plain message, which `xfail` will not hide."""
        try:
            yield
            return
        except SetshiftError as error:
            message = _message(error)
        item.stash[_COULD_NOT_PLAY] = True
        raise pytest.fail.Exception(message, pytrace=False) from None

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if not plays(item):
            return report
        meant = pytest.skip.Exception, pytest.xfail.Exception
        raised = call.excinfo is not None and not call.excinfo.errisinstance(meant)
        broken = raised and (call.when == "setup" or item.stash.get(_COULD_NOT_PLAY, False))
        if broken and hasattr(report, "wasxfail"):
            del report.wasxfail
            report.outcome = "failed"
        vars(report).update(
            {UPDATES: self._channel.take_unsent(), BROKEN: broken, FREE: is_free(item)}
        )
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        # A worker's report has a `node`, and is the controller's to hand over.
        if hasattr(report, UPDATES) and not hasattr(report, "node"):
            self.add_test_report(report)

    def add_test_report(self, report: pytest.TestReport) -> None:
        if self.reporter:
            self.reporter.add_test_report(report)

    def pytest_sessionfinish(self) -> None:
        self._runner.free_memory()  # The reports read what they need from the run's folder.

    def pytest_unconfigure(self) -> None:
        for source in _sources_in_use() - self._others_sources:
            source.close()
        if model := sys.modules.get("pytest_setshift.agents.model"):
            model.reset()


def _sources_in_use() -> set[Any]:
    real = sys.modules.get("pytest_setshift.domain.real")
    return real.sources_in_use() if real else set()


def _hand_over(item: pytest.Item, study: ScoredStudy, result: AnyResult) -> AnyResult:
    """Note a test's result, for its JUnit properties and to explain a failed assertion."""
    given = item.stash.setdefault(RESULTS, [])
    given.append(result)
    prefix = "setshift." if len(given) == 1 else f"setshift.{len(given)}."
    for name in study.watchlist.of(result):
        if result.metrics[name].n:
            item.user_properties.append((prefix + name, round(float(result.metrics[name]), 6)))
    return result


def _message(error: SetshiftError) -> str:
    return printable(f"setshift: {error}")
