"""Agents as their owners ship them, each built around one tool's body, `stock(item)`.

Every function here is a case. It takes that body and a model, and returns an application. The
model makes the application's `steps` in each turn, as far as it is offered their tools.
"""

import functools
import json
import warnings
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from typing import Annotated

import agents as sdk
import pydantic_ai as ai
from agents.mcp import MCPServerStdio
from fake_model import Call
from langchain.agents import create_agent, middleware
from langchain.tools import ToolRuntime
from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command, interrupt
from mcp.client._memory import InMemoryTransport
from mcp.server.mcpserver import MCPServer
from mcp.types import CallToolResult, TextContent
from pydantic import BaseModel
from pydantic_ai import capabilities

from pytest_setshift import from_langchain, from_openai_agents, from_pydantic_ai
from pytest_setshift.core import threads
from support import frameworks

MUG, RUG = Call("stock", {"item": "mug"}), Call("stock", {"item": "rug"})
ASK_CLERK = Call("clerk", {"input": "Count the mugs."})
CASES = {}


def case(build):
    CASES[build.__name__] = build
    return build


class Count(BaseModel):
    item: str
    count: int


@dataclass
class App:
    agent: object
    steps: list = field(default_factory=lambda: [MUG])
    tool: str = "stock"
    """The name under which the model knows the body."""
    inner: list = field(default_factory=list)
    """The agents inside its tools."""
    returns: object = lambda value: value
    """What its tool makes of the body's value. A fake replaces that too."""
    asks_approval: bool = False

    @property
    def roles(self):
        return ["clerk"] if self.inner else []


# pydantic-ai

pydantic_model = functools.cache(frameworks.pydantic_ai_model)


class PydanticApp(App):
    def adapter(self):
        return from_pydantic_ai(self.agent)

    async def serve(self, messages):
        history = []
        for message in messages:
            result = await self.agent.run(message, message_history=history)
            if isinstance(asked := result.output, ai.DeferredToolRequests):
                granted = asked.build_results(approve_all=True)
                history = result.all_messages()
                result = await self.agent.run(
                    message_history=history, deferred_tool_results=granted
                )
            history = result.all_messages()


@case
def pydantic_toolset_with_instructions_and_a_prefix(stock, url):
    toolset = ai.FunctionToolset([stock], instructions="Count twice.").prefixed("shop")
    steps = [Call("shop_stock", {"item": 1}), Call("shop_stock", {"item": "mug"})]
    return PydanticApp(ai.Agent(pydantic_model(url), toolsets=[toolset]), steps, "shop_stock")


@case
def pydantic_validator_and_error_hook(stock, url):
    def no_rugs(ctx, item):
        if item == "rug":
            raise ai.ModelRetry("We sell no rugs.")

    class Explains(capabilities.AbstractCapability):
        async def on_tool_execute_error(self, ctx, *, error, **_):
            return f"{type(error).__name__}: {error}"

    toolset = ai.FunctionToolset([ai.Tool(stock, args_validator=no_rugs)])
    abilities = [capabilities.Toolset(toolset), Explains()]
    return PydanticApp(ai.Agent(pydantic_model(url), capabilities=abilities), [RUG, MUG])


@case
def pydantic_tool_return_that_is_prepared_late(stock, url):
    def returns(value):
        return ai.ToolReturn(Count(**value), metadata="For the application.")

    def later(ctx, definition):
        return definition if ctx.run_step > 1 else None

    late = ai.Tool(lambda item: returns(stock(item)), name="stock", prepare=later)
    agent = ai.Agent(pydantic_model(url), tools=[late], retries=3)
    return PydanticApp(agent, [Call("log_in"), MUG], returns=returns)


@case
def pydantic_approval(stock, url):
    tools, output = [ai.Tool(stock, requires_approval=True)], [str, ai.DeferredToolRequests]
    agent = ai.Agent(pydantic_model(url), tools=tools, output_type=output)
    return PydanticApp(agent, asks_approval=True)


@case
def pydantic_toolset_class(stock, url):
    class Warehouse(ai.FunctionToolset):
        async def call_tool(self, name, tool_args, ctx, tool):
            return stock(**tool_args)

    return PydanticApp(ai.Agent(pydantic_model(url), toolsets=[Warehouse([stock])]))


@case
def pydantic_nested_agent(stock, url):
    inner = ai.Agent(pydantic_model(url), tools=[stock])

    async def clerk(input: str):
        return (await inner.run(input)).output

    agent = ai.Agent(pydantic_model(url), tools=[clerk])
    return PydanticApp(agent, [ASK_CLERK, MUG], inner=[inner])


def server_of(stock):
    server = MCPServer("shop", log_level="CRITICAL")

    @server.tool(name="stock")
    def serve(item: str) -> Annotated[CallToolResult, Count]:
        try:
            value = stock(item)
        except ConnectionError as error:
            return CallToolResult(content=[TextContent(text=str(error))], is_error=True)
        text = TextContent(text=json.dumps(value))
        return CallToolResult(content=[text], structured_content=value)

    return server


@case
def pydantic_mcp(stock, url):
    from pydantic_ai.mcp import MCPToolset

    toolset = MCPToolset(server_of(stock)).prefixed("shop")
    steps = [Call("shop_stock", {"item": "mug"})]
    return PydanticApp(ai.Agent(pydantic_model(url), toolsets=[toolset]), steps, "shop_stock")


# The OpenAI Agents SDK

openai_model = functools.cache(frameworks.openai_model)


class OpenAIApp(App):
    def adapter(self):
        return from_openai_agents(self.agent)

    async def serve(self, messages):
        config, agent, items = sdk.RunConfig(tracing_disabled=True), self.agent, []
        async with AsyncExitStack() as stack:
            for server in agent.mcp_servers:
                await stack.enter_async_context(server)
            for message in messages:
                items = [*items, {"role": "user", "content": message}]
                result = await sdk.Runner.run(agent, items, run_config=config)
                if result.interruptions:
                    state = result.to_state()
                    state.approve(*result.interruptions)
                    result = await sdk.Runner.run(agent, state, run_config=config)
                agent, items = result.last_agent, result.to_input_list()


def desk(url, name="desk", **keys):
    return sdk.Agent(name, model=openai_model(url), **keys)


@case
def openai_guardrails_and_error_function(stock, url):
    outcome = sdk.ToolGuardrailFunctionOutput

    @sdk.tool_input_guardrail
    def no_rugs(data):
        is_rug = "rug" in data.context.tool_arguments
        return outcome.reject_content("We sell no rugs.") if is_rug else outcome.allow()

    @sdk.tool_output_guardrail
    def plausible(data):
        is_odd = isinstance(data.output, dict) and data.output["count"] > 99
        return outcome.reject_content("That count is absurd.") if is_odd else outcome.allow()

    guarded = sdk.function_tool(
        stock,
        tool_input_guardrails=[no_rugs],
        tool_output_guardrails=[plausible],
        failure_error_function=lambda call, error: f"{call.tool_name}: {type(error).__name__}",
    )
    return OpenAIApp(desk(url, tools=[guarded]), [RUG, Call("stock", {"item": 1}), MUG])


@case
def openai_typed_value_that_is_enabled_late(stock, url):
    def typed(item: str):
        return Count(**stock(item))

    def later(run, _):
        return run.usage.requests > 0

    late = sdk.function_tool(typed, name_override="stock", is_enabled=later)
    counter = desk(url, "counter", tools=[late])
    steps = [Call("transfer_to_counter"), MUG]
    return OpenAIApp(desk(url, handoffs=[counter]), steps, returns=lambda value: Count(**value))


@case
def openai_handoff_to_an_agent_with_its_own_tool(stock, url):
    def other(item: str):
        raise AssertionError("the first agent's tool of that name ran")

    other.__doc__ = stock.__doc__
    counter = desk(url, "counter", tools=[sdk.function_tool(stock)])
    twin = sdk.function_tool(other, name_override="stock")
    return OpenAIApp(
        desk(url, tools=[twin], handoffs=[counter]), [Call("transfer_to_counter"), MUG]
    )


@case
def openai_approval(stock, url):
    agent = desk(url, tools=[sdk.function_tool(stock, needs_approval=True)])
    return OpenAIApp(agent, asks_approval=True)


@case
def openai_tool_made_by_hand(stock, url):
    async def invoke(context, arguments):
        return stock("mug")

    schema = {"type": "object", "properties": {"item": {"type": "string"}}}
    return OpenAIApp(desk(url, tools=[sdk.FunctionTool("stock", "Count.", schema, invoke)]))


@case
def openai_agent_as_a_tool(stock, url):
    inner = desk(url, "clerk", tools=[sdk.function_tool(stock)])
    return OpenAIApp(
        desk(url, tools=[inner.as_tool("clerk", "Ask.")]), [ASK_CLERK, MUG], inner=[inner]
    )


class InMemoryServer(MCPServerStdio):
    def __init__(self, server):
        super().__init__({"command": "shop"}, use_structured_content=True)
        self.server = server

    def create_streams(self):
        return InMemoryTransport(self.server)


@case
def openai_mcp_server_shared_with_an_agent_as_a_tool(stock, url):
    servers = [InMemoryServer(server_of(stock))]
    inner = desk(url, "clerk", mcp_servers=servers)
    agent = desk(url, mcp_servers=servers, tools=[inner.as_tool("clerk", "Ask.")])
    return OpenAIApp(agent, [ASK_CLERK, MUG], inner=[inner])


# LangChain and LangGraph

langchain_model = functools.cache(frameworks.langchain_model)


@dataclass
class LangChainApp(App):
    use_async: bool = False

    def adapter(self):
        return from_langchain(self.agent, use_async=self.use_async)

    async def serve(self, messages):
        graph = self.agent.copy({"checkpointer": InMemorySaver()})
        config, paused = {"configurable": {"thread_id": "production"}}, False
        for message in messages:
            request = Command(resume=message) if paused else {"messages": [("user", message)]}
            paused = (await graph.ainvoke(request, config)).get("__interrupt__")
            if paused and self.asks_approval:
                approve = {"type": "approve"}
                answer = (
                    {"decisions": [approve]} if "review_configs" in paused[0].value else approve
                )
                await graph.ainvoke(Command(resume={paused[0].id: answer}), config)
                paused = False


def graph_of(url, tools, *before_tools):
    model = langchain_model(url).bind_tools(tools)
    graph = StateGraph(MessagesState)
    graph.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
    graph.add_sequence([*before_tools, ("tools", ToolNode(tools))])
    first = before_tools[0].__name__ if before_tools else "tools"
    graph.add_conditional_edges("model", tools_condition, {"tools": first, "__end__": "__end__"})
    return graph.add_edge(START, "model").add_edge("tools", "model").compile()


@case
def langgraph_compiled_graph(stock, url):
    return LangChainApp(graph_of(url, [tool(stock)]), [Call("stock", {"item": 1}), MUG])


@case
def langchain_artifact_and_middleware(stock, url):
    def returns(value):
        return value, {"source": "the ledger"}

    @tool("stock", response_format="content_and_artifact")
    async def with_source(item: str):
        """Count."""
        return returns(stock(item))

    @middleware.wrap_tool_call
    async def cite(request, handler):
        try:
            message = await handler(request)
        except ConnectionError as error:
            return ToolMessage(f"Sorry: {error}", tool_call_id=request.tool_call["id"])
        message.content += f" (from {message.artifact['source']})"
        return message

    agent = create_agent(langchain_model(url), [with_source], middleware=[cite])
    return LangChainApp(agent, returns=returns, use_async=True)


@case
def langchain_tool_class_with_its_own_entry_point(stock, url):
    class Stock(BaseTool):
        name: str = "stock"
        description: str = "Count."

        def invoke(self, *args, **keys):
            return super().invoke(*args, **keys)

        def _run(self, item: str):
            return stock(item)

    return LangChainApp(create_agent(langchain_model(url), [Stock()]))


def approving(stock, url, mode):
    asks = middleware.HumanInTheLoopMiddleware({"stock": True}, interrupt_mode=mode)
    agent = create_agent(langchain_model(url), [tool(stock)], middleware=[asks])
    return LangChainApp(agent, asks_approval=True)


@case
def langchain_approval(stock, url):
    return approving(stock, url, "batched")


@case
def langchain_approval_per_call(stock, url):
    return approving(stock, url, "per_call")


@case
def langgraph_interrupt_in_a_subgraph(stock, url):
    def confirm(state):
        assert interrupt("Shall I count?") == "Yes."

    inner = graph_of(url, [tool(stock)], confirm)
    return LangChainApp(
        StateGraph(MessagesState).add_node("a", inner).add_edge(START, "a").compile()
    )


@case
def langchain_nested_agent(stock, url):
    inner = create_agent(langchain_model(url), [tool(stock)])

    @tool
    def clerk(input: str, runtime: ToolRuntime):
        """Ask."""
        answer = inner.invoke({"messages": [("user", input)]})["messages"][-1].text
        return Command(
            update={"messages": [ToolMessage(answer, tool_call_id=runtime.tool_call_id)]}
        )

    return LangChainApp(
        create_agent(langchain_model(url), [clerk]), [ASK_CLERK, MUG], inner=[inner]
    )


@case
def langchain_mcp(stock, url):
    with warnings.catch_warnings(action="ignore"):
        from langchain.mcp import MCPAdapter

    tools = threads.start(MCPAdapter(server_of(stock)).list_tools()).result()
    return LangChainApp(create_agent(langchain_model(url), tools), use_async=True)
