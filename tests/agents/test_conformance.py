"""The built-in agents and every example of an agent in the docs, against one scripted model."""

import ast
import re
import shlex
import shutil
import socket
import sys
from pathlib import Path

import pytest
from fake_model import Call, Exchange, FakeModel
from support.conformance import check_forks_and_resume, check_scramble, either

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "docs/agents.md", ROOT / "docs/reference.md"]
EXAMPLES = re.findall(r"```python\n(.*?)```", "".join(p.read_text("utf-8") for p in PAGES), re.S)
THROUGH_THE_BRIDGE = """
import asyncio, sys, mcp, my_program
bridge = ["-m", "pytest_setshift.agents.mcp.bridge", sys.argv[1]]
asyncio.run(my_program.main(mcp.StdioServerParameters(command=sys.executable, args=bridge)))
"""


def own(spec, *options):
    return [f"--setshift-agent={spec}", "--setshift-model=gpt-5.5", *options]


def command(arguments):
    return own(f"cmd:{shlex.quote(sys.executable)} {arguments}", "--setshift-option=fork=true")


def built_in(provider):
    return [f"--setshift-model={provider}:fake", "--setshift-base-url={url}"]


AGENTS = {
    "chat": built_in("chat"),
    "openai": built_in("openai"),
    "anthropic": built_in("anthropic"),
    "function": own("my_agent.py:agent"),
    "class-from-the-hook": own("researcher"),
    "pydantic-ai": own("with_pydantic_ai.py:by_model"),
    "openai-agents": own("with_openai_agents.py:agent"),
    "langchain": own("with_langchain.py:agent"),
    "langgraph": own("with_langchain.py:graph_agent"),
    "smolagents": own("with_smolagents.py:agent"),
    "mcp_url": own("with_mcp.py:agent"),
    "cmd": command("my_program.py"),
    "cmd-bridge": command("bridged.py {SETSHIFT_MCP_URL}"),
}


def script(conversation):
    if "final_answer" not in conversation.tools:
        return either(conversation)
    # smolagents shows its history as prose, and ends a turn with a tool of its own.
    del conversation.tools["final_answer"]
    text = "\n".join(
        part["text"] for m in conversation.body["messages"][1:] for part in m["content"]
    )
    conversation.turns = []
    for task in text.split("New task:\n")[1:]:
        steps = re.findall(r"Calling tools:\n(.*)\nObservation:\n(.*)", task)
        calls = [Call(**ast.literal_eval(c)[0]["function"], result=seen) for c, seen in steps]
        played = [call for call in calls if call.name != "final_answer"]
        conversation.turns.append(Exchange(task.partition("\n")[0], played))
    answer = either(conversation)
    return Call("final_answer", {"answer": answer}) if isinstance(answer, str) else answer


@pytest.fixture
def page(pytester):
    for example in EXAMPLES:
        name = re.match(r"# (\S+\.py)\n", example)[1]
        (pytester.path / name).write_text(example, encoding="utf-8")
    shutil.copytree(ROOT / "example_suites/own_agents", pytester.path, dirs_exist_ok=True)
    pytester.makepyfile(bridged=THROUGH_THE_BRIDGE)
    pytester.syspathinsert()
    return pytester


@pytest.fixture
def model(monkeypatch):
    """The scripted model, which must be the only thing that anybody talks to."""
    hosts = set()
    resolve = socket.getaddrinfo

    def loopback_only(host, *rest, **more):
        hosts.add(host.decode() if isinstance(host, bytes) else host)
        if hosts != {"127.0.0.1"}:
            raise socket.gaierror(f"{host} is off limits")
        return resolve(host, *rest, **more)

    monkeypatch.setattr(socket, "getaddrinfo", loopback_only)
    monkeypatch.setenv("no_proxy", "*")
    with FakeModel(script) as model:
        monkeypatch.setenv("OPENAI_BASE_URL", model.url)
        monkeypatch.setenv("OPENAI_API_KEY", "sk-not-a-real-key")
        monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-not-a-real-key")
        yield model
    assert hosts <= {"127.0.0.1"}


@pytest.mark.parametrize("name", AGENTS)
def test_each_agent_scores_as_the_reference_through_forks_and_resume(name, page, model):
    check_forks_and_resume(page, model, *(o.replace("{url}", model.url) for o in AGENTS[name]))


@pytest.mark.parametrize("name", AGENTS)
def test_each_agent_solves_scramble_tasks(name, page, model):
    check_scramble(page, model, *(o.replace("{url}", model.url) for o in AGENTS[name]))
