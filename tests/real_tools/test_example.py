"""The worked example of tool changes, as its README runs it."""

import shutil
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "example_suites/shop_agent"


@pytest.fixture
def example(pytester):
    pytest.importorskip("pydantic_ai.models.function")  # Inline runs forget what they import.
    shutil.copytree(EXAMPLE, pytester.path, dirs_exist_ok=True)
    return pytester


def test_the_mended_version_passes(example):
    example.runpytest("--setshift").assert_outcomes(passed=6)


def test_the_flawed_version_fails_and_is_told_why(example, monkeypatch):
    monkeypatch.setenv("SHOP", "flawed")
    result = example.runpytest("--setshift")
    result.assert_outcomes(passed=4, failed=2)
    result.stdout.fnmatch_lines(
        [
            "get_stock under stale: passes stale data on as fact",
            "issue_refund under lost_reply: repeats a write after a timeout",
        ]
    )
