"""Runs that lose nothing."""

import errno
import json
import os
import random
import re
import shlex
import signal
import subprocess
import time
from pathlib import Path

import pytest

from pytest_setshift.cli import main

AGENT, TWO = "agent=bots:agent", "replicates=2"
MOODY = """
    import random, time
    from bots import *

    def agent(turn):
        log("")
        if os.environ.get("DOWN") and len(turn.state.get("past", [])) == 10:
            raise ConnectionError("the provider is down")
        time.sleep(float(os.environ.get("PAUSE", 0)))
        past = turn.state.setdefault("past", [])
        notes = turn.workdir / "notes"
        with notes.open("a") as file:
            file.write(turn.prompt)
        rng = random.Random(repr([turn.seed, past, notes.read_text()]))
        past.append([turn.call(name)["ok"] for name in rng.sample("abc", 2)])
"""
TREE = "def test_it(shift_tree): ..."


def segments(run):
    return sorted(run.glob("segments/*/*.jsonl"))


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def logged(project):
    log = project.path / "turns.log"
    return log.stat().st_size if log.exists() else 0


def test_an_outage_is_an_error_that_xfail_does_not_hide(project, monkeypatch):
    project.write("moody.py", MOODY)
    project.tests(
        """
        @pytest.mark.xfail
        def test_it(shift_result): ...
        @pytest.mark.xfail
        def test_inside(setshift): setshift.shift()
        @pytest.mark.shift(agent="sim:adaptive")
        def test_other_study(shift_tree): ...
    """,
        mark="share='one'",
    )
    monkeypatch.setenv("DOWN", "1")
    result = project.run("agent=moody:agent", TWO, "report=out.json")
    result.assert_outcomes(errors=9, failed=1, passed=1)
    assert "turn 11: the agent raised ConnectionError: the provider is down" in result.text
    assert project.report("out.json")["complete"] is False

    monkeypatch.delenv("DOWN")
    project.turns()
    command = shlex.split(next(line for line in result.outlines if "--setshift-resume" in line))
    project.pytester.runpytest(*command[1:]).assert_outcomes(xpassed=10, passed=1)
    assert 2 * 45 <= project.turns() <= 2 * 50
    assert project.report("out.json")["complete"] is True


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


def test_resume_never_reuses_another_setting(project):
    project.tests(mark="endpoints='ABB'")
    project.run(AGENT, TWO)
    project.write("tiny.yaml", (project.path / "tiny.yaml").read_text().replace("Find", "Seek"))
    project.run(AGENT, TWO, "resume=last")
    assert project.turns() == 2 * 26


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


def test_a_full_disk_stops_the_run_and_leaves_earlier_segments_whole(project, monkeypatch):
    project.tests(TREE, mark="policy=[None, 'adaptive']")
    write = Path.write_bytes

    def write_until_full(path, data):
        if len(list(project.path.glob(".setshift/*/segments/*/*.jsonl"))) >= 2:
            write(path, data[:10])
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(path, data)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", write_until_full)
        result = project.run(AGENT, "replicates=1", "concurrency=1")
    result.assert_outcomes(errors=2)
    assert "No space left on device" in result.text
    assert project.turns() == 3 + 5 + 5
    assert "damaged" not in project.run(AGENT, "replicates=1", "resume=last").text
    assert project.turns() == 2 * 53 - 8


def test_killed_at_random_moments_and_resumed(project, monkeypatch):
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


@pytest.mark.parametrize("workers", [[], ["-p", "xdist", "-n1"]])
@pytest.mark.usefixtures("interruptible")
def test_ctrl_c_returns_although_the_agent_hangs(project, workers):
    project.tests(
        """
        import time
        def hangs(turn):
            follow(turn, turn.state)
            if turn.state["last"] == "c":
                open("hanging", "w").close()
                time.sleep(600)
        def test_it(shift_result): ...
        """,
        mark="endpoints=['ABB', 'ABC']",
    )
    command = project.command("agent=test_user:hangs", "replicates=1", "report=out.json", *workers)
    process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, start_new_session=True)
    wait_for(lambda: Path("hanging").exists() and len(segments(project.last_run())) == 3)
    os.killpg(process.pid, signal.SIGINT)
    output = process.communicate(timeout=60)[0]
    assert process.returncode == pytest.ExitCode.INTERRUPTED
    assert f"--setshift-resume={project.last_run().name}" in output
    report = project.report("out.json")
    assert report["complete"] is False
    assert [result["endpoint"] for result in report["results"]] == ["ABB"]


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_a_worker_stops_when_its_controller_dies(project, ending):
    project.tests(
        """
        import atexit, time
        def slow(turn):
            atexit.register(open, "ended", "w")
            time.sleep(0.1)
            return agent(turn)
        def test_it(shift_tree): ...
        """
    )
    command = project.command("agent=test_user:slow", "concurrency=1", "-p", "xdist", "-n1")
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as controller:
        wait_for(lambda: logged(project))
        controller.send_signal(ending)
    project.turns()
    wait_for(Path("ended").exists)
    # xdist alone would let the worker go on for five seconds, which is fifty turns.
    assert project.turns() < 20


def test_stopping_at_the_first_failure_is_incomplete(project):
    project.tests("def test_it(shift_tree): assert False", mark="policy=[None, 'adaptive']")
    project.run(AGENT, TWO, "-x")
    assert project.report()["errors"] == ["pytest stopped with 1 test left"]


def test_two_runs_at_once(project, monkeypatch):
    project.write("moody.py", MOODY)
    project.tests(TREE)
    monkeypatch.setenv("PAUSE", "0.02")
    processes = [subprocess.Popen(project.command("agent=moody:agent", TWO)) for _ in range(2)]
    assert [process.wait(60) for process in processes] == [0, 0]
    one, other = (json.loads(f.read_text()) for f in project.path.glob(".setshift/*/report.json"))
    assert one["results"] == other["results"]
    assert (one["complete"], project.turns()) == (True, 2 * 106)


def test_scored_agent_errors_are_counted(project, monkeypatch):
    project.write("moody.py", MOODY)
    project.tests(TREE, mark="endpoints='ABB'")
    monkeypatch.setenv("DOWN", "1")
    result = project.run("agent=moody:agent", TWO, "agent-errors=score")
    assert "agent errors: 6 turns scored as not completed" in result.text
    assert project.report()["complete"] is True


def test_resume_refuses_a_model_that_a_marker_has_changed(project):
    project.tests(mark="endpoints='ABB', model='old'")
    project.run(AGENT, TWO)
    project.tests(mark="endpoints='ABB', model='new'")
    result = project.run(AGENT, TWO, "resume=last")
    assert "played by bots:agent old, and is now by bots:agent new" in result.text
    assert project.turns() == 26


def test_last_is_not_what_a_bare_pytest_played(project, capsys, monkeypatch):
    project.tests(mark="endpoints='ABB'")
    project.run(AGENT, TWO)
    project.tests(mark="endpoints='ABB', agent='sim:random'")
    project.run()
    capsys.readouterr()
    monkeypatch.chdir(project.pytester.mkdir("below"))
    assert main(["report", "last"]) == 0
    assert "bots:agent" in capsys.readouterr().out


def test_a_close_that_raises_loses_nothing(project):
    project.tests("""
        class Agent:
            def __call__(self, turn): turn.call("a")
            def close(self): raise OSError("already closed")
        def test_it(shift_tree): ...
    """)
    result = project.run("agent=test_user:Agent", TWO)
    result.assert_outcomes(passed=1)
    assert "warning: in close(), the agent raised OSError: already closed" in result.text
