"""A connection's troubles are mended or told to the user, and never become a tool's failure."""

import json
import queue
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from support import shop_server
from support.real_tools import call, shop, write_config

from pytest_setshift.core.errors import InputError, PlayError
from pytest_setshift.domain.real.mcp import connection


class Handler(BaseHTTPRequestHandler):
    """Speaks streamable HTTP at /mcp, and only SSE at /old."""

    def do_GET(self):
        if self.path != "/old":
            return self.reply(405 if self.path == "/mcp" else 404)
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        self.wfile.write(b"event: endpoint\ndata: /messages\n\n")
        with suppress(OSError):
            for event in iter(self.server.events.get, None):
                self.wfile.write(f"event: message\ndata: {json.dumps(event)}\n\n".encode())
        return None

    def do_DELETE(self):
        self.reply(200)

    def do_POST(self):
        server = self.server
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if self.path not in ("/mcp", "/messages"):
            return self.reply(405 if self.path == "/old" else 404)
        if "id" not in request:
            return self.reply(202)
        if request["method"] == "initialize":
            server.sessions += 1
        elif request["method"] == "tools/call":
            if self.headers["mcp-session-id"] in server.refused:
                return self.reply(server.status)
            server.calls.append(request["params"]["arguments"].get("order"))
        answer = shop_server.reply(request["method"], request.get("params") or {})
        message = {"jsonrpc": "2.0", "id": request["id"], **answer}
        if self.path == "/mcp":
            return self.reply(200, json.dumps(message).encode())
        server.events.put(message)
        return self.reply(202)

    def reply(self, status, body=b""):
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.send_header("mcp-session-id", f"s{self.server.sessions}")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 32


@pytest.fixture
def server():
    with Server(("127.0.0.1", 0), Handler) as server:
        server.sessions, server.calls, server.refused, server.events = 0, [], (), queue.Queue()
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.events.put(None)
        server.shutdown()


@pytest.fixture
def connect(server, read, tmp_path):
    return lambda **entry: read(write_config(tmp_path / "mcp.json", shop=entry))


@pytest.mark.parametrize("status", [404, 400])
def test_an_expired_session_is_started_anew_once_and_each_call_runs_once(server, connect, status):
    count = connect(url=f"{server.url}/mcp")["count"]
    server.refused, server.status = ["s1"], status
    running = [count.start({"order": order}) for order in range(8)]
    assert [each.result(30).value for each in running] == [{"count": n} for n in range(8)]
    assert (server.sessions, sorted(server.calls)) == (2, list(range(8)))


@pytest.mark.parametrize(
    ("status", "says"),
    [(404, "ended 3 sessions in a row"), (401, "401, so check its `headers`"), (502, "502")],
)
def test_a_call_that_http_refuses_is_an_error_and_no_failed_call(server, connect, status, says):
    count = connect(url=f"{server.url}/mcp")["count"]
    server.refused, server.status = ["s1", "s2", "s3"], status
    with pytest.raises(PlayError, match=f"the server 'shop'.*{says}"):
        call(count)


@pytest.mark.parametrize("keys", [{"type": "sse"}, {"type": "http"}, {}], ids=str)
def test_a_loopback_server_on_sse_is_reached_without_the_proxy(server, connect, monkeypatch, keys):
    # Our own server plays the proxy. It knows no path that is a whole URL, and answers 404.
    for name in ("HTTP_PROXY", "http_proxy"):
        monkeypatch.setenv(name, server.url)
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    assert call(connect(url=f"{server.url}/old", **keys)["count"])[1] == {"count": 3}


def test_a_wrong_address_is_reported_with_the_first_answer(server, connect):
    with pytest.raises(InputError, match="/nowhere cannot be used: it answered 404"):
        connect(url=f"{server.url}/nowhere")


@pytest.fixture
def noisy(read, tmp_path, monkeypatch):
    monkeypatch.setattr(connection, "COPY_SECONDS", 0.2)
    return lambda **env: read(write_config(tmp_path / "mcp.json", shop=shop(env=env)))


def test_a_server_that_garbles_its_first_reply_is_told_so(noisy):
    with pytest.raises(InputError, match=r"other than JSON on stdout: 'Loading\.\.\. \{"):
        noisy(NOISE="Loading... ")


def test_a_server_that_garbles_a_later_reply_is_told_so(noisy):
    count = noisy(NOISE="Counting... ", NOISY_METHOD="tools/call")["count"]
    with pytest.raises(PlayError, match=r"garbled a reply\. It printed .* 'Counting\.\.\. \{"):
        call(count)


@pytest.mark.parametrize("noise", ["Welcome!\n", "Sending REPLY\n"])
def test_whole_lines_of_noise_on_stdout_do_no_harm(noisy, monkeypatch, noise):
    monkeypatch.setattr(connection, "COPY_SECONDS", 30)
    assert call(noisy(NOISE=noise)["count"])[1] == {"count": 3}
