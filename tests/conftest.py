import gc
import os
import signal
import sys
import sysconfig

import _pytest.pytester
import pytest
from support import INNER_RUN, Project

import pytest_setshift

INSTALLED = (
    *(sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")),
    *pytest_setshift.__path__,
)


class _ProjectModules(_pytest.pytester.SysModulesSnapshot):
    """Makes pytester forget a test's own modules after a run, but not the installed packages.

    Importing those again is slow. It also gives their classes twins, which pydantic refuses.
    """

    def __init__(self, preserve=None):
        known = set(sys.modules)
        super().__init__(lambda name: name not in known and _is_installed(name))


def _is_installed(name):
    package = sys.modules.get(name.partition(".")[0])
    spec = getattr(package, "__spec__", None)
    places = [spec.origin, *(spec.submodule_search_locations or ())] if spec else []
    return any(place.startswith((*INSTALLED, "built-in", "frozen")) for place in places if place)


_pytest.pytester.SysModulesSnapshot = _ProjectModules


def pytest_collection_finish():
    # The frameworks that tests import are large, and need not be searched for garbage.
    # Nor need the search come after every 700 objects, as it does by default.
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(autouse=True)
def _no_keys(monkeypatch):
    """No test may find a real key, or options meant for the outer run."""
    for name in list(os.environ):
        if name.endswith("_API_KEY"):
            monkeypatch.delenv(name)
    monkeypatch.delenv("PYTEST_ADDOPTS", raising=False)


@pytest.fixture(autouse=True)
def _no_reporting(monkeypatch):
    """The adapters switch their frameworks' tracing off. These are left to the user."""
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    monkeypatch.setenv("PYDANTIC_AI_NO_VERSION_CHECK", "1")


@pytest.fixture
def pytester(pytester, monkeypatch):
    for name, value in INNER_RUN.items():
        monkeypatch.setenv(name, value)
    return pytester


@pytest.fixture
def project(pytester, monkeypatch):
    return Project(pytester, monkeypatch)


@pytest.fixture
def interruptible():
    """A test run that was started in the background would pass on that it ignores Ctrl-C."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)
