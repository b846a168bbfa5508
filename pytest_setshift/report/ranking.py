"""Ranks the agents that played the same setting, and says whether neighbours really differ.

Agents are only compared like for like. A result that one of them lacks is left out for all. So is
a single replicate in which one of them has no value: actions are only counted in a completed
episode, and an agent that completes just the easy ones would otherwise look the most efficient.
"""

import json
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise, product

from pytest_setshift.core.text import counted
from pytest_setshift.experiments.view import Measure
from pytest_setshift.formats.report import Report, ResultEntry, StudyEntry
from pytest_setshift.formats.score import Score
from pytest_setshift.report.views import (
    measured_by,
    pooled_score,
    results_in,
    setting_of,
    tables_of,
    view_of,
)
from pytest_setshift.stats.estimate import Estimate, pooled
from pytest_setshift.stats.regression import MaxT

_NOISE_ABOVE = 0.05  # a p-value
_FEWEST_REPLICATES = 6  # with five, the smallest two-sided p-value is 1/16


@dataclass
class RankedAgent:
    """One agent in a ranking."""

    study: StudyEntry
    """The first of its studies, for what they have in common."""
    results: list[ResultEntry]
    """Those that every agent has, in the same order."""
    scores: dict[Measure, Score] = field(default_factory=dict)
    """The measures in which it can be compared with the others."""
    rank: int = 1
    against_next: dict[str, str] = field(default_factory=dict)
    """A phrase for each of `better`, `worse` and `noise` that holds. The last agent has none."""

    @property
    def comparison(self) -> str:
        return "; ".join(self.against_next.values())

    def merits(self, measures: Sequence[Measure]) -> list[float]:
        """Its means, turned so that more is better."""
        means = (self.scores[each].mean if each in self.scores else None for each in measures)
        return [
            -math.inf if mean is None else measure.sign * round(mean, 9)
            for measure, mean in zip(measures, means, strict=True)
        ]


@dataclass(frozen=True)
class Ranking:
    """The agents of one setting, the best first. There may be only one."""

    measures: Sequence[Measure]
    agents: list[RankedAgent]
    left_out: int
    """The paths that only some of the agents have a result for."""
    narrowed: Sequence[Measure]
    """The measures that leave out some values, since another agent has none to set against them."""

    @property
    def study(self) -> StudyEntry:
        return self.agents[0].study

    @property
    def setting(self) -> str:
        return setting_of(self.study)

    def scores(self, measure: Measure) -> list[Score | None]:
        return [agent.scores.get(measure) for agent in self.agents]

    @property
    def basis(self) -> str:
        """What the order rests on, in words."""
        basis = f"by {', then '.join(measure.label for measure in self.measures)}"
        if self.left_out:
            paths = counted(self.left_out, view_of(self.study).path_noun)
            basis += f", without {paths} that only some agents finished"
        if self.narrowed:
            labels = " and ".join(measure.label for measure in self.narrowed)
            basis += f"; {labels} only where the agents can be compared like for like"
        return basis

    @property
    def winner(self) -> str:
        """A sentence that names the best of several agents, and says how sure that is."""
        first, second = self.agents[:2]
        if len(tied := [agent.study.player for agent in self.agents if agent.rank == 1]) > 1:
            return f"{', '.join(tied[:-1])} and {tied[-1]} tie for the best scores."
        if "better" in first.against_next:
            lead = first.comparison.replace("the next", second.study.player)
            return f"{first.study.player} is the best: {lead}."
        return (
            f"{first.study.player} has the best scores, but its lead over {second.study.player} "
            "is within noise."
        )


def rankings(report: Report) -> list[Ranking]:
    """Every table of the report stands in exactly one of these."""
    settings = defaultdict(list)
    for studies in tables_of(report):
        first = studies[0]
        setting = view_of(first).title, setting_of(first), first.seed
        settings[setting].append((first, _by_test(results_in(report, studies))))
    return [ranking for tables in settings.values() for ranking in _rank_setting(report, tables)]


_Table = tuple[StudyEntry, dict[str, ResultEntry]]


def _by_test(results: Sequence[ResultEntry]) -> dict[str, ResultEntry]:
    """The results under keys that are equal where two agents had the same test."""
    tests = ([each.full_setting, each.name, each.test_digests or each.digests] for each in results)
    keys = (json.dumps(test, sort_keys=True) for test in tests)
    return dict(zip(keys, results, strict=True))


def _rank_setting(report: Report, tables: Sequence[_Table]) -> Iterator[Ranking]:
    """A table that shares no result with the others gets a ranking of its own."""
    rivals, others = [tables[0]], []
    shared = list(tables[0][1])
    for study, results in tables[1:]:
        is_new = all(study.player != rival.player for rival, _ in rivals)
        still_shared = [test for test in shared if test in results]
        if is_new and still_shared:
            rivals.append((study, results))
            shared = still_shared
        else:
            others.append((study, results))
    agents = [RankedAgent(study, [results[test] for test in shared]) for study, results in rivals]
    played = {test for _, results in rivals for test in results}
    yield _rank(report, agents, left_out=len(played) - len(shared))
    if others:
        yield from _rank_setting(report, others)


def _rank(report: Report, agents: list[RankedAgent], left_out: int) -> Ranking:
    study = agents[0].study
    measures = view_of(study).measures(study)
    narrowed = [measure for measure in measures if not _score(report, agents, measure)]
    agents.sort(key=lambda agent: agent.merits(measures), reverse=True)
    for place, (upper, lower) in enumerate(pairwise(agents), 2):
        is_tie = upper.merits(measures) == lower.merits(measures)
        lower.rank = upper.rank if is_tie else place
        upper.against_next = (
            {"noise": "level with the next"} if is_tie else _compare(upper, lower, measures)
        )
    return Ranking(measures, agents, left_out, narrowed)


def _score(report: Report, agents: Sequence[RankedAgent], measure: Measure) -> bool:
    """Give the agents their scores in a measure. Return whether all of their values count."""
    metric = measure.metric
    own = [measured_by(measure, agent.results) for agent in agents]
    tested = [{_cell(r) for r in results if r.metrics[metric].mean is not None} for results in own]
    everywhere = set().union(*tested)
    # An agent with no value in a whole condition gets no score, and does not narrow the others'.
    compared = [
        (agent, [result for result in results if _cell(result) in everywhere], results)
        for agent, results, cells in zip(agents, own, tested, strict=True)
        if cells and cells == everywhere
    ]
    gaps = {
        (_cell(result), replicate)
        for _, results, _ in compared
        for result in results
        for replicate, value in enumerate(result.metrics[metric].values)
        if value is None
    }
    is_whole = all(cells in (everywhere, set()) for cells in tested)
    for agent, results, all_results in compared:
        estimates = [_without(gaps, result, metric) for result in results]
        if all(
            e.n == r.metrics[metric].estimate.n for e, r in zip(estimates, results, strict=True)
        ):
            score = pooled_score(report, all_results, metric)
        else:
            score, is_whole = Score.of(pooled(estimates)), False
        if score:
            agent.scores[measure] = score
    return is_whole


def _cell(result: ResultEntry) -> tuple[str, str]:
    return result.full_setting, result.name


def _without(gaps: set[tuple[tuple[str, str], int]], result: ResultEntry, metric: str) -> Estimate:
    whole, cell = result.metrics[metric].estimate, _cell(result)
    values = [None if (cell, index) in gaps else value for index, value in enumerate(whole.values)]
    return Estimate(values, whole.weights, whole.bounds)


def _compare(upper: RankedAgent, lower: RankedAgent, measures: Sequence[Measure]) -> dict[str, str]:
    if min(upper.study.replicates, lower.study.replicates) < _FEWEST_REPLICATES:
        return {"noise": f"within noise of the next: it takes {_FEWEST_REPLICATES} replicates"}
    # The gate's paired sign-flip test, on both sides, corrected for the number of measures.
    cases = list(product(("better", "worse"), measures))
    columns = [_leads(upper, lower, measure) for measure in measures]
    columns += [_leads(lower, upper, measure) for measure in measures]
    labels = defaultdict(list)
    for (word, measure), p in zip(cases, MaxT(columns).p_values, strict=True):
        if p <= _NOISE_ABOVE:
            labels[word].append(measure.label)
    phrases = {
        word: f"{word} than the next in {', '.join(names)}" for word, names in labels.items()
    }
    if "better" not in phrases:
        phrases["noise"] = "otherwise within noise" if phrases else "within noise of the next"
    return phrases


def _leads(one: RankedAgent, other: RankedAgent, measure: Measure) -> list[float]:
    """By replicate, how much better one agent did than the other."""
    if measure not in one.scores or measure not in other.scores:
        return []
    difference = one.scores[measure].estimate.minus(other.scores[measure].estimate)
    return [measure.sign * round(value or 0, 9) for value in difference.values]
