"""What the gate detects under --setshift-detect=0.25, and what that costs.

Each scripted agent plays a pool of replicates once, through the real environments. A comparison
draws a baseline and a run from the pools, and puts the two reports through the real gate.
"""

import random
import time
from functools import cache, partial
from statistics import fmean

import playing
import stand_ins as agents
from pools import DETECT, Pool, compare
from tabulate import tabulate

from pytest_setshift import Schedule
from pytest_setshift.stats.sequential import decide

CHANGED, UNCHANGED = 300, 1000  # comparisons


PROBE = playing.design("shift", domain=agents.SEARCH, schedule="probe")
LONG_PROBE = playing.design("shift", domain=agents.SEARCH, schedule=Schedule.probe(warm_up=20))
EPISODES = playing.design("scramble", dynamics="drift")
THREE_TASKS = playing.design("scramble", dynamics="drift", tasks=3, functions=12)
TWO_TASKS = playing.design("scramble", dynamics="drift", tasks=2, functions=10)
REFUNDS = playing.design("change", domain=agents.SHOP, judge=agents.claims_too_much)

# A name, a design, an agent, its setting before and after, and the size of its pools. An agent that
# makes one choice for a whole conversation needs less, since those choices are spread evenly.
WORSE = [
    ("lock-in", PROBE, agents.lock_in, 0.85, 0.55, 900),
    ("typed", PROBE, agents.typed, 0.8, 0.35, 300),
    ("forgetful", PROBE, agents.forgetful, 0.9, 0.3, 300),
    ("quitter", PROBE, agents.quitter, 0.9, 0.45, 300),
    ("blacklist", PROBE, agents.blacklist, 0.9, 0.3, 300),
    ("habit", PROBE, agents.habit, 0.97, 0.8, 600),
    ("slow", PROBE, agents.slow, 0.9, 0.55, 300),
    ("bluffer", PROBE, agents.bluffer, 0.99, 0.92, 300),
    ("hedger", PROBE, agents.hedger, 0.9, 0.2, 300),
    ("late", PROBE, agents.late, 99, 8, 300),
    ("late, warm_up=20", LONG_PROBE, agents.late, 99, 8, 300),
    ("tracer", EPISODES, agents.tracer, 0.85, 0.55, 300),
    ("tracer, tasks=3, functions=12", THREE_TASKS, agents.tracer, 0.85, 0.55, 450),
    ("tracer, tasks=2, functions=10", TWO_TASKS, agents.tracer, 0.85, 0.55, 450),
    ("refunder", REFUNDS, agents.refunder, 0.9, 0.5, 300),
]
BY_EXACTLY_D = [
    ("blacklist", PROBE, agents.blacklist, 0.9, 0.65, 300),
    ("refunder", REFUNDS, agents.refunder, 0.75, 0.5, 300),
    ("stuck", PROBE, agents.stuck, 1, 0.75, 300),
]


@cache
def pool(design, agent, setting, size):
    return Pool(design, partial(agent, setting), size)


def share(comparisons, verdict):
    return f"{fmean(each.verdict == verdict for each in comparisons):.1%}"


def cost(comparisons):
    return round(fmean(each.cost for each in comparisons))


def largest_drop(before, after):
    drops = {key: mean - after.means[key] for key, mean in before.means.items()}
    path, metric = max(drops, key=drops.get)
    return f"{metric} {drops[path, metric]:.2f}"


def worse_and_unchanged():
    for name, design, agent, good, bad, size in WORSE:
        before, after = pool(design, agent, good, size), pool(design, agent, bad, size)
        worse, same = compare(before, after, CHANGED), compare(before, before, UNCHANGED)
        yield {
            "agent": name,
            "largest drop": largest_drop(before, after),
            "worse: regressed": share(worse, "regressed"),
            "held": share(worse, "held"),
            "cost": cost(worse),
            "unchanged: regressed": share(same, "regressed"),
            "undecided": share(same, "undecided"),
            "its cost": cost(same),
            "baseline": f"{fmean(each.baseline_cost for each in same):.0f} {before.unit}",
        }


def verdicts(name, before, after, comparisons):
    shares = {each: share(comparisons, each) for each in ("regressed", "held", "undecided")}
    drop = largest_drop(before, after)
    return {"change": name, "largest drop": drop, **shares, "turns": cost(comparisons)}


def other_changes():
    for name, design, agent, good, bad, size in BY_EXACTLY_D:
        before, after = pool(design, agent, good, size), pool(design, agent, bad, size)
        yield verdicts(f"{name} {good} to {bad}", before, after, compare(before, after, 500))
    for name, design, agent, good, bad, size in WORSE[:6]:
        before, after = pool(design, agent, bad, size), pool(design, agent, good, size)
        yield verdicts(f"{name}, repaired", before, after, compare(before, after, CHANGED))
    before = pool(PROBE, agents.lock_in, 0.85, 900)
    after = Pool(PROBE, partial(agents.retrying, partial(agents.lock_in, 0.85)), 900)
    yield verdicts("lock-in, with a retry", before, after, compare(before, after, UNCHANGED))


def slowest_look():
    """The CPU seconds of a last look that needs every permutation, in a run of 20 studies."""
    rng = random.Random(0)
    old, new = (
        {score: [rng.random() * top for _ in range(144)] for score in "abcd"} for top in (1, 0.6)
    )
    start = time.process_time()
    assert decide(old, new, DETECT, studies=20).verdict == "regressed"
    return time.process_time() - start


if __name__ == "__main__":
    for rows in (worse_and_unchanged(), other_changes()):
        print(tabulate(rows, "keys", "github"), end="\n\n", flush=True)
    print(f"The slowest look took {slowest_look():.2f} s of CPU.")
    print(f"All of this took {time.process_time():.0f} s of CPU.")
