"""What all framework adapters promise, with the real libraries."""

import importlib
import json
import random
import sys
from functools import partial

import fake_model
import pytest
from fake_model import Call, Conversation, FakeModel
from support import frameworks
from support.turns import CALL_LIMIT, outcomes, steps

from pytest_setshift.core.errors import InputError
from pytest_setshift.core.turn import current_turn
from pytest_setshift.domain.toolbox import Toolbox
from pytest_setshift.engine.budget import Limits

ADAPTERS = {
    "pydantic-ai": frameworks.pydantic_ai_agent,
    "openai-agents": frameworks.openai_agent,
    "openai-agents-responses": partial(frameworks.openai_agent, responses=True),
    "langchain": frameworks.langchain_agent,
    "langchain-async": partial(frameworks.langchain_agent, use_async=True),
    "langgraph": frameworks.langgraph_agent,
}
NORTH, SOUTH = (Call(f"{group}_search", {"query": "ice"}) for group in ("north", "south"))


@pytest.fixture(params=ADAPTERS)
def adapter(request):
    return ADAPTERS[request.param]


def test_the_agent_keeps_its_instructions_and_settings_and_gets_the_turns_tools(adapter, talk):
    with FakeModel(steps(SOUTH, NORTH)) as model:
        agent = adapter(model.url)
        first, second = talk.play(agent), talk.play(agent)
    assert outcomes(second) == [("south_search", "failed"), ("north_search", "ok")]
    assert second.reply == "Done."
    last = model.requests[-1]
    assert last.system.count(frameworks.INSTRUCTIONS) == 1
    assert last.system.count(talk.environment.system) == 1
    assert last.body["temperature"] == 0.25
    assert list(last.tools) == ["north_search", "south_search", "east_search"]
    assert [turn.prompt for turn in last.turns] == [first.prompt, second.prompt]
    results = [call.result for call in (*first.calls, *second.calls)]
    assert [json.loads(call.result) for call in last.calls] == results
    assert (second.usage.requests, second.usage.output_tokens) == (3, 30)
    assert second.usage.input_tokens == sum(len(each.raw) // 4 for each in model.requests[3:])


def test_a_request_without_usage_among_others_is_noticed(adapter, talk, monkeypatch):
    answer = fake_model._answer

    def patchy(conversation, said):
        body = answer(conversation, said)
        return body | {"usage": None} if len(conversation.calls) == 3 else body

    monkeypatch.setattr(fake_model, "_answer", patchy)
    with FakeModel(steps(SOUTH, NORTH)) as model:
        agent = adapter(model.url)
        talk.play(agent)
        assert not talk.control.usage_is_partial
        talk.play(agent)
        assert talk.control.usage_is_partial


def test_a_real_tool_does_not_run_even_if_the_model_knows_its_name(adapter, talk):
    sent = []

    def send_email() -> str:
        """Send it."""
        sent.append(True)
        return "sent"

    with FakeModel(steps(Call("send_email"), NORTH)) as model:
        record = talk.play(adapter(model.url, [send_email]))
    assert not sent
    assert outcomes(record) == [("send_email", "unknown"), ("north_search", "ok")]


def test_every_call_is_recorded_once_and_in_order(adapter, talk):
    kinds = [
        (NORTH, "ok"),
        (SOUTH, "failed"),
        (Call("west_search"), "unknown"),
        (Call("north_search", {"query": 7}), "invalid"),
        (Call("north_search", {"self": 1, "config": 1, "context": 1}), "invalid"),
    ]
    rng = random.Random(5)
    batches = [[kinds[2]]] * 3 + [rng.choices(kinds, k=size) for size in (5, 1, 4, 6)]
    with FakeModel(steps(*([call for call, _ in batch] for batch in batches))) as model:
        record = talk.play(adapter(model.url))
    assert outcomes(record) == [(call.name, end) for batch in batches for call, end in batch]


@pytest.mark.parametrize(
    ("name", "arguments"),
    # LangChain's own client crashes on a list, before any adapter sees it.
    [
        *((name, '{"query": ') for name in ADAPTERS),
        ("pydantic-ai", "[1]"),
        ("openai-agents", "[1]"),
    ],
)
def test_unreadable_arguments_are_recorded_and_the_conversation_goes_on(
    name, arguments, talk, monkeypatch
):
    # Some frameworks replay the broken text, which the fake model would refuse.
    called = Conversation._called
    monkeypatch.setattr(Conversation, "_called", lambda *call: called(*call[:-1], "{}"))
    with FakeModel(steps(Call("north_search", arguments))) as model:
        agent = ADAPTERS[name](model.url)
        assert outcomes(talk.play(agent)) == [("north_search", "invalid")]
        model.script = steps(NORTH)
        assert talk.play(agent).completed


def test_no_request_follows_the_call_limit(adapter, talk):
    with FakeModel(lambda _: [SOUTH] * 5) as model:
        agent = adapter(model.url)
        record = talk.play(agent)
        assert (len(record.calls), len(model.requests)) == (CALL_LIMIT, CALL_LIMIT // 5)
        assert not record.cut_off
        model.script = steps(NORTH)
        assert talk.play(agent).completed
    assert len(model.requests[-1].turns[0].calls) == CALL_LIMIT


def test_the_history_survives_a_turn_that_is_cut_off(adapter, talk):
    with FakeModel(lambda _: [SOUTH] * (CALL_LIMIT + 12)) as model:
        agent = adapter(model.url)
        assert talk.play(agent).cut_off
        model.script = steps(NORTH)
        assert talk.play(agent).completed
    assert len(model.requests[-1].turns[0].calls) == CALL_LIMIT + 12


def test_a_spent_budget_stops_the_turn(adapter, talk):
    talk.limits = Limits(tokens=1)
    with FakeModel(lambda _: SOUTH) as model:
        record = talk.play(adapter(model.url))
    assert "is spent" in str(talk.control.failure)
    assert len(model.requests) == record.usage.requests == 1


def north_search(query: str) -> str:
    """The agent's own tool, pointed at the simulated one."""
    return json.dumps(current_turn().call("north_search", {"query": query}))


def test_the_agent_can_keep_its_tools(adapter, talk):
    with FakeModel(steps(Call("west_search"), NORTH)) as model:
        record = talk.play(adapter(model.url, [north_search], keep_tools=True))
        assert list(model.requests[0].tools) == ["north_search"]
        assert outcomes(record) == [("west_search", "unknown"), ("north_search", "ok")]

        # It was not offered, so the model gets no result from it, and it must not count as one.
        model.script = steps(SOUTH)
        assert not talk.play(adapter(model.url, [north_search], keep_tools=True)).calls


def test_an_agent_that_keeps_its_tools_gets_the_policy_and_no_skills(adapter, talk):
    talk.environment.policy = "Be brisk."
    with FakeModel(steps(NORTH)) as model:
        talk.play(adapter(model.url, [north_search], keep_tools=True))
    assert "Be brisk." in model.requests[0].system
    assert "south_search" not in model.requests[0].system


def test_a_kept_tool_that_is_cut_off_leaves_a_valid_history(adapter, talk):
    with FakeModel(lambda _: [NORTH] * (CALL_LIMIT + 12)) as model:
        agent = adapter(model.url, [north_search], keep_tools=True)
        assert talk.play(agent).cut_off
        model.script = steps(NORTH)
        assert talk.play(agent).completed
    assert len(model.requests[-1].turns) == 2


@pytest.mark.parametrize("name", ["pydantic-ai", "openai-agents", "langchain"])
def test_a_loop_that_never_reaches_the_simulated_tools_is_cut_off(name, talk, monkeypatch):
    def think() -> str:
        """Think."""
        return "hm"

    monkeypatch.setattr("pytest_setshift.agents.frameworks.relay._MOST_REQUESTS_WITHOUT_A_CALL", 3)
    with FakeModel(lambda _: Call("think")) as model:
        record = talk.play(ADAPTERS[name](model.url, [think], keep_tools=True))
    assert record.cut_off
    assert len(model.requests) == 3


@pytest.mark.parametrize(
    ("name", "calls"), [("pydantic-ai", 52), ("openai-agents", 12), ("langchain", 14)]
)
def test_a_turn_outlasts_the_frameworks_own_step_limit(name, calls, talk, monkeypatch):
    # pydantic-ai stops at 50 requests, the Agents SDK at 10, and a runnable at 25 steps.
    monkeypatch.setattr(Toolbox, "call_limit", calls)
    with FakeModel(lambda _: SOUTH, record=False) as model:
        record = talk.play(ADAPTERS[name](model.url))
    assert len(record.calls) == calls


@pytest.mark.parametrize(
    ("module", "library", "extra"),
    [
        ("frameworks.pydantic_ai", "pydantic_ai", "pydantic-ai"),
        ("frameworks.openai_agents", "agents", "openai-agents"),
        ("frameworks.langchain", "langchain.agents", "langchain"),
        ("mcp.server", "mcp.server.streamable_http_manager", "mcp"),
    ],
)
def test_a_missing_library_names_its_extra(module, library, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, library, None)
    monkeypatch.delitem(sys.modules, f"pytest_setshift.agents.{module}", raising=False)
    with pytest.raises(InputError, match=rf"pip install .*pytest-setshift\[{extra}\]"):
        importlib.import_module(f"pytest_setshift.agents.{module}")
