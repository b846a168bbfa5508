"""How much memory large answers of tools take, and whether it adds up over studies."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

SUITE = """
import os, random, pytest
from pytest_setshift import Domain

KILOBYTES = int(os.environ["KILOBYTES"])

def tool(name):
    def read(key: int):
        return {"key": key, "text": random.Random(key).randbytes(500 * KILOBYTES).hex()}
    read.__name__ = name
    return read

names = [f"store_{number}" for number in range(int(os.environ["STUDIES"]))]
requests = {name: [f"{name} {key}" for key in range(4)] for name in names}
DOMAIN = Domain.from_tools(list(map(tool, names)), name="stores", requests=requests, run=names)

def agent(turn):
    name, key = turn.prompt.split()
    return "Found." if turn.call(name, {"key": int(key)})["ok"] else "It failed."

pytestmark = pytest.mark.change(DOMAIN, agent=agent, judge=lambda turn: False)

def test_each_change(change_result): ...
def test_each_tool_again(change_tree): ...
"""


def peak_megabytes(studies, *options, kilobytes=100):
    """Of a whole run of pytest, in which each tool has a study."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "test_it.py").write_text(SUITE)
        run = subprocess.Popen(
            [sys.executable, "-m", "pytest", *options],
            cwd=folder,
            env=os.environ | {"STUDIES": str(studies), "KILOBYTES": str(kilobytes)},
            stdout=subprocess.DEVNULL,
        )
        _, status, usage = os.wait4(run.pid, 0)
    assert status == 0
    # macOS counts bytes, and Linux kilobytes.
    return usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def ratio(title, *options):
    one, ten = peak_megabytes(1, *options), peak_megabytes(10, *options)
    print(f"{title}: one study of 100 KB answers takes {one:.0f} MB, and ten take {ten:.0f} MB.")
    return ten / one


def growth_with_size():
    small, large = (
        peak_megabytes(1, "--setshift-report=report.html", kilobytes=size) for size in (1, 1000)
    )
    print(f"One study of 1 KB answers takes {small:.0f} MB, and of 1 MB answers {large:.0f} MB.")
    return large / small


if __name__ == "__main__":
    plain = ratio("With a JSON report", "--setshift-report=report.json")
    with_page = ratio("With an HTML report", "--setshift-report=report.html")
    growth = growth_with_size()
    sys.exit(max(plain, with_page) > 2 or growth > 5)
