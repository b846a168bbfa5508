"""Turns markers into the parameters of tests, and notes which of those tests will run.

A test that uses one of our fixtures is parametrized with `Cases`: one `Case` for each experiment
that it uses. A case says which setting is played, which paths of it the test reads, and who plays.
Nothing is played or started here. The end of the file works out why any test is not run, because
the gate excuses only the tests that -k, -m or a path have left out.
"""

import itertools
import json
import os
import platform
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import pytest

from pytest_setshift.core.errors import InputError, unknown
from pytest_setshift.core.secrets import mask
from pytest_setshift.core.seeds import digest
from pytest_setshift.core.text import one_line
from pytest_setshift.domain.model import load_domain
from pytest_setshift.experiments import EXPERIMENTS
from pytest_setshift.experiments.design import Design
from pytest_setshift.experiments.marker import MarkerArguments, combinations
from pytest_setshift.experiments.protocol import SHARED_ARGUMENTS, Experiment, Fixture
from pytest_setshift.formats.gate import Selection
from pytest_setshift.plugin.flags import CASES
from pytest_setshift.plugin.options import Options, relative

NOT_REQUESTED = (
    "it would play an agent: type --setshift, --setshift-model=... or another --setshift-... option"
)

NameOf = Callable[[object, pytest.Item], str]
"""Gives the name of one of the user's objects, which that test uses."""


@dataclass(frozen=True, repr=False)
class PlayArguments:
    """What a marker says about who plays and how often, whatever the experiment."""

    agent: object = None
    model: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    replicates: int | None = None
    gate: frozenset[str] | None = None
    """The metrics that the gate is to watch, in place of the experiment's own choice."""
    share: str | None = None
    """The name under which the user has declared that tests may share their play."""
    scripted: bool = False
    """Whether the test itself names a `sim:` agent, and so runs in a bare `pytest`."""


@dataclass(frozen=True, repr=False)
class Case:
    """What one test gets from one experiment."""

    design: Design
    paths: tuple[str, ...]
    """Those that the marker selects."""
    path: str | None
    """The test's own, if it runs once for each."""
    ids: tuple[str, ...]
    arguments: PlayArguments = PlayArguments()
    call: int | None = None
    """Which of the test's calls of the `setshift` fixture asks for it, if one does."""

    def as_call(self, number: int) -> "Case":
        return replace(self, call=number)

    @property
    def plays_unasked(self) -> bool:
        """Whether it runs in a bare `pytest`, since it spends nothing and starts nothing."""
        return self.arguments.scripted and not self.design.starts_servers

    @property
    def applicable(self) -> "Case":
        """The case without the paths that turn out not to apply. Asking may start a server."""
        paths = tuple(path for path in self.paths if self.design.why_skipped(path) is None)
        return replace(self, paths=paths)

    @property
    def alone(self) -> "Case":
        """The case without the paths beside its own."""
        return replace(self, paths=(self.path,)) if self.path else self


@dataclass(frozen=True, repr=False)
class Cases:
    """One test's parameter: its case of each experiment, and its model of the command line's."""

    by_kind: Mapping[str, Case]
    model: str | None


def marker_arguments(node: pytest.Item, experiment: Experiment) -> dict[str, Any]:
    """The arguments of a test's markers. Each comes from the closest marker that gives it."""
    first = experiment.arguments[0]
    arguments: dict[str, Any] = {}
    for marker in node.iter_markers(experiment.name):
        if len(marker.args) > 1 or (marker.args and first in marker.kwargs):
            raise InputError(f"the {experiment.name} marker takes only `{first}` without its name.")
        positional = {first: marker.args[0]} if marker.args else {}
        arguments = positional | dict(marker.kwargs) | arguments
    return arguments


def is_scripted(spec: object) -> bool:
    return isinstance(spec, str) and spec.startswith("sim:")


class MarkerReader:
    """Reads the markers of all tests, and each domain file once."""

    def __init__(self, defaults: Mapping[str, str], name_of: NameOf) -> None:
        """`defaults` are the values of the experiments' own options."""
        self._defaults = defaults
        self._name_of = name_of
        self._load_domain = cache(load_domain)

    def expand(
        self,
        experiment: Experiment,
        given: Mapping[str, Any],
        test: pytest.Item,
        *,
        per_path: bool,
        plays: bool,
        model: str | None,
    ) -> list[Case]:
        """`model` is the command line's."""
        known = (*experiment.arguments, *SHARED_ARGUMENTS)
        for name in given:
            if name not in known:
                raise unknown(f"{experiment.name} argument", name, known)
        arguments = MarkerArguments(
            {**self._defaults, **{name: given[name] for name in given if given[name] is not None}},
            per_path,
            partial(self._load_domain, folder=test.path.parent),
            lambda value: self._name_of(value, test),
        )
        players = list(_play_arguments(arguments, model))
        cases = list(_settings(experiment, arguments))
        if not plays:
            return cases
        return [
            replace(case, ids=(*ids, *case.ids), arguments=each)
            for (each, ids), case in itertools.product(players, cases)
        ]


def _settings(experiment: Experiment, arguments: MarkerArguments) -> Iterator[Case]:
    for variant in experiment.variants(arguments):
        if arguments.per_path:
            for path in variant.paths:
                yield Case(variant.design, variant.paths, path, (*variant.ids, path))
        else:
            yield Case(variant.design, variant.paths, None, variant.ids)


def _play_arguments(
    arguments: MarkerArguments, typed_model: str | None
) -> Iterator[tuple[PlayArguments, tuple[str, ...]]]:
    """They come once for each model and set of options, with their part of the test's id."""
    agent, gate = arguments.given.get("agent"), _gate(arguments.given.get("gate"))
    replicates, share = arguments.count("replicates"), _share(arguments.given.get("share"))
    # A scripted agent is the same whatever the command line's models are.
    default_model = None if is_scripted(agent) else typed_model
    for (model, options), ids in combinations(
        arguments.choices("model", _model, default_model), arguments.choices("options", _options)
    ):
        marked_model = model if "model" in arguments.given else None
        scripted = is_scripted(agent or marked_model)
        yield PlayArguments(agent, model, options, replicates, gate, share, scripted), ids


def _gate(gate: object) -> frozenset[str] | None:
    if gate is None:
        return None
    names = list(gate) if isinstance(gate, list | tuple | set) else [gate]
    if not names or not all(isinstance(name, str) for name in names):
        raise InputError(f'gate takes one or more metrics, such as ["completion"], not {gate!r}.')
    return frozenset(map(str, names))


def _share(share: object) -> str | None:
    if share is None or (isinstance(share, str) and share.strip()):
        return share
    raise InputError(f'share takes a name of your choice, such as "default", not {share!r}.')


def _model(model: object) -> str | None:
    if model is None or (isinstance(model, str) and model.strip()):
        return model
    raise InputError(f"model must be a name such as 'openai:NAME', not {model!r}.")


def _options(options: object) -> dict[str, Any]:
    try:
        copy = json.loads(json.dumps(options or {}, allow_nan=False))
    except (TypeError, ValueError):
        copy = None
    if not isinstance(copy, dict):
        raise InputError("options must be a dict of JSON data, or a list of such dicts.")
    mask(copy)  # This protects the keys among them.
    return copy


class Collection:
    """Gives each test its cases, and keeps what is wrong with any until all are collected."""

    def __init__(self, options: Options, name_of: NameOf) -> None:
        self.markers = MarkerReader(options.marker_defaults, name_of)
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
                    test,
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


def node_id(item: pytest.Item) -> str:
    return stored_id(item.nodeid)


def stored_id(nodeid: str) -> str:
    """A test's id as the report holds it, without the group that xdist may have added."""
    return one_line(nodeid.partition("@setshift-")[0], 1_000)


def function_id(item: pytest.Item) -> str:
    """The same without the ids of its parameters."""
    parent = item.parent.nodeid if item.parent else ""
    return f"{parent}::{getattr(item, 'originalname', item.name)}"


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
    return not plays_in_its_body(item) and all(case.arguments.scripted for case in cases_of(item))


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
        shared = [(case.design.setting.identity, case.arguments.model) for case in cases_of(item)]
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


def read_selection(
    config: pytest.Config,
    collected: Sequence[pytest.Item],
    running: Sequence[pytest.Item],
    unmatched: Sequence[pytest.Item],
    skipped_files: Sequence[str],
) -> Selection:
    """The lists hold only tests that play. `unmatched` are those that -k or -m deselected."""
    keywords, marks = config.getoption("keyword").strip(), config.getoption("markexpr")
    narrowed_by = [f"{flag} {text}" for flag, text in (("-k", keywords), ("-m", marks)) if text]
    paths = _paths(config)
    selected = [node_id(item) for item in running]
    deselected = [node_id(item) for item in unmatched]
    accounted = {*selected, *deselected}
    dropped = [test for test in map(node_id, collected) if test not in accounted]
    dropped += [file for file in skipped_files if _may_play(config.rootpath / file)]
    return Selection(
        narrowed_by=[*narrowed_by, *paths],
        paths=paths,
        selected=selected,
        deselected=deselected,
        dropped=[*dropped, *_ignored(config)],
        last_failed=config.getoption("lf", False),
    )


def is_called_by_k_or_m(config: pytest.Config) -> bool:
    """Whether the running hook was called by the part of pytest that applies -k and -m.

    `pytest_deselected` does not say who calls it, and no other caller may narrow the gate.
    """
    mark_plugin = vars(config.pluginmanager.get_plugin("mark"))
    return any(frame.f_globals is mark_plugin for frame, _ in traceback.walk_stack(None))


def _may_play(file: Path) -> bool:
    """Whether a file that skipped itself as it was imported names one of our fixtures."""
    fixtures = ["setshift", *(each.name for kind in EXPERIMENTS for each in kind.fixtures)]
    try:
        source = file.read_bytes()
    except OSError:
        return True
    return any(name.encode() in source for name in fixtures)


def _ignored(config: pytest.Config) -> list[str]:
    """What this command leaves uncollected. What `addopts` ignores is no part of the suite."""
    always = " ".join(config.getini("addopts"))
    ignored = [*(config.getoption("ignore") or ()), *(config.getoption("ignore_glob") or ())]
    return [_from_root(path, config).as_posix() for path in ignored if path not in always]


def _from_root(path: str, config: pytest.Config) -> Path:
    return relative(config.invocation_params.dir / path, config.rootpath)


def _paths(config: pytest.Config) -> list[str]:
    """As the beginnings of node ids. There are none if the whole project was collected."""
    if config.args_source is pytest.Config.ArgsSource.TESTPATHS or config.getoption("pyargs"):
        return []
    paths = []
    for argument in config.args:
        file, separator, rest = argument.partition("::")
        path = _from_root(file, config)
        if path == Path() or path.is_absolute() or ".." in path.parts:
            return []
        paths.append(f"{path.as_posix()}{separator}{rest}")
    return paths
