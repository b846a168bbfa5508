"""Markup wherever a user, a domain or an agent can put text, on the oddest schedules."""

import json
from pathlib import Path
from string import ascii_uppercase

import pytest

from pytest_setshift import Estimate, Policy, Schedule

MARKUP = "=1+1 </script><img src=x onerror=alert(1)> \\| `a` ``b @team #1 [l](x) www.a.example"
TEXT = MARKUP + "\x1b[2J\u202e\r\n--- turn 99\n# title"

DOMAIN = {
    "name": "odd",
    "requests": {"templates": [TEXT]},
    "parameters": {"type": "object", "properties": {"q": {"type": "string"}}},
    "success": {"echo": "{q}"},
    "groups": [
        {"name": f"g{n}", "tools": [{"name": f"t{n}", "description": "Does it."}]}
        for n in range(26)
    ],
}
Path("odd.yaml").write_text(json.dumps(DOMAIN))


def pytest_setshift_metrics(result):
    values = Estimate([-0.5] * len(result.replicates), bounds=(-1, 1))
    return {MARKUP: (values, "higher"), "seed": values}


class Unforkable:
    def __call__(self, turn):
        turn.call(TEXT, TEXT)
        turn.call("t0", {"q": TEXT})
        return TEXT


def crashing(turn):
    turn.call(TEXT, {TEXT: TEXT})
    raise RuntimeError(TEXT)


@pytest.mark.shift(
    domain="odd.yaml",
    schedule=Schedule(["A.0.AB", "A.B", "A.B.Z.Z.A", "A.0", "0.0"], turns=2, name=MARKUP),
    policy=[None, Policy(MARKUP, "Be brief.")],
    agent=Unforkable,
    model=MARKUP,
    options={"note": TEXT},
)
def test_fails(shift_tree):
    pytest.fail(TEXT)


@pytest.mark.shift(domain="odd.yaml", schedule=Schedule(ascii_uppercase, 1), agent="sim:exhaustive")
def test_one_long_line(shift_result):
    assert shift_result.completion == 1


@pytest.mark.scramble(dynamics="base", agent=crashing)
def test_crashes(scramble_result):
    assert scramble_result.completion == 0
