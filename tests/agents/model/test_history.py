"""The tools that a conversation offers: their names, their strictness and their changes."""

import json
import random
import re

import httpx
import pytest
import respx
from mock_api import WIRES, Player, calls, says

from pytest_setshift.agents.model.wire import ToolNames
from pytest_setshift.core.environment import Tool
from pytest_setshift.core.errors import PlayError

SIGNED = {"type": "thinking", "thinking": "", "signature": "sig"}
BOUND = {"error": {"message": "Invalid signature. The block is bound to a different conversation."}}


class Altered:
    """An environment, but for some of its attributes."""

    def __init__(self, environment, **attributes):
        self.__dict__.update(attributes, _environment=environment)

    def __getattr__(self, name):
        return getattr(self._environment, name)


def drop_a_tool(player):
    player.environment = Altered(player.environment, tools=player.environment.tools[:-1])


@pytest.mark.parametrize("protocol", ["native", "json"])
def test_a_shorter_list_of_tools_is_sent_and_is_not_taken_for_dropped_history(api, protocol):
    answer = says("chat", '{"action": null, "reply": "No."}')
    api.answer(*(answer | {"usage": {"prompt_tokens": size}} for size in (5000, 4000)))
    player = Player(protocol=protocol)
    player.turn()
    drop_a_tool(player)
    player.turn()
    assert list(api.seen.tools) == ["north_search", "south_search"]


@pytest.mark.parametrize("provider", WIRES)
def test_an_empty_system_text_is_not_sent(api, provider):
    api.answer(says(provider))
    player = Player(provider)
    player.environment = Altered(player.environment, system="")
    player.turn()
    assert b'"system"' not in api.requests[0].content
    assert len(api.history) == 1


def offering(provider, *tools):
    player = Player(provider)
    player.environment = Altered(player.environment, tools=list(tools))
    return player


@pytest.mark.parametrize("provider", WIRES)
@pytest.mark.parametrize("called", ["files_read", "files.read"])
def test_a_forbidden_name_is_sent_as_an_alias_and_recorded_as_it_is(api, provider, called):
    api.answer(calls(provider, ("a", called, {})), says(provider))
    turn = offering(provider, Tool("files.read", "Read.", {})).turn()
    assert [call.tool for call in turn.calls] == ["files.read"]
    assert list(api.seen.tools) == [api.seen.calls[0].name] == ["files_read"]


def test_an_alias_keeps_its_meaning_when_the_tools_change(api):
    api.answer(says("chat"), calls("chat", ("a", "a_b", {})), says("chat"))
    player = offering("chat", Tool("a.b", "", {}))
    player.turn()
    player.environment.tools = [Tool("a/b", "", {}), Tool("a_b", "", {})]
    assert [call.tool for call in player.turn().calls] == ["a.b"]
    assert len(api.seen.tools.keys() - {"a_b"}) == 2


def test_any_names_get_aliases_that_are_valid_distinct_and_independent_of_their_order():
    for seed in range(200):
        rng = random.Random(seed)
        pieces = ["a", "_", ".", "-", "1", " ", "ø", "n" * 62]
        real = sorted({"".join(rng.choices(pieces, k=rng.randint(1, 3))) for _ in range(12)})
        tools = [Tool(name, "", {}) for name in real]
        names = ToolNames({})
        shown = [tool.name for tool in names.offer(tools)]
        assert [names.real(name) for name in shown] == real
        for name, alias in zip(real, shown, strict=True):
            valid = re.compile(r"[a-zA-Z_][a-zA-Z0-9_-]{0,63}")
            assert valid.fullmatch(alias)
            assert (alias == name) == bool(valid.fullmatch(name))
        assert [tool.name for tool in ToolNames({}).offer(tools[::-1])] == shown[::-1]


STRICT = Tool("count", "Count.", {}, strict=True)
TOO_STRICT = (400, {"error": {"message": "For 'integer' type, 'minimum' is not supported"}})


@pytest.mark.parametrize("provider", WIRES)
def test_a_strict_tool_is_sent_as_strict(api, provider):
    api.answer(says(provider))
    offering(provider, STRICT, Tool("list", "List.", {})).turn()
    sent = [tool.get("function", tool) for tool in api.body["tools"]]
    assert [tool.get("strict", False) for tool in sent] == [True, False]


def test_strict_tools_that_anthropic_refuses_are_sent_plain_with_a_warning(api):
    api.answer(TOO_STRICT, says("anthropic"))
    player = offering("anthropic", STRICT)
    assert player.turn().reply == "Done."
    [warning] = player.control.warnings
    assert re.search("without `strict`.*'minimum' is not supported", warning)
    player.turn()
    assert [b'"strict"' in request.content for request in api.requests] == [True, False, False]


@pytest.mark.parametrize(("provider", "requests"), [("anthropic", 2), ("openai", 1), ("chat", 1)])
def test_a_refusal_that_plain_tools_do_not_mend_is_an_error(api, provider, requests):
    api.answer(TOO_STRICT)
    with pytest.raises(PlayError, match="refused the request"):
        offering(provider, STRICT).turn()
    assert len(api.requests) == requests


def test_reasoning_is_given_up_only_once_for_a_request(api):
    api.answer((400, BOUND))
    with pytest.raises(PlayError, match="refused its own earlier reasoning"):
        Player("anthropic").turn()
    assert len(api.requests) == 2


@pytest.mark.parametrize(
    ("provider", "options", "keeps_blocks"),
    [
        ("anthropic", {}, True),
        ("anthropic", {"reasoning": "low", "extra_headers": {"anthropic-beta": "other"}}, True),
        ("anthropic", {"reasoning": "none"}, False),
        ("openrouter", {}, False),
    ],
)
def test_reasoning_that_is_bound_to_the_old_tools_is_given_up(provider, options, keeps_blocks):
    statuses = []

    def claude(request):
        body = json.loads(request.content)
        drops = body.get("thinking", {}).get("block_binding") == {
            "prefix_mismatch_behavior": "drop_block"
        }
        betas = request.headers.get("anthropic-beta", "").split(",")
        assert ("thinking-binding-controls-2026-08-01" in betas) == drops
        assert ("other" in betas) == ("extra_headers" in options)
        stale = len(body["tools"]) != 3 and b"signed for 3" in request.content
        statuses.append(400 if stale and not drops else 200)
        if statuses[-1] == 400:
            return httpx.Response(400, json=BOUND)
        answer = says(provider)
        signed = SIGNED | {"signature": f"signed for {len(body['tools'])}"}
        if provider == "anthropic":
            answer["content"].insert(0, signed)
        else:
            answer["choices"][0]["message"]["reasoning_details"] = [signed]
        return httpx.Response(200, json=answer)

    with respx.mock() as router:
        route = router.route().mock(side_effect=claude)
        player = Player(provider, name="claude-sonnet-5-5", **options)
        player.turn(), player.turn()
        drop_a_tool(player)
        player.turn()
        assert "without its earlier reasoning" in player.control.warnings[0]
        assert player.turn().reply == "Done."
        last = route.calls.last.request.content
    assert statuses == [200, 200, 400, 200, 200]
    assert (b"signed for 3" in last, b"signed for 2" in last) == (keeps_blocks, True)
