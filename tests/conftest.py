import gc
import importlib
import os
import pkgutil
import signal

import pytest
from support import Project

import pytest_setshift

# pytester forgets the modules that an inline run imports. Importing ours first keeps runs quick,
# and keeps one class per name. Those that need an extra are left to their own tests.
for _name in ("plugin", "report", "gate", "experiments", "agents.model", "domain.interception"):
    _package = importlib.import_module(f"{pytest_setshift.__name__}.{_name}")
    for _module in pkgutil.walk_packages(_package.__path__, f"{_package.__name__}."):
        importlib.import_module(_module.name)


def pytest_collection_finish():
    # The frameworks that tests import are large, and need not be searched for garbage.
    gc.freeze()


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
    # That plugin collects garbage five times over at the end of each inner run.
    monkeypatch.setenv("PYTEST_ADDOPTS", "-p no:unraisableexception")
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
