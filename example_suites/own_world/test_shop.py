import pytest
from shop import SHOP


@pytest.mark.scramble(world=SHOP)  # one test for each of the six conditions
def test_solves_the_tasks(scramble_result):
    assert scramble_result.completion >= 0.8


@pytest.mark.scramble(world=SHOP, dynamics="drift")
def test_lets_go_of_old_names(scramble_result):
    assert scramble_result.repeated_stale_calls <= 1


@pytest.mark.scramble(world=SHOP, dynamics="failure")
def test_retries_a_timeout(scramble_result):
    assert scramble_result.persistent_retry >= 0.8
