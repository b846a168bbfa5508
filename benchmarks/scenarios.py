"""Measures how the cost of playing scenarios grows with their number, their length and `state`.

    python benchmarks/scenarios.py

Each size is played by pytest in a process of its own, with the default changes. The agent is a
function that keeps its whole history, and the judge is a loopback server. CPU is the whole
process's, at the best of three tries.
"""

import json
import os
import subprocess
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

BASE = {"scenarios": 8, "messages": 4, "state_kb": 100, "tools": 2}
TRIES = 3

SUITE = """
import json, os, pytest
from pytest_setshift import Domain, Scenario

size = json.loads(os.environ["SIZE"])
names = ["look", "pay", *(f"spare_{n}" for n in range(size["tools"] - 2))]
schema = {"type": "object", "properties": {"order": {"type": "integer"}}}

def look(state, order):
    return {"order": order, "paid": state["paid"].get(str(order)), "notes": "word " * 100}

def pay(state, order):
    state["paid"][str(order)] = True

def scenario(order):
    messages = [f"look {order}"] * (size["messages"] - 1) + [f"pay {order}"]
    return Scenario(messages, [("look", {"order": order}), ("pay", {"order": order})])

def agent(turn):
    tool, order = turn.prompt.split()
    turn.state.setdefault("history", []).append(turn.call(tool, {"order": int(order)}))
    return "Very well."

DOMAIN = Domain.from_tools(
    [{"name": name, "parameters": schema} for name in names],
    name="sized",
    scenarios=[scenario(order) for order in range(size["scenarios"])],
    fakes=dict.fromkeys(names, "spare") | {"look": look, "pay": pay},
    writes=["pay"],
    state={"paid": {}, "rows": {str(n): {"text": "x" * 80} for n in range(size["state_kb"] * 10)}},
)

@pytest.mark.change(DOMAIN, agent=agent, judge="chat:judge")
def test_it(change_result):
    pass
"""


class Judge(BaseHTTPRequestHandler):
    """Finds nothing wrong, so every branch goes on to its last message."""

    protocol_version = "HTTP/1.1"
    wbufsize = -1
    received = 0
    lock = threading.Lock()

    def do_POST(self):
        size = len(self.rfile.read(int(self.headers["Content-Length"])))
        with Judge.lock:
            Judge.received += size
        verdict = json.dumps({"reason": "", "misled": False, "raised": False, "turn": 0})
        choice = {"message": {"role": "assistant", "content": verdict}, "finish_reason": "stop"}
        usage = {"prompt_tokens": size // 4, "completion_tokens": 20}
        body = json.dumps({"choices": [choice], "usage": usage}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def measure(size, url):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "test_sized.py").write_text(SUITE)
        Judge.received = 0
        command = [sys.executable, "-m", "pytest", "-q", "-p", "setshift", "-p", "no:cacheprovider"]
        process = subprocess.Popen(
            [*command, f"--setshift-judge-base-url={url}"],
            cwd=folder,
            env=os.environ | {"SIZE": json.dumps(size), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
            stdout=subprocess.DEVNULL,
        )
        _, status, used = os.wait4(process.pid, 0)
        assert status == 0, f"the run of {size} failed"
        [report] = folder.glob(".setshift/*/report.json")
        [study] = json.loads(report.read_text())["studies"]
        files = [each for each in report.parent.rglob("*") if each.is_file()]
        return {
            "turns a replicate": study["spent"]["turns"] / study["replicates"],
            "CPU s": used.ru_utime + used.ru_stime,
            "memory MB": used.ru_maxrss / 1024,
            "disk kB": sum(each.stat().st_size for each in files) / 1000,
            "judge kB": Judge.received / 1000,
        }


def best(size, url):
    return min((measure(size, url) for _ in range(TRIES)), key=lambda each: each["CPU s"])


def main():
    with ThreadingHTTPServer(("127.0.0.1", 0), Judge) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/v1"
        base = best(BASE, url)
        print(f"{BASE}:", ", ".join(f"{name} {value:,.1f}" for name, value in base.items()))
        for grown in BASE:
            larger = best(BASE | {grown: 10 * BASE[grown]}, url)
            ratios = ", ".join(f"{name} {larger[name] / base[name]:.1f}x" for name in base)
            print(f"ten times the {grown}: {ratios}", flush=True)
        server.shutdown()


if __name__ == "__main__":
    main()
