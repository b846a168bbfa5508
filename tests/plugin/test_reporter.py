"""What a run prints and writes."""

import json
import os
import pty
import subprocess
from importlib.resources import files
from xml.etree import ElementTree

import jsonschema
import pytest
from plugin.support import AGENT, ONE

from pytest_setshift.formats.report import Report

SCHEMA = json.loads((files("pytest_setshift") / "schemas/report.schema.json").read_text())
BOTH = "def test_shift(shift_tree): ...\ndef test_scramble(scramble_result): ..."


@pytest.mark.parametrize("agent", ["adaptive", "stubborn"])
def test_the_summary_fits_100_columns(project, agent):
    project.tests(BOTH)
    result = project.run(f"model=sim:{agent}", "replicates=3")
    summary = result.outlines[next(i for i, x in enumerate(result.outlines) if "= setshift" in x) :]
    assert max(map(len, summary)) <= 100
    assert "(scripted, not a language model)" in result.text
    assert "base 1.00 (0.29-1.00) 5.00 72.0" in result.text
    if agent == "stubborn":
        # It completes 3 of ABC's 13 turns.
        result.stdout.fnmatch_lines(
            ["ABC * 0.23 (*)  0.00 (0.00-0.71)  0.63 * stays on the old group"]
        )
    assert "cost" not in "".join(summary)


def test_the_summary_shows_what_was_spent(project):
    project.tests()
    text = project.run(AGENT, ONE, "price=10,100,1").text
    dollars = 53 * (60 * 10 + 10 * 100 + 40 * 1) / 1e6
    assert f"53 turns, 53 requests, 5,300 tokens in (2,120 cached), 530 out, ${dollars:.4f}" in text
    assert "cost unknown" in project.run(AGENT, ONE).text


def test_a_warning_about_several_studies_is_printed_once(project):
    project.tests(mark="endpoints='ABB', policy=[None, 'adaptive']")
    text = project.run(AGENT, ONE, "model=big").text
    assert text.count("never read turn.model") == 1
    assert "drop the policy (bots:agent big on tiny, short, policy adaptive)" in text


def test_the_json_report_is_stable_and_fits_its_schema(project):
    project.tests(BOTH)
    for name, concurrency in (("one.json", 1), ("out/many.JSON", 8)):
        project.run(
            "model=sim:adaptive", "replicates=2", f"report={name}", f"concurrency={concurrency}"
        )
    report = project.report("one.json")
    jsonschema.validate(report, SCHEMA)
    assert report["results"] == project.report("out/many.JSON")["results"]
    assert (report["format"], report["complete"], len(report["results"])) == (3, True, 9 + 6)
    entry = report["results"][1]
    assert [entry[key] for key in ("kind", "domain", "schedule", "endpoint")] == [
        "shift",
        "tiny",
        "short",
        "ABA",
    ]
    assert entry["metrics"]["phi"]["values"] == pytest.approx([25 / 36, 25 / 42])
    for study in report["studies"]:
        del study["wording"]
    assert "Find" not in json.dumps(report)  # Each request begins so.


def test_the_published_schema_is_the_models():
    assert Report.model_json_schema() == SCHEMA


def test_junit_has_the_headline_metrics(project):
    project.tests(mark="endpoints='ABB'")
    project.run("model=sim:exhaustive", ONE, "--junitxml=junit.xml")
    found = ElementTree.parse(project.path / "junit.xml").iter("property")
    properties = {each.get("name"): float(each.get("value")) for each in found}
    assert properties == pytest.approx({"setshift.phi": 1 / 9, "setshift.completion": 1}, abs=1e-6)


def test_labels_that_the_agent_ignores_are_flagged(project):
    project.tests(mark="policy='adaptive'")
    text = project.run(AGENT, ONE, "model=big").text
    assert "never read turn.model" in text
    assert "never read turn.system" in text
    assert len(project.report()["studies"][0]["warnings"]) == 2
    project.write(
        "reader.py", "def agent(turn): return (turn.call('a'), turn.model + turn.system)[1]"
    )
    assert "never read" not in project.run("agent=reader:agent", ONE, "model=big").text


def test_an_agent_that_cannot_fork_is_told_its_cost(project):
    project.write("plain.py", "class Agent:\n def __call__(self, turn): turn.call('a')")
    project.tests()
    text = project.run("agent=plain:Agent", ONE, "schedule=paper", "--tb=no").text
    assert "605 turns to play" in text
    assert "605 turns per replicate instead of 265" in text


def test_an_ascii_console_gets_the_summary_and_the_report_keeps_its_text(project, monkeypatch):
    project.tests(
        "def test_it(shift_tree): assert shift_tree.phi > 1", mark="policy=Policy('丁寧', '丁寧に')"
    )
    for name, value in {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}.items():
        monkeypatch.setenv(name, value)
    result = project.run_apart("model=sim:adaptive", ONE, "report=out.json")
    result.stdout.fnmatch_lines(["in order *(phi)*", "ABC *"])
    assert project.report("out.json")["results"][0]["policy"] == "丁寧"


def test_progress_is_plain_in_ci_and_live_on_a_terminal(project, monkeypatch):
    project.tests()
    result = project.run(AGENT, ONE)
    result.stdout.re_match_lines([r"setshift: turn \d+ of 53, [\d,]+ tokens: bots:agent on tiny"])
    assert "\x1b" not in result.text

    monkeypatch.setenv("PY_COLORS", "1")
    reader, terminal = pty.openpty()
    subprocess.run(project.command(AGENT, ONE, "-q", "--no-summary"), stdout=terminal, check=True)
    shown = os.read(reader, 10_000)
    os.close(reader), os.close(terminal)
    assert b"\rsetshift: turn " in shown
    assert b"\r\x1b[K" in shown


def test_an_agent_without_one_valid_call_is_flagged(project):
    project.tests("def typo(turn): turn.call('search')\ndef test_it(shift_tree): ...")
    assert "not one call was valid" in project.run("agent=test_user:typo", ONE).text
