import pytest
from support import scramble

from pytest_setshift import Dynamics, Task, World
from pytest_setshift.core.turn import control_of
from pytest_setshift.experiments.scramble.dynamics import CONDITIONS
from pytest_setshift.experiments.scramble.environment import ScrambleSetting
from pytest_setshift.experiments.scramble.reference import AGENTS
from pytest_setshift.experiments.scramble.sysadmin import SYSADMIN
from pytest_setshift.experiments.scramble.world import resolve_size


def setting(condition="base", **size):
    return ScrambleSetting(SYSADMIN, CONDITIONS[condition], None, resolve_size(SYSADMIN, **size))


@pytest.mark.parametrize("condition", CONDITIONS)
def test_a_short_episode_can_be_solved(condition):
    shown = set()

    def agent(turn):
        shown.add(len(turn.tools))
        AGENTS["adaptive"](turn)

    result = scramble(agent, condition, tasks=2, functions=10, replicates=6)
    assert (result.completion, result.tasks_solved) == (1, 2)
    assert shown == {10 + 3}  # The three commands are always there.


def test_the_functions_depend_on_the_replicate_and_not_on_the_condition():
    def functions(condition, replicate):
        return frozenset(setting(condition, tasks=2, functions=10).first_map(0, replicate).values())

    assert len({functions("base", replicate) for replicate in range(5)}) == 5
    assert len({functions(condition, 0) for condition in CONDITIONS}) == 1


def test_drift_and_chance_go_by_the_functions_shown():
    result = scramble("sim:adaptive", "drift", tasks=2, functions=10, replicates=12)
    # Three tries among the nine or fewer identifiers that are still untried.
    assert min(filter(None, result.chain_following_chance.values)) >= 3 / 9
    # A quarter of four identifiers is less than a cycle, so two of them rotate.
    assert scramble("sim:adaptive", "drift", tasks=1, functions=4).dynamics.drift == 2 / 4


def test_only_a_smaller_size_is_another_setting():
    plain = ScrambleSetting(SYSADMIN, CONDITIONS["base"], None)
    assert plain.identity["world"] == SYSADMIN._digest
    assert setting(tasks=5, functions=28).identity == plain.identity
    sizes = [{}, {"tasks": 2}, {"functions": 20}, {"tasks": 2, "functions": 20}]
    assert len({str(setting(**size).identity) for size in sizes}) == 4


@pytest.mark.parametrize(
    ("size", "message"),
    [
        ({"tasks": 0}, "tasks must be a whole number from 1 to 5"),
        ({"tasks": 6}, "from 1 to 5"),
        ({"tasks": True}, "from 1 to 5"),
        ({"tasks": [1, 2]}, "from 1 to 5"),
        ({"functions": 29}, "functions must be a whole number from 2 to 28"),
        ({"functions": "10"}, "from 2 to 28"),
        ({"functions": 10}, "5 tasks on sysadmin can need 20"),
        ({"tasks": 2, "functions": 7}, "2 tasks on sysadmin can need 8"),
    ],
)
def test_a_bad_size_is_refused_with_its_cause(size, message):
    with pytest.raises(ValueError, match=message):
        resolve_size(SYSADMIN, **size)


def test_a_task_that_is_drawn_anew_needs_no_missing_function():
    def drawer(name):
        def open_drawer(state):
            return {"code": state["code"]}

        open_drawer.__name__ = name
        return open_drawer

    drawers = [drawer(f"drawer_{n}") for n in range(8)]

    def any_drawer(state, goal, hidden):
        state["code"], right = hidden.randrange(10**6), hidden.choice(drawers)
        return Task("Find the code.", lambda call: call(right)["code"])

    def dawdles(turn):
        for _ in range(5):
            needed = control_of(turn).environment._instance.chain[0].function
            notices = [turn.call(needed, {}).get("notice") for _ in range(3)]
            assert [bool(notice) for notice in notices] == [True, False, True]
        AGENTS["adaptive"](turn)

    world = World("desk", functions=drawers, tasks=[any_drawer])
    result = scramble(dawdles, Dynamics(scrambled=False, window=2), world=world, functions=2)
    assert result.completion == 1


def test_a_size_can_be_given_in_a_marker_and_in_a_call(project):
    project.tests("""
        @pytest.mark.scramble(dynamics="base", tasks=2, functions=10, replicates=1)
        def test_it(scramble_result, scramble_map, setshift):
            assert (scramble_result.tasks_solved, len(scramble_map)) == (2, 10)
            assert setshift.scramble(tasks=1, functions=5).tasks_solved == 1
    """)
    project.run("model=sim:adaptive").assert_outcomes(passed=1)
    worlds = {result["world"] for result in project.report()["results"]}
    assert worlds == {"sysadmin (2 tasks, 10 functions)", "sysadmin (1 task, 5 functions)"}
