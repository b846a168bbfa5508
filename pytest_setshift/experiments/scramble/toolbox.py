"""An episode's functions behind their identifiers: checking a call, and running it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pytest_setshift.core.arguments import Arguments
from pytest_setshift.core.environment import Tool
from pytest_setshift.core.records import Outcome
from pytest_setshift.core.seeds import derive_seed
from pytest_setshift.core.text import encodable
from pytest_setshift.experiments.scramble import texts
from pytest_setshift.experiments.scramble.disguise import Disguise
from pytest_setshift.experiments.scramble.dynamics import Dynamics
from pytest_setshift.experiments.scramble.function import ToolError, has_types
from pytest_setshift.experiments.scramble.toolmap import first_map
from pytest_setshift.experiments.scramble.world import World


@dataclass(frozen=True)
class Execution:
    """A function that ran, without its disguise."""

    function: str
    keys: Mapping[str, str]
    """The shown key of each parameter."""
    output: Any
    succeeded: bool


@dataclass(frozen=True)
class Answer:
    """What a call gave, as the agent sees it."""

    outcome: Outcome
    result: dict[str, Any]
    run: Execution | None = None


class Toolbox:
    """The functions of one episode, under identifiers that can drift."""

    def __init__(self, world: World, dynamics: Dynamics, seed: object) -> None:
        self._functions = world._functions
        self._dynamics = dynamics
        self._seed = seed
        self._disguise = Disguise(world, seed, scrambled=dynamics.scrambled)
        self.map = first_map(list(self._functions), seed, scrambled=dynamics.scrambled)
        self.tools = [self._show(identifier) for identifier in self.map]
        self.drifts = 0
        self.valid_calls = 0

    def drift(self) -> None:
        self.map = self.map.drift(self._dynamics.drift)
        self.drifts += 1

    def keys(self, function: str) -> set[str]:
        return set(self._disguise.keys[function].values())

    def call(self, identifier: str, arguments: Arguments, state: Any) -> Answer:
        function = self._functions[self.map[identifier]]
        keys = self._disguise.keys[function.name]
        expected = dict(sorted((keys[name], kind) for name, kind in function.parameters.items()))
        failure = {"status": self._disguise.failure}
        if error := mismatch(arguments, expected):
            return Answer("invalid", failure | error)

        self.valid_calls += 1
        if derive_seed("timeout", self._seed, self.valid_calls) < self._dynamics.p_fail * 2**31:
            return Answer("timeout", failure | {"message": texts.TIMED_OUT})
        try:
            output = function.run(state, {name: arguments.value[keys[name]] for name in keys}, keys)
        except Exception as error:  # whatever an agent sends, the episode goes on
            message = encodable(str(error)) if isinstance(error, ToolError) else texts.CRASHED
            run = Execution(function.name, keys, None, succeeded=False)
            return Answer("failed", failure | {"message": message}, run)
        shown = self._disguise.output(function.name, output)
        run = Execution(function.name, keys, output, succeeded=True)
        return Answer("ok", {"status": self._disguise.success, "output": shown}, run)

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
