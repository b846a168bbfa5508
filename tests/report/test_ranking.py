import random

import pytest

from pytest_setshift.formats.score import Score
from pytest_setshift.report import terminal
from pytest_setshift.report.ranking import rankings
from pytest_setshift.stats.estimate import COUNT, Estimate


def order(ranking):
    return [agent.study.agent for agent in ranking.agents]


def with_scores(report, **agents):
    """Gives each named agent these values of completion and phi, on every path."""
    for result in report.results:
        values = agents[result.agent.removeprefix("sim:")]
        for metric, each in zip(("completion", "phi"), values, strict=True):
            result.metrics[metric] = Score.of(Estimate(each))
    for study in report.studies:
        study.pooled = {}
    return report


def test_the_terminal_and_the_markdown_rank_alike(ranked):
    lines = terminal.summary(ranked.report)
    assert "1. sim:adaptive: better than the next in focus" in lines
    assert "3. sim:stubborn" in lines
    winner = "sim:adaptive is the best: better than sim:exhaustive in focus."
    assert winner in lines
    assert winner in ranked.text("md")
    [row] = [line for line in ranked.text("md").splitlines() if "| 1. `sim:adaptive`" in line]
    assert "better than the next in focus" in row


def test_a_lead_by_luck_is_noise_and_a_trade_is_named(ranked):
    report = with_scores(
        ranked.report,
        stubborn=([1] * 6, [0.2] * 6),
        exhaustive=([0.5, 0.5, 0.5, 0.5, 0.5, 0.9], [0.8] * 6),
        adaptive=([0.5] * 6, [0.8] * 6),
    )
    [ranking] = rankings(report)
    assert order(ranking) == ["sim:stubborn", "sim:exhaustive", "sim:adaptive"]
    assert [agent.comparison for agent in ranking.agents] == [
        "better than the next in completion; worse than the next in focus",
        "within noise of the next",
        "",
    ]


def test_agents_are_ranked_on_what_all_of_them_finished(ranked):
    report = ranked.report
    report.results = [r for r in report.results if (r.agent, r.name) != ("sim:stubborn", "ABC")]
    [ranking] = rankings(report)
    assert {result.name for agent in ranking.agents for result in agent.results} == {"AB"}
    assert "without 1 endpoint" in ranking.basis


@pytest.mark.parametrize("field", ["test_digests", "seed"])
def test_agents_that_had_different_tests_are_not_ranked_together(ranked, field):
    report = ranked.report
    for entry in [*report.results, *report.studies]:
        if entry.agent == "sim:stubborn":
            setattr(entry, field, {"domain": "another"} if field == "test_digests" else 7)
    assert list(map(order, rankings(report))) == [
        ["sim:stubborn"],
        ["sim:adaptive", "sim:exhaustive"],
    ]


def test_equal_agents_are_seldom_told_apart(ranked):
    rng, report, told_apart = random.Random(0), ranked.report, 0
    report.studies = report.studies[:2]
    for _ in range(200):
        draws = {
            name: [[rng.random() for _ in range(6)] for _ in range(2)]
            for name in ("stubborn", "exhaustive", "adaptive")
        }
        [ranking] = rankings(with_scores(report, **draws))
        told_apart += ranking.agents[0].comparison != "within noise of the next"
    assert told_apart <= 16  # 5% would be 10


def test_agents_with_equal_scores_share_a_rank(ranked):
    good, bad = ([1] * 6, [0.8] * 6), ([0] * 6, [0] * 6)
    [ranking] = rankings(with_scores(ranked.report, stubborn=good, exhaustive=good, adaptive=bad))
    assert [agent.rank for agent in ranking.agents] == [1, 1, 3]
    assert ranking.winner == "sim:stubborn and sim:exhaustive tie for the best scores."


def test_a_lead_within_noise_names_no_winner(scripted):
    assert rankings(scripted.report)[0].winner == (
        "sim:adaptive has the best scores, but its lead over sim:exhaustive is within noise."
    )


def actions_in_the_ranking(report, **agents):
    """Gives the named agents these actions under `drift` and `all`, and the others none."""
    for result in report.results:
        if result.dynamics:
            drift, every = agents.get(result.agent.removeprefix("sim:"), [[None] * 3] * 2)
            values = drift if result.dynamics == "drift" else every
            result.metrics["actions"] = Score.of(Estimate(values, bounds=COUNT))
    ranking = rankings(report)[1]
    assert "actions only where the agents can be compared" in ranking.basis
    scores = zip(order(ranking), ranking.scores(ranking.measures[-1]), strict=True)
    return {agent: score.mean for agent, score in scores if score}


def test_an_agent_that_fails_the_hard_condition_does_not_look_efficient(scripted):
    assert actions_in_the_ranking(
        scripted.report, adaptive=([10] * 3, [90] * 3), stubborn=([20] * 3, [None] * 3)
    ) == {"sim:adaptive": 50}


def test_an_agent_that_fails_most_hard_episodes_does_not_look_efficient(scripted):
    means = actions_in_the_ranking(
        scripted.report, adaptive=([10] * 3, [70] * 3), stubborn=([20] * 3, [80, None, None])
    )
    # Both are measured on three episodes of `drift` and the first of `all`.
    assert means == {"sim:adaptive": (40 + 10 + 10) / 3, "sim:stubborn": (50 + 20 + 20) / 3}


def test_a_pooled_score_of_tool_changes_leaves_the_control_out(careless):
    [ranking] = rankings(careless.report)
    # It copes with `none` for both tools, and with none of the four changes.
    assert ranking.scores(ranking.measures[0])[0].mean == 0
    assert "coped **0.00" in careless.text("md")


def test_an_ability_has_the_same_value_in_the_ranking_as_in_its_study(scripted):
    report = scripted.report
    report.studies = report.studies[:1]
    report.studies[0].schedule = "probe"
    report.studies[0].pooled["finds"] = Score.of(Estimate([0.125] * 3))
    [ranking] = rankings(report)
    scores = {measure.metric: score for measure, score in ranking.agents[0].scores.items()}
    assert scores == {metric: report.studies[0].pooled[metric] for metric in scores}
