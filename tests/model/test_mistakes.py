"""Calls that the provider could not read, and finish reasons that nobody knows yet."""

import pytest
from model.support import Player, chat, says, searches

GENERATED = 'north_search{"query": 3'
UNREADABLE = [
    ("gemini", chat({"content": None}, "function_call_filter: MALFORMED_FUNCTION_CALL"), ""),
    ("gemini", {"choices": [{"finish_reason": "UNEXPECTED_TOOL_CALL"}]}, ""),
    (
        "openrouter",
        {
            "choices": [
                {"finish_reason": "error", "native_finish_reason": "MALFORMED_FUNCTION_CALL"}
            ]
        },
        "",
    ),
    (
        "chat",
        (400, {"error": {"code": "tool_use_failed", "failed_generation": GENERATED}}),
        GENERATED,
    ),
    ("ollama", (500, {"error": {"message": "error parsing tool call: raw='{'"}}), ""),
    ("anthropic", {"content": [], "stop_reason": "schema_enforcement_failed"}, ""),
]


@pytest.mark.parametrize(("provider", "answer", "generated"), UNREADABLE)
def test_an_unreadable_call_is_invalid_and_the_model_may_try_again(
    api, provider, answer, generated
):
    api.answer(answer, searches(provider), says(provider))
    turn = Player(provider).turn()
    assert [call.outcome for call in turn.calls] == ["invalid", "ok"]
    assert (turn.calls[0].arguments, turn.completed, turn.reply) == (generated, True, "Done.")
    assert [item["role"] for item in api.history[:3]] == ["user", "assistant", "user"]
    assert "could not be read" in api.history[2]["content"]


@pytest.mark.parametrize(("provider", "answer", "generated"), UNREADABLE)
def test_a_model_that_never_writes_a_readable_call_gets_three_tries_a_turn(
    api, provider, answer, generated
):
    api.answer(answer)
    player = Player(provider)
    for turn in (player.turn(), player.turn()):
        assert ([call.outcome for call in turn.calls], turn.reply) == (["invalid"] * 3, "")
    assert [item["role"] for item in api.history] == ["user", "assistant"] * 5 + ["user"]


@pytest.mark.parametrize(("provider", "answer", "generated"), UNREADABLE)
def test_an_unreadable_call_in_the_json_protocol(api, provider, answer, generated):
    api.answer(answer, says(provider, '{"action": {"name": "skip_task"}}'))
    turn = Player(provider, condition="control").turn()
    assert [call.outcome for call in turn.calls] == ["invalid", "ok"]


@pytest.mark.parametrize(
    ("provider", "answer"),
    [
        ("chat", chat({"content": "Done."}, "brand_new")),
        ("anthropic", says("anthropic") | {"stop_reason": "brand_new"}),
        (
            "openai",
            says("openai")
            | {"status": "incomplete", "incomplete_details": {"reason": "brand_new"}},
        ),
    ],
)
def test_an_unknown_finish_reason_is_played_with_a_warning(api, provider, answer):
    api.answer(answer)
    player = Player(provider)
    turn = player.turn()
    [warning] = player.control.warnings
    assert (turn.reply, turn.cut_off) == ("Done.", provider == "openai")
    assert "'brand_new'" in warning
