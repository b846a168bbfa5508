"""The servers of an mcp.json as real tools."""

import json
import signal
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from adapters.support import is_gone, wait_until
from real_tools import server as served
from real_tools.support import SERVER, call, eight_at_once

from pytest_setshift.core.errors import InputError, PlayError
from pytest_setshift.core.secrets import redact
from pytest_setshift.domain.real import open_source
from pytest_setshift.domain.real.mcp import client
from pytest_setshift.domain.real.mcp.config import read_config

NAMES = ["about", "variable", "meet", "pids", "die"]
KEY = "sesame-open-up"


@pytest.fixture
def config(tmp_path):
    def write(**servers):
        (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": servers}))
        return tmp_path / "mcp.json"

    return write


@pytest.fixture(scope="module")
def url():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["content-length"])))
            if self.headers["authorization"] != f"Bearer {KEY}":
                return self.reply(401, b"")
            if "id" not in request:
                return self.reply(202, b"")
            if request.get("params", {}).get("name") == "die":
                return None
            result = served.result(request["method"], request.get("params") or {})
            reply = {"jsonrpc": "2.0", "id": request["id"], "result": result}
            return self.reply(200, json.dumps(reply).encode())

        def reply(self, status, body):
            self.send_response(status)
            self.send_header("content-type", "application/json")
            self.send_header("content-length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 16

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/mcp"
        server.shutdown()


def test_a_stdio_server_is_listed_page_by_page_and_called(read, config, tmp_path, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", KEY)
    (tmp_path / "data").mkdir()
    entry = SERVER | {"cwd": "data", "env": {"LOGIN": "${MY_TOKEN}", "PORT": 80}}
    tools = read(config(one=entry, off={"command": "missing", "disabled": True}))
    assert list(tools) == NAMES
    about = {"cwd": str(tmp_path / "data"), "args": []}
    assert call(tools["about"]) == ("ok", about, json.dumps(about, indent=1))
    assert call(tools["variable"], name="PORT") == ("ok", 80, "80")
    assert call(tools["variable"], name="LOGIN") == ("ok", KEY, KEY)
    assert call(tools["variable"], name="MY_TOKEN")[:2] == ("failed", "no 'MY_TOKEN'")
    assert call(tools["variable"])[:2] == ("invalid", "bad arguments")
    assert eight_at_once(tools["meet"]) == ["ok"] * 8
    for name in ("die", "about"):
        with pytest.raises(PlayError, match="the server 'one' has ended"):
            call(tools[name])


def test_an_http_server_gets_its_headers_and_equal_names_get_a_prefix(read, config, url):
    remote = {"type": "http", "url": url, "headers": {"Authorization": f"Bearer {KEY}"}}
    tools = read(config(**{"my web": remote, "local": SERVER}))
    assert list(tools) == [f"{server}_{name}" for server in ("my_web", "local") for name in NAMES]
    assert eight_at_once(tools["my_web_meet"]) == ["ok"] * 8


def test_an_http_server_that_goes_away_is_an_error_and_no_failed_call(read, config, url):
    tools = read(config(web={"url": url, "headers": {"Authorization": f"Bearer {KEY}"}}))
    with pytest.raises(PlayError, match="'web' is no longer connected"):
        call(tools["die"])


def test_an_http_server_that_cannot_be_used_is_named(read, config, url):
    with pytest.raises(InputError, match=r"'web' at .* it answered 401, so check its `headers`"):
        read(config(web={"url": url}))
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{closed.getsockname()[1]}/mcp?key={KEY}"
        with pytest.raises(InputError, match=r"key=\[redacted\] cannot be used"):
            read(config(web={"url": address}))


@pytest.mark.parametrize(
    ("command", "says"),
    [
        (["sh", "-c", "echo bad key $API_KEY >&2"], r"stderr:\nbad key \[redacted\]$"),
        (["no-such-program"], "no-such-program cannot be run: No such file"),
    ],
)
def test_a_server_that_does_not_start_gives_the_end_of_its_stderr(read, config, command, says):
    entry = {"command": command[0], "args": command[1:], "env": {"API_KEY": KEY}}
    with pytest.raises(InputError, match=f"(?s)mcp.json: the server 'bad' did not start.*{says}"):
        read(config(good=SERVER, bad=entry))


def test_a_silent_server_is_given_up_and_not_started_again(config, monkeypatch, tmp_path):
    monkeypatch.setattr(client, "STARTING_SECONDS", 1)
    source = open_source(config(mute={"command": "sh", "args": ["-c", "echo $$ >>pid; cat >in"]}))
    assert not (tmp_path / "pid").exists(), "opening starts nothing"
    for _ in range(2):
        with pytest.raises(InputError, match="did not answer within 1 seconds"):
            source.tools()
    (pid,) = (tmp_path / "pid").read_text().split()
    wait_until(lambda: is_gone(int(pid)))


def test_closing_ends_a_server_and_what_it_started(config):
    source = open_source(config(one=SERVER))
    pids = call(source.tools()[NAMES.index("pids")])[1]
    source.close()
    source.close()
    wait_until(lambda: all(map(is_gone, pids)))


def test_no_server_outlives_a_process_that_is_killed(config):
    path = config(one=SERVER | {"args": [*SERVER["args"], "--linger"]})
    script = (
        "import sys; from pytest_setshift.domain.real import open_source\n"
        "print(open_source(sys.argv[1]).tools()[3].start({}).result().value, flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, path], **pipes) as process:
        pids = json.loads(process.stdout.readline())
        process.send_signal(signal.SIGKILL)
    wait_until(lambda: all(map(is_gone, pids)))


ENTRY = '{"command": "run", "args": ["http://x/*", "${workspaceFolder}", "${UNSET:-2}"]}'


@pytest.mark.parametrize(
    "text",
    [
        f'\ufeff{{\r\n"mcpServers": {{"a": {ENTRY}}}\r\n}}\r\n',
        f'// mine\n{{"inputs": [], "servers": {{"a": {ENTRY}, /* "b": 1 */}},}}',
        f'{{"editor.fontSize": 9, "mcp": {{"servers": {{"a": {ENTRY}}}}}}}',
        f'{{"a": {ENTRY}}}',
    ],
    ids=["windows", "comments", "settings", "bare"],
)
def test_every_spelling_gives_the_same_server(tmp_path, text):
    (tmp_path / ".vscode").mkdir()
    (tmp_path / ".vscode/mcp.json").write_bytes(text.encode())
    (server,) = [each.resolved() for each in read_config(tmp_path / ".vscode/mcp.json")]
    assert (server.name, server.command, server.cwd) == ("a", "run", str(tmp_path))
    assert server.args == ("http://x/*", str(tmp_path), "2")


@pytest.mark.usefixtures("read")
def test_secrets_are_protected_and_other_settings_are_not(config):
    secrets = [f"hidden-{letter * 3}" for letter in "abcdef"] + ["ab12" * 6]
    env = {
        "GITHUB_PAT": secrets[0],
        "DATABASE": f"postgres://me:{secrets[1]}@localhost/shop",
        "HEADERS": json.dumps({"Authorization": f"Bearer {secrets[2]}"}),
        "LOGIN": secrets[6],
        "ZONE": "America/New_York",
    }
    args = ["--token", secrets[3], f"--api-key={secrets[4]}", f"X-Key: {secrets[5]}", "/srv/shop"]
    read_config(config(a={"command": "run", "args": args, "env": env}))[0].resolved()
    assert [redact(each) for each in secrets] == ["[redacted]"] * 7
    assert redact("America/New_York /srv/shop") == "America/New_York /srv/shop"


@pytest.mark.parametrize(
    ("entry", "says"),
    [
        ({}, "either a `command` or a `url`"),
        ("run", "expected an object"),
        ({"command": "run", "args": "a b"}, "`args` must be a list"),
        ({"command": "npx -y server"}, "Put the arguments in `args`"),
        ({"command": "run", "cwd": "nowhere"}, "nowhere, is no folder"),
        ({"command": "run", "env": {"A": "${env:UNSET}"}}, "variable UNSET is not set"),
        ({"command": "run", "env": {"A": "${input:key}"}}, "only an editor can ask"),
        ({"command": "run", "envFile": ".env"}, "`envFile` is not read"),
        ({"command": "run", "type": "http"}, "needs a `url`"),
        ({"url": "localhost/mcp"}, "must start with http"),
        ({"url": "http://127.0.0.1/", "type": "ws"}, "unknown type 'ws'"),
        ({"url": "http://127.0.0.1/", "headers": {"A": "b\nc"}}, "printable ASCII"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_entry_is_refused_by_name(config, entry, says):
    with pytest.raises(InputError, match=f"mcp.json: the server 'a': .*{says}"):
        read_config(Path(config(a=entry)))[0].resolved()
