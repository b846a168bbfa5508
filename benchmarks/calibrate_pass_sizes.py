"""Whether the size that a pass of the plain gate "could have seen" is true.

Scores are drawn at random here, and no agent plays. An unchanged build passes the real gate, which
gives its first score a size. Then further builds have that score worse by just this size, and meet
the same baseline. The gate promises to fail three in four of them.
"""

import random
import time
from itertools import product
from statistics import fmean

from tabulate import tabulate

from pytest_setshift import Estimate
from pytest_setshift.formats.report import ResultEntry
from pytest_setshift.formats.score import Score
from pytest_setshift.gate.matching import Pair
from pytest_setshift.gate.paired import FAIL_AT, paired_changes
from pytest_setshift.stats.regression import MaxT

BASELINES, WORSE_BUILDS = 40, 3
SIZES, FAMILIES = (8, 16, 32), (1, 8)
# A name, the mean, and how a replicate's value is drawn.
SCORES = [
    ("always 1", 1, lambda rng: 1),
    ("1 in 90%, else 0", 0.9, lambda rng: rng.random() < 0.9),
    ("1 in 70%, else 0", 0.7, lambda rng: rng.random() < 0.7),
    ("from 0.6 to 1", 0.8, lambda rng: rng.uniform(0.6, 1)),
]
# How a value loses a share of itself, on average.
LOSSES = {
    "some fall to 0": lambda value, share, rng: value * (rng.random() >= share),
    "all fall alike": lambda value, share, rng: value * (1 - share),
}


def result(columns):
    metrics = {str(i): Score.of(Estimate(each), "higher") for i, each in enumerate(columns)}
    labels = {"kind": "", "agent": "", "model": None, "options": {}, "seed": 0, "policy": None}
    return ResultEntry(**labels, digests={}, study="", diagnosis="", metrics=metrics)


def is_caught(old, new):
    drops = [[a - b for a, b in zip(*pair, strict=True)] for pair in zip(old, new, strict=True)]
    return MaxT(drops).p_values[0] <= FAIL_AT


def row(name, mean, draw, size, family):
    rng = random.Random(0)

    def build():
        return [[float(draw(rng)) for _ in range(size)] for _ in range(family)]

    sizes, caught = [], {loss: [] for loss in LOSSES}
    for _ in range(BASELINES):
        old = build()
        first = paired_changes([Pair(result(old), result(build()))], exact=False)[0]
        if first.could_miss_all or first.verdict == "regressed":
            continue
        sizes.append(first.detectable)
        share = min(first.detectable / mean, 1)
        for (loss, lose), _ in product(LOSSES.items(), range(WORSE_BUILDS)):
            new = build()
            new[0] = [lose(value, share, rng) for value in new[0]]
            caught[loss].append(is_caught(old, new))
    return {
        "score": name,
        "replicates": size,
        "scores": family,
        "claims a size": f"{len(sizes) / BASELINES:.0%}",
        "mean size": f"{fmean(sizes):.2f}" if sizes else "-",
        **{f"caught if {loss}": f"{fmean(v):.0%}" if v else "-" for loss, v in caught.items()},
    }


if __name__ == "__main__":
    rows = [row(*score, size, family) for score, size, family in product(SCORES, SIZES, FAMILIES)]
    print(tabulate(rows, "keys", "github"))
    print(f"This took {time.process_time():.0f} s of CPU.")
