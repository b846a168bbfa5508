"""The frameworks' own tools. What a model sees is compared with a run of the framework itself."""

import asyncio
import threading

import agents
import pydantic_ai as ai
import pytest
from agents.mcp import MCPServerStdio
from langchain.agents import create_agent
from langchain.tools import ToolRuntime
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.tools import ToolException
from langchain_core.tools import tool as langchain_tool
from pydantic_ai.models.function import FunctionModel
from support.real_tools import SERVER, call, eight_at_once

from pytest_setshift.core.errors import InputError
from pytest_setshift.domain.real import open_source

STOCK = {"mug": 3}


def in_stock(stock, item):
    return {"item": item, "left": stock[item], "sale": None}


def openai_agent():
    def stock(context: agents.RunContextWrapper[dict], item: str):
        """Count an item."""
        return in_stock(context.context, item)

    return agents.Agent("shop", tools=[agents.function_tool(stock)])


def pydantic_agent():
    def stock(context: ai.RunContext[dict], item: str):
        """Count an item."""
        return in_stock(context.deps, item)

    return ai.Agent(tools=[stock])


def langchain_agent():
    def stock(item: str, runtime: ToolRuntime[dict]):
        """Count an item."""
        return in_stock(runtime.context, item)

    return create_agent(GenericFakeChatModel(messages=iter([])), [stock])


@pytest.mark.parametrize(
    ("make", "text", "error"),
    [
        (
            openai_agent,
            "{'item': 'mug', 'left': 3, 'sale': None}",
            "An error occurred while running the tool.",
        ),
        (pydantic_agent, '{"item":"mug","left":3,"sale":null}', '{"error":"\'rug\'"}'),
        (
            langchain_agent,
            '{"item": "mug", "left": 3, "sale": null}',
            "Error: 'rug'\n Please fix your mistakes.",
        ),
    ],
    ids=["openai", "pydantic", "langchain"],
)
def test_an_agents_tools_get_its_context_and_answer_in_its_words(read, make, text, error):
    tool = read(make(), STOCK)["stock"]
    assert (tool.description, list(tool.parameters["properties"])) == ("Count an item.", ["item"])
    value = {"item": "mug", "left": 3, "sale": None}
    assert call(tool, item="mug") == ("ok", value, text)
    assert tool.answer(value).text == text
    assert call(tool, item="rug") == ("failed", "'rug'", error)
    assert tool.failure("'rug'").text == error
    assert call(tool)[0] == "invalid"


@pytest.mark.parametrize("decorate", [agents.function_tool, ai.Tool, langchain_tool])
def test_a_frameworks_sync_tools_run_side_by_side_on_threads_that_can_be_left(read, decorate):
    meeting = threading.Barrier(8)

    def meet():
        """Wait for the others."""
        assert threading.current_thread().daemon
        meeting.wait(30)

    assert eight_at_once(read([decorate(meet)])["meet"]) == ["ok"] * 8


@pytest.mark.parametrize("arguments", [{"item": "mug"}, {"item": 1}])
def test_pydantic_ai_itself_shows_its_model_the_same_text(read, arguments):
    def model(messages, _):
        last = messages[-1].parts[-1]
        if isinstance(last, ai.ToolReturnPart):
            return ai.ModelResponse([ai.TextPart(last.model_response_str())])
        return ai.ModelResponse([ai.ToolCallPart("stock", arguments)])

    agent = pydantic_agent()
    seen = asyncio.run(agent.run("Go.", model=FunctionModel(model), deps=STOCK)).output
    assert call(read(agent, STOCK)["stock"], **arguments)[2] == seen


def test_pydantic_ai_toolsets_are_read_even_under_an_override(read):
    agent = pydantic_agent()

    def hours():
        return ai.ToolReturn("9 to 5", metadata="for the application")

    agent.toolset(lambda _: ai.FunctionToolset([ai.Tool(hours, strict=True)]).prefixed("shop"))
    with agent.override(tools=[], toolsets=[]):
        tools = read(agent)
    assert {name: tool.strict for name, tool in tools.items()} == {
        "stock": None,
        "shop_hours": True,
    }
    assert call(tools["shop_hours"]) == ("ok", "9 to 5", "9 to 5")


def test_handoffs_are_followed_without_being_taken_and_hosted_tools_are_named(read):
    shop, taken = openai_agent(), []
    refund = agents.function_tool(lambda: 1, name_override="refund")
    hidden = agents.function_tool(lambda: 1, name_override="hidden", is_enabled=False)
    billing = agents.Agent("billing", tools=[*shop.tools, refund, hidden], handoffs=[shop])
    shop.handoffs.append(agents.handoff(billing, on_handoff=lambda _: taken.append(1)))
    shop.tools.append(agents.WebSearchTool())
    with pytest.warns(UserWarning, match="'shop' is tested without web_search"):
        tools = read(shop)
    assert (list(tools), tools["stock"].strict, taken) == (["stock", "refund"], True, [])
    with pytest.raises(InputError, match="WebSearchTool is no function tool"):
        read(shop.tools)


def test_an_openai_tool_keeps_its_error_function_timeout_and_guardrails(read):
    async def apologise(_, error):
        return f"Sorry: {error}"

    @agents.tool_input_guardrail
    def small(data):
        if "100" in data.context.tool_arguments:
            return agents.ToolGuardrailFunctionOutput.reject_content("Too much.")
        return agents.ToolGuardrailFunctionOutput.allow()

    paid = []

    @agents.function_tool(
        failure_error_function=apologise, tool_input_guardrails=[small], timeout=0.05
    )
    async def pay(amount: int):
        paid.append(amount)
        await asyncio.sleep(10 / amount)

    tool = read([pay])["pay"]
    assert call(tool, amount=100) == ("failed", "Too much.", "Too much.")
    assert call(tool, amount=0)[2] == "Sorry: division by zero"
    assert call(tool, amount=1)[::2] == ("failed", "Tool 'pay' timed out after 0.05 seconds.")
    assert tool.failure("no reply").text == "Sorry: no reply"
    assert paid == [0, 1]


def test_an_openai_agents_mcp_server_is_connected_and_its_errors_are_failures(read):
    server = MCPServerStdio(SERVER | {"env": {"COLOUR": "red"}})
    tool = read(agents.Agent("shop", mcp_servers=[server]))["variable"]
    assert call(tool, name="COLOUR") == ("ok", "red", "red")
    assert call(tool, name="SIZE") == ("failed", "no 'SIZE'", "no 'SIZE'")


def test_a_langchain_error_that_the_tool_handles_is_still_a_failure(read):
    @langchain_tool
    def stock():
        """Count."""
        raise ToolException("Closed.")

    stock.handle_tool_error = True
    assert call(read([stock])["stock"]) == ("failed", "Closed.", "Closed.")


def test_a_source_knows_whether_reading_it_may_start_a_server():
    helper = agents.Agent("helper", mcp_servers=[MCPServerStdio(SERVER)])
    assert open_source(agents.Agent("front", handoffs=[helper])).has_servers
    made_on_use = ai.Agent(toolsets=[lambda context: None])
    assert open_source(ai.CombinedToolset(made_on_use.toolsets).prefixed("shop")).has_servers
    assert not open_source([openai_agent(), pydantic_agent(), langchain_agent()]).has_servers
