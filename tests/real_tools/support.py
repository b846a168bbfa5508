import sys
from pathlib import Path

SERVER = {"command": sys.executable, "args": ["-S", str(Path(__file__).with_name("server.py"))]}


def call(tool, **arguments):
    answer = tool.start(arguments).result(60)
    return answer.outcome, answer.value, answer.text


def eight_at_once(tool):
    running = [tool.start({}) for _ in range(8)]
    return [each.result(60).outcome for each in running]
