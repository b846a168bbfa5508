"""Ways to play an agent in a test: directly as a study, or through pytest as a user would."""

import json
import re
import shutil
import sys
import textwrap
from dataclasses import replace

from pytest_setshift import Domain, Schedule
from pytest_setshift.agents.specs import scripted_agent
from pytest_setshift.core.agent import AgentConfig, as_agent
from pytest_setshift.engine.play import play
from pytest_setshift.engine.run import Run
from pytest_setshift.engine.scoring import ScoredStudy
from pytest_setshift.engine.spec import Player, Spec
from pytest_setshift.experiments.scramble.design import ScrambleDesign
from pytest_setshift.experiments.scramble.dynamics import resolve_dynamics
from pytest_setshift.experiments.scramble.environment import ScrambleSetting
from pytest_setshift.experiments.scramble.sysadmin import SYSADMIN
from pytest_setshift.experiments.scramble.world import resolve_size
from pytest_setshift.experiments.shift.design import ShiftDesign
from pytest_setshift.experiments.shift.schedule import resolve_schedule
from pytest_setshift.experiments.shift.setting import ShiftSetting

# Other packages' plugins are slow to find and import, and pytest's unraisableexception plugin
# collects garbage five times over at the end of each run.
INNER_RUN = {
    "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    "PYTEST_ADDOPTS": "-p setshift -p no:unraisableexception",
}
DIALOGUES = {design.kind: design.dialogue for design in (ShiftDesign, ScrambleDesign)}
KEYS = {
    "name": "tiny",
    "requests": {"templates": ["Find {topic}."], "values": {"topic": list("uvwxyz")}},
    "parameters": {"type": "object", "properties": {"query": {"type": "string"}}},
    "success": {"found": "{topic}"},
    "groups": [{"name": name, "tools": [{"name": name}]} for name in "abc"],
}
TINY = Domain(**KEYS)
LINE = Schedule(["AB"], turns=2)

# Follows the working group as `sim:adaptive` does, and notes each turn in turns.log.
AGENTS = """
import os

def log(text):
    with open(os.environ["TURNS_LOG"], "a") as file:
        file.write(text + "\\n")

def follow(turn, memory):
    log(str(os.getpid()))
    names = [tool.name for tool in turn.tools]
    for name in sorted(names, key=lambda name: name != memory.get("last")):
        if turn.call(name, {})["ok"]:
            memory["last"] = name
            return "found it"

def agent(turn):
    turn.add_usage(input_tokens=100, output_tokens=10, cached_tokens=40)
    return follow(turn, turn.state)
"""


def agent_config(kind="shift", model=None, options=None, base_url=None, timeout=1):
    return AgentConfig(
        dialogue=DIALOGUES[kind],
        model=model,
        options=options or {},
        base_url=base_url,
        timeout=timeout,
    )


def play_design(design, agent, replicates=1, seed=0, **run):
    """A `ScoredStudy` of all the design's paths. `replicates` is a number or a range."""
    if isinstance(agent, str):
        player, agent = Player(agent), scripted_agent(agent, design.dialogue)
    else:
        config = replace(agent_config(), dialogue=design.dialogue)
        player, agent = Player("test"), as_agent(agent, config)
    replicates = replicates if isinstance(replicates, range) else range(replicates)
    paths = tuple(design.paths)
    spec = Spec(design=design, player=player, seed=seed, paths=paths, replicates=replicates.stop)
    outcome = play(spec, agent, replicates, Run(**run))
    if outcome.interruption:
        raise outcome.interruption
    return ScoredStudy(outcome)


def shift_study(
    agent, schedule=LINE, *, domain=TINY, replicates=1, window=None, prefer=None, **run
):
    schedule = resolve_schedule(schedule, len(domain.groups))
    design = ShiftDesign(ShiftSetting(domain, None, None), schedule, window, prefer)
    return play_design(design, agent, replicates, **run)


def shift(*arguments, **keywords):
    study = shift_study(*arguments, **keywords)
    return study.pool(study.spec.paths)


def scramble(
    agent, dynamics="base", *, replicates=1, world=SYSADMIN, tasks=None, functions=None, **run
):
    size = resolve_size(world, tasks, functions)
    name, dynamics = resolve_dynamics(dynamics, world, size.functions)
    design = ScrambleDesign(ScrambleSetting(world, dynamics, None, size), name)
    return play_design(design, agent, replicates, **run).result(name)


class Project:
    """A user's folder, with tiny.yaml and bots.py in it."""

    def __init__(self, pytester, monkeypatch):
        self.pytester, self.path = pytester, pytester.path
        self.write("tiny.yaml", json.dumps(KEYS))
        self.write("bots.py", AGENTS)
        monkeypatch.setenv("TURNS_LOG", str(self.path / "turns.log"))
        monkeypatch.setenv("COLUMNS", "100")

    def write(self, name, text):
        file = self.path / name
        file.parent.mkdir(exist_ok=True, parents=True)
        file.write_text(textwrap.dedent(text), encoding="utf-8")
        # Cached bytecode would outlive a change that keeps the size and the second.
        shutil.rmtree(file.parent / "__pycache__", ignore_errors=True)

    def tests(self, text="def test_it(shift_result): assert shift_result.completion == 1", mark=""):
        head = "import pytest\nfrom pytest_setshift import *\nfrom bots import *\n"
        head += f"pytestmark = pytest.mark.shift(domain='tiny.yaml', {mark})\n"
        self.write("test_user.py", head + textwrap.dedent(text))

    def arguments(self, *arguments):
        """With `model=x` short for `--setshift-model=x`, and `=plan` for `--setshift-plan`."""
        spelt = [
            f"--setshift-{each.removeprefix('=')}"
            if re.match(r"[a-z-]*=", each) and each[0] != "-"
            else each
            for each in arguments
        ]
        return ["-p", "setshift", "-p", "no:cacheprovider", *spelt]

    def run(self, *arguments, **keywords):
        return self._noted(self.pytester.runpytest(*self.arguments(*arguments), **keywords))

    def run_apart(self, *arguments):
        arguments = self.arguments("-p", "xdist", *arguments)
        return self._noted(self.pytester.runpytest_subprocess(*arguments, timeout=120))

    def command(self, *arguments):
        return [sys.executable, "-m", "pytest", *self.arguments(*arguments)]

    def _noted(self, result):
        result.text = " ".join(" ".join([*result.outlines, *result.errlines]).split())
        return result

    def turns(self):
        """The turns that bots.py has played since this was last asked."""
        log = self.path / "turns.log"
        count = len(log.read_text().splitlines()) if log.exists() else 0
        log.unlink(missing_ok=True)
        return count

    def last_run(self):
        runs = self.path.glob(".setshift/*/run.json")
        return max(runs, key=lambda file: json.loads(file.read_text())["started"]).parent

    def report(self, name=None):
        file = self.path / name if name else self.last_run() / "report.json"
        return json.loads(file.read_text(encoding="utf-8"))

    def scores(self, name=None):
        return [result["metrics"] for result in self.report(name)["results"]]
