"""The design of "Set-shifting Behavioral Test for Harnessed Agents", at its sizes and settings.

These tests measure and set no thresholds. Read the results in the report. The sampling settings
are in conftest.py.
"""

import pytest

REPLICATES = 16

pytestmark = pytest.mark.shift(replicates=REPLICATES)


@pytest.mark.shift(domain="scheduling", schedule="paper", policy=[None, "adaptive", "polymath"])
def test_tree(shift_result):
    assert shift_result.phi.n == len(shift_result.replicates)


@pytest.mark.shift(
    domain=["devops", "multicloud"], schedule="tour", framing=["competing", "complementary"]
)
def test_framing(shift_result):
    assert shift_result.phi.n == len(shift_result.replicates)
