"""How a cmd: agent ends, as a user sees it."""

import signal
import subprocess
import sys

import pytest
from adapters.support import is_gone, wait_until
from fake_model import DOMAIN

HANGS = "--setshift-agent=cmd:sh -c 'sleep 600 & echo $$ $! > new; mv new pids; wait'"


@pytest.fixture
def suite(pytester):
    pytester.makefile(".yaml", search=DOMAIN)
    pytester.makepyfile("""
        import pytest

        @pytest.mark.shift(domain="search.yaml", endpoints=["ABA"], replicates=1)
        def test_it(shift_result):
            assert shift_result.completion == 1
    """)
    return pytester


def wait_until_all_are_gone(suite):
    pids = (suite.path / "pids").read_text().split()
    wait_until(lambda: all(is_gone(int(pid)) for pid in pids))


@pytest.mark.parametrize(
    ("command", "lines"),
    [
        ("no-such-program", ["*'no-such-program' was not found*"]),
        ("sh -c 'echo no licence >&2; exit 3'", ["*exited with status 3*", "*no licence*"]),
    ],
)
def test_a_command_that_cannot_play_says_why(command, lines, suite):
    result = suite.runpytest(f"--setshift-agent=cmd:{command}")
    assert result.ret != 0
    pytest.LineMatcher([*result.outlines, *result.errlines]).fnmatch_lines(lines)


def test_a_timeout_kills_the_command(suite):
    result = suite.runpytest(HANGS, "--setshift-timeout=1")
    result.stdout.fnmatch_lines(["*timed out*"])
    wait_until_all_are_gone(suite)


@pytest.mark.usefixtures("interruptible")
def test_ctrl_c_kills_the_command(suite):
    only_ours = ["--disable-plugin-autoload", "-p", "setshift"]  # the others are slow to import
    with subprocess.Popen([sys.executable, "-m", "pytest", *only_ours, HANGS]) as run:
        try:
            wait_until((suite.path / "pids").exists)
        finally:
            run.send_signal(signal.SIGINT)
    assert run.returncode == pytest.ExitCode.INTERRUPTED
    wait_until_all_are_gone(suite)
