"""The fixtures, hooks and parameters that are in force while a test's agent plays.

Any of them may patch the agent, so tests share play only where all of them are the same.
"""

import inspect
from collections.abc import Callable, Iterable, Iterator
from enum import Enum, auto
from pathlib import Path
from typing import Any

import pytest

from pytest_setshift.experiments import EXPERIMENTS
from pytest_setshift.plugin.collection import parameters_of, plays_in_its_body
from pytest_setshift.plugin.differences import is_users_function
from pytest_setshift.plugin.keys import AGENT_FIXTURE, CASES
from pytest_setshift.plugin.names import Names, function_id
from pytest_setshift.plugin.source import Attributes, only_looks, uses_of

_Definition = pytest.FixtureDef[Any]


class _Sees(Enum):
    """How much of a test some code can see, and so act on."""

    NOTHING = auto()
    MARKS = auto()
    PLACE = auto()
    """Its module or class."""
    PLACE_AND_PARAMETERS = auto()
    ALL = auto()


# What the attributes of a `request` or of a test show. Any other is taken to show all.
_ATTRIBUTES = {
    _Sees.NOTHING: {"param", "config", "session", "scope", "fixturename", "addfinalizer"},
    _Sees.MARKS: {"get_closest_marker", "iter_markers", "own_markers", "keywords"},
    _Sees.PLACE: {"module", "cls", "instance", "path", "fspath", "parent"},
    _Sees.PLACE_AND_PARAMETERS: {"getfixturevalue", "callspec"},
}
_HOOKS_BEFORE_FIXTURES = ("pytest_runtest_protocol", "pytest_runtest_setup")
_HOOKS_BEFORE_THE_BODY = ("pytest_runtest_call", "pytest_pyfunc_call")
_PYTESTS_MARKS = {"parametrize", "skip", "skipif", "xfail", "usefixtures", "filterwarnings"}


def fixtures_in_force(item: pytest.Item, names: Names) -> tuple[str, ...]:
    """A line for each, which is the same in every process and run."""
    definitions, parameters = _definitions(item), parameters_of(item)
    lines = list(_hooks_in_force(item, names))
    for name in names_in_force(item):
        details = list(_as_seen(item, _seen_by_fixture(name, item), names))
        details += _paths_seen(name, item)
        if name == AGENT_FIXTURE and not details:
            continue  # The player's name says which one this is, and its parameters.
        if name in parameters:
            details.insert(0, names.of(parameters[name], item, name))
        definition = definitions[name]
        title = name if _is_parameter(definition) else f"{name} in {definition.baseid or '.'}"
        lines.append(_line(title, details))
    return tuple(sorted(lines))


def names_in_force(item: pytest.Item) -> list[str]:
    """All of a test's fixtures but ours, pytest's own, and those that need a result first."""
    definitions = _definitions(item)
    after_play = {each.name for e in EXPERIMENTS for each in e.fixtures if not each.read}
    while later := {
        name
        for name, definition in definitions.items()
        if name not in after_play and not after_play.isdisjoint(definition.argnames)
    }:
        after_play |= later
    fixtures = [
        name
        for name, definition in definitions.items()
        if name not in after_play and not _is_built_in(definition)
    ]
    # A plain parameter matters only to what can use it before play.
    used = {argument for name in fixtures for argument in definitions[name].argnames}
    return [
        name
        for name in fixtures
        if not _is_parameter(definitions[name]) or name in used or plays_in_its_body(item)
    ]


def _definitions(item: pytest.Item) -> dict[str, _Definition]:
    wanted = [name for name in getattr(item, "fixturenames", []) if name != CASES]
    return {name: found[-1] for name in wanted if (found := _all_definitions(name, item))}


def _all_definitions(name: str, item: pytest.Item) -> list[_Definition]:
    """Each overrides those before it. pytest has no public way to ask for them."""
    return list(item._fixtureinfo.name2fixturedefs.get(name, ()))  # type: ignore[attr-defined]


def _is_parameter(definition: _Definition) -> bool:
    return getattr(definition.func, "__name__", "") == "get_direct_param_fixture_func"


def _is_built_in(definition: _Definition) -> bool:
    """Such as `tmp_path`. The fixture that pytest makes for a `setup_method` has a place."""
    package = getattr(definition.func, "__module__", "").partition(".")[0]
    is_global = not definition.baseid and not _is_parameter(definition)
    return package == "pytest_setshift" or (package == "_pytest" and is_global)


def _line(title: str, details: list[str]) -> str:
    return f"{title} [{', '.join(details)}]" if details else title


def _hooks_in_force(item: pytest.Item, names: Names) -> Iterator[str]:
    """The user's hooks that run before play. Each is like a fixture that all its tests have."""
    hooks: list[str] = [*_HOOKS_BEFORE_FIXTURES]
    if plays_in_its_body(item):
        hooks += _HOOKS_BEFORE_THE_BODY
    for hook in hooks:
        for each in getattr(item.ihook, hook).get_hookimpls():
            function = inspect.unwrap(each.function)
            if is_users_function(function) and not only_looks(function):
                uses = uses_of(function, "pyfuncitem" if "pyfuncitem" in each.argnames else "item")
                title = f"{hook} in {names.of_path(Path(inspect.getfile(function)))}"
                yield _line(title, list(_as_seen(item, _seen_through(uses), names)))


def _seen_by_fixture(name: str, item: pytest.Item) -> set[_Sees]:
    """A fixture that builds on the one which it overrides sees what that one does."""
    seen = set()
    for definition in reversed(_all_definitions(name, item)):
        if "request" in definition.argnames and not _is_parameter(definition):
            seen |= _seen_through_request(definition)
        if name not in definition.argnames:
            break
    if name.startswith("_xunit_setup_") and _setup_reads_the_test(item):
        seen.add(_Sees.ALL)
    return seen


def _paths_seen(name: str, item: pytest.Item) -> list[str]:
    """A fixture that takes one of ours such as `shift_endpoint` can act on the test's own path."""
    taken = {argument for each in _all_definitions(name, item) for argument in each.argnames}
    return [
        f"at {parameters_of(item)[CASES].by_kind[experiment.name].path}"
        for experiment in EXPERIMENTS
        if any(each.per_path and each.name in taken for each in experiment.fixtures)
    ]


def _seen_through_request(definition: _Definition) -> set[_Sees]:
    function = inspect.unwrap(definition.func)
    seen = _seen_through(uses_of(function, "request"))
    if not seen or definition.scope == "session":
        return set()
    if not is_users_function(function):
        # A library's fixture is steered by marks. It reads a test's name to name files and logs.
        return {_Sees.MARKS} if seen & {_Sees.MARKS, _Sees.ALL} else set()
    return seen if definition.scope == "function" else {_Sees.PLACE}


def _setup_reads_the_test(item: Any) -> bool:
    """`setup_method` and `setup_function` are given the test's function."""
    setup: Callable[..., object] | None
    if item.cls:
        setup, position = getattr(item.cls, "setup_method", None), 1
    else:
        setup, position = getattr(item.module, "setup_function", None), 0
    if setup is None:
        return False
    arguments = list(inspect.signature(setup).parameters)[position:]
    return any(uses_of(setup, argument) for argument in arguments)


def _seen_through(uses: Iterable[Attributes]) -> set[_Sees]:
    seen = set()
    for use in uses:
        # `request.node` is the test, so what counts is what is read of that.
        attribute = next((name for name in use if name != "node"), None)
        seen.add(next((key for key in _ATTRIBUTES if attribute in _ATTRIBUTES[key]), _Sees.ALL))
    return seen - {_Sees.NOTHING}


def _as_seen(item: pytest.Item, seen: set[_Sees], names: Names) -> Iterator[str]:
    """What tells this test from others, for code that sees so much of it."""
    if _Sees.ALL in seen:
        yield f"for {function_id(item)}"
    elif seen & {_Sees.PLACE, _Sees.PLACE_AND_PARAMETERS} and item.parent:
        yield f"for {item.parent.nodeid}"
    if seen & {_Sees.ALL, _Sees.PLACE_AND_PARAMETERS}:
        yield from names.of_parameters(item)
    if seen & {_Sees.ALL, _Sees.MARKS}:
        yield from _marks(item, names)


def _marks(item: pytest.Item, names: Names) -> Iterator[str]:
    ignored = {*_PYTESTS_MARKS, "setshift", "xdist_group", *(each.name for each in EXPERIMENTS)}
    for mark in item.iter_markers():
        if mark.name not in ignored:
            values = [names.of(value, item) for value in mark.args]
            values += [f"{key}={names.of(mark.kwargs[key], item, key)}" for key in mark.kwargs]
            yield f"@{mark.name}({', '.join(values)})"
