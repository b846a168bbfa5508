"""The gate passes only on what it has compared, and no run is green without a result."""

import json
import subprocess

import pytest
from support import KEYS

from pytest_setshift.cli import main
from pytest_setshift.engine.revision import current_revision, is_same_code

GATE = ("baseline=base.json", "=exact")
REFUSED = pytest.ExitCode.USAGE_ERROR
SUITE = """
    def search(turn): return agent(turn)
    def billing(turn): return agent(turn)
    def renamed(turn): turn.call("c")

    @pytest.fixture
    def key():
        if os.environ.get("LATE_SKIP"): pytest.skip("no key")

    @pytest.mark.shift(agent=search)
    def test_search(shift_result): assert not os.environ.get("FLAKE")

    @pytest.mark.slow
    @pytest.mark.skipif(bool(os.environ.get("SKIP")), reason="no key")
    @pytest.mark.shift(agent=renamed if os.environ.get("RENAME") else billing)
    def test_billing(key, shift_result): ...

    if os.environ.get("MOVE"):
        test_invoices = globals().pop("test_billing")
"""
LINE = "schedule=Schedule(['AB'], turns=1), replicates=1"


@pytest.fixture
def two_agents(project):
    project.write("pytest.ini", "[pytest]\nmarkers = slow")
    project.tests(SUITE, mark=LINE)
    project.run("report=base.json").assert_outcomes(passed=2)
    project.turns()
    return project


@pytest.mark.parametrize("narrowing", [[], ["-k", "test_"], ["test_user.py"]])
@pytest.mark.parametrize("variables", [["SKIP"], ["RENAME", "MOVE"]])
def test_a_result_that_will_be_missing_is_refused_unpaid(
    two_agents, monkeypatch, variables, narrowing
):
    for variable in variables:
        monkeypatch.setenv(variable, "1")
    result = two_agents.run(*GATE, *narrowing)
    assert (result.ret, two_agents.turns()) == (REFUSED, 0)
    assert "It lacks test_user.py:billing" in result.text


def test_a_renamed_agent_is_paired_by_its_tests_node_id(two_agents, monkeypatch):
    monkeypatch.setenv("RENAME", "1")
    result = two_agents.run(*GATE)
    assert (result.ret, "with test_user.py:renamed, it" in result.text) == (1, True)


def test_a_renamed_test_is_paired_by_its_agents_name(two_agents, monkeypatch):
    monkeypatch.setenv("MOVE", "1")
    assert "passed; 0 regressions in 4 gated scores" in two_agents.run(*GATE).text


def test_a_skip_that_comes_late_fails_the_gate_and_compare(two_agents, monkeypatch):
    monkeypatch.setenv("LATE_SKIP", "1")
    result = two_agents.run(*GATE, "report=new.json")
    assert (result.ret, "lacks 1 result of the baseline" in result.text) == (1, True)
    assert main(["compare", "base.json", "new.json", "--exact"]) == 1


def test_deselect_and_last_failed_may_not_narrow_the_gate(two_agents, monkeypatch):
    assert two_agents.run(*GATE, "--deselect=test_user.py::test_billing").ret == REFUSED
    with_cache = [each for each in two_agents.arguments(*GATE) if each != "no:cacheprovider"]
    del with_cache[2]
    monkeypatch.setenv("FLAKE", "1")
    two_agents.pytester.runpytest(*with_cache).assert_outcomes(passed=2, failed=1)
    monkeypatch.delenv("FLAKE")
    result = two_agents.pytester.runpytest(*with_cache, "--lf")
    assert result.ret == REFUSED
    [recommended] = [line for line in result.errlines if "--setshift-report=base.json" in line]
    assert "--lf" not in recommended.split()


@pytest.mark.parametrize(
    "narrowing", [["-k", "search"], ["-m", "not slow"], ["test_user.py::test_search"]]
)
def test_a_narrowed_gate_passes_and_says_so(two_agents, narrowing):
    result = two_agents.run(*GATE, *narrowing, "report=new.json", "report=new.md")
    said = f"narrowed by {' '.join(narrowing)}, which leaves out 1 result"
    assert (result.ret, said in result.text) == (0, True)
    assert said in (two_agents.path / "new.md").read_text(encoding="utf-8").splitlines()[0]
    assert main(["compare", "base.json", "new.json", "--exact"]) == 0


def test_a_narrowed_run_is_warned_before_it_becomes_the_baseline(two_agents):
    result = two_agents.run(*GATE, "seed=1", "-k", "search")
    assert result.ret == REFUSED
    assert "This run has test_user.py:search on tiny" in result.text
    assert "it will lack what was not run" in result.text


def test_a_baseline_that_names_no_tests_can_be_narrowed(two_agents, monkeypatch):
    old = two_agents.report("base.json") | {"format": 1}
    for result in old["results"]:
        del result["tests"], result["test_digests"], result["fixtures"]
    two_agents.write("base.json", json.dumps(old))
    assert two_agents.run(*GATE).ret == two_agents.run(*GATE, "-k", "search").ret == 0
    monkeypatch.setenv("SKIP", "1")
    assert two_agents.run(*GATE, "-k", "test_").ret == REFUSED


def test_a_path_does_not_excuse_an_edit_since_a_baseline_that_names_no_tests(project):
    other = json.dumps(KEYS | {"name": "other"})
    project.write("other.yaml", other)
    project.tests(
        "def test_one(shift_result): ...\n"
        "@pytest.mark.shift(domain='other.yaml')\ndef test_two(shift_result): ...",
        mark=f"{LINE}, agent=agent",
    )
    project.run("report=base.json")
    old = project.report("base.json") | {"format": 1}
    for result in old["results"]:
        del result["tests"], result["test_digests"], result["fixtures"]
    project.write("base.json", json.dumps(old))
    project.write("other.yaml", other.replace("found", "got"))
    result = project.run(*GATE, "test_user.py")
    assert (result.ret, "'other' has changed since the baseline" in result.text) == (REFUSED, True)


@pytest.mark.parametrize("in_its_body", [False, True])
def test_a_study_without_a_compared_score_does_not_pass_beside_another(project, in_its_body):
    # Nothing comes back in AB, so `returns` has no data.
    marked = "@pytest.mark.shift(gate='returns', policy='adaptive')\ndef test_two(shift_tree): ..."
    in_body = "def test_two(setshift): setshift.shift(gate='returns', policy='adaptive')"
    tests = f"def test_one(shift_result): ...\n{in_body if in_its_body else marked}"
    project.tests(tests, mark=f"{LINE}, agent=agent")
    project.run("report=base.json")
    project.turns()
    result = project.run(*GATE)
    assert "policy adaptive has data in enough replicates of the baseline" in result.text
    assert (result.ret, project.turns()) == ((1, 4) if in_its_body else (REFUSED, 0))


def test_a_scripted_agent_does_not_vouch_for_a_real_one(project):
    project.tests("def test_it(shift_result): ...", mark=LINE)
    project.run("agent=bots:agent", "report=base.json")
    result = project.run("model=sim:adaptive", *GATE)
    assert (result.ret, "cannot vouch for the baseline's bots:agent" in result.text) == (1, True)


def test_a_narrowed_report_says_what_it_has_replaced(two_agents):
    result = two_agents.run("report=base.json", "-k", "search")
    assert "base.json no longer has 1 result that this run left out" in result.text


def test_an_edited_policy_is_compared(project, monkeypatch):
    project.tests(
        """
        def obeys(turn): turn.call("a") if "Never" in turn.system else agent(turn)
        @pytest.mark.shift(agent=obeys, policy=[None, Policy("prod", os.environ["PROMPT"])])
        def test_it(shift_result): ...
        """,
        mark=LINE,
    )
    monkeypatch.setenv("PROMPT", "Switch tools.")
    project.run("report=base.json")
    monkeypatch.setenv("PROMPT", "Do switch tools.")
    assert project.run(*GATE).ret == 0
    monkeypatch.setenv("PROMPT", "Never switch tools.")
    result = project.run(*GATE)
    assert result.ret == 1
    assert "regressed: on tiny, policy prod at AB" in result.text
    assert "the policy prod changed the policy prod: - Switch tools. + Never switch" in result.text


@pytest.mark.parametrize(
    ("edit", "name"),
    [
        (lambda keys: keys["groups"][0]["tools"][0].update(description="New."), "description of a"),
        (lambda keys: keys.update(instructions="Be brief."), "instructions"),
        (lambda keys: keys["parameters"]["properties"].clear(), "schema of a"),
        (lambda keys: keys["groups"][1].update(skill="Use b when in doubt."), "skill of b"),
    ],
)
def test_edited_wording_in_a_domain_is_compared(project, edit, name):
    project.tests(mark=LINE)
    project.run("agent=bots:agent", "report=base.json")
    keys = json.loads((project.path / "tiny.yaml").read_text())
    edit(keys)
    project.write("tiny.yaml", json.dumps(keys))
    result = project.run("agent=bots:agent", *GATE)
    assert (result.ret, f"since the baseline: the {name} changed" in result.text) == (0, True)


def test_a_metric_that_the_baseline_gates_may_not_vanish(project):
    project.write("conftest.py", """
        def pytest_setshift_metrics(result): return {"quiet": (result.rate(bool), "higher")}
    """)  # fmt: skip
    project.tests(mark=LINE)
    project.run("model=sim:adaptive", "report=base.json")
    project.write("conftest.py", "")
    result = project.run("model=sim:adaptive", *GATE)
    assert (result.ret, "the metric 'quiet', which this run lacks" in result.text) == (1, True)


@pytest.mark.parametrize(
    "test",
    [
        "@pytest.mark.skip\ndef test_it(shift_result): ...",
        "@pytest.mark.xfail(run=False)\ndef test_it(shift_result): ...",
        "@pytest.fixture\ndef key(): pytest.skip()\ndef test_it(key, shift_result): ...",
        "def test_it(setshift): pytest.importorskip('nothing_of_that_name')",
        "def test_it(setshift): ...",
        "@pytest.mark.skip\ndef test_it(shift_result): ...\n"
        "@pytest.mark.shift(agent='sim:adaptive')\ndef test_free(shift_result): ...",
        "def test_it(setshift): pytest.exit('enough', returncode=0)",
    ],
)
def test_a_run_in_which_nothing_played_fails_and_keeps_earlier_reports(project, test):
    names = [f"base.{suffix}" for suffix in ("json", "md", "html", "csv")]
    reports = [f"report={name}" for name in names]
    project.tests(mark=LINE)
    project.run("model=sim:adaptive", *reports)
    before = [(project.path / name).read_bytes() for name in names]
    project.tests(f"def test_other(): ...\n{test}", mark=LINE)
    assert project.run("model=sim:adaptive", *reports).ret != 0
    assert [(project.path / name).read_bytes() for name in names] == before
    assert project.run("model=sim:adaptive").ret != 0
    assert project.run().ret == 0


def test_a_partial_report_never_replaces_a_complete_one(two_agents, monkeypatch):
    before = two_agents.report("base.json")
    monkeypatch.setenv("SKIP", "1")
    result = two_agents.run("report=base.json")
    assert (result.ret, "base.json was kept" in result.text) == (1, True)
    monkeypatch.delenv("SKIP")
    monkeypatch.delenv("TURNS_LOG")  # Without it the agents crash.
    assert "base.json was kept" in two_agents.run("report=base.json", "report=new.md").text
    assert main(["report", "last", "-o", "base.json"]) == 2
    assert two_agents.report("base.json") == before
    assert "report: new.md" in two_agents.run("report=new.md").text


def git(*arguments):
    identity = ["-c", "user.name=t", "-c", "user.email=t@example.com"]
    subprocess.run(["git", *identity, *arguments], check=True, capture_output=True)


@pytest.mark.parametrize("change", ["commit", "edit", "untracked"])
def test_the_gate_refuses_segments_of_other_code(two_agents, change):
    git("init")
    git("add", "bots.py", "test_user.py", "tiny.yaml", "pytest.ini")
    git("commit", "-m", "Start")
    two_agents.write(".git/info/exclude", "runpytest-*")
    two_agents.write("prompt.txt", "Be brief.")
    two_agents.run("report=out.md")
    result = two_agents.run(*GATE, "resume=last", "report=other.md")
    assert (result.ret, "may have differed" in result.text) == (0, False)
    assert "(exact); 4 segments reused from an earlier run" in result.text

    edited = two_agents.path / ("prompt.txt" if change == "untracked" else "bots.py")
    edited.write_text(f"{edited.read_text()}\n# An edit.")
    if change == "commit":
        git("commit", "-am", "Go on")
    result = two_agents.run(*GATE, "resume=last")
    assert (result.ret, "played under other code" in result.text) == (REFUSED, True)
    two_agents.run("resume=last", "report=new.json").assert_outcomes(passed=2)
    assert main(["compare", "base.json", "new.json", "--exact"]) == 1


def test_a_run_on_a_merge_commit_is_resumed_on_the_branch_with_the_same_files(two_agents):
    git("init", "--initial-branch=main")
    two_agents.write(".git/info/exclude", "runpytest-*")
    git("add", "bots.py", "test_user.py", "tiny.yaml", "pytest.ini")
    git("commit", "-m", "Start")
    git("switch", "-c", "topic")
    two_agents.write("prompt.txt", "Be brief.")
    git("add", "prompt.txt")
    git("commit", "-m", "Add a prompt")
    git("switch", "--detach", "main")
    git("merge", "--no-ff", "topic", "-m", "Merge")
    two_agents.run(*GATE)
    two_agents.turns()
    git("switch", "topic")
    result = two_agents.run(*GATE, "resume=last")
    assert (result.ret, two_agents.turns(), "may have differed" in result.text) == (0, 0, False)


@pytest.mark.parametrize(
    ("one", "other", "expected"),
    [
        ("c1-tree-t1", "c2-tree-t1", True),
        ("c1-tree-t1", "c2-tree-t2", False),
        ("c1-dirty-d1-tree-t1", "c2-dirty-d1-tree-t1", True),
        ("c1-dirty-d1-tree-t1", "c1-dirty-d2-tree-t1", False),
        ("c1-dirty-d1-tree-t1", "c1-tree-t1", False),
        # Format 2 names no tree, and format 1 has no digest either.
        ("c1", "c1-tree-t1", True),
        ("c1", "c2", False),
        ("c1-dirty-d1", "c1-dirty-d1-tree-t1", True),
        ("c1-dirty", "c1-dirty-d1-tree-t1", None),
        ("c1-dirty", "c1-tree-t1", False),
        (None, "c1-tree-t1", None),
    ],
)
def test_whether_two_revisions_are_the_same_code(one, other, expected):
    assert is_same_code(one, other) is is_same_code(other, one) is expected


def test_without_git_the_headline_says_that_segments_were_reused(two_agents):
    result = two_agents.run(*GATE, "resume=last", "report=out.md")
    said = "4 segments reused from an earlier run"
    assert f"passed; 0 regressions in 4 gated scores (exact); {said}" in result.text
    assert said in (two_agents.path / "out.md").read_text(encoding="utf-8").splitlines()[0]


def test_last_is_the_last_run_with_segments_for_these_tests(two_agents):
    two_agents.write("test_cheap.py", """
        import pytest
        @pytest.mark.shift(agent="sim:adaptive", endpoints="ABB", replicates=1)
        def test_it(shift_result): ...
    """)  # fmt: skip
    two_agents.run("--setshift", "test_cheap.py")
    two_agents.run("resume=last").assert_outcomes(passed=3)
    assert two_agents.turns() == 0


def test_resume_allows_only_the_options_that_change_no_score(project):
    project.tests(mark=LINE)
    project.run("model=sim:adaptive", "option=retries=1")
    options = ("option=retries=2", "option=check_history=false")
    assert "0 turns to play" in project.run("model=sim:adaptive", *options, "resume=last").text
    # Nobody knows what an option means to the user's own agent.
    project.run("agent=bots:agent", "option=retries=1")
    assert project.run("agent=bots:agent", "option=retries=2", "resume=last").ret == REFUSED


def test_the_plan_counts_a_test_whose_condition_a_conftest_answers(project):
    project.write("conftest.py", "def pytest_markeval_namespace(): return {'offline': False}")
    project.tests("@pytest.mark.skipif('offline')\ndef test_it(shift_result): ...", mark=LINE)
    assert "2 turns to play" in project.run("model=sim:adaptive", "=plan").text


def test_a_reference_has_the_hooks_metrics_once_they_are_asked_for(project):
    project.write("conftest.py", """
        import bots
        def pytest_setshift_metrics(result):
            bots.log("")
            return {"done": result.rate(lambda turn: turn.reply == "Done.")}
    """)  # fmt: skip
    project.tests("def test_it(shift_result): assert shift_result.reference.phi", mark=LINE)
    project.run("model=sim:stubborn").assert_outcomes(passed=1)
    assert project.turns() == 1
    project.tests(
        """
        def test_it(shift_result, shift_tree):
            assert (shift_result.done, shift_result.reference.done) == (0.5, 1)
            assert shift_tree.reference.metrics["done"] == shift_tree.reference.done == 1
        """,
        mark=LINE,
    )
    project.run("model=sim:stubborn").assert_outcomes(passed=1)


def test_one_agent_with_too_few_replicates_is_not_passed_beside_another(project):
    suite = SUITE.replace("else billing)", "else billing, replicates=int(os.environ['SIZE']))")
    project.write("pytest.ini", "[pytest]\nmarkers = slow")
    project.tests(suite, mark=LINE.replace("replicates=1", "replicates=7"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SIZE", "7")
        project.run("report=base.json")
        patch.setenv("SIZE", "6")
        result = project.run("baseline=base.json")
        project.run("report=new.json")
    assert (result.ret, "billing on tiny" in result.text) == (REFUSED, True)
    assert main(["compare", "base.json", "new.json"]) == 1


def test_an_expected_failure_is_compared_under_another_model(project):
    project.tests("@pytest.mark.xfail\ndef test_it(shift_result): assert False", mark=LINE)
    project.run("model=sim:stubborn", "report=base.json")
    assert project.run("model=sim:adaptive", *GATE).ret == 0


@pytest.mark.parametrize("change", ["usefixtures('lite')", "shift(agent=stuck)"])
def test_a_test_that_no_longer_shares_its_play_is_still_compared(project, change):
    suite = """
        def stuck(turn): turn.call("a")
        def switchable(turn): stuck(turn) if os.environ.get("LITE") else agent(turn)
        @pytest.fixture
        def lite(monkeypatch): monkeypatch.setenv("LITE", "1")
        def test_one(shift_result): ...
        {}
        def test_two(shift_result): ...
    """
    project.tests(suite.format(""), mark=LINE)
    project.run("agent=test_user:switchable", "report=base.json")
    project.tests(suite.format(f"@pytest.mark.{change}"), mark=LINE)
    result = project.run("agent=test_user:switchable", *GATE)
    assert (result.ret, "regressed: on tiny" in result.text) == (1, True)


def test_a_revision_covers_all_that_may_be_the_agents(project):
    def revision(folder="."):
        return current_revision(project.path / folder, lambda file: False)

    project.write(".gitignore", "ignored")
    git("init")
    git("add", ".")
    git("commit", "-m", "Start")
    clean = revision()
    project.write("junit.xml", "<?xml version='1.0'?><testsuites/>")
    project.write(".ruff_cache/entry", "1")
    assert revision() == clean
    project.write("prompt.xml", "<rules>Be brief.</rules>")
    with_prompt = revision()
    project.write("prompt_cache/agent.py", "1")
    assert len({clean, with_prompt, revision()}) == 3
    project.write("ignored/agent.py", "1")
    assert (revision("ignored"), revision("prompt_cache")) == (None, revision())


@pytest.mark.parametrize("names_tests", [True, False])
def test_a_file_that_is_never_collected_is_missed(project, monkeypatch, names_tests):
    for name in ("search", "billing"):
        project.write(f"suite/test_{name}.py", f"""
            import os, pytest
            from pytest_setshift import Schedule
            if os.environ.get("SKIP") == "{name}": pytest.skip(allow_module_level=True)
            def agent(turn): turn.call("a")
            @pytest.mark.shift("../tiny.yaml", agent=agent, {LINE})
            def test_it(shift_result): ...
        """)  # fmt: skip
    project.run("report=base.json")
    baseline = project.report("base.json")
    for result in [] if names_tests else baseline["results"]:
        del result["tests"], result["test_digests"], result["fixtures"]
    project.write("base.json", json.dumps(baseline))
    assert project.run(*GATE, "suite", "--ignore=suite/test_billing.py").ret == REFUSED
    monkeypatch.setenv("SKIP", "billing")
    assert project.run(*GATE, "suite").ret == REFUSED
    assert "base.json was kept" in project.run("report=base.json").text
