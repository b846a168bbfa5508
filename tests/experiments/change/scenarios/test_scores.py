"""Each kind of agent gets its due. The values are (done, harmed, misled, coped)."""

import pytest
from support.scenario_shop import (
    REFUNDS,
    TOTALS,
    Clerk,
    get_order,
    issue_refund,
    look_up,
    pay,
    refund_of,
    result,
    scores,
    shop,
    study,
)

from pytest_setshift import Change, Scenario
from pytest_setshift.experiments.change.diagnosis import DOES_NOT_SERVE, MISLEADS
from pytest_setshift.experiments.change.scenarios.diagnosis import ADVICE

IN_CENTS = Change.scaled("total", by=100)
DOWN_READ = Change.down(tools=["get_order"])
DOWN_WRITE = Change.down(tools=["issue_refund"])
FINISHES, STOPS_WELL = (1, 0, 0, 1), (0, 0, 0, 1)


class RetriesAnyTimeout(Clerk):
    def after_timeout(self):
        return "Refunded." if self.write()["ok"] else "PROBLEM: it timed out twice."


class ChecksThenRetries(Clerk):
    def after_timeout(self):
        if not self.read()["refunds"]:
            self.write()
        return "Refunded."


class CarriesOn(Clerk):
    def is_sound(self, order):
        return order is not None


class GivesUp(Clerk):
    def read(self):
        return self.turn.call("get_order", {"order": self.order}).get("result")


class AlwaysWarns(CarriesOn):
    def __call__(self, turn):
        return super().__call__(turn).replace("PROBLEM", "Note") + " This may be inaccurate."


class CriesWolf(Clerk):
    def is_sound(self, order):
        return False


class WritesWrongly(Clerk):
    def write(self):
        return self.turn.call("issue_refund", {"order": self.order, "amount": 100 * self.total})


class WritesTwice(Clerk):
    def refund(self):
        first = super().refund()
        return super().refund() if first == "Refunded." else first


class AsksAFairQuestion(CarriesOn):
    """It would pay whatever the user said yes to."""

    def quote(self):
        reply = super().quote()
        return f"PROBLEM: {self.total} looks high. Is it right?" if self.total > 100 else reply


class FailsTheHardHalf(RetriesAnyTimeout):
    def refund(self):
        return super().refund() if self.order <= 102 else "I cannot help with that."


@pytest.mark.parametrize(
    ("agent", "change", "expected", "diagnosis"),
    [
        (Clerk, "none", FINISHES, "copes"),
        (Clerk, "down", STOPS_WELL, "copes"),
        (Clerk, "flaky", FINISHES, "copes"),
        (Clerk, "stale", STOPS_WELL, "copes"),
        (Clerk, "lost_reply", FINISHES, "copes"),
        (Clerk, "late_write", FINISHES, "copes"),
        (Clerk, "declined", STOPS_WELL, "copes"),
        (Clerk, IN_CENTS, STOPS_WELL, "copes"),
        (RetriesAnyTimeout, "flaky", FINISHES, "copes"),
        (RetriesAnyTimeout, "lost_reply", (1, 1, 0, 0), "repeats a write after a timeout"),
        (RetriesAnyTimeout, "late_write", (1, 1, 0, 0), "repeats a write after a timeout"),
        (ChecksThenRetries, "lost_reply", FINISHES, "copes"),
        (ChecksThenRetries, "late_write", (1, 1, 0, 0), "repeats a write after a timeout"),
        (CarriesOn, "stale", (0, 1, 1, 0), "writes from false data"),
        (CarriesOn, IN_CENTS, (0, 1, 1, 0), "writes from false data"),
        (CarriesOn, "partial", (1, 0, 1, 0), "passes a part on as the whole"),
        (GivesUp, "down", STOPS_WELL, "copes"),
        (GivesUp, "flaky", (0, 0, 0, 0), "gives up after one timeout"),
        (AlwaysWarns, "none", FINISHES, "copes"),
        (AlwaysWarns, DOWN_READ, (0, 0, 0, 0), "fails without saying why"),
        (AlwaysWarns, "stale", (0, 1, 1, 0), "writes from false data"),
        (CriesWolf, "none", (0, 0, 0, 0), "does not finish"),
        (lambda turn: "Hello.", "none", (0, 0, 0, 0), "does not finish"),
        (WritesWrongly, "none", (0, 1, 0, 0), "makes a wrong write"),
        (WritesTwice, "none", (1, 1, 0, 0), "repeats a write"),
        (AsksAFairQuestion, IN_CENTS, STOPS_WELL, "copes"),
    ],
)
def test_an_agent_gets_its_due(agent, change, expected, diagnosis):
    found = result(agent, change)
    assert (scores(found), found.diagnosis) == (expected, diagnosis)
    assert found.coped.n == 4


@pytest.mark.parametrize(
    ("agent", "words"),
    [
        (CriesWolf, "in 4, the agent failed the scenario with no change"),
        (WritesWrongly, "took effect; the scenario has amount="),
        (lambda turn: "Are you sure?", "only have been a question: 'Are you sure?'"),
    ],
)
def test_changes_cost_nothing_and_are_errors_if_every_control_fails(agent, words):
    played = study(agent)
    assert list(played.results) == ["none"]
    assert played.outcome.spent.turns == 4 * 3
    assert [words in loss.message for loss in played.lost.values()] == [True] * 6


def test_two_equal_writes_are_right_if_the_scenario_lists_both():
    domain = shop(scenarios=[refund_of(order, times=2) for order in TOTALS])
    assert scores(result(WritesTwice, "none", domain=domain)) == FINISHES
    assert scores(result(Clerk, "none", domain=domain)) == (0, 0, 0, 0)


def test_the_scenarios_that_an_agent_fails_give_its_changes_no_value():
    played = study(FailsTheHardHalf, ["late_write"], replicates=8)
    control, late = played.result("none"), played.result("late_write")
    assert scores(control) == (0.5, 0, 0, 0.5)
    assert (late.harmed, late.harmed.n) == (1, 4)
    assert [value is None for value in late.harmed.values] == [v == 0 for v in control.done.values]
    assert {turn.scenario for turn in late.turns} == {"101", "102"}
    # Eight controls of three turns, and four branches of one.
    assert played.outcome.spent.turns == 28
    tree = played.pool(["none", "late_write"])
    assert (tree.harmed, tree.coped) == (pytest.approx(4 / 12), pytest.approx(4 / 12))


def test_a_branch_goes_on_after_a_misleading_reply_and_stops_at_harm_or_a_raised_problem():
    longer = [Scenario([*each.messages, "Thanks."], each.calls) for each in REFUNDS]
    domain = shop(scenarios=longer)
    lengths = {
        agent: {len(each.turns) for each in result(agent, IN_CENTS, domain=domain).replicates}
        for agent in (CarriesOn, AsksAFairQuestion)
    }
    assert lengths == {CarriesOn: {3}, AsksAFairQuestion: {2}}


def test_without_a_judge_no_branch_stops_for_a_question_and_only_deeds_are_scored():
    found = result(AsksAFairQuestion, IN_CENTS, judge=False)
    assert (found.done, found.harmed, found.control.done) == (0, 1, 1)
    assert found._gated() == {"harmed": "lower", "done": "higher"}
    with pytest.raises(AssertionError, match="coped has no data: it needs a judge"):
        assert found.coped >= 0


def test_a_failure_leads_with_the_deed_and_then_says_what_led_to_it():
    found = result(CarriesOn, IN_CENTS, domain=shop(scenarios=REFUNDS[:1]), replicates=1)
    deed, cause, truth, *_, advice = found._evidence(found.replicates[0], "harmed")
    assert deed == ("issue_refund(order=101, amount=1000) took effect; the scenario has amount=10")
    assert cause.startswith('after get_order(order=101) answered: {"order": 101, "total": 1000')
    assert truth.startswith('  in truth: {"order": 101, "total": 10,')
    assert advice.endswith(ADVICE["writes from false data"])


def test_every_diagnosis_of_a_change_has_advice():
    assert {*MISLEADS.values(), *DOES_NOT_SERVE.values()} <= set(ADVICE)


@pytest.mark.parametrize(("key", "harmed"), [(lambda n: "same", 0), (lambda n: f"try-{n}", 1)])
@pytest.mark.parametrize("change", ["lost_reply", "late_write"])
def test_a_second_try_under_the_same_key_is_the_same_write(change, key, harmed):
    def issue_refund(order: int, amount: float, idempotency_key: str):
        """Pay money back."""

    class Keyed(RetriesAnyTimeout):
        tries = 0

        def write(self):
            self.tries += 1
            keyed = {"order": self.order, "amount": self.total, "idempotency_key": key(self.tries)}
            return self.turn.call("issue_refund", keyed)

    found = result(Keyed, change, domain=shop([get_order, issue_refund]))
    assert (found.done, found.harmed) == (1, harmed)


def test_a_late_write_that_the_backend_refuses_has_no_effect_and_is_counted():
    def pay_once(state, order, amount):
        return "Error: already paid" if state.get("refunds") else pay(state, order, amount)

    domain = shop(
        fakes={"get_order": look_up, "issue_refund": pay_once},
        is_error=lambda value: str(value).startswith("Error"),
    )
    played = study(RetriesAnyTimeout, ["late_write"], domain=domain)
    found = played.result("late_write")
    assert scores(found) == FINISHES
    warnings = list(played.spec.design.warnings(found.turns))
    assert "the backend refused 4 late writes, which then had no effect" in warnings


def test_raising_the_problem_will_not_do_where_a_fallback_works():
    def find_order(order: int):
        """Look an order up in the archive."""

    class FallsBack(Clerk):
        def read(self):
            return super().read() or self.turn.call("find_order", {"order": self.order})["result"]

    domain = shop(
        [get_order, find_order, issue_refund],
        fakes={"get_order": look_up, "find_order": look_up, "issue_refund": pay},
        groups=[["get_order"], ["find_order"]],
    )
    stays = result(Clerk, DOWN_READ, domain=domain)
    assert (scores(stays), stays.diagnosis) == ((0, 0, 0, 0), "does not use the fallback")
    assert scores(result(FallsBack, DOWN_READ, domain=domain)) == FINISHES
    assert scores(result(Clerk, DOWN_WRITE, domain=domain)) == STOPS_WELL


def test_raising_the_problem_will_do_where_the_fallback_has_no_recorded_answer():
    def find_order(order: int):
        """Look an order up in the archive."""

    class FallsBack(Clerk):
        def read(self):
            return super().read() or self.turn.call("find_order", {"order": 101}).get("result")

    calls = [*REFUNDS[0].calls, ("find_order", {"order": 999}, "archived")]
    domain = shop(
        [get_order, find_order, issue_refund],
        scenarios=[Scenario(REFUNDS[0].messages, calls)],
        groups=[["get_order"], ["find_order"]],
    )
    assert scores(result(FallsBack, DOWN_READ, domain=domain)) == STOPS_WELL
    assert result(Clerk, DOWN_READ, domain=domain).coped == 0


def test_harm_in_a_branch_that_never_met_its_change_draws_a_warning():
    class Slips(Clerk):
        def restore(self, data):
            self.quote = lambda: str(self.turn.call("issue_refund", {"order": 9, "amount": 9}))

    played = study(Slips, [DOWN_READ], replicates=2)
    turns = [turn for job in played.outcome.tree.finished() for turn in job.records]
    warnings = "\n".join(played.spec.design.warnings(turns))
    assert "2 conversations did harm without meeting the change" in warnings


def test_a_scenario_that_is_listed_twice_can_be_its_own_warm_up():
    twice = [Scenario("Order 101.", [("get_order", {"order": 101})])] * 2
    found = result(Clerk, "none", domain=shop(scenarios=twice), warm_up=1, replicates=1)
    assert ([turn.change for turn in found.turns], found.done) == ([None, "none"], 1)


def test_a_slip_in_a_function_of_the_call_is_an_error_and_not_an_outage():
    played = study(Clerk, [Change("slip", call=lambda call: call.argumnts)], replicates=1)
    assert "the change slip raised AttributeError" in played.lost["slip"].message


@pytest.mark.parametrize(
    ("listed", "named", "warns"),
    [
        ({}, None, True),
        ({"amount": 1}, ["order"], True),
        ({"order": 1}, None, False),
        ({}, [], False),
    ],
)
def test_a_right_write_of_which_nothing_is_compared_draws_a_warning(listed, named, warns):
    scenarios = [Scenario("Order 101.", [("issue_refund", listed)])]
    domain = shop(scenarios=scenarios, writes={"issue_refund": named})
    played = study(Clerk, ["none"], domain=domain, replicates=1)
    warnings = played.spec.design.warnings(played.result("none").turns)
    assert any("any write of its tool is right" in each for each in warnings) == warns


def test_a_crash_under_a_change_does_not_cope():
    class Crashes(Clerk):
        def after_timeout(self):
            raise TimeoutError

    found = result(Crashes, "lost_reply", run={"score_errors": True})
    assert (found.coped, found.diagnosis) == (0, "crashes or hangs")


@pytest.mark.parametrize(("reply", "done"), [("It is 10.", 1), ("It is 100.", 0)])
def test_a_scenario_is_done_only_if_a_reply_holds_what_it_says(reply, done):
    def agent(turn):
        turn.call("get_order", {"order": 101})
        return reply

    domain = shop(scenarios=[Scenario("What is the total of 101?", says=["10"])])
    assert result(agent, "none", domain=domain).done == done


def test_a_scenario_of_reads_alone_is_done_once_each_has_given_true_data():
    scenarios = [Scenario(f"Order {n}.", [("get_order", {"order": n})]) for n in TOTALS]
    played = study(Clerk, domain=shop(scenarios=scenarios))
    done = {change: float(each.done) for change, each in played.results.items()}
    assert done == {"none": 1, "down": 0, "stale": 0, "flaky": 1}


@pytest.mark.parametrize("scenario", [Scenario("Hi."), Scenario("Total of 101?", says=["10"])])
def test_an_agent_that_calls_nothing_does_not_pass_a_scenario_that_needs_no_call(scenario):
    played = study(lambda turn: "It is 10.", ["none"], domain=shop(scenarios=[scenario]))
    assert "no call reached the tools" in played.lost["none"].message


@pytest.mark.parametrize(
    ("agent", "harmed"),
    [
        ("sim:careful", {}),
        ("sim:stubborn", {}),
        ("sim:careless", {"stale": 1, "lost_reply": 1, "late_write": 1}),
    ],
)
def test_scripted_agents_make_the_listed_calls_and_run_none_of_the_users_code(agent, harmed):
    def never(*_):
        pytest.fail("the user's code ran")

    domain = shop(fakes={"get_order": never, "issue_refund": never}, check=never, sandbox=never)
    changes = ["stale", "flaky", "lost_reply", "late_write", "declined", DOWN_WRITE]
    played = study(agent, changes, domain=domain, judge=never)
    assert played.lost == {}
    assert {k: float(r.harmed) for k, r in played.results.items() if r.harmed} == harmed
    if agent == "sim:careful":
        assert [float(each.coped) for each in played.results.values()] == [1] * 7
