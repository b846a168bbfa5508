"""The names under which the plugin's parts, and its processes, hand things to each other."""

import os
import time

import pytest

CASES = "_setshift_cases"
"""The fixture that collection parametrizes with what a test plays."""
AGENT_FIXTURE = "setshift_agent"
NO_AGENT_FIXTURE = "_setshift_no_agent"
"""Is among a test's fixtures exactly when nothing overrides `setshift_agent`."""

BRIEF = "setshift"
"""The key in `workerinput` of what the controller has settled."""
PROBLEM = "setshift_problem"
"""The key in `workeroutput` of a usage error."""
UPDATES = "setshift_updates"
"""The attribute, on the reports of a test that plays, that carries updates."""
BROKEN = "setshift_broken"
"""The attribute that says whether such a test could not play."""
FREE = "setshift_free"
"""The attribute that says whether it names only scripted agents, and so needs no option."""

_RUN_NAME: pytest.StashKey[str] = pytest.StashKey()


def run_name(config: pytest.Config) -> str:
    now = time.strftime("%Y%m%d-%H%M%S", time.gmtime())
    return config.stash.setdefault(_RUN_NAME, f"{now}-{os.urandom(3).hex()}")
