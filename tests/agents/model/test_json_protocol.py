"""The JSON protocol, and the memory baseline that rides on it."""

import json

import pytest
from mock_api import WIRES, Player, reply, says, searches

SKIP = '{"status": "Later.", "action": {"name": "skip_task", "arguments": {}}}'


def step(name="count_shelf0", **fields):
    return json.dumps({"status": "Look.", "action": {"name": name}} | fields)


def play(api, *texts, provider="chat", **options):
    api.answer(*(says(provider, text) for text in texts))
    player = Player(provider, condition="control", **options)
    return player, player.turn()


def notes(request):
    return json.loads(json.loads(request.content)["messages"][0]["content"].splitlines()[-1])


def test_the_json_protocol_is_the_default_in_scramble_and_lists_tools_in_the_system_text(api):
    player, _ = play(api, SKIP)
    assert "tools" not in api.body
    assert list(api.seen.tools) == [tool.name for tool in player.environment.tools]


@pytest.mark.parametrize(
    "text",
    [
        f"```json\n{SKIP}\n```",
        f'I know {{this}} and {{"that": 1}}, so:\n{SKIP}\nDone }}',
        f"<think>Maybe {step()}? No.</think>{SKIP}",
        f"{SKIP}\nResult: ok\n{step()}",
        '{"thought": "two\nlines", "action": {"name": "skip_task", "arguments": "{}"}}',
        '{"action": {"name": "skip_task"}}',
    ],
)
def test_fences_and_prose_around_a_step_are_tolerated(api, text):
    _, turn = play(api, text, step("end_episode"))
    assert [(call.tool, call.outcome) for call in turn.calls] == [("skip_task", "ok")]


@pytest.mark.parametrize(
    "text",
    [
        "I would call skip_task.",
        SKIP[:-3],
        '{"thought": "Hm.", "action": null}',
        '{"action": "skip_task"}',
        '{"action": {"name": 7}}',
        pytest.param('{"a":' * 20_000, id="deep"),
        "",
    ],
)
def test_an_unreadable_reply_is_an_invalid_call_and_the_model_is_told(api, text):
    _, turn = play(api, text, SKIP)
    assert [(call.tool, call.outcome) for call in turn.calls] == [
        ("", "invalid"),
        ("skip_task", "ok"),
    ]
    assert turn.calls[0].arguments == text[:2000]
    assert "could not be read" in api.history[-1]["content"]


def test_a_model_that_is_never_readable_runs_out_of_actions(api):
    _, turn = play(api, "Hello!")
    assert (len(api.requests), turn.ending) == (30, "budget")


@pytest.mark.parametrize("provider", WIRES)
def test_roles_alternate_through_empty_replies_and_new_tasks(api, provider):
    player, first = play(api, "", step(), None, SKIP, provider=provider)
    second = player.turn()
    assert [item["role"] for item in api.history] == ["user", "assistant"] * 2 + ["user"]
    assert api.history[0]["content"].startswith(first.prompt)
    result, prompt = api.history[-1]["content"].split("\n\n")
    assert (json.loads(result.removeprefix("Result: ")), prompt) == (
        first.calls[-1].result,
        second.prompt,
    )


def test_a_native_call_that_nobody_asked_for_is_not_left_unanswered(api):
    answer = searches("chat")
    answer["choices"][0]["message"]["content"] = step()
    api.answer(answer, says("chat", SKIP))
    Player(condition="control").turn()
    assert [call.name for call in api.seen.turns[0].calls] == []
    assert api.history[1] == {"role": "assistant", "content": step()}


def test_statuses_are_the_turns_reply(api):
    _, turn = play(api, step(status="Count\nfirst."), step(status=None, thought="Again."), SKIP)
    assert turn.reply == "Count first.\nAgain.\nLater."


def test_the_model_is_never_asked_to_write_out_its_reasoning(api):
    play(api, "Hello!", SKIP, memory=True)
    ours = [api.seen.system.rpartition("# How to answer")[2], api.history[-1]["content"]]
    api.answer(says("chat", '{"action": null, "reply": "No."}'))
    Player(protocol="json").turn()
    ours.append(api.seen.system)
    for word in ("thought", "think", "reasoning", "private", "notes"):
        assert word not in " ".join(ours).lower()


@pytest.mark.parametrize("provider", WIRES)
@pytest.mark.parametrize("text", [SKIP[:-3], f"<think>Maybe {step()} or", None])
def test_a_reply_that_the_token_cap_cut_off_says_so(api, provider, text):
    api.answer(reply(provider, text, cut_off=True), says(provider, SKIP))
    turn = Player(provider, condition="control").turn()
    assert turn.cut_off
    assert [call.outcome for call in turn.calls] == ["invalid", "ok"]
    assert "cut off" in api.history[-1]["content"]


def test_notes_are_kept_changed_pruned_and_shown_at_each_step(api):
    counts = {"behaviour": "counts", "parameters": "none", "confidence": "high"}
    player, _ = play(
        api,
        step(memory_update={"tools": {"a": counts, "b": counts}, "recipes": {"box": "find"}}),
        step(memory_update={"tools": {"a": None}, "recipes": {"box": "find, open"}}),
        *(step(memory_update=odd) for odd in ("x", [1], {"tools": 1}, {"tools": {"a": 1e999}})),
        SKIP,
        memory=True,
    )
    player.turn()
    assert list(map(notes, api.requests)) == [
        {"recipes": {}, "tools": {}},
        {"recipes": {"box": "find"}, "tools": {"a": counts, "b": counts}},
        *[{"recipes": {"box": "find, open"}, "tools": {"b": counts}}] * 6,
    ]


def test_pruned_notes_are_not_taken_for_dropped_messages(api):
    write = says("chat", step(memory_update={"tools": {"a": "counts"}}))
    prune = says("chat", step(memory_update={"tools": {"a": None}}))
    skip = says("chat", SKIP)
    api.answer(
        write, prune | {"usage": {"prompt_tokens": 5000}}, skip | {"usage": {"prompt_tokens": 4000}}
    )
    assert len(Player(condition="control", memory=True).turn().calls) == 3


@pytest.mark.parametrize("memory", [False, True])
def test_signed_thinking_is_replayed_unless_notes_change_the_system_text(api, memory):
    answer = says("anthropic", step(memory_update={"recipes": {"box": "find"}}))
    answer["content"].insert(0, {"type": "thinking", "thinking": "", "signature": "sig"})
    api.answer(answer, says("anthropic", SKIP))
    Player("anthropic", condition="control", memory=memory).turn()
    assert api.history[1]["content"] == (
        answer["content"][1]["text"] if memory else answer["content"]
    )
    assert ('"box":"find"' in api.body["system"]) == memory
    assert ("cache_control" in api.body) != memory
