import asyncio
import json
import os
import subprocess
import sys
from contextlib import AsyncExitStack
from dataclasses import replace

import httpx
import mcp
import pytest
from support.turns import CALL_LIMIT, Talk

from pytest_setshift.agents.mcp import bridge
from pytest_setshift.agents.mcp.server import mcp_url
from pytest_setshift.domain.real.mcp import sdk

QUERY = {"query": "ice"}


@pytest.fixture(scope="module")
def post():
    """Sends one call as an older client does, which has no need of a session."""
    with httpx.Client(trust_env=False) as client:

        def send(url, **headers):
            params = {"name": "north_search", "arguments": QUERY}
            body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
            accept = {"accept": "application/json, text/event-stream"}
            return client.post(url, json=body, headers=accept | headers)

        yield send


@pytest.mark.skipif(not hasattr(mcp, "Client"), reason="version 1 of mcp has no such client")
@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_the_official_client_sees_the_tools_and_gets_failures_as_ordinary_results(mode, talk):
    turn = talk.begin()
    calls = [("north_search", QUERY), ("south_search", QUERY), ("west", {}), ("east_search", None)]

    async def use():
        async with mcp.Client(mcp_url(turn), mode=mode) as client:
            return (await client.list_tools()).tools, [await client.call_tool(*c) for c in calls]

    tools, results = asyncio.run(use())
    assert [(tool.name, tool.description, tool.input_schema) for tool in tools] == [
        (tool.name, tool.description, tool.parameters) for tool in turn.tools
    ]
    recorded = talk.end().calls
    assert [call.outcome for call in recorded] == ["ok", "failed", "unknown", "invalid"]
    assert [json.loads(each.content[0].text) for each in results] == [c.result for c in recorded]
    assert not any(each.is_error for each in results)


def test_an_address_belongs_to_one_conversation_and_dies_with_it(talk, tmp_path, loop, post):
    other = Talk(tmp_path / "search.yaml", loop)
    url, other_url = mcp_url(talk.begin()), mcp_url(other.begin())
    assert url.startswith("http://127.0.0.1:")
    post(url)
    assert (len(talk.end().calls), len(other.end().calls)) == (1, 0)

    assert post(url).json()["result"]["isError"], "no turn is running"
    assert mcp_url(talk.begin()) == url
    other.memory.discard()
    assert post(other_url).status_code == 404
    assert post(url.rsplit("/", 2)[0] + "/mcp").status_code == 404
    assert not post(url).json()["result"]["isError"]


@pytest.mark.parametrize(
    ("headers", "status"), [({"host": "shop.test"}, 421), ({"origin": "http://shop.test"}, 403)]
)
def test_a_foreign_host_or_origin_is_refused(headers, status, talk, post):
    assert post(mcp_url(talk.begin()), **headers).status_code == status
    assert not talk.end().calls


def test_a_client_that_will_not_stop_is_cut_off_and_still_answered(talk, post):
    url = mcp_url(talk.begin())
    errors = [post(url).json()["result"]["isError"] for _ in range(CALL_LIMIT + 12)]
    assert errors == [False] * (CALL_LIMIT + 10) + [True] * 2
    assert talk.end().cut_off


def test_a_changed_tool_list_passes_through_the_server_and_the_bridge(talk):
    turn = talk.begin()
    command = mcp.StdioServerParameters(
        command=sys.executable, args=["-m", bridge.__name__, mcp_url(turn)], env=dict(os.environ)
    )
    first = turn.tools[0]
    changed = replace(first, parameters={"type": "object", "properties": {"q": {}}})

    async def use():
        announced = asyncio.Event()

        async def hear(_):
            announced.set()

        async with AsyncExitStack() as stack:
            streams = await stack.enter_async_context(mcp.stdio_client(command, sys.__stderr__))
            client = mcp.ClientSession(*streams, message_handler=hear)
            await (await stack.enter_async_context(client)).initialize()
            before = await sdk.list_tools(client)
            talk.end()
            talk.environment.tools = [changed]
            mcp_url(talk.begin())
            await client.call_tool("north_search", QUERY)
            await asyncio.wait_for(announced.wait(), 30)
            return before, await sdk.list_tools(client)

    before, after = asyncio.run(use())
    assert before[0]["inputSchema"] == first.parameters
    assert [tool["inputSchema"] for tool in after] == [changed.parameters]
    assert [call.outcome for call in talk.end().calls] == ["ok"]


def test_the_bridge_says_when_an_address_is_dead(talk):
    url = mcp_url(talk.begin())
    talk.memory.discard()
    command = [sys.executable, "-m", bridge.__name__, url]
    ended = subprocess.run(command, input="", capture_output=True, text=True)
    assert (ended.returncode, ended.stdout) == (1, "")
    assert "lasts only as long as its conversation" in ended.stderr
    assert "Traceback" not in ended.stderr


def test_the_bridge_needs_an_address(monkeypatch, capsys):
    monkeypatch.delenv("SETSHIFT_MCP_URL", raising=False)
    with pytest.raises(SystemExit):
        bridge.main([])
    assert "SETSHIFT_MCP_URL" in capsys.readouterr().err
