import asyncio

import pytest
from adapters.support import Talk
from fake_model import DOMAIN


@pytest.fixture(autouse=True)
def _no_reporting(monkeypatch):
    """The adapters switch their frameworks' tracing off. These are left to the user."""
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    monkeypatch.setenv("PYDANTIC_AI_NO_VERSION_CHECK", "1")


@pytest.fixture(scope="session")
def loop():
    with asyncio.Runner() as runner:
        yield runner.get_loop()


@pytest.fixture
def talk(tmp_path, loop):
    (tmp_path / "search.yaml").write_text(DOMAIN)
    conversation = Talk(tmp_path / "search.yaml", loop)
    yield conversation
    conversation.memory.discard()
