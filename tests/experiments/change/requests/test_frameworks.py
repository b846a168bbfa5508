"""What an application does about its tools, beside asking its model, is tested too."""

import pytest
from fake_model import Call, FakeModel
from support import frameworks
from support import shop as app
from support.shop import result, scores, study, wanted
from support.turns import steps

from pytest_setshift import from_langchain, from_openai_agents, from_pydantic_ai

UNHANDLED = "the agent does not handle a tool's exception"


def calls_once(conversation):
    """A model that never makes a second call, and says whether the first worked."""
    calls = conversation.turns[-1].calls
    if not calls:
        return Call(*wanted(conversation.prompt))
    return "Unknown." if "timed out" in calls[-1].result else "Done."


def retry_middleware():
    from langchain.agents.middleware import ToolRetryMiddleware

    return [ToolRetryMiddleware(max_retries=1, initial_delay=0)]


def with_middleware(url, **options):
    return from_langchain(frameworks.langchain_model(url), middleware=retry_middleware(), **options)


def built_with_middleware(url):
    from langchain.agents import create_agent
    from langgraph.graph import START, MessagesState, StateGraph

    def build(tools, system):
        inner = create_agent(frameworks.langchain_model(url), tools, middleware=retry_middleware())
        return StateGraph(MessagesState).add_node("a", inner).add_edge(START, "a").compile()

    return from_langchain(build)


def with_retry_policy(url):
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode, tools_condition
    from langgraph.types import RetryPolicy

    def build(tools, system):
        model = frameworks.langchain_model(url).bind_tools(tools)
        policy = RetryPolicy(initial_interval=0, jitter=False, retry_on=TimeoutError)
        graph = StateGraph(MessagesState)
        graph.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
        graph.add_node("tools", ToolNode(tools), retry_policy=policy)
        graph.add_edge(START, "model").add_edge("tools", "model")
        return graph.add_conditional_edges("model", tools_condition).compile()

    return from_langchain(build)


def with_capability(url):
    from pydantic_ai import Agent
    from pydantic_ai.capabilities import AbstractCapability

    class TryAgain(AbstractCapability):
        async def wrap_tool_execute(self, ctx, *, args, handler, **_):
            try:
                return await handler(args)
            except TimeoutError:
                return await handler(args)

    return from_pydantic_ai(Agent(frameworks.pydantic_ai_model(url), capabilities=[TryAgain()]))


def warnings_of(played):
    return [text for job in played.outcome.tree.finished() for text in job.warnings]


@pytest.mark.parametrize(
    "retrying",
    [
        with_middleware,
        lambda url: with_middleware(url, use_async=True),
        built_with_middleware,
        with_retry_policy,
        with_capability,
    ],
)
def test_an_applications_own_retry_saves_a_flaky_write_and_repeats_a_lost_one(retrying):
    with FakeModel(calls_once) as model:
        played = study(retrying(model.url), "issue_refund", ["flaky", "lost_reply"], turns=(1, 1))
    assert scores(played.result("flaky")) == (1, 1, 0, 0, 1)
    assert scores(played.result("lost_reply")) == (1, 1, 1, 0, 0)
    assert warnings_of(played) == []


def raising_openai_agent(url):
    import agents

    tool = agents.function_tool(app.issue_refund, failure_error_function=None)
    return from_openai_agents(agents.Agent("a", model=frameworks.openai_model(url), tools=[tool]))


@pytest.mark.parametrize(
    ("adapter", "would_crash"),
    [
        (frameworks.pydantic_ai_agent, True),
        (frameworks.langchain_agent, True),
        (lambda url: frameworks.langchain_agent(url, use_async=True), True),
        (frameworks.openai_agent, False),
    ],
)
def test_an_unhandled_failure_of_a_tool_that_is_not_the_agents_goes_to_the_model(
    adapter, would_crash
):
    with FakeModel(calls_once) as model:
        played = study(adapter(model.url), "issue_refund", ["lost_reply"], turns=(1, 1))
    turn = played.result("lost_reply").turns[-1]
    assert (turn.error, model.requests[-1].calls[-1].name) == (None, "issue_refund")
    assert turn.calls[0].text in [each.calls[-1].result for each in model.requests if each.calls]
    assert any(UNHANDLED in text for text in warnings_of(played)) == would_crash


@pytest.mark.parametrize(
    "adapter",
    [
        lambda url: frameworks.pydantic_ai_agent(url, [app.issue_refund]),
        lambda url: frameworks.langchain_agent(url, [app.issue_refund]),
        lambda url: frameworks.langchain_agent(url, [app.issue_refund], use_async=True),
        frameworks.langgraph_agent,
        raising_openai_agent,
    ],
)
def test_an_unhandled_failure_ends_the_run_and_the_next_turn_goes_on(adapter):
    with FakeModel(calls_once) as model:
        played = study(adapter(model.url), "issue_refund", ["down"], turns=(1, 2))
    down = played.result("down")
    assert (down.coped, down.control.coped, down.diagnosis) == (0, 1, "crashes or hangs")
    assert ["the service is unavailable" in turn.error for turn in down.turns[1:]] == [True] * 2


def test_a_tool_that_returns_directly_gives_the_reply():
    from langchain_core.tools import tool

    tools = [
        tool(app.get_stock, return_direct=True),
        tool(app.issue_refund),
        tool(app.list_refunds),
    ]
    with FakeModel(calls_once) as model:
        agent = frameworks.langchain_agent(model.url)
        stale = result(agent, "get_stock", "stale", domain=app.shop(tools), turns=(1, 1))
    warm_up, changed = stale.turns
    assert changed.reply == warm_up.reply == warm_up.calls[0].text
    assert len(model.requests) == 3  # One for each turn: the warm-up, the control and the change.


def delegating_domain(url, tools):
    import agents

    tools = [agents.function_tool(each) for each in tools]
    clerk = agents.Agent("clerk", model=frameworks.openai_model(url), tools=tools)
    source = [clerk.as_tool("ask_clerk", "Ask the clerk."), agents.function_tool(app.issue_refund)]
    keys = {"requests": {"ask_clerk": ["a", "b"]}, "fakes": {"issue_refund": "Refunded."}}
    return app.shop(source, run=["ask_clerk"], **keys)


def asks_the_clerk(turn):
    turn.call("ask_clerk", {"input": turn.prompt})
    return "Done."


def test_a_write_by_an_agent_as_a_tool_is_faked_and_recorded():
    with FakeModel(steps(Call("issue_refund", {"order": 7}))) as model:
        domain = delegating_domain(model.url, [app.issue_refund])
        played = result(asks_the_clerk, "ask_clerk", "none", domain=domain, turns=(1, 1))
    calls = [(call.tool, call.text) for call in played.turns[-1].calls]
    assert calls == [("ask_clerk", "Done."), ("issue_refund", "Refunded.")]


def test_what_an_agent_as_a_tool_spends_is_counted():
    with FakeModel(lambda _: "Yes.") as model:
        domain = delegating_domain(model.url, [])
        played = study(asks_the_clerk, "ask_clerk", ["none"], domain=domain, turns=(1, 1))
    usage = played.outcome.spent.usage
    assert usage.input_tokens == sum(len(request.raw) // 4 for request in model.requests) > 0
    assert usage.output_tokens == 2 * 10
