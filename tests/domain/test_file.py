"""Domain files as people type and save them, good and bad."""

import json
import re

import pytest

from pytest_setshift.core.errors import InputError
from pytest_setshift.domain.file import built_in_domains, read_domain
from pytest_setshift.domain.model import Domain
from pytest_setshift.domain.skills import make_skill

FILE = """\
name: search
requests:
  templates:
    - Find news about {topic}.
  values:
    topic: [solar power, rail strikes]
parameters:
  type: object
  properties:
    query: {type: string}
success: {results: ["A story about {query}"]}
groups:
  - name: north
    tools:
      - name: north_search
        description: Search the web.
  - name: south
    tools:
      - name: south_search
"""
SKILL = "---\nname: northern\ndescription: Café search.\n---\n\nCall north_search.\n"
WITH_SKILL = FILE.replace("name: north\n", "name: north\n    skill: north/SKILL.md\n")
LAST = "      - name: south_search\n"


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load(text, skill=None):
        for name, content in {"d.yaml": text, "north/SKILL.md": skill}.items():
            if content is not None:
                (tmp_path / name).parent.mkdir(exist_ok=True)
                data = content if isinstance(content, bytes) else content.encode()
                (tmp_path / name).write_bytes(data)
        return Domain.load("d.yaml")

    return load


@pytest.fixture
def refusal(load):
    def refusal(*files):
        with pytest.raises(InputError) as caught:
            load(*files)
        return str(caught.value)

    return refusal


@pytest.mark.parametrize(
    "saved",
    [
        FILE.encode("utf-8-sig"),
        FILE.encode("utf-16"),
        FILE.replace("\n", "\r\n"),
        FILE.replace("\n", "  \n\n"),
        FILE.rstrip(),
        f"---\n# a comment\n{FILE}...\n",
        FILE.replace("groups", "Groups").replace("name:", "NAME:"),
        FILE + "support:\nformat: 1\n",
    ],
    ids=["bom", "utf-16", "crlf", "blanks", "no newline", "markers", "case", "empty key"],
)
def test_a_file_loads_the_same_however_it_was_saved(load, saved):
    assert load(saved) == load(FILE)


def test_unquoted_values_stay_as_typed(load):
    typed = ["no", "on", "12:30", "2026-03-01", "0123", "1.10", "1e3", "null", "True", "東京"]
    domain = load(FILE.replace("solar power, rail strikes", ", ".join(typed)))
    assert domain.requests.values == {"topic": typed}


def test_payloads_have_the_types_of_json_and_no_others(load):
    typed = "[no, 12:30, 2026-03-01, 0123, 1e-3, 7, true, null, '7', !!float x]"
    domain = load(FILE.replace('["A story about {query}"]', typed))
    assert domain.success == {
        "results": ["no", "12:30", "2026-03-01", "0123", 0.001, 7, True, None, "7", "x"]
    }


def test_json_with_escaped_emoji_loads_as_a_domain_file(load):
    domain = load(FILE.replace("the web", "the 🌍"))
    assert load(json.dumps(domain.model_dump(exclude_defaults=True))) == domain


def test_aliases_and_merges_share_keys(load):
    text = FILE.replace("- name: north_search", "- &tool\n        name: north_search")
    domain = load(text + "        <<: *tool\n")
    assert [(t.name, t.description) for t in domain.groups[1].tools] == [
        ("south_search", "Search the web.")
    ]


@pytest.mark.parametrize(
    ("old", "new", "line", "says"),
    [
        ("description:", "descripton:", 16, "Did you mean 'description'?"),
        ("groups:", "group:", 12, "Did you mean 'groups'?"),
        ("  values:", "  value:", 5, "Did you mean 'values'?"),
        ("name: search\n", "", 1, "'name' is missing. Add it."),
        ("name: search\n", "name: a\nname: b\n", 2, "'name' is on line 1 too. Keep one."),
        ("name: search\n", "Name: a\nNAME: b\n", 2, "Did you mean 'name'?"),
        ("name: search\n", "name: a\nformat: 3\n", 2, "upgrade pytest-setshift"),
        ("south_search", "north_search", 19, "'north_search' is used twice. Change one."),
        ("name: south\n", "name: north\n", 17, "'north' is used twice"),
        ("{topic}", "{topik}", 4, "Did you mean 'topic'?"),
        ("{topic}", "{विषय}", 4, "unknown placeholder"),
        ("{query}", "{qeury}", 11, "Did you mean 'query'?"),
        ("about {topic}.", "about: {topic}", 4, "Put quotes around"),
        ("about {topic}.", "about: {topic}.", 4, "quotes around"),
        ('["A story about {query}"]', "{query}", 11, "Put quotes around text that holds braces"),
        (LAST, "      - {name: s, description: Search, fast}\n", 19, "braces or commas"),
        ("{results:", "{ok: false, results:", 11, "Remove this key."),
        ('{results: ["A story about {query}"]}', "12", 11, "a mapping or a list"),
        ("[solar power, rail strikes]", "solar", 6, "must be a list"),
        ("[solar power, rail strikes]", "[]", 6, "at least 1"),
        ("name: search\n", "name: a\nwrites: [nort_search]\n", 2, "Did you mean 'north_search'?"),
        ("Find news about {topic}.", "{text: Find., needs: x}", 4, "unknown tool 'x'"),
        ("groups:", "support:", 1, "Add it, or 'tools'."),
        ("type: string", "type: text", 10, "not a valid JSON Schema"),
        ("type: string", "type: null", 10, 'as "null"'),
        ("type: string", "pattern: '('", 10, "not a valid JSON Schema"),
        ("type: object", "type: array", 8, "Write `type: object`"),
        ("type: string", "$ref: '#/$defs/gone'", 10, "points at nothing"),
        ("type: string", "$ref: '#/type'", 10, "not a valid schema"),
        ("type: string", "$ref: '#/properties/query'", 10, "by itself"),
        ("type: string", "$ref: other.json", 10, "nothing is fetched"),
        ("name: search", "name:\xa0search", 2, "Line 1 has a no-break space"),
        ("name: search", "```yaml\nname: search", 1, "Line 1 has a Markdown fence"),
        ("    topic:", "\ttopic:", 6, "Indent with spaces"),
        ("Search the web.", '"C:\\Users"', 16, "not valid YAML"),
        ("Search the web.", '"\\UFFFFFFFF"', 16, "single quotes"),
        ("Search the web.", "!!python/name:os.getcwd", 16, "not supported"),
        (LAST, LAST + "        http: https://s.example/\n", 20, "like `GET https://"),
        (LAST, LAST + "        http: GET /search\n", 20, "like `GET https://"),
        (LAST, LAST + "        http: GET https://s.example?q={query}\n", 20, "in the path"),
        (LAST, LAST + "failure: {status: down}\n", 20, "such as 503"),
        (LAST, LAST + "passthrough: [https://api.example]\n", 20, "without a scheme"),
        (LAST, LAST + "passthrough: ['*.example']\n", 20, "wildcard"),
        (LAST, LAST + "    skill: gone.md\n", 20, "gone.md: No such file"),
        (LAST, LAST + "    skill: skills/south\n", 20, "SKILL.md: No such file"),
    ],
)
def test_an_error_names_the_file_the_line_and_the_fix(refusal, old, new, line, says):
    assert old in FILE
    first = refusal(FILE.replace(old, new)).splitlines()[0]
    assert first.startswith(f"d.yaml:{line}: ")
    assert says in first


def test_two_tools_cannot_answer_one_address(refusal):
    text = FILE.replace("description: Search the web.", "http: GET https://a.example/{x}")
    message = refusal(text + "        http: get https://A.example:443/{y}/\n")
    assert message == "d.yaml:20: http: the address is used twice. Change one."


@pytest.mark.parametrize("text", ["", "# nothing\n", "- a\n", "words"])
def test_a_file_that_is_no_mapping_is_told_what_a_domain_is(refusal, text):
    assert refusal(text).startswith("d.yaml:1: a domain is a mapping with")


def test_another_encoding_is_named_with_its_line(refusal):
    message = refusal(FILE.replace("solar power", "café").encode("cp1252"))
    assert re.fullmatch(r"d\.yaml:6: .*Save the file as UTF-8\.", message)


def test_a_message_holds_no_control_characters(refusal):
    assert "\x1b" not in refusal(FILE + '"\\e[2J": 1\n')


def _doubling(first, then):
    return f"a0: &a0 {first}\n" + "".join(
        f"a{n}: &a{n} {then.replace('X', f'*a{n - 1}')}\n" for n in range(1, 35)
    )


@pytest.mark.parametrize(
    ("text", "says"),
    [
        (FILE + "#" * 1_000_000, "over 1 MB"),
        (_doubling("[x]", "[X, X, X]"), "100,000 values"),
        (_doubling("{k: v}", "{<<: [X, X, X]}"), "100,000 values"),
        (f"a: &a {'x' * 50_000}\nb: [{'*a, ' * 50}]", "2,000,000 characters"),
        ("a: &a [*a]", "40 levels"),
        ("a: " + "[" * 100_000, "deeper than 40 levels"),
    ],
    ids=["size", "aliases", "merges", "long text", "cycle", "nesting"],
)
def test_a_file_past_a_limit_is_refused(refusal, text, says):
    message = refusal(text)
    assert re.match(r"d\.yaml:\d+: ", message)
    assert says in message


@pytest.mark.parametrize("name", built_in_domains())
def test_a_built_in_domain_keeps_the_rules_that_loading_it_skips(name):
    assert Domain.load(name) == read_domain(built_in_domains()[name], Domain)


def test_an_unknown_name_is_answered_with_the_built_in_domains():
    with pytest.raises(InputError, match="Did you mean 'scheduling'"):
        Domain.load("sheduling")


@pytest.mark.parametrize(
    "saved",
    [SKILL, SKILL.encode("utf-8-sig"), SKILL.replace("\n", "\r\n"), "\n" + SKILL.title()],
    ids=["clean", "bom", "crlf", "case"],
)
def test_a_skill_loads_the_same_however_it_was_saved(load, saved):
    assert make_skill(load(WITH_SKILL, saved).groups[0]).text.lower() == SKILL.lower()


def test_line_endings_of_a_skill_do_not_change_the_domain(load):
    """Or a baseline from one system would not fit a checkout on another."""
    on_windows = load(WITH_SKILL, SKILL.replace("\n", "\r\n").encode("utf-8-sig"))
    assert on_windows._digest == load(WITH_SKILL, SKILL)._digest


def test_a_skill_may_be_named_by_its_folder(load):
    assert load(WITH_SKILL.replace("/SKILL.md", ""), SKILL) == load(WITH_SKILL, SKILL)


@pytest.mark.parametrize(
    ("skill", "says"),
    [
        (SKILL.replace("Café", "Use: café"), "on line 3 of the skill, this is not valid YAML"),
        (SKILL.replace("---\n\n", ""), "never ends"),
        (SKILL.replace("Café search.", "[a]"), "as text"),
        (SKILL.replace("northern", "south"), "skill name 'south' is used twice"),
        (SKILL.encode("cp1252"), "Save it as UTF-8"),
        ("\n", "this is empty"),
    ],
)
def test_a_bad_skill_is_refused(refusal, skill, says):
    message = refusal(WITH_SKILL, skill)
    assert re.match(r"d\.yaml:\d+: skill: ", message)
    assert says in message


def test_a_domain_is_built_in_python_from_the_same_keys(load):
    keys = load(FILE).model_dump(exclude_defaults=True)
    assert Domain(**keys) == load(FILE)
    with pytest.raises(InputError, match=r"^sucess: .*Did you mean 'success'"):
        Domain(**keys, sucess={})
    with pytest.raises(InputError, match=r"^success: .*JSON data"):
        Domain(**keys | {"success": {"n": float("nan")}})
    keys["groups"][0]["skill"] = "north/SKILL.md"
    with pytest.raises(InputError, match=r"^groups\.0\.skill: .*read_text"):
        Domain(**keys)


def test_a_changed_copy_shares_no_results_with_its_original(load):
    domain = load(FILE)
    assert domain._digest != domain.model_copy(update={"instructions": "Be brief."})._digest


def test_formats_and_unused_keys_leave_the_digest_alone(load):
    versions = [FILE, f"format: 1\n{FILE}", f"format: 2\ntools: []\nwrites: []\n{FILE}"]
    assert len({load(text)._digest for text in versions}) == 1


def test_a_request_must_name_its_tool_where_no_group_would_do():
    keys = {"name": "a", "requests": {"templates": ["Go."]}}
    assert Domain(**keys, tools=[{"name": "only", "success": "Gone."}]).groups == []
    with pytest.raises(InputError, match="which tool does this request lead to"):
        Domain(**keys, tools=[{"name": "one"}, {"name": "other"}])
