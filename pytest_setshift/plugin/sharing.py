"""Decides which tests may share one play of an agent.

Play costs money, so tests that ask for the same agent in the same setting should share it. But a
fixture, a hook or a test's body can change an agent in ways that nobody can see from outside, and
a test that gets another test's play may pass with a broken agent. So nothing here looks at what the
user's code does. It goes by what pytest has been told:

- Tests share play where they have the same fixtures, with the same parameters.
- Code that is handed the test could do anything, so each test function then plays by itself. That
  is a fixture that takes `request`, a set-up hook of the project's, and a `setshift_agent` that is
  made anew for each test. The function's endpoints, changes and conditions still share.
- So does a test to which a hook has added a fixture by name, since pytest does not say which it is.
- A fixture of a class, module or package outlives the test that names it. So its other tests share
  play only among themselves.
- Where an installed plugin has a set-up hook, tests must also have the same marks.
- A call of the `setshift` fixture plays by itself.
- `share="name"` is the user's word that none of this changes the agent. Only the parameters of
  fixtures still keep such tests apart.
- In any case the agent, and a domain, world or judge that holds code, must be the same objects.

The outcome is a few lines of text, the `conditions`, which become part of a study's key. Objects
are told apart by identity, and get names that are the same on every xdist worker.
"""

import functools
import inspect
import itertools
import re
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

import pytest

from pytest_setshift.core.secrets import MASK, mask
from pytest_setshift.core.seeds import digest
from pytest_setshift.core.text import counted, first_few, one_line
from pytest_setshift.engine.spec import NEIGHBOURS, OWN_SET_UP, Spec
from pytest_setshift.experiments import EXPERIMENTS
from pytest_setshift.plugin.collection import (
    Case,
    cases_of,
    function_id,
    node_id,
    parameters_of,
    plays,
)
from pytest_setshift.plugin.flags import CASES
from pytest_setshift.plugin.options import relative

AGENT_FIXTURE = "setshift_agent"

_PLAYING = {each.name for kind in EXPERIMENTS for each in kind.fixtures if not each.read}
_SET_UP_HOOKS = ("pytest_runtest_protocol", "pytest_runtest_setup", "pytest_fixture_setup")
_PYTESTS_MARKS = ("parametrize", "skip", "skipif", "xfail", "usefixtures", "filterwarnings")
_LONGEST_SHOWN = 30
_MOST_CAUSES = 3

_Definition = pytest.FixtureDef[Any]


class Sharing:
    """Says under which conditions each test's agent plays, and what that keeps apart."""

    def __init__(self, root: Path) -> None:
        self.names = ObjectNames(root)
        self._known: dict[pytest.Item, list[str]] = {}
        self._lasting: dict[object, set[str]] = defaultdict(set)
        """By class, module or package, the titles of the fixtures that last until its end."""

    def add(self, item: pytest.Item) -> None:
        """Take in each test before -k deselects any, so that all runs have the same conditions."""
        for name in fixtures_before_play(item):
            if not _is_parameter(name, item) and (node := _lasts_for(name, item)):
                self._lasting[node].add(_title(name, item))
        for case in cases_of(item):
            self.names.of_parameters(item)
            self.names.of(case.arguments.agent, item)
            self._of_objects(item, case)
        if plays(item):
            self._of_fixtures(item)

    def conditions(self, item: pytest.Item, case: Case) -> tuple[str, ...]:
        """A line for each thing that may change the agent. Equal lines mean shared play."""
        objects = self._of_objects(item, case)
        if share := case.arguments.share:
            return (*objects, f"share={_shown(share)}", *self._of_parametrized_fixtures(item))
        if item not in self._known:
            # A fixture may add marks later, and the test must still get the play that was planned.
            self._known[item] = self._of_fixtures(item)
        lines = self._known[item]
        if case.call:
            lines = [line for line in lines if not line.startswith(OWN_SET_UP)]
            lines.append(f"call {case.call} of {node_id(item)}")
        return (*objects, *lines)

    def name_of_fixture(self, item: pytest.Item, share: str | None) -> str:
        """The name of the fixture's agent. Without `share`, each module or class has its own."""
        if share:
            return _title(AGENT_FIXTURE, item)
        place = item.parent.nodeid if item.parent else ""
        return _line(f"{AGENT_FIXTURE} in {place}", self.names.of_parameters(item))

    def notes(
        self, planned: Sequence[tuple[pytest.Item, Case, Spec]], callers: Sequence[str]
    ) -> Iterator[str]:
        """For the run's header: what makes it pay for the same agent and setting again.

        `callers` are the tests that use the `setshift` fixture.
        """
        alike = defaultdict(list)
        for item, case, spec in planned:
            if not spec.player.scripted:
                agent = re.sub(rf"{AGENT_FIXTURE} in .*", AGENT_FIXTURE, spec.player.name)
                player = replace(spec.player, name=agent, fixtures=())
                alike[replace(spec, player=player).key].append((item, case, spec))
        extra_plays = 0
        causes: list[str] = []
        for group in alike.values():
            if extra := len({spec.key for _, _, spec in group}) - 1:
                extra_plays += extra
                causes += self._causes_of_split(group)
        if extra_plays:
            named = list(dict.fromkeys(map(one_line, causes)))
            roles = tuple(role for _, case, _ in planned for role in case.design.user_objects)
            has_objects = any(cause.startswith(roles) for cause in named)
            and_objects = ", and the very same objects" if has_objects else ""
            listed = first_few(named, _MOST_CAUSES, "; ")
            yield (
                f"not shared: {counted(extra_plays, 'repeat')} of the same agent and setting, "
                f"because of {listed}. Where that does not change the agent, give the "
                f'markers one share="NAME"{and_objects}.'
            )
        if callers:
            yield (
                f"not counted: calls of the setshift fixture in {counted(len(callers), 'test')}. "
                'Each call plays by itself, unless it has a share="NAME" in common with another.'
            )

    def _causes_of_split(self, group: Sequence[tuple[pytest.Item, Case, Spec]]) -> Iterator[str]:
        for item, case, _ in group:
            if not case.arguments.share:
                yield from self._code_that_gets_the_test(item)
        lines = [(spec.player.name, *spec.player.fixtures) for _, _, spec in group]
        common = set(lines[0]).intersection(*lines)
        for line in itertools.chain(*lines):
            if line not in common and not line.startswith(OWN_SET_UP):
                yield line

    def _of_objects(self, item: pytest.Item, case: Case) -> list[str]:
        objects = case.design.user_objects
        return [f"{role} {self.names.of_setting(objects[role], item)}" for role in objects]

    def _of_fixtures(self, item: pytest.Item) -> list[str]:
        lines = []
        for name in fixtures_before_play(item):
            details = self._parameters_of_fixture(name, item)
            if name == AGENT_FIXTURE:
                details = _paths_taken(name, item)  # The player's name says the rest.
            if place := _place_taken(name, item):
                details.append(f"for {place}")
            if details or name != AGENT_FIXTURE:
                lines.append(_line(_title(name, item), details))
        lines += self._of_neighbours(item)
        is_alone = any(self._code_that_gets_the_test(item))
        if is_alone or any(_is_installed(file) for _, file in _set_up_hooks(item)):
            lines += self._marks(item)
        if is_alone:
            lines.append(_line(f"{OWN_SET_UP} {function_id(item)}", self.names.of_parameters(item)))
        return sorted(lines)

    def _of_neighbours(self, item: pytest.Item) -> Iterator[str]:
        """The fixtures that a test does not name, but that another may have left in force."""
        own = {_title(name, item) for name in _fixture_names(item)}
        for node in item.listchain():
            for title in self._lasting.get(node, set()) - own:
                yield f"{NEIGHBOURS} {title}, which lasts for all of {node.nodeid}"

    def _of_parametrized_fixtures(self, item: pytest.Item) -> list[str]:
        return sorted(
            _line(_title(name, item), details)
            for name in fixtures_before_play(item)
            if (details := self._parameters_of_fixture(name, item))
        )

    def _parameters_of_fixture(self, name: str, item: pytest.Item) -> list[str]:
        parameters = parameters_of(item)
        own = [self.names.of(parameters[name], item, name)] if name in parameters else []
        return own + _paths_taken(name, item)

    def _code_that_gets_the_test(self, item: pytest.Item) -> Iterator[str]:
        """Each reason for which a test's function plays by itself, in words for the header."""
        for name in fixtures_before_play(item):
            for definition in _definitions(name, item):
                if not _is_made_for_each_test(definition, item) or _is_parameter(name, item):
                    continue
                if name == AGENT_FIXTURE:
                    yield f"{_title(name, item)}, which is made anew for each test"
                elif _package(definition.func) == "_pytest":
                    yield f"the set-up function or method in {definition.baseid}"
                elif "request" in definition.argnames:
                    yield f"the fixture {_title(name, item)}, which takes `request`"
        for name in getattr(item, "fixturenames", []):
            if name != "request" and not _definitions(name, item):
                yield f"the fixture {name}, which a hook has added"
        for hook, file in _set_up_hooks(item):
            if not _is_installed(file):
                yield f"the hook {hook} in {self.names.of_path(file)}"
        if len(cases_of(item)) > 1:
            # Such a fixture may run between the test's two plays.
            for name in sorted(_fixtures_after_play(item) - _PLAYING):
                yield f"the fixture {_title(name, item)}, which takes a result"

    def _marks(self, item: pytest.Item) -> Iterator[str]:
        ignored = {*_PYTESTS_MARKS, "setshift", "xdist_group", *(each.name for each in EXPERIMENTS)}
        for mark in item.iter_markers():
            if mark.name not in ignored:
                values = [self.names.of(value, item) for value in mark.args]
                for key, value in mark.kwargs.items():
                    values.append(f"{key}={self.names.of(value, item, key)}")
                yield f"@{mark.name}({', '.join(values)})"


def fixtures_before_play(item: pytest.Item) -> list[str]:
    """All of a test's fixtures but ours, pytest's own, and those that need a result first."""
    after_play = _fixtures_after_play(item)
    fixtures = [
        name
        for name in _fixture_names(item)
        if name not in after_play and not _is_built_in(name, item)
    ]
    # A plain parameter matters only if a fixture takes it.
    taken = {argument for name in fixtures for argument in _arguments(name, item)}
    return [name for name in fixtures if name in taken or not _is_parameter(name, item)]


def _fixtures_after_play(item: pytest.Item) -> set[str]:
    """Our fixtures that play, and all that depend on them."""
    found = set(_PLAYING)
    while more := {
        name
        for name in _fixture_names(item)
        if name not in found and not found.isdisjoint(_arguments(name, item))
    }:
        found |= more
    return found


def _fixture_names(item: pytest.Item) -> list[str]:
    # Another plugin's kind of test may have names of fixtures, and nothing behind them.
    names = getattr(item, "fixturenames", []) if hasattr(item, "_fixtureinfo") else []
    return [name for name in names if name != CASES and _definitions(name, item)]


def _definitions(name: str, item: pytest.Item) -> list[_Definition]:
    """The definition of a fixture that a test gets, then those which that one builds on."""
    used = []
    # pytest has no public way to ask for a test's fixtures before it has set them up.
    for definition in reversed(item._fixtureinfo.name2fixturedefs.get(name, ())):  # type: ignore[attr-defined]
        used.append(definition)
        if name not in definition.argnames:
            break
    return used


def _arguments(name: str, item: pytest.Item) -> set[str]:
    return {argument for each in _definitions(name, item) for argument in each.argnames}


def _is_parameter(name: str, item: pytest.Item) -> bool:
    """pytest makes a fixture of its own for each argument of a `parametrize` mark."""
    return name in parameters_of(item) and _package(_definitions(name, item)[0].func) == "_pytest"


def _is_built_in(name: str, item: pytest.Item) -> bool:
    """Ours, or one such as `tmp_path`. The one that pytest makes for a `setup_method` is not."""
    definition = _definitions(name, item)[0]
    if _package(definition.func) == "_pytest":
        return not definition.baseid and not _is_parameter(name, item)
    return _package(definition.func) == "pytest_setshift"


def _is_made_for_each_test(definition: _Definition, item: pytest.Item) -> bool:
    """Outside a class, pytest treats the scope of a class like that of a function."""
    is_in_class = item.getparent(pytest.Class) is not None
    return definition.scope == "function" or (definition.scope == "class" and not is_in_class)


def _lasts_for(name: str, item: pytest.Item) -> pytest.Collector | None:
    """The class, module or package at whose end a fixture is torn down, if it has such a scope."""
    scopes = {each.scope for each in _definitions(name, item)}
    if "package" in scopes:
        packages = [node for node in item.listchain() if isinstance(node, pytest.Package)]
        places = {each.baseid for each in _definitions(name, item)}
        return next((package for package in packages if package.nodeid in places), None)
    if "module" in scopes:
        return item.getparent(pytest.Module)
    return item.getparent(pytest.Class) if "class" in scopes else None


def _place_taken(name: str, item: pytest.Item) -> str | None:
    """The class or module that a fixture of that scope is handed, if it takes `request`."""
    scopes = {each.scope for each in _definitions(name, item) if "request" in each.argnames}
    for scope, kind in (("class", pytest.Class), ("module", pytest.Module)):
        if scope in scopes and (node := item.getparent(kind)):
            return node.nodeid
    return None


def _paths_taken(name: str, item: pytest.Item) -> list[str]:
    """A fixture that takes one of ours such as `shift_endpoint` has the path as a parameter."""
    taken = _arguments(name, item)
    return [
        f"at {parameters_of(item)[CASES].by_kind[experiment.name].path}"
        for experiment in EXPERIMENTS
        if any(each.per_path and each.name in taken for each in experiment.fixtures)
    ]


def _set_up_hooks(item: pytest.Item) -> Iterator[tuple[str, Path]]:
    """The hooks that are handed a test before it plays, with their files.

    Those of pytest, of xdist's workers and of this plugin change no agent, and are left out.
    """
    for hook in _SET_UP_HOOKS:
        for each in getattr(item.ihook, hook).get_hookimpls():
            is_xdists = type(each.plugin).__name__ == "WorkerInteractor"
            if not is_xdists and _package(each.function) not in ("_pytest", "pytest_setshift"):
                yield hook, Path(inspect.getfile(inspect.unwrap(each.function)))


def _is_installed(file: Path) -> bool:
    """Whether a file is a library's. All other code is the project's."""
    return not {"site-packages", "dist-packages"}.isdisjoint(file.parts)


def _package(function: object) -> str:
    return str(getattr(function, "__module__", "")).partition(".")[0]


def _title(name: str, item: pytest.Item) -> str:
    if _is_parameter(name, item):
        return name
    return f"{name} in {_definitions(name, item)[0].baseid or '.'}"


def _line(title: str, details: list[str]) -> str:
    return f"{title} [{', '.join(details)}]" if details else title


class ObjectNames:
    """Names for the user's objects. Each is the same in every process, and is one object's."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._given: dict[int, tuple[str, object]] = {}
        """By id. Each object is kept alive, so that its id stays its own."""
        self._of_settings: dict[int, tuple[str, object]] = {}

    def of_parameters(self, item: pytest.Item) -> list[str]:
        return [
            f"{name}={self.of(value, item, name)}"
            for name, value in sorted(parameters_of(item).items())
            if name != CASES
        ]

    def of(self, value: Any, item: pytest.Item, parameter: str = "") -> str:
        if _is_plain(value):
            return _shown(value, parameter)
        if id(value) not in self._given:
            name = self._importable(value) or self._held(value, [getattr(item, "module", None)])
            name = name or f"{_label(value)} in {_place_of(value, item)}"
            self._given[id(value)] = _numbered(name, self._given), value
        return self._given[id(value)][0]

    def of_setting(self, value: object, item: pytest.Item) -> str:
        """The name of a domain, world, judge or change, by the module that defines it if any does.

        That is the first to hold it, whichever of the tests that import it are collected.
        """
        known = self._of_settings
        if id(value) not in known:
            name = self._importable(value) or self._held(value, list(sys.modules.values()))
            label = _label(value) if callable(value) else getattr(value, "name", "")
            name = name or f"{label} in {_place_of(value, item)}"
            known[id(value)] = _numbered(name, known), value
        return known[id(value)][0]

    def of_path(self, path: Path) -> str:
        return relative(path, self._root).as_posix()

    def _importable(self, value: Any) -> str | None:
        if isinstance(value, functools.partial) and _is_plain([value.args, value.keywords]):
            keywords = [f"{name}={_shown(each, name)}" for name, each in value.keywords.items()]
            inner = self._importable(value.func)
            return inner and f"{inner}({', '.join([*map(_shown, value.args), *keywords])})"
        module = sys.modules.get(getattr(value, "__module__", ""))
        name = getattr(value, "__qualname__", "")
        if not (module and getattr(module, name, None) is value):
            return None
        file = Path(getattr(module, "__file__", None) or "")
        is_local = file.is_relative_to(self._root) and not _is_installed(file)
        return f"{self.of_path(file) if is_local else module.__name__}:{name}"

    def _held(self, value: object, modules: Sequence[object]) -> str | None:
        """The name of the first variable in these modules that holds an object."""
        for module in modules:
            # Looking into a lazy module, which is of another type, would import it.
            variables = dict(vars(module)) if type(module) is ModuleType else {}
            for name, held in variables.items():
                if held is value and (file := variables.get("__file__")):
                    return f"{self.of_path(Path(file))}:{name}"
        return None


def _label(value: object) -> str:
    return getattr(getattr(value, "func", value), "__name__", type(value).__name__)


def _place_of(value: object, item: pytest.Item) -> str:
    """Where an object is used: the node whose marker has it, or else the test."""
    place = node_id(item)
    for node, marker in item.iter_markers_with_node():
        for given in (*marker.args, *marker.kwargs.values()):
            entries = given if isinstance(given, list | tuple) else [given]
            if marker.name != "parametrize" and any(entry is value for entry in entries):
                place = function_id(item) if node is item else node.nodeid
    return place


def _numbered(name: str, given: Mapping[int, tuple[str, object]]) -> str:
    taken = sum(each.partition(" #")[0] == name for each, _ in given.values())
    return f"{name} #{taken + 1}" if taken else name


def _shown(value: object, name: str = "") -> str:
    """A plain value or, if it could be a key, a digest that still tells it from others."""
    text = repr(value)
    is_safe = len(text) <= _LONGEST_SHOWN and MASK not in repr(mask(value, name))
    return text if is_safe else f"<{digest(text)[:8]}>"


def _is_plain(value: object) -> bool:
    """Whether `repr` says all that there is to a value."""
    if type(value) in (list, tuple):
        return all(map(_is_plain, value))  # type: ignore[call-overload]
    if type(value) is dict:
        return _is_plain(list(value.items()))
    return value is None or type(value) in (str, int, float, bool)
