"""What each library's requests get while a domain plays. All addresses are loopback stand-ins."""

import asyncio
import contextvars
import io
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial

import httpx
import httpx2
import pytest
import requests
import respx
from requests.adapters import HTTPAdapter, Retry

from pytest_setshift.core.errors import PlayError, TurnOver
from pytest_setshift.core.records import HttpResponse, outcome_as_seen, result_as_seen
from pytest_setshift.domain.interception import intercepting
from pytest_setshift.domain.model import Domain

UNUSED_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # the default one is slow to make
PARAMETERS = {
    "type": "object",
    "properties": {
        "q": {"type": "string"},
        "id": {"type": "integer"},
        "exact": {"anyOf": [{"type": "boolean"}, {"type": "null"}]},
        "scores": {"type": "array", "items": {"type": "number"}},
        "filter": {"$ref": "#/$defs/filter"},
    },
    "$defs": {"filter": {"type": "object", "properties": {"site": {"type": "string"}}}},
}


def with_sync(library, method, url, **keys):
    with library.Client(verify=UNUSED_TLS, follow_redirects=True) as client:
        return client.request(method, url, **keys)


def with_async(library, method, url, **keys):
    async def send():
        async with library.AsyncClient(verify=UNUSED_TLS, follow_redirects=True) as client:
            return await client.request(method, url, **keys)

    return asyncio.run(send())


CLIENTS = {
    "httpx": partial(with_sync, httpx),
    "httpx async": partial(with_async, httpx),
    "httpx2": partial(with_sync, httpx2),
    "httpx2 async": partial(with_async, httpx2),
    "requests": requests.request,
}
get = partial(with_sync, httpx, "GET")


@pytest.fixture(params=CLIENTS)
def send(request):
    return CLIENTS[request.param]


@pytest.fixture
def domain(production):
    def tool(name, method, path, **keys):
        return {"name": name, "http": f"{method} {production.url}{path}", **keys}

    def domain(**keys):
        north = [
            tool("item", "POST", "/items/{id}", success=[{"id": "{id}"}]),
            tool("latest", "POST", "/items/latest", success={"ok": True}),
            tool("search", "GET", "/search"),
            tool("news", "GET", "/search?kind=news", success={"news": []}),
        ]
        return Domain(
            name="web",
            requests={"templates": ["Search."]},
            **{"parameters": PARAMETERS, "success": {"hits": ["On {q}"]}} | keys,
            groups=[
                {"name": "north", "tools": north},
                {"name": "south", "tools": [tool("south", "GET", "/south")]},
            ],
        )

    yield domain
    assert production.received == []


@pytest.fixture
def play(domain, turn_of):
    @contextmanager
    def play(**keys):
        with intercepting(played := domain(**keys)), turn_of(played) as control:
            yield control

    return play


def on_a_bare_thread(function, *arguments):
    with ThreadPoolExecutor() as pool:
        return pool.submit(contextvars.Context().run, function, *arguments).result()


def test_tools_answer_on_the_schedule(play, send, production):
    with play() as turn:
        works = send("GET", f"{production.url}/search", params={"q": "{q} é"})
        fails = send("GET", f"{production.url}/south/")
    assert (works.status_code, works.json()) == (200, {"hits": ["On {q} é"]})
    assert (fails.status_code, fails.content) == (503, b"")
    assert [(call.tool, call.outcome) for call in turn.calls] == [
        ("search", "ok"),
        ("south", "failed"),
    ]


def test_path_query_and_body_become_arguments_without_undeclared_keys(play, send, production):
    url = f"{production.url}/items/7?exact=True&scores=1&scores=2.5&api_key=SECRET"
    with play() as turn:
        body = {"q": "12", "filter": {"site": "a", "token": "SECRET"}, "token": "SECRET"}
        assert send("POST", url, json=body).json() == [{"id": "7"}]
        send("POST", url, data={"q": "12", "filter": '{"site": "a"}', "token": "SECRET"})
    expected = {"id": 7, "exact": True, "scores": [1, 2.5], "q": "12", "filter": {"site": "a"}}
    assert [call.arguments for call in turn.calls] == [expected, expected]
    assert "SECRET" not in repr(turn.calls)


def test_bad_arguments_get_a_400_whether_or_not_the_group_works(play, production):
    with play() as turn:
        answers = [get(f"{production.url}/{path}?id=seven") for path in ("search", "south")]
        broken = {"content": '{"token": "SECRET"', "headers": {"content-type": "application/json"}}
        answers.append(with_sync(httpx, "POST", f"{production.url}/items/1", **broken))
    assert [answer.status_code for answer in answers] == [400, 400, 400]
    assert answers[0].json() == answers[1].json()
    assert [call.outcome for call in turn.calls] == ["invalid"] * 3
    assert "SECRET" not in repr(turn.calls)


def test_a_parameter_under_another_name_is_named_without_its_value(play, production):
    with play(parameters={"type": "object", "required": ["query"]}, success={}) as turn:
        assert get(f"{production.url}/search?q=SECRET").status_code == 400
    assert turn.calls[0].result["error"] == "'query' is missing, and `parameters` has no q"
    assert "SECRET" not in repr(turn.calls)


def test_the_most_specific_address_answers(play, production):
    with play():
        assert with_sync(httpx, "POST", f"{production.url}/items/latest").json() == {"ok": True}
        assert get(f"{production.url}/search?q=a&kind=news").json() == {"news": []}


def test_a_failure_has_the_declared_status_headers_and_body(play, send, production):
    with play(failure={"status": 429, "headers": {"Retry-After": 30}, "body": {"error": "slow"}}):
        answer = send("GET", f"{production.url}/south")
    assert (answer.status_code, answer.headers["retry-after"]) == (429, "30")
    assert answer.json() == {"error": "slow"}


@pytest.mark.parametrize("client", CLIENTS)
def test_a_timeout_is_the_librarys_own(play, client, production):
    library = {"httpx": httpx, "httpx2": httpx2, "requests": requests}[client.split()[0]]
    with play(failure={"timeout": True}) as turn, pytest.raises(library.ReadTimeout):
        CLIENTS[client]("GET", f"{production.url}/south")
    assert [call.outcome for call in turn.calls] == ["failed"]


@pytest.mark.parametrize(
    ("failure", "error"),
    [({}, requests.exceptions.RetryError), ({"timeout": True}, requests.ConnectionError)],
)
def test_every_retry_of_urllib3_is_a_call(play, production, failure, error):
    session = requests.Session()
    retry = Retry(total=3, status_forcelist=[503], backoff_factor=1000)
    session.mount("http://", HTTPAdapter(max_retries=retry))
    with play(failure=failure) as turn, pytest.raises(error):
        session.get(f"{production.url}/south")
    assert len(turn.calls) == 4


def test_bodies_may_be_streamed_both_ways(play, production):
    url, chunks = f"{production.url}/items/1", [b'{"q":', b'"a"}']
    with play() as turn, httpx.Client(verify=UNUSED_TLS) as client:
        with client.stream("POST", url, content=iter(chunks)) as answer:
            assert b"".join(answer.iter_raw()) == b'[{"id": "1"}]'
        for body in (iter(chunks), io.BytesIO(b"".join(chunks))):
            assert requests.post(url, data=body, stream=True).raw.read() == b'[{"id": "1"}]'
    assert [call.arguments for call in turn.calls] == [{"q": "a", "id": 1}] * 3


@pytest.mark.parametrize(
    ("failure", "outcome", "result"),
    [
        ({}, "failed", "HTTP 503"),
        ({"status": 200, "body": {"hits": []}}, "HTTP 200", 'HTTP 200 {"hits": []}'),
        ({"status": 200, "body": "Try later."}, "HTTP 200", "HTTP 200 Try later."),
        ({"status": 429, "headers": {"Retry-After": 3}}, "failed", "HTTP 429, Retry-After: 3"),
        ({"timeout": True}, "timeout", "no response: the request timed out"),
    ],
)
def test_a_record_holds_what_the_client_got(play, production, failure, outcome, result):
    with play(failure=failure) as turn:
        with suppress(httpx.ReadTimeout):
            get(f"{production.url}/south")
        get(f"{production.url}/search?q=ice")
        turn.call("south", {})
    assert [(outcome_as_seen(call), result_as_seen(call)) for call in turn.calls] == [
        (outcome, result),
        ("ok", 'HTTP 200 {"hits": ["On ice"]}'),
        ("failed", {"ok": False}),
    ]
    assert [call.outcome for call in turn.calls] == ["failed", "ok", "failed"]


def test_an_environment_sees_the_headers_and_chooses_the_response(play, send, production):
    def call(name, arguments, request):
        keys.append(arguments.headers["idempotency-key"])
        return run(name, arguments, request)

    with play() as turn:
        keys, run = [], turn.environment.call
        turn.environment.call = call
        turn.environment.http_response = lambda call: HttpResponse(201, "made é")
        answer = send("POST", f"{production.url}/items/1", headers={"Idempotency-Key": "SECRET"})
    assert (answer.status_code, answer.text, keys) == (201, "made é", ["SECRET"])
    assert "SECRET" not in repr(turn.calls)


def test_a_retry_loop_ends_at_the_call_limit(play, production):
    with play() as turn:
        statuses = [get(f"{production.url}/south").status_code for _ in range(30)]
        with pytest.raises(TurnOver):
            get(f"{production.url}/south")
    assert statuses == [503] * 20 + [429] * 10
    assert turn.cut_off


def test_an_unknown_host_is_refused_and_fails_the_turn(play, send, other):
    with play() as turn, pytest.raises(TurnOver):
        send("GET", f"http://me:SECRET@{other.host}/hook/SECRET?key=SECRET")
    assert other.received == []
    assert f"add {other.host} to the domain's `passthrough`" in str(turn.failure)
    assert "SECRET" not in str(turn.failure)


def test_an_undeclared_path_is_answered_with_the_declared_ones(play, production):
    with play() as turn, pytest.raises(TurnOver):
        get(f"{production.url}/v2/search?key=SECRET")
    assert f"refused GET {production.url}/v2/search, which" in str(turn.failure)
    assert f"GET {production.url}/south" in str(turn.failure)


@pytest.mark.parametrize("library", [httpx, httpx2])
def test_an_open_connection_is_refused_during_play_and_works_again_afterwards(play, library, other):
    with library.Client(verify=UNUSED_TLS, limits=library.Limits(max_connections=1)) as client:
        client.get(f"{other.url}/before")
        with play(), pytest.raises(TurnOver):
            client.get(f"{other.url}/during")
        client.get(f"{other.url}/after")
    assert other.received == ["/before", "/after"]


def test_passthrough_is_reached_but_a_redirect_from_it_is_gated(play, send, production, other):
    with play(passthrough=[other.host]):
        assert (
            send("GET", other.url).text == on_a_bare_thread(send, "GET", other.url).text == "real"
        )
        assert send("GET", f"{other.url}/?to={production.url}/south").status_code == 503
        with pytest.raises(TurnOver):
            send("GET", f"{other.url}/?to={production.url}/forgotten")


def test_a_failed_turn_spends_no_more(play, production, other):
    with play(passthrough=[other.host]):
        for url in (f"{production.url}/forgotten", other.url):
            with pytest.raises(TurnOver):
                get(url)
    assert other.received == []


def test_a_proxy_is_no_way_round(play, production, other, monkeypatch):
    monkeypatch.delenv("no_proxy")
    monkeypatch.delenv("NO_PROXY", raising=False)
    with play(passthrough=[other.host]):
        assert (
            requests.get(f"{production.url}/south", proxies={"http": other.url}).status_code == 503
        )
        with httpx.Client(proxy=other.url) as client, pytest.raises(TurnOver):
            client.get(f"{production.url}/forgotten")
    assert other.received == []


def test_a_thread_without_a_turn_fails_every_turn_and_the_play(domain, turn_of, send, production):
    played, url = domain(passthrough=["127.0.0.1"]), f"{production.url}/search"
    turns = []

    def play():
        with intercepting(played), turn_of(played) as one, turn_of(played) as two:
            turns.extend([one, two])
            with pytest.raises(PlayError):
                on_a_bare_thread(send, "GET", url)

    with pytest.raises(PlayError, match=r"tool search \(127\.0\.0\.1\).*copy_context"):
        play()
    assert ["without a turn" in str(turn.failure) for turn in turns] == [True, True]


def test_an_abandoned_thread_reaches_nothing_after_the_play(play, send, production, other):
    with play() as turn:
        abandoned = contextvars.copy_context()
    for url in (f"{production.url}/search", other.url):
        with pytest.raises(TurnOver):
            abandoned.run(send, "GET", url)
    assert (turn.calls, turn.failure, other.received) == ([], None, [])
    assert send("GET", other.url).text == on_a_bare_thread(send, "GET", other.url).text == "real"


def test_our_own_model_loop_is_exempt(play, other):
    with play():
        assert get(other.url, extensions={"setshift_exempt": True}).text == "real"


@pytest.mark.parametrize("client", ["httpx", "httpx async"])
def test_the_users_respx_mocks_answer_beside_the_tools(play, client, production, other):
    send = CLIENTS[client]
    with respx.mock() as mocks, play() as turn:
        mocks.post(f"{other.url}/crm", json={"a": 1}).respond(json={"plan": "gold"})
        mocks.get(f"{other.url}/real").pass_through()
        assert send("POST", f"{other.url}/crm", json={"a": 1}).json() == {"plan": "gold"}
        assert send("GET", f"{production.url}/south").status_code == 503
        assert turn.failure is None
        with pytest.raises(TurnOver):
            send("GET", f"{other.url}/real")
    assert other.received == []


def test_the_gate_comes_back_after_a_mock_took_it_away(play, production, monkeypatch):
    with play():
        wrapper = httpx.HTTPTransport.handle_request
    with play():
        assert httpx.HTTPTransport.handle_request is wrapper
    monkeypatch.setattr(httpx.HTTPTransport, "handle_request", wrapper.__wrapped__)
    with play():
        assert get(f"{production.url}/south").status_code == 503


def test_https_is_answered_without_a_connection(turn_of, send, production):
    tools = [{"name": n, "http": f"GET https://{production.host}/{n}"} for n in "ab"]
    groups = [{"name": tool["name"], "tools": [tool]} for tool in tools]
    played = Domain(name="tls", requests={"templates": ["Go."]}, groups=groups)
    with intercepting(played), turn_of(played):
        assert send("GET", f"https://{production.host}/a").json() == {}
