"""What a release has stored opens, whole, in every later one. The samples are never edited."""

import json
import shutil
from pathlib import Path

import pytest

from pytest_setshift import Domain
from pytest_setshift.cli import main
from pytest_setshift.formats.report import FORMAT, read_report

SAMPLES = sorted(Path(__file__).parent.glob("format-*"))


@pytest.fixture(params=SAMPLES, ids=lambda sample: sample.name)
def stored(request, project):
    shutil.copytree(request.param, project.path, dirs_exist_ok=True)
    return project


def number_of_tests(stored):
    return stored.report("run/report.json")["tests"]["passed"]


def within(old, new):
    """Whether all of `old` is in `new`, which may have gained keys."""
    if isinstance(old, dict):
        return all(key in new and within(value, new[key]) for key, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(within, old, new))
    return old == new


def test_the_domain(stored):
    domain = Domain.load("domain.yaml")
    assert domain.requests.values == {"time": ["9:30", "12:00"]}
    assert (domain.failure.status, domain.groups[1].tools[0].failure.timeout) == (429, True)


def test_the_run_is_resumed_for_free_and_the_report_gates_it(stored):
    result = stored.run("suite.py", "resume=run", "baseline=run/report.json", "=exact")
    result.assert_outcomes(passed=number_of_tests(stored) + 1)  # The gate counts as a test.
    assert "0 turns to play" in result.text
    gate = stored.report()["gate"]
    assert (gate["unmatched"], gate["not_run"]) == ([], [])


def test_an_agent_goes_on_from_its_stored_state_and_folder(stored):
    suite = (stored.path / "suite.py").read_text(encoding="utf-8")
    longer = suite.replace('["AB"], turns=1), agent', '["ABA"], turns=1), agent')
    stored.write("suite.py", longer.replace('"2 ||"]', '"2 ||", "3 |||"]'))
    result = stored.run("suite.py", "resume=run")
    result.assert_outcomes(passed=number_of_tests(stored))
    assert "1 turn to play" in result.text


def test_the_run_is_rendered_and_shown(stored, capsys):
    outputs = [f"--output=out.{suffix}" for suffix in ("json", "md", "html", "csv")]
    assert main(["report", "run", *outputs]) == 0
    old = json.loads((stored.path / "run/report.json").read_text(encoding="utf-8"))
    assert within(old["results"], stored.report("out.json")["results"])
    assert main(["show", "run", f"--study={old['studies'][0]['id']}"]) == 0
    assert "The café, at" in capsys.readouterr().out
    assert main(["show", "run", "--dynamics=all"]) == 0
    assert capsys.readouterr().out.count("Correct.") == 5


def test_the_report_is_migrated_whole_and_then_stays_as_it_is(stored):
    old = json.loads((stored.path / "run/report.json").read_text(encoding="utf-8"))
    report = read_report(stored.path / "run/report.json")
    stored.write("new.json", report.to_json())
    migrated = read_report(stored.path / "new.json")
    assert migrated.to_json() == report.to_json()

    new = stored.report("new.json")
    for entry, study in zip(new["studies"], migrated.studies, strict=True):
        entry["wording"] = migrated.wording_of(study)
    for entry in old["studies"]:
        if entry.get("wording_as"):
            del entry["wording"]
    assert within(old | {"format": FORMAT}, new)


def test_the_report_gates_a_fresh_run_and_catches_a_worse_agent(stored):
    gate = ("suite.py", "baseline=run/report.json", "=exact")
    stored.run(*gate).assert_outcomes(passed=number_of_tests(stored) + 1)
    suite = (stored.path / "suite.py").read_text(encoding="utf-8")
    stored.write("suite.py", suite.replace('"north_ask", "south_ask")', '"north_ask")'))
    stored.run(*gate)
    changes = stored.report()["gate"]["changes"]
    assert "completion" in [each["metric"] for each in changes if each["verdict"] == "regressed"]


def test_a_new_change_forks_from_a_stored_control(project):
    shutil.copytree(Path(__file__).with_name("format-3"), project.path, dirs_exist_ok=True)
    suite = (project.path / "suite.py").read_text(encoding="utf-8")
    project.write("suite.py", suite.replace('changes=["late_write",', 'changes=["declined",'))
    project.run("suite.py", "-k", "scenarios", "resume=run").assert_outcomes(passed=3)
    # In each of two replicates, the branch has only the turn of the refund.
    assert project.report()["studies"][0]["spent"]["turns"] == 2
