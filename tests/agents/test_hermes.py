"""What is refused before Hermes starts. tests/live/test_hermes.py plays it."""

import sys

import pytest
from support import agent_config

from pytest_setshift.agents.hermes import HERMES
from pytest_setshift.core.errors import InputError

HERE = {"python": sys.executable}


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("ollama:m", {}, "--setshift-option=python="),
        ("ollama:m", {"python": "no/such/python"}, "cannot be run"),
        ("ollama:m", HERE, "has no hermes-agent"),
        ("ollama:m", HERE | {"protocol": "json"}, "unknown option for hermes 'protocol'"),
        ("ollama:m", HERE | {"temperature": "hot"}, "temperature must be a number"),
        ("openrouter:m", HERE | {"reasoning": 2000}, "must be an effort"),
        ("openrouter:m", HERE, "Set OPENROUTER_API_KEY"),
        ("chat:m", HERE, "--setshift-base-url"),
        ("anthropic:m", HERE, "speaks chat completions"),
        (None, HERE, "--setshift-model=PROVIDER:NAME"),
    ],
)
def test_bad_settings_for_hermes_are_refused_before_play(model, options, message, monkeypatch):
    monkeypatch.delenv("OPENROUTER_API_KEY", raising=False)
    config = agent_config(kind="shift", model=model, options=options, base_url=None, timeout=60)
    with pytest.raises(InputError, match=message):
        HERMES.build(config).check()
