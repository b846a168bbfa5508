"""The pytest plugin's entry, which declares its options, markers, fixtures and hooks.

pytest loads this file in every run, with `flags.py`, `fixtures.py`, `hookspecs.py` and `xdist.py`.
The rest is imported only once an option or a fixture is used, starting from `session.py`.
"""

from __future__ import annotations

import atexit
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import pytest

from pytest_setshift.experiments import EXPERIMENTS
from pytest_setshift.experiments.protocol import SHARED_ARGUMENTS
from pytest_setshift.plugin import flags, hookspecs
from pytest_setshift.plugin.fixtures import *  # noqa: F403
from pytest_setshift.plugin.fixtures import PLUGIN, fixtures_of_experiments
from pytest_setshift.plugin.xdist import FROM_CONTROLLER, Controller

if TYPE_CHECKING:
    from xdist.workermanage import WorkerController

    from pytest_setshift.plugin.session import SetshiftPlugin


def pytest_addhooks(pluginmanager: pytest.PytestPluginManager) -> None:
    pluginmanager.add_hookspecs(hookspecs)


def pytest_addoption(parser: pytest.Parser) -> None:
    flags.declare(parser)


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> None:
    """Give a remote worker the controller's names for tests, agents and fixtures.

    Without an ini file, its root is the folder above its copy of the project.
    """
    project = getattr(config, "workerinput", {}).get(FROM_CONTROLLER, {}).get("project")
    if not project or config.inipath or config.rootpath.name == project:
        return
    if (config.rootpath / project).is_dir():
        # pytest has no public way to move the root once it has read the command line.
        config._rootpath = config.rootpath / project


def pytest_configure(config: pytest.Config) -> None:
    for experiment in EXPERIMENTS:
        name = experiment.name
        arguments = ", ".join(f"{each}=" for each in (*experiment.arguments, *SHARED_ARGUMENTS))
        config.addinivalue_line("markers", f"{name}({arguments}): the setting of a {name} test.")
    config.addinivalue_line(
        "markers", "setshift: given to every test that uses a pytest-setshift fixture."
    )
    config.pluginmanager.register(fixtures_of_experiments(), "setshift-fixtures")
    if flags.is_requested(config):
        _plugin_of(config)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if flags.CASES in metafunc.fixturenames:
        _plugin_of(metafunc.config).collection.parametrize(metafunc)


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: WorkerController) -> None:
    config = node.config
    Controller.of(config, lambda: _plugin_of(config)).configure(node)


def _plugin_of(config: pytest.Config) -> SetshiftPlugin:
    """The plugin's stateful part. It is made when first needed, so other runs never import it."""
    if PLUGIN not in config.stash:
        with _without_garbage_collection():
            from pytest_setshift.plugin.session import SetshiftPlugin

        config.stash[PLUGIN] = SetshiftPlugin.start(config)
    return config.stash[PLUGIN]


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Keep the collector away from the modules that are imported here, which are never garbage.

    Searching them again and again would take a fifth of a short run. They are handed back at exit,
    so that whatever else was alive by now is still finalized.
    """
    if "pytest_setshift.plugin.session" in sys.modules or not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
        atexit.register(gc.unfreeze)
