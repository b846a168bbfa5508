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
TEST = """
import pytest
from pytest_setshift import Schedule
@pytest.mark.shift(domain="bench.yaml", schedule={schedule})
def test_it(shift_tree): pass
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
    figures = {"wall": wall, "MB": resources.ru_maxrss / 1024, "disk": disk / 1e6}
    return figures | json.loads(output.splitlines()[-1])


def ours(schedule, **options):
    flags = [f"--setshift-{name.replace('_', '-')}={value}" for name, value in options.items()]
    files = {"bench.yaml": json.dumps(DOMAIN), "conftest.py": CONFTEST}
    files["test_bench.py"] = TEST.format(schedule=schedule)
    return run([sys.executable, "-m", "pytest", "-q", *flags], files)


def peer(python, script, url, count):
    return run([python, HERE / "peers" / script, url, str(count)])


def in_turn(script, schedule, url, count, concurrency):
    """Three runs of a bare loop and three of ours, alternating, as the machine's speed drifts."""
    model = {"model": "chat:bench", "base_url": url, "concurrency": concurrency}
    bare, own = [], []
    for _ in range(3):
        bare.append(peer(sys.executable, script, url, count))
        own.append(ours(schedule, replicates=count, **model))
    return bare, own


def cpu(peers):
    conversations, line = 8, f"Schedule(['AA'], turns={work.TURNS // 2})"
    with server(0) as url:

        def median(runs):
            return sorted(runs, key=lambda each: each["cpu"])[len(runs) // 2]

        bare, own = in_turn("bare_loop.py", line, url, conversations, concurrency=1)
        rows = {"bare httpx loop": median(bare), "pytest-setshift": median(own)}
        if peers:
            rows["pydantic-ai"] = peer(peers, "with_pydantic_ai.py", url, conversations)
            rows["Inspect AI"] = peer(peers, "with_inspect_ai.py", url, conversations)
    for name, row in rows.items():
        each = 1000 * row["cpu"] / (conversations * work.TURNS * 2)
        ratio = row["cpu"] / rows["bare httpx loop"]["cpu"]
        print(f"{name:16} {each:6.2f} ms CPU per request ({ratio:.2f}x), peak {row['MB']:.0f} MB")


def wall():
    latency, threads = 0.05, 16
    with server(latency) as url:
        bare, own = in_turn("bare_threads.py", "'paper'", url, threads, concurrency=threads)
    for name, rows, turns in [
        ("bare httpx loop", bare, work.ROUNDS * work.TURNS),
        ("paper tree", own, 265),
    ]:
        ideal = turns * 2 * latency
        ratios = ", ".join(f"{row['wall'] / ideal:.2f}x" for row in rows)
        peak = max(row["MB"] for row in rows)
        print(f"{name:16} wall time {ratios} of {ideal:.1f} s, peak {peak:.0f} MB")


def scaling():
    sizes = {
        "base": ("'paper'", 16),
        "replicates": ("'paper'", 160),
        "turns": ("Schedule.tree(turns=(150, 250, 250, 250))", 16),
    }
    rounds = [
        {name: ours(s, model="sim:adaptive", replicates=n) for name, (s, n) in sizes.items()}
        for _ in range(3)
    ]
    for name in ("replicates", "turns"):
        ratios = ", ".join(
            f"{key} {statistics.median(r[name][key] / r['base'][key] for r in rounds):.1f}x"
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
    parser.add_argument("parts", nargs="*", default=["cpu", "wall", "scaling", "start-up"])
    arguments = parser.parse_args()
    parts = {
        "cpu": lambda: cpu(arguments.peers),
        "wall": wall,
        "scaling": scaling,
        "start-up": start_up,
    }
    for part in arguments.parts:
        parts[part]()
