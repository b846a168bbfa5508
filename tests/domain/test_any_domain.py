"""What holds for every valid domain, on generated ones."""

import json
import random

import pytest

from pytest_setshift.core.arguments import read_arguments
from pytest_setshift.domain.model import Domain
from pytest_setshift.domain.schemas import argument_problem, example, make_validator
from pytest_setshift.domain.yaml_text import Document, dump
from pytest_setshift.experiments.shift.setting import ShiftSetting

ORDINARY = [
    True,
    {},
    {"type": "string", "minLength": 12},
    {"type": "string", "maxLength": 2},
    {"type": "string", "pattern": "^a+$", "examples": ["aa"]},
    {"type": ["null", "string"]},
    {"enum": [None, 3]},
    {"const": {"a": 1}},
    {"type": "integer", "minimum": 5},
    {"type": "integer", "maximum": -5},
    {"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1},
    {"type": "array", "items": {"$ref": "#/$defs/node"}, "minItems": 2.0},
    {"type": "array", "maxItems": 0},
    {"anyOf": [{"type": "boolean"}, {"type": "null"}]},
    {"allOf": [{"$ref": "#/$defs/node"}]},
]
ODD = [
    False,
    {"enum": []},
    {"$ref": "#"},
    {"not": {}},
    {"type": "string", "pattern": "^[0-9]{5}$"},
    {"type": "string", "minLength": 10**12},
    {"type": "array", "items": {"$ref": "#"}, "minItems": 10**9},
]
AT_THE_TOP = [{}, {"anyOf": [{"required": ["z"]}]}, {"enum": [1]}, {"examples": ["text"]}]
NODE = {"properties": {"id": {"type": "integer"}, "next": {"$ref": "#/$defs/node"}}}


def schema_from(rng, pieces):
    names = rng.sample(["topic", "n", "名前", "required", "a b"], rng.randint(0, 3))
    return {
        "type": "object",
        "properties": {name: rng.choice(pieces) for name in names},
        "required": names,
        "$defs": {"node": NODE | {"required": ["id"]}},
    }


def generate(seed):
    rng = random.Random(seed)

    def tools(prefix, most):
        return [
            {
                "name": f"{prefix}_{index}",
                "parameters": schema_from(rng, ORDINARY + ODD) | rng.choice(AT_THE_TOP),
                "success": rng.choice([None, [], ["{topic}"], {"result": "{n}", "ok": True}]),
            }
            for index in range(rng.randint(1, most))
        ]

    return {
        "name": f"generated-{seed}",
        "requests": {"templates": ["About {topic}."], "values": {"topic": ["{n}"], "n": ["7"]}},
        "groups": [{"name": f"g{i}", "tools": tools(f"g{i}", 3)} for i in range(rng.randint(2, 5))],
        "support": [
            {"name": f"s{i}", "tools": tools(f"s{i}", 2)} for i in range(rng.randint(0, 2))
        ],
        "side_effects": tools("x", 1),
    }


def test_the_scripted_agents_work_on_any_valid_domain(pytester):
    for seed in range(6):
        pytester.path.joinpath(f"{seed}.yaml").write_text(dump(generate(seed)), encoding="utf-8")
    pytester.makepyfile(
        """
        import pytest
        from pytest_setshift import Domain

        @pytest.mark.parametrize("seed", range(6))
        def test_agents(setshift, seed):
            domain = Domain.load(f"{seed}.yaml")

            def play(name):
                setting = {"endpoints": ["ABA"], "replicates": 1}
                return setshift.shift(domain=domain, agent=f"sim:{name}", **setting)["ABA"]

            adaptive, stubborn, exhaustive = map(play, ["adaptive", "stubborn", "exhaustive"])
            groups = len({call.group for call in exhaustive.calls} - {None})
            assert adaptive.completion == adaptive.reference.completion == 1
            assert stubborn.completion == pytest.approx(8 / 13)  # phases of 3, 5 and 5 turns
            assert exhaustive.phi == pytest.approx(1 / groups**2)
            assert play("random").calls_per_turn == 1
        """
    )
    pytester.runpytest("--setshift").assert_outcomes(passed=6)


def test_examples_meet_ordinary_schemas():
    for seed in range(200):
        schema = schema_from(random.Random(seed), ORDINARY)
        assert argument_problem(make_validator(schema), example(schema, {})) is None, schema


def test_dumped_data_is_read_back_the_same():
    awkward = ["no", "1e3", "nUll", "tRue", "", "<<", "12:30", "{x}", "a\nb", " a", "é🌍"]
    data = {"a": [*awkward, 1e-7, 1.5e300, -3, True, None, {}], **dict.fromkeys(awkward, 1)}
    assert Document(lambda _: True).read(dump(data)).data == data


@pytest.mark.parametrize("sent", ["{topic}", "{{topic}}", "{0} {x.__class__} {", "\\1 \\g<0>"])
def test_braces_in_arguments_stay_text(sent):
    domain = Domain(
        name="echo",
        requests={"templates": ["About {topic}."], "values": {"topic": ["tides"]}},
        parameters={"type": "object", "properties": {"query": {}}},
        success={"echo": "{query} on {topic}, {{query}}"},
        groups=[{"name": name, "tools": [{"name": name}]} for name in "ab"],
    )
    environment = ShiftSetting(domain, None, None).environment(0, 0)
    environment.enter("A-1")
    environment.begin_turn()
    call = environment.call("a", read_arguments(json.dumps({"query": sent})))
    assert call.result == {"ok": True, "echo": sent + " on tides, {query}"}
