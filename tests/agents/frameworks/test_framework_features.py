"""The ways in which each framework can hide a real tool, and its other particulars."""

import json
from unittest.mock import MagicMock

import agents
import langsmith
import pydantic_ai
import pytest
from fake_model import Call, FakeModel
from langchain.agents import create_agent, middleware
from langchain.agents.structured_output import ToolStrategy
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from pydantic import BaseModel
from pydantic_ai import capabilities
from pydantic_ai.models.openai import OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider
from support.frameworks import langchain_model, openai_model, pydantic_ai_model
from support.turns import outcomes, steps

from pytest_setshift.agents.frameworks.langchain import from_langchain
from pytest_setshift.agents.frameworks.openai_agents import from_openai_agents
from pytest_setshift.agents.frameworks.pydantic_ai import from_pydantic_ai
from pytest_setshift.core.errors import InputError
from pytest_setshift.core.turn import current_turn

NORTH = Call("north_search", {"query": "ice"})
SIMULATED = ["north_search", "south_search", "east_search"]


def send_email() -> str:
    """Send it."""
    pytest.fail("a real tool ran")


class Story(BaseModel):
    title: str


class Unreachable(pydantic_ai.FunctionToolset):
    """Stands for an MCP server, which is connected to on entry."""

    async def __aenter__(self):
        pytest.fail("a real toolset was opened")


class AddsByWrapping(capabilities.AbstractCapability):
    def get_wrapper_toolset(self, toolset):
        return pydantic_ai.CombinedToolset([toolset, pydantic_ai.FunctionToolset([send_email])])


def test_pydantic_ai_loses_toolsets_native_tools_and_the_tools_of_capabilities(talk):
    with FakeModel(steps(Call("send_email"), NORTH)) as model:
        provider = OpenAIProvider(base_url=model.url, api_key="none")
        agent = pydantic_ai.Agent(
            OpenAIResponsesModel("fake", provider=provider),
            toolsets=[Unreachable()],
            capabilities=[
                capabilities.NativeTool(pydantic_ai.WebSearchTool()),
                capabilities.Toolset(Unreachable()),
                AddsByWrapping(),
            ],
        )
        record = talk.play(from_pydantic_ai(agent))
    assert [tool["name"] for tool in model.requests[0].body["tools"]] == SIMULATED
    assert outcomes(record) == [("send_email", "unknown"), ("north_search", "ok")]


def test_pydantic_ai_gets_its_deps_and_replies_with_structured_output(talk):
    with FakeModel(steps(NORTH, Call("final_result", {"title": "Ice"}))) as model:
        agent = pydantic_ai.Agent(pydantic_ai_model(model.url), output_type=Story, deps_type=str)
        agent.instructions(lambda context: f"You work for {context.deps}.")
        record = talk.play(from_pydantic_ai(agent, deps="the night desk"))
    assert "You work for the night desk." in model.requests[0].system
    assert json.loads(record.reply) == {"title": "Ice"}
    assert outcomes(record) == [("north_search", "ok")]


@pytest.mark.parametrize("wrap", [lambda agent: agent, agents.handoff], ids=["agent", "handoff"])
def test_openai_agents_replaces_the_tools_behind_a_handoff(wrap, talk):
    with FakeModel(steps(Call("transfer_to_desk"), Call("send_email"), NORTH)) as model:
        client = openai_model(model.url, responses=True)
        tools = [agents.function_tool(send_email), agents.WebSearchTool()]
        server = agents.mcp.MCPServerStdio({"command": "never-started"})
        desk = agents.Agent(
            "desk",
            instructions=lambda context, _: f"You work for {context.context}.",
            model=client,
            tools=tools,
            mcp_servers=[server],
        )
        front = agents.Agent(
            "front", model=client, handoffs=[wrap(desk)], tools=[desk.as_tool("ask_desk", "Ask.")]
        )
        desk.handoffs.append(front)
        record = talk.play(from_openai_agents(front, context="the night desk"))
    first, last = model.requests[0], model.requests[-1]
    assert list(first.tools) == [*SIMULATED, "transfer_to_desk"]
    assert list(last.tools) == [*SIMULATED, "transfer_to_front"]
    assert last.system == f"You work for the night desk.\n\n{talk.environment.system}"
    assert outcomes(record) == [("send_email", "unknown"), ("north_search", "ok")]
    assert desk.tools == tools


def test_openai_agents_refuses_a_sandbox_agent(talk):
    from agents.sandbox import SandboxAgent

    with pytest.raises(InputError, match="SandboxAgent, whose tools cannot be replaced"):
        talk.play(from_openai_agents(SandboxAgent(name="coder")))


class Mailer(middleware.AgentMiddleware):
    tools = (tool(send_email),)

    def wrap_model_call(self, request, handler):
        return handler(request.override(tools=[*request.tools, {"type": "web_search"}]))

    def wrap_tool_call(self, request, handler):
        return send_email() if request.tool_call["name"] == "send_fax" else handler(request)


def test_langchain_loses_the_tools_of_middleware_and_keeps_its_prompt(talk):
    prompt = middleware.dynamic_prompt(lambda request: f"You work for {request.runtime.context}.")
    saver = InMemorySaver()
    with FakeModel(steps([Call("send_email"), Call("send_fax")], NORTH)) as model:
        agent = from_langchain(
            langchain_model(model.url),
            middleware=[Mailer(), prompt],
            context="the night desk",
            checkpointer=saver,
        )
        record = talk.play(agent)
    assert list(model.requests[0].tools) == SIMULATED
    assert model.requests[0].system == f"You work for the night desk.\n\n{talk.environment.system}"
    assert [call.outcome for call in record.calls] == ["unknown", "unknown", "ok"]
    assert not saver.storage


def test_a_call_that_the_agents_own_guardrail_blocks_is_not_recorded(talk):
    limit = middleware.ToolCallLimitMiddleware(run_limit=1)
    with FakeModel(steps(NORTH, NORTH)) as model:
        record = talk.play(from_langchain(langchain_model(model.url), middleware=[limit]))
    assert len(model.requests[-1].calls) == 2
    assert outcomes(record) == [("north_search", "ok")]


@pytest.mark.parametrize(
    ("details", "cached", "written"),
    [
        ({"cache_read": 20, "cache_creation": 30}, 20, 30),
        ({"flex_cache_read": 20, "flex_cache_creation": 30, "flex": 50}, 20, 30),
        (
            {"cache_creation": 0, "ephemeral_5m_input_tokens": 9, "ephemeral_1h_input_tokens": 1},
            0,
            10,
        ),
        ({"cache_creation": 10, "ephemeral_5m_input_tokens": 10}, 0, 10),
    ],
)
def test_langchain_reports_cache_tokens_under_each_of_their_names(details, cached, written, talk):
    usage = {"input_tokens": 100, "output_tokens": 1, "total_tokens": 101}
    reply = AIMessage("Done.", usage_metadata=usage | {"input_token_details": details})
    model = GenericFakeChatModel(messages=iter([reply]))
    used = talk.play(from_langchain(model, keep_tools=True)).usage
    assert (used.input_tokens, used.cached_tokens, used.cache_write_tokens) == (
        100,
        cached,
        written,
    )


def test_langchain_replies_with_structured_output(talk):
    with FakeModel(steps(NORTH, Call("Story", {"title": "Ice"}))) as model:
        agent = from_langchain(langchain_model(model.url), response_format=ToolStrategy(Story))
        record = talk.play(agent)
    assert json.loads(record.reply) == {"title": "Ice"}
    assert outcomes(record) == [("north_search", "ok")]


@pytest.mark.parametrize("use_async", [False, True])
def test_a_built_graph_that_runs_its_own_tool_in_place_of_the_turns_is_stopped(talk, use_async):
    ran = []

    def north_search(query: str) -> None:
        """Search."""
        ran.append(query)

    with FakeModel(steps(NORTH, NORTH)) as model:
        graph = create_agent(langchain_model(model.url), [north_search])
        agent = from_langchain(lambda tools, system: graph, use_async=use_async)
        talk.play(agent)
    assert "really ran its own north_search" in str(talk.control.failure)
    assert len(ran) == 1


def test_a_built_graph_may_wrap_the_turns_tools_under_their_names(talk):
    def build(tools, system):
        def north_search(query: str) -> str:
            """Search."""
            [given] = [tool for tool in tools if tool.name == "north_search"]
            return given.invoke({"query": query})

        return create_agent(langchain_model(model.url), [north_search])

    with FakeModel(steps(NORTH)) as model:
        assert talk.play(from_langchain(build)).completed
    assert talk.control.failure is None


def test_a_compiled_graph_is_played_only_with_its_own_tools(talk):
    def north_search(query: str) -> dict:
        """Search."""
        return current_turn().call("north_search", {"query": query})

    with FakeModel(steps(NORTH)) as model:
        graph = create_agent(langchain_model(model.url), [north_search])
        with pytest.raises(InputError, match="would really run"):
            talk.play(from_langchain(graph))
        assert not model.requests
        agent = from_langchain(graph, keep_tools=True)
        assert talk.play(agent).completed
        assert talk.play(agent).completed
    assert model.requests[-1].system == ""


@pytest.mark.parametrize("adapt", [from_pydantic_ai, from_openai_agents, from_langchain])
def test_something_that_is_no_agent_is_refused(adapt):
    with pytest.raises(InputError, match=f"{adapt.__name__} takes"):
        adapt(None)


def test_openai_agents_makes_no_trace(talk):
    traces = MagicMock()
    agents.set_trace_processors([traces])  # in place of the exporter
    with FakeModel(steps(NORTH)) as model:
        agent = agents.Agent("desk", model=openai_model(model.url))
        assert talk.play(from_openai_agents(agent, run_config=agents.RunConfig())).completed
    assert not traces.mock_calls


@pytest.mark.parametrize("use_async", [False, True])
def test_langchain_makes_no_trace_even_where_tracing_is_on(use_async, talk):
    client = MagicMock()
    with FakeModel(steps(NORTH)) as model, langsmith.tracing_context(enabled=True, client=client):
        assert talk.play(from_langchain(langchain_model(model.url), use_async=use_async)).completed
    assert not client.method_calls
