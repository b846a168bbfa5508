"""`setshift scenarios`: files as they are saved, and what it keeps, masks, prints and writes."""

import json
import random
from pathlib import Path

import pytest

from pytest_setshift import Scenario
from pytest_setshift.cli import main
from pytest_setshift.domain.scenarios import ScenarioFile, dump_scenario_file, parse_scenario_file
from pytest_setshift.logs import files


def record(text, *calls, **more):
    """A conversation of one turn. Each call is a tool's name, its arguments and its answer."""
    messages = [{"role": "user", "content": text}]
    for name, arguments, answer in calls:
        function = {"name": name, "arguments": json.dumps(arguments)}
        messages.append({"role": "assistant", "tool_calls": [{"id": "c", "function": function}]})
        messages.append({"role": "tool", "tool_call_id": "c", "content": answer})
    return {"messages": [*messages, {"role": "assistant", "content": "So."}], **more}


RECORDS = [record("Café 🌍\u2028?", ("get", {}, "Yes.")), record("Two.")]
LINES = "".join(json.dumps(each, ensure_ascii=False) + "\n" for each in RECORDS)
SCENARIOS = [(["Café 🌍\u2028?"], [("get", {}, "Yes.")]), (["Two."], [])]


@pytest.mark.parametrize(
    "saved",
    [
        LINES.encode("utf-8-sig"),
        LINES.encode("utf-16"),
        LINES.replace("\n", "\r\n"),
        "\n" + LINES.replace("\n", "  \n\n"),
        LINES.rstrip().replace("\n", "\r"),
        LINES.replace("\n", "\n\ufeff", 1),
        json.dumps(RECORDS, indent=2).replace("\n", "\r\n").encode("utf-8-sig"),
        "\n".join(json.dumps(each, indent=2) for each in RECORDS),
    ],
    ids=["bom", "utf-16", "crlf", "blanks", "cr", "joined", "a list", "one after another"],
)
@pytest.mark.parametrize("name", ["log.jsonl", "log.json"])
def test_a_log_reads_the_same_however_it_was_saved(convert, saved, name):
    outcome = convert(saved, name=name)
    assert outcome.scenarios == SCENARIOS
    assert "Skipped" not in outcome.printed


@pytest.mark.parametrize(
    ("line", "says"),
    [
        (b'{"messages": [{"role": "us', "it is not JSON"),
        ('"café"'.encode("cp1252"), "it is not UTF-8"),
        (b"[" * 100_000, "it nests too deeply"),
        (b'{"a": ' * 70 + b"1" + b"}" * 70, "it nests deeper than 64 levels"),
        (b"1" * 5000, "a number in it is too long"),
    ],
    ids=["cut", "encoding", "nesting", "levels", "number"],
)
def test_a_damaged_line_is_named_counted_and_skipped(convert, line, says):
    outcome = convert(line + b"\n" + LINES.encode() + line)
    assert outcome.scenarios == SCENARIOS
    assert f"Skipped 2 damaged lines.\n  2: {says}" in outcome.printed
    assert "See log.jsonl:1, log.jsonl:4." in outcome.printed


def test_a_conversation_that_may_have_lost_a_line_is_left_out(convert):
    lines = [json.dumps(message) for message in record("Hi.")["messages"]]
    assert "may have been one of the messages" in convert('\n{"ro\n'.join(lines)).refusal


@pytest.mark.parametrize(
    ("content", "says"),
    [
        ("\n", "log.json: this file is empty"),
        ('[\n{"a": 1}\n{"a": 2}]', "log.json:3: this is not JSON"),
        (b"\x1f\x8b\x08\x08\xff", "not UTF-8. Unpack it"),
        ("[" * 1000 + "\n" + "[" * 900, "nests too deeply"),
        ("[" + "1," * 1000 + "1]", "log.json:1: this line is over"),
        ("[\n" + "1,\n" * 1000 + "1]", "this JSON is over"),
        ("1\n" * 2600, "the file is over 2 GB"),
    ],
    ids=["empty", "syntax", "packed", "nesting", "line", "json", "file"],
)
def test_a_log_that_cannot_be_read_at_all_is_refused(convert, monkeypatch, content, says):
    monkeypatch.setattr(files, "MAX_VALUE_CHARACTERS", 2000)
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 5000)
    assert says in convert(content, name="log.json").refusal


def test_the_scenarios_that_cover_the_most_tools_are_kept(convert):
    uses = {"A.": "a", "B.": "abc", "C.": "ab", "D.": "d", "E.": "", "F.": "e"}
    log = [record(text, *((name, {}, "Ok.") for name in names)) for text, names in uses.items()]
    outcome = convert([*log, record("A.", ("z", {}, "Ok."))], "--limit=2")
    assert [messages for messages, _ in outcome.scenarios] == [["B."], ["D."]]
    assert "Read 7 conversations: kept 2, and left out 5.\n  4: past the limit" in outcome.printed
    assert "1: the user's messages are those of another. See log.jsonl:7." in outcome.printed
    assert "Only the conversations past the limit call e." in outcome.printed


def test_twenty_scenarios_are_kept_by_default_and_the_user_is_warned(convert):
    outcome = convert([record(f"Number {number}.") for number in range(25)])
    assert len(outcome.scenarios) == 20
    assert "Review the writes" in outcome.printed
    assert "personal data the logs did, and playing sends that to the model" in outcome.printed


def test_answers_that_look_like_errors_are_pointed_out_until_a_pattern_marks_them(convert):
    log = [record("Pay.", ("pay", {"sum": 9}, "Error: too much."), ("pay", {"sum": 5}, "Paid."))]
    outcome = convert(log)
    assert 'Found 1 answer beginning with "Error"' in outcome.printed
    assert outcome.scenarios[0][1][0] == ("pay", {"sum": 9}, "Error: too much.")
    outcome = convert(log, "--error=(?i)^error")
    assert "beginning with" not in outcome.printed
    assert [call[2] for call in outcome.scenarios[0][1]] == [
        ("failed", "Error: too much."),
        "Paid.",
    ]


@pytest.mark.parametrize(
    ("options", "says"),
    [
        (["--limit=0"], "--limit must be 1 or more"),
        (["--error=("], "no regular expression"),
        (["-o", "gone/s.yaml"], "a folder that exists"),
        (["-o", "log.jsonl", "--force"], "is one of the logs"),
        (["gone.jsonl"], "gone.jsonl: No such file"),
    ],
)
def test_a_bad_option_is_refused_and_the_log_stays(convert, options, says):
    assert says in convert(LINES, *options).refusal
    assert Path("log.jsonl").read_text(encoding="utf-8") == LINES


def test_a_file_is_written_over_only_when_asked(convert):
    convert(LINES)
    Path("scenarios.yaml").write_text("mine")
    assert main(["scenarios", "log.jsonl"]) == 2
    assert Path("scenarios.yaml").read_text() == "mine"
    assert main(["scenarios", "log.jsonl", "--force"]) == 0
    assert "Two." in Path("scenarios.yaml").read_text(encoding="utf-8")


def test_text_from_a_log_cannot_steer_the_terminal(convert):
    outcome = convert([record("Hi.", ("get", {}, "Error \x1b[2J")), {"\x1b[2J": 1}])
    assert outcome.printed.count("\\x1b[2J") == 2
    assert "\x1b" not in outcome.printed


def test_a_conversation_whose_lines_are_in_two_files_is_left_out_and_a_copy_is_not(convert):
    def lines(session, text):
        return [message | {"session_id": session} for message in record(text)["messages"]]

    monday = [*lines("a", "Refund it."), *lines("b", "Hello.")]
    Path("monday.jsonl").write_text("".join(json.dumps(line) + "\n" for line in monday))
    outcome = convert([*lines("a", "Yes."), *lines("b", "Hello.")], "monday.jsonl")
    assert outcome.scenarios == [(["Hello."], [])]
    assert "1: several files have messages under one id" in outcome.printed


SECRET = "q7Wz" * 6


@pytest.mark.parametrize(
    "logged",
    [
        record(f"Use {SECRET}.", headers={"Authorization": f"Bearer {SECRET}"}),
        record(f"Use {SECRET}.", ("log_in", {"password": SECRET}, "Ok.")),
        record(
            "Hi.", ("log_in", {}, json.dumps({"access_token": SECRET})), ("get", {"t": SECRET}, "")
        ),
        record("Hi.", ("get", {}, f"Error: postgres://shop:{SECRET}@db/shop is down")),
        record("Hi.", ("get", {"url": f"https://shop.example/?api_key={SECRET}"}, "Ok.")),
        record("Hi.", ("get", {}, json.dumps({"password": f'a"b{SECRET}'}))),
        record(f"My key is sk-proj-{SECRET}, thanks."),
        record(f"Send Bearer {SECRET} along."),
        record(f"My password is {SECRET}."),
        record("Hi.", system=f"The API key: {SECRET}"),
    ],
    ids=[
        "header",
        "argument",
        "answer",
        "url",
        "query",
        "quote",
        "form",
        "bearer",
        "told",
        "prompt",
    ],
)
def test_a_secret_that_only_the_log_holds_is_masked_everywhere(convert, logged):
    outcome = convert([logged])
    written = Path("scenarios.yaml").read_text(encoding="utf-8")
    assert "[redacted-1]" in written
    assert SECRET[:8] not in written + outcome.printed


@pytest.mark.parametrize(
    "answer",
    [
        "{'user': 'bob', 'access_token': 'opensesame'}",
        "Login(user='bob', password='opensesame')",
        'client_secret: "opensesame"',
        "HOME=/home/bob\r\nexport DB_PASSWORD=opensesame\r\nTZ=UTC",
        "db:\n  password: opensesame\n",
        '[{"name": "Authorization", "value": "Basic opensesame42=="}]',
        '[{"Name": "DB_PASSWORD", "Value": "opensesame"}]',
        '{"credentials": {"value": "opensesame"}}',
    ],
)
def test_a_named_secret_is_masked_in_an_answer_that_is_no_json(convert, answer):
    [(_, [(_, _, masked)])] = convert([record("Show it.", ("get", {}, answer))]).scenarios
    assert "opensesame" not in masked
    assert masked.partition("[redacted-1]")[0] in answer.partition("opensesame")[0]


@pytest.mark.parametrize("others", [[], [record("Hi.")]], ids=["refused", "written"])
@pytest.mark.parametrize(
    "unread",
    [
        {f"sk-proj-{SECRET}": {"requests": 3}},
        {"messages": [{"role": "user", "content": "Hi."}, {"role": SECRET}], "token": SECRET},
    ],
    ids=["key", "role"],
)
def test_a_secret_is_masked_in_the_reason_for_leaving_a_record_out(convert, unread, others):
    printed = convert([unread, *others]).printed
    assert "[redacted-1]" in printed
    assert SECRET[:8] not in printed


def test_a_password_of_digits_is_masked(convert):
    logged = record("I chose 48291736.", ("log_in", {"password": 48291736}, "Welcome."))
    masked = ("log_in", {"password": "[redacted-1]"}, "Welcome.")
    assert convert([logged]).scenarios == [(["I chose [redacted-1]."], [masked])]


def test_a_word_under_a_secrets_name_stays_in_the_tools_schemas(convert):
    schema = {"type": "object", "properties": {"user": {"type": "string"}}, "required": ["user"]}
    logged = record("Log in.", ("log_in", {"user": "bob"}, '{"password": "required"}'))
    [tool] = convert([logged | {"tools": [{"name": "log_in", "parameters": schema}]}]).file.tools
    assert tool["parameters"] == schema


def test_a_secret_of_the_environment_is_masked(convert, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", SECRET)
    assert convert([record(f"Use {SECRET}.")]).scenarios == [(["Use [redacted-1]."], [])]


def test_masking_keeps_calls_apart_and_leaves_ordinary_data(convert):
    ordinary = ("get", {"issue_key": "SHOP-1234"}, '{"key": "priority"}')
    logins = [("log_in", {"password": word}, f'{{"password": "{word}"}}') for word in ("ab", "cd")]
    outcome = convert([record("My password is forgotten.", ordinary, *logins)])
    masked = [
        ("log_in", {"password": f"[redacted-{n}]"}, f'{{"password": "[redacted-{n}]"}}')
        for n in (1, 2)
    ]
    assert outcome.scenarios == [(["My password is forgotten."], [ordinary, *masked])]
    assert "Masked 2 secrets" in outcome.printed


def test_the_file_has_the_messages_first_and_a_long_answer_once_at_the_end(convert):
    long = ("get", {"order": "007"}, "word " * 50 + "end")
    convert([record("One,\nand two.", long, ("pay", {"sum": 5}, "Paid."), long)])
    _, _, written = Path("scenarios.yaml").read_text(encoding="utf-8").partition("format: 1\n")
    assert written.splitlines() == [
        "scenarios:",
        "  # From log.jsonl:1.",
        "  - name: conversation-1",
        "    messages:",
        "      - |-",
        "        One,",
        "        and two.",
        "    calls:",
        "      - tool: get",
        "        arguments: {order: '007'}",
        "        long_answer: get-1",
        "      - tool: pay",
        "        arguments: {sum: 5}",
        "        answer: Paid.",
        "      - tool: get",
        "        arguments: {order: '007'}",
        "        long_answer: get-1",
        "",
        "long_answers:",
        f"  get-1: {long[2]}",
    ]


PIECES = [
    *"ab \n\n\t\r:#-'\"\\{}[],&*!|>%@`?=~é🌍\x00\x1b\x7f\x85\xa0\u2028\u2029\ufeff\uffff",
    *[
        "null",
        "true",
        "no",
        "007",
        "1e3",
        "1,000",
        "9:30",
        "<<",
        "---",
        "...",
        " #1",
        ": ",
        "x" * 90,
    ],
]


def test_what_is_written_reads_back_the_same_whatever_the_texts_hold():
    rng = random.Random(0)

    def text():
        return "".join(rng.choices(PIECES, k=rng.choice([0, 1, 1, 2, 3, 8])))

    def words():
        return next(each for each in iter(text, None) if each.strip())

    def data(depth=2):
        if depth and rng.random() < 0.5:
            items = [data(depth - 1) for _ in range(rng.randrange(3))]
            return rng.choice([items, {text(): item for item in items}])
        return rng.choice([text(), text(), None, True, -7, 10**30, 0.1, 1e-7, 1e22, 5.0])

    def call():
        answer = rng.choice([[], [data()], [text()], [Exception(words())]])
        return (words(), {text(): data() for _ in range(rng.randrange(3))}, *answer)

    for number in range(300):
        name = words() + str(number)
        scenario = Scenario([words(), words()], [call(), call()], says=[words()], name=name)
        file = ScenarioFile([scenario], [data()], words())
        written = dump_scenario_file(file, [text()])
        read = parse_scenario_file(written.encode(), Path("s.yaml"))
        assert repr(read) == repr(file), written


def test_half_an_emoji_does_not_cost_the_conversation(convert):
    outcome = convert([record("Hi \ud83c", ("get", {"a": "\ud83c"}, "So \ud83c"))])
    assert outcome.scenarios == [(["Hi ?"], [("get", {"a": "?"}, "So ?")])]
