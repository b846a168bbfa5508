import asyncio

import pytest
from fake_model import DOMAIN
from support.turns import Talk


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
