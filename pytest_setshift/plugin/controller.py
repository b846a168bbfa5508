"""pytest-xdist's controller, which collects no tests itself.

Every distributed run loads this module, so it imports nothing heavy.
"""

from __future__ import annotations

from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pytest

from pytest_setshift.plugin import flags
from pytest_setshift.plugin.keys import BRIEF, PROBLEM, UPDATES, run_name
from pytest_setshift.plugin.loading import plugin_of

if TYPE_CHECKING:
    from xdist.workermanage import WorkerController


class Controller:
    """Tells each worker what is settled for the run, and passes on what the workers report."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._problem: str | None = None

    @classmethod
    def of(cls, config: pytest.Config) -> Controller:
        if not config.pluginmanager.has_plugin("setshift-controller"):
            config.pluginmanager.register(cls(config), "setshift-controller")
        controller: Controller = config.pluginmanager.get_plugin("setshift-controller")  # type: ignore[assignment]
        return controller

    def brief(self, node: WorkerController) -> None:
        spec = node.gateway.spec
        remote = bool(not spec.popen or spec.chdir or spec.via)
        brief: dict[str, Any] = {"name": run_name(self._config), "remote": remote}
        if flags.requested(self._config):
            setup = plugin_of(self._config).setup
            if remote:
                _check_remote(
                    self._config, shares=bool(setup.options.limits or setup.options.resume)
                )
                brief["project"] = self._config.rootpath.name
            brief["revision"] = setup.folder.info.revision
            brief["baseline"] = setup.baseline and setup.baseline.to_json()
        node.workerinput[BRIEF] = brief

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        # In a bare run, this is the first sign that there is anything to report.
        if hasattr(report, UPDATES):
            reporter = plugin_of(self._config).reporter
            assert reporter
            reporter.add_test_report(report)

    def pytest_testnodedown(self, node: WorkerController) -> None:
        self._problem = self._problem or getattr(node, "workeroutput", {}).get(PROBLEM)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        try:
            return (yield)
        finally:
            if self._problem:
                raise pytest.UsageError(self._problem)


def _check_remote(config: pytest.Config, *, shares: bool) -> None:
    import xdist

    version = [int(part) for part in xdist.__version__.split(".")[:2]]
    if config.getoption("dist") != "loadgroup" or version < [3, 9]:
        raise pytest.UsageError(
            "setshift: workers that share no disk need --dist=loadgroup and pytest-xdist 3.9 or "
            "later. Otherwise each of them would pay for the same segments."
        )
    if shares:
        raise pytest.UsageError(
            "setshift: workers that share no disk cannot share a budget or resume a run. "
            "Use -n on one machine, or leave those options out."
        )
