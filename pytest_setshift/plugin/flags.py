"""The command-line options and ini keys, and whether this run has asked to play.

pytest loads this file in every run, so it imports nothing heavy. `options.py` reads the values.
"""

import os
import shlex

import pytest

from pytest_setshift.experiments import EXPERIMENTS
from pytest_setshift.experiments.protocol import Flag

PREFIX = "--setshift"
CASES = "_setshift_cases"
"""The fixture that collection parametrizes with what a test plays."""

_OWN_FLAGS = (
    Flag("model", "PROVIDER:NAME", "string", "the model, or a scripted sim:NAME; repeatable"),
    Flag("agent", "SPEC", "string", "module:attr, path.py:attr, cmd:COMMAND, hermes or sim:NAME"),
    Flag("base-url", "URL", "string", "the model server's address; needed for chat:"),
    Flag("option", "KEY=VALUE", "linelist", "an option for the agent, JSON or text; repeatable"),
    Flag("replicates", "N", "int", "repeats of each study (default 8); overrides markers"),
    Flag("seed", "N", "int", "the seed of all replicates (default 0)"),
    Flag("concurrency", "N", "int", "conversations at once, per process (default 8)"),
    Flag("timeout", "SECONDS", "float", "the longest that an agent may be silent (default 600)"),
    Flag("agent-errors", "fail|score", "string", "what a crash or timeout does (default fail)"),
    Flag("budget-turns", "N", "int", "the most turns that the run may play"),
    Flag("budget-tokens", "N", "int", "stop once the run has used so many tokens"),
    Flag("budget-usd", "X", "float", "stop once the run has cost so many dollars"),
    Flag(
        "price",
        "IN,OUT[,CACHED[,WRITE]]",
        "string",
        "dollars per million tokens, in place of the listed price",
    ),
    Flag("plan", None, None, "print what would be played, and call no agent"),
    Flag("dir", "PATH", "string", "where runs are kept (default .setshift)"),
    Flag("resume", "RUN", None, "reuse the finished segments of a run: its name, folder or last"),
    Flag("report", "PATH", "linelist", "write a .json, .md, .html or .csv report; repeatable"),
    Flag("baseline", "PATH", "string", "fail if the run is worse than this .json report"),
    Flag(
        "detect", "D", "float", "play in waves, until a drop of D in a score is shown or ruled out"
    ),
    Flag("exact", None, "bool", "with a baseline: any worsening fails"),
)
_EXPERIMENTS_FLAGS = [flag for experiment in EXPERIMENTS for flag in experiment.flags]
FLAGS = {flag.name: flag for flag in (*_OWN_FLAGS, *_EXPERIMENTS_FLAGS)}


def key(name: str) -> str:
    return "setshift_" + name.replace("-", "_")


def declare(parser: pytest.Parser) -> None:
    group = parser.getgroup("setshift", "does an LLM agent adapt when its tools change")
    group.addoption(PREFIX, action="store_true", help="play agents, as the ini file sets them up")
    for name, flag in FLAGS.items():
        if flag.takes:
            group.addoption(f"{PREFIX}-{name}", action="append", metavar=flag.takes, help=flag.help)
        else:
            group.addoption(f"{PREFIX}-{name}", action="store_true", help=flag.help)
        if flag.ini_type:
            parser.addini(key(name), flag.help, flag.ini_type, default=None)


def is_requested(config: pytest.Config) -> bool:
    """Whether one of our options was typed. In `addopts` it would make a bare `pytest` spend."""
    if not (config.getoption("setshift") or any(config.getoption(key(name)) for name in FLAGS)):
        return False
    typed = [*shlex.split(os.environ.get("PYTEST_ADDOPTS", "")), *config.invocation_params.args]
    return any(str(argument).startswith((PREFIX, "@")) for argument in typed)
