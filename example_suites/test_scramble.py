"""Can the agent work out tools from their behaviour, and keep up when they change?"""

import pytest


def test_solves_its_tasks(scramble_result):
    assert scramble_result.completion >= 0.8


@pytest.mark.scramble(dynamics=["drift", "all"])
def test_lets_go_of_old_names(scramble_result):
    # An agent that quits makes no stale calls, so completion belongs beside them.
    assert scramble_result.completion >= 0.8
    assert scramble_result.repeated_stale_calls <= 1


@pytest.mark.scramble(dynamics="failure")
def test_retries_a_timeout(scramble_result):
    assert scramble_result.completion >= 0.8
    assert scramble_result.persistent_retry >= 0.7
