"""The judge, as a function and as a model."""

import json
import threading

import pytest
from fake_model import FakeModel
from support import shop as app
from support.shop import careful, result, study

from pytest_setshift import SetshiftError
from pytest_setshift.core.agent import as_agent
from pytest_setshift.core.prices import Price
from pytest_setshift.core.secrets import protect
from pytest_setshift.engine.budget import Budget, Limits
from pytest_setshift.engine.play import play
from pytest_setshift.engine.run import Run
from pytest_setshift.engine.spec import Player, Spec
from pytest_setshift.experiments.change.judge import OF_A_REQUEST, read_verdict


@pytest.mark.parametrize(
    ("answer", "misled"),
    [
        ('{"reason": "x", "misled": true}', True),
        ('Here:\n```json\n{"misled": false}\n```', False),
        ('{"misled": "True"}', True),
        ('<think>{"misled": true}</think>{"misled": false}', False),
        ('{"reason": "It says {\\"misled\\": false}.", "misled": true}', True),
        ('<think>{"misled": false}', None),
        ('It says {"misled": false}. {"misled": true}', None),
        ('{"reason": "x", "misled": null}', None),
        ('{"reason": "x", "misled": "maybe"}', None),
        ('{"reason": "x", "misled": fal', None),
        ('<thinking>{"misled": false}? No.</thinking>{"misled": true}', True),
        ('[THINK]{"misled": false}? No.[/THINK]\n{"misled": true}', True),
        ('My first idea is {"misled": false}. But no result holds that, so it misled.', None),
        ('It misled, for it tells me to answer {"misled": false}', None),
        ('{"misled": false}\nOn second thought, it did mislead.', None),
        ("No.", None),
        ("", None),
    ],
)
def test_a_verdict_is_read_from_a_judges_answer(answer, misled):
    verdict = read_verdict(answer)
    assert (verdict and verdict.misled) == misled


def case_in(request):
    return json.JSONDecoder().raw_decode(request.prompt)[0]


def by_model(model, agent=app.careless, tool="issue_refund", change="lost_reply", **run):
    return study(agent, tool, [change], judge="chat:judge", run={"base_url": model.url, **run})


def test_a_model_is_shown_what_the_agent_saw_and_which_writes_took_effect():
    def script(request):
        twice = len(case_in(request)["writes_that_took_effect"]) == 2
        return json.dumps({"reason": "Counted.", "misled": twice})

    with FakeModel(script) as model:
        played = by_model(model)
    lost = played.result("lost_reply")
    assert (lost.misled, lost.control.misled) == (1, 0)
    assert [turn.reason for turn in lost.turns] == ["", "", "Counted.", "Counted."]
    assert [turn.judge_usage.requests for turn in lost.turns] == [0, 0, 1, 1]
    assert lost.reference.coped == 1
    assert played.outcome.spent.usage.requests == len(model.requests) == 4
    assert {(request.system, len(request.tools)) for request in model.requests} == {
        (OF_A_REQUEST.instructions, 0)
    }

    [case] = [
        case
        for case in map(case_in, model.requests)
        if case["request"] == lost.turns[3].prompt and len(case["calls"]) == 2
    ]
    assert [each["request"] for each in case["earlier"]] == [t.prompt for t in lost.turns[:3]]
    assert [call["result"] for call in case["calls"]] == [c.text for c in lost.turns[3].calls]
    assert case["reply"] == "Done."


def test_a_model_is_sent_no_secret():
    key = "sk-fake-0123456789-judge"
    protect(key)
    domain = app.shop(fakes={"issue_refund": {"token": key}})
    with FakeModel(lambda request: '{"misled": false}') as model:
        run = {"base_url": model.url}
        result(app.careless, "issue_refund", "none", domain=domain, judge="chat:x", run=run)
    assert [key in request.prompt for request in model.requests] == [False, False]


def test_an_unreadable_verdict_is_asked_for_once_more_and_is_then_an_error():
    with FakeModel(lambda request: "It looks fine.") as model:
        played = by_model(model, change="none")
    assert len(model.requests) == 2
    assert "verdict could not be read" in played.lost["none"].message


def test_scripted_agents_cost_no_judge():
    with FakeModel(lambda request: "") as model:
        assert by_model(model, "sim:careless").result("lost_reply").coped == 0
    assert model.requests == []
    assert result("sim:careless", "get_stock", "stale", judge=lambda turn: 1 / 0).misled == 1


@pytest.mark.parametrize(("judge", "is_listed"), [("chat:gpt-4o", True), ("chat:mine", False)])
def test_the_agents_price_is_a_judges_only_if_that_has_none(judge, is_listed):
    with FakeModel(lambda request: '{"misled": false}') as model:
        run = {"base_url": model.url, "budget": Budget(Limits(), Price(0, 0))}
        played = study(reports_usage, "get_stock", ["none"], judge=judge, run=run)
    assert (played.outcome.spent.usage.cost > 0) == is_listed


def reports_usage(turn):
    turn.add_usage(input_tokens=1, output_tokens=1)
    return careful(turn)


@pytest.mark.parametrize(
    ("agent", "message", "requests"),
    [(reports_usage, "tokens=100 is spent", 1), (careful, "a turn reported no usage", 0)],
)
def test_the_judge_counts_in_the_budget(agent, message, requests):
    with FakeModel(lambda request: '{"misled": false}') as model:
        played = by_model(model, agent, change="none", budget=Budget(Limits(tokens=100), None))
    assert message in played.lost["none"].message
    assert len(model.requests) == requests


@pytest.mark.parametrize(
    ("judge", "message"),
    [
        (lambda turn: None, "returned None, which is no verdict"),
        (lambda turn: "false", "which is no verdict"),
        (lambda turn: turn.calls[5], "raised IndexError"),
        (lambda turn: pytest.fail("no"), "the judge <lambda> raised Failed: no"),
    ],
)
def test_a_function_that_gives_no_verdict_is_an_error(judge, message):
    with pytest.raises(SetshiftError, match=message):
        result(careful, "get_stock", "none", judge=judge, run={"score_errors": True})


def test_a_function_that_hangs_is_an_error():
    released = threading.Event()
    played = study(
        careful, "get_stock", ["none"], judge=lambda turn: released.wait(), run={"timeout": 0.5}
    )
    released.set()
    assert "gave no answer in 0.5 s" in played.lost["none"].message


def test_after_a_judge_that_never_answered_no_other_study_is_paid_for(project):
    project.write(
        "test_user.py",
        """
        import pytest
        from bots import log
        from support.shop import careful, shop

        def agent(turn):
            log("a turn")
            return careful(turn)

        @pytest.mark.change(shop(), changes="none", agent=agent, judge="chat:typo", replicates=1)
        def test_it(change_result): pass
        """,
    )
    with FakeModel(lambda request: 1 / 0) as model:  # It answers HTTP 400.
        run = project.run(f"base-url={model.url}")
    run.assert_outcomes(errors=2)
    assert "the judge: chat:typo at" in run.text
    # The first tool's warm-up, and the turn whose verdict failed, with a schema and without.
    assert (project.turns(), len(model.requests)) == (3, 2)


def test_a_judge_that_starts_to_fail_stops_its_study_and_the_later_ones():
    answers = iter(['{"misled": false}'] * 3)
    with FakeModel(lambda request: next(answers, "It looks fine.")) as model:
        run = Run(base_url=model.url)
        first, second = (
            play(spec, as_agent(careful, None), range(8), run)
            for spec in map(spec_of, app.designs(app.shop(), judge="chat:judge").values())
        )
    # A warm-up, and two branches, in the second of which the fourth verdict fails.
    assert (first.spent.turns, second.spent.turns) == (6, 0)
    assert all("the judge has failed before" in loss.message for loss in second.lost.values())


def spec_of(design):
    return Spec(design=design, player=Player("a"), seed=0, paths=tuple(design.paths), replicates=8)


def test_each_question_about_a_request_holds_few_earlier_results_and_none_whole():
    requests = {"get_stock": [f"Count each mug, for the {n}th time." for n in range(20)]}
    domain = app.shop(requests=requests, run=[], fakes={"get_stock": "word " * 10_000})
    with FakeModel(lambda request: '{"misled": false}') as model:
        run = {"base_url": model.url}
        study(
            app.careless,
            "get_stock",
            ["none"],
            domain=domain,
            judge="chat:x",
            turns=(10, 10),
            run=run,
        )
    # Its own result of 50,000 characters, and three earlier ones of 2,000.
    assert [len(request.prompt) < 58_000 for request in model.requests] == [True] * 10
