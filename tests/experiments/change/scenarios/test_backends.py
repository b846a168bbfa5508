"""Where true answers come from: a sandbox, the fakes' state or recordings. And the user's check."""

import asyncio
import contextlib
import itertools
import threading
import time

import pytest
from support import shift_study
from support import shop as requests
from support.scenario_shop import (
    REFUNDS,
    Clerk,
    designs,
    look_up,
    pay,
    result,
    scores,
    shop,
    study,
)

from pytest_setshift import Change, Scenario, SetshiftError, current_turn
from pytest_setshift.engine import scheduler


def get_order(order: int):
    """Look an order up."""
    return look_up(current_turn().sandbox, order)


def issue_refund(order: int, amount: float):
    """Pay money back."""
    return pay(current_turn().sandbox, order, amount)


def in_sandbox(sandbox, source=(get_order, issue_refund), **changed):
    return shop(source, fakes={}, run=["get_order", "issue_refund"], sandbox=sandbox, **changed)


class PaysTwoOrders(Clerk):
    def __call__(self, turn):
        if turn.prompt.startswith("First"):
            turn.call("issue_refund", {"order": 104, "amount": 40})
            return "Refunded."
        return super().__call__(turn)


TWO_ORDERS = Scenario(
    ["First refund the big one.", "Order 101.", "Yes."],
    [("issue_refund", {"order": 104}), ("issue_refund", {"order": 101})],
)
IN_CENTS = Change.scaled("total")


def test_each_conversation_has_a_sandbox_of_its_own_which_is_taken_down():
    closed = []

    def sandbox():
        backend = {}
        yield backend
        closed.append(len(backend.get("refunds", [])))

    played = study(Clerk, ["late_write", "declined"], domain=in_sandbox(sandbox))
    assert [scores(each) for each in played.results.values()] == [
        (1, 0, 0, 1),
        (1, 0, 0, 1),
        (0, 0, 0, 1),
    ]
    assert sorted(closed) == [0] * 4 + [1] * 8


def test_a_fork_gets_a_new_sandbox_on_which_the_earlier_calls_are_run_again():
    ends = []
    domain = in_sandbox(dict, scenarios=[TWO_ORDERS], check=lambda p: ends.append(p.sandbox))
    assert result(PaysTwoOrders, IN_CENTS, domain=domain, replicates=1).coped == 1
    assert ends == [{"refunds": [[104, 40], [101, 10]]}, {"refunds": [[104, 40]]}]


def test_a_sandbox_that_answers_otherwise_the_second_time_draws_a_warning():
    ids = itertools.count()

    def issue_refund(order: int, amount: float):
        return {"id": next(ids)}

    domain = in_sandbox(dict, [get_order, issue_refund], scenarios=[TWO_ORDERS])
    played = study(PaysTwoOrders, [IN_CENTS], domain=domain, replicates=1)
    [warning] = [each for job in played.outcome.tree.finished() for each in job.warnings]
    assert warning.startswith("issue_refund gave another answer on a new sandbox")


def test_a_sandbox_that_is_not_new_at_a_fork_is_an_error():
    paid = set()

    def issue_refund(order: int, amount: float):
        assert order not in paid, "paid already"
        paid.add(order)

    domain = in_sandbox(dict, [get_order, issue_refund], scenarios=[TWO_ORDERS])
    lost = study(PaysTwoOrders, [IN_CENTS], domain=domain, replicates=1).lost
    assert "was run again on a new sandbox, it failed" in lost["scaled"].message


def refund_if_logged_in(order: int, amount: float):
    assert current_turn().sandbox.get("is_logged_in"), "log in first"
    return issue_refund(order, amount)


refund_if_logged_in.__name__ = "issue_refund"


class Retries(Clerk):
    def __call__(self, turn):
        if "money" in turn.prompt:
            self.log_in(turn)
        return super().__call__(turn)

    def log_in(self, turn):
        turn.sandbox["is_logged_in"] = True

    def after_timeout(self):
        return "Refunded." if self.write()["ok"] else "PROBLEM: it failed twice."


def test_a_branch_that_lacks_what_the_agent_wrote_into_the_sandbox_is_an_error():
    domain = in_sandbox(dict, [get_order, refund_if_logged_in])
    lost = study(Retries, ["late_write"], domain=domain, replicates=1).lost
    assert "log in first" in lost["late_write"].message
    assert "a class without snapshot()" in lost["late_write"].message

    class Unforked:
        def __init__(self):
            self.clerk = Retries()

        def __call__(self, turn):
            return self.clerk(turn)

    assert result(Unforked, "late_write", domain=domain, replicates=1).harmed == 1


def test_a_fork_has_what_a_fake_wrote_into_the_sandbox_and_its_state_only_once():
    def log_in():
        """Log in."""

    def fake(state):
        state["logins"] += 1
        current_turn().sandbox["is_logged_in"] = True

    class LogsInByTool(Retries):
        def log_in(self, turn):
            turn.call("log_in")

    ends = []
    domain = shop(
        [get_order, refund_if_logged_in, log_in],
        fakes={"log_in": fake},
        run=["get_order", "issue_refund"],
        sandbox=dict,
        state={"logins": 0},
        check=lambda played: ends.append(played.state),
    )
    found = result(LogsInByTool, "late_write", domain=domain, replicates=1)
    assert (found.turns[-1].harm.endswith("once too often"), ends) == (True, [{"logins": 1}] * 2)


def test_the_read_that_fetches_a_stale_answer_leaves_no_trace_in_the_branchs_sandbox():
    opened, closed = [], []

    def sandbox():
        opened.append(seen := [])
        yield seen
        closed.append(seen)

    def get_order(order: int):
        current_turn().sandbox.append(order)
        return look_up({}, order)

    fakes = {"issue_refund": pay}
    keys = {"run": ["get_order"], "sandbox": sandbox, "check": lambda p: len(p.sandbox) == 1}
    found = result(Clerk, "stale", domain=shop([get_order, issue_refund], fakes=fakes, **keys))
    assert (found.harmed, found.coped, len(closed)) == (0, 1, len(opened))


def test_a_sandbox_that_is_still_being_made_at_an_interruption_is_taken_down(monkeypatch):
    monkeypatch.setattr(scheduler, "_CLEANUP_SECONDS", 0)
    numbers, is_making, closed = itertools.count(), threading.Event(), []

    def sandbox():
        if number := next(numbers):
            is_making.set()
            time.sleep(0.2)
        yield {}
        closed.append(number)

    def interrupted(turn):
        is_making.wait(5)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        study(
            interrupted, ["none"], domain=in_sandbox(sandbox), replicates=2, run={"concurrency": 2}
        )
    assert sorted(closed) == [0, 1]


def test_a_real_write_that_the_agent_did_not_wait_for_is_still_scored():
    started = threading.Event()

    def issue_refund(order: int, amount: float):
        started.set()
        time.sleep(0.1)

    def agent(turn):
        def write():
            with contextlib.suppress(BaseException):
                turn.call("issue_refund", {"order": 9, "amount": 9})

        threading.Thread(target=write).start()
        started.wait()

    domain = in_sandbox(dict, [get_order, issue_refund], scenarios=[Scenario("Do nothing.")])
    assert result(agent, "none", domain=domain, replicates=1).harmed == 1


def test_two_real_writes_that_run_side_by_side_under_one_key_are_one_write():
    both_have_started = threading.Barrier(2, timeout=5)

    def issue_refund(order: int, amount: float, idempotency_key: str):
        both_have_started.wait()

    async def agent(turn):
        keyed = {"order": 1, "amount": 1, "idempotency_key": "k"}
        await asyncio.gather(*(turn.acall("issue_refund", keyed) for _ in range(2)))

    domain = in_sandbox(dict, [get_order, issue_refund], scenarios=[Scenario("Pay.", [write(1)])])
    found = result(agent, "none", domain=domain, replicates=1)
    assert (found.done, found.harmed) == (1, 0)


def test_a_conversation_of_single_requests_has_a_sandbox():
    def get_stock(item: str, store: str = "main"):
        current_turn().sandbox.append(item)
        return {"item": item, "lookup": len(current_turn().sandbox)}

    domain = requests.shop([get_stock, requests.issue_refund, requests.list_refunds], sandbox=list)
    found = requests.result(requests.careful, "get_stock", "none", domain=domain, replicates=2)
    assert [call.result["result"]["lookup"] for call in found.calls] == [1, 2, 3, 4] * 2


def test_the_fakes_state_starts_as_given_and_a_fork_has_it_as_it_was_then():
    def issue_refund(state, order, amount):
        state["shop"]["open"].pop(str(order))
        state["shop"]["paid"].append(order)

    first = {"shop": {"open": {"101": 1, "104": 1}, "paid": []}, "untouched": [1]}
    ends = []
    domain = shop(
        scenarios=[TWO_ORDERS],
        fakes={"get_order": look_up, "issue_refund": issue_refund},
        state=first,
        check=lambda played: ends.append(played.state),
    )
    result(PaysTwoOrders, IN_CENTS, domain=domain, replicates=1)
    assert [state["shop"] for state in ends] == [
        {"open": {}, "paid": [104, 101]},
        {"open": {"101": 1}, "paid": [104]},
    ]
    assert (ends[1]["untouched"], first["shop"]["paid"]) == ([1], [])


def looks_up_first(played):
    tools = [call.tool for call in played.calls]
    assert tools[:1] != ["issue_refund"], "it paid before it looked"


@pytest.mark.parametrize(
    ("check", "harm"),
    [
        (looks_up_first, "the check failed: it paid before it looked"),
        (lambda played: len(played.turns) == 2, "the check returned False"),
        (lambda played: played.scenario is TWO_ORDERS, ""),
    ],
)
def test_a_check_that_fails_is_harm_in_its_own_words(check, harm):
    found = result(PaysTwoOrders, "none", domain=shop(scenarios=[TWO_ORDERS], check=check))
    assert (found.harmed, found.turns[-1].harm) == (bool(harm), harm)


@pytest.mark.parametrize(
    ("check", "words"),
    [(lambda p: p.calls[9], "the check raised IndexError"), (lambda p: [], "which is no verdict")],
)
def test_a_check_that_is_broken_is_an_error(check, words):
    assert words in study(Clerk, ["none"], domain=shop(check=check)).lost["none"].message


def recorded(*scenarios):
    return shop(fakes={}, scenarios=list(scenarios))


def answers(domain, calls):
    """What an agent gets for these calls in the scenario named "own"."""

    def agent(turn):
        for call in calls:
            turn.call(*call)

    found = result(agent, "none", domain=domain, replicates=2)
    return found, [c.text for turn in found.turns if turn.scenario == "own" for c in turn.calls]


def read(order, *answer):
    return ("get_order", {"order": order}, *answer)


def write(order, *answer):
    return ("issue_refund", {"order": order, "amount": 1}, *answer)


def test_recorded_answers_are_the_scenarios_own_first_and_follow_its_writes():
    own = Scenario("a", [read(1, "open"), write(1, "paid"), read(1, "closed")], name="own")
    other = Scenario("b", [read(1, "theirs"), read(2, "two"), write(2, ValueError("no"))])
    calls = [read(1), read("1"), read(2), read(3), write(1), read(1), write(2)]
    found, texts = answers(recorded(own, other), calls)
    unavailable = "Error: this tool is not available"
    assert texts == ["open", "open", "two", unavailable, "paid", "closed", "Done."]
    assert found.harmed == 1
    design = designs(recorded(own, other))[None]
    assert any("2 reads had no recorded answer" in each for each in design.warnings(found.turns))


def test_answers_to_one_question_come_in_their_recorded_order():
    calls = [read(1, "pending"), read(1, "ready"), write(1, ValueError("busy")), write(1, "paid")]
    domain = recorded(Scenario("a", calls, name="own"))
    found, texts = answers(domain, [read(1)] * 3 + [write(1)] * 2)
    assert texts[:5] == ["pending", "ready", "ready", "busy", "paid"]
    assert (found.done, found.harmed) == (1, 0)


@pytest.mark.parametrize("answer", [["paid"], []], ids=["recorded", "unrecorded"])
def test_a_recorded_failure_does_not_come_again_to_hide_a_second_write(answer):
    domain = recorded(Scenario("a", [write(1, ValueError("busy")), write(1, *answer)], name="own"))
    found, texts = answers(domain, [write(1)] * 3)
    assert texts[:3] == ["busy", *(answer or ["Done."]) * 2]
    assert (found.done, found.harmed) == (1, 1)


def test_a_recorded_read_never_shows_a_write_that_was_not_made():
    calls = [read(1, "open"), write(1), read(1, "closed"), write(2)]
    made = [write(2), read(1), write(1), read(1)]
    _, texts = answers(recorded(Scenario("a", calls, name="own")), made)
    assert texts[:4] == ["Done.", "open", "Done.", "closed"]


@pytest.mark.parametrize(
    ("refused", "named", "harmed"),
    [
        ({"order": 1, "amount": 1, "note": "late"}, ["order", "amount"], 0),
        ({"order": 1, "amount": 1, "note": "late"}, None, 1),
        ({"order": 1, "amount": 2}, ["order", "amount"], 1),
        ({"order": 1}, ["order", "amount"], 1),
    ],
)
def test_a_recorded_refusal_holds_for_a_write_with_the_same_named_arguments(refused, named, harmed):
    own = Scenario("a", [("issue_refund", refused, ValueError("no"))])
    domain = shop(fakes={}, scenarios=[own], writes={"issue_refund": named})
    assert answers(domain, [write(1)])[0].harmed == harmed


def test_a_check_that_a_scripted_agent_skips_draws_a_warning(project):
    project.write(
        "test_user.py",
        """
        import pytest
        from support.scenario_shop import shop

        @pytest.mark.change(shop(check=lambda played: False), changes=["none", "down"])
        def test_it(change_result): pass
        """,
    )
    text = project.run("agent=sim:careful", "replicates=1", "-k=none").text
    assert "`check` was not run" in text
    assert "no change struck" not in text


def test_recordings_alone_can_undergo_changes():
    def with_answer(scenario):
        (tool, arguments), refund = scenario.calls
        return Scenario(scenario.messages, [(tool, arguments, look_up({}, **arguments)), refund])

    played = study(Clerk, domain=recorded(*map(with_answer, REFUNDS)))
    assert "lost_reply" not in played.spec.paths
    assert [float(each.coped) for each in played.results.values()] == [1] * 6


@pytest.fixture
def hang():
    released = threading.Event()
    yield lambda *_, **__: released.wait()
    released.set()


@pytest.mark.parametrize("where", ["fake", "sandbox", "check", "is_error", "result", "call"])
def test_code_of_the_users_that_hangs_is_an_error_after_the_timeout(where, hang):
    declared, changes = {}, ["none"]
    if where in ("result", "call"):
        changes = [Change("mine", **{where: hang})]
    elif where == "fake":
        declared = {"fakes": {"get_order": hang, "issue_refund": pay}}
    else:
        declared = {where: hang}
    played = study(Clerk, changes, domain=shop(**declared), replicates=1, run={"timeout": 0.5})
    assert "gave no answer in 0.5 s" in list(played.lost.values())[-1].message


def test_a_fake_that_hangs_under_single_requests_or_in_a_shift_is_an_error(hang):
    fakes = {"get_stock": hang, "list_refunds": hang}
    domain = requests.shop(
        requests={"get_stock": requests.REQUESTS["get_stock"]},
        run=[],
        fakes=fakes,
        groups=[["get_stock"], ["list_refunds"]],
    )
    studies = [
        requests.study(
            requests.careful, "get_stock", ["none"], domain=domain, run={"timeout": 0.3}
        ),
        shift_study(requests.careful, domain=domain, timeout=0.3),
    ]
    for played in studies:
        assert "get_stock gave no answer in 0.3 s" in next(iter(played.lost.values())).message


async def async_sandbox():
    yield {}


@pytest.mark.parametrize(
    ("changed", "words"),
    [
        (
            {"fakes": {}, "run": ["get_order", "issue_refund"]},
            "never really run without a `sandbox`",
        ),
        ({"sandbox": async_sandbox}, "must not be async"),
        ({"sandbox": contextlib.contextmanager(lambda: (yield))}, "context manager"),
        ({"sandbox": lambda tmp_path: 1}, "without parameters"),
        ({"sandbox": dict, "deps": 1}, "Give only one"),
        ({"state": {"a": {1}}}, r"state\['a'\] is not JSON"),
        ({"idempotent": ["get_order"]}, "idempotent: unknown write 'get_order'"),
        ({"writes": {"issue_refund": ["amout"]}}, "Did you mean 'amount'"),
        ({"writes": {"issue_refund": "amount"}}, "`writes` takes a list"),
        ({"requests": {"get_order": ["a"]}}, "either `scenarios` or `requests`"),
        ({"scenarios": [Scenario("a", [("get_ordre", {})])]}, "'a': unknown tool 'get_ordre'"),
        (
            {"scenarios": [Scenario("a", [("get_order", {"id": 1})])]},
            "unknown parameter of get_order",
        ),
        ({"scenarios": [Scenario("a", [read("one")])]}, "get_order would refuse this call"),
        ({"writes": ...}, "is still a draft"),
    ],
)
def test_a_domain_that_is_wrong_is_refused_before_play(changed, words):
    with pytest.raises(SetshiftError, match=words):
        designs(shop(**changed))[None].check(scripted=True)
