"""An adapter carries all that its agent remembers, or refuses."""

import json
import operator
import threading
from dataclasses import dataclass, field
from typing import Annotated

import agents
import pydantic_ai
import pytest
from fake_model import Call, FakeModel
from langchain_core.messages import AIMessage
from langgraph.channels import UntrackedValue
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.store.memory import InMemoryStore
from pydantic_ai.models.test import TestModel
from support.frameworks import openai_model
from support.turns import Talk

from pytest_setshift import from_langchain, from_openai_agents, from_pydantic_ai
from pytest_setshift.core.errors import PlayError


@dataclass
class Breaker:
    failures: int = 0
    down: set[str] = field(default_factory=set)
    client: object = None


class State(MessagesState):
    last: str
    total: Annotated[int, lambda old, new: 2 * old + new]
    log: Annotated[list, operator.add]
    breaker: Breaker
    scratch: Annotated[object, UntrackedValue]


def graph_of(node, **keys):
    builder = StateGraph(State, input_schema=MessagesState, output_schema=MessagesState)
    return (
        builder.add_node("node", node, input_schema=State).add_edge(START, "node").compile(**keys)
    )


def remember(state):
    seen = {key: value for key, value in state.items() if key != "messages"}
    count = len(state["messages"])
    return {
        "messages": [AIMessage(repr(sorted(seen.items())))],
        "last": f"é{count}",
        "total": 1,
        "log": [count],
        "breaker": Breaker(count, {"north"}),
        "scratch": threading.Lock(),
    }


@pytest.fixture
def another(talk, tmp_path, loop):
    return Talk(tmp_path / "search.yaml", loop)


@pytest.mark.parametrize("use_async", [False, True])
def test_a_graph_remembers_what_it_would_with_its_checkpointer(talk, use_async):
    graph = graph_of(remember, checkpointer=InMemorySaver())
    config = {"configurable": {"thread_id": "production"}}
    for _ in range(4):
        expected = graph.invoke({"messages": [("user", "Go.")]}, config)["messages"][-1].text
        agent = from_langchain(graph, keep_tools=True, use_async=use_async)
        assert talk.play(agent).reply == expected
        talk.memory.state = json.loads(json.dumps(talk.memory.state))
    assert "('total', 7)" in expected


def writes_to_the_store(state, runtime):
    assert runtime.store.get(("facts",), "sky").value == {"is": "blue"}
    runtime.store.put(("facts",), "healthy", {"is": "north"})


def test_memory_that_a_graph_cannot_carry_is_refused(talk):
    store = InMemoryStore()
    store.put(("facts",), "sky", {"is": "blue"})
    for graph, reason in [
        (graph_of(lambda state: {"last": threading.Lock()}), "a lock under 'last'"),
        (graph_of(writes_to_the_store, store=store), "wrote to its store"),
        (graph_of(graph_of(remember, checkpointer=True)), "subgraph node has a memory"),
    ]:
        talk.play(from_langchain(graph, keep_tools=True))
        assert reason in str(talk.control.failure)
    assert len(store.search(("facts",))) == 1


def test_a_subgraph_without_a_memory_is_played(talk):
    agent = from_langchain(graph_of(graph_of(remember)), keep_tools=True)
    assert talk.play(agent).reply == talk.play(agent).reply
    assert talk.control.failure is None


@pytest.mark.parametrize("wrap", [lambda agent: agent, agents.handoff], ids=["agent", "handoff"])
@pytest.mark.parametrize(("restart", "second"), [(False, "Desk."), (True, "Front.")])
def test_the_agent_that_was_handed_to_stays_in_charge(talk, another, wrap, restart, second):
    def script(conversation):
        return "Done." if conversation.calls else Call("transfer_to_desk")

    with FakeModel(script) as model:
        client = openai_model(model.url)
        desk = agents.Agent("desk", instructions="Desk.", model=client)
        front = agents.Agent("front", instructions="Front.", model=client, handoffs=[wrap(desk)])
        for conversation in (talk, talk, another):
            conversation.play(from_openai_agents(front, restart=restart))
    speakers = [request.system.split()[0] for request in model.requests]
    assert speakers == ["Front.", "Desk.", second, "Front.", "Desk."]


def with_pydantic_ai(shared, touch, url):
    agent = pydantic_ai.Agent(TestModel(call_tools=[]))
    agent.instructions(lambda context: touch(context.deps) or "")
    return from_pydantic_ai(agent, deps=shared)


def with_openai_agents(shared, touch, url):
    def instructions(context, _):
        return touch(context.context) or ""

    agent = agents.Agent("desk", instructions=instructions, model=openai_model(url))
    return from_openai_agents(agent, context=shared)


def with_langchain(shared, touch, url):
    graph = graph_of(lambda state, runtime: touch(runtime.context))
    return from_langchain(graph, context=shared, keep_tools=True)


@pytest.mark.parametrize("adapt", [with_pydantic_ai, with_openai_agents, with_langchain])
def test_memory_in_an_object_that_conversations_share_is_refused(talk, another, adapt):
    with FakeModel(lambda _: "Done.") as model:
        agent = adapt(Breaker(), lambda breaker: breaker.down.add("north"), model.url)
        talk.play(agent)
        talk.play(agent)
        with pytest.raises(PlayError, match=r"changed the `(deps|context)`, which all"):
            another.play(agent)


def test_a_client_in_a_shared_object_is_no_memory(talk, another):
    def connect(breaker):
        breaker.client = breaker.client or threading.Semaphore()
        breaker.client.release()

    agent = with_pydantic_ai(Breaker(), connect, None)
    assert talk.play(agent).reply == another.play(agent).reply


def test_a_structured_response_is_carried_and_is_the_reply_only_when_it_is_new(talk):
    class Structured(MessagesState):
        structured_response: dict

    def node(state):
        if "structured_response" not in state:
            return {"structured_response": {"healthy": "north"}}
        return {"messages": [AIMessage(state["structured_response"]["healthy"])]}

    graph = StateGraph(Structured).add_node(node).add_edge(START, "node").compile()
    agent = from_langchain(graph, keep_tools=True)
    assert [talk.play(agent).reply for _ in range(2)] == ['{"healthy":"north"}', "north"]
