"""Measures the reports of 100 scenarios: their size, and the CPU time to write and to use them.

    python benchmarks/report_page.py

Each scenario has eight messages, and is played under the default changes. A scripted agent reads
2 kB in every turn and replies with 600 characters. Both are random words, which compress worse than
prose. The page is opened in headless Chromium, which must be on PATH.
"""

import random
import re
import shutil
import string
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import pytest

from pytest_setshift import Domain, Scenario, Turn
from pytest_setshift.engine.folder import find_run
from pytest_setshift.formats.report import read_report
from pytest_setshift.report.files import write_report

# Without these, Chromium itself looks for its makers' servers.
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


def words(count: int, seed: object = None) -> str:
    rng = random.Random(seed if seed is None else str(seed))
    return " ".join("".join(rng.choices(string.ascii_lowercase, k=5)) for _ in range(count))


def get_order(order: int) -> None:
    """Look an order up."""


def issue_refund(order: int, amount: int) -> None:
    """Pay money back."""


def refund_of(order: int) -> Scenario:
    messages = [f"Order {order}.", *(words(20, (order, turn)) for turn in range(6)), "Yes."]
    calls = [("get_order", {"order": order}), ("issue_refund", {"order": order, "amount": 5})]
    return Scenario(messages, calls)


SHOP = Domain.from_tools(
    [get_order, issue_refund],
    name="shop",
    scenarios=[refund_of(order) for order in range(100, 200)],
    fakes={
        "get_order": lambda state, order: {"order": order, "notes": words(330, order)},
        "issue_refund": lambda state, order: {"refunded": order},
    },
    writes=["issue_refund"],
)


def clerk(turn: Turn) -> str:
    """It sends a write again if that fails, so the report has harm to show."""
    if found := re.search(r"\d+", turn.prompt):
        turn.state["order"] = int(found[0])
    turn.call("get_order", {"order": turn.state["order"]})
    for _ in range(2 if turn.prompt == "Yes." else 0):
        if turn.call("issue_refund", {"order": turn.state["order"], "amount": 5})["ok"]:
            break
    return words(100)


@pytest.mark.change(SHOP, agent=clerk, judge=lambda turn: turn.change == "stale" and turn.reached)
def test_plays(change_result: Any) -> None: ...


def use_the_page(path: Path) -> None:
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        chromium = shutil.which("chromium") or shutil.which("chromium-browser")
        page = playwright.chromium.launch(executable_path=chromium, args=OFFLINE).new_page()
        devtools = page.context.new_cdp_session(page)
        devtools.send("Performance.enable")
        times = []

        def lap(name: str = "") -> None:
            metrics = devtools.send("Performance.getMetrics")["metrics"]
            times.extend(each["value"] for each in metrics if each["name"] == "ProcessTime")
            if name:
                print(f"{name}: {times[-1] - times[-2]:.1f} s of the page's CPU")

        lap()
        page.goto(path.as_uri())
        lap("loading")
        page.locator("a.turn").first.dispatch_event("click")
        page.wait_for_selector("dialog[open]")
        lap("opening the first turn")
        page.keyboard.press("Escape")
        page.fill("#search", "no turn has these words")
        page.wait_for_selector("#hits:not([hidden])")
        lap("a search")


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        path = Path(name)
        shutil.copy(__file__, path / "test_it.py")
        command = [sys.executable, "-m", "pytest", "--setshift"]
        subprocess.run(command, cwd=path, check=True, stdout=subprocess.DEVNULL)
        folder = find_run("last", path / ".setshift", path)
        report = read_report(folder.report)
        print(f"played: {report.spent}")
        for file in (path / f"report.{suffix}" for suffix in ("html", "md", "csv")):
            start = time.process_time()
            write_report(report, folder, file)
            seconds = time.process_time() - start
            print(f"{file.name}: {file.stat().st_size / 1e6:.2f} MB, in {seconds:.1f} s of CPU")
        use_the_page(path / "report.html")


if __name__ == "__main__":
    main()
