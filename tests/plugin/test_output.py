"""What a run prints and writes."""

import json
import os
import pty
import subprocess
from importlib.resources import files
from xml.etree import ElementTree

import jsonschema
import pytest

from pytest_setshift.formats.report import Report

SCHEMA = json.loads((files("pytest_setshift") / "schemas/report.schema.json").read_text())
AGENT, ONE = "agent=bots:agent", "replicates=1"
BOTH = "def test_shift(shift_tree): ...\ndef test_scramble(scramble_result): ..."


@pytest.mark.parametrize("agent", ["adaptive", "stubborn"])
def test_the_summary_fits_100_columns(project, agent):
    project.tests(BOTH)
    result = project.run(f"model=sim:{agent}", "replicates=3")
    summary = result.outlines[next(i for i, x in enumerate(result.outlines) if "= setshift" in x) :]
    assert max(map(len, summary)) <= 100
    assert "(scripted, not a language model)" in result.text
    assert "base 1.00 (0.29-1.00) 5.00 72.0" in result.text
    if agent == "stubborn":
        # It completes 3 of ABC's 13 turns.
        result.stdout.fnmatch_lines(
            ["ABC * 0.23 (*)  0.00 (0.00-0.71)  0.63 * stays on the old group"]
        )
    assert "cost" not in "".join(summary)


def test_spending_is_shown(project):
    project.tests()
    text = project.run(AGENT, ONE, "price=10,100,1").text
    dollars = 53 * (60 * 10 + 10 * 100 + 40 * 1) / 1e6
    assert f"53 turns, 53 requests, 5,300 tokens in (2,120 cached), 530 out, ${dollars:.4f}" in text
    assert "cost unknown" in project.run(AGENT, ONE).text


@pytest.mark.parametrize(
    "assertion",
    [
        "shift_result.phi >= 0.5",
        "0.5 < shift_result.phi",
        "all(x > 0.5 for x in [shift_result.phi])",
    ],
)
def test_a_failed_assertion_explains_itself(project, assertion):
    project.tests(f"def test_it(shift_result): assert {assertion}", mark="endpoints='ABA'")
    project.run("model=sim:stubborn", ONE).stdout.fnmatch_lines(
        [
            "phi of ABA on tiny: 0 (95% 0 to 0.975, n=1)",
            "reference (sim:adaptive, scripted): 0.694",  # 5/6 in both windows
            "diagnosis: stays on the old group",
            "worst replicate: 0, with phi 0",
            "  A:111 | B:[*][*][*][*][*] | A:11111",
            "transcript: setshift show .setshift/* --endpoint=ABA --replicate=0",
        ]
    )


@pytest.mark.parametrize(
    ("assertion", "message"),
    [
        ("shift_result.completion >= 0.9", "completion: assert 0.6154 "),
        ("shift_result.phi.low > 0.5", "phi: assert 0.0 > 0.5"),
        ("all(x > 0.5 for x in [shift_result.phi])", "phi: assert False"),
        ("shift_result.phi > 0.5, 'stuck'", "phi: stuck"),
        ("len(shift_result.replicates) == 2", "AssertionError: assert 1 == 2"),
    ],
)
def test_a_failed_test_names_its_metric(project, assertion, message):
    project.tests(f"def test_it(shift_result): assert {assertion}", mark="endpoints='ABA'")
    project.run("model=sim:stubborn", ONE)
    [failure] = project.report()["tests"]["failed"].values()
    assert failure.startswith(message)


def test_a_warning_about_several_studies_is_printed_once(project):
    project.tests(mark="endpoints='ABB', policy=[None, 'adaptive']")
    text = project.run(AGENT, ONE, "model=big").text
    assert text.count("never read turn.model") == 1
    assert "policy's label means nothing (bots:agent big on tiny" in text


def test_a_failed_rate_quotes_the_turn(project):
    project.tests(
        """
        def boasts(turn): return (turn.call("a"), "Booked!\\x1b[2J")[1]
        def test_it(shift_tree):
            assert shift_tree.rate(lambda t: "Booked" in t.reply, lambda t: not t.working) == 0
        """,
        mark="schedule='outage'",
    )
    result = project.run("agent=test_user:boasts", ONE)
    assert "at A.0.A on tiny" in result.text
    assert "turn 6: Find" in result.text
    assert r"calls: a (failed) reply: Booked!\x1b[2J" in result.text


def test_a_failed_scramble_assertion_names_the_true_functions(project):
    project.tests("""
        @pytest.mark.scramble(dynamics="drift")
        def test_it(scramble_result): assert scramble_result.stale_calls <= 2
        @pytest.mark.scramble(dynamics="base")
        def test_no_data(scramble_result): assert not scramble_result.persistent_retry < 0.5
    """)
    result = project.run("model=sim:stubborn", ONE)
    result.assert_outcomes(failed=2)
    result.stdout.re_match_lines([r" +fn_\w{4} = [a-z_0-9]+ \{.*stale \(\d+ times\)"])
    assert "persistent_retry has no data: no call timed out" in result.text


def test_the_json_report_is_stable_and_fits_its_schema(project):
    project.tests(BOTH)
    for name, concurrency in (("one.json", 1), ("out/many.JSON", 8)):
        project.run(
            "model=sim:adaptive", "replicates=2", f"report={name}", f"concurrency={concurrency}"
        )
    report = project.report("one.json")
    jsonschema.validate(report, SCHEMA)
    assert report["results"] == project.report("out/many.JSON")["results"]
    assert (report["format"], report["complete"], len(report["results"])) == (2, True, 9 + 6)
    entry = report["results"][1]
    assert [entry[key] for key in ("kind", "domain", "schedule", "endpoint")] == [
        "shift",
        "tiny",
        "short",
        "ABA",
    ]
    assert entry["metrics"]["phi"]["values"] == pytest.approx([25 / 36, 25 / 42])
    for study in report["studies"]:
        del study["wording"]
    assert "Find" not in json.dumps(report)  # Each request begins so.


def test_the_published_schema_is_the_models():
    assert Report.model_json_schema() == SCHEMA


def test_junit_has_the_headline_metrics(project):
    project.tests(mark="endpoints='ABB'")
    project.run("model=sim:exhaustive", ONE, "--junitxml=junit.xml")
    found = ElementTree.parse(project.path / "junit.xml").iter("property")
    properties = {each.get("name"): float(each.get("value")) for each in found}
    assert properties == pytest.approx({"setshift.phi": 1 / 9, "setshift.completion": 1}, abs=1e-6)


def test_labels_that_the_agent_ignores_are_flagged(project):
    project.tests(mark="policy='adaptive'")
    text = project.run(AGENT, ONE, "model=big").text
    assert "never read turn.model" in text
    assert "never read turn.system" in text
    assert len(project.report()["studies"][0]["warnings"]) == 2
    project.write(
        "reader.py", "def agent(turn): return (turn.call('a'), turn.model + turn.system)[1]"
    )
    assert "never read" not in project.run("agent=reader:agent", ONE, "model=big").text


def test_an_agent_that_cannot_fork_is_told_its_cost(project):
    project.write("plain.py", "class Agent:\n def __call__(self, turn): turn.call('a')")
    project.tests()
    text = project.run("agent=plain:Agent", ONE, "schedule=paper", "--tb=no").text
    assert "605 turns to play" in text
    assert "605 turns per replicate instead of 265" in text


def test_the_metrics_hook(project):
    project.write("conftest.py", """
        def pytest_setshift_metrics(result):
            long = result.rate(lambda turn: len(turn.calls) > 1)
            return {"long": (long, "lower"), "replied": result.rate(lambda turn: turn.reply)}
    """)  # fmt: skip
    test = "def test_it(shift_result, shift_tree): assert shift_result.long == shift_tree.long"
    project.tests(f"{test} == 1 / 13", mark="endpoints='ABB'")
    project.run(AGENT, ONE).assert_outcomes(passed=1)
    [metrics] = project.scores()
    assert (metrics["long"]["gate"], metrics["replied"]["gate"]) == ("lower", None)


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ("{'phi': result.share}", "is taken"),
        ("{'x': 0.5}", "must return"),
        ("1 / 0", "ZeroDivision"),
        ("{'x': type(result.phi)([0, 1, 1])}", "one value per replicate"),
    ],
)
def test_a_bad_metrics_hook_loses_no_segment(project, answer, message):
    project.write("conftest.py", f"def pytest_setshift_metrics(result): return {answer}")
    project.tests()
    assert message in project.run(AGENT, ONE).text
    assert (project.turns(), project.report()["complete"]) == (53, False)
    project.write("conftest.py", "")
    project.run(AGENT, ONE, "resume=last").assert_outcomes(passed=9)
    assert project.turns() == 0


def test_secrets_reach_no_file_and_no_output(project, monkeypatch):
    monkeypatch.setenv("ACME_API_KEY", "hunter2-from-env")
    project.tests("""
        def leaky(turn):
            keys = [os.environ["ACME_API_KEY"], turn.options["headers"]["Authorization"]]
            assert turn.state.setdefault("keys", keys) == keys  # forks get them back
            if not turn.call("a", {"query": repr(keys)})["ok"] and turn.call("c")["ok"]:
                raise RuntimeError(keys)
            return repr(keys)
        def test_it(shift_result): assert shift_result.turns[0].reply == ""
    """)
    result = project.run(
        *("agent=test_user:leaky", ONE, "--showlocals", "--junitxml=junit.xml", "report=out.json"),
        'option=headers={"Authorization": "Bearer hunter2-from-option"}',
        "base-url=http://me:hunter2-from-url@127.0.0.1/?key=hunter2-from-query",
    )
    result.assert_outcomes(failed=4, errors=5)
    written = [file for file in project.path.rglob("*") if file.is_file()]
    assert len(written) > 10
    assert "hunter2" not in result.text + "".join(f.read_text(errors="replace") for f in written)


def test_an_ascii_console(project, monkeypatch):
    project.tests(
        "def test_it(shift_tree): assert shift_tree.phi > 1", mark="policy=Policy('丁寧', '丁寧に')"
    )
    for name, value in {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}.items():
        monkeypatch.setenv(name, value)
    result = project.run_apart("model=sim:adaptive", ONE, "report=out.json")
    result.stdout.fnmatch_lines(["in order *(phi)*", "ABC *"])
    assert project.report("out.json")["results"][0]["policy"] == "丁寧"


def test_progress_is_plain_in_ci_and_live_on_a_terminal(project, monkeypatch):
    project.tests()
    result = project.run(AGENT, ONE)
    result.stdout.re_match_lines([r"setshift: turn \d+ of 53, [\d,]+ tokens: bots:agent on tiny"])
    assert "\x1b" not in result.text

    monkeypatch.setenv("PY_COLORS", "1")
    reader, terminal = pty.openpty()
    subprocess.run(project.command(AGENT, ONE, "-q", "--no-summary"), stdout=terminal, check=True)
    shown = os.read(reader, 10_000)
    os.close(reader), os.close(terminal)
    assert b"\rsetshift: turn " in shown
    assert b"\r\x1b[K" in shown


def test_a_path_after_a_space_gets_a_warning(project):
    project.tests()
    text = project.run("model=sim:adaptive", ONE, "--setshift-report", "out.json").text
    assert "write --setshift-report=PATH" in text


def test_a_key_bound_to_an_agent_is_not_in_its_name(project):
    project.tests("""
        import functools
        def keyed(first, turn, api_key, mode): agent(turn)
        def test_it(setshift):
            setshift.shift(agent=functools.partial(keyed, "k3y" * 12, api_key="k3y", mode="x"))
    """)
    text = project.run(ONE).text + json.dumps(project.report())
    assert ("k3y" in text, "mode='x'" in text) == (False, True)


def test_an_agent_without_one_valid_call_is_flagged(project):
    project.tests("def typo(turn): turn.call('search')\ndef test_it(shift_tree): ...")
    assert "not one call was valid" in project.run("agent=test_user:typo", ONE).text
