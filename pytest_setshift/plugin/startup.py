"""What a process settles before collection: options, the run's folder and the baseline."""

import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import pytest

from pytest_setshift.core.errors import InputError
from pytest_setshift.core.secrets import mask
from pytest_setshift.core.text import printable
from pytest_setshift.engine.budget import Budget
from pytest_setshift.engine.folder import RunFolder, RunInfo, find_run
from pytest_setshift.engine.revision import current_revision
from pytest_setshift.engine.run import Run
from pytest_setshift.formats.report import Report
from pytest_setshift.gate.baseline import read_baseline
from pytest_setshift.plugin import flags
from pytest_setshift.plugin.keys import BRIEF, run_name
from pytest_setshift.plugin.options import Options, read_options
from pytest_setshift.report.files import check_writable, is_a_report

_PATH_FLAGS = [f"{flags.PREFIX}-{name}" for name in ("report", "baseline", "dir", "resume")]


@dataclass(frozen=True, repr=False)
class Setup:
    """What is fixed for the whole run, and the commands that go on from it."""

    options: Options
    run: Run
    folder: RunFolder
    location: str
    """The folder, as the user would type it in a command."""
    baseline: Report | None
    baseline_name: str
    """Its path, as the user would type it."""
    arguments: list[str]
    """The command line, as typed."""
    remote: bool = False
    """Whether this is a worker that does not share the controller's disk."""

    @property
    def resume_command(self) -> str:
        return self._command(["resume"], f"resume={self.folder.info.name}")

    def new_baseline_command(self, *, resumed: bool) -> str:
        """With `resumed` it rescores this run, so that a new baseline costs nothing."""
        added = [f"resume={self.folder.info.name}"] if resumed else []
        added.append(f"report={self.baseline_name}")
        # A baseline needs all tests. But rescoring must play none that this run has left out.
        others = () if resumed else ("--lf", "--last-failed")
        command = self._command(["resume", "report", "baseline", "exact"], *added, others=others)
        return command if self._typed("baseline") else f"{command} -o setshift_baseline="

    @property
    def warnings(self) -> list[str]:
        return [
            f"write {flag}=PATH: after a space, pytest may take the path for its root directory"
            for flag in _PATH_FLAGS
            if flag in self.arguments
        ]

    def _typed(self, name: str) -> bool:
        return any(each.partition("=")[0] == f"{flags.PREFIX}-{name}" for each in self.arguments)

    def _command(self, without: list[str], *added: str, others: Sequence[str] = ()) -> str:
        """The typed command, without some of our options and `others` of pytest's own."""
        dropped = [*(f"{flags.PREFIX}-{name}" for name in without), *others]
        with_value = [flag for flag in dropped if flag in _PATH_FLAGS]
        kept = [
            _masked(argument)
            for before, argument in zip(["", *self.arguments], self.arguments, strict=False)
            if argument.partition("=")[0] not in dropped and before not in with_value
        ]
        end = kept.index("--") if "--" in kept else len(kept)
        kept[end:end] = [f"{flags.PREFIX}-{each}" for each in added]
        return printable(shlex.join(["pytest", *kept]))


def set_up(config: pytest.Config) -> Setup:
    brief = getattr(config, "workerinput", {}).get(BRIEF, {})
    options = read_options(config, requested=flags.requested(config))
    start = config.invocation_params.dir
    resumed = _resumed(options, start)
    if "revision" in brief:
        # The controller has settled these, and they must be the same everywhere.
        revision = brief["revision"]
        baseline = Report.model_validate_json(brief["baseline"]) if brief["baseline"] else None
    else:
        revision = current_revision(config.rootpath, lambda file: _is_output(file, options))
        baseline = _baseline(options)
    name = brief["name"] if brief else run_name(config)
    info = RunInfo(
        name=name,
        started=datetime.now(UTC),
        revision=revision,
        requested=options.requested,
        choices=options.choices,
    )
    folder = RunFolder(options.dir / name, info)
    run = Run(
        concurrency=options.concurrency,
        timeout=options.timeout,
        score_errors=options.agent_errors == "score",
        base_url=options.base_url,
        budget=Budget(
            options.limits,
            options.price,
            folder.path / "budget.json" if brief else None,
            options.base_url,
        ),
        folder=folder,
        resumed=resumed,
    )
    arguments = [str(argument) for argument in config.invocation_params.args]
    location = shlex.quote(shown(folder.path, config))
    baseline_name = shown(options.baseline, config) if options.baseline else ""
    remote = bool(brief and brief["remote"])
    return Setup(options, run, folder, location, baseline, baseline_name, arguments, remote)


def shown(path: Path, config: pytest.Config) -> str:
    """A path as the user would type it."""
    start = config.invocation_params.dir
    return os.path.relpath(path, start) if path.is_relative_to(config.rootpath) else str(path)


def _resumed(options: Options, start: Path) -> RunFolder | None:
    if options.resume is None:
        return None
    resumed = find_run(options.resume, options.dir, start)
    # Which run is the last for these tests is known only once they are collected.
    return None if options.resume == "last" else resumed


def _is_output(file: Path, options: Options) -> bool:
    return file in options.report or is_a_report(file)


def _baseline(options: Options) -> Report | None:
    baseline = options.baseline and read_baseline(
        options.baseline, exact=options.exact, detect=options.detect
    )
    for path in options.report:
        if options.baseline and path.resolve() == options.baseline.resolve():
            raise InputError(
                f"the report {path} would replace the baseline, so that a regression fails once "
                "and passes ever after. Write it to another path or, to make a new baseline, give "
                "none (`-o setshift_baseline=` turns the ini file's off)."
            )
        check_writable(path)
    return baseline or None


def _masked(argument: str) -> str:
    """An argument without secrets, even one too short for `redact` to know."""
    before, equals, value = argument.rpartition("=")
    return f"{before}={mask(value, before)}" if equals else argument
