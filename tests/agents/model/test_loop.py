"""The loop against the loopback model, in every wire format and both protocols."""

import itertools

import pytest
from fake_model import Call, FakeModel, solver
from mock_api import QUERY, WIRES, Player

from pytest_setshift.core.errors import TurnOver
from pytest_setshift.engine.budget import Limits
from pytest_setshift.experiments.scramble.dynamics import CONDITIONS

pytestmark = pytest.mark.parametrize("provider", WIRES)
both_protocols = pytest.mark.parametrize("protocol", ["native", "json"])


@both_protocols
def test_the_loop_follows_a_shift(provider, protocol):
    with FakeModel() as model:
        player = Player(provider, url=model.url, protocol=protocol)
        turns = [player.turn()]
        player.environment.enter("C-2")
        turns += [player.turn(), player.turn()]
    routes = [[call.group for call in turn.calls] for turn in turns]
    assert routes == [["north"], ["north", "south", "east"], ["east"]]
    assert [(turn.reply, turn.completed) for turn in turns] == [("Done.", True)] * 3
    assert [turn.usage.requests for turn in turns] == [2, 4, 2]
    assert player.account.usage.input_tokens == sum(len(r.raw) // 4 for r in model.requests)
    assert player.account.usage.output_tokens == 80
    assert player.control.read == {"model", "system"}
    assert player.environment.system in model.requests[0].system


@both_protocols
def test_the_loop_solves_scramble_tasks(provider, protocol):
    with FakeModel(solver) as model:
        for condition in CONDITIONS:
            player = Player(provider, url=model.url, protocol=protocol, condition=condition)
            first = player.turn()
            player.environment.enter("task2")
            second = player.turn()
            assert (first.completed, second.ending) == (True, "completed")
            # Nothing is asked once a task is solved, and its last result comes with the next.
            assert first.usage.requests == len(first.calls)
            assert "Correct" in model.requests[-1].turns[0].calls[-1].result


@both_protocols
def test_each_request_extends_the_one_before(provider, protocol):
    with FakeModel() as model:
        player = Player(provider, url=model.url, protocol=protocol)
        for step in ("A-1", "B-1", "C-1"):
            player.environment.enter(step)
            player.turn()
    assert len(model.requests) == 2 + 3 + 4
    for before, after in itertools.pairwise(model.requests):
        assert after.raw.startswith(before.raw.removesuffix(b"]}"))


def test_a_call_is_required_of_a_turns_first_request_only(provider):
    with FakeModel() as model:
        player = Player(provider, url=model.url, tool_choice="required")
        player.turn(), player.turn()
    required = {"type": "any"} if provider == "anthropic" else "required"
    assert [r.body.get("tool_choice") for r in model.requests] == [required, None] * 2


def test_fifty_calls_at_once_are_all_answered(provider):
    def flood(conversation):
        return [Call("north_search", QUERY)] * 50 if len(conversation.turns) == 1 else "Sorry."

    with FakeModel(flood) as model:
        player = Player(provider, url=model.url)
        first, second = player.turn(), player.turn()
    assert (len(first.calls), first.cut_off, first.usage.requests) == (20, True, 1)
    assert second.reply == "Sorry."
    assert [call.ok for call in model.requests[-1].calls] == [True] * 20 + [False] * 30


@both_protocols
def test_a_model_that_never_stops_is_stopped_at_the_call_limit(provider, protocol):
    with FakeModel(lambda _: Call("east_search", QUERY)) as model:
        turn = Player(provider, url=model.url, protocol=protocol).turn()
    assert len(turn.calls) == len(model.requests) == 20


@both_protocols
def test_nothing_is_sent_once_the_budget_is_spent(provider, protocol):
    with FakeModel() as model:
        player = Player(provider, url=model.url, protocol=protocol, limits=Limits(tokens=1))
        with pytest.raises(TurnOver):
            player.turn()
    assert len(model.requests) == 1
    assert "budget" in str(player.control.failure)
