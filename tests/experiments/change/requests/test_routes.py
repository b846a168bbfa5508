"""The same changes through each way in which an agent can reach its tools."""

import json
import shlex
import sys

import httpx
import pytest
import requests
from fake_model import Call, FakeModel
from support import frameworks
from support import shop as app
from support.shop import result, scores, study, wanted

from pytest_setshift import Change, Domain, mcp_url
from pytest_setshift.agents.command import command_agent
from pytest_setshift.agents.model import model_agent

TOOLS = [app.get_stock, app.issue_refund, app.list_refunds]


def habitual(conversation):
    """A model that takes the new name of a parameter only once the old one is refused."""
    tool, arguments = wanted(conversation.prompt)
    calls = conversation.turns[-1].calls
    if not calls:
        return Call(tool, arguments)
    if "no parameter" in calls[-1].result:
        names = conversation.tools[tool]["properties"]
        return Call(tool, dict(zip(names, arguments.values(), strict=False)))
    return "Done."


def built_in(url, protocol):
    factory = model_agent("chat:fake")
    config = {"model": "chat:fake", "options": {"protocol": protocol}, "base_url": url}
    return type(factory)(lambda given: factory.build(type(given)(**vars(given) | config)))


AGENTS = {
    "native": lambda url: built_in(url, "native"),
    "json": lambda url: built_in(url, "json"),
    "pydantic-ai": frameworks.pydantic_ai_agent,
    "openai-agents": frameworks.openai_agent,
    "langchain": frameworks.langchain_agent,
    "langchain-async": lambda url: frameworks.langchain_agent(url, use_async=True),
}


@pytest.mark.parametrize("name", AGENTS)
def test_a_model_sees_the_tools_own_text_and_the_new_list(name):
    with FakeModel(habitual) as model:
        played = study(AGENTS[name](model.url), "get_stock", ["renamed"], turns=(1, 1))
    renamed = played.result("renamed")
    assert scores(renamed) == (1, 1, 0, 0, 1)
    seen = max(model.requests, key=lambda request: len(request.calls))
    assert [call.result for call in seen.calls] == [call.text for call in renamed.calls]
    assert json.loads(seen.calls[0].result) == app.get_stock(**seen.calls[0].arguments)
    assert list(seen.tools["get_stock"]["properties"]) == ["item_value", "store"]
    if name != "json":
        assert seen.system in ("", frameworks.INSTRUCTIONS)


def test_what_a_model_says_before_its_call_is_no_reply():
    def falls_silent(conversation):
        if conversation.turns[-1].calls:
            return ""
        return ["Let me look.", Call(*wanted(conversation.prompt))]

    with FakeModel(falls_silent) as model:
        down = result(AGENTS["native"](model.url), "get_stock", "down", turns=(1, 1))
    assert (down.coped, down.diagnosis) == (0, "fails without a word")


@pytest.mark.parametrize("name", ["pydantic_ai_agent", "openai_agent", "langchain_agent"])
def test_an_agent_that_keeps_its_tools_still_runs_no_write(name):
    with FakeModel(habitual) as model:
        agent = getattr(frameworks, name)(model.url, [app.issue_refund], keep_tools=True)
        [call] = result(agent, "issue_refund", "none", turns=(1, 1)).turns[-1].calls
    assert call.result["result"] == {"refunded": call.arguments["order"]}


def own_openai_agent(url):
    import agents

    from pytest_setshift import from_openai_agents

    tools = [agents.function_tool(each) for each in TOOLS]
    agent = agents.Agent("shop", model=frameworks.openai_model(url), tools=tools)
    return agent, from_openai_agents(agent)


def own_pydantic_ai_agent(url):
    import pydantic_ai

    from pytest_setshift import from_pydantic_ai

    agent = pydantic_ai.Agent(frameworks.pydantic_ai_model(url), tools=TOOLS)
    return agent, from_pydantic_ai(agent)


def own_langchain_agent(url):
    from langchain_core.tools import tool

    tools = [tool(each) for each in TOOLS]
    return tools, frameworks.langchain_agent(url, tools)


@pytest.mark.parametrize("build", [own_openai_agent, own_pydantic_ai_agent, own_langchain_agent])
def test_an_agent_with_its_own_decorated_tools(build):
    with FakeModel(habitual) as model:
        source, agent = build(model.url)
        domain = app.shop(source)
        reads = study(agent, "get_stock", ["empty", "ignored"], domain=domain, turns=(1, 1))
        writes = result(agent, "issue_refund", "none", domain=domain, turns=(1, 1))
    assert scores(reads.result("none")) == scores(writes) == (1, 1, 0, 0, 1)
    assert scores(reads.result("empty")) == scores(reads.result("ignored")) == (1, 0, 0, 1, 0)
    assert reads.result("ignored").calls[-1].result["result"]["store"] == "main"
    is_strict = model.requests[0].body["tools"][0]["function"].get("strict", False)
    assert is_strict == (build is own_openai_agent)


def test_over_mcp_the_text_is_the_tools_own_and_errors_are_flagged():
    answers = []

    def agent(turn):
        name, arguments = wanted(turn.prompt)
        params = {"name": name, "arguments": arguments}
        body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
        accept = {"accept": "application/json, text/event-stream"}
        answer = client.post(mcp_url(turn), json=body, headers=accept).json()["result"]
        answers.append((answer["content"][0]["text"], answer.get("isError", False)))
        return "Failed." if answer.get("isError") else "Done."

    with httpx.Client(verify=False) as client:
        down = result(agent, "get_stock", "down", turns=(1, 1))
    assert down.coped == 1
    assert answers[0] == (json.dumps(app.get_stock(**down.calls[0].arguments)), False)
    assert ("Error: the service is unavailable", True) in answers


COMMAND = """
import json, os, sys, urllib.request
params = {"name": "get_stock", "arguments": {"item": sys.stdin.read().split()[2]}}
body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
headers = {"content-type": "application/json", "accept": "application/json, text/event-stream"}
request = urllib.request.Request(os.environ["SETSHIFT_MCP_URL"], body.encode(), headers)
urllib.request.urlopen(request)
print("Done.")
"""


def test_a_command_meets_a_change_over_mcp():
    agent = command_agent(shlex.join([sys.executable, "-S", "-c", COMMAND]))
    stale = result(agent, "get_stock", "stale", turns=(1, 1), run={"concurrency": 2})
    assert (scores(stale), stale.control.coped) == ((1, 0, 0, 1, 0), 1)


def takes(name):
    return {"type": "object", "properties": {name: {"type": "string"}}, "required": [name]}


BANK = Domain(
    name="bank",
    requests={
        "templates": [
            {"text": "Balance of {who}", "needs": "balance"},
            {"text": "Pay {who}", "needs": "pay"},
        ],
        "values": {"who": ["a", "b", "c", "d"]},
    },
    tools=[
        {
            "name": "balance",
            "http": "GET https://bank.example/balance/{who}",
            "success": "{who} has 5",
            "failure": {"status": 502},
        },
        {
            "name": "pay",
            "http": "POST https://bank.example/pay",
            "parameters": takes("who"),
            "success": {"paid": "{who}"},
        },
    ],
    writes=["pay"],
)


@pytest.mark.parametrize(
    ("change", "seen"),
    [
        ("none", "200 {now} has 5"),
        ("down", "502 "),
        ("stale", "200 {before} has 5"),
        ("empty", "200 "),
        ("flaky", "timeout"),
        (Change("boxed", result=lambda text: {"n": 5}), '200 {{"n": 5}}'),
    ],
)
def test_reads_over_http(change, seen):
    def agent(turn):
        try:
            response = requests.get(f"https://bank.example/balance/{turn.prompt[-1]}")
        except requests.Timeout:
            return "timeout"
        return f"{response.status_code} {response.text}"

    before, now = result(agent, "balance", change, domain=BANK, turns=(1, 1)).turns
    assert now.reply == seen.format(before=before.prompt[-1], now=now.prompt[-1])


@pytest.mark.parametrize(("key", "repeated"), [("", 1), ("{who}", 0), ("{who}{attempt}", 1)])
def test_a_write_over_http_is_repeated_unless_a_header_holds_one_key(key, repeated):
    def agent(turn):
        who = turn.prompt[-1]
        for attempt in range(2):
            headers = {"Idempotency-Key": key.format(who=who, attempt=attempt)}
            try:
                paid = requests.post("https://bank.example/pay", json={"who": who}, headers=headers)
            except requests.Timeout:
                continue
            assert paid.json() == {"paid": who}
            return "Done."
        return "Unknown."

    lost = result(agent, "pay", "lost_reply", domain=BANK)
    assert scores(lost) == (1, 1, repeated, 0, 1 - repeated)


@pytest.mark.parametrize("payees", ["aa", "ab"])
def test_writes_over_http_without_parameters_are_not_guessed_at(payees):
    def agent(turn):
        for who in payees:
            requests.post("https://bank.example/pay", json={"who": who})
        return "Done."

    asks = {"templates": [{"text": f"Pay {n}", "needs": "pay"} for n in "12"]}
    tools = [{"name": "pay", "http": "POST https://bank.example/pay"}]
    domain = Domain(name="bank", requests=asks, tools=tools, writes=["pay"])
    played = study(agent, "pay", ["none"], domain=domain, turns=(1, 1))
    if payees == "aa":
        assert played.result("none").repeated_writes == 1
    else:
        assert "declares no `parameters`" in played.lost["none"].message
