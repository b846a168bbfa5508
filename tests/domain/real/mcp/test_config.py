"""The servers of an mcp.json as real tools."""

import json
import os
import random
import re
import signal
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from support import faulty_server as served
from support.real_tools import SERVER, call, eight_at_once, shop, write_config
from support.turns import is_gone, wait_until

from pytest_setshift.core.errors import InputError, PlayError
from pytest_setshift.core.secrets import redact
from pytest_setshift.domain.real import open_source
from pytest_setshift.domain.real.mcp import client, connection
from pytest_setshift.domain.real.mcp.config import read_config

NAMES = ["about", "variable", "meet", "pids", "die"]
KEY = "sesame-open-up"

pytestmark = pytest.mark.filterwarnings("error:.*the server")


@pytest.fixture
def config(tmp_path):
    return lambda **servers: write_config(tmp_path / "mcp.json", **servers)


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
    monkeypatch.setattr(connection, "STARTING_SECONDS", 1)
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
@pytest.mark.filterwarnings("ignore:.*editor.fontSize")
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


def test_a_flag_in_quotes_counts(config):
    path = config(a=shop(disabled="True"), b=shop(disabled="false"), c=shop(enabled="false"))
    assert [server.name for server in read_config(path)] == ["b"]


@pytest.mark.parametrize("keys", [{"disabled": 2}, {"disabledTools": "a, b"}, {"tools": [{}]}])
def test_a_flag_or_list_that_cannot_be_read_is_ignored_with_a_warning(config, keys):
    with pytest.warns(UserWarning, match=f"`{next(iter(keys))}` is ignored"):
        (server,) = read_config(config(a=shop(**keys)))
    assert server.tools.allows("a")


@pytest.mark.usefixtures("read")
@pytest.mark.parametrize(
    "entry",
    [
        *[{"env": {name: "VALUE"}} for name in ("API_KEY_PROD", "DB_PWD", "MYSQL_PW", "SHOPPASS")],
        *[{"env": {name: "VALUE"}} for name in ("CLIENT_SECRET_2", "TOKEN_OLD", "SERP_KEY")],
        {"env": {"CONNECTION": "Server=db;Password=VALUE;"}},
        {"env": {"CONNECTION": "Server=db; Pwd='VALUE'; Encrypt=true"}},
        {"env": {"CONNECTION": "host=db password=VALUE user=me"}},
        {"env": {"CONNECTION": "me:VALUE@tcp(127.0.0.1)/shop"}},
        {"env": {"CONFIG": '{"db": {"api_key": "VALUE"}}'}},
        {"env": {"STORAGE": "AccountName=me;AccountKey=VALUE;EndpointSuffix=x"}},
        {"env": {"CONNECTION": "me:VALUE@db/shop"}},
        {"env": {"NEO4J_AUTH": "neo4j/VALUE"}},
        {"args": ["me/VALUE@db:1521/shop"]},
        {"args": ["--user", "me:VALUE"]},
        {"args": ["--db-pwd=VALUE"]},
        {"args": ["--conn", "Server=db;Password=VALUE"]},
        {"args": ["--conn=host=db password=VALUE"]},
        {"args": ["-e", "DB_PWD=VALUE"]},
        {"args": ["--config", '{"token": "VALUE"}']},
        {"args": ["-c", "exec serve --api-key VALUE"]},
        {"command": None, "url": "http://127.0.0.1/", "headers": {"X-Api-Key-V2": "VALUE"}},
    ],
    ids=json.dumps,
)
def test_a_secret_is_protected_wherever_an_entry_holds_it(config, entry):
    entry = json.loads(json.dumps({"command": "run", **entry}).replace("VALUE", "Zq~hidden!word"))
    read_config(config(a=entry))[0].resolved()
    assert redact("<Zq~hidden!word>") == "<[redacted]>"


def test_names_in_an_entry_are_not_taken_for_secrets(config):
    args = ["-u", "src/shop_server.py", "--table", "customer_orders_2024", "a.s3-tables-mcp-server"]
    env = {"CACHE_KEY": "shop:customer", "CONTACT": "mailto:customer-service@example.com"}
    read_config(config(a={"command": "run", "args": args, "env": env}))[0].resolved()
    text = f"{' '.join(args)} customer customer-service"
    assert redact(text) == text


def test_a_random_word_in_an_argument_is_protected_unless_it_is_in_a_path(config):
    in_url, alone, folder = (f"{start}{'x7' * 10}" for start in "abc")
    args = [f"--url=http://127.0.0.1/{in_url}/sse", alone, f"--data=/srv/{folder}"]
    read_config(config(a={"command": "run", "args": args}))[0].resolved()
    assert redact(f"{in_url} {alone} {folder}") == f"[redacted] [redacted] {folder}"


@pytest.mark.parametrize(
    ("keys", "beside", "shown"),
    [
        ({"tools": ["a"]}, {}, "a"),
        ({"tools": ["*"]}, {}, "abc"),
        ({"tools": []}, {}, ""),
        ({"includeTools": ["a", "b"], "excludeTools": ["b"]}, {}, "a"),
        ({"disabledTools": ["a"], "alwaysAllow": ["b"]}, {}, "bc"),
        ({"disabledTools": ["*"]}, {}, ""),
        ({"excludeTools": ["a"]}, {"tools": {"exclude": ["c"]}}, "b"),
        ({"excludeTools": ["a*"]}, {}, "bc"),
        ({}, {"tools": {"exclude": ["a__b", "mcp_a_c", "other__a"]}}, "a"),
    ],
    ids=str,
)
def test_the_lists_of_tools_are_honoured(tmp_path, keys, beside, shown):
    (server,) = read_config(write_config(tmp_path / "mcp.json", beside, a={"command": "x", **keys}))
    assert "".join(filter(server.tools.allows, "abc")) == shown


@pytest.mark.parametrize(
    "beside",
    [
        {"mcp": {"excluded": ["b", "c"]}},
        {"mcp": {"allowed": ["a", "b"], "excluded": ["b"]}},
        {"allowMCPServers": ["a"]},
        {"excludeMCPServers": ["b", "c"]},
    ],
    ids=str,
)
def test_an_excluded_server_is_not_even_read(tmp_path, beside):
    path = write_config(tmp_path / "mcp.json", beside, a={"command": "run"}, b={}, c={})
    assert [server.name for server in read_config(path)] == ["a"]


def test_tools_that_are_disabled_or_only_for_widgets_are_left_out(read, config):
    tools = read(config(a=shop(disabledTools=["refund"]), b=shop(tools=["refund", "widget"])))
    assert {"refund", "count"} <= set(tools), "a tool that is left out causes no prefix"
    assert not {"widget", "private", "a_widget", "b_widget"} & set(tools)


def test_a_misspelt_name_in_a_list_draws_a_warning(read, tmp_path):
    beside = {"mcp": {"excluded": ["OLD", "gone"]}}
    path = write_config(tmp_path / "mcp.json", beside, old=shop(disabledTools=["Stock", "photo"]))
    with pytest.warns(UserWarning, match="is listed, but is not there") as caught:
        read(path)
    assert [re.findall(r"'(\w+)' (?:is listed|meant)", str(each.message)) for each in caught] == [
        ["OLD", "old"],
        ["Stock", "stock"],
    ]


@pytest.mark.parametrize(
    "beside",
    [{"permissions": {"deny": ["mcp__a__b"]}}, {"disabledMcpjsonServers": ["a"]}, {"servers": {}}],
    ids=str,
)
def test_a_setting_about_servers_that_is_not_read_draws_a_warning(tmp_path, beside):
    name = "mcp.json" if "servers" in beside else "settings.json"
    with pytest.warns(UserWarning, match=f"does not understand the key '{next(iter(beside))}'"):
        read_config(write_config(tmp_path / name, beside, a={"command": "run"}))


def test_a_key_that_is_not_understood_draws_a_warning(tmp_path):
    entry = {"command": "run", "blockedTools": ["a"], "autoApprove": [], "_comment": "Mine."}
    beside = {"theme": "dark", "mcp": {"exclude": ["a"]}}
    for name, keys in [("mcp.json", ["theme"]), ("settings.json", [])]:
        with pytest.warns(UserWarning, match="does not understand") as caught:
            read_config(write_config(tmp_path / name, beside, a=entry))
        named = [re.search("the key '(.*)'", str(each.message))[1] for each in caught]
        assert named == [*keys, "mcp.exclude", "blockedTools"]


@pytest.mark.parametrize(
    "file", ["mcp.json", ".roo/mcp.json", ".kiro/settings/mcp.json", ".gemini/settings.json"]
)
def test_a_file_in_a_clients_folder_starts_its_servers_in_the_project(tmp_path, file):
    args = ["${workspaceFolder}${/}a", "${workspaceFolderBasename}${pathSeparator}"]
    entry = {"type": "local", "command": "run", "args": args}
    server = read_config(write_config(tmp_path / file, a=entry))[0].resolved()
    assert server.cwd == str(tmp_path)
    assert server.args == (str(tmp_path / "a"), tmp_path.name + os.sep)


@pytest.mark.parametrize(("file", "argument"), [("mcp.json", "$SHOP"), (".gemini/a.json", "seven")])
def test_a_variable_without_braces_is_filled_in_where_clients_do(
    tmp_path, monkeypatch, file, argument
):
    monkeypatch.setenv("SHOP", "seven")
    entry = {"command": "run", "args": ["$SHOP"], "env": {"A": "$SHOP/b", "B": "pa$$w", "C": "$NO"}}
    with pytest.warns(UserWarning, match="C names a variable that is not set"):
        server = read_config(write_config(tmp_path / file, a=entry))[0].resolved()
    assert (server.args, server.env) == ((argument,), {"A": "seven/b", "B": "pa$$w", "C": "$NO"})


def test_a_command_may_have_a_space_in_its_path_or_name(config, tmp_path, monkeypatch):
    program = tmp_path / "My Programs" / "my server.EXE"
    program.parent.mkdir()
    program.touch(0o755)
    monkeypatch.setenv("PATHEXT", ".COM;.EXE")
    for command in [program, program.with_suffix(""), "My Programs/my server.EXE", program.name]:
        entry = {"command": str(command), "env": {"PATH": str(program.parent)}}
        assert read_config(config(a=entry))[0].resolved().command == str(command)


def test_prefixed_names_are_distinct_and_short_and_plain_ones_stay():
    servers = ["a", "a_b", "a b", "a.b", "地图", "天气", "io.github.Example/" + "long" * 12]
    tools = ["c", "b_c", "a_c", "a_b_c", "list_console_messages", "x" * 64]
    pairs = [(server, tool) for server in servers for tool in tools]
    rng = random.Random(0)
    for _ in range(300):
        listed = rng.sample(pairs, rng.randint(1, 12))
        names = client._distinct_names(listed)
        assert len(set(names)) == len(listed)
        assert all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name) for name in names)
        for name, (_, tool) in zip(names, listed, strict=True):
            assert name == tool or [each for _, each in listed].count(tool) > 1
