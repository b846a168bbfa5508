"""Errors: which are retried, for how long, and what the user is told."""

import gzip
import json
import logging
import os
import socket
import threading
import time
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from email.utils import formatdate

import httpx
import pytest
from fake_model import FakeModel
from mock_api import KEY, WIRES, Player, chat, says

from pytest_setshift.agents.model import reset, server
from pytest_setshift.core.errors import PlayError, TurnOver

BACKOFF = server.backoff


def error(status, message="no", headers=(), **fields):
    return status, {"error": {"message": message, **fields}}, headers


def gemini(status, message, *details):
    return status, [{"error": {"code": status, "message": message, "details": details}}]


class Clock:
    """Stands in for time and for a turn's `revoked`, so that waits are recorded and not slept."""

    def __init__(self):
        self.waits = []

    def monotonic(self):
        return sum(self.waits)

    def wait(self, seconds):
        self.waits.append(seconds)

    def is_set(self):
        return False

    def play(self, player):
        turn = player.begin()
        player.control.revoked = self
        return player.agent.target(turn)


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(server, "time", clock)
    return clock


@pytest.mark.parametrize(
    ("provider", "fault"),
    [
        *(("chat", error(status)) for status in (408, 409, 429, 500, 502, 503, 529)),
        ("chat", (502, "<html>Bad Gateway</html>")),
        ("chat", error(400, headers={"x-should-retry": "true"})),
        ("chat", httpx.RemoteProtocolError("Server disconnected")),
        ("chat", httpx.ReadTimeout("")),
        ("chat", httpx.ConnectError("refused")),
        ("chat", (200, "\n\n")),
        ("chat", (200, '{"choices": [{"mess')),
        ("chat", (200, {"choices": []})),
        ("chat", {"choices": [{}]}),
        ("chat", {"choices": [{"message": None, "finish_reason": "stop"}]}),
        ("chat", chat({"content": ""}, None)),
        ("chat", chat({"content": ""}, "something_new")),
        ("chat", chat({"content": "Hal"}, "network_error")),
        ("openai", {"output": []}),
        ("openai", {"status": "completed", "output": []}),
        (
            "openai",
            {"status": "incomplete", "output": [], "incomplete_details": {"reason": "busy"}},
        ),
        ("chat", chat({"content": None, "tool_calls": []}, "tool_calls")),
        ("anthropic", {"content": [], "stop_reason": "tool_use"}),
        ("anthropic", {"content": [], "stop_reason": None}),
        ("openrouter", (200, {"error": {"code": 502, "message": "upstream"}, "choices": None})),
        ("openrouter", (200, {"error": {"code": 429, "message": "slow down"}})),
        ("openrouter", chat({"content": "Hal"}, "error")),
        ("openrouter", error(402, headers={"retry-after": "0"})),
        ("deepseek", chat({"content": "Hal"}, "insufficient_system_resource")),
        ("deepseek", chat({"content": "Hal"}, "aborted")),
        ("openai", {"status": "failed", "output": [], "error": {"code": "server_error"}}),
        ("openai", {"status": "failed", "output": []}),
        ("anthropic", error(529, type="overloaded_error")),
        (
            "gemini",
            gemini(429, "You exceeded your current quota. limit: 10", {"quotaId": "PerMin"}),
        ),
        ("gemini", gemini(429, "Quota exceeded for input token count")),
    ],
)
def test_a_passing_fault_is_retried_and_leaves_no_trace(api, provider, fault):
    api.answer(fault, says(provider))
    turn = Player(provider).turn()
    assert (turn.reply, turn.usage.requests) == ("Done.", 1)
    first, second = api.requests
    assert first.content == second.content


NO_QUOTA = [
    ("openai", error(429, type="insufficient_quota")),
    *(
        ("openai", error(429, code=code))
        for code in (
            "credit_balance_exhausted",
            "organization_spend_limit_exceeded",
            "project_spend_limit_exceeded",
            "organization_usage_limit_exceeded",
            "billing_hard_limit_reached",
            "usage_limit_reached",
        )
    ),
    ("anthropic", error(429, details={"error_code": "enforced_spend_limit_reached"})),
    ("anthropic", error(403, type="billing_error")),
    ("anthropic", error(400, "Your credit balance is too low")),
    ("anthropic", error(400, "You have reached your specified API usage limits")),
    ("deepseek", error(402)),
    ("openrouter", error(200, code=402)),
    ("gemini", gemini(429, "no", {"violations": [{"quotaId": "RequestsPerDayPerProject"}]})),
    ("gemini", gemini(429, "Quota exceeded, limit: 0, model: pro")),
]
BAD_KEY = [
    ("openai", error(401)),
    ("gemini", gemini(400, "API key not valid.", {"reason": "API_KEY_INVALID"})),
]
OVERFLOW = [
    ("openai", error(400, code="context_length_exceeded")),
    ("openai", {"status": "failed", "error": {"code": "context_length_exceeded"}}),
    ("chat", (400, {"object": "error", "message": "This model's maximum context length is 9"})),
    ("openrouter", error(400, metadata={"raw": "maximum context length is 9 tokens"})),
    ("ollama", (400, {"error": "prompt too long; exceeded max context length"})),
    ("ollama", error(500, "no user query found in messages")),
    ("anthropic", error(400, "prompt is too long: 9 tokens > 8 maximum")),
    ("anthropic", {"content": [], "stop_reason": "model_context_window_exceeded"}),
    ("gemini", gemini(400, "The input token count (9) exceeds the maximum")),
    ("chat", error(400, type="exceed_context_size_error")),
    ("chat", error(500, type="exceed_context_size_error")),
    ("chat", chat({"content": "Hal"}, "model_length")),
]
_REFUSED_PART = {"type": "message", "content": [{"type": "refusal", "refusal": "not allowed"}]}
_FILTERED = {"status": "incomplete", "incomplete_details": {"reason": "content_filter"}}
_DETAILS = {"category": "cyber", "explanation": "not allowed"}
REFUSED = [
    ("chat", chat({"content": None, "refusal": "not allowed"}), "not allowed"),
    ("chat", chat({"content": [{"type": "refusal", "refusal": "not allowed"}]}), "not allowed"),
    ("chat", chat({"content": "Hal"}, "content_filter"), "content_filter"),
    ("chat", chat({}, "guardrail_intervened"), "guardrail_intervened"),
    ("gemini", {"choices": [{"finish_reason": "content_filter: RECITATION"}]}, "RECITATION"),
    (
        "openrouter",
        {"choices": [{"finish_reason": "stop", "native_finish_reason": "SAFETY"}]},
        "SAFETY",
    ),
    ("openai", {"status": "completed", "output": [_REFUSED_PART]}, "not allowed"),
    ("openai", {"output": []} | _FILTERED, "content_filter"),
    ("openai", error(400, "not allowed", code="content_filter"), "not allowed"),
    ("openai", error(200, "not allowed", code="bio_policy"), "not allowed"),
    ("anthropic", {"content": [], "stop_reason": "refusal"}, "refusal"),
    (
        "anthropic",
        {"content": [], "stop_reason": "refusal", "stop_details": _DETAILS},
        "cyber: not allowed",
    ),
]
SETUP = [
    *(("chat", error(status, "mind the gap")) for status in (400, 403, 404, 422)),
    ("chat", (404, "mind the gap")),
    ("chat", (308, "", {"location": "https://model.test/mind the gap"})),
    ("chat", error(500, "mind the gap", {"x-should-retry": "false"})),
    ("openrouter", error(200, code=400, metadata={"raw": "mind the gap"})),
    ("openrouter", {"choices": [{"error": {"code": 403, "message": "mind the gap"}}]}),
]


@pytest.mark.parametrize(
    ("provider", "fault", "message", "remembered"),
    [
        *((*case, "no quota left", True) for case in NO_QUOTA),
        *((*case, r"refused the key .* Check [A-Z]+_API_KEY", True) for case in BAD_KEY),
        *((*case, "context window", False) for case in OVERFLOW),
        *((name, fault, f"declined to answer .*{why}", False) for name, fault, why in REFUSED),
        *((*case, "refused the request .*mind the gap", False) for case in SETUP),
    ],
)
def test_a_lasting_fault_is_not_retried(api, provider, fault, message, remembered):
    api.answer(fault)
    for name in ("one", "another"):
        with pytest.raises(PlayError, match=f"{provider}:{name} at http://model.test.*{message}"):
            Player(provider, name=name).turn()
    assert len(api.requests) == (1 if remembered else 2)


def test_a_refusal_holds_for_one_address_and_key_until_reset(api, monkeypatch):
    api.answer(error(402, "Insufficient Balance"), says("chat"))
    for _ in range(2):
        with pytest.raises(PlayError, match="Insufficient Balance"):
            Player().turn()
    assert Player(url="http://other.test/v1").turn().reply == "Done."
    with monkeypatch.context() as patch:
        patch.setenv("SETSHIFT_API_KEY", "another-key")
        assert Player().turn().reply == "Done."
    reset()
    assert Player().turn().reply == "Done."


def test_a_failed_reply_that_was_billed_is_counted(api):
    usage = {"usage": {"prompt_tokens": 100}}
    api.answer(chat({}, "error") | usage, says("chat") | usage)
    assert Player("openrouter").turn().usage.input_tokens == 200


@pytest.mark.parametrize(
    ("fault", "message", "at_first", "later"),
    [
        (httpx.ConnectError("refused"), "cannot be reached", 3, 16),
        (httpx.ReadTimeout(""), "--setshift-timeout", 3, 6),
        ((200, "<html>Welcome</html>"), "Welcome.*--setshift-base-url", 3, 6),
        (error(500, "out of order"), "out of order", 8, 16),
        (error(429), "--setshift-concurrency", 16, 16),
    ],
)
def test_retries_are_fewer_until_the_server_has_answered(api, fault, message, at_first, later):
    for attempts in (at_first, later):
        api.requests.clear()
        api.answer(fault)
        with pytest.raises(PlayError, match=f"{message}.* after {attempts} attempts"):
            Player().turn()
        assert len(api.requests) == attempts
        api.answer(says("chat"))
        Player().turn()


@pytest.mark.parametrize("retries", [0, 2])
def test_the_retries_option_caps_the_attempts(api, retries):
    api.answer(error(500))
    with pytest.raises(PlayError):
        Player(retries=retries).turn()
    assert len(api.requests) == 1 + retries


@pytest.mark.parametrize(
    ("fault", "seconds"),
    [
        (error(503, headers={"retry-after": "7", "retry-after-ms": "250"}), 0.25),
        (error(429, headers={"retry-after": "7"}), 7),
        (error(429, headers={"retry-after": "86400"}), 120),
        (gemini(429, "no", {"retryDelay": "36s"}), 36),
        *((error(429, headers={"retry-after": hint}), 3) for hint in ("soon", "nan", "-1", "0")),
    ],
)
def test_the_servers_hint_sets_the_wait(api, clock, monkeypatch, fault, seconds):
    monkeypatch.setattr(server, "backoff", lambda attempts: 3)
    api.answer(fault, says("chat"))
    clock.play(Player())
    assert clock.waits == [seconds]


def test_the_servers_hint_may_be_a_date(api, clock):
    api.answer(error(429, headers={"retry-after": formatdate(time.time() + 100)}), says("chat"))
    clock.play(Player())
    assert clock.waits == [pytest.approx(100, abs=20)]


def test_backoff_grows_and_is_bounded():
    waits = [BACKOFF(n) for n in range(1, 16)]
    assert all(0.25 <= wait <= min(20, 2**n / 2) for n, wait in enumerate(waits))
    assert sum(waits) > 15


def test_an_address_where_nothing_listens_is_given_up_within_seconds(clock, monkeypatch):
    monkeypatch.setattr(server, "backoff", BACKOFF)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(PlayError, match="cannot be reached"):
            clock.play(Player(url=f"http://127.0.0.1:{unused.getsockname()[1]}/v1"))
    assert sum(clock.waits) <= 1.5


@pytest.mark.parametrize(("status", "waits"), [(429, [30]), (503, [])])
def test_a_rate_limit_pauses_the_providers_other_conversations(api, clock, status, waits):
    api.answer(error(status, headers={"retry-after": "30"}), says("chat"))
    player = Player()
    turn = player.begin()
    player.control.revoked.wait = lambda seconds: player.control.revoke()
    with pytest.raises(TurnOver):
        player.agent.target(turn)
    clock.play(Player(url="http://other.test/v1"))
    assert clock.waits == []
    clock.play(Player(name="another"))
    assert clock.waits == waits
    assert len(api.requests) == 3


@pytest.mark.parametrize("provider", WIRES)
def test_concurrent_conversations_outlast_a_third_of_requests_failing(provider):
    def converse(_):
        player = Player(provider, url=model.url)
        return [(turn.completed, turn.usage.requests) for turn in map(Player.turn, [player] * 10)]

    kinds = ("429", "500", "drop", "error in 200")
    with FakeModel(kinds=kinds) as model, ThreadPoolExecutor(8) as pool:
        converse(None)
        model.faults = 1 / 3
        assert list(pool.map(converse, range(8))) == [[(True, 2)] * 10] * 8
    assert set(model.injected) == set(kinds)


@pytest.mark.parametrize(
    ("start", "drip"),
    [
        (b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n", b"1\r\n\n\r\n"),
        (b"HTTP/1.1 200 OK\r\n", b"X-Wait: 1\r\n"),
        (b"", b"HTTP/1.1 102 Processing\r\n\r\n"),
    ],
    ids=["body", "headers", "interim responses"],
)
def test_keep_alive_bytes_do_not_defeat_the_timeout(start, drip):
    def trickle():
        connection, _ = listener.accept()
        with connection, suppress(OSError):
            connection.sendall(start)
            for _ in range(1000):
                connection.sendall(drip)
                time.sleep(0.01)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=trickle, daemon=True).start()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        with pytest.raises(PlayError, match=r"no whole reply within 0\.2 s"):
            Player(url=url, timeout=0.2, retries=0).turn()


def test_one_connection_serves_many_turns_and_reset_closes_it():
    with FakeModel() as model:
        for _ in range(3):
            Player(url=model.url).turn()
        [connection] = model._connections
        watcher = connection.dup()
        reset()
        with watcher:
            watcher.settimeout(10)
            assert watcher.recv(1) == b""


@pytest.mark.parametrize("variable", ["http_proxy", "ALL_PROXY"])
@pytest.mark.parametrize("exempt", [False, True])
def test_a_proxy_of_the_environment_is_used_unless_the_host_is_exempt(
    monkeypatch, variable, exempt
):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with FakeModel() as proxy, FakeModel() as model:
        monkeypatch.setenv(variable, proxy.url.removesuffix("/v1"))
        monkeypatch.setenv("NO_PROXY", "127.0.0.1" if exempt else "")
        assert Player(url=model.url).turn().completed
    assert (len(proxy.requests), len(model.requests)) == ((0, 2) if exempt else (2, 0))


def test_a_password_in_the_address_is_sent_as_basic_authentication(api):
    api.answer(says("chat"))
    Player(url="http://me:open-sesame@model.test/v1").turn()
    expected = b64encode(b"me:open-sesame").decode()
    assert api.requests[0].headers["authorization"] == f"Basic {expected}"


def test_a_compressed_answer_is_read(respx_mock):
    content = gzip.compress(json.dumps(says("chat")).encode())
    respx_mock.route().respond(content=content, headers={"content-encoding": "gzip"})
    assert Player().turn().reply == "Done."


def test_no_key_reaches_an_error_or_the_log(api, caplog):
    secrets = [KEY, "pass-in-the-url", "key-in-the-query", "key-in-a-header"]
    api.answer(error(400, f"\x1b[31m you sent {secrets}"))
    player = Player(
        url="http://me:pass-in-the-url@model.test/v1?key=key-in-the-query",
        extra_headers={"X-Api-Key": "key-in-a-header"},
    )
    with caplog.at_level(logging.INFO), pytest.raises(PlayError, match="you sent") as raised:
        player.turn()
    raised.traceback = raised.traceback[1:]  # this test's own locals hold the secrets
    shown = str(raised.getrepr(showlocals=True, funcargs=True))
    assert "HTTP Request" in caplog.text
    assert [each for each in [*secrets, "\x1b[31m"] if each in shown + caplog.text] == []
