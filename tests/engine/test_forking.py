"""Properties of the tree that hold whatever the agent does."""

import asyncio
import copy
import functools
import random
import threading
import time
from itertools import combinations

import pytest
from support import scramble, shift, shift_study

from pytest_setshift import Schedule


def wander(turn, memory):
    """Acts at random, on everything that it can see and remember."""
    seen = [turn.prompt, turn.system, repr(turn.tools), repr(turn.skills), turn.seed, turn.done]
    rng = random.Random(repr([seen, memory]))
    time.sleep(random.random() / 2000)  # not seeded: the order of threads must not matter
    results = [turn.call(tool.name, {}) for tool in rng.sample(turn.tools, rng.randint(1, 3))]
    memory.append([rng.random(), results])
    return repr([len(memory), hash(repr(seen)), rng.random()])


def function(turn):
    return wander(turn, turn.state.setdefault("memory", []))


async def coroutine(turn):
    await asyncio.sleep(0)
    return function(turn)


def in_a_folder(turn):
    file = turn.workdir / "notes" / "memory"
    file.parent.mkdir(exist_ok=True)
    memory = eval(file.read_text()) if file.exists() else []
    reply = wander(turn, memory)
    file.write_text(repr(memory))
    return reply


class Unforkable:
    def __init__(self, unused=None):
        self.memory = []

    def __call__(self, turn):
        return wander(turn, self.memory)


class Forkable(Unforkable):
    def snapshot(self):
        return self.memory

    def restore(self, data):
        self.memory = data


def records(tree):
    return {path: result.replicates for path, result in tree.items()}


@pytest.mark.parametrize("seed", range(3))
def test_the_same_seed_gives_the_same_records_at_any_concurrency(seed):
    serial, *others = (
        records(shift(function, "short", replicates=2, seed=seed, concurrency=n))
        for n in (1, 3, 16)
    )
    assert others == [serial, serial]
    assert serial != records(shift(function, "short", replicates=2, seed=seed + 1, concurrency=8))


def test_scramble_is_the_same_at_any_concurrency():
    one, many = (scramble("sim:adaptive", "all", replicates=4, concurrency=n) for n in (1, 4))
    assert one.replicates == many.replicates


def test_a_replicate_is_the_same_however_many_there_are():
    assert shift(function, replicates=2).replicates == shift(function, replicates=5).replicates[:2]


@pytest.mark.parametrize(
    "agent",
    [function, coroutine, in_a_folder, Forkable, Unforkable, functools.partial(Forkable, 1)],
)
def test_no_branch_sees_a_siblings_turns(agent):
    """Each path of the tree is what it would be if it were played alone."""
    tree = shift(agent, Schedule.tree(turns=2), concurrency=8)
    for path in tree:
        assert tree[path].replicates == shift(function, Schedule([path], turns=2))[path].replicates


@pytest.mark.parametrize("seed", range(4))
def test_siblings_look_alike_until_their_first_differing_result(seed):
    def spy(turn):
        public = [name for name in dir(turn) if name[0] != "_" and name != "workdir"]
        view = {name: value for name in public if not callable(value := getattr(turn, name))}
        before = repr([repr(turn), copy.deepcopy(view), list(turn.workdir.iterdir())])
        function(turn)
        return before

    tree, compared = shift(spy, Schedule.tree(turns=2), seed=seed, concurrency=4), 0
    for one, other in combinations(tree, 2):
        for mine, theirs in zip(tree[one].turns, tree[other].turns, strict=False):
            assert mine.reply == theirs.reply
            compared += mine is not theirs
            if [c.result for c in mine.calls] != [c.result for c in theirs.calls]:
                break
    assert compared >= 9


@pytest.mark.parametrize(("agent", "turns"), [(Forkable, 265), (Unforkable, 605)])
def test_the_cost_of_the_papers_tree(agent, turns):
    class Quick(agent):
        def __call__(self, turn):
            turn.call("a", {})

    study = shift_study(Quick, "paper")
    assert study.outcome.spent.turns == turns
    # An inner endpoint is scored from its first leaf's copy.
    assert study.result("ABA").turns[-1] is study.result("ABAC").turns[64]


def test_concurrency_is_reached_and_not_exceeded():
    running, most, reached = set(), [0], threading.Event()

    def agent(turn):
        running.add(turn)
        most[0] = max(most[0], len(running))
        if len(running) == 3:
            reached.set()
        assert reached.wait(30)
        time.sleep(0.02)  # A fourth turn would have time to start.
        running.remove(turn)
        turn.call("a", {})

    shift(agent, replicates=6, concurrency=3)
    assert most == [3]
