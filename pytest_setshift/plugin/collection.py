"""Parametrizes and marks the tests that use our fixtures."""

import itertools
import os
import platform
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import pytest

from pytest_setshift.core.errors import InputError
from pytest_setshift.core.seeds import digest
from pytest_setshift.core.text import one_line
from pytest_setshift.experiments import EXPERIMENTS
from pytest_setshift.experiments.protocol import Experiment, Fixture
from pytest_setshift.plugin.cases import Case, Cases, MarkerReader, is_scripted, marker_arguments
from pytest_setshift.plugin.keys import CASES
from pytest_setshift.plugin.options import Options

NOT_REQUESTED = (
    "it would play an agent: type --setshift, --setshift-model=... or another --setshift-... option"
)


class Collection:
    """Gives each test its cases, and keeps what is wrong with any until all are collected."""

    def __init__(self, options: Options) -> None:
        self.markers = MarkerReader(options.marker_defaults)
        self._options = options
        self._problems: dict[str, str] = {}
        """The first test that has each problem."""

    def parametrize(self, metafunc: pytest.Metafunc) -> None:
        """All our fixtures at once, so that those of one test have the same model."""
        try:
            rows = list(self._rows(metafunc.definition))
        except InputError as error:
            self._problems.setdefault(str(error), metafunc.definition.nodeid)
            return
        ids = [one_line("-".join(parts)) or pytest.HIDDEN_PARAM for _, parts in rows]
        metafunc.parametrize(CASES, [cases for cases, _ in rows], ids=ids)

    def mark(self, item: pytest.Item) -> None:
        if CASES not in _fixture_names(item):
            return
        item.add_marker(pytest.mark.setshift)
        callspec = getattr(item, "callspec", None)
        if callspec and any(mark.name in _kinds() for mark in callspec.marks):
            kinds = " or ".join(_kinds())
            problem = f"a {kinds} marker cannot be on a pytest.param. Give it a list."
            self._problems.setdefault(problem, item.nodeid)
        if not self._options.requested and not all(case.plays_unasked for case in cases_of(item)):
            item.add_marker(pytest.mark.skip(reason=NOT_REQUESTED))

    def raise_problems(self) -> None:
        if self._problems:
            lines = [f"{test}: {problem}" for problem, test in self._problems.items()]
            raise InputError("\n".join(lines))

    def _rows(self, test: pytest.Item) -> Iterator[tuple[Cases, list[str]]]:
        marked = {each: marker_arguments(test, each) for each in EXPERIMENTS if _used(test, each)}
        _check_markers(test, EXPERIMENTS if plays_in_its_body(test) else marked)
        takes_model = plays_in_its_body(test) or any(
            _playing(test, experiment) and not _names_its_model(given)
            for experiment, given in marked.items()
        )
        models: list[str | None] = [*self._options.model] if takes_model else []
        for model in models or [None]:
            choices = [
                self.markers.expand(
                    experiment,
                    given,
                    test.path.parent,
                    per_path=any(fixture.per_path for fixture in _used(test, experiment)),
                    plays=bool(_playing(test, experiment)),
                    model=model,
                )
                for experiment, given in marked.items()
            ]
            for cases in itertools.product(*choices):
                ids = [str(model)] if len(models) > 1 else []
                ids += [part for case in cases for part in case.ids]
                yield Cases({case.design.kind: case for case in cases}, model), ids


def parameters_of(item: pytest.Item) -> dict[str, Any]:
    return item.callspec.params if hasattr(item, "callspec") else {}


def cases_of(item: pytest.Item) -> list[Case]:
    """The cases that a test's fixtures will play."""
    if CASES not in parameters_of(item):
        return []
    cases = []
    for experiment in EXPERIMENTS:
        if fixtures := _playing(item, experiment):
            case = parameters_of(item)[CASES].by_kind[experiment.name]
            cases.append(case.alone if all(fixture.per_path for fixture in fixtures) else case)
    return cases


def plays_in_its_body(item: pytest.Item) -> bool:
    """Whether a test has the `setshift` fixture, whose settings are not known before it runs."""
    return {"setshift", CASES} <= set(_fixture_names(item))


def is_free(item: pytest.Item) -> bool:
    """Whether a test is known to play only the scripted agents that its markers name."""
    return not plays_in_its_body(item) and all(case.cast.scripted for case in cases_of(item))


def plays(item: pytest.Item) -> bool:
    return plays_in_its_body(item) or bool(cases_of(item))


def is_skipped(item: pytest.Item) -> bool:
    """By its marks. If such a test does run after all, it plays what it needs."""
    for mark in item.iter_markers():
        conditions = [mark.kwargs["condition"]] if "condition" in mark.kwargs else mark.args
        is_not_run = mark.name == "xfail" and not mark.kwargs.get("run", True)
        # With --runxfail, pytest runs even such a test.
        stops = mark.name == "skipif" or (is_not_run and not item.config.getoption("runxfail"))
        if mark.name == "skip" or (stops and any(_holds(c, item) for c in conditions or [True])):
            return True
    return False


def _holds(condition: object, item: pytest.Item) -> bool:
    """A condition of `skipif`, which may be text, with the names that pytest documents for it."""
    names = {"os": os, "sys": sys, "platform": platform, "config": item.config}
    for namespace in reversed(item.ihook.pytest_markeval_namespace(config=item.config)):
        names |= namespace
    names |= getattr(getattr(item, "obj", None), "__globals__", {})
    try:
        return bool(eval(condition, names) if isinstance(condition, str) else condition)
    except Exception:
        return False  # The test might play, so the plan counts it.


def _check_markers(test: pytest.Item, used: Iterable[Experiment]) -> None:
    """A marker that is ignored could leave the real agent to play in a scripted one's place."""
    if any(mark.args or mark.kwargs for mark in test.iter_markers("setshift")):
        markers = " or ".join(f"{kind}(...)" for kind in _kinds())
        raise InputError(f"the setshift marker takes no arguments. Use {markers}.")
    unused = set(_kinds()) - {experiment.name for experiment in used}
    for mark in test.own_markers:
        if mark.name in unused:
            raise InputError(f"it has a {mark.name} marker, but uses no {mark.name}_... fixture.")


def group_for_workers(items: Iterable[pytest.Item], *, remote: bool) -> None:
    """Send the tests that share segments to one worker."""
    playing = [item for item in items if plays(item)]
    if remote and any(item.get_closest_marker("xdist_group") for item in playing):
        raise InputError("on workers that share no disk, remove xdist_group from setshift tests.")
    # Without a shared disk nothing else keeps such tests from paying for a segment again.
    together = remote and any(
        plays_in_its_body(item) or len(cases_of(item)) > 1 for item in playing
    )
    for item in playing:
        shared = [(case.design.setting.identity, case.cast.model) for case in cases_of(item)]
        item.add_marker(
            pytest.mark.xdist_group(f"setshift-{'all' if together else digest(shared)}")
        )


def _kinds() -> list[str]:
    return [experiment.name for experiment in EXPERIMENTS]


def _names_its_model(given: Mapping[str, Any]) -> bool:
    return bool(given.get("model")) or is_scripted(given.get("agent"))


def _used(item: pytest.Item, experiment: Experiment) -> list[Fixture]:
    return [fixture for fixture in experiment.fixtures if fixture.name in _fixture_names(item)]


def _playing(item: pytest.Item, experiment: Experiment) -> list[Fixture]:
    return [fixture for fixture in _used(item, experiment) if not fixture.read]


def _fixture_names(item: pytest.Item) -> list[str]:
    return getattr(item, "fixturenames", [])
