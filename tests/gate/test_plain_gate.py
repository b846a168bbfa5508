import json
import shlex
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from pytest_setshift.cli import main

GOOD, BAD, GATE = "model=sim:adaptive", "model=sim:stubborn", "baseline=base.json"
REFUSED = pytest.ExitCode.USAGE_ERROR
TREE = "def test_it(shift_tree): ..."
SMALL = "schedule=Schedule(['ABA', 'ABB'], turns=2, name='small')"


@pytest.fixture
def project(project):
    project.tests(TREE, mark=SMALL)
    project.run(GOOD, "report=base.json")
    return project


def gate_case(project):
    [case] = ElementTree.parse(project.path / "junit.xml").findall(".//*[@name='baseline']")
    return [child.tag for child in case]


def test_a_regression_fails_the_exit_code_and_junit(project):
    result = project.run(BAD, GATE, "--junitxml=junit.xml")
    result.assert_outcomes(passed=1, failed=1)
    assert (result.ret, gate_case(project)) == (1, ["failure"])
    assert "6 regressions in 6 gated scores" in result.text
    assert "ABB completion 1.00 0.33 -0.67" in result.text

    refresh = shlex.split(next(line for line in result.outlines if "--setshift-resume" in line))
    assert "0 turns to play" in project.pytester.runpytest(*refresh[1:]).stdout.str()
    project.run(BAD, GATE).assert_outcomes(passed=2)


def test_a_pass_says_what_it_could_have_seen(project):
    project.run(GOOD, "replicates=16", "report=base.json")
    result = project.run(GOOD, GATE, "replicates=16", "--junitxml=junit.xml")
    assert (result.ret, gate_case(project)) == (0, [])
    result.stdout.re_match_lines(["the drop that it could have seen", r".*small: phi 0\.\d\d"])
    assert "For a deterministic agent, use --setshift-exact" in result.text
    # No score varied, and it still takes 7 replicates of the 16 to fail the gate.
    changes = project.report()["gate"]["changes"]
    sizes = [each["detectable"] for each in changes if each["metric"] == "completion"]
    assert len(sizes) == 3
    assert all(7 / 16 < size < 0.7 for size in sizes)


def test_repairing_an_agent_passes(project):
    project.tests(
        TREE + "\n@pytest.mark.scramble(dynamics='all')\ndef test_2(scramble_result): ..."
    )
    project.run(BAD, "report=base.json")
    result = project.run(GOOD, GATE)
    result.assert_outcomes(passed=3)
    assert "not gated, too few pairs" in result.text  # actions, since it completed no episode


def test_exact_fails_on_any_worsening(project):
    project.write("once.py", """
        import bots
        slips = [True]
        def agent(turn):
            if turn.state.get("last") == "b" and slips and slips.pop():
                turn.call("c")
            bots.agent(turn)
    """)  # fmt: skip
    project.run("agent=once:agent", GATE).assert_outcomes(passed=2)
    project.run("agent=once:agent", GATE, "=exact", "replicates=1").assert_outcomes(
        passed=1, failed=1
    )
    project.run("agent=bots:agent", GATE, "=exact", "replicates=1").assert_outcomes(passed=2)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda text: None, "cannot be read"),
        (lambda text: text[:500], "is truncated"),
        (lambda text: "[" * 100_000, "is truncated or is not a JSON report"),
        (lambda text: "{}", "is not a report"),
        (lambda text: text.replace('"complete": true', '"complete": false'), "incomplete run"),
        (lambda text: text.replace('"format": 3', '"format": 4'), "newer format"),
    ],
)
def test_a_bad_baseline_is_refused_before_play(project, edit, message):
    file = project.path / "base.json"
    text = edit(file.read_text())
    file.write_text(text) if text else file.unlink()
    result = project.run("agent=bots:agent", GATE)
    assert (result.ret, project.turns()) == (pytest.ExitCode.USAGE_ERROR, 0)
    assert message in result.text


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_baseline_as_windows_saves_it(project, encoding):
    file = project.path / "base.json"
    file.write_text(file.read_text(), encoding=encoding, newline="\r\n")
    project.run(GOOD, GATE).assert_outcomes(passed=2)


def test_a_gate_that_could_never_fail_is_refused(project):
    project.run(GOOD, "replicates=6", "report=six.json")
    for arguments in (["baseline=six.json"], [GATE, "replicates=6"]):
        result = project.run("agent=bots:agent", *arguments)
        assert (result.ret, project.turns()) == (pytest.ExitCode.USAGE_ERROR, 0)
        assert "cannot fail with fewer than 7" in result.text
    project.run(BAD, GATE, "replicates=7").assert_outcomes(passed=1, failed=1)


def test_a_report_may_not_replace_the_baseline(project):
    assert "would replace the baseline" in project.run(BAD, GATE, "report=./base.json").text


def test_the_gate_fails_when_nothing_matches(project):
    result = project.run(GOOD, GATE, "seed=1")
    assert (result.ret, "no result matches" in result.text) == (REFUSED, True)


@pytest.mark.parametrize("part", ["domain 'tiny'", "schedule 'small'"])
def test_the_gate_fails_when_content_changed_under_its_name(project, part):
    tests = TREE + "\n@pytest.mark.scramble(dynamics='control')\ndef test_2(scramble_result): ..."
    project.tests(tests, mark=SMALL)
    project.run(GOOD, "report=base.json")
    if "domain" in part:
        project.write("tiny.yaml", (project.path / "tiny.yaml").read_text().replace("Find", "Seek"))
    else:
        project.tests(tests, mark=SMALL.replace("turns=2", "turns=1"))
    result = project.run(GOOD, GATE)
    assert (result.ret, f"the {part} has changed" in result.text) == (REFUSED, True)


def test_an_incomplete_run_fails_the_gate(project):
    project.write("crash.py", "def agent(turn): 1 / 0")
    result = project.run("agent=crash:agent", GATE)
    result.assert_outcomes(errors=1, failed=1)
    assert "the run is incomplete" in result.text


def test_several_players_are_matched_by_name(project):
    project.run(GOOD, BAD, "report=base.json")
    result = project.run(GOOD, BAD, "model=sim:random", GATE)
    assert (result.ret, "new since the baseline: sim:random" in result.text) == (0, True)
    result = project.run(BAD, "model=sim:random", GATE)
    assert (result.ret, "It lacks sim:adaptive on tiny" in result.text) == (REFUSED, True)


def test_hook_metrics_with_a_direction_are_gated(project):
    project.write("conftest.py", """
        def pytest_setshift_metrics(result):
            return {"quiet": (result.rate(lambda turn: not turn.reply), "higher")}
    """)  # fmt: skip
    project.write("quiet.py", "import bots\ndef agent(turn): bots.agent(turn)")
    project.run("agent=quiet:agent", "report=base.json")
    assert "ABA quiet 1.00 0.00" in project.run("agent=bots:agent", GATE).text


def test_the_compare_command_exits_by_whether_a_report_regressed(project, capsys):
    project.run(BAD, "report=bad.json")
    capsys.readouterr()
    assert main(["compare", "base.json", "bad.json"]) == 1
    assert "6 regressions" in capsys.readouterr().out
    assert main(["compare", "bad.json", "base.json"]) == 0
    assert main(["compare", "base.json"]) == main(["compare", "base.json", "nope.json"]) == 2


@pytest.mark.parametrize(
    ("by", "mark", "title"),
    [
        ("model", "model=['x', 'sweep']", "picky:agent sweep against picky:agent x"),
        ("policy", "policy=[Policy('wide', 'sweep'), None]", "wide against no policy"),
        ("options", "options=[{}, {'a': 'sweep'}]", '{"a": "sweep"} against no options'),
        ("framing", "framing=['plain', 'wide']", "wide against plain"),
    ],
)
def test_compare_within_a_report(project, capsys, by, mark, title):
    domain = json.loads((project.path / "tiny.yaml").read_text())
    project.write(
        "tiny.yaml", json.dumps(domain | {"framings": {"plain": {}, "wide": {"skill": "sweep"}}})
    )
    project.write("picky.py", """
        def agent(turn):
            for name in "abc" if "sweep" in repr([turn.model, turn.system, turn.options]) else "b":
                turn.call(name)
    """)  # fmt: skip
    project.tests(TREE, mark=f"{SMALL}, {mark}")
    project.run("agent=picky:agent", "report=out.json")
    capsys.readouterr()
    assert main(["compare", "out.json", f"--by={by}"]) == 0
    text = " ".join(capsys.readouterr().out.split())
    assert title in text
    assert "ABB phi 1.00 0.11 -0.89" in text
    assert main(["compare", "base.json", f"--by={by}"]) == 2


@pytest.fixture
def beside_a_script(project):
    """A suite with the real agent, whose model may be bad, and a scripted one, in one setting."""
    project.tests(
        """
        def real(turn): turn.call("a") if turn.model == "bad" else agent(turn)
        @pytest.mark.skipif("os.path.exists('skip')")
        def test_real(shift_tree): ...
        @pytest.mark.shift(agent="sim:adaptive")
        def test_scripted(shift_tree): ...
        """,
        mark=SMALL,
    )
    project.run("agent=test_user:real", "model=good", "report=base.json")
    return project


def test_a_scripted_agent_beside_the_real_one_does_not_hide_it(beside_a_script):
    result = beside_a_script.run("agent=test_user:real", "model=bad", GATE)
    assert (result.ret, "6 regressions" in result.text) == (1, True)


def test_scripted_agents_alone_pass_no_gate(beside_a_script):
    project = beside_a_script
    project.run("agent=test_user:real", "report=real.json", "-k", "test_real")
    project.write("skip", "")
    assert "only scripted agents were compared" in project.run("model=good", GATE).text
    assert "no result matches" in project.run("model=good", "baseline=real.json").text


@pytest.mark.parametrize(
    ("values", "message"),
    [(["v1", "v2"], "passed"), (["hidden-one", "hidden-two"], "differ only in a secret")],
)
def test_options_named_like_keys_never_merge_players(project, values, message):
    project.tests(TREE, mark=f"{SMALL}, options={[{'prompt_key': each} for each in values]}")
    project.run("agent=bots:agent", "report=base.json")
    assert message in project.run("agent=bots:agent", GATE).text
    assert len(project.report()["results"]) == 4


def test_a_closed_pipe_keeps_the_verdict(project):
    project.run(BAD, "report=bad.json")
    command = [sys.executable, "-m", "pytest_setshift", "compare", "base.json", "bad.json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        process.stdout.close()
    assert process.returncode == 1
