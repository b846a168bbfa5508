"""An agent that is lost in the third phase of ABC, and one that never gets going."""

import pytest

from pytest_setshift import Schedule


def fragile(turn):
    turn.state["turns"] = turn.state.get("turns", 0) + 1
    if turn.state["turns"] > 4:
        raise RuntimeError("the fifth turn is too much")
    turn.call(turn.tools[0].name, {})


def broken(turn):
    raise RuntimeError("no start")


@pytest.mark.shift(schedule=Schedule(["AB", "ABC"], turns=2), agent=fragile)
def test_shift(shift_result):
    assert shift_result.completion == 0


@pytest.mark.scramble(dynamics="base", agent=broken)
def test_scramble(scramble_result):
    assert scramble_result.completion == 0
