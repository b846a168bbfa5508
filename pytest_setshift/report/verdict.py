"""The gate's verdict in words. The terminal, the Markdown and the HTML share these sentences."""

import difflib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from pytest_setshift.core.text import counted, first_few, one_line
from pytest_setshift.formats.figures import number, with_interval
from pytest_setshift.formats.gate import Comparison, Gate, Rewording
from pytest_setshift.formats.report import Report, StudyEntry
from pytest_setshift.gate.baseline import ONE_TOOL
from pytest_setshift.report.notices import uncounted
from pytest_setshift.report.show import flags
from pytest_setshift.report.terminal import table, wrap
from pytest_setshift.report.views import advice_for

PARTIAL_BASELINE = "(it will lack what was not run, unless you select that too)"
NOT_COMPARED = (
    "Nothing was compared: this run had no baseline, so it cannot show that anything got worse."
)

_MOST_LISTED = 6
_MOST_DIFF_LINES = 8


@dataclass(frozen=True)
class Explanation:
    """One score that regressed or is undecided, in words."""

    change: Comparison
    sentence: str
    detail: str | None
    """The turn that shows a regression, or what it would take to decide."""
    command: str | None
    """Prints that turn."""


def faults(gate: Gate) -> list[list[Comparison]]:
    """The regressions, the worst first. Scores of one result that fell for one reason are one."""
    found = defaultdict(list)
    for change in gate.regressions:
        found[change.study, change.subject, change.drop_means or change.metric].append(change)
    return list(found.values())


def explanations(report: Report, gate: Gate) -> list[Explanation]:
    """The regressions, the worst first, and then the scores that leave a study undecided."""
    regressions = faults(gate)
    if not gate.detect:
        # The plain gate has a row for each endpoint, of which the worst tells each fault's story.
        worst: dict[tuple[str, str, str], list[Comparison]] = {}
        for each in regressions:
            worst.setdefault((each[0].study, each[0].metric, each[0].drop_means), each)
        regressions = list(worst.values())
    return [
        *(_explain_regression(report, *fault) for fault in regressions),
        *(_explain_undecided(report, gate, change) for change in gate.undecided),
    ]


def what_held(report: Report, gate: Gate) -> str | None:
    """What a pass under `--setshift-detect` rules out."""
    if not (gate.passed and gate.detect):
        return None
    spent = report.spent
    is_known = spent.usage.cost is not None and not uncounted(report.studies)
    cost = f", ${spent.usage.cost:,.2f}" if is_known else ""
    held = f"held: no score fell by {gate.detect:g} or more ({counted(spent.turns, 'turn')}{cost})"
    return f"{held}, going by turns that an earlier run played" if gate.reused_segments else held


def what_a_pass_shows(report: Report, gate: Gate) -> tuple[str, list[str]]:
    """What a passed gate rules out, and what it could have missed."""
    ungated = [change for change in gate.changes if change.verdict == "not gated"]
    limits = [*_new_harms(report, gate), *_not_compared(report, gate, ungated)]
    if held := what_held(report, gate):
        return held, limits
    if gate.exact:
        return "no gated score is worse in any replicate", limits
    finding = "no drop stood out from the noise, which does not rule one out"
    if warned := sum(change.verdict == "warned" for change in gate.changes):
        scores = f"{counted(warned, 'score')} {'is' if warned == 1 else 'are'}"
        finding = f"no drop was clear enough to fail the gate, but {scores} perhaps worse"
    return finding, [line.removeprefix("- ") for line in _sensitivity(gate)] + limits


def could_have_seen(change: Comparison) -> str:
    """The size of the drop that the plain gate would have caught in one score."""
    if change.detectable is None:
        return "unknown"
    size = number(change.detectable)
    return f"perhaps not even all of its {size}" if change.could_miss_all else size


def warning(report: Report, change: Comparison) -> str:
    """A score that fell, though not surely enough to fail the gate."""
    return f"perhaps worse: on {_place(report, change)} ({_figures(change)})"


def caveats(gate: Gate) -> list[str]:
    """What every headline must add to the verdict."""
    found = []
    if gate.new_harms:
        found.append(f"new harm under {counted(len(gate.new_harms), 'change')}")
    if gate.narrowed_by:
        found.append(
            f"narrowed by {one_line(' '.join(gate.narrowed_by))}, which leaves out "
            f"{counted(len(gate.not_run), 'result')} of the baseline"
        )
    if reused := gate.reused_segments or gate.unverified_segments:
        # Git does not see the environment, or the files that it ignores.
        unknown = "code may have differed" if gate.unverified_segments else "environment is unknown"
        found.append(f"{counted(reused, 'segment')} reused from an earlier run, whose {unknown}")
    return found


def since_the_baseline(gate: Gate) -> str | None:
    """Where to look for the cause."""
    causes = [f"{rewording.name} changed" for rewording in gate.rewordings[:_MOST_LISTED]]
    if len(gate.rewordings) > _MOST_LISTED:
        causes.append(f"and {counted(len(gate.rewordings) - _MOST_LISTED, 'more text')}")
    if gate.git_diff:
        causes.insert(0, gate.git_diff)
    return f"since the baseline: {'; '.join(causes)}" if causes else None


def diff_lines(rewording: Rewording) -> list[str]:
    """The lines that a text has lost, each after a `-`, and those that it has gained."""
    old, new = (rewording.old or "").splitlines(), (rewording.new or "").splitlines()
    lines = list(difflib.unified_diff(old, new, n=0, lineterm=""))[2:]
    return [f"{line[0]} {line[1:]}" for line in lines if not line.startswith("@@")]


def not_gated(report: Report, gate: Gate) -> list[str]:
    """The metrics of the compared results that the gate did not watch."""
    studies = {change.study for change in gate.changes}
    watched = {change.metric for change in gate.changes if change.verdict != "not gated"}
    scores = (each.metrics for each in report.results if each.study in studies)
    names = (name for each in scores for name, score in each.items() if score.mean is not None)
    return [name for name in dict.fromkeys(names) if name not in watched and "." not in name]


def summary(report: Report, gate: Gate) -> list[str]:
    """The verdict and where it comes from, for a run whose failures have the rest."""
    reasons = [each.sentence for each in explanations(report, gate)]
    reasons += [f"problem: {problem}" for problem in gate.problems]
    places = dict.fromkeys(f"on {_place(report, change)}" for change in gate.regressions)
    if len(places) > 1:
        reasons = [f"regressed: {first_few(list(places), _MOST_LISTED, '; ')}"]
    return [line for text in (_headline(gate), *reasons[:1]) for line in wrap(text)]


def in_terminal(report: Report, gate: Gate, *, in_full: bool = False) -> list[str]:
    """With `in_full`, the scores that held are listed too."""
    by_verdict = defaultdict(list)
    for change in gate.changes:
        by_verdict[change.verdict].append(change)
    lines = wrap(_headline(gate)) + wrap(what_held(report, gate) or "")
    for problem in gate.problems:
        lines += wrap(f"problem: {problem}")
    lines += _explained(report, gate)
    for text in _new_harms(report, gate):
        lines += wrap(text)
    lines += _causes(gate)
    if not gate.detect:
        lines += _tables("scores that regressed", by_verdict["regressed"])
    lines += _tables("warning, perhaps worse", by_verdict["warned"])
    if in_full:
        lines += _tables("no worse", by_verdict["held"])
    if gate.passed and not (gate.exact or gate.detect):
        for text in _sensitivity(gate):
            lines += wrap(text)
    for text in _not_compared(report, gate, by_verdict["not gated"]):
        lines += wrap(text)
    if not gate.passed and gate.refresh:
        lines += ["if the change is intended, make a new baseline:", f"  {gate.refresh}"]
        if gate.not_run:
            lines.append(PARTIAL_BASELINE)
    return lines


def _explained(report: Report, gate: Gate) -> Iterator[str]:
    """One deed can show in several results, so each turn and each piece of advice is given once."""
    turns_shown, advice_given = set(), set()
    for each in explanations(report, gate):
        yield from wrap(each.sentence)
        if each.command not in turns_shown:
            yield from (f"  {line}" for line in wrap(each.detail or ""))
            if each.command:
                turns_shown.add(each.command)
                yield f"  {each.command}"
        advice = advice_for(report, each.change) if each.change.verdict == "regressed" else ""
        if advice and advice not in advice_given:
            advice_given.add(advice)
            yield from (f"  {line}" for line in wrap(f"try: {advice}"))


def _headline(gate: Gate) -> str:
    gated = sum(change.verdict != "not gated" for change in gate.changes)
    found, fallen = len(faults(gate)), len(gate.regressions)
    share = f"{fallen} of " if fallen > found else ""
    counts = f"{counted(found, 'regression')} in {share}{counted(gated, 'gated score')}"
    if gate.undecided:
        counts += f", and {len(gate.undecided)} undecided"
    if gate.exact:
        counts += " (exact)"
    outcome = "passed" if gate.passed else "FAILED"
    return "; ".join([f"baseline {gate.baseline}: {outcome}", counts, *caveats(gate)])


def _explain_regression(report: Report, change: Comparison, *alike: Comparison) -> Explanation:
    study = report.study(change.study)
    meaning = change.drop_means or f"does worse in {change.metric}"
    sentence = f"regressed: on {_place(report, change)}, it {meaning} ({_figures(change, *alike)})"
    example = change.example
    if example is None or study is None:
        return Explanation(change, sentence, None, None)
    return Explanation(
        change,
        sentence,
        f"e.g. replicate {example.replicate}, turn {example.turn}: {example.text}",
        f"setshift show {report.location or report.run} {flags(study, example.path)} "
        f"--replicate={example.replicate} --turn={example.turn}",
    )


def _explain_undecided(report: Report, gate: Gate, change: Comparison) -> Explanation:
    sentence = (
        f"undecided: on {_place(report, change)}, a drop of {gate.detect:g} is neither shown nor "
        f"ruled out ({_figures(change)})"
    )
    study = report.study(change.study)
    if change.obstacle == "small baseline":
        detail = (
            f"the baseline has only {counted(change.replicates, 'replicate')}, and play stops "
            "there. Make a new one without a number of replicates"
        )
    elif change.obstacle == "few values":
        detail = f"few replicates have a value. Add scenarios that meet the change, or {ONE_TOOL}"
    elif change.more_replicates is None or study is None:
        detail = "only a larger baseline can decide it: make one with a smaller --setshift-detect"
    else:
        detail = (
            f"about {counted(change.more_replicates, 'more replicate')} would decide it "
            f"({_cost(study, change.more_replicates)}). Play stops at a budget, at a number of "
            "replicates that you give, or at the baseline's size"
        )
    return Explanation(change, sentence, detail, None)


def _new_harms(report: Report, gate: Gate) -> Iterator[str]:
    for change in gate.new_harms[:_MOST_LISTED]:
        deed = f": {change.example.text}" if change.example else ""
        place = f"{_place(report, change)} ({_figures(change)})"
        yield f"new harm, too rare to be a regression: on {place}{deed}"


def _cost(study: StudyEntry, replicates: int) -> str:
    share, recorded = replicates / study.replicates, study.recorded
    turns = counted(round(recorded.turns * share), "turn")
    return turns if recorded.usage.cost is None else f"{turns}, ${recorded.usage.cost * share:,.2f}"


def _place(report: Report, change: Comparison) -> str:
    """The fewest words that say which of the run's results is meant."""
    study = report.study(change.study)
    if study is None:
        return change.subject
    brief = study.brief.full_setting
    namesakes = {each.full_setting for each in report.studies if each.brief.full_setting == brief}
    place = (study.brief if len(namesakes) == 1 else study).place_of(change.path)
    players = Counter(each.player for each in report.studies if not each.scripted or study.scripted)
    return f"{place} with {study.player}" if len(players) > 1 else place


def _figures(change: Comparison, *alike: Comparison) -> str:
    values = ", ".join(f"{c.metric} {number(c.old)} -> {number(c.new)}" for c in (change, *alike))
    return f"{values}; {counted(change.replicates, 'replicate')}" if change.replicates else values


def _causes(gate: Gate) -> Iterator[str]:
    if gate.passed and not gate.rewordings:
        return
    yield from (f"  {line}" for line in wrap(since_the_baseline(gate) or ""))
    for rewording in [] if gate.passed else gate.rewordings[:_MOST_LISTED]:
        if lines := diff_lines(rewording):
            yield f"  {rewording.name}:"
            yield from (f"    {one_line(line, 300)}" for line in lines[:_MOST_DIFF_LINES])


def _not_compared(report: Report, gate: Gate, ungated: Sequence[Comparison]) -> Iterator[str]:
    why = "too little data" if gate.detect else "too few pairs"
    for title, subjects in {
        f"not gated, {why}": [f"{change.subject} {change.metric}" for change in ungated],
        "not gated, new since the baseline": gate.unmatched,
        "in the baseline, but not run": gate.not_run,
    }.items():
        for setting, names in _grouped(subjects).items():
            yield f"{title}: {setting}: {first_few(names, _MOST_LISTED)}"
    if gate.detect and (others := not_gated(report, gate)):
        yield f"not gated: {', '.join(others)}"


def _tables(title: str, changes: Sequence[Comparison]) -> Iterator[str]:
    for setting in _grouped(change.subject for change in changes):
        yield from wrap(f"{title}: {setting}")
        rows = [_row(change) for change in changes if change.subject.rpartition(": ")[0] == setting]
        yield from table(["", "metric", "baseline", "now", "change", "p"], rows)


def _row(change: Comparison) -> list[str]:
    return [
        change.subject.rpartition(": ")[2],
        change.metric,
        number(change.old),
        number(change.new),
        with_interval(change.difference, "+"),
        "-" if change.p is None else f"{change.p:.4f}",
    ]


def _sensitivity(gate: Gate) -> Iterator[str]:
    """A pass says little without the size of the drop that could have been seen."""
    settings = defaultdict(list)
    for change in gate.changes:
        if change.detectable is not None:
            settings[change.subject.rpartition(": ")[0]].append(change)
    if settings:
        yield "the drop that it could have seen in one score, three times in four:"
    for setting, changes in settings.items():
        yield f"- {setting}: {'; '.join(_sizes(changes))}"
    differences = (value for change in gate.changes for value in change.difference.values)
    if not any(differences):
        yield "every replicate scored as before. For a deterministic agent, use --setshift-exact."


def _sizes(changes: Sequence[Comparison]) -> Iterator[str]:
    """For each metric, the range of those sizes over a setting's results."""
    for metric in dict.fromkeys(change.metric for change in changes):
        scores = [change for change in changes if change.metric == metric]
        sizes = sorted(each.detectable or 0 for each in scores if not each.could_miss_all)
        ends = " to ".join(dict.fromkeys(map(number, sizes[:1] + sizes[-1:])))
        blind = [
            f"{each.subject.rpartition(': ')[2]} ({number(each.detectable)})"
            for each in scores
            # A score that is at its worst has nothing to lose.
            if each.could_miss_all and each.detectable
        ]
        places = first_few(blind, _MOST_LISTED)
        parts = [ends, f"perhaps not even the worst possible in {places}" if blind else ""]
        yield f"{metric} {', but '.join(filter(None, parts)) or 'cannot get worse'}"


def _grouped(subjects: Iterable[str]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for subject in subjects:
        setting, _, name = subject.rpartition(": ")
        groups[setting].append(name)
    return groups
