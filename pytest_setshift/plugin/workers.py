"""pytest-xdist's controller, which names the run and hears what the workers have played.

Every distributed run loads this module, so it imports nothing heavy.
"""

from __future__ import annotations

import os
import time
from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pytest

from pytest_setshift.plugin import flags
from pytest_setshift.plugin.fixtures import conductor_of

if TYPE_CHECKING:
    from xdist.workermanage import WorkerController

BRIEF = "setshift"
"""The key of ours in `workerinput`."""
UPDATES = "setshift_updates"
"""The attribute, on the reports of a test that plays, that carries updates."""
BROKEN = "setshift_broken"
"""The attribute that says whether such a test could not play."""
PROBLEM = "setshift_problem"
"""The key in `workeroutput` of a usage error."""

_NAME: pytest.StashKey[str] = pytest.StashKey()


def run_name(config: pytest.Config) -> str:
    now = time.strftime("%Y%m%d-%H%M%S", time.gmtime())
    return config.stash.setdefault(_NAME, f"{now}-{os.urandom(3).hex()}")


class Controller:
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
            setup = conductor_of(self._config).setup
            if remote:
                _check_remote(self._config, shares=bool(setup.options.limits or setup.run.resumed))
            brief["resumed"] = setup.run.resumed and str(setup.run.resumed.path)
            brief["baseline"] = setup.baseline and setup.baseline.to_json()
        node.workerinput[BRIEF] = brief

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        # In a bare run, this is the first sign that there is anything to report.
        if hasattr(report, UPDATES):
            conductor_of(self._config).hear(report)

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
