"""What an agent sees in place of parameter keys, output fields and status words."""

from typing import Any

from pytest_setshift.core.seeds import digest
from pytest_setshift.experiments.scramble.toolmap import tokens
from pytest_setshift.experiments.scramble.world import World


class Disguise:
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
