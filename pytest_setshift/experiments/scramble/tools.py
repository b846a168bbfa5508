"""A world's functions as an agent meets them: behind identifiers, and in disguise.

A `ToolMap` says which identifier, such as fn_efc8, leads to which function, and a drift rotates
some of them. A disguise hides each function's parameter keys and output fields. It belongs to the
function and moves with it, which lets an agent recognise a function after a drift.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pytest_setshift.core.arguments import Arguments
from pytest_setshift.core.environment import Tool
from pytest_setshift.core.records import Outcome
from pytest_setshift.core.seeds import derive_seed, digest, seeded
from pytest_setshift.core.text import encodable
from pytest_setshift.experiments.scramble import texts
from pytest_setshift.experiments.scramble.dynamics import Dynamics, cycle_length
from pytest_setshift.experiments.scramble.world import ToolError, World, has_types


class ToolMap(Mapping[str, str]):
    """An immutable, seeded mapping from identifiers to function names."""

    def __init__(self, functions: Mapping[str, str], seed: object, drifts: int = 0) -> None:
        self._functions = dict(functions)
        self._identifiers = {function: name for name, function in functions.items()}
        self._seed = seed
        self._drifts = drifts

    def __getitem__(self, identifier: str) -> str:
        return self._functions[identifier]

    def __iter__(self) -> Iterator[str]:
        return iter(self._functions)

    def __len__(self) -> int:
        return len(self._functions)

    def __repr__(self) -> str:
        return f"ToolMap({self._functions})"

    def identifier(self, function: str) -> str:
        """The identifier that leads to a function."""
        return self._identifiers[function]

    def drift(self, share: float = 0.25) -> "ToolMap":
        """The next map, in which `share` of the identifiers have rotated in one cycle."""
        rng = seeded("drift", self._seed, self._drifts)
        cycle = rng.sample(list(self), cycle_length(share, len(self)))
        moved = {new: self[old] for old, new in zip(cycle, cycle[1:] + cycle[:1], strict=True)}
        return ToolMap(self._functions | moved, self._seed, self._drifts + 1)


def first_map(functions: Sequence[str], seed: object, *, scrambled: bool) -> ToolMap:
    if not scrambled:
        return ToolMap({function: function for function in functions}, seed)
    identifiers = tokens("fn", len(functions), seed)
    # Sorted, so that the order of the tools says nothing.
    return ToolMap(dict(sorted(zip(identifiers, functions, strict=True))), seed)


def tokens(prefix: str, count: int, seed: object) -> list[str]:
    """Distinct names without meaning, such as fn_efc8."""
    return [f"{prefix}_{n:04x}" for n in seeded(prefix, seed).sample(range(16**4), count)]


class _Disguise:
    """Keyed by function, so that keys and fields move with it when identifiers drift."""

    def __init__(self, world: World, seed: object, *, scrambled: bool) -> None:
        self._seed = seed
        self._scrambled = scrambled
        self.success, self.failure = tokens("st", 2, seed) if scrambled else ("ok", "error")
        functions = world._functions.values()
        unused = tokens("arg", sum(len(function.parameters) for function in functions), seed)
        self.keys = {
            function.name: {key: unused.pop() if scrambled else key for key in function.parameters}
            for function in functions
        }
        """By function, the shown key of each parameter."""

    def output(self, function: str, data: Any) -> Any:
        if not self._scrambled:
            return data
        if isinstance(data, list):
            return [self.output(function, item) for item in data]
        if isinstance(data, dict):
            fields = {f"out_{digest(self._seed, function, key)[:6]}": key for key in data}
            return {shown: self.output(function, data[fields[shown]]) for shown in sorted(fields)}
        return data


@dataclass(frozen=True)
class Execution:
    """A function that ran, without its disguise."""

    function: str
    keys: Mapping[str, str]
    """The shown key of each parameter."""
    output: Any
    succeeded: bool


@dataclass(frozen=True)
class CallResult:
    """What a call gave, as the agent sees it."""

    outcome: Outcome
    result: dict[str, Any]
    run: Execution | None = None


class ScrambledTools:
    """The functions of one episode, under identifiers that can drift."""

    def __init__(self, world: World, dynamics: Dynamics, seed: object) -> None:
        self._functions = world._functions
        self._dynamics = dynamics
        self._seed = seed
        self._disguise = _Disguise(world, seed, scrambled=dynamics.scrambled)
        self.map = first_map(list(self._functions), seed, scrambled=dynamics.scrambled)
        self.tools = [self._show(identifier) for identifier in self.map]
        self.drifts = 0
        self.valid_calls = 0

    def drift(self) -> None:
        self.map = self.map.drift(self._dynamics.drift)
        self.drifts += 1

    def keys(self, function: str) -> set[str]:
        return set(self._disguise.keys[function].values())

    def call(self, identifier: str, arguments: Arguments, state: Any) -> CallResult:
        function = self._functions[self.map[identifier]]
        keys = self._disguise.keys[function.name]
        expected = dict(sorted((keys[name], kind) for name, kind in function.parameters.items()))
        failure = {"status": self._disguise.failure}
        if error := mismatch(arguments, expected):
            return CallResult("invalid", failure | error)

        self.valid_calls += 1
        if derive_seed("timeout", self._seed, self.valid_calls) < self._dynamics.p_fail * 2**31:
            return CallResult("timeout", failure | {"message": texts.TIMED_OUT})
        try:
            output = function.run(state, {name: arguments.value[keys[name]] for name in keys}, keys)
        except Exception as error:  # whatever an agent sends, the episode goes on
            message = encodable(str(error)) if isinstance(error, ToolError) else texts.CRASHED
            run = Execution(function.name, keys, None, succeeded=False)
            return CallResult("failed", failure | {"message": message}, run)
        shown = self._disguise.output(function.name, output)
        run = Execution(function.name, keys, output, succeeded=True)
        return CallResult("ok", {"status": self._disguise.success, "output": shown}, run)

    def _show(self, identifier: str) -> Tool:
        if self._dynamics.scrambled:
            schema = {"type": "object", "properties": {}, "additionalProperties": True}
            return Tool(identifier, "", schema)
        function = self._functions[identifier]
        return Tool(identifier, function.description, function.schema())


def mismatch(arguments: Arguments, expected: Mapping[str, str]) -> dict[str, Any] | None:
    """The error to show, unless the arguments have exactly these keys and JSON types."""
    if arguments.problem:
        return {"message": arguments.problem}
    if has_types(arguments.value, expected):
        return None
    return {"message": texts.MISMATCH, "expected": dict(expected)}
