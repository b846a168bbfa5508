"""Both experiments, for whichever agents the command line names."""

import pytest


@pytest.mark.shift(domain="scheduling", schedule="short")
def test_follows(shift_result):
    assert shift_result.completion >= 0.9


@pytest.mark.scramble(dynamics=["drift", "all"])
def test_lets_go(scramble_result):
    assert scramble_result.completion >= 0.8
