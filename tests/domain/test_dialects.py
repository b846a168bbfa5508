"""Schemas as real tools have them."""

import pytest

from pytest_setshift.cli.check import pitfalls
from pytest_setshift.domain.model import Domain
from pytest_setshift.domain.schemas import argument_problem, make_validator, schema_problem


def taking(value, **more):
    return {"type": "object", "properties": {"x": value}, **more}


NUMBER = {"type": "number"}


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        (taking(NUMBER | {"nullable": True}), None, "1"),
        (taking(NUMBER | {"nullable": False}), 1, None),
        (taking({"type": "string", "enum": ["a"], "nullable": True}), None, "b"),
        (taking({"$ref": "#/$defs/n", "nullable": True}, **{"$defs": {"n": NUMBER}}), None, "1"),
        (taking({"items": NUMBER | {"nullable": True}}), [None], ["1"]),
        (taking(NUMBER | {"minimum": 0, "exclusiveMinimum": True}), 1, 0),
        (taking({"items": [NUMBER, {"type": "string"}]}), [1, "a"], ["a", 1]),
        (taking({"type": "string", "pattern": r"^(?<name>\p{L}+)$"}), "é", 1),
        (
            taking({"patternProperties": {r"\p{L}": NUMBER}, "maxProperties": 1}),
            {"é": 1},
            {"a": 1, "b": 2},
        ),
        (taking(NUMBER | {"examples": [{"$ref": "data.json"}]}), 1, "1"),
        (taking({"$ref": "urn:n"}, **{"$defs": {"n": NUMBER | {"$id": "urn:n"}}}), 1, "1"),
    ],
)
def test_a_schema_is_accepted_and_means_what_its_author_meant(schema, good, bad):
    written = repr(schema)
    assert schema_problem(schema) is None
    validator = make_validator(schema)
    assert argument_problem(validator, {"x": good}) is None
    assert argument_problem(validator, {"x": bad}).startswith("x")
    assert repr(schema) == written


@pytest.mark.parametrize(
    ("schema", "says"),
    [
        (taking({}, anyOf=[{"required": ["x"]}]), "`anyOf` at the root of a schema is refused"),
        (taking({"type": ["array", "null"]}), "array without `items`, as at properties.x"),
        ({"type": "object", "properties": {"ids[]": {}}}, "the parameter name 'ids[]'"),
        (taking({"pattern": r"\p{L}"}), "shown but not enforced"),
    ],
)
def test_check_warns_once_of_a_schema_that_a_provider_refuses(schema, says):
    groups = [{"name": n, "tools": [{"name": n, "description": "Does."}]} for n in ("oak", "elm")]
    domain = Domain(name="d", requests={"templates": ["Go."]}, parameters=schema, groups=groups)
    (warning,) = pitfalls(domain)
    assert says in warning
    assert warning.endswith("oak, elm.")
