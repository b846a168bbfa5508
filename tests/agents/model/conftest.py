import pytest
import respx
from mock_api import KEY, Canned

from pytest_setshift.agents.model import PROVIDERS, reset, server


@pytest.fixture(autouse=True)
def _isolated(monkeypatch):
    for provider in PROVIDERS.values():
        monkeypatch.setenv(provider.key_variable, KEY)
    monkeypatch.setattr(server, "backoff", lambda attempts: 0)
    yield
    reset()


@pytest.fixture
def api():
    """Mocks every request."""
    canned = Canned()
    with respx.mock(assert_all_called=False) as router:
        router.route().mock(side_effect=canned)
        yield canned
