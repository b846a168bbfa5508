"""The run's options, read from the command line and the ini file, and checked."""

import json
import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import pytest

from pytest_setshift.core.errors import InputError
from pytest_setshift.core.secrets import mask, protect_environment, protect_url
from pytest_setshift.core.seeds import digest
from pytest_setshift.engine.budget import Limits, Price
from pytest_setshift.engine.folder import Choices
from pytest_setshift.experiments.shift.schedule import resolve_schedule
from pytest_setshift.plugin import flags

T = TypeVar("T")

_LOOKING = ("setshift_plan", "collectonly", "setuponly", "showfixtures", "show_fixtures_per_test")


@dataclass(frozen=True, kw_only=True, repr=False)
class Options:
    requested: bool
    models: list[str]
    agent: str | None
    ini_agent: str | None
    """Apart, since the `setshift_agent` fixture ranks between the two."""
    base_url: str | None
    options: dict[str, Any]
    schedule: str
    replicates: int | None
    default_replicates: int
    seed: int
    concurrency: int
    timeout: float
    score_errors: bool
    limits: Limits
    price: Price | None
    plan: bool
    only_looking: bool
    """Whether pytest was asked to show something, and not to run the tests."""
    runs: Path
    resume: str | None
    reports: list[Path]
    baseline: Path | None
    exact: bool

    @property
    def choices(self) -> Choices:
        return Choices(
            seed=self.seed,
            agent=mask(self.agent or self.ini_agent),
            model=mask(sorted(self.models)),
            options=mask(self.options),
            options_digest=digest(self.options),
        )


def read_options(config: pytest.Config, *, requested: bool) -> Options:
    protect_environment()
    given = _Given(config)
    options = dict(given.parsed("option", _pair, given.ini("option") + given.typed("option")))
    mask(options)
    agents, replicates = given.typed("agent"), given.typed("replicates")
    baselines = given.paths("baseline")
    exact = config.getoption("setshift_exact")
    if exact and not baselines:
        raise InputError("--setshift-exact needs --setshift-baseline=PATH.")
    # What a bare `pytest` plays is scripted, so it must not be gated, budgeted or reported.
    return Options(
        requested=requested,
        models=list(dict.fromkeys(given.parsed("model", _text, _models(given)))),
        agent=given.one("agent", _text, None) if agents else None,
        ini_agent=next(iter(given.ini("agent")), None),
        base_url=given.one("base-url", _url, None),
        options=options,
        schedule=given.one("schedule", lambda name: resolve_schedule(name, 3).name, "short"),
        replicates=given.one("replicates", _count, None) if replicates else None,
        default_replicates=given.one("replicates", _count, 8),
        seed=given.one("seed", int, 0),
        concurrency=given.one("concurrency", _count, 8),
        timeout=given.one("timeout", _amount, 600.0),
        score_errors=given.one("agent-errors", _is_score, False),
        limits=_limits(given) if requested else Limits(),
        price=given.one("price", _price, None),
        plan=config.getoption("setshift_plan"),
        only_looking=any(config.getoption(name, False) for name in _LOOKING),
        runs=(given.paths("dir") or [config.rootpath / ".setshift"])[-1],
        resume=given.one("resume", _text, None) if requested else None,
        reports=given.paths("report") if requested else [],
        baseline=baselines[-1] if baselines and requested else None,
        exact=exact or given.ini("exact") == ["True"],
    )


class _Given:
    """The values of each flag as text: those on the command line, or else the ini file's."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config

    def typed(self, name: str) -> list[str]:
        return list(self._config.getoption(flags.key(name)) or [])

    def standing(self, name: str) -> int:
        """How often the ini file's `addopts` gives a flag."""
        given = [str(argument).partition("=")[0] for argument in self._config.getini("addopts")]
        return given.count(f"{flags.PREFIX}-{name}")

    def ini(self, name: str) -> list[str]:
        if flags.FLAGS[name][1] is None:
            return []
        try:
            value = self._config.getini(flags.key(name))
        except (TypeError, ValueError, pytest.UsageError) as error:
            raise InputError(f"the ini key {flags.key(name)} has a bad value: {error}") from None
        values = value if isinstance(value, list) else [value]
        return [str(each) for each in values if each not in (None, "")]

    def one(self, name: str, parse: Callable[[str], T], default: T) -> T:
        return (self.parsed(name, parse, self.typed(name) or self.ini(name)) or [default])[-1]

    def paths(self, name: str) -> list[Path]:
        config, typed = self._config, self.typed(name)
        start = config.invocation_params.dir if typed else config.rootpath
        texts = self.parsed(name, _text, typed or self.ini(name))
        return [Path(os.path.normpath(start / Path(text).expanduser())) for text in texts]

    def parsed(self, name: str, parse: Callable[[str], T], texts: list[str]) -> list[T]:
        flag = f"{flags.PREFIX}-{name}" if self.typed(name) else flags.key(name)
        try:
            return [parse(text) for text in texts]
        except InputError as error:
            raise InputError(f"{flag}: {error}") from None
        except (ValueError, RecursionError):
            raise InputError(
                f"{flag} takes {flags.FLAGS[name][0]}{_RULES.get(name, '')}."
            ) from None


_WHOLE = ", a whole number of at least 1"
_RULES = {
    **dict.fromkeys(("replicates", "concurrency", "budget-turns", "budget-tokens"), _WHOLE),
    **dict.fromkeys(("timeout", "budget-usd"), ", a number above 0"),
    "seed": ", a whole number",
    "price": ", in dollars per million tokens, such as 0.5,2",
}


def _models(given: _Given) -> list[str]:
    # Those in `addopts` come first, and would be paid for beside the ones that were typed.
    models = given.typed("model")[given.standing("model") :] or given.typed("model")
    return models or [name for line in given.ini("model") for name in line.split()]


def _limits(given: _Given) -> Limits:
    return Limits(
        turns=given.one("budget-turns", _count, None),
        tokens=given.one("budget-tokens", _count, None),
        usd=given.one("budget-usd", _amount, None),
    )


def _text(text: str) -> str:
    if not text.strip():
        raise InputError("the value is empty. Is a variable in the command unset?")
    return text.strip()


def _url(text: str) -> str:
    protect_url(text)
    return _text(text)


def _count(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def _amount(text: str) -> float:
    if not 0 < float(text) < 1e9:
        raise ValueError(text)
    return float(text)


def _is_score(text: str) -> bool:
    return bool(("fail", "score").index(text.lower()))


def _price(text: str) -> Price:
    prices = [float(part) for part in text.split(",")]
    if len(prices) not in (2, 3) or not all(0 <= price < math.inf for price in prices):
        raise ValueError(text)
    return Price(*[*prices, prices[0]][:3])


def _pair(text: str) -> tuple[str, Any]:
    name, value = (part.strip() for part in text.split("=", 1))
    try:
        # NaN and Infinity are not JSON, so they stay text.
        return _text(name), json.loads(value, parse_constant=str)
    except json.JSONDecodeError:
        return name, value
