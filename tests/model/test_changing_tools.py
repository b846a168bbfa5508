"""Conversations whose tools change between turns, or that have no system text."""

import json

import httpx
import pytest
import respx
from model.support import WIRES, Player, calls, says

from pytest_setshift.core.environment import Tool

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
def test_a_shorter_list_is_sent_and_is_not_taken_for_dropped_history(api, protocol):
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


def test_an_offered_name_is_replayed_as_it_is(api):
    api.answer(calls("chat", ("a", "files.read", {})), says("chat"))
    player = Player()
    player.environment = Altered(player.environment, tools=[Tool("files.read", "Read.", {})])
    player.turn()
    assert api.seen.calls[0].name == "files.read"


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
