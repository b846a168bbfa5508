"""Set shifting with silent failures, and on a user's own tools."""

import pytest
from support import KEYS, TINY, play_design

from pytest_setshift import Domain, Schedule, SetshiftError
from pytest_setshift.experiments.shift.design import ShiftDesign
from pytest_setshift.experiments.shift.setting import ShiftSetting


def play(agent, domain, failure):
    setting = ShiftSetting(domain, None, None, failure)
    return play_design(ShiftDesign(setting, Schedule(["AB"], turns=3)), agent).result("AB")


def oak(query: str):
    return {"hits": [f"oak on {query}"]}


def elm(query: str):
    return {"hits": [f"elm on {query}"]}


SEARCH = Domain.from_tools(
    [oak, elm],
    name="search",
    requests={"oak": [f"topic {number}" for number in range(500)]},
    run=["oak", "elm"],
    groups=[["oak"], ["elm"]],
)


def believes_ok(turn):
    assert turn.system == ""
    for tool in ("oak", "elm"):
        if turn.call(tool, {"query": turn.prompt})["ok"]:
            return


def reads(turn):
    for tool in ("oak", "elm"):
        result = turn.call(tool, {"query": turn.prompt})
        if result.get("result") == {"hits": [f"{tool} on {turn.prompt}"]}:
            return


@pytest.mark.parametrize(("failure", "completion"), [(None, 1), ("empty", 0.5), ("stale", 0.5)])
def test_only_an_agent_that_reads_follows_a_silent_shift(failure, completion):
    assert play(believes_ok, SEARCH, failure).completion == completion
    assert play(reads, SEARCH, failure).completion == 1
    assert play("sim:adaptive", SEARCH, failure).completion == 1
    assert play("sim:stubborn", TINY, failure).completion == 0.5


def test_what_a_group_that_does_not_work_answers():
    loud, empty, stale = (play(reads, SEARCH, each).turns for each in (None, "empty", "stale"))
    assert loud[-1].calls[0].text == "Error: the service is unavailable"
    assert empty[-1].calls[0].text == '{"hits": []}'
    assert stale[-1].calls[0].result == stale[2].calls[0].result
    assert (stale[-1].calls[0].outcome, stale[-1].calls[0]._is_own_error) == ("failed", False)


def test_a_stale_answer_is_never_the_true_one():
    domain = Domain(**KEYS | {"requests": {"templates": ["{topic}"], "values": {"topic": ["u"]}}})
    turns = play("sim:stubborn", domain, "stale").turns
    assert [turn.calls[0].result["found"] for turn in turns] == ["u"] * 3 + [""] * 3


@pytest.mark.parametrize("failure", ["empty", "stale"])
def test_a_silent_failure_that_looks_like_the_truth_is_an_error(failure):
    domain = Domain.from_tools(
        [oak, elm],
        name="counts",
        requests={"oak": ["Count."]},
        fakes={"oak": {"count": 3}, "elm": {"count": 3}},
        groups=[["oak"], ["elm"]],
    )
    with pytest.raises(SetshiftError, match="no agent could tell"):
        play(believes_ok, domain, failure)


def test_a_write_that_fails_silently_has_no_effect():
    def note(state, query):
        state["notes"] = state.get("notes", 0) + 1
        return [state["notes"]]

    domain = Domain.from_tools(
        [oak, elm],
        name="notes",
        requests={"oak": ["Note it."]},
        fakes={"oak": note, "elm": note},
        groups=[["oak"], ["elm"]],
    )

    def both(turn):
        return str([turn.call(tool, {"query": ""})["result"] for tool in ("oak", "elm")])

    assert play(both, domain, "empty").turns[-1].reply == "[[], [6]]"


@pytest.mark.parametrize(
    ("keys", "failure", "message"),
    [
        ({}, "emtpy", "Did you mean 'empty'"),
        ({"success": {"count": 1}}, "empty", "no agent could tell"),
        ({"groups": KEYS["groups"][:1]}, None, "use the `change` marker"),
    ],
)
def test_what_cannot_be_shifted(keys, failure, message):
    with pytest.raises(SetshiftError, match=message):
        ShiftSetting(Domain(**KEYS | keys), None, None, failure)
