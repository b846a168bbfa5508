"""The fixtures. Each hands over to the conductor, which is made when it is first needed."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from pytest_setshift.domain.model import Domain
    from pytest_setshift.experiments.scramble.dynamics import Dynamics
    from pytest_setshift.experiments.scramble.result import ScrambleResult
    from pytest_setshift.experiments.scramble.toolmap import ToolMap
    from pytest_setshift.experiments.shift.result import ShiftResult, ShiftTree
    from pytest_setshift.experiments.shift.schedule import Endpoint, Schedule
    from pytest_setshift.plugin.conductor import Conductor
    from pytest_setshift.plugin.driver import Setshift

__all__ = [
    "_scramble_case",
    "_setshift_model",
    "_setshift_no_agent",
    "_shift_case",
    "scramble_dynamics",
    "scramble_map",
    "scramble_result",
    "setshift",
    "setshift_agent",
    "shift_domain",
    "shift_endpoint",
    "shift_result",
    "shift_schedule",
    "shift_tree",
]

CASE_FIXTURES = frozenset({"_shift_case", "_scramble_case", "_setshift_model"})
"""Parametrized at collection, from the markers and options."""

_CONDUCTOR: pytest.StashKey[Conductor] = pytest.StashKey()


def conductor_of(config: pytest.Config) -> Conductor:
    if _CONDUCTOR not in config.stash:
        from pytest_setshift.plugin.conductor import Conductor

        config.stash[_CONDUCTOR] = Conductor.start(config)
    return config.stash[_CONDUCTOR]


def _not_parametrized() -> None:
    pytest.fail("name pytest-setshift's fixtures as arguments, not in getfixturevalue()", False)


_shift_case = pytest.fixture(_not_parametrized, name="_shift_case")
_scramble_case = pytest.fixture(_not_parametrized, name="_scramble_case")
_setshift_model = pytest.fixture(_not_parametrized, name="_setshift_model")


@pytest.fixture(scope="session")
def _setshift_no_agent() -> None:
    """Among a test's fixtures exactly when nothing overrides `setshift_agent`."""


@pytest.fixture(scope="session")
def setshift_agent(_setshift_no_agent: None) -> object:
    """Override this to return the agent under test. It is set up before any play."""
    return None


@pytest.fixture
def shift_domain(_shift_case: Any) -> Domain:
    """The test's Domain."""
    domain: Domain = _shift_case.design.setting.domain
    return domain


@pytest.fixture
def shift_schedule(_shift_case: Any) -> Schedule:
    """The test's Schedule."""
    schedule: Schedule = _shift_case.design.schedule
    return schedule


@pytest.fixture
def shift_endpoint(_shift_case: Any) -> Endpoint:
    """Each selected endpoint of the schedule."""
    endpoint: Endpoint = _shift_case.endpoint
    return endpoint


@pytest.fixture
def shift_result(
    request: pytest.FixtureRequest, _shift_case: Any, setshift_agent: object
) -> ShiftResult:
    """The metrics and records of each selected endpoint."""
    result: ShiftResult = conductor_of(request.config).play(request, _shift_case.alone)
    return result


@pytest.fixture
def shift_tree(
    request: pytest.FixtureRequest, _shift_case: Any, setshift_agent: object
) -> ShiftTree:
    """The results of the selected endpoints by path, and their metrics pooled."""
    return conductor_of(request.config).play_tree(request, _shift_case)


@pytest.fixture
def scramble_dynamics(_scramble_case: Any) -> Dynamics:
    """The Dynamics of each condition."""
    dynamics: Dynamics = _scramble_case.design.setting.dynamics
    return dynamics


@pytest.fixture
def scramble_map(request: pytest.FixtureRequest, _scramble_case: Any) -> ToolMap:
    """The ToolMap with which replicate 0 starts."""
    seed = conductor_of(request.config).options.seed
    tool_map: ToolMap = _scramble_case.design.setting.first_map(seed, 0)
    return tool_map


@pytest.fixture
def scramble_result(
    request: pytest.FixtureRequest, _scramble_case: Any, setshift_agent: object
) -> ScrambleResult:
    """The metrics and records of each condition."""
    result: ScrambleResult = conductor_of(request.config).play(request, _scramble_case)
    return result


@pytest.fixture
def setshift(
    request: pytest.FixtureRequest, _setshift_model: str | None, setshift_agent: object
) -> Setshift:
    """Plays settings from inside a test, with .shift(...) and .scramble(...)."""
    from pytest_setshift.plugin.driver import Setshift

    return Setshift(conductor_of(request.config), request, _setshift_model)
