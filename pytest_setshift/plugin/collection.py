"""Parametrizes and marks the tests that use our fixtures."""

import itertools
import os
import platform
import sys
from collections.abc import Iterable, Iterator
from typing import Any, get_args

import pytest

from pytest_setshift.core.agent import Kind
from pytest_setshift.core.errors import InputError
from pytest_setshift.core.seeds import digest
from pytest_setshift.core.text import one_line
from pytest_setshift.plugin.cases import Case, Cases, is_scripted, marker_arguments
from pytest_setshift.plugin.fixtures import CASE_FIXTURES
from pytest_setshift.plugin.options import Options

NOT_REQUESTED = (
    "it would play an agent: type --setshift, --setshift-model=... or another --setshift-... option"
)

_KINDS: tuple[Kind, ...] = get_args(Kind)
_PLAYING = {"shift": {"shift_result", "shift_tree"}, "scramble": {"scramble_result"}}
_EACH = {
    "shift": {"shift_result", "shift_endpoint"},
    "scramble": {"scramble_result", "scramble_dynamics"},
}


class Collection:
    def __init__(self, options: Options) -> None:
        self.cases = Cases(options)
        self.problems: dict[str, str] = {}
        """The first test that has each problem. They are raised together, after collection."""
        self._options = options

    def parametrize(self, metafunc: pytest.Metafunc) -> None:
        """All our fixtures at once, so that those of one test have the same model."""
        names = [name for name in sorted(CASE_FIXTURES) if name in metafunc.fixturenames]
        try:
            rows = list(self._rows(metafunc))
        except InputError as error:
            self.problems.setdefault(str(error), metafunc.definition.nodeid)
            return
        ids = [one_line("-".join(parts)) or pytest.HIDDEN_PARAM for _, parts in rows]
        metafunc.parametrize(names, [[row[name] for name in names] for row, _ in rows], ids=ids)

    def _rows(self, metafunc: pytest.Metafunc) -> Iterator[tuple[dict[str, Any], list[str]]]:
        test, fixtures = metafunc.definition, set(metafunc.fixturenames)
        marked = {k: marker_arguments(test, k) for k in _KINDS if f"_{k}_case" in fixtures}
        _check_markers(test, _KINDS if drives(test) else marked)
        takes_model = drives(test) or any(
            _PLAYING[kind] & fixtures
            and not (given.get("model") or is_scripted(given.get("agent")))
            for kind, given in marked.items()
        )
        models: list[str | None] = [*self._options.models] if takes_model else []
        for model in models or [None]:
            cases = [
                self.cases.expand(
                    kind,
                    given,
                    test.path.parent,
                    each=bool(_EACH[kind] & fixtures),
                    plays=bool(_PLAYING[kind] & fixtures),
                    model=model,
                )
                for kind, given in marked.items()
            ]
            for chosen in itertools.product(*cases):
                row = {f"_{kind}_case": case for kind, case in zip(marked, chosen, strict=True)}
                ids = [str(model)] * (len(models) > 1) + [i for case in chosen for i in case.ids]
                yield {**row, "_setshift_model": model}, ids

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        if CASE_FIXTURES.isdisjoint(_fixtures(item)):
            return
        item.add_marker(pytest.mark.setshift)
        if any(mark.name in _KINDS for mark in getattr(getattr(item, "callspec", 0), "marks", [])):
            problem = "a shift or scramble marker cannot be on a pytest.param. Give it a list."
            self.problems.setdefault(problem, item.nodeid)
        if not self._options.requested and not all(c.marked_scripted for c in cases_of(item)):
            item.add_marker(pytest.mark.skip(reason=NOT_REQUESTED))


def cases_of(item: pytest.Item) -> list[Case]:
    """The cases that a test's fixtures will play."""
    fixtures, parameters = _fixtures(item), getattr(getattr(item, "callspec", None), "params", {})
    return [
        case if "shift_tree" in fixtures else case.alone
        for kind in _KINDS
        if (case := parameters.get(f"_{kind}_case")) and not _PLAYING[kind].isdisjoint(fixtures)
    ]


def drives(item: pytest.Item) -> bool:
    """Whether a test plays settings that are not known before it runs."""
    return "_setshift_model" in _fixtures(item)


def plays(item: pytest.Item) -> bool:
    return drives(item) or bool(cases_of(item))


def is_skipped(item: pytest.Item) -> bool:
    """By its marks. If such a test does run after all, it plays what it needs."""
    for mark in item.iter_markers():
        conditions = [mark.kwargs["condition"]] if "condition" in mark.kwargs else mark.args
        stops = mark.name == "skipif" or (mark.name == "xfail" and not mark.kwargs.get("run", True))
        if mark.name == "skip" or (stops and any(_holds(c, item) for c in conditions or [True])):
            return True
    return False


def _holds(condition: object, item: pytest.Item) -> bool:
    """A condition of `skipif`, which may be text, with the names that pytest documents for it."""
    names = {"os": os, "sys": sys, "platform": platform, "config": item.config}
    names |= getattr(getattr(item, "obj", None), "__globals__", {})
    try:
        return bool(eval(condition, names) if isinstance(condition, str) else condition)
    except Exception:  # pytest will say what is wrong with it
        return True


def _check_markers(test: pytest.Item, used: Iterable[str]) -> None:
    """A marker that is ignored could leave the real agent to play in a scripted one's place."""
    if any(mark.args or mark.kwargs for mark in test.iter_markers("setshift")):
        raise InputError("the setshift marker takes no arguments. Use shift(...) or scramble(...).")
    for mark in test.own_markers:
        if mark.name in _KINDS and mark.name not in used:
            raise InputError(f"it has a {mark.name} marker, but uses no {mark.name}_... fixture.")


def group_for_workers(items: Iterable[pytest.Item], *, remote: bool) -> None:
    """Send the tests that share segments to one worker."""
    playing = [item for item in items if plays(item)]
    if remote and any(item.get_closest_marker("xdist_group") for item in playing):
        raise InputError("on workers that share no disk, remove xdist_group from setshift tests.")
    # Without a shared disk nothing else keeps such tests from paying for a segment again.
    together = remote and any(drives(item) or cases_of(item)[1:] for item in playing)
    for item in playing:
        shared = [(case.design.setting.identity, case.model) for case in cases_of(item)]
        item.add_marker(
            pytest.mark.xdist_group(f"setshift-{'all' if together else digest(shared)}")
        )


def _fixtures(item: pytest.Item) -> list[str]:
    return getattr(item, "fixturenames", [])
