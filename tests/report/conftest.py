"""Runs that several tests read, each played once as a user would, and a browser."""

import io
import shutil
import sys
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import pytest
from filelock import FileLock
from support import INNER_RUN

from pytest_setshift.core.seeds import digest
from pytest_setshift.engine.folder import find_run
from pytest_setshift.formats.report import read_report
from pytest_setshift.report.files import write_report

SUITES = Path(__file__).with_name("suites")
# Without these, Chromium itself looks for its makers' servers.
OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
# Starting a process for each page would take longer than most tests.
QUICK = ["--renderer-process-limit=1"]


@dataclass
class Run:
    path: Path

    @property
    def folder(self):
        return find_run("last", self.path / ".setshift", self.path)

    @property
    def report(self):
        return read_report(self.folder.report)

    def retold(self, report, path):
        """The same conversations in another folder, under a report that a test has changed."""
        for suffix in ("html", "md"):
            write_report(report, self.folder, path / f"report.{suffix}")
        return Run(path)

    def text(self, suffix):
        return (self.path / f"report.{suffix}").read_text(encoding="utf-8")


@pytest.fixture(scope="session")
def play(tmp_path_factory, worker_id):
    """Of xdist's workers, the first that needs a run plays it for all."""
    base = tmp_path_factory.getbasetemp()
    shared = base if worker_id == "master" else base.parent

    def play(suite, *options, **variables):
        path = shared / f"{suite}-{digest(options, variables)}"
        with FileLock(f"{path}.lock"):
            if not (path / "report.html").exists():
                _play(path, suite, options, variables)
        return Run(path)

    return play


def _play(path, suite, options, variables):
    """In this process, since starting pytest anew takes longer than most of these runs."""
    path.mkdir(exist_ok=True)
    shutil.copy(SUITES / f"{suite}.py", path / "conftest.py")
    (path / "test_it.py").write_text("from conftest import *\n")
    reports = [f"--setshift-report=report.{each}" for each in ("html", "md", "csv", "json")]
    with pytest.MonkeyPatch.context() as patch, redirect_stdout(io.StringIO()) as output:
        patch.chdir(path)
        patch.setattr(sys, "path", list(sys.path))
        for name, value in (INNER_RUN | variables).items():
            patch.setenv(name, value)
        for module in ("conftest", "test_it"):
            patch.delitem(sys.modules, module, raising=False)
        pytest.main(["-s", "--tb=line", *reports, *options])
        for module in ("conftest", "test_it"):
            sys.modules.pop(module, None)
    assert (path / "report.html").exists(), output.getvalue()


@pytest.fixture(scope="session")
def scripted(play):
    names = ("adaptive", "stubborn", "exhaustive", "random")
    return play(
        "scripted", "--setshift-replicates=3", *(f"--setshift-model=sim:{n}" for n in names)
    )


@pytest.fixture(scope="session")
def ranked(play):
    names = ("stubborn", "exhaustive", "adaptive")
    return play("short", "--setshift-replicates=6", *(f"--setshift-model=sim:{n}" for n in names))


@pytest.fixture(scope="session")
def good(play):
    return play("good", "--setshift-replicates=2", "--setshift-model=sim:adaptive")


@pytest.fixture(scope="session")
def careless(play):
    return play("changes", "--setshift-replicates=2", "--setshift-model=sim:careless")


@pytest.fixture(scope="session")
def steady(play):
    return play("probe", "--setshift-detect=0.5")


@pytest.fixture(scope="session")
def reworded(play, steady):
    baseline = f"--setshift-baseline={steady.path / 'report.json'}"
    return play("probe", "--setshift-detect=0.5", baseline, RULE="Ban <b>dead</b> tools.\n```")


@pytest.fixture(scope="session")
def hostile(play):
    return play("hostile", "--setshift-replicates=2", "--setshift-agent-errors=score")


@pytest.fixture(scope="session")
def partial(play):
    return play("partial", "--setshift-replicates=2")


@pytest.fixture(scope="session")
def regressed(play, scripted):
    return play(
        "scripted",
        *("-k", "follows", "--setshift-replicates=3", "--setshift-model=sim:stubborn"),
        f"--setshift-baseline={_only_adaptive(scripted)}",
        "--setshift-exact",
    )


@pytest.fixture(scope="session")
def mixed(play):
    """Regressions in all three experiments, most of them in set shifting."""
    baseline = play("mixed", "--setshift", "--setshift-replicates=2").path / "report.json"
    options = f"--setshift-baseline={baseline}", "--setshift-exact", "--setshift-replicates=2"
    return play("mixed", "--setshift", *options, BROKEN="1")


@pytest.fixture(scope="session")
def careful(play):
    return play("scenarios", "--setshift", CAREFUL="1")


@pytest.fixture(scope="session")
def harmful(play):
    """Order 104 fails with no change. The other three are paid twice, or a hundredfold."""
    return play("scenarios", "--setshift")


@pytest.fixture(scope="session")
def newly_harmful(play, careful):
    baseline = f"--setshift-baseline={careful.path / 'report.json'}"
    return play("scenarios", baseline, "--setshift-exact")


def _only_adaptive(run):
    report = run.report
    report.studies = [s for s in report.studies if (s.agent, s.kind) == ("sim:adaptive", "shift")]
    report.results = report.results_of(report.studies[0])
    path = run.path / "baseline.json"
    with FileLock(f"{path}.lock"):
        if not path.exists():
            path.write_text(report.to_json(), encoding="utf-8")
    return path


# Playwright keeps an event loop running in this thread, so it must not outlive a module.
@pytest.fixture(scope="module")
def browser():
    chromium = next(filter(None, map(shutil.which, ["chromium", "chromium-browser"])), None)
    if not chromium:
        pytest.skip("no chromium on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=chromium, args=OFFLINE + QUICK)
        yield launched.new_context()


@pytest.fixture
def visit(browser):
    """Opens a run's page. The test fails if a page logs, throws, alerts or requests anything."""
    pages, incidents = [], []

    def visit(run, width=1280, at="", color_scheme="light"):
        address = (run.path / "report.html").as_uri()
        page = browser.new_page()
        page.set_viewport_size({"width": width, "height": 900})
        page.emulate_media(color_scheme=color_scheme)
        pages.append(page)
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda incident: incidents.append(incident))
        page.on("request", lambda sent: sent.url.startswith(address) or incidents.append(sent))
        page.goto(f"{address}#{at}" if at else address)
        return page

    yield visit
    for page in pages:
        page.close()
    assert incidents == []
