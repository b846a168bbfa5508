"""What is sent to each provider, and what is refused before anything is."""

import pytest
from mock_api import KEY, Player, build, says

from pytest_setshift.agents.model import PROVIDERS, model_agent
from pytest_setshift.core.errors import InputError, PlayError

NO_COMPRESSION = {"id": "context-compression", "enabled": False}
OLDER_API = {"extra_headers": {"Anthropic-Version": "2023-06-01"}}
CACHED = {"cache_control": {"type": "ephemeral"}}


def settings(api, provider, **options):
    api.answer(says(provider))
    Player(provider, **options).turn()
    ours = ("model", "messages", "input", "tools", "system", "prompt_cache_key")
    return {name: value for name, value in api.body.items() if name not in ours}


@pytest.mark.parametrize(
    ("provider", "path", "fields"),
    [
        *((name, "/chat/completions", {}) for name in ("chat", "gemini", "deepseek", "ollama")),
        ("openrouter", "/chat/completions", {"plugins": [NO_COMPRESSION]}),
        ("openai", "/responses", {"store": False, "include": ["reasoning.encrypted_content"]}),
        ("anthropic", "/messages", {"max_tokens": 16_000} | CACHED),
    ],
)
def test_by_default_the_minimum_is_sent(api, provider, path, fields):
    assert settings(api, provider, name="org/m:7b") == fields
    [request] = api.requests
    assert (request.url.path, api.body["model"]) == (f"/v1{path}", "org/m:7b")
    assert request.headers["authorization"] == f"Bearer {KEY}"
    assert request.extensions["setshift_exempt"] is True
    assert list(api.seen.tools) == ["north_search", "south_search", "east_search"]


@pytest.mark.parametrize(
    ("provider", "reasoning", "fields"),
    [
        *((name, "low", {"reasoning_effort": "low"}) for name in ("chat", "gemini", "deepseek")),
        ("deepseek", "none", {"thinking": {"type": "disabled"}}),
        ("openai", "low", {"reasoning": {"effort": "low"}}),
        ("openrouter", "low", {"reasoning": {"effort": "low"}}),
        ("openrouter", 2000, {"reasoning": {"max_tokens": 2000}}),
        (
            "anthropic",
            "low",
            {"thinking": {"type": "adaptive"}, "output_config": {"effort": "low"}},
        ),
        ("anthropic", 2000, {"thinking": {"type": "enabled", "budget_tokens": 2000}}),
        ("anthropic", "none", {"thinking": {"type": "disabled"}}),
    ],
)
def test_options_are_sent_in_each_providers_spelling(api, provider, reasoning, fields):
    cap = "max_output_tokens" if provider == "openai" else "max_tokens"
    sampling = {} if provider == "anthropic" else {"temperature": 0, "top_p": 0.5}
    expected = settings(api, provider) | fields | {cap: 4000} | sampling
    assert settings(api, provider, reasoning=reasoning, max_tokens=4000, **sampling) == expected


@pytest.mark.parametrize(
    ("name", "reasoning", "thinking", "cap"),
    [
        ("claude-haiku-4-5", "low", {"type": "enabled", "budget_tokens": 2000}, 16_000),
        ("claude-sonnet-4-20250514", "high", {"type": "enabled", "budget_tokens": 16_000}, 24_000),
        ("claude-3-7-sonnet-latest", 20_000, {"type": "enabled", "budget_tokens": 20_000}, 28_000),
        ("claude-opus-4-1@20250805", "low", {"type": "enabled", "budget_tokens": 2000}, 16_000),
        ("claude-4-sonnet-20250514", "low", {"type": "enabled", "budget_tokens": 2000}, 16_000),
        ("claude-opus-4.8", "low", {"type": "adaptive"}, 16_000),
        ("claude-sonnet-4-6", "high", {"type": "adaptive"}, 16_000),
        ("us.anthropic.claude-opus-5", "xhigh", {"type": "adaptive"}, 16_000),
        ("claude-sonnet-5", "none", {"type": "disabled"}, 16_000),
        ("claude-sonnet-5-5", "none", {"type": "between_tools"}, 16_000),
    ],
)
def test_reasoning_is_sent_in_the_form_that_each_claude_takes(api, name, reasoning, thinking, cap):
    sent = settings(api, "anthropic", name=name, reasoning=reasoning)
    assert (sent["thinking"], sent["max_tokens"]) == (thinking, cap)
    assert ("output_config" in sent) == (thinking["type"] == "adaptive")


@pytest.mark.parametrize(
    ("provider", "name", "options"),
    [
        ("anthropic", "claude-haiku-4-5", OLDER_API),
        ("openai", "gpt-5.4", {}),
        ("openai", "gpt-5.5", {"reasoning": "none"}),
        ("openai", "my-deployment", {"reasoning": "low"}),
    ],
)
def test_sampling_is_sent_where_it_may_be_taken(api, provider, name, options):
    assert settings(api, provider, name=name, temperature=0.7, **options)["temperature"] == 0.7


@pytest.mark.parametrize(
    ("provider", "name", "options"),
    [
        ("anthropic", "claude-opus-5-6", {"reasoning": "none"}),
        ("anthropic", "claude-sonnet-5", {"reasoning": 2000}),
        ("anthropic", "claude-haiku-4-5", {"reasoning": "minimal"}),
        ("anthropic", "claude-fable-5-1", {"tool_choice": "required"}),
        ("anthropic", "claude-opus-4-7", {"temperature": 1} | OLDER_API),
        ("openai", "gpt-5.5", {"temperature": 0.7}),
    ],
)
def test_an_option_that_a_model_refuses_ends_in_the_apis_own_error_and_costs_nothing(
    api, provider, name, options
):
    api.answer((400, {"error": {"message": "not for this model"}}))
    player = Player(provider, name=name, **options)
    with pytest.raises(PlayError, match=f"{name} .*not for this model.*its options"):
        player.turn()
    assert (len(api.requests), player.account.usage.requests) == (1, 0)


def test_a_model_that_cannot_reason_is_not_asked_for_its_encrypted_reasoning(api):
    assert "include" not in settings(api, "openai", name="gpt-4o")


@pytest.mark.parametrize(
    ("provider", "options", "sent"),
    [
        ("openai", {}, True),
        ("chat", {"url": "https://api.mistral.ai/v1"}, True),
        ("openai", {"extra_body": {"prompt_cache_key": None}}, False),
        *((provider, {}, False) for provider in ("chat", "gemini", "anthropic")),
    ],
)
def test_a_cache_key_goes_only_where_it_is_known(api, provider, options, sent):
    settings(api, provider, **options)
    assert ("prompt_cache_key" in api.body) == sent


def test_responses_tools_are_not_strict_and_the_system_text_is_a_message(api):
    settings(api, "openai")
    assert [tool["strict"] for tool in api.body["tools"]] == [False] * 3
    assert api.body["input"][0]["role"] == "system"


def test_claude_is_cached_on_openrouter(api):
    assert settings(api, "openrouter", name="anthropic/claude").items() >= CACHED.items()


def test_extra_body_merges_and_null_removes(api):
    extra = {"plugins": [{"id": "web"}], "reasoning": {"exclude": True}, "cache_control": None}
    assert settings(api, "openrouter", name="anthropic/m", reasoning="low", extra_body=extra) == {
        "plugins": [NO_COMPRESSION, {"id": "web"}],
        "reasoning": {"effort": "low", "exclude": True},
    }


def test_anthropics_version_and_auth_header_can_be_changed(api):
    settings(api, "anthropic")
    older = {"Anthropic-Version": "2023-06-01"}
    settings(api, "anthropic", auth_header="X-Api-Key", extra_headers=older)
    default, changed = (request.headers for request in api.requests)
    assert default["anthropic-version"] == "2026-10-21"
    assert (changed["anthropic-version"], changed["x-api-key"]) == ("2023-06-01", KEY)
    assert "authorization" not in changed


@pytest.mark.parametrize(
    ("base", "url"),
    [
        (" http://model.test/openai/v1/ ", "http://model.test/openai/v1/responses"),
        ("http://model.test/v1/responses", "http://model.test/v1/responses"),
        ("HTTP://model.test", "http://model.test/responses"),
        (
            "http://model.test/a%2Fb?api-version=1",
            "http://model.test/a%2Fb/responses?api-version=1",
        ),
    ],
)
def test_base_urls_are_taken_as_people_type_them(api, base, url):
    settings(api, "openai", url=base)
    assert str(api.requests[0].url) == url


def test_only_chat_has_no_address_of_its_own():
    hosts = {name: p.url(None).host for name, p in PROVIDERS.items() if name != "chat"}
    assert (hosts["openai"], hosts["ollama"]) == ("api.openai.com", "localhost")
    with pytest.raises(InputError, match="--setshift-base-url="):
        build("chat:m", url=None)


@pytest.mark.parametrize(
    "url", ["", "localhost:8000/v1", "ftp://host", "http://", "http://[", "http://me:hunter2@h:x"]
)
def test_a_bad_base_url_is_refused_unquoted(url):
    with pytest.raises(InputError, match="not an http") as raised:
        build("chat:m", url=url)
    assert "hunter2" not in str(raised.value)


def test_a_spec_needs_a_known_provider_and_a_name():
    assert model_agent("sim:adaptive") is model_agent("gpt-5") is None
    assert build("openai:m").built_in
    for spec in ("openai", "openai:", "openai: "):
        with pytest.raises(InputError, match="openai:NAME"):
            build(spec)


@pytest.mark.parametrize(
    ("spec", "options", "message"),
    [
        ("chat:m", {"temprature": 1}, "Did you mean 'temperature'"),
        ("chat:m", {"temperature": "warm"}, "temperature must be a number"),
        ("chat:m", {"temperature": float("inf")}, "temperature must be a number"),
        ("chat:m", {"top_p": 2}, "from 0 to 1"),
        ("chat:m", {"max_tokens": True}, "whole number"),
        ("chat:m", {"retries": -1}, "at least 0"),
        ("chat:m", {"finish_reason": " "}, "ends a normal reply"),
        ("chat:m", {"protocol": "xml"}, "json or native"),
        ("chat:m", {"memory": "yes"}, "true or false"),
        ("chat:m", {"memory": True}, "for scramble"),
        ("chat:m", {"memory": True, "protocol": "native", "kind": "scramble"}, "protocol=json"),
        ("chat:m", {"tool_choice": "required", "kind": "scramble"}, "protocol=native"),
        ("chat:m", {"tool_choice": "required", "extra_body": {"tool_choice": "x"}}, "Keep one"),
        ("ollama:m", {"tool_choice": "required"}, "Ollama ignores"),
        ("openai:m", {"reasoning": 2000}, "must be an effort"),
        ("openrouter:m", {"reasoning": 4000, "max_tokens": 4000}, "no room"),
        ("anthropic:m", {"temperature": 0, "top_p": 1}, "API refuses temperature and top_p"),
        ("anthropic:m", {"extra_body": {"top_k": 5}}, "API refuses top_k"),
        ("anthropic:m", {"reasoning": 4000, "max_tokens": 4000}, "no room"),
        ("chat:m", {"extra_body": "{seed: 1}"}, "JSON object"),
        ("chat:m", {"extra_body": {"stream": True}}, "cannot set 'stream'"),
        ("chat:m", {"extra_headers": {"X-Key": "hunter2\n"}}, "one-line"),
        ("chat:m", {"auth_header": "api key"}, "header's name"),
    ],
)
def test_a_bad_option_is_refused_before_any_request_and_is_not_quoted(spec, options, message):
    with pytest.raises(InputError, match=message) as raised:
        build(spec, **options)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("provider", ["openai", "anthropic", "openrouter", "gemini", "deepseek"])
def test_a_key_is_needed_to_play_but_not_to_build(monkeypatch, provider):
    variable = f"{provider.upper()}_API_KEY"
    monkeypatch.setenv(variable, " ")
    agent = build(f"{provider}:m")
    with pytest.raises(InputError, match=f"Set {variable}"):
        agent.check()


@pytest.mark.parametrize("provider", ["chat", "ollama"])
def test_a_server_of_ones_own_needs_no_key_and_gets_no_others(api, monkeypatch, provider):
    monkeypatch.delenv(PROVIDERS[provider].key_variable)
    settings(api, provider)
    assert "authorization" not in api.requests[0].headers


def test_white_space_around_a_key_is_stripped(api, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", f" {KEY}\r\n")
    settings(api, "openai")
    assert api.requests[0].headers["authorization"] == f"Bearer {KEY}"


@pytest.mark.parametrize(
    "key", ["sk-hunter2\nx", "Bearer sk-hunter2", '"hunter2"', "\ufeffhunter2"]
)
def test_a_damaged_key_is_refused_unquoted(monkeypatch, key):
    monkeypatch.setenv("OPENAI_API_KEY", key)
    with pytest.raises(InputError, match="OPENAI_API_KEY holds") as raised:
        build("openai:m").check()
    assert "hunter2" not in str(raised.value)
