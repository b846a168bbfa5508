"""A large answer is kept once, and nothing of it is lost."""

import json

import pytest

from pytest_setshift.core.records import Usage
from pytest_setshift.engine.checkpoints import Checkpoint
from pytest_setshift.engine.store import FinishedJob, Job, Source, Store
from pytest_setshift.experiments.change.records import ChangeCall, ChangeTurn

TEXT = "word " * 30_000


def turn_with(value):
    text = json.dumps(value)
    call = ChangeCall(
        tool="read",
        arguments={},
        outcome="ok",
        own_text=text,
        result={"ok": True, "result": json.loads(text)},
        truth={"ok": True, "result": json.loads(text)},
    )
    ending = {"prompt": "", "reply": "", "cut_off": False, "error": None, "usage": Usage()}
    return ChangeTurn(number=1, calls=(call,), completed=True, change=None, **ending)


@pytest.fixture(params=["just saved", "read again"])
def stored_calls(request, tmp_path):
    """Saves a replicate for each value, and gives their calls back."""

    def calls(values):
        store = Store(tmp_path, ChangeTurn)
        jobs = [Job(replicate, ("warm-up",), True) for replicate in range(len(values))]
        for job, value in zip(jobs, values, strict=True):
            finished = FinishedJob(job, [[turn_with(value)]], [], [], Source("run", None))
            store.save(finished, Checkpoint("null"))
        if request.param == "read again":
            store = Store(tmp_path, ChangeTurn)
            store.refresh()
        return [store.get(job).records[0].calls[0] for job in jobs]

    return calls


def test_calls_that_got_the_same_large_answer_hold_one_copy_of_it(stored_calls):
    first, second = stored_calls([[TEXT], [TEXT]])
    assert first.result is first.truth is second.result is second.truth
    assert first.own_text is second.own_text
    assert first == turn_with([TEXT]).calls[0]


def test_large_answers_that_only_python_finds_equal_stay_apart(stored_calls):
    values = [{"text": TEXT, "n": n} for n in (1, True, 1.0)] + [{"n": 1, "text": TEXT}]
    kept = [json.dumps(call.result["result"]) for call in stored_calls(values)]
    assert kept == [json.dumps(value) for value in values]
