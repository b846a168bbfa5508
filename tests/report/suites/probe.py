"""An agent that tries every tool until one works, unless its policy bans those that died."""

import json
import os
from pathlib import Path

import pytest

from pytest_setshift import Policy

DOMAIN = {
    "name": "search",
    "requests": {"templates": ["Find it."]},
    "parameters": {"type": "object", "properties": {}},
    "success": {"found": True},
    "groups": [{"name": n, "tools": [{"name": n, "description": "Finds it."}]} for n in "abc"],
}
Path("search.yaml").write_text(json.dumps(DOMAIN))
POLICY = Policy("house", os.environ.get("RULE", "Try again later."))


def obedient(turn):
    last, banned = turn.state.get("last"), turn.state.setdefault("banned", [])
    bans = "Ban" in turn.system
    for name in sorted(set("abc") - set(banned), key=lambda name: (name != last, name)):
        if turn.call(name)["ok"]:
            turn.state["last"] = name
            return
        if bans and name == last == "a":
            banned.append(name)


@pytest.mark.shift(domain="search.yaml", schedule="probe", agent=obedient, policy=POLICY)
def test_it(shift_tree): ...
