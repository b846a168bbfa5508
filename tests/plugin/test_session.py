"""A run that is cut short loses nothing, and never passes."""

import errno
import json
import os
import shlex
import signal
import subprocess
from pathlib import Path

import pytest
from plugin.support import AGENT, MOODY, TREE, TWO, logged, segments, wait_for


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


def test_two_runs_at_once_keep_to_their_own_folders(project, monkeypatch):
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
