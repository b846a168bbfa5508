"""What a process settles before collection: the options, the run's folder and the baseline.

`Options` holds the values of the command line and the ini file, once they are checked. `Setup` adds
what follows from them, and spells the commands with which the user can go on from this run.
"""

import json
import os
import re
import shlex
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, Literal

import pytest
from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, PositiveInt, ValidationError

from pytest_setshift.core.errors import InputError, unknown
from pytest_setshift.core.prices import Price
from pytest_setshift.core.secrets import mask, protect_environment, protect_url
from pytest_setshift.core.seeds import digest
from pytest_setshift.core.text import printable
from pytest_setshift.engine.budget import Budget, Limits
from pytest_setshift.engine.folder import Choices, RunFolder, RunInfo, find_run
from pytest_setshift.engine.revision import current_revision
from pytest_setshift.engine.run import Run
from pytest_setshift.formats.report import Report
from pytest_setshift.gate.baseline import read_baseline
from pytest_setshift.plugin.flags import FLAGS, PREFIX, is_requested, key
from pytest_setshift.plugin.xdist import FROM_CONTROLLER, run_name
from pytest_setshift.report.files import check_writable, is_a_report

_LOOKING = ("setshift_plan", "collectonly", "setuponly", "showfixtures", "show_fixtures_per_test")
_REPEATABLE = ("model", "option", "report")
# What a bare `pytest` plays is scripted, so it must not be gated, budgeted or reported.
_ONLY_ON_REQUEST = (
    "budget-turns",
    "budget-tokens",
    "budget-usd",
    "resume",
    "report",
    "baseline",
    "detect",
)
_PATH_FLAGS = [f"{PREFIX}-{name}" for name in ("report", "baseline", "dir", "resume")]


def _read_pairs(texts: list[str]) -> dict[str, Any]:
    pairs: dict[str, Any] = {}
    for text in texts:
        name, value = (part.strip() for part in text.split("=", 1))
        if not name:
            raise ValueError("the key is empty")
        pairs[name] = value
        with suppress(json.JSONDecodeError, RecursionError):
            # NaN and Infinity are not JSON, so they stay text.
            pairs[name] = json.loads(value, parse_constant=str)
    mask(pairs)  # This protects the keys among them.
    return pairs


def _protected(url: str) -> str:
    protect_url(url)
    return url


_Count = Annotated[PositiveInt, Field(description="a whole number of at least 1")]
_Amount = Annotated[float, Field(gt=0, lt=1e9, description="a number above 0")]
_Prices = Annotated[
    list[Annotated[float, Field(ge=0, allow_inf_nan=False)]],
    BeforeValidator(lambda text: text.split(",")),
    Field(min_length=2, max_length=4, description="in dollars per million tokens, such as 0.5,2"),
]


class Options(BaseModel, frozen=True):
    """A field for each flag. Its description completes the message "the flag takes VALUE, ..."."""

    requested: bool
    """Whether one of our options was typed, without which only scripted agents play."""
    only_looking: bool
    """Whether pytest was asked to show something, and not to run the tests."""
    typed: frozenset[str]
    """The flags that are on the command line, and not only in the ini file."""
    marker_defaults: dict[str, str]
    """The values of the experiments' own flags."""

    model: list[str] = []
    agent: str | None = None
    base_url: Annotated[str, AfterValidator(_protected)] | None = None
    option: Annotated[dict[str, Any], BeforeValidator(_read_pairs)] = {}
    replicates: _Count = 8
    seed: int = Field(0, description="a whole number")
    concurrency: _Count = 8
    timeout: _Amount = 600
    agent_errors: Annotated[Literal["fail", "score"], BeforeValidator(str.lower)] = "fail"
    budget_turns: _Count = 0
    budget_tokens: _Count = 0
    budget_usd: _Amount = 0
    prices: _Prices = Field([], alias="price")
    plan: bool = False
    dir: Path
    resume: str | None = None
    report: list[Path] = []
    baseline: Path | None = None
    detect: float | None = Field(None, ge=0.05, lt=1, description="a drop from 0.05 to below 1")
    exact: bool = False

    def __repr__(self) -> str:
        """Says nothing, since options and URLs can hold keys."""
        return "<Options>"

    def given_replicates(self, marked: int | None) -> int | None:
        """The number that the user gave. This is the one option that wins over a marker."""
        if marked and "replicates" not in self.typed:
            return marked
        return self.replicates if "replicates" in self.model_fields_set else None

    @property
    def limits(self) -> Limits:
        return Limits(
            self.budget_turns or None, self.budget_tokens or None, self.budget_usd or None
        )

    @property
    def price(self) -> Price | None:
        if not self.prices:
            return None
        fresh, output, *rest = self.prices
        cached, cache_write = [*rest, None, None][:2]
        return Price(fresh, output, cached, cache_write)

    @property
    def choices(self) -> Choices:
        return Choices(
            seed=self.seed,
            agent=mask(self.agent),
            model=mask(sorted(self.model)),
            options=mask(self.option),
            options_digest=digest(self.option),
            base_url=self.base_url and mask(self.base_url.rstrip("/")),
            agent_errors=self.agent_errors,
            scored_timeout=self.timeout if self.agent_errors == "score" else None,
        )


def read_options(config: pytest.Config, *, requested: bool) -> Options:
    protect_environment()
    typed = frozenset(name for name in FLAGS if config.getoption(key(name)))
    values: dict[str, Any] = {"dir": config.rootpath / ".setshift"}
    marker_defaults = {}
    for name, flag in FLAGS.items():
        texts = _texts(config, name)
        if not texts or (name in _ONLY_ON_REQUEST and not requested):
            continue
        try:
            if not all(texts):
                raise InputError("the value is empty. Is a variable in the command unset?")
            if flag.check:
                flag.check(texts[-1])
                marker_defaults[name] = texts[-1]
        except InputError as error:
            raise InputError(f"{_spelt(name, typed)}: {error}") from None
        if flag.takes == "PATH":
            start = config.invocation_params.dir if name in typed else config.rootpath
            texts = [os.path.normpath(start / Path(text).expanduser()) for text in texts]
        values[name.replace("-", "_")] = texts if name in _REPEATABLE else texts[-1]
    if "exact" in typed and not _texts(config, "baseline"):
        raise InputError("--setshift-exact needs --setshift-baseline=PATH.")
    if "detect" in values and values.get("exact") == "True":
        raise InputError(
            "--setshift-exact and --setshift-detect are two different rules. Give one."
        )
    try:
        return Options(
            **values,
            requested=requested,
            only_looking=any(config.getoption(name, False) for name in _LOOKING),
            typed=typed,
            marker_defaults=marker_defaults,
        )
    except ValidationError as error:
        field = str(error.errors()[0]["loc"][0])
        rules = {
            each.alias or name: each.description for name, each in Options.model_fields.items()
        }
        name = field.replace("_", "-")
        takes = ", ".join(filter(None, [FLAGS[name].takes, rules[field]]))
        raise InputError(f"{_spelt(name, typed)} takes {takes}.") from None


def check_ini_warnings(warnings: Iterable[str]) -> None:
    """pytest only warns of a misspelt ini key, and a misspelt budget would be no budget."""
    for warning in warnings:
        if found := re.search(r"Unknown config option: (setshift\S*)", warning):
            keys = [key(name) for name, flag in FLAGS.items() if flag.ini_type]
            raise pytest.UsageError(f"setshift: {unknown('ini key', found[1], keys)}")


def _texts(config: pytest.Config, name: str) -> list[str]:
    """A flag's values as text: those on the command line, or else the ini file's."""
    typed = _as_texts(config.getoption(key(name)) or None)
    try:
        in_ini = _as_texts(config.getini(key(name)) if FLAGS[name].ini_type else None)
    except (TypeError, ValueError, pytest.UsageError) as error:
        raise InputError(f"the ini key {key(name)} has a bad value: {error}") from None
    in_ini = [text for text in in_ini if text]
    if name == "option":
        return in_ini + typed
    if name == "model":
        # Those in `addopts` come first, and would be paid for beside the ones that were typed.
        addopts = [str(argument).partition("=")[0] for argument in config.getini("addopts")]
        typed = typed[addopts.count(f"{PREFIX}-model") :] or typed
        return list(dict.fromkeys(typed or " ".join(in_ini).split()))
    return typed or in_ini


def _as_texts(value: object) -> list[str]:
    values = value if isinstance(value, list) else [value]
    return [str(each).strip() for each in values if each is not None]


def _spelt(name: str, typed: frozenset[str]) -> str:
    return f"{PREFIX}-{name}" if name in typed else key(name)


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
        return any(each.partition("=")[0] == f"{PREFIX}-{name}" for each in self.arguments)

    def _command(self, without: list[str], *added: str, others: Sequence[str] = ()) -> str:
        """The typed command, without some of our options and `others` of pytest's own."""
        dropped = [*(f"{PREFIX}-{name}" for name in without), *others]
        with_value = [flag for flag in dropped if flag in _PATH_FLAGS]
        kept = [
            _masked(argument)
            for before, argument in zip(["", *self.arguments], self.arguments, strict=False)
            if argument.partition("=")[0] not in dropped and before not in with_value
        ]
        end = kept.index("--") if "--" in kept else len(kept)
        kept[end:end] = [f"{PREFIX}-{each}" for each in added]
        return printable(shlex.join(["pytest", *kept]))


def set_up(config: pytest.Config) -> Setup:
    given = getattr(config, "workerinput", {}).get(FROM_CONTROLLER, {})
    options = read_options(config, requested=is_requested(config))
    start = config.invocation_params.dir
    resumed = _resumed(options, start)
    if "revision" in given:
        # The controller has settled these, and they must be the same everywhere.
        revision = given["revision"]
        baseline = Report.model_validate_json(given["baseline"]) if given["baseline"] else None
    else:
        revision = current_revision(config.rootpath, lambda file: _is_output(file, options))
        baseline = _baseline(options)
    name = given["name"] if given else run_name(config)
    info = RunInfo(
        name=name,
        started=datetime.now(UTC),
        revision=revision,
        requested=options.requested,
        choices=options.choices,
    )
    has_workers = config.getoption("dist", "no") != "no"
    folder = RunFolder(options.dir / name, info, is_shared=bool(given) or has_workers)
    run = Run(
        concurrency=options.concurrency,
        timeout=options.timeout,
        score_errors=options.agent_errors == "score",
        base_url=options.base_url,
        budget=Budget(
            options.limits,
            options.price,
            folder.path / "budget.json" if given else None,
            options.base_url,
        ),
        folder=folder,
        resumed=resumed,
    )
    arguments = [str(argument) for argument in config.invocation_params.args]
    location = shlex.quote(shown(folder.path, config))
    baseline_name = shown(options.baseline, config) if options.baseline else ""
    remote = bool(given and given["remote"])
    return Setup(options, run, folder, location, baseline, baseline_name, arguments, remote)


def is_json(report: Path) -> bool:
    """Whether a report is of the kind that can be a baseline."""
    return report.suffix.lower() == ".json"


def shown(path: Path, config: pytest.Config) -> str:
    """A path as the user would type it."""
    start = config.invocation_params.dir
    return str(relative(path, start) if path.is_relative_to(config.rootpath) else path)


def relative(path: Path, start: Path) -> Path:
    """The way from `start` to a path. On another drive there is none, and the path stays whole."""
    try:
        return Path(os.path.relpath(path, start))
    except ValueError:
        return path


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
