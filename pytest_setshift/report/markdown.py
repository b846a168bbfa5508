"""A short summary for a pull request comment or a job summary, the bad news first."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import count

from tabulate import tabulate

from pytest_setshift.core.text import counted, one_line
from pytest_setshift.engine.folder import RunFolder
from pytest_setshift.experiments.view import Table
from pytest_setshift.formats.figures import diagnosis_of, number, with_interval
from pytest_setshift.formats.gate import Change, Gate, Rewording
from pytest_setshift.formats.report import Report, ResultEntry, StudyEntry
from pytest_setshift.report import notices
from pytest_setshift.report import verdict as words
from pytest_setshift.report.ranking import Ranking, rankings
from pytest_setshift.report.sections import Section, section_of
from pytest_setshift.report.views import tables_of, view_of

_MOST_CHARACTERS = 30_000  # GitHub takes 65,536 in a comment
_MOST_ROWS = 12
_MOST_DIFFS = 3


def render(report: Report, folder: RunFolder) -> str:
    revision = f" at {_code(report.revision)}" if report.revision else ""
    footer = f"Run {_code(report.run)}{revision}. Spent: {report.spent}. A score's interval is 95%."
    blocks = [f"## setshift: {_plain(headline(report))}"]
    for block in filter(None, _blocks(report, folder)):
        if sum(map(len, blocks)) + len(block) > _MOST_CHARACTERS:
            blocks.append("The rest is left out for length. The HTML report has all of it.")
            break
        blocks.append(block)
    return "\n\n".join([*blocks, footer]) + "\n"


def headline(report: Report) -> str:
    """The verdict on a run. It never says that something passed unless everything did."""
    gate, tests = report.gate, report.tests
    total = counted(tests.passed + len(tests.failed), "test")
    good_news, bad_news = [], []
    if not report.complete:
        bad_news.append("partial run")
    if gate and gate.passed:
        good_news.append(_how_the_gate_passed(gate))
    elif gate:
        bad_news.append(_how_the_gate_failed(gate))
    if tests.failed:
        bad_news.append(f"{len(tests.failed):,} of {total} failed")
    elif tests.passed:
        good_news.append(f"{total} passed")
    news = ", ".join(bad_news or good_news) or "no test gave a verdict"
    return "; ".join([news, *(words.caveats(gate) if gate else [])])


def _how_the_gate_passed(gate: Gate) -> str:
    if gate.detect:
        return "held against the baseline"
    if warned := sum(change.verdict == "warned" for change in gate.changes):
        return f"no regression against the baseline, but {counted(warned, 'score')} perhaps worse"
    return "no regression against the baseline"


def _how_the_gate_failed(gate: Gate) -> str:
    verdicts = {"regressed": gate.regressions, "undecided": gate.undecided}
    found = [f"{word} in {counted(len(each), 'score')}" for word, each in verdicts.items() if each]
    return f"{' and '.join(found)} against the baseline" if found else "the baseline gate failed"


def _blocks(report: Report, folder: RunFolder) -> Iterator[str]:
    if not report.complete:
        yield "**This run is partial.** Its scores cover only what was finished."
        yield _list([_code(cause) for cause in notices.causes(report)])
    if report.gate:
        yield from _gate(report, report.gate)
    elif report.complete and not report.tests.failed:
        yield words.NOT_COMPARED
    if failures := notices.failures(report):
        yield "### Failed tests"
        yield _list([_failure(why, tests) for why, tests in failures.items()])
    if warnings := notices.warnings(report):
        yield "### Warnings"
        yield _list([_warning(warning, where) for warning, where in warnings.items()])
    for ranking in rankings(report):
        if len(ranking.places) > 1:
            yield _ranking(ranking)
    tables = tables_of(report)
    for studies in tables:
        yield _study(report, studies, folded=len(tables) > 2)
        if view_of(studies[0]).has_excerpts:
            yield _excerpts(section_of(report, folder, studies))


def _excerpts(section: Section) -> str:
    blocks = []
    for spot, lines in section.excerpts:
        where = f"replicate {spot.replicate.index}, turn {spot.turn + 1}"
        blocks.append(f"{_code(spot.track.label)}, {where}:")
        blocks.append("\n".join(f"- {label}: {_code(text, 300)}" for label, text in lines))
    return _folded("Where it first went wrong", "\n\n".join(blocks)) if blocks else ""


def _failure(why: str, tests: Sequence[str]) -> str:
    others = f" and {len(tests) - 1:,} more" if len(tests) > 1 else ""
    return f"{_code(tests[0])}{others}: {_code(why)}"


def _warning(warning: str, where: str) -> str:
    return f"{_code(warning, 400)} in {_code(where)}" if where else _code(warning, 400)


def _ranking(ranking: Ranking) -> str:
    study, measures = ranking.study, ranking.measures
    rows = [
        [
            f"{rank}. {_player(place.entrant.study)}",
            *(with_interval(place.entrant.score(measure)) for measure in measures),
            place.comparison,
        ]
        for rank, place in enumerate(ranking.places, 1)
    ]
    headers = ["Agent", *(measure.label.capitalize() for measure in measures), "Comparison"]
    title = f"### {view_of(study).title}: ranking on {_code(study.setting)}"
    return f"{title}\n\nOrdered {ranking.basis}.\n\n{_table(headers, rows)}"


def _player(study: StudyEntry) -> str:
    return f"{_code(study.player)} (scripted)" if study.scripted else _code(study.player)


def _gate(report: Report, gate: Gate) -> Iterator[str]:
    yield f"### Baseline {_code(gate.baseline)}: {'passed' if gate.passed else 'failed'}"
    yield _list([_code(problem, 1_000) for problem in gate.problems])
    if gate.passed:
        ruled_out, limits = words.what_a_pass_shows(report, gate)
        yield ruled_out
        yield _list([_code(limit, 400) for limit in limits])
    yield _list([_explanation(each) for each in words.explanations(report, gate)])
    if since := words.since_the_baseline(gate):
        yield _code(since, 1_000)
    if not gate.passed:
        yield from map(_diff, gate.rewordings[:_MOST_DIFFS])
    if gate.regressions:
        title = f"{counted(len(gate.regressions), 'score')} regressed, the worst first"
        yield _folded(title, _changes("Regressed", gate.regressions))
    if warned := [change for change in gate.changes if change.verdict == "warned"]:
        yield _changes("Perhaps worse", warned)
    ungated = sum(change.verdict == "not gated" for change in gate.changes)
    counts = {
        "Scores gated": len(gate.changes) - ungated,
        "With too little data to gate": ungated,
        "New results, not gated": len(gate.unmatched),
        "In the baseline, but not run": len(gate.not_run),
    }
    yield " ".join(f"{what}: {n:,}." for what, n in counts.items() if n)
    if gate.refresh and not gate.passed:
        yield f"If the change is intended, make a new baseline: {_code(gate.refresh, 1_000)}"


def _diff(rewording: Rewording) -> str:
    # Each line starts with a sign, so none of them can close the fence.
    lines = [one_line(line, 300) for line in words.diff_lines(rewording)]
    if not lines:
        return ""
    shown = "\n".join([*lines[:_MOST_ROWS], *_more(lines)])
    return f"{_code(rewording.name)}:\n\n```diff\n{shown}\n```"


def _changes(title: str, changes: Sequence[Change]) -> str:
    headers = [title, "Metric", "Baseline", "Now", "Change (the gate's interval)", "p"]
    return _table(headers, [_change(change) for change in changes])


def _explanation(explanation: words.Explanation) -> str:
    lines = filter(None, [explanation.sentence, explanation.detail, explanation.command])
    return "\n  - ".join(_code(line, 1_000) for line in lines)


def _change(change: Change) -> list[str]:
    return [
        _code(change.subject),
        _code(change.metric),
        number(change.old),
        number(change.new),
        with_interval(change.difference, "+"),
        "-" if change.p is None else f"{change.p:.4f}",
    ]


def _study(report: Report, studies: Sequence[StudyEntry], *, folded: bool) -> str:
    first = studies[0]
    results = [result for study in studies for result in report.results_of(study)]
    scripted = " (scripted, not a language model)" if first.scripted else ""
    view = view_of(first)
    title = f"### {view.title}: {_code(first.player)}{scripted} on {_code(first.setting)}"
    size = f"{counted(first.replicates, 'replicate')}."
    if first.pooled and len(studies) == 1:
        scores = [
            f"{label} **{with_interval(first.pooled[name])}**"
            for name, label in view.pooled_metrics.items()
            if name in first.pooled and first.pooled[name].mean is not None
        ]
        size = f"{', '.join(scores)}. {size}"
    elif results:
        worst = min(results, key=_main_score)
        lowest = with_interval(worst.metrics[view.main_metric])
        size = (
            f"Lowest {view.main_metric} **{lowest}**, in {_code(worst.name_of(worst.name))}. {size}"
        )
    notes = notices.reuse(studies, report.run)
    table = _results(results) if results else "No results."
    if results and view.is_matrix:
        table = _matrix(view.table(studies, results))
    if folded and results:
        table = _folded(f"By {view.path_noun}", table)
    return "\n\n".join(filter(None, [title, size, table, _list([_code(n) for n in notes])]))


def _matrix(matrix: Table) -> str:
    rows = [[_code(name), *cells] for name, *cells in matrix.rows]
    table = _table([_code(header) for header in matrix.headers], rows)
    findings = _list([_code(line) for line in matrix.findings])
    return "\n\n".join(filter(None, [_code(matrix.subject), table, findings]))


def _results(results: Sequence[ResultEntry]) -> str:
    """The metrics that the gate watches, where any result has data."""
    metrics = dict.fromkeys(
        name
        for result in results
        for name, score in result.metrics.items()
        if score.gate and score.mean is not None
    )
    if len(results) > _MOST_ROWS:
        results = sorted(results, key=_main_score)
    rows = [
        [_code(r.name), *(with_interval(r.metrics.get(m)) for m in metrics), diagnosis_of(r)]
        for r in results
    ]
    first = view_of(results[0]).path_header.capitalize()
    return _table([first, *map(_code, metrics), "Diagnosis"], rows)


def _main_score(result: ResultEntry) -> float:
    mean = result.metrics[view_of(result).main_metric].mean
    return 1 if mean is None else mean


def _table(headers: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    # A table is split at its pipes before its code spans are read.
    head, *body = ([c.replace("|", r"\|") for c in row] for row in [headers, *rows[:_MOST_ROWS]])
    table = tabulate(body, head, tablefmt="github", disable_numparse=True)
    return table + "".join(f"\n\n{more}" for more in _more(rows))


def _folded(title: str, body: str) -> str:
    return f"<details><summary>{title}</summary>\n\n{body}\n\n</details>"


def _list(items: Sequence[str]) -> str:
    return "\n".join(f"- {item}" for item in [*items[:_MOST_ROWS], *_more(items)])


def _more(items: Sequence[object]) -> Iterable[str]:
    more = len(items) - _MOST_ROWS
    return [f"And {more:,} more."] if more > 0 else []


def _plain(text: str) -> str:
    """A line of ours, whose parts after a semicolon can hold what the user typed."""
    first, *others = text.split("; ")
    return "; ".join([first, *(_code(part) for part in others)])


def _code(text: str, width: int = 200) -> str:
    """A code span: the one place where GitHub makes no markup, link, mention or emoji of text."""
    line = one_line(text, width) or "-"
    runs = {len(run) for run in re.findall("`+", line)}
    fence = "`" * next(length for length in count(1) if length not in runs)
    padding = " " if runs else ""
    return f"{fence}{padding}{line}{padding}{fence}"
