"""Six turns, which leave time for enough replicates to tell agents apart."""

import pytest

from pytest_setshift import Schedule


@pytest.mark.shift(domain="scheduling", schedule=Schedule(["AB", "ABC"], turns=2))
def test_follows(shift_result):
    assert shift_result.completion >= 0.9
