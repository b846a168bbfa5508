"""A run goes on from the segments of an earlier one."""

import json
import random
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from plugin.support import AGENT, MOODY, TREE, TWO, logged, segments, wait_for

from pytest_setshift.cli import main


def test_a_finished_run_is_rechecked_for_free(project):
    project.write("pytest.ini", "[pytest]")
    for command in (
        "init -q",
        "add pytest.ini",
        "-c user.name=t -c user.email=t@example.com commit -qm t",
    ):
        subprocess.run(["git", *command.split()], check=True)
    revision = subprocess.check_output(
        ["git", "rev-parse", "--short=12", "HEAD"], text=True
    ).strip()
    project.tests()
    project.run(AGENT, TWO)
    first = project.last_run().name
    assert ".setshift" not in subprocess.check_output(["git", "status", "--short"], text=True)
    assert project.turns() == 106

    project.run(AGENT, TWO, "resume=last", "-k", "ABB")  # must not drop the others from `last`
    project.tests("def test_it(shift_result): assert shift_result.phi > 0.7")
    result = project.run(AGENT, TWO, "resume=last")
    result.assert_outcomes(passed=1, failed=8)
    assert f"reused: 22 segments from run {first} (revision {revision}-dirty-" in result.text
    assert project.turns() == 0
    project.run(AGENT, "replicates=3", f"resume=.setshift/{first}")
    assert project.turns() == 53
    project.run(AGENT, TWO)
    assert project.turns() == 106


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("seed=1", "seed was 0 and is now 1"),
        ("model=x", "model was [] and is now ['x']"),
        ("option=a=1", "options was {} and is now {'a': 1}"),
        ("base-url=http://127.0.0.1:9/v1", "the base URL was None"),
        ("agent-errors=score", "agent-errors was 'fail' and is now 'score'"),
        ("agent=sim:adaptive", "agent was 'bots:agent'"),
    ],
)
def test_resume_refuses_another_run(project, change, message):
    project.tests(mark="endpoints='ABB'")
    project.run(AGENT, TWO)
    result = project.run(AGENT, TWO, "resume=last", change)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert message in result.text


def test_resume_never_reuses_another_setting(project):
    project.tests(mark="endpoints='ABB'")
    project.run(AGENT, TWO)
    project.write("tiny.yaml", (project.path / "tiny.yaml").read_text().replace("Find", "Seek"))
    project.run(AGENT, TWO, "resume=last")
    assert project.turns() == 2 * 26


def test_resume_refuses_a_model_that_a_marker_has_changed(project):
    project.tests(mark="endpoints='ABB', model='old'")
    project.run(AGENT, TWO)
    project.tests(mark="endpoints='ABB', model='new'")
    result = project.run(AGENT, TWO, "resume=last")
    assert "played by bots:agent old, and is now by bots:agent new" in result.text
    assert project.turns() == 26


@pytest.mark.parametrize(("errors", "is_refused"), [("fail", False), ("score", True)])
def test_the_timeout_matters_to_resume_only_where_it_is_scored(project, errors, is_refused):
    project.tests(mark="endpoints='ABB', replicates=1")
    project.run(AGENT, f"agent-errors={errors}", "timeout=50")
    result = project.run(AGENT, f"agent-errors={errors}", "timeout=60", "resume=last")
    assert ("the timeout was 50.0 and is now 60.0" in result.text) == is_refused
    assert (result.ret == pytest.ExitCode.USAGE_ERROR) == is_refused


def test_an_agent_without_a_name_is_resumed_under_another_selection(project):
    project.tests("@pytest.mark.shift(agent=lambda t: agent(t))\ndef test_it(shift_result): ...")
    project.run(TWO)
    project.run(TWO, "resume=last", "test_user.py::test_it[ABAA]").assert_outcomes(passed=1)
    assert project.turns() == 106


@pytest.mark.parametrize(
    "damage", [lambda b: b[: len(b) // 2], lambda b: b"", lambda b: b.replace(b"true", b"null", 1)]
)
def test_a_damaged_segment_is_played_again_with_its_descendants(project, damage):
    project.tests()
    project.run(AGENT, TWO)
    scores, _ = project.scores(), project.turns()
    [file] = [f for f in segments(project.last_run()) if re.match(r"0_A-3_B-5_C-5_\w{8}\.", f.name)]
    file.write_bytes(damage(file.read_bytes()))
    result = project.run(AGENT, TWO, "resume=last")
    assert "1 damaged segment file" in result.text
    assert (project.turns(), project.scores()) == (4 * 5, scores)


def test_last_is_not_what_a_bare_pytest_played(project, capsys, monkeypatch):
    project.tests(mark="endpoints='ABB'")
    project.run(AGENT, TWO)
    project.tests(mark="endpoints='ABB', agent='sim:random'")
    project.run()
    capsys.readouterr()
    monkeypatch.chdir(project.pytester.mkdir("below"))
    assert main(["report", "last"]) == 0
    assert "bots:agent" in capsys.readouterr().out


def test_a_run_that_is_killed_at_random_moments_resumes_to_the_same_scores(project, monkeypatch):
    project.write("moody.py", MOODY)
    project.tests(TREE)
    arguments = ["agent=moody:agent", "replicates=4", "concurrency=2"]
    project.run(*arguments, "dir=clean", "report=clean.json")
    total, rng = project.turns(), random.Random(0)

    monkeypatch.setenv("PAUSE", "0.01")
    monkeypatch.setenv("TMPDIR", str(project.path))  # a killed run cannot remove its folders
    for kills in range(3):
        moment = logged(project) + rng.randint(1, 50)
        process = subprocess.Popen(project.command(*arguments, *["resume=last"][:kills]))
        wait_for(lambda: logged(project) >= moment)  # noqa: B023
        process.kill()
        process.wait()
    assert project.report()["complete"] is False
    assert main(["report", "last"]) == 0
    monkeypatch.delenv("PAUSE")
    project.run(*arguments, "resume=last")
    assert project.scores() == project.scores("clean.json")
    assert total <= project.turns() <= total + 3 * 2 * 5  # kills x conversations x turns


@pytest.fixture
def format_2(project):
    """A run that 40a0317 made, of tests that it let share play and told apart by their code."""
    shutil.copytree(
        Path(__file__).parents[1] / "stored/shared-play-2", project.path, dirs_exist_ok=True
    )
    return project


def turns_spent(project):
    return sum(study["spent"]["turns"] for study in project.report()["studies"])


def test_each_test_goes_on_from_what_it_read_in_a_run_of_format_2(format_2):
    result = format_2.run("suite.py", "resume=run")
    result.assert_outcomes(passed=8)
    assert "tests that now play apart had one play in the resumed run" in result.text
    # Only the call after the patch is played again: that run does not say which call it was.
    assert turns_spent(format_2) == 2
    shutil.rmtree(format_2.path / "run")
    format_2.run("suite.py", "resume=last").assert_outcomes(passed=8)
    assert turns_spent(format_2) == 0
    [study, _] = [each["id"] for each in format_2.report()["studies"] if each["kind"] == "change"]
    assert main(["show", "last", f"--study={study}", "--change=doubled"]) == 0


def test_a_test_that_may_not_have_run_gets_no_shared_play_of_format_2(format_2):
    report = format_2.report("run/report.json") | {"complete": False}
    format_2.write("run/report.json", json.dumps(report))
    for test, turns in [("test_one", 0), ("EachTest and two", 2)]:
        format_2.run("suite.py", "resume=run", "-k", test).assert_outcomes(passed=1, deselected=7)
        assert turns_spent(format_2) == turns


def test_a_run_of_format_2_is_not_resumed_under_a_new_fixture(format_2):
    format_2.write("conftest.py", "import pytest\n@pytest.fixture(autouse=True)\ndef lite(): ...")
    result = format_2.run("suite.py", "resume=run", "-k", "stocked")
    assert (result.ret, "lite in ." in result.text) == (pytest.ExitCode.USAGE_ERROR, True)


def test_a_baseline_of_format_2_gates_tests_that_now_play_apart(format_2):
    result = format_2.run("suite.py", "baseline=run/report.json", "=exact")
    gate = format_2.report()["gate"]
    assert (result.ret, gate["unmatched"], gate["not_run"]) == (0, [], [])


def test_tests_that_play_apart_are_resumed_one_by_one(project):
    project.tests(
        """
        @pytest.fixture
        def setshift_agent(): return agent
        def test_one(shift_result): ...
        def test_two(shift_result): ...
        def test_call(setshift): setshift.shift()
        """,
        mark="schedule=Schedule(['AB'], turns=1), replicates=1",
    )
    project.run("--setshift", "-k", "one or call")
    project.run("resume=last", "-k", "two or call").assert_outcomes(passed=2, deselected=1)
    project.run("resume=last").assert_outcomes(passed=3)
    assert project.turns() == 3 * 2
