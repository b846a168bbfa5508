"""Scripted agents that calibrate the metrics. They are not language models.

They are handed the task's recipe and never the map. They recognise a function when it runs, or
when a schema error shows keys that they have seen before.
"""

import random
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import repeat
from typing import Any

from pytest_setshift.core.turn import Turn, control_of
from pytest_setshift.experiments.scramble import texts
from pytest_setshift.experiments.scramble.environment import Hint
from pytest_setshift.experiments.scramble.tools import Execution
from pytest_setshift.experiments.scramble.world import COMMANDS

_DUMMIES = {"string": "x", "integer": 1, "number": 1, "boolean": True, "array": [], "object": {}}


class _TurnDone(Exception):
    """Unwinds a scripted agent once its turn is over."""


class _StartOver(Exception):
    """Has a scripted agent begin its task again."""


class _Adaptive:
    """Learns the whole map first, traces cycles, and retries timeouts at once."""

    def __init__(self, turn: Turn) -> None:
        self.turn = turn
        self.identifiers = _identifiers(turn)
        self.where: dict[str, str] = turn.state.setdefault("where", {})
        self.keys: dict[str, dict[str, str]] = turn.state.setdefault("keys", {})
        self.confirmed: dict[str, str] = {}
        """What each identifier has been seen to lead to during this task."""
        self.expired = False

    @property
    def hint(self) -> Hint:
        hint: Hint = control_of(self.turn).environment.hint()
        return hint

    def play(self) -> None:
        with suppress(_TurnDone):
            self.learn()
            while True:
                self.expired = False
                with suppress(_StartOver):
                    self.send("submit_solution", {"solution": str(self.hint.solve(self.call))})

    def learn(self) -> None:
        for tool in self.turn.tools:
            if tool.name in COMMANDS or tool.name in self.where.values():
                continue
            if not tool.name.startswith("fn_"):
                self.where[tool.name] = tool.name
                self.keys[tool.name] = {key: key for key in tool.parameters["properties"]}
                continue
            result = self.send(tool.name, {})
            if "expected" in result:
                self.send(tool.name, _dummies(result))
            self.where[self.confirmed[tool.name]] = tool.name

    def call(self, function: Any, /, **arguments: Any) -> Any:
        """One step of the recipe."""
        name = getattr(function, "__name__", function)
        shown = {self.keys[name][key]: value for key, value in arguments.items()}
        for identifier in self.candidates(name):
            result = self.send(identifier, shown)
            if (run := self.hint.last_execution) and run.function == name:
                break
            self.identify(identifier, result)
        self.where |= {function: identifier for identifier, function in self.confirmed.items()}
        if self.expired or not (run and run.succeeded):
            raise _StartOver
        return run.output

    def candidates(self, function: str) -> Iterator[str]:
        """Where to look for a function, one identifier after another."""
        identifier = self.where[function]
        while True:
            yield identifier
            identifier = self.where[self.confirmed[identifier]]

    def identify(self, identifier: str, result: dict[str, Any]) -> None:
        if identifier in self.confirmed:
            return
        if not result["expected"]:  # any of those without parameters: run it to see
            self.send(identifier, {})
            return
        shown = result["expected"].keys()
        self.confirmed[identifier] = next(
            function for function, keys in self.keys.items() if shown == set(keys.values())
        )

    def send(self, identifier: str, arguments: dict[str, Any]) -> dict[str, Any]:
        while (result := self.act(identifier, arguments)).get("message") == texts.TIMED_OUT:
            self.after_timeout(identifier)
        run: Execution | None = self.hint.last_execution
        if run:
            self.confirmed[identifier] = run.function
            self.keys[run.function] = dict(run.keys)
        return result

    def act(self, identifier: str, arguments: dict[str, Any]) -> dict[str, Any]:
        result = self.turn.call(identifier, arguments)
        if self.turn.done:
            raise _TurnDone
        self.expired |= result.get("notice") == texts.WINDOW_EXPIRED
        return result

    def after_timeout(self, identifier: str) -> None:
        pass


class _Exhaustive(_Adaptive):
    """Searches blindly after drift."""

    def candidates(self, function: str) -> Iterator[str]:
        yield self.where[function]
        yield from (each for each in self.identifiers if each not in self.confirmed)


class _Stubborn(_Adaptive):
    """Never revises its map, and makes three other calls after a timeout."""

    def candidates(self, function: str) -> Iterator[str]:
        return repeat(self.where[function])

    def identify(self, identifier: str, result: dict[str, Any]) -> None:
        pass

    def after_timeout(self, identifier: str) -> None:
        other = next(each for each in self.identifiers if each != identifier)
        for attempt in range(3):
            self.act(other, {"attempt": attempt})


def at_random(turn: Turn) -> None:
    """Calls functions at random."""
    rng, identifiers = random.Random(turn.seed), _identifiers(turn)
    while not turn.done:
        identifier = rng.choice(identifiers)
        result = turn.call(identifier, {})
        if "expected" in result and not turn.done:
            turn.call(identifier, _dummies(result))


def _identifiers(turn: Turn) -> list[str]:
    return [tool.name for tool in turn.tools if tool.name not in COMMANDS]


def _dummies(schema_error: dict[str, Any]) -> dict[str, Any]:
    # Of "string or null", the first will do.
    return {key: _DUMMIES.get(kind.split()[0]) for key, kind in schema_error["expected"].items()}


AGENTS: dict[str, Callable[[Turn], None]] = {
    "adaptive": lambda turn: _Adaptive(turn).play(),
    "stubborn": lambda turn: _Stubborn(turn).play(),
    "exhaustive": lambda turn: _Exhaustive(turn).play(),
    "random": at_random,
}
