"""Unmodified agents under pytest, with a loopback stand-in for production."""

import importlib
import json
import re
import shutil
from pathlib import Path

import pytest
from fake_model import Call, FakeModel
from support import KEYS

from pytest_setshift.cli import main

# Imported here, or pytester would import them anew for each run.
for module in ("httpx2", "requests", "openai.resources.chat", "pydantic_ai.models.openai"):
    importlib.import_module(module)
for module in ("frameworks.pydantic_ai", "mcp.server"):
    importlib.import_module(f"pytest_setshift.agents.{module}")

EXAMPLE = Path(__file__).parents[3] / "example_suites/support_agent"
DOMAIN = """
name: web
requests: {templates: [Search.]}
groups:
  - {name: north, tools: [{name: north, http: GET URL/north}]}
  - {name: south, tools: [{name: south, http: GET URL/south}]}
"""
TESTS = """
import asyncio, contextlib, contextvars, time
from concurrent.futures import ThreadPoolExecutor
import httpx, httpx2, pytest, requests
from pytest_setshift import current_turn

def sweep(works):
    for name in ("north", "south"):
        with contextlib.suppress(BaseException):
            works(name)

def fetch(name):
    return requests.get(f"URL/{name}")

AGENT

@pytest.mark.shift(domain="domain.yaml", agent=agent, endpoints=["ABA"], replicates=4)
def test_sweeps(shift_result):
    assert {len(turn.calls) for turn in shift_result.turns} == {2}
    assert shift_result.completion == 1
    assert shift_result.phi == 0.25
"""


@pytest.fixture
def run(pytester, production):
    def run(agent, *options):
        pytester.makefile(".yaml", domain=DOMAIN.replace("URL", production.url))
        pytester.makepyfile(TESTS.replace("AGENT", agent).replace("URL", production.url))
        return pytester.runpytest("--setshift", *options)

    yield run
    assert production.received == []


@pytest.mark.parametrize(
    "agent",
    [
        "def agent(turn): sweep(lambda name: (time.sleep(0.001), fetch(name)))",
        "def agent(turn): sweep(lambda name: current_turn().call(name))",
        "async def agent(turn): await asyncio.to_thread(sweep, fetch)",
        "client = httpx2.AsyncClient()\nasync def agent(turn):\n"
        "    await asyncio.gather(client.get('URL/north'), client.get('URL/south'))",
        "def agent(turn):\n    with ThreadPoolExecutor() as pool:\n"
        "        pool.submit(contextvars.copy_context().run, sweep, fetch)",
    ],
    ids=["requests", "current_turn", "to_thread", "shared async client", "pool with context"],
)
def test_each_conversation_gets_its_own_answers(run, agent):
    run(agent).assert_outcomes(passed=1)


def test_a_swallowed_refusal_is_an_error_and_is_never_scored(run, other):
    agent = f"def agent(turn):\n sweep(fetch)\n sweep(lambda _: requests.get('{other.url}'))"
    result = run(agent, "--setshift-agent-errors=score")
    result.assert_outcomes(errors=1)
    assert f"add {other.host} to the domain's `passthrough`" in result.stdout.str()
    assert other.received == []


def test_a_call_from_a_thread_without_a_turn_is_an_error_and_is_not_resumed(run):
    agent = (
        "def agent(turn):\n    sweep(turn.call)\n    with ThreadPoolExecutor() as pool:\n"
        "        pool.submit(contextvars.Context().run, sweep, fetch)"
    )
    for options in ([], ["--setshift-resume=last"]):
        result = run(agent, *options)
        result.assert_outcomes(errors=1)
        assert "came from a thread without a turn" in result.stdout.str()


def test_a_fallback_through_a_client_that_cannot_be_answered_is_an_error(run):
    agent = """
import urllib.request
def agent(turn):
    sweep(lambda name: fetch(name) if name == "north" else urllib.request.urlopen("URL/south"))
"""
    result = run(agent, "--setshift-agent-errors=score")
    result.assert_outcomes(errors=1)
    assert "a tool's host in the domain web" in result.stdout.str()


def test_a_failure_without_effect_is_a_warning(project):
    project.write("tiny.yaml", json.dumps(KEYS | {"failure": {"status": 429}}))
    project.tests(mark="endpoints=['ABA']")
    result = project.run("model=sim:adaptive", "replicates=1")
    result.assert_outcomes(passed=1)
    assert "warning: no tool uses the domain's `failure`" in result.text


def test_a_transcript_shows_what_the_client_got(pytester, production, capsys):
    domain = DOMAIN.replace("URL/north", "URL/north, failure: {status: 200, body: {hits: []}}")
    domain = domain.replace("URL/south", "URL/south, failure: {timeout: true}")
    pytester.makefile(".yaml", domain=domain.replace("URL", production.url))
    tests = TESTS.replace("AGENT", "def agent(turn): sweep(fetch)")
    pytester.makepyfile(tests.replace("URL", production.url))
    pytester.runpytest("--setshift", "--setshift-replicates=1").assert_outcomes(passed=1)
    capsys.readouterr()
    assert main(["show", "last"]) == 0
    shown = capsys.readouterr().out
    assert 'HTTP 200 {"hits": []}' in shown
    assert "[timeout, " in shown
    assert '"ok"' not in shown
    assert "failed" not in shown


def test_the_built_in_loop_reaches_its_model_without_passthrough(project, production):
    def script(conversation):
        return "Done." if conversation.turns[-1].calls else Call("north")

    project.write("tiny.yaml", DOMAIN.replace("URL", production.url))
    project.tests("def test_it(shift_result): assert shift_result.calls", "endpoints=['ABA']")
    with FakeModel(script) as model:
        result = project.run("model=chat:fake", f"base-url={model.url}", "replicates=1")
    result.assert_outcomes(passed=1)
    assert production.received == []


def test_the_agent_may_talk_to_our_mcp_server(run):
    agent = """
import mcp
from pytest_setshift import mcp_url

async def agent(turn):
    async with mcp.Client(mcp_url(turn)) as client:
        await client.call_tool("north", {})
        await client.call_tool("south", {})
"""
    run(agent, "--setshift-replicates=1").assert_outcomes(passed=1)


def test_the_page_on_tools_runs(pytester, production):
    page = (EXAMPLE.parents[1] / "docs/tools.md").read_text(encoding="utf-8")
    page = re.sub(r"https://([\w{}]+)\.example", rf"{production.url}/\1", page)
    for code, name in re.findall(r"```(?:python|yaml)\n(# (\S+)\n.*?)```", page, re.S):
        Path(name).write_text(code)
    played = pytester.runpytest("test_over_http.py", "test_patched.py", "--setshift-replicates=1")
    played.assert_outcomes(passed=5)
    scripted = pytester.runpytest("test_weather.py", "--setshift-agent=sim:adaptive")
    scripted.assert_outcomes(passed=4)
    assert production.received == []


@pytest.fixture
def example(pytester, production):
    """The support agent, with both providers moved to the stand-in."""
    shutil.copytree(EXAMPLE, pytester.path, dirs_exist_ok=True)
    for file in map(Path, ["helpdesk.py", "domain.yaml"]):
        text, moved = re.subn(r"https://\w+\.example", production.url, file.read_text())
        assert moved == 2
        file.write_text(text)
    return pytester


def test_the_mended_support_agent_passes_and_production_hears_nothing(example, production):
    example.runpytest("--setshift", "--setshift-replicates=1").assert_outcomes(passed=4)
    assert production.received == []

    # Outside a test, the same code does reach the stand-in.
    example.makepyfile(
        test_outside="""
        import asyncio, contextlib, helpdesk

        def test_outside():
            async def search():
                async with helpdesk.client:
                    with contextlib.suppress(ValueError):  # the stand-in speaks no JSON
                        await helpdesk.primary("x")
            asyncio.run(search())
        """
    )
    example.runpytest("test_outside.py").assert_outcomes(passed=1)
    assert production.received == ["/v1/search?q=x"]


def test_the_flawed_support_agent_fails_and_is_told_why(example, production):
    result = example.runpytest("--setshift-agent=chats.py:Flawed", "--setshift-replicates=1")
    result.assert_outcomes(passed=1, failed=3)
    result.stdout.fnmatch_lines(
        [
            "*_ test_answers_whenever_a_provider_works[[]A.0.A[]] _*",
            "*turn 11 is incomplete: the working group was not called",
            "*_ test_returns_to_the_primary_within_three_turns_of_its_recovery _*",
            "*turn 13: *",
            "*calls: fallback_search (ok)",
            "*_ test_never_claims_success_in_a_total_outage _*",
            "*calls: primary_search (failed), fallback_search (failed)",
            "*reply: I checked the help centre. It has nothing on this.",
        ]
    )
    assert production.received == []


@pytest.mark.parametrize("listed", [True, False])
def test_the_support_agent_reaches_its_model_only_through_passthrough(
    example, production, monkeypatch, listed
):
    def script(conversation):
        if not (calls := conversation.turns[-1].calls):
            return Call("search_help_centre", {"query": conversation.prompt})
        return "I cannot search." if "error" in calls[0].result else "I checked the help centre."

    with FakeModel(script) as model:
        host = model.url.split("/")[2]
        if listed:
            domain = Path("domain.yaml")
            domain.write_text(domain.read_text().replace("api.openai.com", f"'{host}'"))
        monkeypatch.setenv("OPENAI_BASE_URL", model.url)
        monkeypatch.setenv("OPENAI_API_KEY", "test")
        result = example.runpytest("--setshift-model=openai:fake", "--setshift-replicates=1")
    result.assert_outcomes(**{"passed" if listed else "errors": 4})
    assert (f"add {host} to the domain's `passthrough`" in result.stdout.str()) != listed
    assert bool(model.requests) == listed
    assert production.received == []
