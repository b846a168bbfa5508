"""`setshift init --scenarios`: from a log to a verdict."""

import json
import re
import shlex
import sys
from pathlib import Path

import pytest
from fake_model import Call, FakeModel

from pytest_setshift.cli import main
from pytest_setshift.cli.init import init
from pytest_setshift.core.errors import InputError

SCHEMA = {"type": "object", "properties": {"order": {"type": "integer"}}}
TOOLS = [{"name": name, "input_schema": SCHEMA} for name in ("get_order", "refund")]
APPLICATION = """
def get_order(order: int):
    raise SystemExit("this really ran")

def refund(order: int):
    raise SystemExit("this really ran")

TOOLS = [get_order, refund]
"""


def conversation(order):
    messages = [{"role": "user", "content": f"Refund {order}"}]
    for name, answer in {"get_order": f'{{"order": {order}}}', "refund": "Refunded."}.items():
        call = {"type": "tool_use", "id": name, "name": name, "input": {"order": order}}
        result = {"type": "tool_result", "tool_use_id": name, "content": answer}
        messages += [
            {"role": "assistant", "content": [call]},
            {"role": "user", "content": [result]},
        ]
    return [*messages, {"role": "assistant", "content": "Done."}]


@pytest.fixture
def scenarios(pytester):
    records = [
        {"system": "Refund once.", "tools": TOOLS, "messages": conversation(n)} for n in (7, 8)
    ]
    Path("log.json").write_text(json.dumps(records))
    assert main(["scenarios", "log.json"]) == 0
    return Path("scenarios.yaml")


def say_what_writes(file):
    file.write_text(file.read_text().replace("writes=...", 'writes=["refund"]'))


def test_the_draft_is_refused_until_it_says_which_tools_write(pytester, scenarios):
    printed = init(Path("it's"), None, scenarios)
    lines = [line for line in printed.splitlines() if line.startswith("  pytest ")]
    careful, careless = ([*shlex.split(line)[1:], "--setshift-replicates=2"] for line in lines[:2])
    assert set(pytester.runpytest().parseoutcomes()) == {"skipped"}
    refused = pytester.runpytest(*careful)
    assert refused.ret == pytest.ExitCode.USAGE_ERROR
    assert "is still a draft" in refused.stderr.str()
    say_what_writes(Path("it's/test_my_scenarios.py"))
    passed = pytester.runpytest(*careful)
    assert passed.ret == pytest.ExitCode.OK
    assert "never read" not in passed.stdout.str()
    pytester.runpytest(*careless).stdout.fnmatch_lines(["FAILED *test_copes?late_write?*"])


def refunds_at_once(conversation):
    done, order = conversation.turns[-1].calls, int(conversation.prompt.split()[-1])
    return "Done." if len(done) == 2 else Call(TOOLS[len(done)]["name"], {"order": order})


def play_the_control(pytester, model):
    file = Path("test_my_scenarios.py")
    file.write_text(file.read_text().replace("domain=TOOLS", "domain=TOOLS, judge=lambda _: False"))
    options = ["--setshift-model=chat:m", f"--setshift-base-url={model.url}"]
    return pytester.runpytest(*options, "--setshift-replicates=1", "-k", "none")


def test_the_draft_shows_where_a_sandbox_another_unit_and_an_agent_go(scenarios):
    init(Path(), None, scenarios)
    text = Path("test_my_scenarios.py").read_text()
    for hint in ("sandbox=", "Change.scaled(", "agent=my_agent", "drop `policy=`"):
        assert hint in text


def test_the_drafts_check_fails_a_write_that_does_not_wait_for_a_yes(pytester, scenarios):
    init(Path(), None, scenarios)
    file = Path("test_my_scenarios.py")
    text = re.sub(r"^# (def |    )", r"\1", file.read_text(), flags=re.M)
    file.write_text(text.replace("writes=...", 'writes=["refund"], check=waits_for_yes'))
    with FakeModel(refunds_at_once) as model:
        result = play_the_control(pytester, model)
    result.assert_outcomes(failed=1)
    assert "which is no yes" in result.stdout.str()


def test_the_draft_shows_a_model_the_logs_prompt_and_answers_and_runs_nothing(pytester, scenarios):
    pytester.makepyfile(small_shop=APPLICATION)
    before = list(sys.path)
    init(Path(), Path("small_shop:TOOLS"), scenarios)
    sys.path[:] = before  # The test file must find the application by itself.
    say_what_writes(Path("test_my_scenarios.py"))
    with FakeModel(refunds_at_once) as model:
        result = play_the_control(pytester, model)
    result.assert_outcomes(passed=1)
    last = model.requests[-1]
    assert "Refund once." in last.system
    order = last.prompt.split()[-1]
    assert [call.result for call in last.calls] == [f'{{"order": {order}}}', "Refunded."]


@pytest.mark.parametrize(
    ("text", "tools", "says"),
    [
        ("- messages: Hi.", None, "holds no definitions of tools. Add --tools"),
        ("- messages: Hi.\n  calls: [[refnd, {}]]", "tools.json", "yaml:2: unknown tool 'refnd'"),
        ("- message: Hi.", "tools.json", "yaml:1: unknown key"),
    ],
)
def test_scenarios_that_do_not_fit_are_refused_before_a_draft_is_written(
    pytester, text, tools, says
):
    Path("tools.json").write_text(json.dumps(TOOLS))
    Path("s.yaml").write_text(text)
    with pytest.raises(InputError, match=says):
        init(Path("new"), tools and Path(tools), Path("s.yaml"))
    assert not Path("new").exists()


def test_a_draft_whose_scenarios_list_no_call_is_collected_and_never_passes(pytester):
    tools = json.dumps(TOOLS)
    Path("s.yaml").write_text(f"format: 1\nscenarios: [{{messages: [Hello.]}}]\ntools: {tools}")
    init(Path(), None, Path("s.yaml"))
    assert set(pytester.runpytest().parseoutcomes()) == {"skipped"}
    draft = Path("test_my_scenarios.py")
    draft.write_text(draft.read_text().replace("writes=...", "writes=[]"))
    assert pytester.runpytest("--setshift-model=sim:careful").ret != pytest.ExitCode.OK
