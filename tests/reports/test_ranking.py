import random

import pytest

from pytest_setshift.formats.score import Score
from pytest_setshift.report import terminal
from pytest_setshift.report.ranking import rankings
from pytest_setshift.stats.estimate import Estimate


def order(ranking):
    return [place.entrant.study.agent for place in ranking.places]


def with_scores(report, **agents):
    """Gives each named agent these values of completion and phi, on every path."""
    for result in report.results:
        values = agents[result.agent.removeprefix("sim:")]
        for metric, each in zip(("completion", "phi"), values, strict=True):
            result.metrics[metric] = Score.of(Estimate(each))
    return report


def test_the_terminal_and_the_markdown_rank_alike(ranked):
    lines = terminal.summary(ranked.report)
    assert "1. sim:adaptive: better than the next in focus" in lines
    assert "3. sim:stubborn" in lines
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
    assert [place.comparison for place in ranking.places] == [
        "better than the next in completion; worse than the next in focus",
        "within noise of the next",
        "",
    ]


def test_agents_are_ranked_on_what_all_of_them_finished(ranked):
    report = ranked.report
    report.results = [r for r in report.results if (r.agent, r.name) != ("sim:stubborn", "ABC")]
    [ranking] = rankings(report)
    assert {result.name for p in ranking.places for result in p.entrant.results} == {"AB"}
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
        told_apart += ranking.places[0].comparison != "within noise of the next"
    assert told_apart <= 16  # 5% would be 10
