"""Measures the time and memory that `setshift scenarios` takes for 100 MB of JSON Lines.

    python benchmarks/reading_logs.py [MEGABYTES]

Each log is made up, in a temporary folder, and read by a process of its own. The goal is under a
minute and under 300 MB.
"""

import itertools
import json
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

WORDS = [f"word{number}" for number in range(5_000)]
TOOLS = [f"tool_{number}" for number in range(30)]


def conversation(rng, turns, answer_words):
    def text(words):
        return " ".join(rng.choices(WORDS, k=words))

    messages = []
    for _ in range(turns):
        key = f"call_{rng.getrandbits(64):x}"
        arguments = json.dumps({"order": rng.randrange(10**6), "note": text(2)})
        call = {"id": key, "function": {"name": rng.choice(TOOLS), "arguments": arguments}}
        messages += [
            {"role": "user", "content": text(8)},
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": key, "content": json.dumps([text(answer_words)])},
            {"role": "assistant", "content": text(8)},
        ]
    return messages


def long_conversations(rng):
    yield {"messages": conversation(rng, turns=8, answer_words=100)}


def short_conversations(rng):
    """Each has a key of its own, which must be remembered in case that it is repeated."""
    headers = {"Authorization": f"Bearer {rng.getrandbits(128):x}"}
    yield {"headers": headers, "messages": conversation(rng, turns=1, answer_words=2)}


def requests(rng):
    messages = conversation(rng, turns=8, answer_words=20)
    for end in range(1, len(messages), 2):
        response = {"choices": [{"message": messages[end]}]}
        yield {"request": {"messages": messages[:end]}, "response": response}


def spans(rng):
    trace = f"{rng.getrandbits(128):x}"
    messages = conversation(rng, turns=2, answer_words=20)
    for end in range(1, len(messages), 2):
        attributes = {
            "gen_ai.input.messages": json.dumps(messages[:end]),
            "gen_ai.output.messages": json.dumps([messages[end]]),
        }
        yield {"trace_id": trace, "span_id": f"s{end}", "start_time": end, "attributes": attributes}


def write_log(path, make, megabytes):
    rng = random.Random(0)
    records = itertools.chain.from_iterable(make(rng) for _ in itertools.count())
    with path.open("w") as file:
        size = 0
        while size < megabytes * 1e6:
            size += file.write(json.dumps(next(records)) + "\n")


def measure(log):
    """The command's first line, its seconds of CPU, and its most memory in MB."""
    command = [sys.executable, "-m", "pytest_setshift", "scenarios", log.name, "--force"]
    with subprocess.Popen(command, cwd=log.parent, stdout=subprocess.PIPE, text=True) as process:
        printed = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    megabytes = usage.ru_maxrss * bytes_per_unit / 1e6
    return printed.splitlines()[0], usage.ru_utime + usage.ru_stime, megabytes


def main():
    megabytes = float(sys.argv[1]) if len(sys.argv) > 1 else 100
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log.jsonl")
        for make in (long_conversations, short_conversations, requests, spans):
            write_log(log, make, megabytes)
            line, seconds, memory = measure(log)
            print(
                f"{make.__name__:20} {seconds:5.1f} s of CPU {memory:5.0f} MB  {line}", flush=True
            )


if __name__ == "__main__":
    main()
