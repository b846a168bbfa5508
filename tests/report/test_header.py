"""Which findings a report opens with."""

from pathlib import Path

from pytest_setshift.experiments.change.view import ChangeView
from pytest_setshift.report import header
from pytest_setshift.report.sections import sections_of
from pytest_setshift.report.views import advice_for, all_views


def cards_of(run, report=None):
    report = report or run.report
    return header.cards(report, sections_of(report, run.folder))


def test_each_experiment_that_regressed_has_a_card_with_advice(mixed):
    cards = cards_of(mixed)
    assert sorted(card.section.study.kind for card in cards) == ["change", "scramble", "shift"]
    assert all(card.advice and card.link.fault for card in cards)
    assert all(f"Try: {card.advice}" in mixed.text("md") for card in cards)


def test_two_conditions_with_the_same_fault_share_one_card(mixed):
    report = mixed.report
    scramble = {study.id for study in report.studies if study.kind == "scramble"}
    report.gate.changes = [each for each in report.gate.changes if each.study in scramble]
    # Under both conditions it clings to stale names. Under `all` it also drops a tool.
    assert sorted(card.link.fault.diagnosis for card in cards_of(mixed, report)) == [
        "clings to stale names",
        "drops a tool after a timeout",
    ]


def test_the_example_of_a_long_turn_names_its_fault(mixed):
    [change] = [each for each in mixed.report.gate.changes if each.metric == "persistent_retry"]
    assert "did not retry" in change.example.text
    assert not change.example.text.endswith("...")
    assert advice_for(mixed.report, change).startswith("Retry once")


def test_a_regression_is_announced_before_the_results_that_it_cost(regressed):
    report = regressed.report.model_copy(update={"complete": False})
    assert header.headline(report).startswith(
        "regressed in 20 scores against the baseline, partial"
    )


def test_the_manual_explains_each_diagnosis_that_has_advice():
    page = (Path(__file__).parents[2] / "docs/reports.md").read_text(encoding="utf-8")
    views = [*all_views().values(), ChangeView()]
    assert [name for view in views for name in view.advice if name not in page] == []
