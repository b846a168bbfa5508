"""How the baseline that users commit grows with the tools, and with the scenarios."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

SUITE = """
import os, pytest
from pytest_setshift import Domain, Scenario

TOOLS, SCENARIOS = int(os.environ["TOOLS"]), int(os.environ["SCENARIOS"])

def tool(name):
    def read(key: int): ...
    read.__name__, read.__doc__ = name, f"Reads one thing from the {name}. " * 6
    return read

names = [f"store_{number}" for number in range(TOOLS)]
if SCENARIOS:
    keys = [(names[key % TOOLS], key) for key in range(SCENARIOS)]
    asked = {"scenarios": [Scenario(f"{n} {key}", calls=[(n, {"key": key})]) for n, key in keys]}
else:
    asked = {"requests": {name: [f"{name} {key}" for key in range(4)] for name in names}}
fakes = dict.fromkeys(names, lambda state, key: {"key": key})
DOMAIN = Domain.from_tools([tool(name) for name in names], name="stores", fakes=fakes, **asked)

def agent(turn):
    name, key = turn.prompt.split()
    return "Found." if turn.call(name, {"key": int(key)})["ok"] else "It failed."

@pytest.mark.change(DOMAIN, agent=agent, judge=lambda turn: False)
def test_it(change_result): ...
"""


def baseline(tools, scenarios=0):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "test_it.py").write_text(SUITE)
        sizes = {"TOOLS": str(tools), "SCENARIOS": str(scenarios)}
        command = [sys.executable, "-m", "pytest", "--setshift-report=baseline.json"]
        subprocess.run(command, cwd=folder, env=os.environ | sizes, check=True, capture_output=True)
        content = Path(folder, "baseline.json").read_bytes()
    kind = f"{scenarios} scenarios" if scenarios else "requests="
    print(
        f"{tools} tools, {kind}: {len(content) / 1000:.0f} kB in {len(content.splitlines())} lines"
    )
    return len(content)


if __name__ == "__main__":
    few, many = baseline(10), baseline(100)
    print(f"Ten times the tools make {many / few:.1f} times the baseline.")
    baseline(5, scenarios=10)
    baseline(5, scenarios=100)
    sys.exit(many > 12 * few)
