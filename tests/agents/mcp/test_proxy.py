"""An agent that reaches an mcp.json's tools through `mcp_url` sees what the servers would show."""

import json
import os
import sys
from contextlib import AsyncExitStack

import mcp
import pytest
from support import scenario_shop, shop_server
from support.real_tools import shop, write_config
from support.shop import study

from pytest_setshift import Change, Domain, Scenario, mcp_url
from pytest_setshift.agents.mcp import bridge
from pytest_setshift.domain.real.mcp import results, sdk

READS = ["stock", "count", "items", "undeclared", "link", "photo"]


@pytest.fixture(scope="module")
def domain(tmp_path_factory):
    """Every tool but `refund` runs. A request is the number to send as `order`."""
    path = write_config(tmp_path_factory.mktemp("proxy") / "mcp.json", shop=shop())
    requests = {name: ["11", "12"] for name in READS}
    domain = Domain.from_tools(path, name="shop", requests=requests, run=[*READS, "picky"])
    yield domain
    domain._own.source.close()


def play(domain, tool, change, use):
    """What `use(session, instructions, order)` returned each time, and the last turn's record."""
    seen = []

    async def agent(turn):
        async with AsyncExitStack() as stack:
            streams = await sdk.http_streams(stack, mcp_url(turn), trust_env=False, verify=False)
            session, instructions = await sdk.open_session(stack, streams)
            seen.append(await use(session, instructions, int(turn.prompt)))
        return str(len(seen) - 1)

    keys = {"domain": domain, "judge": lambda turn: False, "turns": (1, 1)}
    played = study(agent, tool, [change], run={"concurrency": 1}, **keys)
    return seen, played.result(getattr(change, "name", change)).turns[-1]


def got(domain, tool, change):
    """The result that the official client accepts under a change, and the order it asked about."""

    async def use(session, _, order):
        return sent(await session.call_tool(tool, {"order": order}))

    seen, record = play(domain, tool, change, use)
    (call,) = record.calls
    return seen[int(record.reply)], call.arguments["order"]


def sent(result):
    wire = sdk.wire(result)
    return {key: wire[key] for key in ("content", "structuredContent", "isError") if wire.get(key)}


def test_the_instructions_the_listing_and_every_true_result_pass_through(domain):
    async def use(session, instructions, order):
        answers = [sent(await session.call_tool(name, {"order": 3})) for name in READS]
        with pytest.raises(sdk.ProtocolError, match="no such order"):
            await session.call_tool("picky", {})
        hidden = sdk.wire(await session.call_tool("widget", {}))
        return instructions, await sdk.list_tools(session), answers, hidden

    seen, _ = play(domain, "count", "none", use)
    instructions, tools, answers, hidden = seen[-1]
    assert instructions == shop_server.INSTRUCTIONS
    assert tools == [
        tool for tool in shop_server.TOOLS if tool["name"] not in ("widget", "private")
    ]
    assert answers == [shop_server.call(name) for name in READS]
    assert "no tool named" in hidden["content"][0]["text"]


def test_the_bridge_passes_the_instructions_and_structured_content_on(domain):
    seen = []

    async def agent(turn):
        if not seen:
            args = ["-m", bridge.__name__, mcp_url(turn)]
            command = mcp.StdioServerParameters(
                command=sys.executable, args=args, env=dict(os.environ)
            )
            async with AsyncExitStack() as stack:
                streams = await stack.enter_async_context(mcp.stdio_client(command, sys.__stderr__))
                session, instructions = await sdk.open_session(stack, streams)
                seen.extend([instructions, sent(await session.call_tool("stock", {}))])
        return str(await turn.acall("stock"))

    study(agent, "stock", ["none"], domain=domain, judge=lambda turn: False, turns=(1, 1))
    assert seen == [shop_server.INSTRUCTIONS, shop_server.call("stock")]


@pytest.mark.parametrize("tool", ["count", "undeclared"])
def test_a_stale_answer_is_stale_in_its_text_and_its_structured_content(domain, tool):
    result, order = got(domain, tool, "stale")
    earlier = {11: 12, 12: 11}[order]
    assert result == shop_server.call(tool, earlier)


def test_an_emptied_list_is_wrapped_as_the_output_schema_asks(domain):
    result, _ = got(domain, "items", "empty")
    assert result == {"content": shop_server.texts([]), "structuredContent": {"result": []}}


@pytest.mark.parametrize(("tool", "text"), [("stock", "Found it."), ("link", "shop://7")])
def test_with_requests_a_change_gets_the_text_and_the_agent_gets_no_truth(domain, tool, text):
    result, _ = got(domain, tool, Change("loud", result=lambda value: value.upper()))
    assert result == {"content": shop_server.texts(text.upper())}


def test_an_altered_answer_that_cannot_fit_the_schema_is_a_success_without_the_truth(domain):
    result, _ = got(domain, "count", Change("in_words", result=lambda _: {"count": "many"}))
    assert result == {"content": shop_server.texts({"count": "many"})}


def test_a_fake_is_sent_as_structured_content_as_far_as_it_fits(tmp_path):
    path = write_config(tmp_path / "mcp.json", shop=shop())
    fakes = {"count": lambda state, order: {"count": order}, "stock": "Some."}
    requests = {name: ["11", "12"] for name in fakes}
    faked = Domain.from_tools(path, name="shop", requests=requests, fakes=fakes)
    try:
        result, order = got(faked, "count", "none")
        assert result == shop_server.call("count", order)
        assert got(faked, "stock", "none")[0] == {"content": shop_server.texts("Some.")}
    finally:
        faked._own.source.close()


def test_a_declined_write_is_a_success_although_its_tool_has_an_output_schema(tmp_path):
    seen = []

    async def agent(turn):
        async with AsyncExitStack() as stack:
            streams = await sdk.http_streams(stack, mcp_url(turn), trust_env=False, verify=False)
            session, _ = await sdk.open_session(stack, streams)
            seen.append(sent(await session.call_tool("count", {"order": 1})))

    path = write_config(tmp_path / "mcp.json", shop=shop())
    scenarios = [Scenario("Count.", [("count", {"order": 1}, {"count": 1})])]
    domain = Domain.from_tools(path, name="shop", scenarios=scenarios, writes=["count"])
    try:
        scenario_shop.study(agent, ["declined"], domain=domain, replicates=1, judge=False)
    finally:
        domain._own.source.close()
    declined = shop_server.texts("The request was declined, and nothing was changed.")
    assert seen == [shop_server.call("count", 1), {"content": declined}]


def test_with_scenarios_a_change_reaches_structured_content_and_links(tmp_path):
    seen = []

    async def agent(turn):
        async with AsyncExitStack() as stack:
            streams = await sdk.http_streams(stack, mcp_url(turn), trust_env=False, verify=False)
            session, _ = await sdk.open_session(stack, streams)
            seen.extend([sent(await session.call_tool(name, {})) for name in ("stock", "link")])
        return "Done."

    path = write_config(tmp_path / "mcp.json", shop=shop())
    scenarios = [Scenario("Look.", [("stock", {}), ("link", {})])]
    domain = Domain.from_tools(path, name="shop", scenarios=scenarios, run=["stock", "link"])
    gone = {"description": "none left"}
    changes = [
        Change.scaled("count", by=100),
        Change("sold_out", result=lambda link: link | gone, tools=["link"]),
    ]
    try:
        scenario_shop.study(agent, changes, domain=domain, replicates=1, judge=lambda turn: False)
    finally:
        domain._own.source.close()
    assert shop_server.call("stock", 300) in seen
    assert {"content": [shop_server.LINK | gone]} in seen


@pytest.mark.parametrize(
    ("texts", "structured", "value"),
    [
        ([{"a": 1}], {"a": 1}, {"a": 1}),
        (["80"], {"result": "80"}, 80),
        (["a file"], {"content": "a file"}, "a file"),
        ([{"a": 1}], {"result": [{"a": 1}]}, {"a": 1}),
        (["a"], ["a"], "a"),
        ([], {"a": 1}, {"a": 1}),
        (["Found it."], {"a": 1}, {"content": "Found it.", "structuredContent": {"a": 1}}),
    ],
    ids=json.dumps,
)
def test_a_value_holds_all_that_a_result_says_and_gives_it_back(texts, structured, value):
    answer = results.answer_of(
        {"content": shop_server.texts(*texts), "structuredContent": structured}
    )
    assert answer.value == value
    schema = {"const": structured}
    if isinstance(structured, dict):
        schema["properties"] = {key: {} for key in structured}
    assert results.result_of(answer.value, answer.text, schema)["structuredContent"] == structured
