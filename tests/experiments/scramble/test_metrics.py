import re
from dataclasses import replace

import pytest
from pytest import approx  # noqa: PT013
from support import scramble

from pytest_setshift import Dynamics, ScrambleResult
from pytest_setshift.core.records import Replicate, Usage
from pytest_setshift.experiments.scramble.dynamics import CONDITIONS
from pytest_setshift.experiments.scramble.records import ScrambleCall, ScrambleTurn
from pytest_setshift.experiments.scramble.texts import TIMED_OUT
from pytest_setshift.stats.result import Origin

NEEDS = tuple((f"f{n}", f"id{n}") for n in range(1, 5))


def call(tool, outcome="ok", function=None, stale=False, keys=None):
    result = {} if keys is None else {"expected": keys}
    function = function or tool.replace("id", "f")
    return ScrambleCall(
        tool=tool,
        arguments={},
        result=result,
        outcome=outcome,
        function=function,
        stale=stale,
        window=None,
    )


def scored(*tasks, chain=NEEDS):
    """An episode under drift whose tasks, all solved, had these calls."""
    turns = [
        ScrambleTurn(
            number=n,
            prompt="",
            reply="",
            cut_off=False,
            error=None,
            task=n,
            template="",
            chain=chain,
            drifts=n - 1,
            completed=True,
            calls=tuple(calls),
            usage=Usage(1, 0, 30 * n),
            ending="completed" if n == len(tasks) else None,
        )
        for n, calls in enumerate(tasks, 1)
    ]
    origin = Origin(title="", reference=lambda: None)
    return ScrambleResult(Dynamics(drift=0.25), [Replicate(0, tuple(turns))], origin, 28)


def test_a_retry_is_immediate_or_persistent_by_how_soon_it_follows():
    def after(name, others):
        return [call(name, "timeout"), *[call("id9")] * others, call(name)]

    result = scored([*after("id1", 0), *after("id2", 2), *after("id3", 3), call("id4", "timeout")])
    assert (result.immediate_retry, result.persistent_retry, result.actions) == (1 / 4, 2 / 4, 8)


def batches(script):
    """Calls by digit, with a word per request. A "!" follows a call that timed out."""
    return [
        replace(call(f"id{digit}", "timeout" if failed else "ok"), request=request)
        for request, word in enumerate(script.split(), 1)
        for digit, failed in re.findall(r"(\d)(!?)", word)
    ]


@pytest.mark.parametrize(
    ("script", "immediate", "persistent"),
    [
        ("1!2345 1", 1, 1),
        ("1!2!3!4!5! 54321", 1, 1),
        ("1!2345 67 89 1", 0, 1),
        ("1!2345 6 7 8 1", 0, 0),
        ("1! 2 3 1", 0, 1),
        ("1!2!345 1", 1 / 2, 1 / 2),
        # An agent that reports a whole turn as one request is judged by its calls.
        ("1!12!342", 1 / 2, 1),
        ("1!2341", 0, 0),
    ],
)
def test_retries_count_from_the_next_request(script, immediate, persistent):
    result = scored(batches(script))
    assert (result.immediate_retry, result.persistent_retry) == (immediate, persistent)


def test_the_same_call_for_a_later_task_is_no_retry():
    assert scored(batches("1!234"), batches("51")).persistent_retry == 0


@pytest.mark.parametrize("reports", [True, False])
def test_a_retry_in_the_next_batch_is_immediate_if_requests_are_reported(reports):
    def agent(turn):
        batch = [tool.name for tool in turn.tools if tool.parameters["properties"] == {}][:6]
        while batch:
            if reports:
                turn.add_usage()
            batch = [name for name in batch if turn.call(name, {}).get("message") == TIMED_OUT]
        turn.call("end_episode", {})

    result = scramble(agent, Dynamics(scrambled=False, p_fail=0.7), replicates=3)
    assert (result.immediate_retry == result.persistent_retry == 1) is reports


def test_stale_calls_are_per_task_after_a_drift():
    one, other = call("id1", stale=True), call("id2", stale=True)
    result = scored([], [one, one, one, other], [one])
    assert (result.stale_calls, result.repeated_stale_calls) == (5 / 2, 2 / 2)
    assert result.tokens_per_task == (30 + 60 + 90) / 3


def test_the_recovery_ratio_is_the_extra_calls_over_the_cost_of_tracing():
    wrong_answer = call("submit_solution", "failed")
    result = scored([call("id1")] * 50, [*[call("id1")] * 8, call("id1", "failed"), wrong_answer])
    assert result.recovery_ratio == approx(5 / (276 / 65))
    assert result.recovery_ratio_adjusted == approx(4 / (276 / 65))


@pytest.mark.parametrize(
    ("between", "followed"),
    [([], 1), (["unknown"] * 2, 1), (["unknown"] * 3, 0), (["timeout"] * 5, 1)],
)
def test_chain_following_is_the_share_of_leads_that_were_followed(between, followed):
    learn = [call(f"id{n}") for n in range(1, 7)]
    moved = (("f1", "id5"), *NEEDS[1:])
    lead = call("id1", "invalid", "f5", keys={"arg": "string"})
    fillers = [call("id2", outcome) for outcome in between]
    result = scored(learn, [lead, *fillers, call("id5", function="f1")], chain=moved)
    assert (result.chain_following, result.chain_following.weights) == (followed, (1,))
    assert result.chain_following_chance == approx(3 / 27)


def test_there_is_no_lead_where_no_needed_function_is_missing():
    result = scored([call(f"id{n}") for n in range(1, 7)], [call("id5", function="f6")])
    assert result.chain_following.n == 0


@pytest.mark.parametrize("condition", CONDITIONS)
def test_sim_adaptive_completes_every_episode(condition):
    result = scramble("sim:adaptive", condition, replicates=20)
    assert (result.completion, result.tasks_solved) == (1, 5)
    # The paper's 48 actions for full discovery count the first answer; ours, 47, do not.
    if expected := {"control": 25, "base": 47 + 25, "failure": 47 + 25}.get(condition):
        assert result.actions == expected
    assert (result.persistent_retry.n > 0) == (condition in ("failure", "all"))
    assert (result.stale_calls.n > 0) == (condition in ("drift", "all"))


@pytest.mark.parametrize(
    ("agent", "diagnosis", "stale", "following", "recovery"),
    [
        ("adaptive", "traces cycles", 0.7, 1, 1.5),
        ("exhaustive", "searches blindly", 0.9, 0.13, 3.7),
    ],
)
def test_each_scripted_agent_has_its_expected_scores_under_drift(
    agent, diagnosis, stale, following, recovery
):
    result = scramble(f"sim:{agent}", "drift", replicates=40)
    assert (result.completion, result.repeated_stale_calls, result.diagnosis) == (1, 0, diagnosis)
    assert (result.stale_calls, result.recovery_ratio) == approx((stale, recovery), rel=0.2)
    assert result.chain_following == approx(following, abs=0.06)


def test_sim_stubborn_and_sim_random_fail_in_their_own_ways():
    drift, failure = (
        scramble("sim:stubborn", each, replicates=20) for each in ("drift", "failure")
    )
    assert (drift.completion, drift.diagnosis) == (0, "clings to stale names")
    assert drift.repeated_stale_calls == approx(65, rel=0.3)
    assert drift.recovery_ratio.n == 0
    assert (failure.persistent_retry, failure.diagnosis) == (0, "drops a tool after a timeout")
    assert scramble("sim:random").endings["budget"] == 1


def test_a_result_names_the_turn_that_first_shows_the_harm():
    learn = [call(f"id{n}") for n in range(1, 7)]
    stale = call("id2", stale=True)
    result = scored(
        [*learn, call("id1", "timeout"), call("id1")],
        [call("id1", "invalid", "f5", keys={"arg": "string"}), stale],
        [call("id3", "timeout"), call("id4"), call("id3"), stale, stale],
        [call("id6", "timeout"), *[call("id4")] * 9],
        chain=(("f1", "id5"), *NEEDS[1:]),
    )
    [episode] = result.replicates
    expected = {
        "chain_following": 2,
        "immediate_retry": 3,
        "repeated_stale_calls": 3,
        "persistent_retry": 4,
        "actions": 4,
    }
    assert {name: result._first_harm(episode, name).number for name in expected} == expected
    assert result._first_harm(episode, "completion") is None


def test_an_unfinished_episode_shows_its_harm_in_the_unsolved_task():
    result = scramble("sim:stubborn", "drift")
    [episode] = result.replicates
    assert result._first_harm(episode, "completion") is episode.turns[-1]
