"""The design of "ScrambleToolBench": 20 episodes in each condition, and the memory baseline.

These tests measure and set no thresholds. Read the results in the report.
"""

import pytest

pytestmark = pytest.mark.scramble(replicates=20)


def test_conditions(scramble_result):
    assert scramble_result.completion.n == len(scramble_result.replicates)


@pytest.mark.scramble(
    dynamics=["base", "failure", "drift", "window", "all"], options={"memory": True}
)
def test_with_memory(scramble_result):
    assert scramble_result.completion.n == len(scramble_result.replicates)
