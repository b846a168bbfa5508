"""Expands a marker's arguments into cases: one setting, agent and model each."""

import itertools
import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

import pytest

from pytest_setshift.core.agent import Kind
from pytest_setshift.core.errors import InputError, unknown
from pytest_setshift.core.policy import resolve_policy
from pytest_setshift.core.secrets import mask
from pytest_setshift.domain.model import Domain, load_domain
from pytest_setshift.experiments.scramble.dynamics import CONDITIONS, resolve_dynamics
from pytest_setshift.experiments.scramble.environment import ScrambleSetting
from pytest_setshift.experiments.scramble.world import World
from pytest_setshift.experiments.shift.schedule import Endpoint, resolve_schedule, select_endpoints
from pytest_setshift.experiments.shift.setting import ShiftSetting
from pytest_setshift.plugin.options import Options
from pytest_setshift.study.scramble import ScrambleDesign
from pytest_setshift.study.shift import ShiftDesign

_SHARED = ("policy", "replicates", "agent", "model", "options")
ARGUMENTS = {
    "shift": ("domain", "schedule", "endpoints", "framing", "window", *_SHARED),
    "scramble": ("world", "dynamics", *_SHARED),
}


@dataclass(frozen=True, repr=False)
class Case:
    design: ShiftDesign | ScrambleDesign
    names: tuple[str, ...]
    """The selected endpoints, or the condition."""
    ids: tuple[str, ...]
    endpoint: Endpoint | None = None
    agent: object = None
    model: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    replicates: int | None = None
    marked_scripted: bool = False
    """Whether the test itself names a `sim:` agent, and so runs in a bare `pytest`."""

    @property
    def alone(self) -> "Case":
        """The case without the endpoints beside its own."""
        return replace(self, names=(self.endpoint.path,)) if self.endpoint else self


def marker_arguments(node: pytest.Item, kind: Kind) -> dict[str, Any]:
    """The arguments of a test's markers. Each comes from the closest marker that gives it."""
    arguments: dict[str, Any] = {}
    for marker in node.iter_markers(kind):
        first = ARGUMENTS[kind][0]
        if len(marker.args) > 1 or (marker.args and first in marker.kwargs):
            raise InputError(f"the {kind} marker takes only `{first}` without its name.")
        arguments = {**dict(zip([first], marker.args, strict=False)), **marker.kwargs, **arguments}
    return arguments


def is_scripted(spec: object) -> bool:
    return isinstance(spec, str) and spec.startswith("sim:")


class Cases:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._load_domain = cache(load_domain)

    def expand(
        self,
        kind: Kind,
        arguments: Mapping[str, Any],
        folder: Path,
        *,
        each: bool,
        plays: bool,
        model: str | None,
    ) -> list[Case]:
        """With `each`, a case per endpoint or condition. `model` is the command line's."""
        for name in arguments:
            if name not in ARGUMENTS[kind]:
                raise unknown(f"{kind} argument", name, ARGUMENTS[kind])
        given = {name: value for name, value in arguments.items() if value is not None}
        settings = self._shift(given, folder, each) if kind == "shift" else _scramble(given, each)
        casts = _casts(given, model)
        if not plays:
            return list(settings)
        return [
            replace(case, ids=(*ids, *case.ids), **cast)
            for (cast, ids), case in itertools.product(casts, settings)
        ]

    def _shift(self, given: Mapping[str, Any], folder: Path, each: bool) -> Iterator[Case]:
        window = _positive(given, "window")
        for (domain, framing, policy), ids in _product(
            _choices(given, "domain", lambda value: self._domain(value, folder), "scheduling"),
            _choices(given, "framing"),
            _choices(given, "policy", resolve_policy),
        ):
            setting = ShiftSetting(domain, framing, policy)
            named = given.get("schedule", self._options.schedule)
            design = ShiftDesign(setting, resolve_schedule(named, len(setting.groups)), window)
            everywhere = design.schedule._endpoints(setting.groups)
            endpoints = select_endpoints(everywhere, given.get("endpoints"))
            case = Case(design, tuple(endpoint.path for endpoint in endpoints), ids)
            by_endpoint = [replace(case, ids=(*ids, e.path), endpoint=e) for e in endpoints]
            yield from by_endpoint if each else [case]

    def _domain(self, domain: object, folder: Path) -> Domain:
        if isinstance(domain, str | Path):
            return self._load_domain(domain, folder)
        if not isinstance(domain, Domain):
            raise InputError(f"domain takes a built-in name, a path or a Domain, not {domain!r}.")
        return domain


def _scramble(given: Mapping[str, Any], each: bool) -> Iterator[Case]:
    world = given.get("world", "sysadmin")
    if not isinstance(world, World):
        from pytest_setshift.experiments.scramble.sysadmin import SYSADMIN

        if str(world).lower() != SYSADMIN.name:
            raise InputError(f"{unknown('world', world, [SYSADMIN.name])} Or pass a World.")
        world = SYSADMIN
    conditions = _choices(given, "dynamics", default=list(CONDITIONS))
    resolved = [resolve_dynamics(condition, world) for condition, _ in conditions]
    for policy, ids in _choices(given, "policy", resolve_policy):
        for name, dynamics in resolved if each else [resolve_dynamics("base", world)]:
            design = ScrambleDesign(ScrambleSetting(world, dynamics, policy), name)
            yield Case(design, (name,), (*ids, name) if each else ids)


def _casts(given: Mapping[str, Any], typed: str | None) -> "_Choices":
    """The fields of a case that say who plays, for each model and set of options."""
    agent = given.get("agent")
    # A scripted agent is the same whatever the command line's models are.
    default = None if is_scripted(agent) else typed
    return [
        (
            {
                "agent": agent,
                "model": model,
                "options": options,
                "replicates": _positive(given, "replicates"),
                "marked_scripted": is_scripted(agent or ("model" in given and model)),
            },
            ids,
        )
        for (model, options), ids in _product(
            _choices(given, "model", _model, default), _choices(given, "options", _options)
        )
    ]


_Choices = list[tuple[Any, tuple[str, ...]]]


def _choices(
    given: Mapping[str, Any],
    name: str,
    resolve: Callable[[Any], Any] = lambda value: value,
    default: object = None,
) -> _Choices:
    """An argument's values, each with its part of the test's id: none, unless it is a list."""
    value = given.get(name, default)
    if not isinstance(value, list | tuple):
        return [(resolve(value), ())]
    if not value:
        raise InputError(f"{name} is an empty list, so there would be nothing to test.")
    return [(each, (_id(each, name),)) for each in map(resolve, value)]


def _product(*arguments: _Choices) -> Iterator[tuple[tuple[Any, ...], tuple[str, ...]]]:
    for combination in itertools.product(*arguments):
        values, ids = zip(*combination, strict=True)
        yield values, sum(ids, ())


def _id(value: object, argument: str) -> str:
    if isinstance(value, Mapping):
        value = ",".join(f"{key}={each}" for key, each in mask(value).items())
    return str(getattr(value, "name", value) or f"no_{argument}")


def _positive(given: Mapping[str, Any], name: str) -> int | None:
    value = given.get(name)
    if value is not None and (type(value) is not int or value < 1):
        raise InputError(f"{name} must be a whole number of at least 1, not {value!r}.")
    return value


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
    mask(copy)
    return copy
