"""Scenarios in each rendering. Of four orders, 104 fails with no change, and three can branch."""

import csv
import io
import re

import pytest

from pytest_setshift.cli import main
from pytest_setshift.core.records import Usage
from pytest_setshift.experiments.change.scenarios.diagnosis import ADVICE
from pytest_setshift.experiments.change.scenarios.view import HARMS
from pytest_setshift.report import header, terminal, verdict
from pytest_setshift.report.ranking import rankings
from pytest_setshift.report.sections import sections_of

TWICE = r"issue_refund\(order=10[123], amount=[123]0\) took effect once too often"


def cards_of(run):
    return header.cards(run.report, sections_of(run.report, run.folder))


def csv_rows(run, change):
    return [r for r in csv.DictReader(io.StringIO(run.text("csv"))) if r["endpoint"] == change]


def row_of(lines, name):
    """The cells of the first row with this name, without the intervals."""
    line = next(line for line in lines if line.startswith(f"{name}  "))
    return re.split(r"\s{2,}", re.sub(r" \(\d\.[^)]*\)", "", line))[1:]


def test_the_summary_opens_with_the_worst_deed_and_says_what_to_try(harmful):
    lines = terminal.summary(harmful.report)
    text = " ".join(" ".join(lines[1:]).split())
    assert re.match(rf"worst: under late_write \(replicate \d, turn 3\), {TWICE}", text)
    advice = ADVICE["writes from false data"]
    assert f"scaled: writes from false data, in 3 of 3. Try: {advice}" in text


def test_the_summary_has_the_scores_by_change_and_the_counts_by_tool(harmful):
    lines = terminal.summary(harmful.report)
    assert row_of(lines, "change") == ["tested", "coped", "harmed", "done", "misled"]
    assert row_of(lines, "none") == ["4 of 4", "0.75", "0.00", "0.75", "0.00"]
    assert row_of(lines, "late_write") == ["3 of 4", "0.00", "1.00", "1.00", "0.00"]
    assert row_of(lines, "tool") == ["down", "late_write", "scaled"]
    assert row_of(lines, "get_order")[1:] == ["-", "0/3 (3)"]
    assert row_of(lines, "issue_refund")[1:] == ["0/3 (3)", "-"]


def test_without_a_judge_done_stands_in_for_coped(play):
    run = play("scenarios", "--setshift", NO_JUDGE="1")
    lines = terminal.summary(run.report)
    assert row_of(lines, "change") == ["tested", "done", "harmed"]
    assert row_of(lines, "scaled") == ["3 of 4", "0.00", "1.00"]
    assert "coped" not in "".join(lines) + run.text("md")
    assert "No judge read the replies" in run.text("html")


def test_the_markdown_opens_with_the_worst_deed_and_a_command_that_shows_it(
    harmful, capsys, monkeypatch
):
    card = harmful.text("md").split("\n\n")[1]
    assert re.match(rf"\*\*`{TWICE}`\*\*", card)
    assert f"Try: {ADVICE['repeats a write after a timeout']}" in card
    monkeypatch.chdir(harmful.path)
    assert main(re.search("`setshift (show [^`]*)`", card)[1].split()) == 0
    shown = capsys.readouterr().out
    assert "struck   issue_refund" in shown
    assert re.search(r"writes +right: .*\n +took effect: .*\n +took effect once too often: ", shown)
    assert re.search(rf"fault +repeats a write after a timeout\n +{TWICE}\ntry +Tell", shown)


def test_a_red_gate_leads_with_each_harmful_deed_once(newly_harmful):
    cards = cards_of(newly_harmful)
    # Under both changes `coped` and `harmed` regressed, by the same deeds.
    assert {card.link.fault.diagnosis for card in cards[:2]} == {
        "repeats a write after a timeout",
        "writes from false data",
    }
    assert [card.is_harm for card in cards] == [True, True, False]
    for card in cards[:2]:
        assert "took effect" in card.finding
        assert card.details[0].startswith("regressed: ")
        assert card.advice == ADVICE[card.link.fault.diagnosis]


def test_a_fault_that_lowers_two_scores_is_one_regression(newly_harmful):
    report, gate = newly_harmful.report, newly_harmful.report.gate
    changes = {change.path for change in gate.regressions if change.path}
    gate = gate.model_copy(update={"changes": [each for each in gate.changes if each.path]})
    text = " ".join(" ".join(verdict.in_terminal(report, gate)).split())
    assert len(changes) < len(gate.regressions)
    assert f"FAILED; {len(changes)} regressions in " in text
    assert text.count("it repeats a write after a timeout") == 1
    assert "a timeout (harmed 0.00 -> 1.00, coped 1.00 -> 0.00; " in text
    closing = " ".join(" ".join(verdict.summary(report, gate)).split())
    assert [name for name in changes if f"under {name}" not in closing] == []


def test_the_first_card_says_that_a_call_was_sent_again(harmful):
    evidence = dict(cards_of(harmful)[0].evidence)
    assert evidence["sent again"] == evidence["called"]


@pytest.mark.parametrize(("by_the_agent", "is_said"), [(0, True), (5, False)])
def test_spending_says_so_if_it_has_only_the_judges_requests(harmful, by_the_agent, is_said):
    report = harmful.report.model_copy(deep=True)
    [study] = report.studies
    study.recorded.usage = Usage(requests=by_the_agent)
    study.spent.usage = Usage(requests=by_the_agent + 3)
    text = " ".join(" ".join(terminal.summary(report)).split())
    assert ("leaves out an agent that reported no usage" in text) == is_said


def test_one_harmful_deed_comes_before_a_commoner_fault(harmful):
    [section] = sections_of(harmful.report, harmful.folder)
    [result] = [each for each in section.results if each.name == "scaled"]
    result.diagnosis = "hides an outage"
    result.diagnoses = {"hides an outage": 2, "writes from false data": 1}
    assert section.diagnosis(result) == "writes from false data 1/3"
    assert set(HARMS) < ADVICE.keys()


def test_the_controls_failure_is_not_blamed_on_a_change(careful):
    [card] = cards_of(careful)
    assert card.finding == "none: does not finish 1/4"
    [section] = sections_of(careful.report, careful.folder)
    for track in section.tracks[1:]:
        assert not [fault for r in track.replicates for fault in section.view.faults(track, r)]


def test_pooled_scores_keep_the_control_apart(careful):
    [ranking] = rankings(careful.report)
    means = {measure.label: score.mean for measure, score in ranking.agents[0].scores.items()}
    assert means == {"coped with no change": 0.75, "harmed": 0, "coped": 1}


def test_the_csv_names_each_rows_scenario_and_says_why_it_has_no_value(harmful):
    rows = sorted(csv_rows(harmful, "late_write"), key=lambda row: row["scenario"])
    assert [row["scenario"][:11] for row in rows] == [f"'=order {n}" for n in range(101, 105)]
    assert {(row["format"], row["scenarios"]) for row in rows} == {("3", "4")}
    assert [(row["struck"], row["harmed"], row["ending"]) for row in rows] == [
        *[("issue_refund", "1.0", "repeats a write after a timeout")] * 3,
        ("", "", "no value: the agent failed the scenario with no change"),
    ]


@pytest.mark.parametrize("turn", [[], ["--turn=1"]])
def test_show_says_that_a_branch_was_not_played(harmful, capsys, turn):
    [row] = [row for row in csv_rows(harmful, "down") if "104" in row["scenario"]]
    flags = ["--change=down", f"--replicate={row['replicate']}", *turn]
    assert main(["show", str(harmful.folder.path), *flags]) == 0
    shown = capsys.readouterr().out
    assert "no value the agent failed the scenario with no change" in shown
    assert "\nfault" not in shown


def test_an_agent_that_fails_every_control_is_told_so_once(play):
    run = play("scenarios", "--setshift", HELPLESS="1")
    assert run.text("md").split("\n\n")[1].startswith("**`none: does not finish`**")
    for text in (run.text("md"), run.text("html"), " ".join(terminal.summary(run.report))):
        assert text.count("nothing was tested") == 1
    assert "3 results missing" in run.text("md")
