"""Settings in which even a perfect agent makes calls that fail."""

import pytest

from pytest_setshift import Schedule


@pytest.mark.shift(domain="scheduling", schedule=Schedule(["A.0.A"], turns=2))
def test_waits(shift_result):
    assert shift_result.completion == 1


@pytest.mark.scramble(dynamics="drift")
def test_lets_go(scramble_result):
    assert scramble_result.completion == 1
