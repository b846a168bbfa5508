"""A `cmd:` agent: what its program is given, and how the program ends."""

import json
import shlex
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from fake_model import DOMAIN
from support import agent_config
from support.turns import CALL_LIMIT, is_gone, wait_until

from pytest_setshift.agents.command import command_agent
from pytest_setshift.core.errors import AgentError, InputError, PlayError
from pytest_setshift.core.records import Usage
from pytest_setshift.core.secrets import protect
from pytest_setshift.core.text import storable
from pytest_setshift.engine.budget import Limits

CALL = """
import json, os, urllib.request
def call():
    params = {"name": "north_search", "arguments": {"query": "ice"}}
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
    headers = {"content-type": "application/json", "accept": "application/json, text/event-stream"}
    request = urllib.request.Request(os.environ["SETSHIFT_MCP_URL"], body.encode(), headers)
    urllib.request.urlopen(request).read()
"""


def build(command, model=None, **options):
    config = agent_config(kind="shift", model=model, options=options, base_url=None, timeout=60)
    agent = command_agent(command).build(config)
    agent.check()
    return agent


def python(code, *arguments):
    return build(shlex.join([sys.executable, "-S", "-c", code, *arguments]), "some:model").target


def shell(code):
    return build(shlex.join(["sh", "-c", code])).target


def test_the_command_gets_the_prompt_its_variables_and_its_placeholders(talk):
    code = """
import json, os, sys
names = ["SETSHIFT_SYSTEM_FILE", "SETSHIFT_MCP_CONFIG"]
files = [open(os.environ[name], encoding="utf-8").read() for name in names]
print(json.dumps([sys.stdin.read(), sys.argv[1:], dict(os.environ), os.getcwd(), *files]))
"""
    agent = python(code, "--model={SETSHIFT_MODEL}", '{"a": 1}', "${SETSHIFT_MODEL}; *")
    first, second = talk.play(agent), talk.play(agent)
    prompt, arguments, variables, folder, system, config = json.loads(second.reply)
    assert (prompt, system, folder) == (second.prompt, talk.environment.system, str(Path.cwd()))
    assert arguments == ["--model=some:model", '{"a": 1}', "${SETSHIFT_MODEL}; *"]
    assert json.loads(config)["mcpServers"]["setshift"]["url"] == variables["SETSHIFT_MCP_URL"]
    assert variables["SETSHIFT_CONVERSATION"] == json.loads(first.reply)[2]["SETSHIFT_CONVERSATION"]
    assert "PYTEST_CURRENT_TEST" not in variables, "it names the endpoint"
    assert Path(variables["SETSHIFT_WORKDIR"]) == talk.memory.folder
    assert not list(talk.memory.folder.iterdir())
    assert not Path(variables["SETSHIFT_MCP_CONFIG"]).exists()


@pytest.mark.parametrize("folder", ["My Agents", "Bob's  agents (old)"])
@pytest.mark.parametrize("spelling", ["{path}", "{quoted}", "./{folder}/run it", "{folder}/run it"])
def test_a_program_with_spaces_in_its_path_runs_quoted_or_not(
    folder, spelling, talk, tmp_path, monkeypatch
):
    path = tmp_path / folder / "run it"
    path.parent.mkdir()
    path.write_text('#!/bin/sh\nprintf "%s|" "$@"\n')
    path.chmod(0o755)
    monkeypatch.chdir(tmp_path)
    program = spelling.format(path=path, quoted=shlex.quote(str(path)), folder=folder)
    assert talk.play(build(f" {program} one 'and two'").target).reply == "one|and two|"
    assert talk.play(build(program).target).reply == "|"


def test_a_first_word_that_is_a_program_is_never_joined_to_the_next(talk, tmp_path, monkeypatch):
    path = tmp_path / "echo a" / "b"
    path.parent.mkdir()
    path.touch(0o755)
    monkeypatch.chdir(tmp_path)
    assert talk.play(build("echo a/b").target).reply == "a/b"


def test_a_command_forks_only_when_promised():
    assert (build("true").forks, build("true", fork=True).forks) == (False, True)


@pytest.mark.parametrize(
    ("command", "options", "message"),
    [
        (" ", {}, "needs a command"),
        ("node 'agent.js", {}, "No closing quotation"),
        ("no-such-program --flag", {}, "'no-such-program' was not found"),
        ("./README.md", {}, "not executable"),
        ("true {SETSHIFT_MCP}", {}, "unknown placeholder 'SETSHIFT_MCP'"),
        ("true {SETSHIFT_MODEL}", {}, "give --setshift-model"),
        ("true", {"frok": True}, "Did you mean 'fork'"),
        ("true", {"fork": "no"}, "true or false"),
    ],
)
def test_a_bad_command_is_refused_before_play(command, options, message):
    with pytest.raises(InputError, match=message):
        build(command, **options)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("exit 3", "exited with status 3"),
        ("kill -9 $$", "killed by signal 9"),
        ("yes", "more than 1,000,000 bytes on stdout"),
        ("yes last words >&2", "bytes on stderr"),
    ],
)
def test_a_failure_shows_the_end_of_stderr(code, message, talk):
    with pytest.raises(AgentError, match=f"(?s){message}.*last words") as error:
        talk.play(shell(f"seq 5000 >&2; echo last words >&2; sleep 0.01; {code}"))
    assert len(str(error.value)) < 2_200


def test_stderr_is_shown_as_plain_text_without_keys(talk):
    protect("sk-of-the-command")
    with pytest.raises(AgentError) as error:
        talk.play(shell(r"printf '\033[2J\377 sk-of-the-command' >&2; exit 1"))
    assert storable(str(error.value)).endswith("\\x1b[2J\ufffd [redacted]")


def test_what_the_command_leaves_running_ends_with_its_turn(talk):
    pid = int(talk.play(shell("sleep 600 & echo $!")).reply)
    wait_until(lambda: is_gone(pid))


def test_revoking_the_turn_kills_the_command_and_its_children(talk, tmp_path):
    pids = tmp_path / "pids"
    agent = shell(f"sleep 600 & echo $$ $! > {pids}.new; mv {pids}.new {pids}; wait")
    thread = threading.Thread(target=talk.play, args=[agent], daemon=True)
    thread.start()
    wait_until(pids.exists)
    talk.control.revoke()
    thread.join()
    wait_until(lambda: all(is_gone(int(pid)) for pid in pids.read_text().split()))


def test_a_command_that_calls_without_end_is_cut_off(talk):
    record = talk.play(python(CALL + "while True: call()"))
    assert (record.cut_off, len(record.calls)) == (True, CALL_LIMIT)


def test_usage_is_read_from_its_file_however_that_was_saved(talk):
    lines = (
        r'\357\273\277{"input_tokens": 10, "cached_tokens": 4, "cost": null}\r\n\n'
        r'{"input_tokens": 5, "output_tokens": 2, "cost": 0.5}'
    )
    record = talk.play(shell(f"printf '{lines}' >> $SETSHIFT_USAGE_FILE"))
    assert record.usage == Usage(2, 15, 2, 4, 0.5)


@pytest.mark.parametrize("line", ['{"prompt_tokens": 1}', '{"cost": -1}', "12 tokens"])
def test_usage_that_cannot_be_read_is_an_error(line, talk):
    with pytest.raises(PlayError, match=f"SETSHIFT_USAGE_FILE: {line}"):
        talk.play(shell(f"echo '{line}' >> $SETSHIFT_USAGE_FILE"))


def test_a_spent_budget_stops_a_running_command(talk):
    talk.limits = Limits(tokens=25)
    report = """echo '{"input_tokens": 10}' >> $SETSHIFT_USAGE_FILE"""
    record = talk.play(shell(f"for i in 1 2 3 4; do {report}; done; sleep 600"))
    assert "is spent" in str(talk.control.failure)
    assert record.usage.input_tokens == 40


HANGS = "--setshift-agent=cmd:sh -c 'sleep 600 & echo $$ $! > new; mv new pids; wait'"


@pytest.fixture
def suite(pytester):
    pytester.makefile(".yaml", search=DOMAIN)
    pytester.makepyfile("""
        import pytest

        @pytest.mark.shift(domain="search.yaml", endpoints=["ABA"], replicates=1)
        def test_it(shift_result):
            assert shift_result.completion == 1
    """)
    return pytester


def wait_until_all_are_gone(suite):
    pids = (suite.path / "pids").read_text().split()
    wait_until(lambda: all(is_gone(int(pid)) for pid in pids))


@pytest.mark.parametrize(
    ("command", "lines"),
    [
        ("no-such-program", ["*'no-such-program' was not found*"]),
        ("sh -c 'echo no licence >&2; exit 3'", ["*exited with status 3*", "*no licence*"]),
    ],
)
def test_a_command_that_cannot_play_says_why(command, lines, suite):
    result = suite.runpytest(f"--setshift-agent=cmd:{command}")
    assert result.ret != 0
    pytest.LineMatcher([*result.outlines, *result.errlines]).fnmatch_lines(lines)


def test_a_timeout_kills_the_command(suite):
    result = suite.runpytest(HANGS, "--setshift-timeout=1")
    result.stdout.fnmatch_lines(["*timed out*"])
    wait_until_all_are_gone(suite)


@pytest.mark.usefixtures("interruptible")
def test_ctrl_c_kills_the_command(suite):
    with subprocess.Popen([sys.executable, "-m", "pytest", HANGS]) as run:
        try:
            wait_until((suite.path / "pids").exists)
        finally:
            run.send_signal(signal.SIGINT)
    assert run.returncode == pytest.ExitCode.INTERRUPTED
    wait_until_all_are_gone(suite)
