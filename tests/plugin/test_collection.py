"""Markers become tests. A bad one gets one message, and costs nothing."""

import os
import sys

import pytest
from plugin.support import AGENT, ONE, refused

NINE = ["ABC", "ABA", "ABB", "ABCA", "ABCB", "ABCC", "ABAC", "ABAB", "ABAA"]


def ids(project, *arguments):
    lines = project.run("--collect-only", "-q", *arguments).outlines
    return [line.partition("::")[2] for line in lines if "::" in line]


def test_a_tests_id_names_its_path_and_each_listed_argument(project):
    project.tests("""
        def test_endpoint(shift_result): ...
        def test_tree(shift_tree): ...
        def test_condition(scramble_result): ...
        @pytest.mark.shift(
            domain=["devops"], framing=["competing"], policy=[None, "adaptive"],
            options=[{"temperature": 0}], endpoints="ABB",
        )
        def test_lists(shift_result): ...
        @pytest.mark.scramble(dynamics=Dynamics(p_fail=0.3, window=8))
        def test_custom(scramble_dynamics): ...
    """)
    conditions = ["control", "base", "failure", "drift", "window", "all"]
    assert ids(project) == [
        *(f"test_endpoint[{path}]" for path in NINE),
        "test_tree",
        *(f"test_condition[{name}]" for name in conditions),
        "test_lists[temperature=0-devops-competing-no_policy-ABB]",
        "test_lists[temperature=0-devops-competing-adaptive-ABB]",
        "test_custom[p_fail=0.3,window=8]",
    ]
    both = ids(project, "model=sim:adaptive", "model=sim:random", "-k", "test_tree")
    assert both == ["test_tree[sim:adaptive]", "test_tree[sim:random]"]


@pytest.mark.parametrize(
    ("marker", "message"),
    [
        ("shift(domian='devops')", "Did you mean 'domain'?"),
        ("shift(domain='schedulng')", "Did you mean 'scheduling'?"),
        ("shift(domain='missing.yaml')", "missing.yaml"),
        ("shift(domain='broken.yaml')", "broken.yaml:2"),
        ("shift(domain=3)", "a built-in name, a path or a Domain"),
        ("shift(domain=[])", "empty list"),
        ("shift(endpoints=['ABA', 'ABD'])", "'ABD' selects nothing"),
        ("shift(schedule=Schedule(['AD']))", "only 3 groups"),
        ("shift(domain='devops', framing='rival')", "Choose from: complementary, competing"),
        ("shift(policy='polymat')", "Did you mean 'polymath'?"),
        ("shift(share=True)", "share takes a name"),
        ("shift(window=0)", "window must be"),
        ("shift(replicates='8')", "replicates must be"),
        ("shift(options={'a': {1}})", "options must be a dict of JSON"),
        ("shift(agent=[].append)", "would leak between conversations"),
        ("scramble(dynamics='drfit')", "Did you mean 'drift'?"),
        ("scramble(dynamics=Dynamics(drift=0.03))", "would move 1 of 28"),
        ("scramble(dynamics=Dynamics(window=3))", "too short"),
        ("scramble(world='web')", "unknown world"),
        ("setshift(agent='sim:adaptive')", "takes no arguments"),
        ("parametrize('x', [pytest.param(1, marks=pytest.mark.shift(window=1))])", "pytest.param"),
    ],
)
def test_a_bad_marker_is_refused_unpaid(project, marker, message):
    project.write("broken.yaml", "name: x\n\tgroups: []")
    fixture = {
        "sh": "shift_result",
        "se": "shift_result",
        "sc": "scramble_result",
        "pa": "shift_result, x",
    }[marker[:2]]
    project.tests(
        f"def test_good(shift_tree): ...\n@pytest.mark.{marker}\ndef test_bad({fixture}): ..."
    )
    refused(project, message, AGENT)


@pytest.mark.parametrize("p_fail", [1, -0.1, "float('nan')"])
def test_a_bad_failure_rate_stops_collection(project, p_fail):
    marker = f"@pytest.mark.scramble(dynamics=Dynamics(p_fail={p_fail}))"
    project.tests(f"{marker}\ndef test_it(scramble_result): ...")
    result = project.run(AGENT)
    assert result.ret == pytest.ExitCode.INTERRUPTED
    assert "p_fail must be at least 0 and below 1" in result.text


def test_a_marker_of_an_unused_experiment_is_refused(project):
    project.tests("@pytest.mark.scramble(agent='sim:adaptive')\ndef test_it(shift_tree): ...")
    refused(project, "uses no scramble_... fixture", AGENT)


def test_skipped_tests_cost_nothing(project):
    project.tests("""
        @pytest.mark.skip
        def test_skip(shift_tree): ...
        @pytest.mark.skipif(True, reason="")
        def test_skipif(shift_tree): ...
        @pytest.mark.skipif("1 + 1 == 2")
        def test_text(shift_tree): ...
        @pytest.mark.xfail(run=False)
        def test_not_run(shift_tree): ...
        @pytest.mark.skipif("1 + 1 == 3")
        @pytest.mark.shift(endpoints="ABB")
        def test_runs(shift_result): ...
    """)
    result = project.run("agent=bots:agent", ONE)
    result.assert_outcomes(passed=1, skipped=3, xfailed=1)
    assert (project.turns(), "13 turns to play" in result.text) == (13, True)
    assert project.report()["complete"]


def test_the_fixtures_of_one_test_have_one_model(project):
    project.tests("""
        @pytest.mark.shift(endpoints="ABB")
        def test_it(shift_result, setshift): assert setshift.shift()["ABB"] is shift_result
    """)
    project.run("model=sim:adaptive", "model=sim:random", ONE).assert_outcomes(passed=2)


def test_only_k_and_m_count_as_narrowing_whoever_else_deselects(project):
    project.write("conftest.py", """
        def pytest_collection_modifyitems(config, items):
            config.hook.pytest_deselected(items=[items.pop()])
    """)  # fmt: skip
    tests = [f"def test_{name}(shift_tree): ..." for name in ("run", "by_k", "run_but_gone")]
    project.tests("\n".join(tests), mark="endpoints='ABB', replicates=1")
    project.run("model=sim:adaptive", "-k", "run")
    selection = project.report()["selection"]
    assert selection["deselected"] == ["test_user.py::test_by_k"]
    assert selection["dropped"] == ["test_user.py::test_run_but_gone"]


def test_paths_on_another_drive_are_named_whole_and_narrow_nothing(project, monkeypatch):
    def on_another_drive(path, start=None, relpath=os.path.relpath):
        if "pytest_setshift" in sys._getframe(1).f_globals["__name__"]:
            raise ValueError("path is on mount 'D:', start on mount 'C:'")
        return relpath(path, start)

    project.tests(mark="endpoints='ABB', replicates=1")
    monkeypatch.setattr(os.path, "relpath", on_another_drive)
    project.run("agent=bots.py:agent", "test_user.py", "--ignore=other").assert_outcomes(passed=1)
    report = project.report()
    assert report["studies"][0]["agent"] == f"{project.path.as_posix()}/bots.py:agent"
    assert report["selection"]["paths"] == []
