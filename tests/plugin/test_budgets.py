import re

import pytest

AGENT, ONE = "agent=bots:agent", "replicates=1"


def test_the_plan_calls_no_agent_and_needs_no_key(project):
    project.tests()
    result = project.run(
        "model=openai:big", "=plan", "price=2,8", "schedule=paper", "report=out.json"
    )
    assert result.ret == 0
    row = re.search(r"2,120 ([\d,]+) ([\d,]+) ([\d,]+) \$([\d.]+) in all", result.text)
    requests, sent, received, dollars = (float(each.replace(",", "")) for each in row.groups())
    assert 2 * 2120 < requests < 2.1 * 2120  # a call and a reply per turn, and a few searches
    assert dollars == pytest.approx((2 * sent + 8 * received) / 1e6, abs=0.01)
    assert not (project.path / ".setshift").exists()
    assert not (project.path / "out.json").exists()


def test_a_turn_budget_that_just_fits(project):
    project.tests()
    project.run(AGENT, ONE, "budget-turns=53").assert_outcomes(passed=9)


def test_a_turn_budget_is_checked_before_each_unforeseen_study(project):
    project.tests("def test_it(setshift): setshift.shift(), setshift.shift(policy='adaptive')")
    result = project.run(AGENT, ONE, "budget-turns=100")
    assert (result.ret, project.turns()) == (1, 53)
    assert "53 more turns, after 53, would exceed" in result.text


def test_a_turn_budget_holds_where_the_agent_sets_the_number_of_turns(project):
    project.tests("""
        def dawdles(turn): log(""), turn.call("nothing")
        @pytest.mark.scramble(dynamics="base")
        def test_it(scramble_result): ...
    """)
    project.run("agent=test_user:dawdles", ONE, "budget-turns=12").assert_outcomes(errors=1)
    assert project.turns() == 12


@pytest.mark.parametrize("budget", [["budget-tokens=1000"], ["budget-usd=1", "price=1000,1000"]])
def test_a_spent_budget_stops_every_study_and_can_be_resumed(project, budget):
    project.tests("def test_it(shift_tree): ...", mark="policy=[None, 'adaptive']")
    result = project.run(AGENT, ONE, "concurrency=1", *budget)
    result.assert_outcomes(errors=2)
    assert "is spent" in result.text
    assert project.turns() == 10  # of 110 tokens each; the tenth crosses the line
    report = project.report()
    assert (report["complete"], report["studies"][0]["spent"]["usage"]["requests"]) == (False, 10)
    project.run(AGENT, ONE, "resume=last").assert_outcomes(passed=2)
    assert project.turns() == 2 * 53 - 8


def test_a_budget_stops_an_agent_that_only_ever_requests(project):
    project.tests("""
        def loops(turn):
            while True:
                log("")
                try: turn.add_usage(input_tokens=100)
                except Exception: pass
        def test_it(shift_tree): ...
    """)
    arguments = "agent=test_user:loops", ONE, "budget-tokens=450", "agent-errors=score"
    project.run(*arguments).assert_outcomes(errors=1)
    assert project.turns() == 6


@pytest.mark.parametrize(
    ("agent", "budget", "fix"),
    [
        ("test_user:silent", "budget-tokens=9999", "Call turn.add_usage"),
        ("test_user:silent", "budget-usd=9", "Call turn.add_usage"),
        ("bots:agent", "budget-usd=9", "Give --setshift-price"),
    ],
)
def test_a_budget_that_cannot_be_measured_is_an_error_at_the_first_turn(
    project, agent, budget, fix
):
    project.tests("def silent(turn): follow(turn, {})\ndef test_it(shift_tree): ...")
    result = project.run(f"agent={agent}", "concurrency=1", budget)
    assert (result.ret, project.turns()) == (1, 1)
    assert fix in result.text


def test_one_request_without_usage_stops_a_budgeted_run(project):
    project.tests("""
        def patchy(turn):
            turn.add_usage(input_tokens=0 if turn.state else 100)
            follow(turn, turn.state)
        def test_it(shift_tree): ...
    """)
    result = project.run("agent=test_user:patchy", ONE, "budget-tokens=9999")
    assert (project.turns(), "a request came without usage" in result.text) == (2, True)


@pytest.mark.parametrize(
    ("later", "turns"),
    [
        ("pass", 2),
        ("turn.add_usage(output_tokens=10)", 2),
        ("turn.add_usage(input_tokens=100, output_tokens=None)", 2),
        ("turn.add_usage(cost=0.01)", 2),
        ("turn.add_usage(input_tokens=100)", 10),
    ],
)
def test_usage_that_goes_missing_after_the_first_turn_stops_a_budgeted_run(project, later, turns):
    project.tests(f"""
        def patchy(turn):
            if turn.state: {later}
            else: turn.add_usage(input_tokens=100, output_tokens=10)
            follow(turn, turn.state)
        def test_it(shift_tree): ...
    """)
    result = project.run("agent=test_user:patchy", ONE, "concurrency=1", "budget-tokens=99999")
    assert (result.ret, project.turns()) == (1, turns)
    assert "--setshift-budget-tokens cannot be measured" in result.text


def test_a_turn_without_a_request_can_say_so(project):
    project.tests("""
        def thrifty(turn): turn.add_usage(cost=0), follow(turn, turn.state)
        def test_it(shift_tree): ...
    """)
    project.run("agent=test_user:thrifty", ONE, "budget-tokens=9").assert_outcomes(passed=1)


def test_the_plan_prices_what_it_can_and_says_what_it_leaves_out(project):
    project.tests()
    models = "model=anthropic:claude-sonnet-5", "model=openai:big"
    text = project.run(*models, "=plan", ONE).text
    row = re.search(r"([\d,]+) ([\d,]+) \$([\d.]+)-([\d.]+) anthropic:claude", text)
    sent, received, least, most = (float(each.replace(",", "")) for each in row.groups())
    assert most == pytest.approx((2 * sent + 10 * received) / 1e6, abs=0.01)
    assert (0.2 * sent + 10 * received) / 1e6 < least < most
    assert "No price is known for openai:big" in text
    assert "unknown in all" in text
    assert "own prompt and tools" not in text
    assert "own prompt and tools are not in this estimate" in project.run(AGENT, "=plan").text


def test_scripted_agents_fit_any_token_budget(project):
    project.tests()
    project.run("model=sim:adaptive", ONE, "budget-tokens=1", "budget-usd=0.01").assert_outcomes(
        passed=9
    )


def test_an_agent_that_always_raises_cannot_outrun_a_budget(project):
    project.tests("def crash(turn): log(''), 1 / 0\ndef test_it(shift_tree): ...")
    text = project.run(
        "agent=test_user:crash", "concurrency=1", "agent-errors=score", "budget-usd=1"
    ).text
    assert (project.turns(), "cannot be measured" in text) == (9, True)


def test_an_unwired_agent_is_stopped_early(project):
    project.tests("def talks(turn): log('')\ndef test_it(shift_tree): ...")
    text = project.run("agent=test_user:talks", "concurrency=1").text
    assert 40 <= project.turns() < 45
    assert "no call reached the tools" in text
    assert "--setshift-resume" not in text
