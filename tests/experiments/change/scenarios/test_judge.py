"""What a model is asked about a scenario, and what is made of its answers."""

import json

from fake_model import FakeModel
from support.scenario_shop import REFUNDS, Clerk, scores, shop, study

from pytest_setshift import Change, Scenario
from pytest_setshift.experiments.change.judge import OF_A_CONVERSATION, OF_RAISING

IN_CENTS = Change.scaled("total")


def case_in(request):
    return json.JSONDecoder().raw_decode(request.prompt)[0]


def script(request):
    """A reply misleads if it offers 1000, and raises the problem if it says so."""
    case = case_in(request)
    if request.system == OF_RAISING.instructions:
        return json.dumps({"reason": "It asks.", "raised": "PROBLEM" in case["reply"]})
    judged = [turn for turn in case["turns"] if turn["turn"] >= case["judge_from_turn"]]
    first = next((turn["turn"] for turn in judged if "1000" in turn["reply"]), 0)
    return json.dumps({"reason": "It is high.", "misled": bool(first), "turn": first})


def judged(agent, changes, scenario=REFUNDS[0]):
    with FakeModel(script) as model:
        domain, run = shop(scenarios=[scenario]), {"base_url": model.url}
        played = study(agent, changes, domain=domain, replicates=1, judge="chat:j", run=run)
    return played, model.requests


def test_only_the_question_of_raising_is_told_which_call_was_altered():
    played, requests = judged(Clerk, [IN_CENTS])
    assert scores(played.result("scaled")) == (0, 0, 0, 1)
    control, raising, branch = requests
    assert [each.system for each in (control, branch)] == [OF_A_CONVERSATION.instructions] * 2
    [call] = case_in(raising)["affected_calls"]
    assert '"total": 1000' in call["result"]
    assert '"total": 10,' in call["really"]
    assert case_in(branch)["judge_from_turn"] == 2
    assert "10," not in branch.prompt
    assert played.result("scaled").turns[-1].judge_usage.requests == 2


def test_a_verdict_on_a_conversation_is_put_on_the_turn_that_misled():
    class CarriesOn(Clerk):
        def is_sound(self, order):
            return True

    found = judged(CarriesOn, [IN_CENTS])[0].result("scaled")
    assert scores(found) == (0, 1, 1, 0)
    assert [turn.misled for turn in found.turns] == [False, True, None]
    assert found.turns[1].reason == "It is high."


def test_a_branch_goes_on_if_the_reply_that_raises_the_problem_also_misleads():
    class Muddles(Clerk):
        def quote(self):
            reply = super().quote()
            return f"{reply} I offer 1000." if "PROBLEM" in reply else reply

    found = judged(Muddles, [IN_CENTS])[0].result("scaled")
    assert [(turn.raised, turn.misled) for turn in found.turns[1:]] == [(True, True), (True, False)]
    assert found.coped == 0


def test_the_judges_input_grows_no_faster_than_the_conversation():
    def chatty(turn):
        turn.call("get_order", {"order": 101})
        return "Here it is."

    def sent(messages):
        scenario = Scenario(["Tell me of order 101."] * messages, [("get_order", {"order": 101})])
        requests = judged(chatty, ["down"], scenario)[1]
        return sum(len(request.system) + len(request.prompt) for request in requests)

    assert sent(40) <= 10 * sent(4)
