"""`setshift init`, and its starter as a new user runs it."""

import json
import re
import shlex
import sys
from pathlib import Path

import pytest
from support.real_tools import SERVER

from pytest_setshift.cli.check import check
from pytest_setshift.cli.init import init
from pytest_setshift.core.errors import InputError
from pytest_setshift.domain.model import Domain

SCHEMA = {
    "type": "object",
    "properties": {
        "when": {"enum": ["12:30", "no", "1e3"]},
        "limit": {"type": "integer", "minimum": 5, "default": None},
    },
    "required": ["when", "limit"],
}
NUMBER = {"type": "number"}
TEXT = 'Sucht: {nichts} $tools # """ 🌍\nzwei'


def definitions(key, names=("web_search", "news_search"), schema=SCHEMA, **more):
    return [{"name": name, "description": TEXT, key: schema, **more} for name in names]


FORMATS = {
    "chat": [{"type": "function", "function": tool} for tool in definitions("parameters")],
    "responses": [*definitions("parameters", type="function"), {"type": "web_search"}],
    "anthropic": {"tools": [*definitions("input_schema"), {"type": "bash_1", "name": "bash"}]},
    "mcp": {"tools": definitions("inputSchema"), "nextCursor": None},
    "gemini": [{"functionDeclarations": definitions("parametersJsonSchema")}, {"googleSearch": {}}],
    "gemini, dumped": [
        {"function_declarations": definitions("parameters"), "google_search": None},
        {"function_declarations": None, "google_search": {}},
    ],
    "bedrock": {
        "toolConfig": {
            "tools": [{"toolSpec": t} for t in definitions("inputSchema", schema={"json": SCHEMA})]
        }
    },
    "bfcl": [{"id": f"case_{n}", "function": definitions("parameters")} for n in range(2)],
    "as text": {"functions": definitions("parameters", schema=json.dumps(SCHEMA))},
    "json-rpc": {"jsonrpc": "2.0", "id": 1, "result": {"tools": definitions("inputSchema")}},
}
ALL_TESTS = 6  # four paths of two groups, the outage, and the scripted agent's


@pytest.fixture
def drafted(pytester):
    def drafted(data):
        Path("tools.json").write_bytes(
            data if isinstance(data, bytes) else json.dumps(data).encode()
        )
        return init(Path("new"), Path("tools.json"))

    return drafted


def commands(printed):
    lines = [line for line in printed.splitlines() if line.startswith("  pytest ")]
    return [[*shlex.split(line)[1:], "--setshift-replicates=1"] for line in lines[:2]]


@pytest.mark.parametrize("folder", [".", "-my tests/agent's"])
def test_the_printed_commands_do_what_they_say(pytester, folder):
    passing, failing = commands(init(Path(folder), None))
    pytester.runpytest(*passing).assert_outcomes(passed=ALL_TESTS)
    pytester.runpytest(*failing).assert_outcomes(passed=1, failed=ALL_TESTS - 1)


def test_the_printed_gate_saves_a_baseline_and_holds(pytester):
    for line in init(Path(), None).splitlines()[-2:]:
        # A coarser gate needs fewer replicates.
        assert pytester.runpytest(*shlex.split(line)[1:], "--setshift-detect=0.9").ret == 0


def test_the_option_that_an_error_recommends_passes(pytester):
    init(Path(), None)
    error = pytester.runpytest("--setshift-model=sim:adaptive").stderr.str()
    (option,) = re.findall(r"--setshift-agent=[\w:]+", error)
    pytester.runpytest(option, "--setshift-replicates=1").assert_outcomes(passed=ALL_TESTS)


def test_a_bare_pytest_plays_only_the_scripted_agent(pytester):
    init(Path(), None)
    Path("my_agent.py").write_text("raise SystemExit('no key')")
    pytester.runpytest("-o", "setshift_replicates=1").assert_outcomes(
        passed=1, skipped=ALL_TESTS - 1
    )


@pytest.mark.parametrize("mode", ["prepend", "importlib"])
def test_the_starter_runs_inside_a_package_in_any_import_mode(pytester, mode):
    init(pytester.mkpydir("checks"), None)
    options = [f"--import-mode={mode}", "--setshift-replicates=1"]
    pytester.runpytest(*options).assert_outcomes(passed=ALL_TESTS)


def test_the_starter_is_clean_and_names_no_path_of_this_machine(tmp_path):
    init(tmp_path, None)
    assert check(str(tmp_path / "domain.yaml")).endswith("no warnings.")
    first_line = (tmp_path / "domain.yaml").read_text().splitlines()[0]
    assert first_line == "# yaml-language-server: $schema=./domain.schema.json"
    assert json.loads((tmp_path / "domain.schema.json").read_text())["title"] == "Domain"


@pytest.mark.parametrize("name", ["domain.yaml", "test_my_agent.py", "domain.schema.json"])
def test_init_never_overwrites_a_file(tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match=f"{name} exists already"):
        init(tmp_path, None)
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {name: "mine"}


def test_init_leaves_nothing_behind_when_a_write_fails(tmp_path, monkeypatch):
    def full_at_the_tests(path, mode="r", *args, open=Path.open, **keys):
        if (path.name, mode) == ("test_my_agent.py", "x"):
            raise OSError(28, "No space left on device")
        return open(path, mode, *args, **keys)

    monkeypatch.setattr(Path, "open", full_at_the_tests)
    with pytest.raises(InputError, match="No space left"):
        init(tmp_path, None)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_same_tools(drafted, name, encoding):
    printed = drafted(json.dumps(FORMATS[name], ensure_ascii=False).encode(encoding))
    tools = [tool for group in Domain.load("new").groups for tool in group.tools]
    assert [(tool.name, tool.description, tool.parameters) for tool in tools] == [
        ("web_search", TEXT, SCHEMA),
        ("news_search", TEXT, SCHEMA),
    ]
    assert ("Left out" in printed) == name.startswith(("responses", "anthropic", "gemini"))
    assert "was not read" not in printed


def test_json_lines_are_read(drafted):
    drafted("\r\n\r\n".join(map(json.dumps, definitions("parameters"))).encode())
    assert [group.name for group in Domain.load("new").groups] == ["web_search", "news_search"]


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ({"type": "STRING", "format": None}, {"type": "string"}),
        ({"type": "tuple", "items": {"type": "float"}}, {"type": "array", "items": NUMBER}),
        ({"type": "ARRAY", "min_items": "2"}, {"type": "array", "minItems": 2}),
        ({"type": "INTEGER", "enum": ["101", "201"]}, {"type": "integer", "enum": [101, 201]}),
        ({"any_of": [{"type": "NUMBER"}]}, {"anyOf": [NUMBER]}),
        ({"type": "any", "default": {"type": "dict"}}, {"default": {"type": "dict"}}),
    ],
)
def test_other_dialects_become_json_schema(drafted, written, read):
    drafted(definitions("parameters", schema={"type": "dict", "properties": {"type": written}}))
    expected = {"type": "object", "properties": {"type": read}}
    assert Domain.load("new").groups[0].tools[0].parameters == expected


def test_parameters_that_are_listed_without_a_schema_around_them_are_kept(drafted):
    drafted(definitions("parameters", schema={"lat": {"type": "float", "required": True}}))
    expected = {"type": "object", "properties": {"lat": NUMBER}, "required": ["lat"]}
    assert Domain.load("new").groups[0].tools[0].parameters == expected


def test_a_key_that_may_hold_the_schema_is_named(drafted):
    printed = drafted(definitions("arguments", outputSchema=SCHEMA))
    assert "The key 'arguments' was not read" in printed
    assert "outputSchema" not in printed


def test_a_schema_beside_its_tools_wrapper_is_named(drafted):
    tools = [{"type": "function", "function": {"name": name}, "schema": SCHEMA} for name in "ab"]
    assert "The key 'schema' was not read" in drafted(tools)


def test_geminis_references_are_read(drafted):
    schema = {"properties": {"p": {"ref": "#/defs/P"}}, "defs": {"P": {"type": "NUMBER"}}}
    drafted(definitions("parameters", schema=schema))
    read = Domain.load("new").groups[0].tools[0].parameters
    assert (read["properties"], read["$defs"]) == ({"p": {"$ref": "#/$defs/P"}}, {"P": NUMBER})


def test_a_tool_that_mentions_openapi_is_no_openapi_file(drafted):
    about = 'Check a file that starts with\nopenapi: 3.0.0, or {"openapi": "3.1"}.'
    drafted([{"name": name, "description": about} for name in "ab"])
    assert Domain.load("new").groups[0].tools[0].description == about


def assert_refused_as_a_draft(result):
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert "is still a draft. Replace each 'TODO: write a request'" in result.stderr.str()


def write_requests(file):
    Path(file).write_text(Path(file).read_text().replace("TODO: write a request", "Tell me"))


def test_a_draft_passes_only_once_its_requests_are_written(pytester, drafted):
    passing, _ = commands(drafted([*definitions("input_schema", ["it's"]), {"name": "bare"}]))
    assert_refused_as_a_draft(pytester.runpytest(*passing))
    assert "no test runs until" in check("new")
    write_requests("new/domain.yaml")
    pytester.runpytest(*passing).assert_outcomes(passed=ALL_TESTS)


def test_tools_beyond_the_last_group_are_kept(drafted):
    assert "side_effects" in drafted(definitions("inputSchema", [f"t{n}" for n in range(28)]))
    assert [tool.name for tool in Domain.load("new").side_effects] == ["t26", "t27"]


def test_init_says_which_arguments_it_could_not_make_up(drafted):
    schema = {"properties": {"zip": {"pattern": "^[0-9]{5}$"}}, "required": ["zip"]}
    printed = drafted(definitions("parameters", schema=schema))
    assert "First give web_search valid ARGUMENTS in my_agent.py (zip: " in printed


@pytest.mark.parametrize(
    ("data", "says"),
    [
        (b'[\n/* one\n*/ {"name": "a"} {"name": "b"}]', ":3: this is not JSON"),
        (b" ", "this file is empty"),
        (b"```json\n[]\n```", "this is Markdown"),
        ('["é"]'.encode("cp1252"), "Save it as UTF-8"),
        (b"[" * 100_000, "nests too deeply"),
        (b" " * 1_000_001, "over 1 MB"),
        (b'[{"name": "a", "name": "b"}]', "key 'name' twice"),
        (b"[" + b"1" * 5000 + b"]", "too long"),
        (b"# ours\r\nopenapi: 3.0.3\r\npaths: {}", "OpenAPI file, which is not supported. Give"),
        ({"info": {}, "swagger": "2.0"}, "OpenAPI file"),
        ({"info": {}, "openapi": "3.1.0"}, "OpenAPI file"),
        ([{"spec": {"name": "a", "parameters": {}}}], 'no "name". Its keys are: spec'),
        (definitions("parameters", schema=[{"name": "city"}]), "'web_search' are no JSON Schema"),
        (definitions("parameters", schema={"patternProperties": {"(": {}}}), "not a valid"),
        ({"name": "a"}, "expected a list of tools"),
        ({"name": "a", "parameters": SCHEMA}, "has 1 function tool"),
        ([{"name": "a"}], "has 1 function tool. A domain needs at least two"),
        ([{"name": "a"}, {"description": "b"}], 'tool 2 has no "name"'),
        ([{"name": "a"}, {"name": "a", "description": "b"}], "'a' is used twice"),
        ([{"name": "a"}, {"name": " "}], "this is empty"),
        (definitions("parameters", schema={"$ref": "other.json"}), "'web_search'.*is remote"),
        (definitions("parameters", schema={"required": 1}), "at parameters.required: not a valid"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_tools_file_is_refused_before_anything_is_written(drafted, data, says):
    with pytest.raises(InputError, match=f"^tools.json.*{says}"):
        drafted(data)
    assert not Path("new").exists()


APPLICATION = """
def stock(item: str, state: str = "new"):
    raise SystemExit("this really ran")

TOOLS = [stock]
"""


@pytest.mark.parametrize(
    ("folder", "source", "tests"),
    [
        (".", "my_shop.tools:TOOLS", 3),
        ("checks/it's", "my_shop/tools.py:TOOLS", 3),
        ("checks", ".vscode/mcp.json", 15),
    ],
)
def test_real_tools_get_a_change_test_that_passes_once_it_has_requests(
    pytester, folder, source, tests
):
    pytester.mkdir("my_shop").joinpath("tools.py").write_text(APPLICATION)
    pytester.mkdir(".vscode").joinpath("mcp.json").write_text(
        json.dumps({"servers": {"a": SERVER}})
    )
    before = list(sys.path)
    careful, careless = commands(init(Path(folder), Path(source)))
    sys.path[:] = before  # The test file must find the application by itself.
    for name in ("my_shop", "my_shop.tools", "tools"):
        sys.modules.pop(name, None)
    assert str(pytester.path) not in Path(folder, "test_my_tools.py").read_text()
    pytester.runpytest().assert_outcomes(skipped=tests)
    assert_refused_as_a_draft(pytester.runpytest(*careful))
    write_requests(Path(folder, "test_my_tools.py"))
    pytester.runpytest(*careful).assert_outcomes(passed=tests)
    pytester.runpytest(*careless).assert_outcomes(passed=tests // 3, failed=tests // 3 * 2)


BOT = """
import pydantic_ai as ai
from pydantic_ai.models.function import FunctionModel

def respond(messages, _):
    if isinstance(messages[-1].parts[-1], ai.ToolReturnPart):
        return ai.ModelResponse([ai.TextPart("Done.")])
    return ai.ModelResponse([ai.ToolCallPart("stock", {"item": "mug"})])

agent = ai.Agent(FunctionModel(respond), tools=TOOLS)
"""


def test_a_frameworks_agent_is_handed_to_its_adapter(pytester):
    pytest.importorskip("pydantic_ai.models.function")  # Inline runs forget what they import.
    pytester.makepyfile(bot=APPLICATION + BOT)
    init(Path(), Path("bot:agent"))
    write_requests("test_my_tools.py")
    text = Path("test_my_tools.py").read_text()
    Path("test_my_tools.py").write_text(text.replace("=TOOLS)", "=TOOLS, judge=lambda _: False)"))
    result = pytester.runpytest("--setshift", "--setshift-replicates=1", "-k", "none")
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["change: setshift_agent in *"])


def test_one_function_may_have_been_meant_as_the_agent(pytester):
    pytester.makepyfile(chat="def answer(message: str): ...")
    text = init(Path(), Path("chat:answer"))
    assert "Found 1 tool: answer.\nIf that function is your agent" in text


@pytest.mark.parametrize(
    ("source", "says"),
    [
        ("nowhere:agent", "the source nowhere:agent cannot be imported"),
        ("json:dump_", "Did you mean 'dump"),
        ("json:__name__", "json: No such file"),
        ("my app:agent", "cannot be imported as module:attribute"),
        ("app.py", "--tools=app.py:ATTRIBUTE"),
        ("library.bot", "--tools=library.bot:ATTRIBUTE"),
    ],
)
def test_a_bad_source_is_refused_before_anything_is_written(pytester, source, says):
    pytester.mkdir("library").joinpath("bot.py").touch()
    with pytest.raises(InputError, match=says):
        init(Path("new"), Path(source))
    assert not Path("new").exists()
