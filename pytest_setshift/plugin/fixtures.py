"""The plugin's own fixtures, and those that it makes from each experiment's declarations."""

from __future__ import annotations

from types import ModuleType
from typing import TYPE_CHECKING

import pytest

from pytest_setshift.experiments import EXPERIMENTS
from pytest_setshift.experiments.protocol import Fixture
from pytest_setshift.plugin.loading import plugin_of

if TYPE_CHECKING:
    from pytest_setshift.plugin.cases import Cases
    from pytest_setshift.plugin.setshift_fixture import Setshift

__all__ = ["_setshift_cases", "_setshift_no_agent", "setshift", "setshift_agent"]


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
    from pytest_setshift.plugin.setshift_fixture import Setshift

    return Setshift(plugin_of(request.config), request, _setshift_cases.model)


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
        plugin, case = plugin_of(request.config), _setshift_cases.by_kind[kind]
        plugin.set_up_other_fixtures(request)
        if fixture.per_path:
            return plugin.play_path(request, case.alone)
        return plugin.play_pooled(request, case)

    def reads(request: pytest.FixtureRequest, _setshift_cases: Cases) -> object:
        assert fixture.read
        case = _setshift_cases.by_kind[kind]
        return fixture.read(case.design, case.path, plugin_of(request.config).options.seed)

    function = reads if fixture.read else plays
    function.__doc__ = fixture.doc
    return pytest.fixture(function, name=fixture.name)
