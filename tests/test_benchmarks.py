"""The one benchmark whose time is simulated, and so gives the same figure on every machine."""

import re
import subprocess
import sys
from pathlib import Path

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"


def test_input_costs_within_five_percent_of_a_cache_that_never_misses():
    output = subprocess.check_output([sys.executable, BENCHMARKS / "cache.py"], text=True)
    costs = [float(cost) for cost in re.findall(r"input ([\d.]+)x", output)]
    # There are two schedules, three concurrencies and two kinds of latency.
    assert len(costs) == 12
    assert all(1 <= cost <= 1.05 for cost in costs)
