import subprocess
import sys

import pytest

from pytest_setshift import plugin
from pytest_setshift.cli import main

AGENT, TWO = "agent=bots:agent", "replicates=2"
TESTS = """
    def test_each(shift_result): ...
    def test_tree(shift_tree): ...
    @pytest.mark.shift(policy="adaptive")
    def test_other(shift_result): ...
    @pytest.mark.scramble(dynamics=["drift", "window"], agent="sim:adaptive")
    def test_scramble(scramble_result): ...
"""
SOCKET_WORKER = """
import socket
from execnet.gateway_base import get_execmodel
from execnet.script import socketserver

socketserver.execmodel = get_execmodel("main_thread_only")
listener = socket.create_server(("127.0.0.1", 0))
print(listener.getsockname()[1], flush=True)
socketserver.startserver(listener, loop=False)
"""


def distribute(project, *arguments):
    """The controller runs in this process, which saves starting one."""
    return project.run("-p", "xdist", *arguments)


def summary(report):
    return (
        report["results"],
        [(s["spent"], s["pooled"]) for s in report["studies"]],
        report["tests"],
    )


@pytest.fixture
def serial(project):
    project.tests(TESTS)
    project.run(AGENT, TWO)
    assert project.turns() == 4 * 53
    return summary(project.report())


@pytest.mark.parametrize("dist", ["load", "loadgroup"])
def test_workers_pay_once_and_score_alike(project, serial, dist):
    result = distribute(project, AGENT, TWO, "-n2", f"--dist={dist}")
    result.assert_outcomes(passed=21)
    assert "232 turns to play in 4 studies" in result.text
    assert (project.turns(), summary(project.report())) == (4 * 53, serial)
    if dist == "load":
        distribute(project, AGENT, TWO, "-n2", "resume=last").assert_outcomes(passed=21)
        assert project.turns() == 0


def test_workers_that_share_no_disk(project, serial, tmp_path):
    workers, specs = [], []
    try:
        for name in ("one", "two"):
            home = tmp_path / name
            home.mkdir()
            command = [sys.executable, "-c", SOCKET_WORKER]
            workers.append(subprocess.Popen(command, cwd=home, stdout=subprocess.PIPE, text=True))
            specs.append(
                f"--tx=socket=127.0.0.1:{workers[-1].stdout.readline().strip()}//chdir={home}"
            )
        result = distribute(project, AGENT, TWO, "--dist=loadgroup", "--rsyncdir=.", *specs)
    finally:
        for worker in workers:
            worker.kill()
            worker.communicate()
    result.assert_outcomes(passed=21)
    assert (project.turns(), summary(project.report())) == (4 * 53, serial)
    assert all(list(tmp_path.glob(f"{name}/**/*.jsonl")) for name in ("one", "two"))
    assert main(["show", "last", "--dynamics=drift"]) == 0  # transcripts came home


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--dist=load"], "need --dist=loadgroup"),
        (["--dist=loadgroup", "budget-turns=999"], "a budget"),
    ],
)
def test_what_such_workers_cannot_do_is_refused(project, arguments, message):
    project.tests()
    result = distribute(project, AGENT, "--tx=popen//chdir=elsewhere", *arguments)
    assert (result.ret, message in result.text) == (pytest.ExitCode.USAGE_ERROR, True)


def test_a_budget_covers_all_local_workers(project):
    project.tests(TESTS)
    distribute(project, AGENT, "-n2", "--dist=loadgroup", "concurrency=1", "budget-tokens=2200")
    assert 20 <= project.turns() <= 22
    assert project.report()["complete"] is False


def test_a_lost_segment_is_not_tried_by_every_worker(project):
    project.tests("def crash(turn): log(''), 1 / 0\ndef test_it(shift_result): ...")
    distribute(project, "agent=test_user:crash", "replicates=1", "-n2").assert_outcomes(errors=9)
    assert project.turns() == 1


def test_the_gate_a_bad_marker_and_the_plan(project):
    project.tests("def test_it(shift_result): ...")
    project.run("model=sim:adaptive", "report=base.json")
    result = distribute(project, "model=sim:stubborn", "baseline=base.json", "-n1")
    result.assert_outcomes(passed=9, failed=1)
    assert "424 0 0 0 $0.00 in all" in distribute(project, "model=sim:random", "=plan", "-n2").text

    project.tests(mark="framing='nope'")
    result = distribute(project, AGENT, "-n2")
    assert (result.ret, result.text.count("unknown framing")) == (pytest.ExitCode.USAGE_ERROR, 1)


def test_a_crashed_worker_leaves_the_report_incomplete(project):
    project.tests("def dies(turn): os._exit(1)\ndef test_it(shift_tree): ...")
    assert distribute(project, "agent=test_user:dies", "-n1", "report=out.json").ret == 1
    assert project.report("out.json")["complete"] is False


def test_scripted_markers_in_a_bare_distributed_run(project):
    project.tests(mark="agent='sim:adaptive', replicates=1")
    result = distribute(project, "-n1")
    result.assert_outcomes(passed=9)
    assert "spent: 53 turns" in result.text


def test_a_collection_error_stops_workers_from_spending(project):
    project.tests()
    project.write("test_broken.py", "import nowhere")
    assert distribute(project, AGENT, "-n1").ret != 0
    assert project.turns() == 0


def test_a_remote_worker_takes_its_copy_of_the_project_for_its_root(pytester):
    copy = pytester.mkdir("shop")
    config = pytester.parseconfig()
    config.workerinput = {"setshift": {"project": "shop"}}
    plugin.pytest_cmdline_main(config)
    assert config.rootpath == copy
