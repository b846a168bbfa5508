"""A real model on a server that speaks all three wire formats, as llama.cpp does.

A small model will not adapt, so these check the wiring and not the scores.
"""

import json
import os

import pytest

URL = os.environ.get("SETSHIFT_LIVE_URL")
MODEL = os.environ.get("SETSHIFT_LIVE_MODEL", "local")

pytestmark = [
    pytest.mark.live,
    pytest.mark.skipif(not URL, reason="set SETSHIFT_LIVE_URL to a model server's base URL"),
]

SHIFT = """
import pytest
from pytest_setshift import Schedule

@pytest.mark.shift(domain="scheduling", schedule=Schedule({paths}, turns=1))
def test_calls_tools(shift_tree):
    assert any(call.outcome in ("ok", "failed") for call in shift_tree.calls)
    for turn in shift_tree.turns:
        assert turn.usage.input_tokens > turn.usage.output_tokens > 0
    assert any(turn.usage.cached_tokens for turn in shift_tree.turns)
"""
SCRAMBLE = """
import pytest
from fake_model import fetch_code, find_box, open_box
from pytest_setshift import World

WORLD = World("boxes", functions=[find_box, open_box], tasks=[fetch_code], actions=6)

@pytest.mark.scramble(world=WORLD, dynamics="control")
def test_every_reply_is_a_call(scramble_result):
    assert any(call.tool for call in scramble_result.calls)
    for turn in scramble_result.turns:
        assert len(turn.calls) == turn.usage.requests
"""


@pytest.fixture
def run(pytester, monkeypatch):
    for variable in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY"):  # so that no real key is sent there
        monkeypatch.setenv(variable, os.environ.get("SETSHIFT_API_KEY", "none"))

    def run(provider, source, *options):
        pytester.makepyfile(source)
        result = pytester.runpytest(
            f"--setshift-model={provider}:{MODEL}",
            f"--setshift-base-url={URL}",
            "--setshift-replicates=1",
            "--setshift-concurrency=1",
            "--setshift-report=report.json",
            *(
                f"--setshift-option={each}"
                for each in ("temperature=0", "max_tokens=150", *options)
            ),
        )
        result.assert_outcomes(passed=1)
        assert json.loads((pytester.path / "report.json").read_bytes())["complete"]

    return run


@pytest.mark.parametrize("provider", ["chat", "openai", "anthropic"])
def test_a_forked_tree_with_tool_calls(run, provider):
    run(provider, SHIFT.format(paths=["AB", "AA"]), "tool_choice=required")


def test_a_scramble_task_in_the_json_protocol(run):
    run("chat", SCRAMBLE)
