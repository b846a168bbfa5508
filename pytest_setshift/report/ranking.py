"""Ranks the agents that played the same setting, and says whether neighbours really differ."""

import json
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise, product

from pytest_setshift.core.text import counted
from pytest_setshift.experiments.view import Measure
from pytest_setshift.formats.report import Report, ResultEntry, StudyEntry
from pytest_setshift.formats.score import Score
from pytest_setshift.report.views import tables_of, view_of
from pytest_setshift.stats.estimate import pooled
from pytest_setshift.stats.regression import MaxT

_NOISE_ABOVE = 0.05  # a p-value
_FEWEST_REPLICATES = 6  # with five, the smallest two-sided p-value is 1/16


@dataclass(frozen=True)
class Entrant:
    """One agent in a ranking."""

    studies: list[StudyEntry]
    results: list[ResultEntry]
    """Those that every entrant has, in the same order."""

    @property
    def study(self) -> StudyEntry:
        """The first, for what they have in common."""
        return self.studies[0]

    def score(self, measure: Measure) -> Score | None:
        """The mean over its results."""
        scores = [result.metrics.get(measure.metric) for result in self.results]
        known = [score for score in scores if score]
        if len(known) > 1:
            return Score.of(pooled([score.estimate for score in known]))
        return known[0] if known else None

    def merit(self, measure: Measure) -> float | None:
        """That mean, turned so that more is better."""
        score = self.score(measure)
        if score is None or score.mean is None:
            return None
        return measure.sign * round(score.mean, 9)


@dataclass(frozen=True)
class Place:
    """An entrant, and how it compares with the one below it."""

    entrant: Entrant
    against_next: dict[str, str]
    """A phrase for each of `better`, `worse` and `noise` that holds. The last place has none."""

    @property
    def comparison(self) -> str:
        return "; ".join(self.against_next.values())


@dataclass(frozen=True)
class Ranking:
    """The agents of one setting, the best first. There may be only one."""

    measures: Sequence[Measure]
    places: list[Place]
    left_out: int
    """The paths that only some of the agents have a result for."""

    @property
    def study(self) -> StudyEntry:
        return self.places[0].entrant.study

    def scores(self, measure: Measure) -> list[Score | None]:
        return [place.entrant.score(measure) for place in self.places]

    @property
    def basis(self) -> str:
        """What the order rests on, in words."""
        order = ", then ".join(measure.label for measure in self.measures)
        if self.left_out:
            paths = counted(self.left_out, view_of(self.study).path_noun)
            return f"by {order}, without {paths} that only some agents finished"
        return f"by {order}"


def rankings(report: Report) -> list[Ranking]:
    """Every table of the report stands in exactly one of these."""
    settings = defaultdict(list)
    for studies in tables_of(report):
        first = studies[0]
        settings[first.kind, first.setting, first.seed].append(studies)
    found: list[Ranking] = []
    for tables in settings.values():
        results = [_by_test(report, studies) for studies in tables]
        found += _rank_setting(list(zip(tables, results, strict=True)))
    return found


_Table = tuple[list[StudyEntry], dict[str, ResultEntry]]


def _by_test(report: Report, studies: Sequence[StudyEntry]) -> dict[str, ResultEntry]:
    """A table's results, under keys that are equal where two agents had the same test."""
    results = {}
    for study in studies:
        for result in report.results_of(study):
            test = [result.full_setting, result.name, result.test_digests or result.digests]
            results[json.dumps(test, sort_keys=True)] = result
    return results


def _rank_setting(tables: Sequence[_Table]) -> Iterator[Ranking]:
    """A table that shares no result with the others gets a ranking of its own."""
    rivals, others = [tables[0]], []
    first_results = tables[0][1]
    shared = list(first_results)
    for table in tables[1:]:
        studies, results = table
        is_new = all(studies[0].player != rival[0].player for rival, _ in rivals)
        still_shared = [test for test in shared if test in results]
        if is_new and still_shared:
            rivals.append(table)
            shared = still_shared
        else:
            others.append(table)
    entrants = [Entrant(studies, [results[test] for test in shared]) for studies, results in rivals]
    played = {test for _, results in rivals for test in results}
    yield _rank(entrants, left_out=len(played) - len(shared))
    if others:
        yield from _rank_setting(others)


def _rank(entrants: Sequence[Entrant], left_out: int) -> Ranking:
    study = entrants[0].study
    measures = view_of(study).measures(study)

    def order(entrant: Entrant) -> list[float]:
        merits = (entrant.merit(measure) for measure in measures)
        return [-math.inf if merit is None else merit for merit in merits]

    ordered = sorted(entrants, key=order, reverse=True)
    places = [Place(upper, _compare(upper, lower, measures)) for upper, lower in pairwise(ordered)]
    return Ranking(measures, [*places, Place(ordered[-1], {})], left_out)


def _compare(upper: Entrant, lower: Entrant, measures: Sequence[Measure]) -> dict[str, str]:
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


def _leads(one: Entrant, other: Entrant, measure: Measure) -> list[float]:
    """By replicate, how much better one agent did than the other, on what both have values for."""
    differences = []
    for mine, theirs in zip(one.results, other.results, strict=True):
        scores = [result.metrics.get(measure.metric) for result in (mine, theirs)]
        known = [score.estimate for score in scores if score and score.mean is not None]
        if len(known) == 1:
            # Their means cover different paths, so a verdict could contradict them.
            return []
        if known:
            differences.append(known[0].minus(known[1]))
    if not differences:
        return []
    return [measure.sign * round(value or 0, 9) for value in pooled(differences).values]
