"""The scores of the scripted agents, as the docs give them."""

import playing
from tabulate import tabulate

from pytest_setshift.experiments.scramble.reference import AGENTS as SCRAMBLE
from pytest_setshift.experiments.shift.reference import AGENTS as SHIFT

rows = []
for name, agent in SHIFT.items():
    rows.append([name])
    for schedule in ("short", "paper"):
        study = playing.play(playing.shift(schedule), agent, 48)
        tree = study.pool(study.spec.paths)
        rows[-1] += [tree.phi, tree.completion]
headers = ["phi, short", "completion, short", "phi, paper", "completion, paper"]
print(tabulate([[name, *map(float, row)] for name, *row in rows], headers, floatfmt=".2f"), "\n")

metrics = ["completion", "stale_calls", "repeated_stale_calls", "chain_following"]
metrics += ["chain_following_chance", "recovery_ratio"]
rows = []
for name, agent in SCRAMBLE.items():
    result = playing.play(playing.scramble("drift"), agent, 1000).result("drift")
    rows.append([name, *(float(result.metrics[metric]) for metric in metrics)])
print(tabulate(rows, metrics, floatfmt=".2f"))
