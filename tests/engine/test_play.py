"""The engine's entry: a spec, an agent and replicates in; a typed outcome out."""

import dataclasses
import random
import subprocess
import sys
import threading

import pytest
from support import play_design, scramble, shift_study

from pytest_setshift import Schedule
from pytest_setshift.engine.budget import Budget, Limits
from pytest_setshift.engine.tree import Reason


def guess(turn):
    turn.call(random.Random(turn.seed).choice(turn.tools).name, {})


def test_two_ranges_of_replicates_give_what_one_does():
    whole = shift_study(guess, Schedule.tree(turns=1), replicates=24).outcome
    first, second = (
        play_design(whole.spec.design, guess, part).outcome for part in (range(12), range(12, 24))
    )
    assert {path: first.finished[path] + second.finished[path] for path in whole.spec.paths} == (
        whole.finished
    )
    assert first.spent + second.spent == whole.spent


def test_a_later_range_of_episodes_is_the_same_as_in_a_whole_run():
    later = scramble("sim:adaptive", "all", replicates=range(1, 3))
    assert later.replicates == scramble("sim:adaptive", "all", replicates=3).replicates[1:]


def test_a_spec_cannot_be_changed():
    with pytest.raises(dataclasses.FrozenInstanceError):
        shift_study(guess).spec.paths = ()


@pytest.mark.parametrize(
    ("agent", "limits", "reason"),
    [
        (lambda turn: 1 / 0, Limits(), Reason.AGENT),
        (lambda turn: "no call reached the tools", Limits(), Reason.NO_CALLS),
        (guess, Limits(turns=1), Reason.BUDGET),
    ],
)
def test_a_loss_has_its_reason(agent, limits, reason):
    outcome = shift_study(agent, budget=Budget(limits, None)).outcome
    assert (outcome.finished, outcome.lost["AB"].reason) == ({}, reason)


def test_a_call_that_comes_after_forty_silent_turns_still_gives_whole_replicates():
    lock, turns, others_are_done = threading.Lock(), [], threading.Event()

    def rare_caller(turn):
        with lock:
            turns.append(turn)
        if len(turns) == 41:
            others_are_done.set()
        if turn is turns[0]:
            others_are_done.wait(5)
            turn.call("a", {})

    schedule = Schedule(["AB"], turns=1)
    study = shift_study(rare_caller, schedule, replicates=30, concurrency=2, timeout=10)
    assert [len(replicate.turns) for replicate in study.result("AB").replicates] == [2] * 30


def test_the_engine_and_the_gate_load_without_pytest():
    modules = "pytest_setshift.engine.entries, pytest_setshift.gate.waves"
    code = f"import sys, {modules}; sys.exit('pytest' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
