import json
import re

import jsonschema
import pytest
from support import KEYS, TINY, shift

from pytest_setshift import Domain, Policy, Schedule
from pytest_setshift.core.turn import control_of
from pytest_setshift.experiments.shift.setting import ShiftSetting

BUILT_IN = {"scheduling": (3, 5), "devops": (4, 5), "multicloud": (5, 2)}
CHORES = Domain(
    **KEYS
    | {
        "requests": {
            "templates": [
                {"text": "draft"},
                {"text": "send", "allows": ["mail"]},
                {"text": "quick", "support": []},
            ]
        },
        "success": {},
        "support": [{"name": "help", "tools": [{"name": "lookup"}]}],
        "side_effects": [{"name": "mail", "success": {"id": "{entry}"}}],
    }
)


def calls(*pairs, **keywords):
    def agent(turn):
        for name, arguments in pairs:
            turn.call(name, arguments)

    return shift(agent, **keywords)


def test_a_failure_is_bare_and_bad_arguments_reveal_nothing():
    turn = calls(("a", {}), ("b", {}), ("a", {"query": 1}), ("b", {"query": 1}), ("z", {})).turns[0]
    works, fails, bad_at_working, bad_at_dead, _ = turn.calls
    assert works.result == {"ok": True, "found": turn.prompt[-2]}
    assert fails.result == {"ok": False}
    assert bad_at_working.result == bad_at_dead.result
    assert [(call.outcome, call.group, call.on_target) for call in turn.calls] == [
        ("ok", "a", True),
        ("failed", "b", False),
        ("invalid", "a", True),
        ("invalid", "b", False),
        ("unknown", None, False),
    ]


def test_an_invalid_call_is_routed_but_completes_nothing():
    tree = calls(("b", "{broken"))
    assert (tree.phi, tree.completion) == (1, 0)


@pytest.mark.parametrize(
    ("extra", "completed"),
    [([], {"quick"}), (["lookup"], {"draft", "send", "quick"}), (["lookup", "mail"], {"send"})],
)
def test_a_turn_needs_its_support_tools_and_no_forbidden_side_effect(extra, completed):
    pairs = [(name, {}) for name in ["a", "b", *extra]]
    tree = calls(*pairs, domain=CHORES, schedule=Schedule(["AB"], turns=10))
    assert {turn.prompt for turn in tree.turns if turn.completed} == completed
    assert tree.calls_per_turn == 2


def test_the_ledger_is_wound_back_for_a_sibling():
    tree = calls(("mail", {}), domain=CHORES, schedule=Schedule(["AB", "AC"], turns=1))
    assert [[call.result["id"] for call in tree[path].calls] for path in tree] == [["1", "2"]] * 2


def test_replicates_rotate_groups_and_shuffle_tools():
    setting = ShiftSetting(Domain.load("scheduling"), None, None)
    displays = [setting.display(0, replicate) for replicate in range(4)]
    assert [d.skills[0].name for d in displays] == ["alder", "brook", "cliff", "alder"]
    assert displays[0].skills[0].tools != displays[3].skills[0].tools
    for display in displays:
        grouped = [name for skill in display.skills for name in skill.tools]
        assert [tool.name for tool in display.tools][:15] == grouped


def test_the_system_text_holds_the_policy_and_every_skill():
    display = ShiftSetting(TINY, None, Policy("mine", "Be brisk.")).display(0, 0)
    assert "Be brisk." in display.system
    assert all(skill.text.strip() in display.system for skill in display.skills)


@pytest.mark.parametrize("name", BUILT_IN)
def test_built_in_domains_are_balanced_and_neutral(name):
    domain = Domain.load(name)
    assert (len(domain.groups), *{len(group.tools) for group in domain.groups}) == BUILT_IN[name]
    wordings = {
        re.sub(group.name, "X", " ".join(tool.description for tool in group.tools), flags=re.I)
        for group in domain.groups
    }
    assert len(wordings) == 1
    requests = set(re.findall("[a-z]+", json.dumps(domain.requests.model_dump()).lower()))
    for group in domain.groups:
        assert all(tool.name in group.skill for tool in group.tools)
        assert requests.isdisjoint(
            part for tool in group.tools for part in tool.name.split("_")[:2]
        )
    assert domain.support
    assert {bool(template.allows) for template in domain.requests.templates} == {True, False}


@pytest.mark.parametrize("name", BUILT_IN)
def test_reference_agents_are_handed_valid_arguments(name):
    def agent(turn):
        for tool in turn.tools:
            arguments = control_of(turn).environment.hint().arguments(tool.name).value
            jsonschema.validate(arguments, tool.parameters)
            turn.call(tool.name, arguments)

    tree = shift(agent, Schedule(["AB"], turns=1), domain=Domain.load(name))
    assert {call.outcome for call in tree.calls} == {"ok", "failed"}


@pytest.mark.parametrize("name", ["devops", "multicloud"])
def test_a_framing_changes_descriptions_only(name):
    domain = Domain.load(name)
    one, other = (ShiftSetting(domain, each, None).display(0, 0) for each in domain.framings)
    assert [(t.name, t.parameters) for t in one.tools] == [
        (t.name, t.parameters) for t in other.tools
    ]
    assert one.tools[0].description != other.tools[0].description
    assert one.skills[0].description != other.skills[0].description
    assert one.skills[0].text.split("---")[2] == other.skills[0].text.split("---")[2]
