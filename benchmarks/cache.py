"""What the order of segments costs against a prompt cache that forgets. Time is simulated.

The requests are those of the plan: the reference agent's, on the `scheduling` domain. The cache
is Anthropic's, at its strictest. A request reads what the one before it wrote, but only if that
was written or read in the last five minutes, and was not still being written.
"""

import heapq
import random
import statistics
from dataclasses import replace

from playing import shift

from pytest_setshift.core.prices import Price
from pytest_setshift.engine.forecast import Forecast
from pytest_setshift.engine.scheduler import JobQueue
from pytest_setshift.engine.spec import Player, Spec

REPLICATES = 16
LIFETIME = 300
SECONDS_PER_REQUEST = 4
PRICE = Price(input=1, output=0, cached=0.1, cache_write=1.25)
TARGET = 1.05


def requests_of(design):
    """Each segment's requests. The replicates that the plan rehearses stand for the others."""
    paths = tuple(design.paths)
    spec = Spec(design=design, player=Player("model"), seed=0, paths=paths, replicates=REPLICATES)
    rehearsed = Forecast(spec, agent=None, jobs=(), reused=0, sources=()).rehearsed_requests()
    step = len({job.replicate for job in rehearsed})
    return {
        replace(job, replicate=replicate): requests
        for job, requests in rehearsed.items()
        for replicate in range(job.replicate, REPLICATES, step)
    }


def simulate(requests, turns, concurrency, seconds):
    """The cost of input and the wall time, each against its ideal."""
    queue = JobQueue(requests, turns, concurrency)
    running = []
    cached_between = {}  # for each finished job, when its conversation can be read from the cache
    now = busy = surcharge = 0
    while queue or running:
        while queue and len(running) < concurrency:
            job = queue.pop()
            durations = [seconds() for _ in requests[job]]
            if job.parent:
                start, end = cached_between[job.parent]
                if not start <= now <= end:
                    history = requests[job][0].cached_tokens
                    surcharge += history * (PRICE.cache_write - PRICE.cached) / 1e6
                if now > end:
                    start = now + durations[0]
                cached_between[job.parent] = (start, now + LIFETIME)
            busy += sum(durations)
            heapq.heappush(running, (now + sum(durations), job.replicate, job.path, job))
        now, *_, job = heapq.heappop(running)
        cached_between[job] = (now, now + LIFETIME)
        queue.finish(job)
    ideal = sum(PRICE.of(usage) for segment in requests.values() for usage in segment)
    return 1 + surcharge / ideal, now / (busy / concurrency)


def main():
    rng = random.Random(0)
    latencies = {
        "4 s": (1, lambda: SECONDS_PER_REQUEST),
        "2 to 6 s": (20, lambda: SECONDS_PER_REQUEST * rng.uniform(0.5, 1.5)),
    }
    worst = 0
    for schedule in ("short", "paper"):
        design = shift(schedule)
        requests = requests_of(design)
        for concurrency in (4, 8, 16):
            for name, (runs, seconds) in latencies.items():
                results = [
                    simulate(requests, design.setting.turns, concurrency, seconds)
                    for _ in range(runs)
                ]
                cost, wall = map(statistics.mean, zip(*results, strict=True))
                worst = max(worst, cost)
                print(
                    f"{schedule}, {concurrency:2} at once, {name:8} a request: "
                    f"input {cost:.3f}x, wall time {wall:.2f}x the ideal"
                )
    print(f"prompt cache: at worst {worst:.3f}x the ideal cost of input; the target is {TARGET}x")


if __name__ == "__main__":
    main()
