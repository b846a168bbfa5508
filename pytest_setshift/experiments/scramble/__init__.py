"""Scrambled tools: the agent works out obfuscated tools while their names drift and calls fail."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from pytest_setshift.experiments.protocol import Experiment, Fixture

if TYPE_CHECKING:
    from pytest_setshift.experiments.design import Variant
    from pytest_setshift.experiments.marker import MarkerArguments
    from pytest_setshift.experiments.view import View


class Scramble(Experiment):
    """The `scramble` marker and its fixtures."""

    name = "scramble"
    arguments = ("world", "dynamics", "tasks", "functions")
    fixtures = (
        Fixture("scramble_result", "The metrics and records of each condition.", per_path=True),
        Fixture(
            "scramble_dynamics",
            "The Dynamics of each condition.",
            per_path=True,
            read=lambda design, path, seed: design.setting.dynamics,
        ),
        Fixture(
            "scramble_map",
            "The ToolMap with which replicate 0 starts.",
            per_path=False,
            read=lambda design, path, seed: design.setting.first_map(seed, 0),
        ),
    )

    def variants(self, arguments: MarkerArguments) -> Iterable[Variant]:
        from pytest_setshift.experiments.scramble.design import variants

        return variants(arguments)

    def view(self) -> View:
        from pytest_setshift.experiments.scramble.view import ScrambleView

        return ScrambleView()
