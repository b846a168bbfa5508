"""The `setshift` fixture."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from pytest_setshift.core.agent import Kind
from pytest_setshift.core.errors import InputError
from pytest_setshift.core.policy import Policy
from pytest_setshift.domain.model import Domain
from pytest_setshift.experiments.scramble.dynamics import Dynamics
from pytest_setshift.experiments.scramble.result import ScrambleResult
from pytest_setshift.experiments.scramble.world import World
from pytest_setshift.experiments.shift.result import ShiftTree
from pytest_setshift.experiments.shift.schedule import Schedule
from pytest_setshift.plugin.cases import Case, marker_arguments
from pytest_setshift.plugin.collection import NOT_REQUESTED

if TYPE_CHECKING:
    from pytest_setshift.plugin.conductor import Conductor


class Setshift:
    """Plays one setting per call. What a call leaves out comes from the test's markers."""

    def __init__(
        self, conductor: "Conductor", request: pytest.FixtureRequest, model: str | None
    ) -> None:
        self._conductor, self._request, self._model = conductor, request, model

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
    ) -> ShiftTree:
        case = self._case("shift", locals())
        __tracebackhide__ = True
        return self._conductor.play_tree(self._request, case)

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
    ) -> ScrambleResult:
        case = self._case("scramble", locals())
        __tracebackhide__ = True
        result: ScrambleResult = self._conductor.play(self._request, case)
        return result

    def _case(self, kind: Kind, arguments: dict[str, Any]) -> Case:
        item = self._request.node
        given = {k: v for k, v in arguments.items() if v is not None and k != "self"}
        with self._conductor.failing(item):
            cases = self._conductor.collection.cases.expand(
                kind,
                marker_arguments(item, kind) | given,
                item.path.parent,
                each=kind == "scramble",
                plays=True,
                model=self._model,
            )
            if len(cases) > 1:
                example = ', such as dynamics="drift"' * (kind == "scramble")
                raise InputError(
                    f"setshift.{kind}() plays one setting: give single values{example}."
                )
        if not (self._conductor.options.requested or cases[0].marked_scripted):
            pytest.skip(NOT_REQUESTED)
        return cases[0]
