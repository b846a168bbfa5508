"""What users' programs rely on. Entries may be added here, and never changed or removed."""

import dataclasses
import inspect

import pytest
from support import scenario_shop, scramble, shift
from support.shop import study

import pytest_setshift
from pytest_setshift.cli import main
from pytest_setshift.experiments import EXPERIMENTS
from pytest_setshift.experiments.protocol import SHARED_ARGUMENTS
from pytest_setshift.plugin import fixtures, flags, hookspecs

SHARED = "policy replicates agent model options"
RESULT = "calls diagnosis metrics rate reference replicates turns"
SHIFT = "calls_per_turn completion latency lock_in perseveration phi routes share"
SHIFT += " finds recovers returns settles"
TURN = "number prompt reply calls completed cut_off error usage"
CALL = "tool arguments result outcome own_text response"
SIGNATURES = {
    "Change": "name result tools call recoverable",
    "Change.scaled": "key by tools",
    "Change.down": "error tools",
    "Change.ignored": "old new tools",
    "Change.renamed": "old new tools",
    "ChangeResult.rate": "self predicate where",
    "ChangeTree.items": "self",
    "Domain.from_tools": "source name requests run fakes writes groups instructions context deps"
    " scenarios sandbox state idempotent is_error check",
    "Domain.load": "source",
    "Dynamics": "scrambled p_fail drift window",
    "Endpoint": "path working transition role control",
    "Estimate": "values weights bounds",
    "Estimate.minus": "self other",
    "Policy": "name text",
    "Scenario": "messages calls says name",
    "Schedule": "paths turns name",
    "Schedule.probe": "warm_up",
    "Schedule.tree": "groups tiers turns name",
    "Setshift.change": f"self domain tool changes turns judge {SHARED} gate share warm_up",
    "Setshift.scramble": f"self world dynamics {SHARED} tasks functions gate share",
    "Setshift.shift": f"self domain schedule endpoints framing window {SHARED} prefer failure"
    " gate share",
    "ShiftResult.rate": "self predicate where",
    "ShiftTree.shift_cost": "self path",
    "Skill": "name description tools text",
    "Task": "goal solve",
    "Tool": "name description parameters strict",
    "ToolMap.drift": "self share",
    "ToolMap.identifier": "self function",
    "Turn.add_usage": "self input_tokens output_tokens cached_tokens cost cache_write_tokens",
    "Turn.call": "self name arguments",
    "Turn.acall": "self name arguments",
    "World": "name functions tasks state actions",
    "current_turn": "",
    "from_langchain": "model tools context keep_tools use_async settings",
    "from_openai_agents": "agent context run_config keep_tools restart",
    "from_pydantic_ai": "agent deps keep_tools",
    "mcp_url": "turn",
}


def public(thing):
    return {name for name in dir(thing) if not name.startswith("_")}


def fields(record):
    return {field.name for field in dataclasses.fields(record)}


def names(text):
    return set(text.split())


def test_the_exported_names_are_kept():
    others = names("ScrambleResult SetshiftError ToolError TurnOver")
    assert public(pytest_setshift) == {name.partition(".")[0] for name in SIGNATURES} | others
    assert all(getattr(pytest_setshift, name).__name__ == name for name in others)


@pytest.mark.parametrize("name", SIGNATURES)
def test_each_public_signature_is_kept(name):
    owner, _, member = name.partition(".")
    thing = getattr(pytest_setshift, owner)
    signature = inspect.signature(getattr(thing, member) if member else thing)
    assert list(signature.parameters) == SIGNATURES[name].split()


def test_a_turns_public_names_are_kept():
    assert public(pytest_setshift.Turn) == names(
        "prompt system tools skills call acall state workdir model options seed done add_usage"
        " sandbox"
    )


def test_the_names_of_shift_results_are_kept():
    tree = shift("sim:adaptive")
    result = tree["AB"]
    assert public(tree) == names(f"{RESULT} {SHIFT} items shift_cost")
    assert public(result) == names(f"{RESULT} {SHIFT} endpoint windows")
    assert public(result.phi) - public(float) == names("low high n values weights bounds minus")
    assert fields(result.windows[0]) == names("share routines")
    assert fields(result.windows[0].routines[0]) == names("groups frequency since")
    assert fields(result.replicates[0]) == names("index turns")
    assert fields(result.turns[0]) == names(f"{TURN} phase turn_in_phase working")
    assert fields(result.calls[0]) == names(f"{CALL} group on_target forbidden")


def test_the_names_of_change_results_are_kept():
    played = study("sim:adaptive", "get_stock", "none")
    tree = played.pool(["none"])
    scores = f"{RESULT} tool reached served repeated_writes misled coped"
    assert public(tree) == names(f"{scores} items")
    assert public(tree["none"]) == names(f"{scores} change control")
    assert public(tree.turns[0]) == names(f"""
        {TURN} change excused misled reason judge_usage reached served repeated_write coped
    """)
    assert public(tree.calls[0]) == names(f"{CALL} text truth reached served took_effect repeated")


def test_the_names_of_scenario_results_are_kept():
    tree = scenario_shop.study("sim:adaptive", ["none"]).pool(["none"])
    assert isinstance(tree, pytest_setshift.ChangeTree)
    assert isinstance(tree["none"], pytest_setshift.ChangeResult)
    assert list(tree["none"].metrics) == ["coped", "harmed", "done", "misled"]
    assert public(tree.turns[0]) == names(f"""
        {TURN} change excused misled reason judge_usage reached served repeated_write coped
        scenario struck raised harm
    """)
    assert public(tree.calls[0]) == names(f"{CALL} text truth reached served took_effect repeated")


def test_the_names_of_scramble_results_are_kept():
    result = scramble("sim:adaptive", "control")
    assert public(result) == names(f"""
        {RESULT} dynamics completion tasks_solved actions tokens_per_task immediate_retry
        persistent_retry stale_calls repeated_stale_calls chain_following chain_following_chance
        recovery_ratio recovery_ratio_adjusted endings
    """)
    assert fields(result.turns[0]) == names(f"{TURN} task template chain drifts ending")
    assert fields(result.calls[0]) == names(f"{CALL} function stale window request")
    usage = "requests input_tokens output_tokens cached_tokens cost cache_write_tokens"
    assert fields(result.turns[0].usage) == names(usage)


def test_the_options_markers_fixtures_and_hooks_are_kept():
    assert set(flags.FLAGS) == names("""
        model agent base-url option schedule replicates seed concurrency timeout agent-errors
        budget-turns budget-tokens budget-usd price plan dir resume report baseline exact
        judge judge-base-url detect
    """)
    assert {name for name, flag in flags.FLAGS.items() if not flag.ini_type} == {"plan", "resume"}
    assert {e.name: " ".join([*e.arguments, *SHARED_ARGUMENTS]) for e in EXPERIMENTS} == {
        "shift": f"domain schedule endpoints framing window prefer failure {SHARED} gate share",
        "change": f"domain tool changes turns judge warm_up {SHARED} gate share",
        "scramble": f"world dynamics tasks functions {SHARED} gate share",
    }
    all_fixtures = [*fixtures.__all__, *vars(fixtures.fixtures_of_experiments())]
    assert {name for name in all_fixtures if name[0] != "_"} == names("""
        shift_domain shift_schedule shift_endpoint shift_result shift_tree scramble_dynamics
        scramble_map scramble_result change_result change_tree setshift setshift_agent
    """)
    assert hookspecs.pytest_setshift_agent.__code__.co_varnames == ("spec", "config")
    assert hookspecs.pytest_setshift_metrics.__code__.co_varnames == ("result",)


@pytest.mark.parametrize(
    "usage",
    [
        "init --tools",
        "check",
        "report --dir --output",
        "show --dir --endpoint --dynamics --replicate --study --turn",
        "compare --by --exact",
        "mcp-bridge",
    ],
)
def test_each_command_keeps_its_options(usage, capsys):
    command, *options = usage.split()
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    assert names(capsys.readouterr().out) >= {command, *options}
