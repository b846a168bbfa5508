"""A server whose entry names the sandbox runs once for each conversation, and writes only there."""

import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
from support.real_tools import call, shop, write_config
from support.scenario_shop import study
from support.turns import is_gone

from pytest_setshift import Domain, Scenario, mcp_url
from pytest_setshift.core.errors import InputError, PlayError
from pytest_setshift.core.sandbox import Sandbox
from pytest_setshift.core.secrets import redact
from pytest_setshift.core.turn import Turn, running
from pytest_setshift.domain.real import open_source
from pytest_setshift.domain.real.mcp import client
from pytest_setshift.domain.real.mcp.config import read_config

IN_SANDBOX = shop("${SETSHIFT_SANDBOX}")


@pytest.fixture
def scratch(tmp_path):
    """A sandbox function. It notes each folder that it made, and at the end the refunds in it."""

    def scratch():
        with tempfile.TemporaryDirectory(dir=tmp_path) as name:
            ledger = Path(name, "refunds.txt")
            scratch.refunds[name] = None
            yield Path(name)
            scratch.refunds[name] = ledger.read_text().split() if ledger.exists() else []

    scratch.refunds = {}
    return scratch


@pytest.fixture
def open_tools(tmp_path):
    sources = []

    def open_tools(sandbox, **servers):
        path = write_config(tmp_path / "mcp.json", **servers)
        sources.append(open_source(path, sandbox=sandbox))
        return {tool.name: tool for tool in sources[-1].tools()}

    yield open_tools
    for source in sources:
        source.close()


class Control:
    """As much of a turn as it takes to have a sandbox."""

    environment = None

    def __init__(self, sandbox):
        self.sandbox, self.memory = sandbox, SimpleNamespace(state={})


def call_in(sandbox, tool, **arguments):
    with running(Turn(Control(sandbox))):
        return call(tool, **arguments)[1]


def test_each_sandbox_gets_a_server_of_its_own_that_ends_with_it(open_tools, scratch, tmp_path):
    tools = open_tools(scratch, own=IN_SANDBOX, shared=shop(tools=["pid"]))
    assert list(scratch.refunds.values()) == [[]], "the listing's sandbox has been taken down"
    outside = [name for name, tool in tools.items() if tool.is_outside_sandbox]
    assert outside == ["shared_pid"]

    first, second = Sandbox(scratch), Sandbox(scratch)
    call_in(first, tools["refund"], order=1)
    assert [call_in(each, tools["refunds"])["orders"] for each in (first, second)] == [[1], []]
    pids = [call_in(each, tools["own_pid"]) for each in (first, second, first)]
    assert pids[0] == pids[2] != pids[1]
    assert call_in(first, tools["shared_pid"]) == call_in(second, tools["shared_pid"])

    first.close()
    assert (is_gone(pids[0]), is_gone(pids[1])) == (True, False)
    with pytest.raises(PlayError, match="'own' is no longer connected"):
        call_in(first, tools["refund"])
    with pytest.raises(PlayError, match="outside a conversation that has a sandbox"):
        call(tools["refund"])
    second.close()
    assert list(scratch.refunds.values()) == [[], ["1"], []]
    assert [path.name for path in tmp_path.iterdir()] == ["mcp.json"]


@pytest.mark.parametrize(
    "entry",
    [
        {"command": "run", "args": ["--in=${SETSHIFT_SANDBOX}"]},
        {"command": "sh", "args": ["-c", "run $SETSHIFT_SANDBOX"]},
        {"command": "run", "env": {"DB": "${env:SETSHIFT_SANDBOX}"}},
        {"command": "run", "cwd": "${SETSHIFT_SANDBOX:-/srv/shop}"},
        {"url": "http://127.0.0.1/mcp", "headers": {"X-Shop": "${SETSHIFT_SANDBOX}"}},
    ],
    ids=["args", "shell", "env", "default", "headers"],
)
def test_the_variable_is_the_sandbox_and_never_the_environments(tmp_path, monkeypatch, entry):
    monkeypatch.setenv("SETSHIFT_SANDBOX", "/srv/shop")
    path = write_config(tmp_path / "mcp.json", a=entry)
    with pytest.raises(InputError, match=r"'a': it uses \${SETSHIFT_SANDBOX}, but there is no"):
        open_source(path)
    settings = str(vars(read_config(path, has_sandbox=True)[0].resolved(str(tmp_path))))
    assert not any(text in settings for text in ("/srv/shop", "SETSHIFT_SANDBOX"))


def test_a_key_that_never_reaches_the_server_does_not_put_it_in_the_sandbox(tmp_path):
    remote = {"url": "http://127.0.0.1/mcp", "env": {"DB": "${SETSHIFT_SANDBOX}"}}
    local = {"command": "run", "headers": {"DB": "${SETSHIFT_SANDBOX}"}}
    servers = read_config(write_config(tmp_path / "mcp.json", a=remote, b=local), has_sandbox=True)
    assert [server.uses_sandbox for server in servers] == [False, False]


@pytest.mark.usefixtures("read")
def test_a_sandboxs_password_is_a_secret_and_its_random_name_is_not(tmp_path):
    entry = {"command": "run", "env": {"DB": "${SETSHIFT_SANDBOX}"}}
    (server,) = read_config(write_config(tmp_path / "mcp.json", a=entry), has_sandbox=True)
    url = "postgres://me:Zq~hidden-word@127.0.0.1/scratch_0123456789abcdef"
    server.resolved(url)
    assert redact(url) == url.replace("Zq~hidden-word", "[redacted]")


@pytest.mark.parametrize("value", [None, "", " ", {"path": "/tmp"}, object()])
def test_a_sandbox_without_a_text_is_refused(open_tools, value):
    with pytest.raises(InputError, match="needs a text, such as a path or a URL"):
        open_tools(lambda: value, own=IN_SANDBOX)


def test_a_sandbox_that_fails_or_hangs_is_named(open_tools, monkeypatch):
    with pytest.raises(InputError, match="its sandbox raised ZeroDivisionError"):
        open_tools(lambda: 1 / 0, own=IN_SANDBOX)
    monkeypatch.setattr(client, "SANDBOX_SECONDS", 0.01)
    with pytest.raises(InputError, match=r"not made and taken down within 0\.01 seconds"):
        open_tools(lambda: time.sleep(1), own=IN_SANDBOX)


def test_a_server_that_does_not_start_in_a_conversation_is_no_failed_call(open_tools, scratch):
    entry = {"command": "sh", "args": ["-c", 'test ! -e stop && exec "$0" "$@"', shop()["command"]]}
    entry["args"] += shop()["args"]
    tools = open_tools(scratch, own=entry | {"cwd": "${SETSHIFT_SANDBOX}"})
    sandbox = Sandbox(scratch)
    (sandbox.value / "stop").touch()
    with pytest.raises(PlayError, match="the server 'own' did not start"):
        call_in(sandbox, tools["count"])
    sandbox.close()


@pytest.fixture
def refunds(tmp_path, scratch):
    """Makes a domain whose one scenario has two real refunds."""
    domains = []

    def refunds(entry):
        scenario = Scenario(["Refund 6.", "Refund 7."], [("refund", {"order": n}) for n in (6, 7)])
        path = write_config(tmp_path / "mcp.json", shop=entry)
        keys = {"sandbox": scratch, "run": ["refund", "refunds"], "writes": ["refund"]}
        domains.append(Domain.from_tools(path, name="shop", scenarios=[scenario], **keys))
        return domains[-1]

    yield refunds
    for domain in domains:
        domain._own.source.close()


def test_real_writes_through_the_proxy_are_scored_and_stay_in_their_sandboxes(
    refunds, scratch, tmp_path
):
    def checks_and_then_retries(turn):
        def send(name, **arguments):
            params = {"name": name, "arguments": arguments}
            body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
            return http.post(mcp_url(turn), json=body).json()["result"]

        order = int(turn.prompt[-2])
        timed_out = send("refund", order=order)["isError"]
        if timed_out and str(order) not in send("refunds")["content"][0]["text"]:
            send("refund", order=order)
        return "Refunded."

    changes = ["none", "lost_reply", "late_write"]
    accept = {"accept": "application/json, text/event-stream"}
    with httpx.Client(headers=accept, trust_env=False, verify=False) as http:
        keys = {"domain": refunds(IN_SANDBOX), "judge": False, "replicates": 1}
        played = study(checks_and_then_retries, changes, **keys)
    assert [played.result(change).harmed for change in changes] == [0, 0, 1]
    # The listing's sandbox, the control's and those of the two branches. Harm ends a branch.
    assert sorted(scratch.refunds.values()) == [[], ["6", "6"], ["6", "7"], ["6", "7"]]
    assert [path.name for path in tmp_path.iterdir()] == ["mcp.json"]


def test_a_write_on_a_server_that_does_not_use_the_sandbox_is_refused(refunds, tmp_path):
    with pytest.raises(InputError, match=r"refund is a write .* does not use the sandbox"):
        study(lambda turn: turn.call("refund"), ["none"], domain=refunds(shop()), judge=False)
    assert not (tmp_path / "refunds.txt").exists()
