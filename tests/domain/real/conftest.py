import pytest

from pytest_setshift.core import secrets
from pytest_setshift.domain.real import open_source


@pytest.fixture
def read(monkeypatch):
    """Gives a source's tools by name, and closes the source after the test."""
    monkeypatch.setattr(secrets, "_known", ())
    sources = []

    def read(source, context=None):
        sources.append(open_source(source, context))
        return {tool.name: tool for tool in sources[-1].tools()}

    yield read
    for source in sources:
        source.close()
