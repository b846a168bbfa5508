"""Scenarios in Python, and their files as people type and save them."""

import copy
import datetime
import inspect
import json
import re
from decimal import Decimal
from pathlib import Path

import pytest

from pytest_setshift import Scenario
from pytest_setshift.core.errors import InputError
from pytest_setshift.domain import scenarios
from pytest_setshift.domain.scenarios import read_scenario_file, read_scenarios

SAMPLE = Path(__file__).parents[1] / "stored" / "scenarios-1" / "scenarios.yaml"
FILE = SAMPLE.read_text(encoding="utf-8")
REFUND = {"order": "007", "amount": 20.5, "on": "2026-03-02", "at": "9:30", "notify": True}
IN_THE_FILE = [
    Scenario(
        ["I want my money back.", "Order #007, from 2026-03-01.", "Yes"],
        [
            ("get_order", {"order": "007"}, '{"order": "007", "total": 20.5}'),
            (
                "issue_refund",
                {"order": "007", "amount": 200},
                ValueError("That is more than the total."),
            ),
            ("issue_refund", REFUND, None),
        ],
        name="refund",
    ),
    Scenario(
        "How many mugs are left?",
        [("get_stock", {"item": "mug"}, {"left": 14}), ("list_items", {})],
        says=["14"],
    ),
]


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load(text):
        Path("s.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_scenarios("s.yaml")

    return load


def test_a_scenario_file_of_format_1_opens_whole():
    file = read_scenario_file(SAMPLE)
    assert file.scenarios == IN_THE_FILE
    assert file.tools == [{"name": "list_items", "description": "List what the shop sells."}]
    assert file.system_prompt == "Ask before you refund.\n"


def test_a_call_is_recorded_or_not_and_failed_or_not():
    calls = [call for scenario in read_scenarios(SAMPLE) for call in scenario._listed]
    assert [(call.is_recorded, call.failed) for call in calls] == [
        (True, False),
        (True, True),
        (True, False),
        (True, False),
        (False, False),
    ]
    assert (calls[1].answer, calls[2].answer) == ("That is more than the total.", None)


def test_scenarios_and_calls_know_their_line_in_the_file(load):
    first, second = load(FILE)
    assert (first._place, second._place) == ("s.yaml:3", "s.yaml:19")
    assert [call.place for call in first._listed] == ["s.yaml:9", "s.yaml:12", "s.yaml:15"]


def test_a_scenario_in_python_knows_its_line():
    scenario, line = Scenario("Hi.", [("wave", {})]), inspect.currentframe().f_lineno
    assert scenario._place == f"test_scenarios.py:{line}, in the scenario 'Hi.'"
    assert scenario._listed[0].place == scenario._place


def test_a_scenario_is_plain_data():
    for scenario in IN_THE_FILE:
        assert eval(repr(scenario)) == scenario == copy.deepcopy(scenario)
    assert repr(Scenario("Hi.", says=14)) == "Scenario('Hi.', says=['14'])"
    assert len({Scenario("Hi."), Scenario(["Hi."]), Scenario("Hi.", [("wave", {})])}) == 2
    assert Scenario("Hi.", [("a", {}, "No.")]) != Scenario("Hi.", [("a", {}, OSError("No."))])


def test_python_values_become_what_json_would_hold():
    arguments = {"on": datetime.date(2026, 3, 1), "ids": (1, 2), "sum": Decimal("9.50")}
    scenario = Scenario("Hi.", [("book", arguments, {7: datetime.time(9, 30)})])
    arguments.clear()
    assert scenario.calls == (
        ("book", {"on": "2026-03-01", "ids": [1, 2], "sum": "9.50"}, {"7": "09:30:00"}),
    )


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        ({"messages": []}, "at least one message"),
        ({"messages": ["Hi.", " "]}, "a message is empty"),
        ({"messages": [{"role": "user"}]}, "a message must be a text"),
        ({"messages": {"Hi.", "Bye."}}, "a message must be a text"),
        ({"calls": {"get": {}}}, "`calls` takes a list"),
        ({"calls": ("get", {})}, "each of `calls` is .* not 'get'"),
        ({"calls": [("get",)]}, "each of `calls` is"),
        ({"calls": [(print, {})]}, "tool must be a text"),
        ({"calls": [("get", "{}")]}, "arguments of get must be a mapping"),
        ({"calls": [("get", {"a": object()})]}, "arguments of get must be JSON data"),
        ({"calls": [("get", {"a": "x" * 100_000})]}, "no agent could send"),
        ({"calls": [("get", {"a": 10**31})]}, "over 31 digits"),
        ({"calls": [("get", {}, ValueError)]}, "answer of get must be JSON data"),
        ({"calls": [("get", {}, json.loads("[" * 33 + "]" * 33))]}, "deeper than 32"),
        ({"says": [""]}, "`says` is empty"),
        ({"says": [True]}, "`says` must be a text"),
        ({"name": 7}, "name must be a text"),
    ],
)
def test_a_bad_scenario_is_refused_where_it_is_made(arguments, says):
    with pytest.raises(InputError, match=says):
        Scenario(**{"messages": "Hi."} | arguments)


@pytest.mark.parametrize(
    ("given", "says"),
    [
        ([], "is empty"),
        (Scenario("Hi."), "takes a list"),
        (["Hi."], "'Hi.', which is no `Scenario`"),
        ([Scenario("Hi.", name="a"), Scenario("Ho.", name="a")], "'a' is used twice"),
        ("gone.yaml", "gone.yaml: No such file.*working folder"),
    ],
)
def test_what_is_no_list_of_scenarios_is_refused(given, says):
    with pytest.raises(InputError, match=says):
        read_scenarios(given)


@pytest.mark.parametrize(
    "saved",
    [
        FILE.encode("utf-8-sig"),
        FILE.encode("utf-16"),
        FILE.replace("\n", "\r\n"),
        FILE.replace("\n", "  \n\n"),
        f"---\n#a comment\n{FILE.replace('- Yes', '- Yes  # to the sum')}...",
        FILE.replace("scenarios:", "Scenarios:")
        .replace("calls", "CALLS")
        .replace("tool:", "Tool:"),
        FILE.replace("format: 1\n", ""),
        FILE.replace("name: refund", "name: refund\n    says:"),
    ],
    ids=["bom", "utf-16", "crlf", "blanks", "comments", "case", "no format", "empty key"],
)
def test_a_scenario_file_reads_the_same_however_it_was_saved(load, saved):
    assert load(saved) == IN_THE_FILE


def test_a_bare_list_is_a_scenario_file_in_yaml_or_in_json(load):
    expected = [Scenario("Hi 🌍", [("get", {"🌍": 1})])]
    assert load("- messages: Hi 🌍\n  calls: [[get, {🌍: 1}]]") == expected
    assert load(json.dumps([{"messages": ["Hi 🌍"], "calls": [["get", {"🌍": 1}]]}])) == expected


def test_unquoted_messages_names_and_says_stay_as_typed(load):
    typed = ["no", "12:30", "2026-03-01", "007", "9.50", "1e3", "null", "True"]
    listed = ", ".join(typed)
    assert load(f"- name: 007\n  messages: [{listed}]\n  says: [{listed}]") == [
        Scenario(typed, says=typed, name="007")
    ]


@pytest.mark.parametrize(
    ("old", "new", "line", "says"),
    [
        ("format: 1", "format: 2\nnovelty: 1", 1, "upgrade pytest-setshift"),
        ("scenarios:", "scenario:", 2, "Did you mean 'scenarios'?"),
        ("    says:", "    say:", 23, "Did you mean 'says'?"),
        ("    says:", "    Says: 1\n    says:", 24, "there twice"),
        ("  - messages: How", "  - name: How", 19, "at least one message"),
        ("  - messages: How", "  - name: refund\n    messages: How", 19, "first at s.yaml:3"),
        ("  - messages: How", "  - Hello.\n  - messages: How", 19, "a scenario is a mapping"),
        ("- Yes", "- Answer: yes", 7, "Put quotes around one that holds ': '"),
        ("- Yes", "-", 7, "a message is empty"),
        ("- Yes", "- Yes, é #007 please", 7, "'#007 please' is read as a comment"),
        ("{order: 007}", "\n          order: #W007", 11, "'#W007' is read as a comment"),
        ("[14]", "[$1,400]", 23, "'$1,400' is read as two texts"),
        ("{order: 007}", "order 007", 10, "`arguments` must be a mapping"),
        ("{order: 007}", "{order: 007, order: 8}", 10, "Keep one"),
        ("tool: list_items", "list_items", 22, "a call is a mapping with `tool`"),
        ("tool: list_items", "list_items: {}", 22, "Choose from: tool, arguments"),
        ("tool: list_items", "arguments: {}", 22, "'tool' is missing"),
        ("tool: list_items", "[list_items]", 22, "(tool, arguments)"),
        ("answer: null", "answer: 1\n        error: No.", 15, "`answer` or `error`"),
        ("That is more than the total.", "false", 14, "message must be a text"),
        ("answer: get_order-1", "answer: get_order-2", 11, "has no 'get_order-2'"),
        ("      - Yes", "\t- Yes", 7, "Indent with spaces"),
    ],
)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_an_error_in_a_scenario_file_names_its_line(load, old, new, line, says, newline):
    assert old in FILE
    with pytest.raises(InputError, match=rf"^s\.yaml:{line}: .*{re.escape(says)}"):
        load(FILE.replace(old, new).replace("\n", newline).encode("utf-8-sig"))


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("", "1: a scenario file holds"),
        ("[]", "1: the file has no scenarios"),
        ("format: 1\nscenarios:", "2: the file has no scenarios"),
        ("- messages:\n  - café".encode("cp1252"), "2: this is not UTF-8"),
        ("#" * 20_000_001, "1: the file is over 20 MB"),
        ("[" * 100_000, "1: this nests deeper than 40 levels"),
        ("- &a [*a]", "1: with its aliases expanded"),
    ],
    ids=["empty", "empty list", "empty key", "encoding", "size", "nesting", "cycle"],
)
def test_an_empty_or_oversized_scenario_file_is_refused(load, text, says):
    with pytest.raises(InputError, match=rf"^s\.yaml:{says}"):
        load(text)


def test_a_long_answer_counts_towards_the_limit_each_time_it_is_used(load, monkeypatch):
    monkeypatch.setattr(scenarios, "MAX_CHARACTERS", 2_500)
    calls = "[" + "{tool: get, long_answer: a}, " * 3 + "]"
    with pytest.raises(InputError, match="long answers exceed 2,500 characters"):
        load(f"scenarios:\n- messages: Hi.\n  calls: {calls}\nlong_answers:\n  a: {'x' * 1000}")


def test_the_manuals_sample_is_a_scenario_file(load):
    page = (Path(__file__).parents[2] / "docs" / "logs.md").read_text(encoding="utf-8")
    [sample] = re.findall(r"^```yaml\n(.*?)^```", page, re.S | re.M)
    assert [len(scenario.calls) for scenario in load(sample)] == [3, 1]
