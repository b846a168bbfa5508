"""The plugin's own fixtures, and those that it makes from each experiment's declarations.

pytest loads this file in every run, so the work itself is left to the `SetshiftPlugin`.
"""

from __future__ import annotations

from types import ModuleType
from typing import TYPE_CHECKING, Any, Literal, cast

import pytest

from pytest_setshift.experiments import EXPERIMENTS
from pytest_setshift.experiments.protocol import Fixture

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from pathlib import Path

    from pytest_setshift.core.policy import Policy
    from pytest_setshift.domain.model import Domain
    from pytest_setshift.experiments.change.change import Change
    from pytest_setshift.experiments.change.result import ChangeTree
    from pytest_setshift.experiments.scramble.dynamics import Dynamics
    from pytest_setshift.experiments.scramble.result import ScrambleResult
    from pytest_setshift.experiments.scramble.world import World
    from pytest_setshift.experiments.shift.result import ShiftTree
    from pytest_setshift.experiments.shift.schedule import Schedule
    from pytest_setshift.plugin.collection import Cases
    from pytest_setshift.plugin.session import SetshiftPlugin

__all__ = ["_setshift_cases", "_setshift_no_agent", "setshift", "setshift_agent"]

PLUGIN: pytest.StashKey[SetshiftPlugin] = pytest.StashKey()
"""It is there by the time that a test with one of our fixtures has been collected."""


@pytest.fixture
def _setshift_cases() -> None:
    """Collection puts a test's cases in its place, unless the test asks for it too late."""
    message = "name pytest-setshift's fixtures as arguments, not in getfixturevalue()"
    pytest.fail(message, pytrace=False)


@pytest.fixture(scope="session")
def _setshift_no_agent() -> None:
    """Among a test's fixtures exactly when nothing overrides `setshift_agent`."""


@pytest.fixture(scope="session")
def setshift_agent(_setshift_no_agent: None) -> object:
    """Override this to return the agent under test. It is set up before any play."""
    return None


@pytest.fixture
def setshift(
    request: pytest.FixtureRequest, _setshift_cases: Cases, setshift_agent: object
) -> Setshift:
    """Plays settings from inside a test, with a method for each experiment."""
    return Setshift(request, _setshift_cases.model)


def fixtures_of_experiments() -> ModuleType:
    """A module to register, in which pytest finds them."""
    module = ModuleType("pytest_setshift.fixtures")
    for experiment in EXPERIMENTS:
        for fixture in experiment.fixtures:
            setattr(module, fixture.name, _make_fixture(experiment.name, fixture))
    return module


def _make_fixture(kind: str, fixture: Fixture) -> object:
    def plays(
        request: pytest.FixtureRequest, _setshift_cases: Cases, setshift_agent: object
    ) -> object:
        __tracebackhide__ = True
        plugin, case = request.config.stash[PLUGIN], _setshift_cases.by_kind[kind]
        plugin.set_up_other_fixtures(request)
        if fixture.per_path:
            return plugin.play_path(request, case.alone)
        return plugin.play_pooled(request, case)

    def reads(request: pytest.FixtureRequest, _setshift_cases: Cases) -> object:
        assert fixture.read
        case = _setshift_cases.by_kind[kind]
        return fixture.read(case.design, case.path, request.config.stash[PLUGIN].options.seed)

    function = reads if fixture.read else plays
    function.__doc__ = fixture.doc
    return pytest.fixture(function, name=fixture.name)


class Setshift:
    """Plays one setting per call. What a call leaves out comes from the test's markers.

    Each call plays anew, since the test may have changed its agent. Calls and markers that give the
    same `share` name are played once between them.
    """

    def __init__(self, request: pytest.FixtureRequest, model: str | None) -> None:
        self._request = request
        self._model = model
        self._calls = 0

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
        share: str | None = None,
    ) -> ShiftTree:
        __tracebackhide__ = True
        return cast("ShiftTree", self._play("shift", locals(), per_path=False))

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
        share: str | None = None,
    ) -> ScrambleResult:
        __tracebackhide__ = True
        return cast(
            "ScrambleResult",
            self._play("scramble", locals(), per_path=True, example='dynamics="drift"'),
        )

    def change(
        self,
        domain: str | Path | Domain | None = None,
        *,
        tool: str | None = None,
        changes: str | Change | Sequence[str | Change] | None = None,
        turns: tuple[int, int] | None = None,
        judge: str | Callable[[Any], bool | str] | Literal[False] | None = None,
        policy: str | Policy | None = None,
        replicates: int | None = None,
        agent: object = None,
        model: str | None = None,
        options: dict[str, Any] | None = None,
        gate: Sequence[str] | None = None,
        share: str | None = None,
        warm_up: int | None = None,
    ) -> ChangeTree:
        __tracebackhide__ = True
        return cast(
            "ChangeTree", self._play("change", locals(), per_path=False, example='tool="NAME"')
        )

    def _play(
        self, kind: str, arguments: dict[str, Any], *, per_path: bool, example: str = ""
    ) -> object:
        """`arguments` are the calling method's local variables."""
        __tracebackhide__ = True
        plugin = self._request.config.stash[PLUGIN]
        given = {
            name: value
            for name, value in arguments.items()
            if value is not None and name not in ("self", "__tracebackhide__")
        }
        self._calls += 1
        case = plugin.case_of_call(
            self._request.node, kind, given, per_path=per_path, model=self._model, example=example
        )
        play = plugin.play_path if per_path else plugin.play_pooled
        return play(self._request, case.as_call(self._calls))
