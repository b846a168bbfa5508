"""The pytest plugin's entry. It loads the rest only once a run turns out to need it."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pytest

from pytest_setshift.plugin import flags, hookspecs
from pytest_setshift.plugin.fixtures import *  # noqa: F403
from pytest_setshift.plugin.fixtures import CASE_FIXTURES, conductor_of

if TYPE_CHECKING:
    from xdist.workermanage import WorkerController

_MARKERS = (
    "shift(domain='scheduling', schedule=, endpoints=, framing=, window=, policy=, replicates=, "
    "agent=, model=, options=): the setting of a set-shifting test.",
    "scramble(world='sysadmin', dynamics=, policy=, replicates=, agent=, model=, options=): "
    "the setting of a scrambled-tool test.",
    "setshift: given to every test that uses a pytest-setshift fixture.",
)


def pytest_addhooks(pluginmanager: pytest.PytestPluginManager) -> None:
    pluginmanager.add_hookspecs(hookspecs)


def pytest_addoption(parser: pytest.Parser) -> None:
    flags.declare(parser)


def pytest_configure(config: pytest.Config) -> None:
    for marker in _MARKERS:
        config.addinivalue_line("markers", marker)
    if flags.requested(config):
        conductor_of(config)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if not CASE_FIXTURES.isdisjoint(metafunc.fixturenames):
        conductor_of(metafunc.config).collection.parametrize(metafunc)


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: WorkerController) -> None:
    from pytest_setshift.plugin.workers import Controller

    Controller.of(node.config).brief(node)
