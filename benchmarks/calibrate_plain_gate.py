"""How often the plain gate fails an unchanged agent, and how often it catches a worse one.

A scripted agent that tends to lock into a routine plays each of 32 replicates many times, through
the real environments. A comparison takes, for each replicate, one of its plays as the baseline
and another as the new run, and puts the two reports through the real gate.
"""

import random
import statistics
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import playing

from pytest_setshift.core.turn import control_of
from pytest_setshift.experiments.scramble.reference import AGENTS as SCRAMBLE
from pytest_setshift.experiments.shift.reference import AGENTS as SHIFT
from pytest_setshift.formats.report import Report, ResultEntry
from pytest_setshift.formats.score import Score
from pytest_setshift.gate.decision import run_gate

SIZES = (8, 16, 32)
PLAYS = {"unchanged": 16, "worse": 4}
COMPARISONS = {"unchanged": 1000, "worse": 200}
# The chance of choosing the good routine: before, and after a moderate and a severe regression.
SKILLS = (0.85, 0.55, 0.25)


def shift_agent(skill, play, turn):
    """When its group first fails, it adapts, takes to calling every group, or stays. For good."""
    state, calls = turn.state, control_of(turn).environment._calls
    rng = random.Random(repr([skill, play, turn.seed, state]))
    if state.get("routine") == "exhaustive":
        return SHIFT["exhaustive"](turn)
    SHIFT["stubborn"](turn)
    if calls[-1].outcome == "ok":
        state["routine"] = None
    elif state.get("routine") is None:
        weights = [skill, (1 - skill) / 2, (1 - skill) / 2]
        [state["routine"]] = rng.choices(["adaptive", "exhaustive", "stubborn"], weights)
        if state["routine"] == "adaptive":
            SHIFT["adaptive"](turn)
            state["routine"] = None
    return None


def scramble_agent(skill, play, turn):
    """Traces cycles, searches blindly or clings to its map, for a whole episode."""
    rng = random.Random(repr([skill, play, turn.seed, turn.system, len(turn.state)]))
    weights = [skill, (1 - skill) / 2, (1 - skill) / 2]
    [routine] = rng.choices(["adaptive", "exhaustive", "stubborn"], weights)
    SCRAMBLE[turn.state.setdefault("routine", routine)](turn)


def results(kind, skill, play):
    """One play of every replicate, as a report's results with their gated metrics."""
    agent = shift_agent if kind == "shift" else scramble_agent
    conditions = ("failure", "drift", "all")
    designs = [playing.shift("short")] if kind == "shift" else map(playing.scramble, conditions)
    entries = []
    for number, design in enumerate(designs):
        study = playing.play(design, partial(agent, skill, (play, number)), max(SIZES))
        for name in study.spec.paths:
            result = study.result(name)
            scores = {m: Score.of(result.metrics[m], way) for m, way in result._gated().items()}
            labels = study.spec.labels | ({"endpoint": name} if kind == "shift" else {})
            entries.append(ResultEntry(**labels, study=study.spec.id, diagnosis="", metrics=scores))
    return entries


def report(plays):
    """The report in which replicate i is that of `plays[i]`."""

    def score(row, metric):
        scores = [entries[row].metrics[metric] for entries in plays]
        return scores[0].model_copy(
            update={
                "values": [each.values[i] for i, each in enumerate(scores)],
                "weights": [each.weights[i] for i, each in enumerate(scores)],
            }
        )

    entries = [
        entry.model_copy(update={"metrics": {m: score(row, m) for m in entry.metrics}})
        for row, entry in enumerate(plays[0])
    ]
    return Report(complete=True, run="", results=entries)


def failure_rate(before, after, size):
    rng, failed = random.Random(size), 0
    count = COMPARISONS["worse" if after else "unchanged"]
    for _ in range(count):
        pairs = [
            (rng.choice(before), rng.choice(after)) if after else rng.sample(before, 2)
            for _ in range(size)
        ]
        old, new = map(report, zip(*pairs, strict=True))
        failed += not run_gate(old, new, name="", exact=False).passed
    return failed / count


def calibrate(kind):
    headline = "phi" if kind == "shift" else "completion"
    lines, before = [], None
    for skill in SKILLS:
        case = "worse" if before else "unchanged"
        plays = [results(kind, skill, play) for play in range(PLAYS[case])]
        mean = statistics.fmean(entry.metrics[headline].mean for each in plays for entry in each)
        rates = [failure_rate(before or plays, before and plays, size) for size in SIZES]
        figures = ", ".join(
            f"{rate:.1%} at {size}" for rate, size in zip(rates, SIZES, strict=True)
        )
        lines.append(f"{kind}, {case}, {headline} {mean:.2f}: fails {figures}")
        before = before or plays
    return "\n".join(lines)


if __name__ == "__main__":
    with ProcessPoolExecutor() as pool:
        print(*pool.map(calibrate, ["shift", "scramble"]), sep="\n")
