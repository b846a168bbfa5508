"""What a process settles before collection: options, the run's folder and the baseline."""

import os
import shlex
from dataclasses import dataclass
from pathlib import Path

import pytest

from pytest_setshift.core.errors import InputError
from pytest_setshift.core.secrets import mask
from pytest_setshift.core.text import printable
from pytest_setshift.engine.budget import Budget
from pytest_setshift.engine.folder import RunFolder, RunInfo, find_run
from pytest_setshift.engine.run import Run
from pytest_setshift.formats.report import Report
from pytest_setshift.gate.paired import read_baseline
from pytest_setshift.plugin import flags
from pytest_setshift.plugin.keys import BRIEF, run_name
from pytest_setshift.plugin.options import Options, read_options
from pytest_setshift.report.files import check_writable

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
    arguments: list[str]
    """The command line, as typed."""
    remote: bool = False
    """Whether this is a worker that does not share the controller's disk."""

    @property
    def resume_command(self) -> str:
        return self._command(["resume"], f"resume={self.folder.info.name}")

    def refresh_command(self, baseline: str) -> str:
        """Rescores this run, so that a new baseline costs nothing."""
        added = f"resume={self.folder.info.name}", f"report={baseline}"
        command = self._command(["resume", "report", "baseline", "exact"], *added)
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

    def _command(self, without: list[str], *added: str) -> str:
        dropped = [f"{flags.PREFIX}-{name}" for name in without]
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
    brief = getattr(config, "workerinput", {}).get(BRIEF)
    options = read_options(config, requested=flags.requested(config))
    start = config.invocation_params.dir
    if brief:  # the controller has checked all this, and `last` must mean the same everywhere
        resumed = brief.get("resumed") and find_run(brief["resumed"], options.dir, start)
        baseline = brief.get("baseline") and Report.model_validate_json(brief["baseline"])
    else:
        resumed, baseline = _resumed(options, start), _baseline(options)
    name = brief["name"] if brief else run_name(config)
    info = RunInfo.new(name, options.choices, config.rootpath, requested=options.requested)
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
        resumed=resumed or None,
    )
    arguments = [str(argument) for argument in config.invocation_params.args]
    location = shlex.quote(shown(folder.path, config))
    remote = bool(brief and brief["remote"])
    return Setup(options, run, folder, location, baseline or None, arguments, remote)


def shown(path: Path, config: pytest.Config) -> str:
    """A path as the user would type it."""
    start = config.invocation_params.dir
    return os.path.relpath(path, start) if path.is_relative_to(config.rootpath) else str(path)


def _resumed(options: Options, start: Path) -> RunFolder | None:
    if options.resume is None:
        return None
    resumed = find_run(options.resume, options.dir, start)
    resumed.check_resumable(options.choices)
    return resumed


def _baseline(options: Options) -> Report | None:
    baseline = options.baseline and read_baseline(options.baseline, exact=options.exact)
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
