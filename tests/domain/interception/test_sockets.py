"""Clients that cannot be answered are stopped at the socket. Every host is a loopback stand-in."""

import asyncio
import http.client
import queue
import socket
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress

import aiohttp
import httpx
import pytest

from pytest_setshift.core.errors import PlayError, TurnOver
from pytest_setshift.domain.interception import connections_allowed, intercepting
from pytest_setshift.domain.model import Domain


def with_urllib(server, path="/north"):
    handler = urllib.request.HTTPSHandler(context=trust(server)) if trust(server) else None
    opener = urllib.request.OpenerDirector()
    opener.add_handler(handler or urllib.request.HTTPHandler())
    with opener.open(server.url + path) as response:
        return response.read()


def with_aiohttp(server, path="/north"):
    async def fetch():
        async with (
            aiohttp.ClientSession() as session,
            session.get(server.url + path, ssl=trust(server) or True) as response,
        ):
            return await response.read()

    return asyncio.run(fetch())


def with_asyncio(server, path="/north"):
    async def fetch():
        reader, writer = await asyncio.open_connection(*server.server_address, ssl=trust(server))
        with closing(writer):
            writer.write(request_for(server, path))
            return (await reader.read())[-4:]

    return asyncio.run(fetch())


def with_a_socket(server, path="/north"):
    with socket.create_connection(server.server_address) as plain:
        tls = trust(server)
        with tls.wrap_socket(plain, server_hostname="127.0.0.1") if tls else plain as sock:
            sock.sendall(request_for(server, path))
            with sock.makefile("rb") as answer:
                return answer.read()[-4:]


def request_for(server, path):
    return f"GET {path} HTTP/1.1\r\nHost: {server.host}\r\nConnection: close\r\n\r\n".encode()


def trust(server):
    return getattr(server, "trust", None)


@pytest.fixture(params=[with_urllib, with_aiohttp, with_asyncio, with_a_socket])
def fetch(request):
    return request.param


def domain_at(url, passthrough=()):
    tools = [{"name": name, "http": f"GET {url}/{name}"} for name in ("north", "south")]
    groups = [{"name": tool["name"], "tools": [tool]} for tool in tools]
    requests = {"templates": ["Go."]}
    return Domain(name="web", requests=requests, groups=groups, passthrough=list(passthrough))


@pytest.fixture
def play(production, turn_of):
    @contextmanager
    def play(*passthrough, tools=production):
        domain = domain_at(tools.url, passthrough)
        with intercepting(domain), turn_of(domain) as control:
            yield control

    return play


@pytest.fixture
def lookups(monkeypatch):
    """The names that were looked up. No resolver is asked: each stands for loopback."""
    names, resolve = [], socket.getaddrinfo

    def getaddrinfo(host, *args, **keys):
        names.append(host)
        return resolve("127.0.0.1", *args, **keys)

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    return names


def attempt(function, *arguments):
    """As an agent does that swallows every error."""
    with suppress(BaseException):
        return function(*arguments)


@pytest.fixture
def worker():
    """Runs a function on a thread that is older than any play, through a queue."""
    jobs, answers = queue.SimpleQueue(), queue.SimpleQueue()

    def serve():
        while job := jobs.get():
            answers.put(attempt(*job))

    threading.Thread(target=serve, daemon=True).start()
    yield lambda *job: jobs.put(job) or answers.get()
    jobs.put(None)


def test_a_tools_host_is_refused(play, fetch, production):
    with play() as turn:
        attempt(fetch, production)
    assert f"{production.host}, a tool's host" in str(turn.failure)
    assert (production.received, turn.calls) == ([], [])


def test_an_unknown_host_is_refused_until_the_play_ends(play, fetch, other):
    with play() as turn:
        attempt(fetch, other)
    assert f"add {other.host} to the domain's `passthrough`" in str(turn.failure)
    assert other.received == []
    assert fetch(other) == b"real"


@pytest.mark.parametrize("kind", ["production", "secure"])
def test_a_listed_host_is_reached_but_not_a_tool_on_it(play, fetch, kind, request):
    server = request.getfixturevalue(kind)
    with play(server.host, tools=server) as turn:
        assert fetch(server, "/model") == b"real"
        assert turn.failure is None
        attempt(fetch, server, "/north")
    assert "a tool's host" in str(turn.failure)
    assert server.received == ["/model"]


@pytest.mark.parametrize("kind", ["production", "other", "secure"])
def test_a_connection_from_before_play_is_refused(play, kind, request):
    server = request.getfixturevalue(kind)
    if trust(server):
        connection = http.client.HTTPSConnection(server.host, context=server.trust)
    else:
        connection = http.client.HTTPConnection(server.host)
    with closing(connection):
        connection.connect()
        with play() as turn, pytest.raises(TurnOver):
            connection.request("GET", "/north")
        with play(), pytest.raises(TurnOver):
            connection.sock.send(b"not HTTP\r\n")
    assert server.host in str(turn.failure)
    assert server.received == []


def test_a_datagram_is_refused(play):
    with socket.socket(type=socket.SOCK_DGRAM) as sock:
        sock.bind(("127.0.0.1", 0))
        with play(), pytest.raises(TurnOver):
            sock.sendto(b"during", sock.getsockname())
        sock.sendto(b"after", sock.getsockname())
        assert sock.recv(10) == b"after"


def test_a_tools_name_is_not_even_looked_up(turn_of, lookups, production):
    url = f"http://north.test:{production.server_port}"
    domain = domain_at(url)
    with intercepting(domain), turn_of(domain) as turn, pytest.raises(TurnOver):
        http.client.HTTPConnection("North.Test", production.server_port).connect()
    assert "north.test, a tool's host" in str(turn.failure)
    assert lookups == []


def test_a_host_that_is_listed_by_name_is_reached_at_its_address(play, lookups, other):
    async def by_name():
        async with aiohttp.ClientSession() as session, session.get(f"http://{host}") as response:
            return await response.read()

    host = f"model.test:{other.server_port}"
    with play(host) as turn:
        assert asyncio.run(by_name()) == b"real"
    assert turn.failure is None


def test_the_environments_proxy_leads_only_to_listed_hosts(play, production, other, monkeypatch):
    def through_the_proxy(method, target):
        with closing(http.client.HTTPConnection(other.host)) as connection:
            connection.request(method, target)
            return connection.getresponse().read()

    monkeypatch.setenv("http_proxy", other.url)
    listed = f"localhost:{other.server_port}"
    with play(listed):
        assert through_the_proxy("GET", f"http://{listed}/model") == b"real"
    for request in [("GET", f"{production.url}/north"), ("CONNECT", production.host)]:
        with play() as turn, pytest.raises(TurnOver):
            through_the_proxy(*request)
        assert f"{production.host}, a tool's host" in str(turn.failure)
    assert other.received == [f"http://{listed}/model"]


def test_a_thread_without_a_turn_fails_the_play(play, worker, production):
    with pytest.raises(PlayError, match="a tool's host"), play():
        worker(with_urllib, production)
    assert worker(with_urllib, production) is None  # It may have had more in its queue.
    assert production.received == []
    with ThreadPoolExecutor() as pool:
        assert pool.submit(with_urllib, production).result() == b"real"


def test_other_channels_of_the_process_go_on(play, worker):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        near = socket.create_connection(listener.getsockname())
        far, _ = listener.accept()
    with near, far, play() as turn:
        worker(near.sendall, b"progress")
        assert far.recv(8) == b"progress"
    assert turn.failure is None


def retry_with_httpx(server):
    httpx.Client(verify=False).get(f"{server.url}/north")


@pytest.mark.parametrize("retry", [with_urllib, retry_with_httpx])
@pytest.mark.parametrize("start", ["timer", "thread's thread", "pool"])
def test_what_a_turn_started_stays_guarded(play, production, other, retry, start):
    ended, done = threading.Event(), threading.Event()

    def later():
        ended.wait()
        attempt(retry, production)
        attempt(retry, other)
        done.set()

    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        with play():
            if start == "timer":
                threading.Timer(0, later).start()
            elif start == "pool":
                pool.submit(later)
            else:
                threading.Thread(target=lambda: threading.Thread(target=later).start()).start()
        ended.set()
        assert done.wait(30)
    assert production.received == other.received == []


def test_a_late_timer_is_logged_and_spoils_no_other_play(play, production, caplog):
    with play():
        timer = threading.Timer(60, with_urllib, [production])
        timer.run = lambda: (timer.finished.wait(), with_urllib(production))
        timer.start()
    with play() as turn:
        timer.finished.set()
        timer.join()
    assert (turn.failure, production.received) == (None, [])
    assert "left over from an earlier setshift test" in caplog.text


def test_a_pool_that_a_turn_started_serves_later_tests(play, production):
    with ThreadPoolExecutor(1) as pool:
        with play():
            pool.submit(int).result()
        assert pool.submit(with_urllib, production).result() == b"real"


@pytest.mark.parametrize("client", [with_urllib, with_aiohttp, retry_with_httpx])
def test_connections_can_be_allowed_for_a_while(play, production, client):
    with play() as turn, ThreadPoolExecutor(1) as pool:
        with connections_allowed():
            client(production)
            pool.submit(client, production).result()
        assert (turn.failure, turn.calls) == (None, [])
        attempt(with_urllib, production)
    assert turn.failure
    assert production.received == ["/north", "/north"]
