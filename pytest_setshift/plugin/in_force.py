"""The fixtures and parameters that are in force while a test's agent plays.

Any of them may patch the agent, so tests share play only where all of them are the same.
"""

from collections.abc import Iterator
from typing import Any

import pytest

from pytest_setshift.experiments import EXPERIMENTS
from pytest_setshift.plugin.collection import parameters_of, plays_in_its_body
from pytest_setshift.plugin.keys import AGENT_FIXTURE, CASES
from pytest_setshift.plugin.names import Names, function_id

_Definition = pytest.FixtureDef[Any]

# The attributes through which a fixture's `request` can tell one test from another.
_NAMES_THE_TEST = {"name", "nodeid", "originalname", "function", "obj"}
_NAMES_THE_PLACE = {"module", "cls", "instance", "path", "fspath", "parent", "getfixturevalue"}
_SAME_FOR_ALL_TESTS = {"param", "config", "addfinalizer"}
_PYTESTS_MARKS = {"parametrize", "skip", "skipif", "xfail", "usefixtures", "filterwarnings"}


def fixtures_in_force(item: pytest.Item, names: Names) -> tuple[str, ...]:
    """A line for each, which is the same in every process and run."""
    definitions, parameters = _definitions(item), parameters_of(item)
    lines = []
    for name in names_in_force(item):
        definition = definitions[name]
        details = list(_reads_of_the_test(definition, item, names))
        if name in parameters:
            details.insert(0, names.of(parameters[name], item, name))
        if name == AGENT_FIXTURE and len(details) == (name in parameters):
            continue  # The player's name says which one this is, and its parameters.
        line = name if _is_parameter(definition) else f"{name} in {definition.baseid or '.'}"
        lines.append(f"{line} [{', '.join(details)}]" if details else line)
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
    # pytest has no public way to ask which definition a fixture's name stands for in a test.
    found = item._fixtureinfo.name2fixturedefs  # type: ignore[attr-defined]
    wanted = [name for name in getattr(item, "fixturenames", []) if name != CASES]
    return {name: found[name][-1] for name in wanted if found.get(name)}


def _is_parameter(definition: _Definition) -> bool:
    return getattr(definition.func, "__name__", "") == "get_direct_param_fixture_func"


def _is_built_in(definition: _Definition) -> bool:
    """Such as `tmp_path`. The fixture that pytest makes for a `setup_method` has a place."""
    package = getattr(definition.func, "__module__", "").partition(".")[0]
    is_global = not definition.baseid and not _is_parameter(definition)
    return package == "pytest_setshift" or (package == "_pytest" and is_global)


def _reads_of_the_test(definition: _Definition, item: pytest.Item, names: Names) -> Iterator[str]:
    """What a fixture with a `request` may act on, going by the attributes that its code names."""
    code = getattr(definition.func, "__code__", None)
    if code is None or "request" not in definition.argnames:
        return
    used = set(code.co_names)
    sees_the_test = not used.isdisjoint({"node", "function", "keywords"})
    # One that names none of the attributes hands the request on to other code.
    hands_it_on = not sees_the_test and used.isdisjoint(_SAME_FOR_ALL_TESTS | _NAMES_THE_PLACE)
    is_the_users = "site-packages" not in code.co_filename
    if is_the_users and (hands_it_on or (sees_the_test and used & _NAMES_THE_TEST)):
        yield f"for {function_id(item)}"
    elif is_the_users and used & _NAMES_THE_PLACE and item.parent:
        yield f"for {item.parent.nodeid}"
    if sees_the_test or hands_it_on:
        yield from _marks(item, names)


def _marks(item: pytest.Item, names: Names) -> Iterator[str]:
    ignored = {*_PYTESTS_MARKS, "setshift", "xdist_group", *(each.name for each in EXPERIMENTS)}
    for mark in item.iter_markers():
        if mark.name not in ignored:
            values = [names.of(value, item) for value in mark.args]
            values += [f"{key}={names.of(mark.kwargs[key], item, key)}" for key in mark.kwargs]
            yield f"@{mark.name}({', '.join(values)})"
