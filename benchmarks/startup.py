"""The CPU time that the plugin adds to a run of pytest, unused and in a run of two turns."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

SUITE = """
import pytest
from pytest_setshift import Schedule

@pytest.mark.shift(schedule=Schedule(["AB"], turns=1), replicates=1)
def test_it(shift_result): ...
"""
RUNS = {
    "pytest alone": ["test_plain.py"],
    "with the plugin unused": ["-psetshift", "test_plain.py"],
    "with two scripted turns": ["-psetshift", "test_plays.py", "--setshift-model=sim:adaptive"],
}
REPEATS = 9


def cpu_seconds(folder, arguments):
    # Other plugins would count too, and so would compiling ours again in each run.
    settings = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTHONDONTWRITEBYTECODE": ""}
    command = [sys.executable, "-m", "pytest", *arguments]
    run = subprocess.Popen(
        command, cwd=folder, env=os.environ | settings, stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(run.pid, 0)
    assert status == 0
    return usage.ru_utime + usage.ru_stime


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "test_plain.py").write_text("def test_it(): ...")
        Path(folder, "test_plays.py").write_text(SUITE)
        rounds = [[cpu_seconds(folder, each) for each in RUNS.values()] for _ in range(REPEATS)]
    least = [min(times) for times in zip(*rounds, strict=True)]
    for title, seconds in zip(RUNS, least, strict=True):
        print(f"{title}: {seconds:.2f} s of CPU, of which {seconds - least[0]:.2f} s are ours")
