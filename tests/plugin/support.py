"""What several of the plugin's test files need."""

import time

import pytest

AGENT, ONE, TWO = "agent=bots:agent", "replicates=1", "replicates=2"
TREE = "def test_it(shift_tree): ..."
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


def refused(project, message, *arguments):
    result = project.run(*arguments)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert result.text.count(message) == 1
    assert "Traceback" not in result.text
    assert project.turns() == 0
    assert not (project.path / ".setshift").exists()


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
