"""The manual's samples run, and its links lead somewhere."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

import pytest_setshift
from pytest_setshift.experiments.change import diagnosis
from pytest_setshift.experiments.shift.behaviour import WORST_FIRST
from pytest_setshift.plugin.flags import FLAGS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = sorted(ROOT.glob("example_suites/*/README.md"))
README, GETTING_STARTED = PAGES[0], ROOT / "docs/getting-started.md"
# These bring agents of their own, and are run against loopback servers by other tests.
ELSEWHERE = {"agents.md", "tools.md"}


def blocks(page, language):
    text = page.read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.S | re.M)


def write_samples(project, page):
    if page == README:
        # The README's test imports the application from the next page.
        project.write("shop.py", blocks(GETTING_STARTED, "python")[0])
    for block in blocks(page, "python") + blocks(page, "yaml"):
        if name := re.match(r"# ([\w/]+\.\w+)\n", block):
            project.write(name[1], block)
        else:
            assert block in blocks(page, "yaml"), "a Python sample starts with its file's name"


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if page.name not in ELSEWHERE and blocks(page, "python")],
    ids=lambda page: page.name,
)
def test_each_pages_samples_pass(project, page):
    write_samples(project, page)
    outcomes = project.run("model=sim:adaptive").parseoutcomes()
    assert set(outcomes) == {"passed"}


def test_the_readme_shows_real_output(project):
    write_samples(project, README)
    command, shown = blocks(README, "console")[0].split("\n", 1)
    printed = project.run(*shlex.split(command)[2:]).stdout.str()
    for part in shown.split("...\n"):
        assert part in printed


def test_getting_started_leads_to_a_gate_that_passes_and_fails(project):
    write_samples(project, GETTING_STARTED)
    once, gate = (shlex.split(block)[1:] for block in blocks(GETTING_STARTED, "sh")[-2:])
    once, gate = ([part.replace("0.25", "0.5") for part in each] for each in (once, gate))
    project.run(*once, "agent=sim:careful").assert_outcomes(passed=6)
    project.run(*gate, "agent=sim:careful").assert_outcomes(passed=7)
    assert "baseline.json: FAILED" in project.run(*gate, "agent=sim:careless", "--tb=no").text


LOOP = """
import os, re

def chat(model, history, message, run_tool, on_usage):
    on_usage(input_tokens=10, output_tokens=1)
    if found := re.search(r"\\d+", message):
        history.append(run_tool("get_order", {"order": int(found[0])}))
    if message == "Yes." if "WAITS" in os.environ else "cost" not in message and found:
        run_tool("issue_refund", {"order": history[0]["order"], "amount": history[0]["total"]})
    return str(history)
"""


def test_getting_started_plays_a_loop_and_fails_it_unless_it_waits_for_a_yes(project, monkeypatch):
    write_samples(project, GETTING_STARTED)
    project.write("shop.py", blocks(GETTING_STARTED, "python")[0] + LOOP)
    test = (project.path / "test_my_scenarios.py").read_text(encoding="utf-8")
    project.write("test_my_scenarios.py", test.replace("(TOOLS)", "(TOOLS, judge=lambda _: False)"))
    options = ("agent=my_agent.py:my_agent", "replicates=3", "-k=none")
    assert "which is no yes" in project.run(*options).text
    monkeypatch.setenv("WAITS", "1")
    result = project.run(*options)
    result.assert_outcomes(passed=1)
    assert "spent: 6 turns, 6 requests, 60 tokens in" in result.text


def test_the_sample_of_a_framework_is_planned_on_the_scenarios_of_getting_started(project):
    write_samples(project, GETTING_STARTED)
    tools = (project.path / "shop.py").read_text(encoding="utf-8")
    agent = "from pydantic_ai import Agent\nagent = Agent('test', tools=TOOLS)"
    project.write("shop.py", tools + agent)
    write_samples(project, ROOT / "docs/agents.md")
    result = project.run("test_shop.py", "=plan")
    assert result.ret == 0
    assert "on shop; 8 replicates" in result.text


@pytest.mark.parametrize("page", PAGES + EXAMPLES, ids=lambda page: str(page.relative_to(ROOT)))
def test_each_link_leads_to_a_file_and_a_heading(page):
    text = re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.S)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
            assert anchor in {re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings}


def test_every_page_option_and_name_is_listed():
    readme, reference = (
        page.read_text(encoding="utf-8") for page in (README, ROOT / "docs/reference.md")
    )
    assert [page.name for page in PAGES[2:] if f"(docs/{page.name})" not in readme] == []
    assert [name for name in FLAGS if f"`--setshift-{name}" not in reference] == []
    assert [name for name in dir(pytest_setshift) if f"`{name}" not in reference] == []


def test_the_commands_of_the_ci_workflow_make_a_baseline_and_gate_on_it(project):
    project.write("pytest.ini", "[pytest]\nsetshift_model = sim:adaptive")
    project.tests(mark="schedule='probe'")
    page = ROOT / "docs/ci.md"
    once = shlex.split(blocks(page, "sh")[0].splitlines()[0], comments=True)
    [gate] = re.findall(r">-\n +pytest(.*?)\n\n", blocks(page, "yaml")[0], re.S)
    passed = [project.run(*arguments).parseoutcomes() for arguments in (once[1:], gate.split())]
    assert passed == [{"passed": 1}, {"passed": 2}]
    assert sorted(file.suffix for file in project.path.glob("out/*")) == [".html", ".md"]


def test_every_diagnosis_is_explained():
    page = (ROOT / "docs/reports.md").read_text(encoding="utf-8")
    of_changes = [*diagnosis.MISLEADS.values(), *diagnosis.DOES_NOT_SERVE.values()]
    assert [name for name in (*WORST_FIRST, *of_changes) if name not in page] == []


@pytest.mark.parametrize(("agent", "failed"), [("adaptive", 0), ("stubborn", 15)])
def test_the_example_suite_tells_an_adaptive_agent_from_a_stubborn_one(project, agent, failed):
    for file in ROOT.glob("example_suites/test_*.py"):
        shutil.copy(file, project.path)
    # sim:stubborn fails at nine endpoints, in two conditions with drift twice, on retries,
    # and under flaky.
    result = project.run(f"model=sim:{agent}", "replicates=2", "--tb=no")
    result.assert_outcomes(passed=33 - failed, failed=failed)


@pytest.mark.parametrize("model", ["anthropic:claude-sonnet-5-5", "openai:gpt-5.5", "gemini:x"])
def test_the_papers_suite_takes_any_provider(project, model):
    shutil.copytree(ROOT / "example_suites/paper", project.path / "paper")
    result = project.run(f"model={model}", "=plan", "replicates=1", "-k=devops")
    assert result.ret == 0
    assert 'reasoning="medium"' in result.text
    assert ("temperature=0.7" in result.text) == (model == "gemini:x")


def test_the_papers_suite_plans_its_turns_and_passes(project):
    shutil.copytree(ROOT / "example_suites/paper", project.path / "paper")
    turns = 16 * (3 * 265 + 2 * 50 + 2 * 60) + 20 * 11 * 5
    assert f"{turns:,} turns to play" in project.run("model=openrouter:x", "--collect-only").text
    project.run("model=sim:adaptive", "replicates=1").assert_outcomes(passed=27 + 4 + 11)
