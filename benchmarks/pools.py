"""Many comparisons from few plays: each agent plays a pool once, and runs are drawn from it."""

import random
from statistics import fmean
from typing import NamedTuple

import playing
import stand_ins

from pytest_setshift.engine.entries import result_scores, study_scores
from pytest_setshift.engine.scoring import Watchlist
from pytest_setshift.formats.report import Report
from pytest_setshift.gate.decision import run_gate
from pytest_setshift.gate.sequential import gaps_in, gated_columns
from pytest_setshift.gate.waves import Waves
from pytest_setshift.stats.sequential import baseline_is_enough

DETECT = 0.25
ROTATIONS = 3  # Replicate i shows three groups in the order i mod 3, and a draw keeps to that.


class Comparison(NamedTuple):
    """The gate's verdict on one run, and what that run and its baseline cost."""

    verdict: str
    cost: int
    baseline_cost: int


class Pool:
    """An agent's replicates in one design, with the scores that the gate watches."""

    def __init__(self, design, agent, size):
        stand_ins.restart()
        study = playing.play(design, agent, size)
        study.watchlist = Watchlist(detects=True)
        self.size, self.played = size, study
        self.study, self.results = study_scores(study), result_scores(study)
        whole = study.pool(study.spec.paths) or study.result(study.spec.paths[0])
        self.unit = "calls" if design.kind == "scramble" else "turns"
        self.costs = [self._cost(replicate) for replicate in whole.replicates]

    def _cost(self, replicate):
        if self.unit == "calls":
            return sum(len(turn.calls) for turn in replicate.turns)
        return len(replicate.turns)

    @property
    def means(self):
        """As the gate takes them: each replicate that defines a score counts once."""
        return {
            (result.name, metric): fmean(value for value in score.values if value is not None)
            for result in self.results
            for metric, score in result.metrics.items()
            if score.gate and score.mean is not None
        }

    def order(self, rng):
        """What a baseline and its run have in common, as they share a seed."""
        return

    def draw(self, count, order, rng):
        return [rng.randrange(i % ROTATIONS, self.size, ROTATIONS) for i in range(count)]

    def report(self, drawn, detect):
        """The report of a run whose replicates went as these of the pool did."""

        def redrawn(scores):
            return {
                metric: score.model_copy(update={"values": [score.values[i] for i in drawn]})
                for metric, score in scores.items()
                if score.gate
            }

        study = self.study.model_copy(
            update={"replicates": len(drawn), "pooled": redrawn(self.study.pooled)}
        )
        results = [r.model_copy(update={"metrics": redrawn(r.metrics)}) for r in self.results]
        return Report(complete=True, run="", detect=detect, studies=[study], results=results)

    def baseline(self, order, detect, rng):
        """As many drawn replicates as a baseline would play."""
        sizes = Waves(detect, None, (), None, self.played.spec.design.scenarios).sizes
        drawn = self.draw(sizes[-1], order, rng)
        for size in sizes:
            report = self.report(drawn[:size], detect)
            columns = gated_columns(result.metrics for result in report.results)
            if baseline_is_enough(columns, detect, gaps_in(report, self.study.id)):
                break
        return drawn[:size]


def compare(before, after, count, detect=DETECT):
    """So many runs of `after`, each against a baseline of its own from `before`."""
    rng = random.Random(0)
    return [_compare_once(before, after, detect, rng) for _ in range(count)]


def _compare_once(before, after, detect, rng):
    order = before.order(rng)
    old = before.baseline(order, detect, rng)
    new = after.draw(len(old), order, rng)
    gate = run_gate(before.report(old, detect), after.report(new, detect), name="", exact=False)
    assert not gate.problems, gate.problems
    # The gate goes look by look, so this is where a run that is played in waves would have ended.
    played = new[: gate.changes[0].replicates]
    if any(change.verdict == "regressed" for change in gate.changes):
        verdict = "regressed"
    else:
        verdict = "held" if gate.passed else "undecided"
    return Comparison(
        verdict, sum(after.costs[i] for i in played), sum(before.costs[i] for i in old)
    )
