"""Runs with pytest-xdist, in which a controller reports what its workers play.

The controller collects no tests. It tells each worker the run's name, revision and baseline, so
that all of them agree. The workers send back updates for the report. A local worker leaves those
in the run's folder, where they survive Ctrl-C. One with a disk of its own attaches them to its next
test report, as ASCII text, which is all that xdist carries safely.

pytest loads this file in every run, so it imports nothing heavy.
"""

from __future__ import annotations

import itertools
import json
import os
import time
from collections.abc import Callable, Generator
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Protocol

import pytest

from pytest_setshift.plugin.flags import is_requested

if TYPE_CHECKING:
    from xdist.workermanage import WorkerController

    from pytest_setshift.engine.folder import RunFolder
    from pytest_setshift.report.assembly import Update

FROM_CONTROLLER = "setshift"
"""The key in `workerinput` of what the controller has settled."""
PROBLEM = "setshift_problem"
"""The key in `workeroutput` of a usage error."""
UPDATES = "setshift_updates"
"""The attribute, on the reports of a test that plays, that carries updates."""
BROKEN = "setshift_broken"
"""The attribute that says whether such a test could not play."""
FREE = "setshift_free"
"""The attribute that says whether it names only scripted agents, and so needs no option."""

_RUN_NAME: pytest.StashKey[str] = pytest.StashKey()


def run_name(config: pytest.Config) -> str:
    now = time.strftime("%Y%m%d-%H%M%S", time.gmtime())
    return config.stash.setdefault(_RUN_NAME, f"{now}-{os.urandom(3).hex()}")


class _Plugin(Protocol):
    """What the controller needs of the plugin's stateful part."""

    def settings_for_worker(self, *, remote: bool) -> dict[str, Any]: ...

    def add_test_report(self, report: pytest.TestReport) -> None: ...


class Controller:
    """Tells each worker what is settled for the run, and passes on what the workers report."""

    def __init__(self, config: pytest.Config, plugin: Callable[[], _Plugin]) -> None:
        """`plugin` makes the plugin's stateful part, which many runs never need."""
        self._config = config
        self._plugin = plugin
        self._problem: str | None = None

    @classmethod
    def of(cls, config: pytest.Config, plugin: Callable[[], _Plugin]) -> Controller:
        if not config.pluginmanager.has_plugin("setshift-controller"):
            config.pluginmanager.register(cls(config, plugin), "setshift-controller")
        controller: Controller = config.pluginmanager.get_plugin("setshift-controller")  # type: ignore[assignment]
        return controller

    def configure(self, node: WorkerController) -> None:
        spec = node.gateway.spec
        remote = bool(not spec.popen or spec.chdir or spec.via)
        given: dict[str, Any] = {"name": run_name(self._config), "remote": remote}
        if is_requested(self._config):
            given |= self._plugin().settings_for_worker(remote=remote)
        node.workerinput[FROM_CONTROLLER] = given

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        # In a bare run, this is the first sign that there is anything to report.
        if hasattr(report, UPDATES):
            self._plugin().add_test_report(report)

    def pytest_testnodedown(self, node: WorkerController) -> None:
        self._problem = self._problem or getattr(node, "workeroutput", {}).get(PROBLEM)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        try:
            return (yield)
        finally:
            if self._problem:
                raise pytest.UsageError(self._problem)


def check_remote(config: pytest.Config, *, has_budget_or_resume: bool) -> None:
    """Refuse what workers that share no disk cannot do."""
    import xdist

    version = [int(part) for part in xdist.__version__.split(".")[:2]]
    if config.getoption("dist") != "loadgroup" or version < [3, 9]:
        raise pytest.UsageError(
            "setshift: workers that share no disk need --dist=loadgroup and pytest-xdist 3.9 or "
            "later. Otherwise each of them would pay for the same segments."
        )
    if has_budget_or_resume:
        raise pytest.UsageError(
            "setshift: workers that share no disk cannot share a budget or resume a run. "
            "Use -n on one machine, or leave those options out."
        )


class UpdateChannel:
    """A worker uses `send` and `take_unsent`, and the controller `collect`."""

    def __init__(self, folder: RunFolder, *, remote: bool) -> None:
        self._run_folder = folder
        self._folder = folder.path / "updates"
        self._remote = remote
        self._sender = os.urandom(8).hex()
        self._numbers = itertools.count()
        self._unsent: list[str] = []
        self._sent_files: set[str] = set()

    def send(self, update: Update) -> None:
        from pytest_setshift.core.files import write_atomically

        if self._remote:
            self._attach_segments(update)
        text = json.dumps(update.model_dump(mode="json"))
        if not self._remote:
            with suppress(OSError):
                self._folder.mkdir(exist_ok=True)
                name = f"{self._sender}-{next(self._numbers):06}.json"
                write_atomically(self._folder / name, text.encode())
                return
        self._unsent.append(text)

    def take_unsent(self) -> list[str]:
        unsent, self._unsent = self._unsent, []
        return unsent

    def collect(self, carried: list[str]) -> list[Update]:
        """What has been left in the folder, and what a test report carried."""
        from pytest_setshift.report.assembly import Update

        left = []
        for file in sorted(self._folder.glob("*.json")):
            left.append(file.read_text(encoding="ascii"))
            file.unlink()
        return [Update.model_validate_json(text) for text in (*left, *carried)]

    def _attach_segments(self, update: Update) -> None:
        for study in update.studies:
            for file in self._run_folder.saved_files(study.segments):
                name = f"{file.parent.name}/{file.name}"
                if name not in self._sent_files:
                    self._sent_files.add(name)
                    update.files[name] = file.read_text(encoding="utf-8")
