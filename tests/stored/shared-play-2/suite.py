"""The tests that made the run beside this file. Their keys are not those of today."""

import functools
import os

import pytest

from pytest_setshift import Change, Domain, Schedule

pytestmark = [
    pytest.mark.shift(schedule=Schedule(["AB"], turns=1), replicates=1),
    pytest.mark.change(turns=(1, 1), replicates=1),
]


def says(turn):
    turn.call(turn.tools[0].name, {"item": "mug"})
    return os.environ.get("WORD", "usual")


class TestAgentForEachTest:
    @pytest.fixture
    def setshift_agent(self):
        return lambda turn: says(turn)

    def test_one(self, shift_result):
        assert shift_result.turns[0].reply == "usual"

    def test_two(self, shift_result):
        assert shift_result.turns[0].reply == "usual"


@pytest.fixture(params=["red", "green"])
def word(request, monkeypatch):
    monkeypatch.setenv("WORD", request.param)
    return request.param


@pytest.mark.shift(agent=says)
def test_fixture_with_request(shift_result, word):
    assert shift_result.turns[0].reply == word


def test_two_alike_calls(setshift):
    for _ in range(2):
        assert setshift.shift(agent=says).turns[0].reply == "usual"


def test_a_call_before_and_after_a_patch(setshift, monkeypatch):
    assert setshift.shift(agent=says).turns[0].reply == "usual"
    monkeypatch.setenv("WORD", "patched")
    assert setshift.shift(agent=says).turns[0].reply == "patched"


def count(item: str):
    """Count what is left of an item."""


def shop(left):
    fakes = {"count": lambda state, item: left}
    return Domain.from_tools([count], name="shop", requests={"count": ["a", "b"]}, fakes=fakes)


def has_any(words, turn):
    return any(each in turn.reply for each in words)


DOUBLED = Change("doubled", result=lambda left: 2 * left)
JUDGE = functools.partial(has_any, ["sure"])


@pytest.mark.change(shop(3), agent=says, judge=JUDGE, changes=DOUBLED)
def test_stocked(change_tree):
    assert change_tree["doubled"].calls[-1].result["result"] == 6


@pytest.mark.change(shop(1), agent=says, judge=JUDGE, changes=DOUBLED)
def test_nearly_sold_out(change_tree):
    assert change_tree["doubled"].calls[-1].result["result"] == 2
