"""A schema's references cannot make the check of one call take for ever."""

import random

import pytest
from jsonschema import Draft202012Validator

from pytest_setshift.domain.schemas import argument_problem, make_validator, schema_problem


def chain(length, link, last=None):
    """A schema whose `q` leads through so many definitions, each made by `link` from the next."""
    defs = {f"d{i}": link(lambda i=i: {"$ref": f"#/$defs/d{i + 1}"}) for i in range(length)}
    defs[f"d{length}"] = last or {"type": "string"}
    return {"type": "object", "properties": {"q": {"$ref": "#/$defs/d0"}}, "$defs": defs}


@pytest.mark.parametrize(
    "link",
    [
        lambda next: {"allOf": [next(), next()]},
        lambda next: {"oneOf": [next(), {"not": next()}]},
        lambda next: {"if": next(), "then": next()},
        lambda next: {"dependentSchemas": {"a": next(), "b": next()}},
    ],
)
def test_a_reference_that_doubles_at_every_step_is_refused(link):
    assert schema_problem(chain(5, link)) is None
    assert "more than 10,000 schemas" in schema_problem(chain(30, link))[1]


def test_a_chain_too_long_to_follow_is_refused():
    schema = chain(99, lambda next: next())
    assert schema_problem(schema) is None
    assert argument_problem(make_validator(schema), {"q": "x"}) is None
    assert "more than 100 schemas in a row" in schema_problem(chain(101, lambda next: next()))[1]


@pytest.mark.parametrize(("leaf", "problem"), [("x", None), (1, "1 is not of type 'string'")])
def test_branches_that_meet_again_at_every_level_are_checked_once(leaf, problem):
    schema = chain(30, lambda next: {"allOf": [{"properties": {"q": next()}} for _ in "ab"]})
    schema["$schema"] = "https://json-schema.org/draft/2020-12/schema"
    arguments = leaf
    for _ in range(31):
        arguments = {"q": arguments}
    assert schema_problem(schema) is None
    found = argument_problem(make_validator(schema), arguments)
    assert found == (problem and f"{'.'.join('q' * 31)}: {problem}")


def test_the_verdicts_are_those_of_jsonschema():
    rng = random.Random(0)
    links = [
        lambda next: {rng.choice(["allOf", "anyOf", "oneOf"]): [next(), next(), {"minimum": 1}]},
        lambda next: {"not": next()},
        lambda next: {"items": next(), "anyOf": [next(), {"type": "array"}]},
    ]
    verdicts = []
    for _ in range(100):
        schema = chain(4, lambda next: rng.choice(links)(next))
        arguments = {"q": rng.choice([0, 1, "x", [0, 0], [[1], "x"]])}
        verdicts.append(Draft202012Validator(schema).is_valid(arguments))
        assert (argument_problem(make_validator(schema), arguments) is None) == verdicts[-1]
    assert set(verdicts) == {True, False}
