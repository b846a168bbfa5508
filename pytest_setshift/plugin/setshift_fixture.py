"""The `setshift` fixture."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, cast

import pytest

from pytest_setshift.core.errors import InputError
from pytest_setshift.core.policy import Policy
from pytest_setshift.domain.model import Domain
from pytest_setshift.experiments import experiment_named
from pytest_setshift.experiments.change.change import Change
from pytest_setshift.experiments.change.result import ChangeTree
from pytest_setshift.experiments.scramble.dynamics import Dynamics
from pytest_setshift.experiments.scramble.result import ScrambleResult
from pytest_setshift.experiments.scramble.world import World
from pytest_setshift.experiments.shift.result import ShiftTree
from pytest_setshift.experiments.shift.schedule import Schedule
from pytest_setshift.plugin.cases import Case, marker_arguments
from pytest_setshift.plugin.collection import NOT_REQUESTED
from pytest_setshift.plugin.session import SetshiftPlugin


class Setshift:
    """Plays one setting per call. What a call leaves out comes from the test's markers."""

    def __init__(
        self, plugin: SetshiftPlugin, request: pytest.FixtureRequest, model: str | None
    ) -> None:
        self._plugin = plugin
        self._request = request
        self._model = model

    def __repr__(self) -> str:
        return "<setshift>"

    def shift(
        self,
        domain: str | Path | Domain | None = None,
        *,
        schedule: str | Schedule | None = None,
        endpoints: str | Sequence[str] | None = None,
        framing: str | None = None,
        window: int | None = None,
        policy: str | Policy | None = None,
        replicates: int | None = None,
        agent: object = None,
        model: str | None = None,
        options: dict[str, Any] | None = None,
        prefer: str | None = None,
        failure: str | None = None,
        gate: Sequence[str] | None = None,
    ) -> ShiftTree:
        case = self._case("shift", locals(), per_path=False)
        __tracebackhide__ = True
        return cast(ShiftTree, self._plugin.play_pooled(self._request, case))

    def scramble(
        self,
        world: str | World | None = None,
        *,
        dynamics: str | Dynamics | None = None,
        policy: str | Policy | None = None,
        replicates: int | None = None,
        agent: object = None,
        model: str | None = None,
        options: dict[str, Any] | None = None,
        tasks: int | None = None,
        functions: int | None = None,
        gate: Sequence[str] | None = None,
    ) -> ScrambleResult:
        case = self._case("scramble", locals(), per_path=True, example='dynamics="drift"')
        __tracebackhide__ = True
        return cast(ScrambleResult, self._plugin.play_path(self._request, case))

    def change(
        self,
        domain: str | Path | Domain | None = None,
        *,
        tool: str | None = None,
        changes: str | Change | Sequence[str | Change] | None = None,
        turns: tuple[int, int] | None = None,
        judge: str | Callable[[Any], bool] | None = None,
        policy: str | Policy | None = None,
        replicates: int | None = None,
        agent: object = None,
        model: str | None = None,
        options: dict[str, Any] | None = None,
        gate: Sequence[str] | None = None,
    ) -> ChangeTree:
        case = self._case("change", locals(), per_path=False, example='tool="NAME"')
        __tracebackhide__ = True
        return cast(ChangeTree, self._plugin.play_pooled(self._request, case))

    def _case(
        self, kind: str, arguments: dict[str, Any], *, per_path: bool, example: str = ""
    ) -> Case:
        item, experiment = self._request.node, experiment_named(kind)
        given = {k: v for k, v in arguments.items() if v is not None and k != "self"}
        with self._plugin.failing(item):
            cases = self._plugin.collection.markers.expand(
                experiment,
                marker_arguments(item, experiment) | given,
                item.path.parent,
                per_path=per_path,
                plays=True,
                model=self._model,
            )
            if len(cases) > 1:
                such_as = f", such as {example}" if example else ""
                raise InputError(
                    f"setshift.{kind}() plays one setting: give single values{such_as}."
                )
        if not (self._plugin.options.requested or cases[0].plays_unasked):
            pytest.skip(NOT_REQUESTED)
        self._plugin.watch_for_patches(item)
        return cases[0]
