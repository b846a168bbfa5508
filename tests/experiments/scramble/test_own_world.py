"""A scramble world of the user's own."""

import datetime
import random
import runpy
import shutil
from functools import partial
from pathlib import Path
from typing import Literal

import pytest
from pydantic import BaseModel

from pytest_setshift.core.arguments import Arguments
from pytest_setshift.core.errors import InputError
from pytest_setshift.experiments.scramble.dynamics import Dynamics
from pytest_setshift.experiments.scramble.tools import ScrambledTools
from pytest_setshift.experiments.scramble.world import Task, World

EXAMPLE = Path(__file__).parents[3] / "example_suites/own_world"


@pytest.fixture
def example(pytester):
    shutil.copytree(EXAMPLE, pytester.path, dirs_exist_ok=True)
    return pytester


def test_the_example_tells_an_adaptive_agent_from_a_stubborn_one(example):
    example.runpytest("--setshift-model=sim:adaptive", "--setshift-replicates=2").assert_outcomes(
        passed=8
    )
    stubborn = example.runpytest("--setshift-model=sim:stubborn", "--setshift-replicates=3")
    stubborn.stdout.fnmatch_lines(["FAILED *old_names*", "FAILED *retries_a_timeout*"])


def test_every_metric_has_data_on_the_example(example):
    example.makepyfile(
        test_metrics="""
        import pytest
        from pytest_setshift.experiments.scramble.reference import AGENTS
        from shop import SHOP

        def agent(turn):
            turn.add_usage(output_tokens=10)
            AGENTS["adaptive"](turn)

        @pytest.mark.scramble(world=SHOP, dynamics="all", agent=agent)
        def test_all(scramble_result):
            assert [name for name, each in scramble_result.metrics.items() if not each.n] == []
            assert scramble_result.tasks_solved == 5
            assert scramble_result.tokens_per_task == 10
            assert scramble_result.immediate_retry == 1

        @pytest.mark.scramble(world=SHOP, dynamics="control", agent=agent)
        def test_control(scramble_result):
            assert scramble_result.actions == 3 + 3 + 4 + 4 + 4 + 5  # the chains, and the answers
        """
    )
    example.runpytest("--setshift", "test_metrics.py").assert_outcomes(passed=2)


def read_box(state, box: str):
    return {"code": state.get(box, "empty")}


def count_boxes(state):
    return len(state)


def solved_by(solve, goal=lambda *_: "Open the box."):
    return [lambda state, first, second: Task(goal(first, second), solve)]


def opens(call):
    return call(read_box, box="a")["code"]


def untyped(state, box): ...
def any_keys(state, **keys: str): ...
def undefined(state: "Missing"): ...  # noqa: F821
def opaque(state, stream: random.Random): ...
def skip_task(state): ...


SHARED = {}


@pytest.mark.parametrize(
    ("keys", "says"),
    [
        ({"name": ""}, "non-empty string"),
        ({"functions": [read_box]}, "at least two functions"),
        ({"functions": [read_box, read_box]}, "distinct names"),
        ({"functions": [read_box, skip_task]}, "distinct names"),
        ({"functions": [read_box, untyped]}, "annotated as str"),
        ({"functions": [read_box, any_keys]}, "annotated as str"),
        ({"functions": [read_box, undefined]}, "'Missing' is not defined"),
        ({"functions": [read_box, opaque]}, "opaque cannot be described"),
        ({"functions": [read_box, partial(count_boxes)]}, "plain"),
        ({"functions": [read_box, lambda state: 1]}, "with `def`"),
        ({"state": SHARED}, "a new state each time"),
        ({"state": lambda: SHARED}, "a new state each time"),
        ({"actions": 1}, "above 1"),
        ({"tasks": [lambda *_: "Open it."]}, "must return a Task"),
        ({"tasks": solved_by(lambda call: "x")}, "at least one function"),
        ({"tasks": solved_by(lambda call: call(read_box, box="a"))}, "as text or a number"),
        ({"tasks": solved_by(lambda call: call(read_box, box=1))}, "read_box takes exactly"),
        ({"tasks": solved_by(lambda call: call("read_bx"))}, "Did you mean 'read_box'"),
        ({"tasks": solved_by(opens, lambda *_: "Use read_box.")}, "names read_box"),
        ({"tasks": solved_by(opens, lambda *_: str(random.random()))}, "all its randomness"),
        ({"tasks": solved_by(opens, lambda _, hidden: str(hidden.random()))}, "its first stream"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_world_is_refused_when_it_is_built(keys, says):
    good = {"name": "boxes", "functions": [read_box, count_boxes], "tasks": solved_by(opens)}
    World(**good)
    with pytest.raises(InputError, match=says):
        World(**good | keys)


class Loan(BaseModel):
    due: datetime.date


async def lend(state, loan: Loan, size: Literal["s", "l"], note: str | None = None):
    return Loan(due=loan.due + datetime.timedelta(1))


def weigh(state, grams: float, parts: list[random.Random]):
    return [str(grams), parts]


LOAN = {"loan": {"due": "2024-02-28"}, "size": "s", "note": None}
LOANS = World(
    "loans", functions=[lend, weigh], tasks=solved_by(lambda call: call(lend, **LOAN)["due"]) * 2
)


def test_a_function_may_be_async_and_take_what_pydantic_can_describe():
    toolbox = ScrambledTools(LOANS, Dynamics(scrambled=False), 0)
    shown = next(tool.parameters for tool in toolbox.tools if tool.name == "lend")
    assert shown["properties"]["size"]["enum"] == ["s", "l"]
    assert shown["$defs"]["Loan"]["required"] == ["due"]
    assert toolbox.call("lend", Arguments(LOAN), {}).result["output"] == {"due": "2024-02-29"}
    expected = {"loan": "object", "note": "string or null", "size": "string"}
    assert toolbox.call("lend", Arguments({}), {}).result["expected"] == expected


def test_a_refused_value_is_explained_under_its_disguised_key():
    toolbox = ScrambledTools(LOANS, Dynamics(), 0)
    (identifier,) = [each for each in toolbox.map if toolbox.map[each] == "lend"]
    keys = toolbox._disguise.keys["lend"]
    sent = {keys[name]: value for name, value in (LOAN | {"size": "m"}).items()}
    answer = toolbox.call(identifier, Arguments(sent), {})
    assert answer.outcome == "failed"
    assert answer.result["message"] == f"{keys['size']}: Input should be 's' or 'l'"


def test_a_parameter_of_a_json_type_gets_its_value_as_it_was_sent():
    toolbox = ScrambledTools(LOANS, Dynamics(scrambled=False), 0)
    answer = toolbox.call("weigh", Arguments({"grams": 1, "parts": ["a"]}), {})
    assert answer.result["output"] == ["1", ["a"]]


def test_the_example_keeps_the_digest_that_stored_baselines_have():
    assert runpy.run_path(str(EXAMPLE / "shop.py"))["SHOP"]._digest == "46ab56c91e275257"


def test_the_reference_agent_solves_a_world_with_such_types(pytester):
    pytester.makepyfile(
        """
        import pytest
        from experiments.scramble.test_own_world import LOANS

        @pytest.mark.scramble(world=LOANS, dynamics="drift", agent="sim:adaptive")
        def test_it(scramble_result):
            assert scramble_result.completion == 1
        """
    )
    pytester.runpytest("--setshift-replicates=2").assert_outcomes(passed=1)
