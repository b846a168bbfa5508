"""What the harness costs beside the model: CPU, wall time, memory, scaling and start-up."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from peers import work

HERE = Path(__file__).parent.resolve()
ENVIRONMENT = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"} | {
    "DO_NOT_TRACK": "1",
    "PYDANTIC_AI_NO_BANNER": "1",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}
DOMAIN = {
    "name": "bench",
    "instructions": work.SYSTEM,
    "requests": {"templates": [work.PROMPT]},
    "parameters": work.SCHEMA,
    "success": work.SLOTS,
    "groups": [
        {
            "name": group,
            "tools": [
                {"name": n, "description": work.DESCRIPTION} for n in work.TOOLS if group in n
            ],
        }
        for group in work.GROUPS
    ],
}
# From the first test to the end of pytest, so with saving, scoring, the reference and the summary.
CONFTEST = """
import json, time
def pytest_collection_finish(): global started; started = time.process_time()
def pytest_unconfigure(): print(json.dumps({"cpu": time.process_time() - started}))
"""
# Imports are counted on neither side, so the test imports what would be imported on first use.
TEST = """
import httpcore, pytest, tabulate
import pytest_setshift.experiments.shift.view
from pytest_setshift import Schedule
@pytest.mark.shift(domain="bench.yaml", schedule={schedule})
def test_it(shift_tree): pass
"""
SCENARIOS_TEST = f"""
import httpcore, pytest, tabulate
import pytest_setshift.experiments.change.scenarios.view
from pytest_setshift import Domain, Scenario
names = {work.TOOLS}
tool = {{"description": {work.DESCRIPTION!r}, "parameters": {work.SCHEMA}}}
calls = [(names[0], {{"person": "the lead", "day": "Monday"}})]
scenarios = [Scenario([{work.PROMPT!r} + f" ({{n}})"] * 4, calls) for n in range(32)]
DOMAIN = Domain.from_tools(
    [tool | {{"name": name}} for name in names],
    name="bench",
    scenarios=scenarios,
    fakes=dict.fromkeys(names, {work.SLOTS}),
)
@pytest.mark.change(DOMAIN, changes=["down", "flaky"], judge=lambda turn: False)
def test_it(change_tree): pass
"""
# It tries the first tool of each group, over HTTP if it is given an address.
AGENT = """
import httpx
client = httpx.Client()
def agent(turn):
    if turn.options.get("remembers"):
        turn.state.setdefault("history", []).append(f"{turn.seed:020}" * 50)
    for group in "ab":
        if url := turn.options.get("url"):
            worked = client.get(f"{url}/{group}/0").is_success
        else:
            worked = turn.call(f"{group}0")["ok"]
        if worked:
            return "Done."
"""


@contextmanager
def server(latency):
    command = [sys.executable, HERE / "server.py", str(latency)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield f"http://127.0.0.1:{process.stdout.readline().strip()}/v1"
        finally:
            process.kill()


def run(command, files=None):
    """A command's own figures, with its wall time, peak memory and what it left on disk."""
    with tempfile.TemporaryDirectory() as name:
        for file, text in (files or {}).items():
            Path(name, file).write_text(text)
        started = time.perf_counter()
        process = subprocess.Popen(command, cwd=name, env=ENVIRONMENT, stdout=subprocess.PIPE)
        output = process.stdout.read()
        _, status, resources = os.wait4(process.pid, 0)
        wall = time.perf_counter() - started
        assert status == 0, output.decode()
        disk = sum(f.stat().st_size for f in Path(name).glob(".setshift/**/*") if f.is_file())
        reports = [json.loads(f.read_bytes()) for f in Path(name).glob(".setshift/*/report.json")]
    requests = sum(s["spent"]["usage"]["requests"] for each in reports for s in each["studies"])
    figures = {
        "requests": requests,
        "wall": wall,
        "MB": resources.ru_maxrss / 1024,
        "disk": disk / 1e6,
    }
    return figures | json.loads(output.splitlines()[-1])


def ours(schedule, domain=DOMAIN, **options):
    flags = [f"--setshift-{name.replace('_', '-')}={value}" for name, value in options.items()]
    files = {"bench.yaml": json.dumps(domain), "conftest.py": CONFTEST, "bot.py": AGENT}
    files["test_bench.py"] = TEST.format(schedule=schedule)
    return run([sys.executable, "-m", "pytest", "-q", *flags], files)


def peer(python, script, *arguments):
    return run([python, HERE / "peers" / script, *map(str, arguments)])


def on_a_tree(schedule, url, threads, pairs):
    """Pairs of runs, of the bare loop and of ours. They alternate, as a machine's speed drifts."""
    model = {"model": "chat:bench", "base_url": url, "concurrency": threads, "replicates": threads}
    return [
        (
            peer(sys.executable, "bare_threads.py", url, threads, schedule),
            ours(repr(schedule), **model),
        )
        for _ in range(pairs)
    ]


def show_cpu(name, pairs, requests):
    ratios = sorted(own["cpu"] / bare["cpu"] for bare, own in pairs)
    bare, own = (
        1000 * statistics.median(each["cpu"] for each in side) / requests
        for side in zip(*pairs, strict=True)
    )
    print(
        f"{name:16} {own:.2f} ms of CPU per request against {bare:.2f} ms: "
        f"{statistics.median(ratios):.2f}x, from {ratios[0]:.2f}x to {ratios[-1]:.2f}x"
    )


def cpu():
    """Eight replicates at a concurrency of eight, which are the defaults."""
    with server(0) as url:
        for schedule, pairs in [("short", 15), ("paper", 3)]:
            requests = 8 * 2 * sum(work.segments(schedule).values())
            show_cpu(schedule, on_a_tree(schedule, url, 8, pairs), requests)


def cpu_of_scenarios():
    """The built-in loop on 32 scenarios of four messages, beside the bare loop on `short`."""
    files = {"conftest.py": CONFTEST, "test_bench.py": SCENARIOS_TEST}
    bare_requests = 8 * 2 * sum(work.segments("short").values())
    with server(0) as url:
        flags = ["--setshift-model=chat:bench", f"--setshift-base-url={url}"]
        pairs = []
        for _ in range(5):
            bare = peer(sys.executable, "bare_threads.py", url, 8, "short")
            own = run([sys.executable, "-m", "pytest", "-q", *flags], files)
            pairs.append((bare, {"cpu": own["cpu"] * bare_requests / own["requests"]}))
    show_cpu("scenarios", pairs, bare_requests)


def against_peers(python):
    """Long conversations, one after another, since the peers cannot fork."""
    conversations, line = 8, f"Schedule(['AA'], turns={work.TURNS // 2})"
    with server(0) as url:
        model = {"model": "chat:bench", "base_url": url, "concurrency": 1}
        rows = {
            "bare httpx loop": peer(sys.executable, "bare_loop.py", url, conversations),
            "pytest-setshift": ours(line, replicates=conversations, **model),
        }
        if python:
            rows["pydantic-ai"] = peer(python, "with_pydantic_ai.py", url, conversations)
            rows["Inspect AI"] = peer(python, "with_inspect_ai.py", url, conversations)
    for name, row in rows.items():
        each = 1000 * row["cpu"] / (conversations * work.TURNS * 2)
        ratio = row["cpu"] / rows["bare httpx loop"]["cpu"]
        print(f"{name:16} {each:6.2f} ms CPU per request ({ratio:.2f}x), peak {row['MB']:.0f} MB")


def wall():
    latency = 0.05
    with server(latency) as url:
        bare, own = zip(*on_a_tree("paper", url, threads=16, pairs=3), strict=True)
    ideal = 2 * sum(work.segments("paper").values()) * latency
    for name, rows in [("bare httpx loop", bare), ("pytest-setshift", own)]:
        ratios = ", ".join(f"{row['wall'] / ideal:.2f}x" for row in rows)
        peak = max(row["MB"] for row in rows)
        print(f"{name:16} wall time {ratios} of {ideal:.1f} s, peak {peak:.0f} MB")


def of_two_groups(tools, url=None):
    def tool(group, number):
        address = {"http": f"GET {url}/{group}/{number}"} if url else {}
        return {"name": f"{group}{number}", **address}

    groups = [{"name": g, "tools": [tool(g, n) for n in range(tools // 2)]} for g in "ab"]
    return {"name": "bench", "requests": DOMAIN["requests"], "groups": groups}


def with_replicates(times):
    return ours("'paper'", model="sim:adaptive", replicates=16 * times)


def with_turns(times):
    turns = tuple(each * times for each in (15, 25, 25, 25))
    return ours(f"Schedule.tree(turns={turns})", model="sim:adaptive", replicates=16)


def with_phases(times, remembers="false"):
    line = f"Schedule(['AB' * {50 * times}], turns=1)"
    option = f"remembers={remembers}"
    return ours(line, of_two_groups(2), agent="bot:agent", option=option, replicates=2)


def with_http_tools(times):
    with server(0) as url:  # It gets no request, since the plugin answers them all.
        domain = of_two_groups(50 * times, url)
        return ours("Schedule(['ABA'])", domain, agent="bot:agent", option=f"url={url}")


def scaling():
    growing = {
        "replicates": with_replicates,
        "turns": with_turns,
        "HTTP tools": with_http_tools,
        "phases": with_phases,
        "phases, with a history": partial(with_phases, remembers="true"),
    }
    for name, play in growing.items():
        pairs = [(play(1), play(10)) for _ in range(3)]
        ratios = ", ".join(
            f"{key} {statistics.median(large[key] / small[key] for small, large in pairs):.1f}x"
            for key in ("wall", "cpu", "MB", "disk")
        )
        print(f"ten times the {name}: {ratios}")


def start_up():
    files = {"test_nothing.py": "def test_it(): pass", "conftest.py": CONFTEST}
    command = [sys.executable, "-m", "pytest", "-q"]
    pairs = [
        (run(command, files)["wall"], run([*command, "-p", "no:setshift"], files)["wall"])
        for _ in range(41)
    ]
    ratio = statistics.median(ours / without for ours, without in pairs)
    print(f"start-up, unused: {ratio:.3f}x {statistics.median(b for _, b in pairs):.2f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", type=os.path.abspath, help="a Python with the peers installed")
    parser.add_argument("parts", nargs="*", help="all by default")
    arguments = parser.parse_args()
    parts = {
        "cpu": cpu,
        "scenarios": cpu_of_scenarios,
        "peers": lambda: against_peers(arguments.peers),
        "wall": wall,
        "scaling": scaling,
        "start-up": start_up,
    }
    for part in arguments.parts or parts:
        parts[part]()
