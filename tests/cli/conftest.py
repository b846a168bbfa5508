import os

import pytest


@pytest.fixture
def pytester(pytester, monkeypatch):
    # Finding and loading the other packages' plugins is most of a short run's time.
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("PYTEST_ADDOPTS", f"{os.environ.get('PYTEST_ADDOPTS', '')} -p setshift")
    return pytester
