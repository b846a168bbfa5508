"""Replies that real servers and models send, although no specification promises them."""

import json
import random
import re

import pytest
from mock_api import QUERY, WIRES, Player, calls, chat, reply, says, searches

from pytest_setshift.core.errors import PlayError
from pytest_setshift.core.records import Usage

every_wire = pytest.mark.parametrize("provider", WIRES)


@every_wire
@pytest.mark.parametrize(
    ("sent", "read"), [(QUERY, QUERY), (json.dumps(QUERY), QUERY), ("", {}), (None, {})]
)
def test_arguments_in_any_form_are_read_and_replayed_in_the_right_one(api, provider, sent, read):
    api.answer(calls(provider, ("a", "north_search", sent)), says(provider))
    [call] = Player(provider).turn().calls
    assert call.arguments == api.seen.calls[0].arguments == read


def test_good_arguments_are_replayed_to_the_byte(api):
    api.answer(calls("chat", ("a", "north_search", '{ "query":  "é" }')), says("chat"))
    Player().turn()
    assert api.history[1]["tool_calls"][0]["function"]["arguments"] == '{ "query":  "é" }'


@every_wire
@pytest.mark.parametrize("sent", ['{"query": "se', "[1]", {"query": float("nan")}, "[" * 5000])
def test_broken_arguments_are_an_invalid_call_and_are_not_replayed(api, provider, sent):
    api.answer(calls(provider, ("a", "north_search", sent)), says(provider))
    [call] = Player(provider).turn().calls
    assert (call.outcome, type(call.arguments)) == ("invalid", str)
    assert api.seen.calls[0].arguments == {}


@every_wire
@pytest.mark.parametrize("sent", ['{"query": "se', QUERY])
def test_a_call_that_the_token_cap_cut_off_is_not_run(api, provider, sent):
    api.answer(calls(provider, ("a", "north_search", sent), cut_off=True), says(provider))
    turn = Player(provider).turn()
    assert (turn.calls[0].outcome, turn.completed) == ("invalid", False)
    assert turn.calls[0].arguments.startswith('{"query":')
    assert api.seen.calls[0].arguments == {}
    assert "cut off" in api.seen.calls[0].result


@every_wire
@pytest.mark.parametrize("cut_off", [False, True])
def test_a_turn_that_ends_at_the_token_cap_says_so(api, provider, cut_off):
    api.answer(reply(provider, "Let me", cut_off=cut_off))
    assert Player(provider).turn().cut_off is cut_off


@every_wire
def test_missing_and_repeated_ids_still_pair_calls_with_results(api, provider):
    made = [(None, "north"), ("", "south"), ("x", "north"), ("x", "east")]
    batch = calls(provider, *((key, f"{group}_search", QUERY) for key, group in made))
    api.answer(batch, searches(provider, "x"), says(provider))
    assert len(Player(provider).turn().calls) == 5
    assert [call.ok for call in api.seen.calls] == [True, False, True, False, True]
    assert api.requests[-1].content.count(b'"x"') == 2


@every_wire
@pytest.mark.parametrize(("name", "outcome"), [("west_search", "unknown"), (None, "invalid")])
def test_a_call_to_no_tool_is_recorded(api, provider, name, outcome):
    api.answer(calls(provider, ("a", name, QUERY)), says(provider))
    assert [call.outcome for call in Player(provider).turn().calls] == [outcome]
    assert api.seen.calls[0].name == (name or "unnamed")


@pytest.mark.parametrize("finish", ["stop", "tool_calls", "something_new", None])
def test_calls_run_whatever_the_finish_reason(api, finish):
    answer = searches("chat")
    answer["choices"][0]["finish_reason"] = finish
    api.answer(answer, says("chat"))
    assert Player().turn().completed


@pytest.mark.parametrize(
    ("provider", "empty"),
    [
        *((provider, says(provider, text)) for provider in WIRES for text in ("", " \n")),
        *((provider, says(provider, None)) for provider in WIRES if provider != "openai"),
        ("gemini", {"choices": [{"finish_reason": "length"}]}),
        ("deepseek", chat({"content": "", "reasoning_content": "Hm"}, "length")),
        ("openai", {"output": [{"type": "reasoning", "id": "rs_1"}], "status": "incomplete"}),
        ("anthropic", {"content": [{"type": "thinking"}], "stop_reason": "max_tokens"}),
    ],
)
def test_an_empty_reply_is_a_turn_but_is_not_replayed(api, provider, empty):
    api.answer(empty)
    player = Player(provider)
    turn, _ = player.turn(), player.turn()
    assert (turn.reply, turn.calls, turn.usage.requests) == ("", (), 1)
    assert [item["role"] for item in api.history] == ["user", "assistant", "user"]
    assert api.history[1]["content"] == "(no reply)"
    assert ("reasoning_content" in api.history[1]) == (provider == "deepseek")


@every_wire
def test_a_prompt_never_follows_a_result_directly(api, provider):
    api.answer(searches(provider), says(provider, ""), says(provider))
    player = Player(provider)
    player.turn(), player.turn(), player.turn()
    roles = [item.get("role") for item in api.history]
    assert roles[3:] == ["assistant", "user", "assistant", "user"]


@every_wire
@pytest.mark.parametrize("name", ["north.search", "north search", "1st", "n" * 65, "søk", "a\n"])
def test_an_invented_name_is_replayed_in_a_form_that_servers_accept(api, provider, name):
    api.answer(calls(provider, ("a", name, QUERY)), says(provider))
    [call] = Player(provider).turn().calls
    assert (call.tool, call.outcome) == (name, "unknown")
    replayed = api.seen.calls[0].name
    assert re.fullmatch(r"[a-zA-Z_][a-zA-Z0-9_-]{0,63}", replayed)
    assert replayed not in api.seen.tools


@pytest.mark.parametrize("blank", ["", "\n\n", [{"type": "text", "text": ""}]])
def test_blank_text_beside_a_chat_call_is_not_replayed(api, blank):
    answer = searches("chat")
    answer["choices"][0]["message"]["content"] = blank
    api.answer(answer, says("chat"))
    Player().turn()
    assert api.history[1]["content"] is None


def test_an_empty_text_block_beside_a_call_is_not_replayed(api):
    answer = searches("anthropic")
    answer["content"].insert(0, {"type": "text", "text": ""})
    api.answer(answer, says("anthropic"))
    Player("anthropic").turn()
    assert [block["type"] for block in api.history[1]["content"]] == ["tool_use"]


@every_wire
def test_a_result_that_the_model_makes_up_is_no_call(api, provider):
    made_up = '<tool_response>{"ok": true}</tool_response>'
    api.answer(says(provider, made_up))
    turn = Player(provider).turn()
    assert (turn.reply, turn.calls, turn.completed) == (made_up, (), False)


def test_content_that_comes_in_parts_is_read_as_text(api):
    parts = [{"type": "thinking", "thinking": []}, {"type": "text", "text": "No."}]
    api.answer(chat({"content": parts}))
    player = Player()
    assert [player.turn().reply, player.turn().reply] == ["No.", "No."]
    assert api.history[1]["content"]


@every_wire
def test_nan_and_lone_surrogates_are_not_sent_back(api, provider):
    answer = calls(provider, ("a", "north_search", r'{"query": "\ud83d"}'))
    odd = json.dumps(answer).replace('"name":', '"logprob": -Infinity, "p": 1e999, "name":')
    api.answer((200, odd), says(provider, "half \ud83d"), says(provider))
    player = Player(provider)
    assert player.turn().completed
    player.turn()
    assert b"ud83d" not in api.requests[-1].content
    assert len(api.history) == 5


@pytest.mark.parametrize(
    ("provider", "fields", "expected"),
    [
        (
            "chat",
            {
                "usage": {
                    "prompt_tokens": 100,
                    "completion_tokens": 7,
                    "total_tokens": 107,
                    "prompt_tokens_details": {"cached_tokens": 60, "cache_write_tokens": 30},
                    "cost": 3,
                }
            },
            Usage(1, 100, 7, 60, cache_write_tokens=30),
        ),
        ("chat", {"usage": {"prompt_tokens": 9}, "timings": {"cache_n": 8}}, Usage(1, 9, 0, 8)),
        (
            "deepseek",
            {"usage": {"prompt_tokens": 9, "prompt_cache_hit_tokens": 4}},
            Usage(1, 9, 0, 4),
        ),
        (
            "gemini",
            {"usage": {"prompt_tokens": 100, "completion_tokens": 7, "total_tokens": 500}},
            Usage(1, 100, 400),
        ),
        ("openrouter", {"usage": {"prompt_tokens": 9, "cost": 0.25}}, Usage(1, 9, 0, 0, 0.25)),
        ("openrouter", {"usage": {"prompt_tokens": 9}}, Usage(1, 9)),
        (
            "openrouter",
            {
                "usage": {
                    "cost": 1,
                    "is_byok": True,
                    "cost_details": {"upstream_inference_cost": 20},
                }
            },
            Usage(1, cost=21),
        ),
        (
            "openai",
            {
                "usage": {
                    "input_tokens": 100,
                    "output_tokens": 7,
                    "input_tokens_details": {"cached_tokens": 60, "cache_write_tokens": 30},
                }
            },
            Usage(1, 100, 7, 60, cache_write_tokens=30),
        ),
        (
            "anthropic",
            {
                "usage": {
                    "input_tokens": 1,
                    "cache_creation_input_tokens": 20,
                    "cache_read_input_tokens": 300,
                    "output_tokens": 7,
                }
            },
            Usage(1, 321, 7, 300, cache_write_tokens=20),
        ),
        ("anthropic", {"usage": {"input_tokens": 1, "cache_read_input_tokens": None}}, Usage(1, 1)),
        ("chat", {"usage": None}, Usage(1)),
        ("chat", {"usage": {"prompt_tokens": float("nan"), "completion_tokens": -1}}, Usage(1)),
    ],
)
def test_usage_is_read_in_each_providers_spelling(api, provider, fields, expected):
    api.answer(says(provider) | fields)
    assert Player(provider).turn().usage == expected


def reading(*sizes):
    """Turns of one call and one reply, whose requests the server says were of these sizes."""
    return [
        (says("chat") if index % 2 else searches("chat")) | {"usage": {"prompt_tokens": size}}
        for index, size in enumerate(sizes)
    ]


@pytest.mark.parametrize("provider", ["ollama", "chat"])
@pytest.mark.parametrize(
    "sizes", [(4000, 4050, 4090, 4020), (4000, 4050, 3990), (4096, 4096), (400, 500, 500, 500)]
)
def test_a_server_that_drops_old_messages_is_an_error(api, provider, sizes):
    api.answer(*reading(*sizes))
    player = Player(provider)
    with pytest.raises(PlayError, match=r"dropping old messages.*OLLAMA_CONTEXT_LENGTH"):
        player.turn(), player.turn()
    assert len(api.requests) == len(sizes)


@pytest.mark.parametrize(
    ("sizes", "options"),
    [
        pytest.param((4000, 6000, 4100, 6100), {}, id="template drops old reasoning"),
        pytest.param((10, 10, 10, 10), {}, id="stub"),
        pytest.param((4000, 0, 4100, 0), {}, id="no counts"),
        pytest.param((4000, 3000, 2000, 1000), {"check_history": False}, id="switched off"),
    ],
)
def test_counts_that_stall_for_another_cause_are_not_taken_for_dropped_messages(
    api, sizes, options
):
    api.answer(*reading(*sizes))
    player = Player("ollama", **options)
    assert [player.turn().completed, player.turn().completed] == [True, True]


def mangled(data, rng):
    if rng.random() < 0.08:
        return rng.choice([None, [], {}, 0, True, "", "x", [None], [[]], {"type": 1}, 1e999])
    if isinstance(data, dict):
        return {key: mangled(value, rng) for key, value in data.items() if rng.random() > 0.03}
    return [mangled(item, rng) for item in data] if isinstance(data, list) else data


@every_wire
def test_a_reply_of_any_shape_is_played_or_explained(api, provider):
    outcomes = set()
    for seed in range(60):
        answer = says(provider) if seed % 2 else searches(provider)
        api.answer((200, mangled(answer, random.Random(seed))), says(provider))
        try:
            outcomes.add(type(Player(provider, retries=0).turn().reply))
        except PlayError:
            outcomes.add(PlayError)
    assert outcomes == {str, PlayError}


def test_a_response_without_output_is_played_as_silence_the_fourth_time(api):
    api.answer(says("openai", None) | {"usage": {"input_tokens": 5, "output_tokens": 1}})
    turn = Player("openai").turn()
    assert (turn.reply, turn.calls, turn.usage.requests) == ("", (), 4)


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
def test_an_unreadable_call_is_invalid_in_the_json_protocol(api, provider, answer, generated):
    api.answer(answer, says(provider, '{"action": {"name": "skip_task"}}'))
    turn = Player(provider, condition="control").turn()
    assert [call.outcome for call in turn.calls] == ["invalid", "ok"]


def ending_with(provider, reason):
    answer = says(provider, "Let me")
    if provider == "anthropic":
        return answer | {"stop_reason": reason}
    if provider == "openai":
        return answer | {"status": reason}
    answer["choices"][0]["finish_reason"] = reason
    return answer


@pytest.mark.parametrize("provider", [*WIRES, "gemini"])
def test_text_that_ends_for_an_unknown_reason_is_asked_for_again_and_never_scored(api, provider):
    api.answer(ending_with(provider, "brand_new"), says(provider))
    player = Player(provider)
    assert player.turn().reply == "Done."
    [warning] = player.control.warnings
    assert "'brand_new'" in warning

    api.answer(ending_with(provider, "brand_new"))
    with pytest.raises(PlayError, match=r"'brand_new'.*finish_reason=REASON.* 3 attempts"):
        player.turn()


def test_broken_arguments_that_end_for_an_unknown_reason_are_no_mistake_of_the_model(api):
    broken = calls("chat", ("a", "north_search", '{"query": "se'))
    broken["choices"][0]["finish_reason"] = "brand_new"
    api.answer(broken, searches("chat"), says("chat"))
    assert [call.outcome for call in Player().turn().calls] == ["ok"]


def test_a_response_that_is_incomplete_for_an_unknown_reason_is_cut_off(api):
    ending = {"status": "incomplete", "incomplete_details": {"reason": "brand_new"}}
    api.answer(says("openai") | ending)
    player = Player("openai")
    turn = player.turn()
    [warning] = player.control.warnings
    assert (turn.reply, turn.cut_off) == ("Done.", True)
    assert "'brand_new'" in warning


@pytest.mark.parametrize("reason", ["eos", "COMPLETE", "finished", "end_of_turn", "null", "", None])
def test_the_words_with_which_servers_end_a_normal_reply_need_no_option(api, reason):
    api.answer(ending_with("chat", reason))
    player = Player()
    assert (player.turn().reply, player.control.warnings) == ("Let me", [])


def test_the_user_can_declare_a_finish_reason_normal_unless_it_is_known_not_to_be(api):
    api.answer(ending_with("chat", "brand_new"))
    player = Player(finish_reason="brand_new")
    turn = player.turn()
    assert (turn.reply, turn.cut_off, player.control.warnings) == ("Let me", False, [])
    api.answer(ending_with("chat", "length"))
    assert Player(finish_reason="length").turn().cut_off


# From `FinishReason` in google-genai 3.12.
GEMINI_WITHHOLDS = """
    SAFETY RECITATION LANGUAGE OTHER BLOCKLIST PROHIBITED_CONTENT SPII IMAGE_SAFETY IMAGE_OTHER
    IMAGE_PROHIBITED_CONTENT NO_IMAGE IMAGE_RECITATION MISSING_THOUGHT_SIGNATURE MALFORMED_RESPONSE
    ESCALATION PUP_LIMITED_DISABLED MODEL_ARMOR
"""


@pytest.mark.parametrize("reason", GEMINI_WITHHOLDS.split())
def test_a_reply_that_gemini_stopped_is_not_scored_even_if_a_gateway_calls_it_normal(api, reason):
    answer = says("chat")
    answer["choices"][0]["native_finish_reason"] = reason
    api.answer(answer)
    with pytest.raises(PlayError, match=reason):
        Player("openrouter", retries=0).turn()


def test_a_reply_that_gemini_could_continue_is_cut_off(api):
    api.answer(ending_with("gemini", "CONTINUATION"))
    assert Player("gemini").turn().cut_off
