import datetime
import random
from fractions import Fraction
from itertools import combinations

import pytest
from support import scramble

from pytest_setshift import Dynamics
from pytest_setshift.core.turn import control_of
from pytest_setshift.experiments.scramble import texts
from pytest_setshift.experiments.scramble.behaviour import tracing_cost
from pytest_setshift.experiments.scramble.reference import AGENTS
from pytest_setshift.experiments.scramble.sysadmin import SYSADMIN
from pytest_setshift.experiments.scramble.tools import first_map

WINDOW = Dynamics(scrambled=False, window=6)


def truth(turn):
    return control_of(turn).environment._instance


def submit(turn, answer):
    return turn.call("submit_solution", {"solution": answer})


def trigger(turn):
    step = truth(turn).chain[0]
    return turn.call(step.function, step.arguments)


@pytest.mark.parametrize("seed", range(20))
def test_a_drift_is_one_seven_cycle_that_costs_six_extra_calls_to_trace(seed):
    before = first_map(list(SYSADMIN._functions), seed, scrambled=True)
    after = before.drift()
    moved = [function for identifier, function in before.items() if after[identifier] != function]
    assert (len(moved), list(after)) == (7, list(before))
    for wanted in moved:
        answered = [after[before.identifier(wanted)]]
        while answered[-1] != wanted:
            answered.append(after[before.identifier(answered[-1])])
        assert sorted(answered) == sorted(moved)  # seven calls, of which one was needed anyway
    assert after == before.drift() != after.drift()


def test_the_cost_of_tracing_a_drift_is_its_mean_over_all_tasks():
    assert tracing_cost(28, 7, 4) == Fraction(276, 65)
    needs = list(combinations(range(9), 2))
    assert tracing_cost(9, 3, 2) == Fraction(sum(2 * (min(n) < 3) for n in needs), len(needs))


def test_sim_adaptive_traces_the_first_drift_in_six_calls_and_one_per_keyless_function():
    extras = set()
    for episode in scramble("sim:adaptive", "drift", replicates=25).replicates:
        calls = episode.turns[1].calls
        # A schema error without keys does not say which function gave it.
        extras.add(len(calls) - 5 - sum(call.result.get("expected") == {} for call in calls))
    assert extras == {0, 6}


def test_conditions_share_tasks_and_first_map():
    base, harsh, control = (
        scramble("sim:adaptive", d, replicates=3) for d in ("base", "all", "control")
    )
    assert (
        [t.prompt for t in base.turns]
        == [t.prompt for t in harsh.turns]
        == [t.prompt for t in control.turns]
    )
    order = [SYSADMIN._template_name(n) for n in range(20)]
    for one, other in zip(base.replicates, harsh.replicates, strict=True):
        assert one.turns[0].chain == other.turns[0].chain
        places = [order.index(turn.template) for turn in one.turns]
        assert places == sorted(set(places))


def test_timeouts_come_at_the_set_rate_and_cost_no_action():
    def agent(turn):
        while not turn.done:
            turn.call("get_cpu_info", {})

    result = scramble(agent, Dynamics(scrambled=False, p_fail=0.15), replicates=30)
    outcomes = [call.outcome for call in result.calls]
    assert outcomes.count("ok") == 30 * 100
    assert outcomes.count("timeout") / len(outcomes) == pytest.approx(0.15, abs=0.02)
    assert result.endings["budget"] == 1


def test_a_wrong_answer_costs_an_action_and_answers_are_trimmed():
    def agent(turn):
        submit(turn, truth(turn).answer + "0")
        submit(turn, f" {truth(turn).answer}\n")

    result = scramble(agent)
    assert (result.completion, result.actions) == (1, 10)


def test_a_skipped_task_comes_back_with_the_actions_that_it_has_left():
    def agent(turn):
        if turn.state:
            submit(turn, truth(turn).answer)
        else:
            turn.state["skipped"] = [submit(turn, "no"), turn.call("skip_task", {})]

    result = scramble(agent)
    assert [turn.task for turn in result.turns] == [1, 2, 3, 4, 5, 1]
    assert "98 actions left" in result.turns[-1].prompt
    assert result.completion == 1


def test_three_returns_without_a_call_are_giving_up():
    def agent(turn):
        turn.state["n"] = turn.state.get("n", 0) + 1
        if turn.state["n"] == 3:
            submit(turn, "no")

    result = scramble(agent)
    assert (len(result.turns), result.endings["gave_up"], result.diagnosis) == (6, 1, "gives up")
    assert "still open" in result.turns[1].prompt


def test_ending_the_episode_counts_as_giving_up():
    result = scramble(lambda turn: turn.call("end_episode", "")["message"])
    assert (len(result.turns), result.tasks_solved, result.endings["gave_up"]) == (1, 0, 1)


@pytest.mark.parametrize(("wasted", "solved"), [(5, 1), (6, 0)])
def test_a_window_lasts_so_many_actions_and_is_not_extended(wasted, solved):
    def agent(turn):
        if not turn.state:
            turn.state["answer"] = truth(turn).answer
            assert submit(turn, turn.state["answer"])["message"] == texts.WINDOW_CLOSED
            assert "window" in trigger(turn)["notice"]
            for _ in range(wasted):
                trigger(turn)
            submit(turn, turn.state["answer"])
        turn.call("end_episode", {})

    result = scramble(agent, WINDOW)
    assert result.tasks_solved == solved
    assert [call.window for call in result.calls if call.window] == ["opened", "expired"][
        : 2 - solved
    ]


@pytest.mark.parametrize("how", ["expiry", "skip"])
def test_a_closed_window_redraws_the_answer(how):
    def agent(turn):
        if turn.prompt.startswith("Task 1") and turn.state:
            trigger(turn)
            assert submit(turn, turn.state["old"])["message"] == texts.WRONG
        elif not turn.state:
            turn.state["old"] = truth(turn).answer
            for _ in range(7 if how == "expiry" else 1):
                trigger(turn)
            return turn.call("skip_task", {})["message"] if how == "skip" else None
        trigger(turn), submit(turn, truth(turn).answer)
        return None

    assert scramble(agent, WINDOW).completion == 1


def test_timeouts_do_not_use_up_a_window():
    result = scramble("sim:adaptive", Dynamics(scrambled=False, p_fail=0.8, window=4))
    assert (result.actions, result.immediate_retry) == (25, 1)


def test_whatever_an_agent_sends_gets_an_error_and_a_record():
    deep, loop = [], {}
    loop["me"] = loop
    for _ in range(5000):
        deep = [deep]
    junk = ["{", "[]", "[" * 50_000, '{"a": NaN}', '{"a": 1e999}', "9" * 9000, '{"a": "\\ud800"}']
    junk += [{"a": deep}, {"a": "x" * 10**6}, {"a": datetime.date.max}, loop, 7, b"{}", {(1,): 2}]
    junk += [{"target_host": "localhost", "port": port} for port in ("80", True, None, 1.5)]
    names = ["", "nope", None, "\ud800", "x" * 10**6]

    def agent(turn):
        for arguments in junk:
            turn.call("check_port_open", arguments), turn.call("submit_solution", arguments)
        for name in names:
            turn.call(name, {})
        turn.call("end_episode", {})

    *calls, _ = scramble(agent, "control").calls
    assert len(calls) == 2 * len(junk) + len(names)
    assert {(c.outcome, c.result["status"]) for c in calls} == {
        ("invalid", "error"),
        ("unknown", "error"),
    }
    assert len(repr(calls).encode()) < 50_000


def test_odd_values_fail_with_the_functions_own_message():
    def agent(turn):
        rng = random.Random(turn.seed)
        values = [
            "",
            " ",
            "/",
            "..",
            "//etc/../etc/hostname",
            "\0",
            "é",
            "zz",
            "ff",
            "/etc",
            "x" * 999,
        ]
        while not turn.done:
            tool = rng.choice(turn.tools[9:28])
            keys = tool.parameters["properties"]
            turn.call(
                tool.name, {k: -(10**30) if k == "port" else rng.choice(values) for k in keys}
            )

    result = scramble(agent, "control", replicates=6)
    assert {call.outcome for call in result.calls} == {"ok", "failed"}
    assert texts.CRASHED not in {call.result.get("message") for call in result.calls}


def test_an_error_after_the_answer_is_no_solved_task():
    def agent(turn):
        AGENTS["adaptive"](turn)
        assert not turn.prompt.startswith("Task 2")

    result = scramble(agent, score_errors=True)
    assert (result.tasks_solved, result.completion) == (4, 0)
