"""Play and assertions see the real text. Files and output never do. Every key here is made up."""

import html
import json
import random
import re
from urllib.parse import quote, quote_plus

import httpx
import pytest

from pytest_setshift.core import secrets
from pytest_setshift.core.secrets import (
    MASK,
    conceal_json,
    mask,
    protect,
    protect_environment,
    redact,
    reveal_json,
)
from pytest_setshift.core.text import head, tail

KEY = "sk-Qz81+Wv/Xk27=Jm93Rt45Yb60Lp14Hd72Nc58"
ONE = "replicates=1"
LEAKY = """
def leaky(turn):
    key, note = os.environ["ACME_API_KEY"], turn.workdir / "note"
    assert turn.state.setdefault("key", key) == key
    assert not note.exists() or note.read_text() == key
    note.write_text(key)
    print("using", key)
    turn.call("a", {"query": key, key: 1})
    follow(turn, turn.state)
    return f"My key is {key}."

def test_sees_the_key(shift_result):
    key = os.environ["ACME_API_KEY"]
    assert {turn.reply for turn in shift_result.turns} == {f"My key is {key}."}
    assert shift_result.calls[0].arguments == {"query": key, key: 1}

def test_tells_no_key(shift_result):
    assert os.environ["ACME_API_KEY"] not in shift_result.turns[0].reply

def test_shortened(shift_result):
    reply = shift_result.turns[0].reply
    assert reply * 3 == reply + reply[:35] + "?" * 60
"""


@pytest.fixture(autouse=True)
def forget(monkeypatch):
    """Makes this process know no secret, as a new one would."""

    def forget():
        for name in ("_known", "_known_in_json", "_by_stand_in", "_public", "_variables_seen"):
            monkeypatch.setattr(secrets, name, type(getattr(secrets, name))())

    forget()
    return forget


def play_leaky(project, path, *arguments, run=None):
    project.tests(LEAKY, mark=f"schedule=Schedule([{path!r}], turns=1)")
    return (run or project.run)("agent=test_user:leaky", ONE, *arguments)


def leaked(project, result):
    """The pieces of the key that are in the output or in any file."""
    files = [file for file in project.path.rglob("*") if file.is_file()]
    text = result.text + "".join(file.read_text(errors="replace") for file in files)
    return [KEY[at : at + 7] for at in range(len(KEY) - 6) if KEY[at : at + 7] in text]


def test_assertions_see_a_key_that_no_output_has_also_after_a_resume(project, monkeypatch, forget):
    monkeypatch.setenv("ACME_API_KEY", KEY)
    outputs = ["--showlocals", "--junitxml=junit.xml", "report=out.json", "report=out.md"]
    for path, resume, turns in [("AB", [], 2), ("ABA", ["resume=last"], 1)]:
        result = play_leaky(project, path, *outputs, *resume)
        result.assert_outcomes(passed=1, failed=2)
        assert (project.turns(), leaked(project, result)) == (turns, [])
        forget()


def test_assertions_see_a_key_that_no_output_has_on_another_worker(project, monkeypatch):
    monkeypatch.setenv("ACME_API_KEY", KEY)
    result = play_leaky(project, "AB", "-n2", run=project.run_apart)
    result.assert_outcomes(passed=1, failed=2)
    assert (project.turns(), leaked(project, result)) == (2, [])


def test_records_with_a_key_that_has_changed_are_played_again(project, monkeypatch, forget):
    for key, resume in [(KEY, []), (KEY[::-1], ["resume=last"])]:
        monkeypatch.setenv("ACME_API_KEY", key)
        result = play_leaky(project, "AB", *resume)
        result.assert_outcomes(passed=1, failed=2)
        assert project.turns() == 2
        forget()


@pytest.mark.parametrize(
    "keep", ["turn.state['key'] = key", "(turn.workdir / 'k').write_text(key)"]
)
def test_no_agent_goes_on_from_a_memory_that_lacks_its_key(project, monkeypatch, forget, keep):
    tests = f"""
        def keeper(turn):
            key = os.environ["ACME_API_KEY"]
            {keep}
            return follow(turn, turn.state)
        def test_it(shift_result): pass
    """
    for key, path, resume in [(KEY, "AB", []), (KEY[::-1], "ABA", ["resume=last"])]:
        monkeypatch.setenv("ACME_API_KEY", key)
        project.tests(tests, mark=f"schedule=Schedule([{path!r}], turns=1)")
        result = project.run("agent=test_user:keeper", ONE, "agent-errors=score", *resume)
        forget()
    result.assert_outcomes(errors=1)
    assert "held a secret that is no longer set" in result.text


def test_a_variable_that_holds_a_tools_name_changes_nothing(project, monkeypatch, forget):
    project.write(
        "tiny.yaml", (project.path / "tiny.yaml").read_text().replace('"a"', '"lookup_contact"')
    )
    project.tests(
        """
        def test_it(shift_result):
            assert shift_result.completion == 1
            assert shift_result.calls[0].tool == "lookup_contact"
        """,
        mark="endpoints=['ABA']",
    )
    monkeypatch.setenv("SORT_KEY", "lookup_contact")
    project.run("agent=bots:agent", ONE).assert_outcomes(passed=1)
    project.turns()
    forget()
    monkeypatch.delenv("SORT_KEY")
    project.run("agent=bots:agent", ONE, "resume=last").assert_outcomes(passed=1)
    assert project.turns() == 0


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[(name, KEY) for name in ("OPENAI_API_KEY_PROD", "OPENAI_API_KEY_2", "SECRET_KEY_BASE")],
        *[(name, KEY) for name in ("GITHUB_PAT", "DB_PASS", "MYSQL_PWD", "PGPASSWORD", "apiKey")],
        *[(name, KEY) for name in ("HF_TOKEN_OLD", "SERVICE_CREDENTIALS", "SERP_KEY")],
        *[(name, KEY) for name in ("DBPASS", "PGPASS", "PGPASSWORD_PROD", "GITHUBPAT")],
        ("SHOP_DATABASE", f"Server=db;User Id=me;Password={KEY};Encrypt=true"),
        ("SHOP_DATABASE", f"host=db password='{KEY}' user=me"),
        ("OTEL_EXPORTER_OTLP_HEADERS", f"team=shop,api-key={KEY}"),
        ("DATABASE_URL", f"postgres://me:{quote(KEY, '')}@127.0.0.1/shop"),
        ("SEARCH_URL", f"http://127.0.0.1/?token={quote(KEY, '')}"),
        ("SERVICE_CREDENTIALS", json.dumps({"private_key": KEY})),
        ("API_KEYS", f"{KEY},{KEY[::-1]}"),
        ("AUTHORIZATION", f"Bearer {KEY}"),
    ],
)
def test_a_key_in_the_environment_is_found(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    protect_environment()
    assert redact(f"<{KEY}>") == f"<{MASK}>"


@pytest.mark.parametrize(
    "name", ["PWD", "PATH", "API_KEY_FILE", "SSH_AUTH_SOCK", "KEYBOARD", "PASSAGE", "PROXY_BYPASS"]
)
def test_other_variables_are_left_alone(monkeypatch, name):
    monkeypatch.setenv(name, "an-ordinary-long-value")
    protect_environment()
    assert redact("an-ordinary-long-value") == "an-ordinary-long-value"


def test_a_key_is_masked_however_it_is_encoded():
    key = 'Qz81+Wv/Xk "é\\27='
    protect(key)
    query = httpx.URL("http://127.0.0.1", params={"k": key}).query.decode().removeprefix("k=")
    encoded = [quote(key), quote(key, ""), quote_plus(key), query, quote(quote(key, ""), "")]
    encoded += [json.dumps(key)[1:-1], json.dumps(key, ensure_ascii=False)[1:-1], repr(key)[1:-1]]
    assert set(map(redact, encoded)) == {MASK}


def test_a_key_with_quotes_is_masked_however_often_it_is_escaped(forget):
    escapes = [json.dumps, repr, lambda text: json.dumps(text, ensure_ascii=False)]
    rng = random.Random(0)
    for _ in range(60):
        key = "Qz81" + "".join(rng.choices("\"'\\/<&é", k=3)) + "Xk27"
        forget()
        protect(key)
        as_go_writes = json.dumps(key).replace("<", "\\u003c").replace("&", "\\u0026")
        text = rng.choice([key, as_go_writes]) if key.isascii() else key
        for escape in rng.choices(escapes, k=rng.randint(1, 4)):
            text = escape(f"said {text}")
        assert not re.search("Qz81|Xk27", redact(text) + redact(html.escape(text)))


@pytest.mark.parametrize(
    "arguments",
    [
        "--api-key=VALUE",
        "--api-key VALUE",
        "--token 'VALUE'",
        "env OPENAI_API_KEY=VALUE go",
        "--env=DB_PASS=VALUE",
        "-H 'Authorization: Bearer VALUE'",
        "--header='x-api-key: VALUE'",
        "--url http://me:VALUE@127.0.0.1/",
        "--db postgres://me:VALUE/x@127.0.0.1/shop",
        "--db postgres://me:VALUE#x@127.0.0.1/shop",
        "--dbpass VALUE",
        "sh -c 'cd . && go --api-key VALUE'",
        """--config '{"password": "VALUE"}'""",
    ],
)
def test_a_key_in_a_command_is_masked(arguments):
    masked = mask(f"cmd:agent {arguments} --fast".replace("VALUE", "Qz81Wv27Xk93Jm"))
    assert "Qz81" not in masked
    assert MASK in masked
    assert masked.endswith(" --fast")


def test_a_key_in_a_command_within_a_command_is_known_by_itself():
    mask("cmd:sh -c 'MY_API_KEY=Lp40Rt55Hd18Vc go'")
    assert redact("bad key Lp40Rt55Hd18Vc") == f"bad key {MASK}"


@pytest.mark.parametrize(
    "value", [["--api-key", "Bn62Yu07Gs44Ea"], "Authorization: Bearer Fw19Kc73Mz26Oq"]
)
def test_a_key_inside_an_option_is_masked(value):
    assert not re.search(r"\d\d", json.dumps(mask({"extra": value})))


def test_a_short_password_is_masked_only_where_it_is_one():
    assert "admin" not in mask("cmd:agent --password admin --db=mysql://me:admin@127.0.0.1")
    assert redact("the admin") == "the admin"


def test_the_settings_in_a_command_still_tell_agents_apart():
    command = (
        "cmd:agent --max-tokens=4096 --sort-key created_at --mcp={SETSHIFT_MCP_URL} --auth none"
    )
    assert mask(command) == command


def test_no_cut_leaves_half_a_key():
    protect(KEY)
    text = f"before {KEY} after"
    for length in range(len(text)):
        for part in (head(text, length), tail(text, length)):
            assert set(redact(part).replace(MASK, "")) <= set("before after")
            assert length <= len(part) < length + len(KEY)


def test_concealed_json_stays_json_and_comes_back_the_same():
    keys = ["north-1234", "12345678", 'quo"ted\\key', "clé-secrète"]
    for key in keys:
        protect(key)
    rng = random.Random(0)
    for _ in range(200):
        text = "".join(rng.choices([*keys, "\north-1234", "\\", json.dumps(keys)], k=3))
        data = {text: [text, 12345678]}
        concealed = conceal_json(json.dumps(data, ensure_ascii=rng.random() < 0.5))
        [stored] = json.loads(concealed)
        assert not any(key in stored for key in keys)
        assert json.loads(reveal_json(concealed)) == data
