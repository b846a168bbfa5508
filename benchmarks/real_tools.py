"""Measures the harness's CPU per call of a real tool, and whether slow MCP calls overlap.

    python benchmarks/real_tools.py

Each figure is a whole study's CPU over its calls, at the best of five tries. Each turn makes three
calls of a tool that does nothing.
"""

import functools
import json
import sys
import tempfile
import time
from pathlib import Path

from pytest_setshift import Domain
from pytest_setshift.core.agent import Agent
from pytest_setshift.engine.play import play
from pytest_setshift.engine.run import Run
from pytest_setshift.engine.spec import Player, Spec
from pytest_setshift.experiments.change.design import variants
from pytest_setshift.experiments.marker import MarkerArguments

CALLS = 3
REQUESTS = list("abcd")
SLOW_SERVER = """
import anyio
from mcp.server import MCPServer

server = MCPServer("slow")

@server.tool()
async def look(item: str) -> str:
    await anyio.sleep(0.5)
    return item

server.run()
"""


def look(item: str):
    return {"item": item}


def as_async(function):
    @functools.wraps(function)
    async def tool(**arguments):
        return function(**arguments)

    return tool


def own(source, **roles):
    return Domain.from_tools(source, name="own", requests={"look": REQUESTS}, **roles)


def measure(domain, replicates, calls_per_turn):
    """The seconds of CPU and of wall time that a study takes, and the calls in it."""

    def agent(turn):
        for _ in range(calls_per_turn):
            assert turn.call("look", {"item": turn.prompt})["ok"]

    given = {"domain": domain, "changes": "none", "judge": lambda turn: False}
    [variant] = variants(MarkerArguments(given, True, Domain.load))
    spec = Spec(
        design=variant.design,
        player=Player("benchmark"),
        seed=0,
        paths=variant.paths,
        replicates=replicates,
    )
    assert spec.key  # This starts any servers, which is not to be measured.
    cpu, wall = time.process_time(), time.perf_counter()
    outcome = play(spec, Agent(target=agent), range(replicates), Run(concurrency=8))
    assert not outcome.lost, outcome.lost
    calls = replicates * len(REQUESTS) * calls_per_turn
    return time.process_time() - cpu, time.perf_counter() - wall, calls


def main():
    parameters = {"type": "object", "properties": {"item": {"type": "string"}}}
    domains = {
        "simulated": Domain(
            name="simulated",
            requests={"templates": REQUESTS},
            tools=[{"name": "look", "parameters": parameters, "success": {"item": "{item}"}}],
        ),
        "faked": own([look], fakes={"look": lambda state, item: look(item)}),
        "real": own([look], run=["look"]),
        "async": own([as_async(look)], run=["look"]),
    }
    rounds = [[measure(domain, 100, CALLS) for domain in domains.values()] for _ in range(5)]
    for name, measured in zip(domains, zip(*rounds, strict=True), strict=True):
        cpu, _, calls = min(measured)
        print(f"{name:<10}{cpu / calls * 1e6:5.0f} µs of CPU per call")

    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "mcp.json")
        server = {"command": sys.executable, "args": ["-c", SLOW_SERVER]}
        file.write_text(json.dumps({"mcpServers": {"slow": server}}))
        _, wall, calls = measure(own(file, run=["look"]), 8, 1)
    print(
        f"{calls} MCP calls of 0.5 s, in 8 conversations: {wall:.2f} s; 2 s is the least possible"
    )


if __name__ == "__main__":
    main()
