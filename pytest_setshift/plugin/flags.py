"""The command-line options and ini keys, and whether this run has asked to play."""

import os
import shlex
from typing import Any

import pytest

PREFIX = "--setshift"

# name: (what it takes, the type of its ini key if it has one, help)
FLAGS: dict[str, tuple[str | None, Any, str]] = {
    "model": ("PROVIDER:NAME", "string", "the model, or sim:NAME for a scripted agent; repeatable"),
    "agent": ("SPEC", "string", "module:attr, path.py:attr, cmd:COMMAND, hermes or sim:NAME"),
    "base-url": ("URL", "string", "the model server's address; needed for chat:"),
    "option": ("KEY=VALUE", "linelist", "an option for the agent, JSON or text; repeatable"),
    "schedule": ("NAME", "string", "short (default), paper, tour or outage"),
    "replicates": ("N", "int", "repeats of each study (default 8); overrides markers"),
    "seed": ("N", "int", "the seed of all replicates (default 0)"),
    "concurrency": ("N", "int", "conversations at once, per process (default 8)"),
    "timeout": ("SECONDS", "float", "the longest that an agent may be silent (default 600)"),
    "agent-errors": ("fail|score", "string", "what a crash or timeout does (default fail)"),
    "budget-turns": ("N", "int", "the most turns that the run may play"),
    "budget-tokens": ("N", "int", "stop once the run has used so many tokens"),
    "budget-usd": ("X", "float", "stop once the run has cost so many dollars"),
    "price": ("IN,OUT[,CACHED]", "string", "dollars per million tokens"),
    "plan": (None, None, "print what would be played, and call no agent"),
    "dir": ("PATH", "string", "where runs are kept (default .setshift)"),
    "resume": ("RUN", None, "reuse the finished segments of a run: its name, folder or last"),
    "report": ("PATH", "linelist", "write a .json, .md, .html or .csv report; repeatable"),
    "baseline": ("PATH", "string", "fail if the run is worse than this .json report"),
    "exact": (None, "bool", "with a baseline: any worsening fails"),
}


def key(name: str) -> str:
    return "setshift_" + name.replace("-", "_")


def declare(parser: pytest.Parser) -> None:
    group = parser.getgroup("setshift", "does an LLM agent adapt when its tools change")
    group.addoption(PREFIX, action="store_true", help="play agents, as the ini file sets them up")
    for name, (metavar, ini_type, text) in FLAGS.items():
        if metavar:
            group.addoption(f"{PREFIX}-{name}", action="append", metavar=metavar, help=text)
        else:
            group.addoption(f"{PREFIX}-{name}", action="store_true", help=text)
        if ini_type:
            parser.addini(key(name), text, ini_type, default=None)


def requested(config: pytest.Config) -> bool:
    """Whether one of our options was typed. In `addopts` it would make a bare `pytest` spend."""
    if not (config.getoption("setshift") or any(config.getoption(key(name)) for name in FLAGS)):
        return False
    typed = [*shlex.split(os.environ.get("PYTEST_ADDOPTS", "")), *config.invocation_params.args]
    return any(str(argument).startswith((PREFIX, "@")) for argument in typed)
