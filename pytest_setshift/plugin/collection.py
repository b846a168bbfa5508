"""Parametrizes and marks the tests that use our fixtures."""

from collections.abc import Iterable
from typing import Any, get_args

import pytest

from pytest_setshift.core.agent import Kind
from pytest_setshift.core.errors import InputError
from pytest_setshift.core.seeds import digest
from pytest_setshift.core.text import one_line
from pytest_setshift.plugin.cases import Case, Cases, marker_arguments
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
        names, models = metafunc.fixturenames, self._options.models
        if "_setshift_model" in names:
            ids = models if models[1:] else [""]
            _parametrize(metafunc, "_setshift_model", models or [None], ids)
        for kind in _KINDS:
            if f"_{kind}_case" not in names:
                continue
            try:
                cases = self.cases.expand(
                    kind,
                    marker_arguments(metafunc.definition, kind),
                    metafunc.definition.path.parent,
                    each=not _EACH[kind].isdisjoint(names),
                    models=None if _PLAYING[kind].isdisjoint(names) else models,
                )
            except InputError as error:
                self.problems.setdefault(str(error), metafunc.definition.nodeid)
            else:
                _parametrize(metafunc, f"_{kind}_case", cases, [case.id for case in cases])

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


def may_be_skipped(item: pytest.Item) -> bool:
    """A condition given as text counts too: if the test does run, it plays what it needs."""
    for mark in item.iter_markers():
        conditions = [mark.kwargs["condition"]] if "condition" in mark.kwargs else mark.args
        stops = mark.name == "skipif" or (mark.name == "xfail" and not mark.kwargs.get("run", True))
        if mark.name == "skip" or (stops and (not conditions or any(conditions))):
            return True
    return False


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


def _parametrize(metafunc: pytest.Metafunc, name: str, values: list[Any], ids: list[str]) -> None:
    metafunc.parametrize(name, values, ids=[one_line(each) or pytest.HIDDEN_PARAM for each in ids])
