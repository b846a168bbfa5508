"""JSON tool definitions as tools to play. `tests/cli/test_init.py` has each provider's spelling."""

import copy

import pytest

from pytest_setshift import Tool
from pytest_setshift.core.errors import InputError
from pytest_setshift.domain.tool_definitions import defined_tools

SCHEMA = {"type": "object", "properties": {"host": {"type": "string"}}}


def test_a_definition_becomes_a_tool_and_is_left_as_it_was():
    written = {"type": "dict", "properties": {"host": {"type": "str"}}}
    given = {
        "type": "function",
        "function": {"name": "ping", "parameters": written, "strict": True},
    }
    before = copy.deepcopy(given)
    assert defined_tools(given, "the source") == [Tool("ping", "", SCHEMA, strict=True)]
    assert given == before


def test_a_tool_is_its_own_definition():
    assert defined_tools(Tool("ping", "Ping.", SCHEMA), "x") == [Tool("ping", "Ping.", SCHEMA)]


@pytest.mark.parametrize(
    ("definition", "says"),
    [
        ({"name": "ping", "args": SCHEMA}, "the key 'args' of ping is not read"),
        ({"name": "ping", "parameters": {"required": 1}}, "ping, at parameters.required"),
        ({"description": "Ping."}, 'has no "name"'),
    ],
)
def test_a_definition_that_could_not_be_played_is_refused(definition, says):
    with pytest.raises(InputError, match=f"^tools.json: .*{says}"):
        defined_tools(definition, "tools.json")
