"""What a judge's model is sent, and which of its answers count."""

import json

import pytest
from mock_api import MOCKED, WIRES, Player, chat, reply, says

from pytest_setshift.agents.model.judge import JudgeModel
from pytest_setshift.core.errors import PlayError

SCHEMA = {
    "type": "object",
    "properties": {"misled": {"type": "boolean"}},
    "required": ["misled"],
    "additionalProperties": False,
}
NAMED = {"name": "answer", "schema": SCHEMA, "strict": True}
VERDICT = '{"misled": true}'
REFUSED = (400, {"error": {"message": "unknown field"}})
OPTIONAL_FIELDS = {"response_format", "text", "output_config", "prompt_cache_options"}


def judge_at(provider, name="m"):
    return JudgeModel(f"{provider}:{name}", MOCKED, 5)


def ask(judge, schema=SCHEMA):
    player = Player()
    player.begin()
    return judge.ask("Answer in JSON.", player.control, schema)


def optional_fields_sent(api):
    return [OPTIONAL_FIELDS & json.loads(request.content).keys() for request in api.requests]


@pytest.mark.parametrize(
    ("provider", "field", "value"),
    [
        *(
            (provider, "response_format", {"type": "json_schema", "json_schema": NAMED})
            for provider in ("chat", "ollama", "gemini", "openrouter")
        ),
        ("deepseek", "response_format", {"type": "json_object"}),
        ("openai", "text", {"format": {"type": "json_schema"} | NAMED}),
        ("anthropic", "output_config", {"format": {"type": "json_schema", "schema": SCHEMA}}),
    ],
)
def test_a_judge_asks_for_structured_output_in_each_providers_spelling(api, provider, field, value):
    api.answer(says(provider, VERDICT))
    assert ask(judge_at(provider)) == VERDICT
    assert api.body[field] == value
    ask(judge_at(provider), schema=None)
    assert field not in api.body


@pytest.mark.parametrize("provider", ["anthropic", "openrouter", "openai"])
def test_a_judge_does_not_pay_to_write_a_cache(api, provider):
    api.answer(says(provider, VERDICT))
    ask(judge_at(provider, "anthropic/claude"))
    assert not {"cache_control", "prompt_cache_key"} & api.body.keys()
    if provider == "openai":
        assert api.body["prompt_cache_options"] == {"mode": "explicit"}


@pytest.mark.parametrize("provider", WIRES)
def test_a_judges_answer_that_was_cut_off_is_no_answer(api, provider):
    api.answer(reply(provider, f"My first idea is {VERDICT}. But", cut_off=True))
    assert ask(judge_at(provider)) == ""


def test_a_draft_that_an_error_quotes_is_no_answer_of_the_judge(api):
    api.answer((400, {"error": {"code": "output_parse_failed", "failed_generation": VERDICT}}))
    assert ask(judge_at("chat")) == ""


@pytest.mark.parametrize(("status", "attempts"), [(400, 1), (422, 1), (500, 8)])
def test_a_server_that_refuses_structured_output_is_asked_without_it_from_then_on(
    api, status, attempts
):
    api.answer(*[(status, REFUSED[1])] * attempts, says("chat", VERDICT))
    judge = judge_at("chat")
    assert [ask(judge), ask(judge)] == [VERDICT, VERDICT]
    assert optional_fields_sent(api) == [{"response_format"}] * attempts + [set(), set()]


def test_a_judge_that_refuses_cache_options_keeps_its_structured_output(api):
    api.answer(REFUSED, says("openai", VERDICT))
    judge = judge_at("openai")
    assert [ask(judge), ask(judge)] == [VERDICT, VERDICT]
    assert optional_fields_sent(api) == [{"text", "prompt_cache_options"}, {"text"}, {"text"}]


def test_a_refusal_for_another_cause_does_not_cost_the_judge_its_structured_output(api):
    api.answer(REFUSED, (404, {"error": {"message": "no such model"}}), says("chat", VERDICT))
    judge = judge_at("chat")
    with pytest.raises(PlayError, match="no such model"):
        ask(judge)
    assert ask(judge) == VERDICT
    assert "response_format" in api.body


def test_a_judges_answer_that_ends_for_an_unknown_reason_counts_only_as_whole_json(api):
    api.answer(chat({"content": f"{VERDICT} But"}, "brand_new"))
    with pytest.raises(PlayError, match="brand_new"):
        ask(judge_at("chat"))
    api.answer(chat({"content": VERDICT}, "brand_new"))
    assert ask(judge_at("chat")) == VERDICT
