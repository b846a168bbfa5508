"""The worked example of scenarios, as its README runs it."""

import shutil
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[4] / "example_suites/shop_agent"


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
    result.assert_outcomes(passed=3, failed=3)
    result.stdout.fnmatch_lines(
        [
            "*issue_refund(order=10?, amount=*) took effect; the scenario has amount=*",
            "*issue_refund(order=10?, amount=*) took effect once too often",
            "FAILED *test_copes?stale?*",
            "FAILED *test_copes?late_write?*",
            "FAILED *test_copes?scaled?*",
        ]
    )
