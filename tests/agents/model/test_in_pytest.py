"""The built-in agent as a user runs it: through pytest, against a loopback model."""

import json
import os

import fake_model
import pytest
from fake_model import CACHED, WRITTEN, FakeModel
from mock_api import KEY, WIRES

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
def test_a_third_of_requests_failing_changes_no_score(run, pytester, monkeypatch, provider):
    def stalling_once(handler, kind):  # Each stall lasts as long as the timeout.
        inject(handler, "drop" if kind == "stall" and kind in faulty.injected else kind)

    inject = fake_model._Handler._fault
    monkeypatch.setattr(fake_model._Handler, "_fault", stalling_once)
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


def report_of(pytester):
    return json.loads((pytester.path / "report.json").read_bytes())


def test_a_listed_model_is_priced_without_a_flag_and_held_to_a_dollar_budget(run, pytester):
    listed = "--setshift-model=anthropic:claude-sonnet-5"
    with FakeModel() as model:
        result = run("chat", model, "test_shift.py", listed)
        requests = [each for each in model.requests if each.wire == "messages"]
        fresh = sum(len(each.raw) // 4 - CACHED - WRITTEN for each in requests)
        dollars = (2 * fresh + len(requests) * (0.2 * CACHED + 2.5 * WRITTEN + 10 * 10)) / 1e6
        costs = [study["spent"]["usage"]["cost"] for study in report_of(pytester)["studies"]]
        assert costs == [None, pytest.approx(dollars)]
        assert f"plus {len(requests)} requests of unknown cost" in " ".join(
            result.stdout.str().split()
        )

        result = run("chat", model, "test_shift.py", listed, "--setshift-budget-usd=0.005")
    result.stdout.fnmatch_lines(["*no price is known for chat:fake*"])
    result.stdout.fnmatch_lines(["*--setshift-budget-usd=0.005 is spent*"])


@pytest.mark.parametrize("usage", [{"completion_tokens": 20}, {"prompt_tokens": 100}])
def test_a_server_that_reports_half_of_its_usage_stops_a_budgeted_run(run, monkeypatch, usage):
    answer = fake_model._answer
    monkeypatch.setattr(fake_model, "_answer", lambda *given: answer(*given) | {"usage": usage})
    with FakeModel() as model:
        result = run("chat", model, "test_shift.py", "--setshift-budget-tokens=99999")
    result.assert_outcomes(errors=3)
    result.stdout.fnmatch_lines(["*cannot be measured*only a part*"])
    # The second replicate may have begun its first turn, but no conversation got further.
    assert {len(request.turns) for request in model.requests} == {1}
    assert len(model.requests) <= 2 + 3


def ending_with(monkeypatch, reason, instead_of=None):
    answer = fake_model._answer

    def altered(conversation, said):
        body = answer(conversation, said)
        [choice] = body["choices"]
        if instead_of in (None, choice["finish_reason"]):
            choice["finish_reason"] = reason
        return body

    monkeypatch.setattr(fake_model, "_answer", altered)


def test_a_server_that_always_refuses_costs_one_request_per_study(run, pytester, monkeypatch):
    ending_with(monkeypatch, "content_filter")
    with FakeModel(either) as model:
        result = run("chat", model, "--setshift-concurrency=1")
    result.assert_outcomes(errors=4)
    result.stdout.fnmatch_lines(["*declined to answer*content_filter*"])
    assert (len(model.requests), report_of(pytester)["complete"]) == (2, False)


def test_an_unknown_finish_reason_is_stored_and_reported(run, pytester, monkeypatch):
    ending_with(monkeypatch, "brand_new", instead_of="tool_calls")
    with FakeModel() as model:
        run("chat", model, "test_shift.py")
        result = run("chat", model, "test_shift.py", "--setshift-resume=last")
    [warning] = report_of(pytester)["studies"][0]["warnings"]
    assert "'brand_new'" in warning
    assert "'brand_new'" in result.stdout.str()


def test_the_branches_of_a_replicate_share_a_cache_key(run):
    with FakeModel() as model:
        run("openai", model, "test_shift.py").assert_outcomes(passed=3)
    first_requests = [request for request in model.requests if not request.calls]
    keys = {request.body["prompt_cache_key"] for request in first_requests}
    assert len(keys) == len(first_requests) == 2
    assert {request.body["prompt_cache_key"] for request in model.requests} == keys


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
