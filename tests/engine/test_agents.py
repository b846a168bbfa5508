import asyncio
import contextvars
import datetime
import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import shift, shift_study

from pytest_setshift import Schedule, SetshiftError, TurnOver, current_turn


def loss(agent, **keywords):
    return shift_study(agent, **keywords).lost["AB"].message


def test_calls_past_the_limit_are_refused_and_then_cut_off():
    late = []

    def agent(turn):
        while True:
            try:
                done, result = turn.done, turn.call("a", {})
                late.extend([result] * done)
            except Exception:
                pass

    tree = shift(agent)
    assert [(len(turn.calls), turn.cut_off, turn.error) for turn in tree.turns] == [
        (20, True, None)
    ] * 4
    assert len(late) == 4 * 10
    assert "over" in late[0]["error"]


def test_turn_over_is_caught_inside_a_task_group():
    async def agent(turn):
        async def spin():
            while True:
                turn.call("a", {})

        async with asyncio.TaskGroup() as group:
            group.create_task(spin())

    assert all(turn.cut_off for turn in shift(agent).turns)


def test_calls_are_thread_safe():
    def agent(turn):
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda _: turn.call("a", {}), range(28)))

    assert {len(turn.calls) for turn in shift(agent).turns} == {20}


def test_an_agent_cannot_edit_its_records():
    def agent(turn):
        arguments = {"query": "mine"}
        turn.call("c", arguments)["ok"] = True
        arguments["query"] = "changed"

    call = shift(agent).calls[0]
    assert (call.arguments, call.result) == ({"query": "mine"}, {"ok": False})


def test_async_agents_share_one_loop_even_under_a_running_one():
    loops = set()

    async def agent(turn):
        loops.add(asyncio.get_running_loop())
        await asyncio.to_thread(lambda: current_turn().call("a", {}))

    async def async_test():
        return shift(agent, replicates=3, concurrency=3)

    assert len(asyncio.run(async_test()).calls) + len(shift(agent).calls) == 16
    assert len(loops) == 1


def test_current_turn_outside_a_turn_gives_a_hint():
    def agent(turn):
        with ThreadPoolExecutor() as pool:
            pool.submit(
                contextvars.copy_context().run, lambda: current_turn().call("a", {})
            ).result()
            pool.submit(current_turn).result()

    assert "copy_context" in loss(agent, score_errors=True)
    with pytest.raises(SetshiftError, match="no turn is running"):
        current_turn()


@pytest.mark.parametrize("fails", [False, True])
def test_an_instance_keeps_its_thread_and_is_closed(fails):
    events = []

    class Agent:
        def __init__(self):
            events.append(threading.get_ident())

        def __call__(self, turn):
            events.append(threading.get_ident())
            turn.call("a", {})
            assert not fails

        async def close(self):
            events.append("closed")

    shift_study(Agent)
    assert events == [events[0]] * (2 if fails else 5) + ["closed"]


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (
            [{"at": datetime.date.today()}],
            "turn.state['x'][0]['at'] is not JSON (it is of type date)",
        ),
        ({1: "one"}, "turn.state['x'] has the key 1"),
        (float("nan"), "turn.state['x'] is not JSON"),
    ],
)
def test_state_that_is_not_json_costs_one_turn(value, message):
    study = shift_study(lambda turn: turn.state.update(x=value), "paper", score_errors=True)
    assert message in study.lost["ABA"].message
    assert study.outcome.spent.turns == 1


class Callable:
    def __call__(self, turn): ...

    def snapshot(self): ...


@pytest.mark.parametrize(
    ("agent", "message"),
    [
        (Callable(), "an instance of Callable, whose memory would leak"),
        (Callable().__call__, "a bound method"),
        (Callable, "both snapshot"),
        (dict, "needs a __call__"),
        (lambda: None, "must take the turn"),
        (lambda turn: (yield), "yields"),
        (None, "not a NoneType"),
    ],
)
def test_what_cannot_be_played_as_an_agent_is_refused(agent, message):
    with pytest.raises(SetshiftError, match=message):
        shift(agent)


def test_a_reply_must_be_text():
    assert "returned a dict" in loss(lambda turn: {"reply": 1}, score_errors=True)


def test_an_agent_that_never_calls_is_an_error():
    assert "no call reached the tools" in loss(lambda turn: "Booked!")


async def exits(turn):
    sys.exit(3)


@pytest.mark.parametrize(
    ("agent", "message"),
    [
        (lambda turn: 1 / 0, "ZeroDivisionError"),
        (lambda turn: sys.exit(3), "SystemExit"),
        (exits, "SystemExit"),
    ],
)
def test_a_crash_is_not_scored(agent, message):
    assert f"replicate 0, turn 1: the agent raised {message}" in loss(agent)


@pytest.mark.parametrize("agent", [lambda message: message.lower(), lambda text: json.dumps(text)])
def test_an_agent_that_expects_a_message_is_told_where_that_is(agent):
    assert "the user's message is its `prompt`" in loss(agent)


def test_a_crash_loses_only_the_endpoints_below_it():
    def agent(turn):
        if not turn.call("a", {})["ok"] and turn.call("c", {})["ok"]:
            raise RuntimeError

    study = shift_study(agent, Schedule(["ABC", "ABA", "ABCA"], turns=1))
    assert set(study.lost) == {"ABC", "ABCA"}
    assert study.result("ABA").completion == pytest.approx(2 / 3)


def test_a_scored_crash_is_an_incomplete_turn():
    def agent(turn):
        turn.state["n"] = turn.state.get("n", 0) + 1
        turn.call("a", {}), turn.call("b", {})
        assert turn.state["n"] != 2, "second"

    tree = shift(agent, score_errors=True)
    assert [turn.completed for turn in tree.turns] == [True, False, True, True]
    assert "AssertionError: second" in tree.turns[1].error


@pytest.mark.parametrize("style", ["sync", "async"])
def test_a_hung_agent_times_out(style):
    release = threading.Event()

    async def sleeps(turn):
        await asyncio.Event().wait()

    message = loss(sleeps if style == "async" else lambda turn: release.wait(), timeout=0.05)
    release.set()
    assert "timed out" in message


def test_a_timed_out_turn_can_change_nothing():
    release, finished, refused = threading.Event(), threading.Event(), []

    def agent(turn):
        notes = turn.state.setdefault("notes", [])
        notes.append("turn")
        if len(notes) == 1:
            release.wait()
            notes.append("late")
            turn.state["late"] = True
            try:
                turn.call("c", {})
            except TurnOver:
                refused.append(turn.done)
            finished.set()
        else:
            release.set()
            finished.wait()
            turn.call("a", {})
        return repr(turn.state)

    tree = shift(agent, timeout=1, score_errors=True)
    assert "timed out" in tree.turns[0].error
    assert (refused, tree.turns[-1].reply) == ([True], repr({"notes": ["turn"] * 4}))
    assert {call.tool for call in tree.calls} == {"a"}


def test_a_call_restarts_the_timeout():
    def agent(turn):
        for _ in range(0 if turn.state else 8):
            threading.Event().wait(0.2)
            turn.call("a", {})
        turn.state["seen"] = True

    assert len(shift(agent, timeout=1).calls) == 8


def test_an_agent_is_not_blamed_for_a_loop_that_another_blocks():
    release = threading.Event()

    async def blocks(turn):
        release.wait()

    try:
        assert "timed out" in loss(blocks, timeout=0.5)
        assert "blocking the event loop" in loss(exits, timeout=0.05, score_errors=True)
    finally:
        release.set()
