"""Reads a baseline, and says what would keep it from giving a verdict.

Most of this is about scenarios. A change has a value only in the replicates whose scenario meets
it, and a gate that left out a change with few values would pass whatever became of that change. So
such a change fails the gate by name. The user hears of it as early as it can be known: before a
baseline is played, once it is written, and before a run is played against it.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from pytest_setshift.core.errors import InputError
from pytest_setshift.core.text import counted, first_few, one_line
from pytest_setshift.engine.entries import result_scores
from pytest_setshift.engine.play import play_reference
from pytest_setshift.engine.scoring import ScoredStudy, Watchlist
from pytest_setshift.engine.spec import Spec
from pytest_setshift.formats.report import Report, ResultEntry, read_report
from pytest_setshift.gate.matching import Pair
from pytest_setshift.gate.paired import FEWEST_PAIRS, TOO_FEW, worsening
from pytest_setshift.stats.permutation import Column
from pytest_setshift.stats.sequential import could_hold

ONE_TOOL = "test it with tool=, which plays only the scenarios that call that tool"

_CONTROL_FIRST = (
    "But first see why the agent does worse under none than in the baseline, since no change is "
    "tried in a scenario that it fails"
)
_MOST_CAUSES = 3


def read_baseline(path: Path, *, exact: bool, detect: float | None) -> Report:
    fix = "Make a baseline by running to the end with --setshift-report=PATH.json."
    try:
        baseline = read_report(path)
    except InputError as error:
        raise InputError(f"the baseline {error} {fix}") from None
    if not baseline.complete or not baseline.results:
        if any(study.untested for study in baseline.studies):
            fix = "Mend that test, or have its marker leave it out. Then make a new baseline."
        raise InputError(f"the baseline {path} is from an incomplete run{why_not(baseline)}. {fix}")
    if detect is None:
        most = max(result.replicates for result in baseline.results)
        if most < FEWEST_PAIRS and not exact:
            raise InputError(f"the baseline {path} has {most} replicates, and {TOO_FEW}")
    elif baseline.detect is None or baseline.detect > detect:
        made = f"with --setshift-detect={baseline.detect:g}" if baseline.detect else "without it"
        raise InputError(
            f"the baseline {path} is too small for --setshift-detect={detect:g}, since it was made "
            f"{made}. Make a new one with --setshift-detect={detect:g} --setshift-report=PATH.json."
        )
    return baseline


def why_not(report: Report) -> str:
    """What an incomplete report lacks, as words that go on from a sentence which says so."""
    causes = list(report.errors)
    for study in report.studies:
        paths_by_cause = defaultdict(list)
        for path, cause in study.lost.items():
            paths_by_cause[cause.partition("\n")[0]].append(study.name_of(path))
        for cause, paths in paths_by_cause.items():
            causes.append(f"{', '.join(paths)} on {study.setting} has no result: {cause}")
    named = first_few((one_line(cause, 400).rstrip(".") for cause in causes), _MOST_CAUSES, "; ")
    return f": {named}" if named else ""


def refusals(
    baseline: Report,
    pairs: Sequence[Pair],
    planned: Mapping[str, int],
    *,
    exact: bool,
    detect: float | None,
) -> list[str]:
    """Why a pass would say nothing of some scenarios or changes.

    `planned` has the most replicates of each new study. The new results may still lack scores.
    """
    has_real_agent = any(not new.scripted for _, new in pairs)
    with_gaps = {study.id for study in baseline.studies if study.scenarios}
    studies = defaultdict(list)
    for old, new in pairs:
        # A marker's scripted agent beside a real one is not what is gated.
        if old.study in with_gaps and not (new.scripted and has_real_agent):
            studies[new.study].append(Pair(old, new))
    problems: list[str] = []
    for study, its_pairs in studies.items():
        size = min(planned[study], *(old.replicates for old, _ in its_pairs))
        columns = [
            (new.name, column)
            for old, new in its_pairs
            for column in _compared(old, new, size, is_paired=not detect)
        ]
        found = _blind_spots(its_pairs[0].new, columns, size, exact=exact, detect=detect)
        hint = f". {_CONTROL_FIRST}" if any(map(_has_a_worse_control, its_pairs)) else ""
        problems += [problem + hint for problem in found]
    return problems


def baseline_warnings(spec: Spec, most: int, detect: float | None) -> list[str]:
    """The same for a baseline that is yet to be played, going by the scenarios' own calls.

    `most` is the most replicates that it will have.
    """
    scenarios = spec.design.scenarios
    if not scenarios or spec.player.scripted:
        return []
    once = play_reference(spec, range(min(scenarios, most)))
    watchlist = Watchlist(detects=bool(detect))
    results = result_scores(ScoredStudy(once, watchlist=watchlist, is_reference=True))
    if not results:
        return []
    columns = [
        # Only the number of values counts, and equal ones need the fewest.
        (result.name, [None if each is None else 1.0 for each in (values * most)[:most]])
        for result in results
        for values in _gated_values(result)
    ]
    subject = ResultEntry(**spec.labels, study=spec.id, diagnosis="", metrics={})
    problems = _blind_spots(subject, columns, most, exact=False, detect=detect)
    return [f"going by the scenarios' calls, {_as_a_baseline(each, detect)}" for each in problems]


def flaws_as_baseline(report: Report) -> list[str]:
    """The same for a report that has been written, and may become a baseline."""
    pairs = [Pair(result, result) for result in report.results]
    sizes = {study.id: study.replicates for study in report.studies}
    problems = refusals(report, pairs, sizes, exact=False, detect=report.detect)
    return [_as_a_baseline(problem, report.detect) for problem in problems]


def _as_a_baseline(problem: str, detect: float | None) -> str:
    gate = "the gate" if detect else "the plain gate"
    return f"{gate} would refuse this run as a baseline: {problem}"


def _has_a_worse_control(pair: Pair) -> bool:
    return pair.new.is_control and any(
        worsening(pair, metric) > 0
        for metric, score in pair.new.metrics.items()
        if score.gate and metric in pair.old.metrics
    )


def _gated_values(result: ResultEntry) -> list[list[float | None]]:
    scores = result.metrics.values()
    return [score.values for score in scores if score.gate and score.mean is not None]


def _compared(
    old: ResultEntry, new: ResultEntry, size: int, *, is_paired: bool
) -> Iterator[Column]:
    """The baseline's values of each gated score, as far as the gate can use them."""
    for metric, score in old.metrics.items():
        later = new.metrics.get(metric)
        if score.mean is None or not (later or score).gate:
            continue
        if not is_paired:
            yield score.values
        elif later is None:
            yield score.values[:size]
        else:
            both = zip(score.values, later.values, strict=False)
            yield [None if now is None else was for was, now in both]


def _blind_spots(
    result: ResultEntry,
    columns: Sequence[tuple[str, Column]],
    size: int,
    *,
    exact: bool,
    detect: float | None,
) -> Iterator[str]:
    """What one study could not show. `columns` are its gated scores, each with its change."""
    scenarios = result.scenarios or 1
    subject = f"{result.player} on {result.full_setting}"
    if size < scenarios:
        yield (
            f"{subject} has {scenarios} scenarios, of which {counted(size, 'replicate')} would "
            f"play only {size}. Give both runs {scenarios} replicates or more, or no number at all"
        )
        return
    fewest = 1 if exact else FEWEST_PAIRS
    rare: dict[str, tuple[int, int]] = {}
    for change, column in columns:
        count = sum(value is not None for value in column)
        is_enough = could_hold(column, detect) if detect else count >= fewest
        # A score that has every value is not rare. The gate says elsewhere that the run is small.
        if not is_enough and count < len(column):
            rare[change] = min((count, len(column)), rare.get(change, (count, len(column))))
    if not rare:
        return
    named = ", ".join(
        f"{one_line(change)} (a value to compare in {count} of {counted(total, 'replicate')})"
        for change, (count, total) in rare.items()
    )
    advice = f"Add scenarios that meet such a change, or {ONE_TOOL}"
    count, total = min(rare.values())
    if count and not detect:
        rounds = math.ceil(fewest * total / count / scenarios)
        advice += f", or give both runs --setshift-replicates={rounds * scenarios} or more"
    yield f"too rare to gate, for {subject}: {named}. {advice}"
