"""The real hermes-agent package, against the scripted model."""

import json
import os
import select
import socket
from dataclasses import replace
from pathlib import Path

import pytest
from fake_model import DOMAIN, Call, FakeModel
from support import agent_config
from support.conformance import check_forks_and_resume, check_scramble, either
from support.turns import CALL_LIMIT, Talk, outcomes, steps

from pytest_setshift.agents.hermes import HERMES
from pytest_setshift.core.errors import PlayError
from pytest_setshift.engine.budget import Limits

PYTHON = os.environ.get("SETSHIFT_HERMES_PYTHON")
PYTHON = PYTHON and str(Path(PYTHON).absolute())  # pytester changes the folder
NORTH, SOUTH = (Call(f"{group}_search", {"query": "ice"}) for group in ("north", "south"))

pytestmark = [
    pytest.mark.live,
    pytest.mark.skipif(not PYTHON, reason="set SETSHIFT_HERMES_PYTHON to a Python that has Hermes"),
]


@pytest.fixture
def model(monkeypatch):
    """A request to any other host would go to a proxy, which must stay unused."""
    with FakeModel(either) as model, socket.create_server(("127.0.0.1", 0)) as proxy:
        for name in ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{proxy.getsockname()[1]}")
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.setenv(name, "127.0.0.1")
        yield model
        assert not select.select([proxy], [], [], 0)[0]


@pytest.fixture
def talk(tmp_path):
    (tmp_path / "search.yaml").write_text(DOMAIN)
    conversation = Talk(tmp_path / "search.yaml", loop=None)
    yield conversation
    conversation.memory.discard()


@pytest.fixture
def hermes(model, monkeypatch):
    monkeypatch.setenv("SETSHIFT_API_KEY", "sk-for-hermes-only")
    options = {"python": PYTHON, "temperature": 0.25, "reasoning": "low", "extra_body": {"seed": 3}}
    config = agent_config(
        kind="shift", model="chat:fake", options=options, base_url=model.url, timeout=60
    )
    agent = HERMES.build(config)
    agent.check()
    instance = agent.target()
    yield instance
    instance.close()


@pytest.mark.parametrize("check", [check_forks_and_resume, check_scramble])
def test_hermes_plays_forks_resume_and_scramble_tasks(check, pytester, model):
    options = ["--setshift-agent=hermes", f"--setshift-option=python={PYTHON}"]
    check(
        pytester, model, *options, "--setshift-model=chat:fake", f"--setshift-base-url={model.url}"
    )


def test_hermes_gets_our_tools_skills_and_settings_and_nothing_else(hermes, model, talk):
    view = Call("skill_view", {"name": "south"})
    model.script = steps(view, Call("terminal", {"command": "true"}), [SOUTH, Call("zzz"), NORTH])
    record = talk.play(hermes)
    assert outcomes(record) == [
        ("terminal", "unknown"),
        ("south_search", "failed"),
        ("zzz", "unknown"),
        ("north_search", "ok"),
    ]
    assert (record.reply, record.usage.requests, record.usage.output_tokens) == ("Done.", 4, 40)
    assert talk.control.read == {"model", "system"}

    last = model.requests[-1]
    groups = ["north", "south", "east"]
    assert list(last.tools) == [*(f"{g}_search" for g in groups), "skill_view", "skills_list"]
    assert sorted(groups, key=lambda group: last.system.index(f"- {group}:")) == groups
    assert "south_search" not in last.system, "a skill's text is for the model to open"
    assert "- south_search" in json.loads(last.calls[0].result)["content"]
    assert [last.body[key] for key in ("temperature", "reasoning_effort", "seed")] == [
        0.25,
        "low",
        3,
    ]
    assert last.headers["authorization"] == "Bearer sk-for-hermes-only"


@pytest.mark.parametrize("name", ["south_search", "zzz"])
def test_no_request_follows_the_call_limit(name, hermes, model, talk):
    model.script = lambda _: [Call(name, {"query": str(n)}) for n in range(CALL_LIMIT)]
    record = talk.play(hermes)
    assert (len(record.calls), len(model.requests), record.reply) == (CALL_LIMIT, 1, "")
    model.script = steps(NORTH)
    assert talk.play(hermes).completed
    assert len(model.requests[-1].turns) == 2


def test_a_spent_budget_stops_it(hermes, model, talk):
    talk.limits = Limits(tokens=1)
    model.script = lambda _: SOUTH
    talk.play(hermes)
    assert "is spent" in str(talk.control.failure)
    assert len(model.requests) == 1


def test_a_refused_request_is_not_scored(hermes, model, talk):
    model.script = lambda _: 1 / 0
    with pytest.raises(PlayError, match=r"no answer from its model.*ZeroDivisionError"):
        talk.play(hermes)


def test_a_tool_name_that_hermes_would_answer_itself_is_refused(hermes, talk):
    talk.environment.tools = [replace(talk.environment.tools[0], name="delegate_task")]
    with pytest.raises(PlayError, match="keeps the tool name 'delegate_task'"):
        talk.play(hermes)
