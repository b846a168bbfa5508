"""`setshift check`, and the schema for editors."""

import json
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from select import select

import pytest
import yaml
from jsonschema import Draft202012Validator

from pytest_setshift.cli import editor_schema
from pytest_setshift.cli.check import check
from pytest_setshift.cli.init import init
from pytest_setshift.core.errors import InputError
from pytest_setshift.domain.file import built_in_domains

FILE = """\
name: search
requests:
  templates: ["Find news about {topic}."]
  values: {topic: [northern lights]}
parameters: {type: object, properties: {query: {type: string}}}
success: {results: ["On {query}"]}
groups:
  - name: north
    tools:
      - name: north_search
        description: Search the web.
  - name: south
    tools:
      - name: south_search
        description: Search the news.
"""
HTTP = "        http: GET https://south.example/search\n"


@pytest.fixture
def checked(tmp_path):
    def checked(text):
        (tmp_path / "d.yaml").write_text(text, encoding="utf-8")
        return check(str(tmp_path / "d.yaml"))

    return checked


def test_check_shows_what_the_agent_will_see(checked):
    shown = checked(FILE + HTTP + "failure: {status: 429}\n")
    for part in (
        "A = north: north_search",
        "B = south: south_search",
        "You are an assistant.",
        "south_search: Search the news.",
        'returns {"ok": true, "results": ["On {query}"]}',
        "Find news about northern lights.",
        "GET https://south.example/search is south_search, which fails with 429",
        "add its host to `passthrough`",
    ):
        assert part in shown
    assert shown.endswith("search is valid, with no warnings.")


@pytest.mark.parametrize("name", ["scheduling", "devops", "multicloud"])
def test_the_built_in_domains_are_unbiased(name):
    assert check(name).endswith("with no warnings.")


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        (FILE.replace("Find news", "Ask North for news"), "says 'North', which points"),
        (FILE.replace("northern lights", "the south"), "to the group south"),
        (FILE.replace("north_s", "web_s").replace("Find", "Web search"), "says 'Web search'"),
        (FILE.replace("the news.", "the news, " + "really " * 9), "descriptions are unequal"),
        (FILE.replace("Search the news.", "''"), "only the name to go by for south_search"),
        (FILE + f"    skill: {'Use it well. ' * 30}\n", "skills are unequal"),
        (FILE + "      - {name: s2, description: Search too.}\n", "(north 1, south 2)"),
        (FILE.replace("south_search", "south.search"), "refuse the tool name 'south.search'"),
        (FILE.replace("south_search", "s" * 65), "refuse the tool name"),
        (FILE + "failure: {status: 500}\n", "no tool uses the domain's `failure`"),
        (FILE + HTTP + "        failure: {}\nfailure: {status: 500}\n", "the domain's `failure`"),
        (FILE + "        failure: {timeout: true}\n", "`failure` of south_search is never used"),
        (FILE + "side_effects: [{name: buy, failure: {}}]\n", "only grouped tools fail"),
        (FILE + "passthrough: [model.example]\n", "`passthrough` has no effect"),
        (FILE + HTTP + "passthrough: [South.example]\n", "a tool's host and in `passthrough`"),
    ],
    ids=lambda value: "" if "\n" in value else value,
)
def test_check_warns_once_of_each_weakness_in_a_domain(checked, text, warning):
    shown = checked(text)
    assert warning in shown.partition("\nWarnings\n")[2]
    assert shown.endswith("with 1 warning.")


def test_a_domains_text_cannot_steer_the_terminal(checked):
    assert "\x1b" not in checked(FILE + 'instructions: "\\e[2J"\n')


@pytest.mark.parametrize("keyword", ["$ref", "$dynamicRef"])
def test_a_remote_reference_is_refused_and_not_fetched(checked, keyword):
    with HTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler) as server:
        remote = f"{keyword}: 'http://127.0.0.1:{server.server_port}/query.json'"
        with pytest.raises(InputError, match=r"d\.yaml:5: .*is remote.*`\$defs`"):
            checked(FILE.replace("type: string", remote))
        assert select([server], [], [], 0)[0] == []


def test_the_shipped_schema_is_that_of_the_model():
    shipped = json.loads(editor_schema.SHIPPED.read_bytes())
    fix = "run: python -m pytest_setshift.cli.editor_schema"
    assert shipped == json.loads(editor_schema.generate()), fix
    Draft202012Validator.check_schema(shipped)


def test_an_editor_accepts_good_files_and_marks_a_misspelt_key(tmp_path):
    validator = Draft202012Validator(json.loads(editor_schema.SHIPPED.read_bytes()))
    init(tmp_path, None)
    example = Path(__file__).parents[2] / "example_suites/support_agent/domain.yaml"
    files = [*built_in_domains().values(), tmp_path / "domain.yaml", example]
    typed = FILE.replace("northern lights", "30, 1.5, true") + HTTP
    typed += "failure: {status: 429, headers: {Retry-After: 30}, body: slow}\nformat: 1\n"
    for text in [*(file.read_text(encoding="utf-8") for file in files), typed]:
        validator.validate(yaml.safe_load(text))
    assert not validator.is_valid(yaml.safe_load(FILE.replace("description", "descripton")))
