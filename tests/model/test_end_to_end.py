"""The built-in agent as a user runs it: through pytest, against a loopback model."""

import json
import os

import fake_model
import pytest
from fake_model import FakeModel
from model.support import KEY, WIRES

SHIFT = """
import pytest
from pytest_setshift import Schedule

@pytest.mark.shift(domain="search.yaml", schedule=Schedule(["ABC", "ABA", "ABB"], turns=2))
def test_adapts(shift_result):
    assert shift_result.phi.values == shift_result.reference.phi.values
    assert shift_result.completion == 1
"""
SCRAMBLE = """
import pytest
from fake_model import BOXES

@pytest.mark.scramble(world=BOXES, dynamics="all")
def test_solves(scramble_result):
    assert scramble_result.completion == 1
"""


@pytest.fixture
def run(pytester):
    pytester.makefile(".yaml", search=fake_model.DOMAIN)
    pytester.makepyfile(test_shift=SHIFT, test_scramble=SCRAMBLE)

    def run(provider, model, *arguments):
        return pytester.runpytest(
            f"--setshift-model={provider}:fake",
            f"--setshift-base-url={model.url}",
            "--setshift-replicates=2",
            "--setshift-report=report.json",
            *("-p", "no:langsmith_plugin", "-p", "no:anyio"),
            *arguments,
        )

    return run


def either(conversation):
    script = fake_model.solver if "submit_solution" in conversation.tools else fake_model.adaptive
    return script(conversation)


def scores(pytester):
    report = json.loads((pytester.path / "report.json").read_bytes())
    assert report["complete"]
    return [result["metrics"] for result in report["results"]]


@pytest.mark.parametrize("provider", WIRES)
def test_a_third_of_requests_failing_changes_no_score(run, pytester, provider):
    with FakeModel(either) as clean:
        run(provider, clean).assert_outcomes(passed=4)
    expected = scores(pytester)
    with FakeModel(either, faults=1 / 3, seed=1) as faulty:
        result = run(provider, faulty, "--setshift-timeout=0.3", "--setshift-concurrency=1")
    result.assert_outcomes(passed=4)
    assert scores(pytester) == expected
    assert set(faulty.injected) == set(fake_model.FAULTS)
    assert {r.raw for r in faulty.requests} == {r.raw for r in clean.requests}


def signed(body, signature):
    """Add to a reply what its provider needs back, and a field that nobody knows yet."""
    extra = {"signature": signature, "novel": [signature, {"deep": None}]}
    if "choices" in body:
        message = body["choices"][0]["message"]
        message |= {"reasoning_content": "", "reasoning_details": [extra]}
        for call in message.get("tool_calls", []):
            call["extra_content"] = {"google": {"thought_signature": signature}}
        return [message]
    if "output" in body:
        body["output"].insert(0, {"type": "reasoning", "encrypted_content": signature} | extra)
        body["output"][-1]["phase"] = "commentary"
        return body["output"]
    body["content"][:0] = [
        {"type": "thinking", "thinking": ""} | extra,
        {"type": "redacted_thinking", "data": signature},
    ]
    return [{"role": "assistant", "content": body["content"]}]


@pytest.mark.parametrize("provider", WIRES)
def test_replies_come_back_whole_through_forks_and_resume(run, monkeypatch, provider):
    issued = []
    answer = fake_model._answer

    def history(conversation):
        return conversation.body.get("messages") or conversation.body["input"]

    def signing(conversation, said):
        body = answer(conversation, said)
        so_far = history(conversation) + signed(body, os.urandom(8).hex())
        issued.append((conversation.raw.removesuffix(b"]}"), so_far))
        return body

    monkeypatch.setattr(fake_model, "_answer", signing)
    with FakeModel() as model:
        run(provider, model, "test_shift.py", "-k", "ABB").assert_outcomes(passed=1)
        before = len(model.requests)
        run(provider, model, "test_shift.py", "--setshift-resume=last").assert_outcomes(passed=3)

    assert {len(request.turns) for request in model.requests[before:]} == {5, 6}
    later = [request for request in model.requests if request.calls]
    assert len(later) == len(model.requests) - 2
    for request in later:
        # It extends an earlier request to the byte, and then has that one's reply unchanged.
        items = history(request)
        [*_, (_, parent)] = sorted(
            (each for each in issued if request.raw.startswith(each[0] + b",")),
            key=lambda each: (len(each[0]), items[: len(each[1])] == each[1]),
        )
        assert items[: len(parent)] == parent
        assert len(items) == len(parent) + 1


def test_no_quota_stops_every_study_with_the_providers_reason(run, pytester, monkeypatch):
    def refuse(handler, kind):
        model.injected.append(kind)
        handler._refuse(429, f"insufficient_quota: top up the account of {KEY}")

    monkeypatch.setattr(fake_model._Handler, "_fault", refuse)
    with FakeModel(either, faults=1) as model:
        result = run("openai", model, "--setshift-concurrency=1", "--showlocals")
        result.assert_outcomes(errors=4)
        result.stdout.fnmatch_lines(["*no quota left*top up the account*"])
        assert len(model.injected) == 1
        files = [path.read_bytes() for path in pytester.path.rglob("*") if path.is_file()]
        assert KEY.encode() not in b"".join([*files, result.stdout.str().encode()])

        model.faults = 0
        run("openai", model).assert_outcomes(passed=4)


def test_a_finished_run_is_checked_again_without_a_key(run, monkeypatch):
    with FakeModel(either) as model:
        run("anthropic", model).assert_outcomes(passed=4)
        model.requests.clear()
        monkeypatch.delenv("ANTHROPIC_API_KEY")
        run("anthropic", model, "--setshift-resume=last").assert_outcomes(passed=4)
        result = run("anthropic", model)
    assert result.ret != 0
    assert "Set ANTHROPIC_API_KEY" in result.stdout.str() + result.stderr.str()
    assert model.requests == []
