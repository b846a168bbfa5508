"""Expands a marker's arguments into cases: one setting, agent and model each."""

import itertools
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import pytest

from pytest_setshift.core.errors import InputError, unknown
from pytest_setshift.core.secrets import mask
from pytest_setshift.domain.model import load_domain
from pytest_setshift.experiments.design import Design
from pytest_setshift.experiments.marker import MarkerArguments, combinations
from pytest_setshift.experiments.protocol import SHARED_ARGUMENTS, Experiment


@dataclass(frozen=True, repr=False)
class Cast:
    """What a marker says about who plays, and how often."""

    agent: object = None
    model: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    replicates: int | None = None
    gate: frozenset[str] | None = None
    """The metrics that the gate is to watch, in place of the experiment's own choice."""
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
    cast: Cast = Cast()

    @property
    def plays_unasked(self) -> bool:
        """Whether it runs in a bare `pytest`, since it spends nothing and starts nothing."""
        return self.cast.scripted and not self.design.starts_servers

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

    def __init__(self, defaults: Mapping[str, str]) -> None:
        """`defaults` are the values of the experiments' own options."""
        self._defaults = defaults
        self._load_domain = cache(load_domain)

    def expand(
        self,
        experiment: Experiment,
        given: Mapping[str, Any],
        folder: Path,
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
            partial(self._load_domain, folder=folder),
        )
        casts = list(_casts(arguments, model))
        cases = list(_settings(experiment, arguments))
        if not plays:
            return cases
        return [
            replace(case, ids=(*ids, *case.ids), cast=cast)
            for (cast, ids), case in itertools.product(casts, cases)
        ]


def _settings(experiment: Experiment, arguments: MarkerArguments) -> Iterator[Case]:
    for variant in experiment.variants(arguments):
        if arguments.per_path:
            for path in variant.paths:
                yield Case(variant.design, variant.paths, path, (*variant.ids, path))
        else:
            yield Case(variant.design, variant.paths, None, variant.ids)


def _casts(
    arguments: MarkerArguments, typed_model: str | None
) -> Iterator[tuple[Cast, tuple[str, ...]]]:
    """A cast for each model and set of options, with its part of the test's id."""
    agent, gate = arguments.given.get("agent"), _gate(arguments.given.get("gate"))
    # A scripted agent is the same whatever the command line's models are.
    default_model = None if is_scripted(agent) else typed_model
    for (model, options), ids in combinations(
        arguments.choices("model", _model, default_model), arguments.choices("options", _options)
    ):
        marked_model = model if "model" in arguments.given else None
        scripted = is_scripted(agent or marked_model)
        yield Cast(agent, model, options, arguments.count("replicates"), gate, scripted), ids


def _gate(gate: object) -> frozenset[str] | None:
    if gate is None:
        return None
    names = list(gate) if isinstance(gate, list | tuple | set) else [gate]
    if not names or not all(isinstance(name, str) for name in names):
        raise InputError(f'gate takes one or more metrics, such as ["completion"], not {gate!r}.')
    return frozenset(map(str, names))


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
