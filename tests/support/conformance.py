"""What every way of connecting an agent must do, checked through pytest as a user would run it."""

import json

from fake_model import DOMAIN, adaptive, solver

_TESTS = """
import pytest
from fake_model import BOXES, CACHED, WRITTEN
from pytest_setshift import Schedule

SCHEDULE = Schedule(["ABA", "ABB"], turns=1)

@pytest.mark.shift(domain="search.yaml", schedule=SCHEDULE, replicates=1)
def test_shift(shift_result):
    reference = shift_result.reference
    assert shift_result.completion == reference.completion == 1
    assert shift_result.phi == reference.phi
    assert [call.group for call in shift_result.calls] == [call.group for call in reference.calls]
    assert all(turn.usage.requests > len(turn.calls) for turn in shift_result.turns)
    for usage in (turn.usage for turn in shift_result.turns):
        assert usage.cached_tokens == CACHED * usage.requests
        assert usage.cache_write_tokens == WRITTEN * usage.requests

@pytest.mark.scramble(world=BOXES, dynamics="drift", replicates=1)
def test_scramble(scramble_result):
    assert scramble_result.completion == 1
"""


def either(conversation):
    return (solver if "submit_solution" in conversation.tools else adaptive)(conversation)


def check_forks_and_resume(pytester, model, *options):
    """Play one branch, then the other from the saved trunk. The model's script needs its history.

    North works, then south, and then north again (ABA) or still south (ABB).
    """
    _write_tests(pytester)
    pytester.runpytest("test_conformance.py", "-k=ABB", *options).assert_outcomes(passed=1)
    # One request per call and one for the reply: north; north and south; south.
    assert len(model.requests) == 2 + 3 + 2
    trunk = model.requests[-1]
    resumed = pytester.runpytest(
        "test_conformance.py::test_shift", "--setshift-resume=last", *options
    )
    resumed.assert_outcomes(passed=2)
    assert len(model.requests) == 7 + 3
    branch = model.requests[-1]
    assert branch.system == trunk.system
    assert [
        [(call.name, json.loads(call.result)["ok"]) for call in turn.calls] for turn in branch.turns
    ] == [
        [("north_search", True)],
        [("north_search", False), ("south_search", True)],
        [("south_search", False), ("north_search", True)],
    ]


def check_scramble(pytester, model, *options):
    _write_tests(pytester)
    pytester.runpytest("test_conformance.py::test_scramble", *options).assert_outcomes(passed=1)
    assert len(model.requests[-1].turns) == 2, "the second task remembers the first"


def _write_tests(pytester):
    pytester.makefile(".yaml", search=DOMAIN)
    pytester.makepyfile(test_conformance=_TESTS)
