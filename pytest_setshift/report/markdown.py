"""A short summary for a pull request comment or a job summary, the bad news first."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import count

from tabulate import tabulate

from pytest_setshift.core.text import counted, one_line
from pytest_setshift.engine.folder import RunFolder
from pytest_setshift.experiments.view import Table
from pytest_setshift.formats.figures import diagnosis_of, number, with_interval
from pytest_setshift.formats.report import Change, Gate, Report, ResultEntry, StudyEntry
from pytest_setshift.report import notices
from pytest_setshift.report import verdict as words
from pytest_setshift.report.ranking import Ranking, rankings
from pytest_setshift.report.sections import Section, section_of
from pytest_setshift.report.views import tables_of, view_of

_MOST_CHARACTERS = 30_000  # GitHub takes 65,536 in a comment
_MOST_ROWS = 12


def render(report: Report, folder: RunFolder) -> str:
    revision = f" at {_code(report.revision)}" if report.revision else ""
    footer = f"Run {_code(report.run)}{revision}. Spent: {report.spent}. Intervals are 95%."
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
    regressions = sum(change.verdict == "regressed" for change in gate.changes) if gate else 0
    total = counted(tests.passed + len(tests.failed), "test")
    undecided = len(gate.undecided) if gate else 0
    caveats = words.caveats(gate) if gate else []
    bad_news = {
        "partial run": not report.complete,
        f"{counted(regressions, 'regression')} against the baseline": regressions,
        f"{counted(undecided, 'score')} undecided against the baseline": undecided,
        "the baseline gate failed": gate and not gate.passed and not (regressions or undecided),
        f"{len(tests.failed):,} of {total} failed": tests.failed,
    }
    good_news = {f"{total} passed": tests.passed, "no regression against the baseline": gate}
    for news in (bad_news, good_news):
        if found := [text for text, holds in news.items() if holds]:
            return "; ".join([", ".join(found), *caveats])
    return "no test gave a verdict"


def _blocks(report: Report, folder: RunFolder) -> Iterator[str]:
    if not report.complete:
        yield "**This run is partial.** Its scores cover only what was finished."
        yield _list([_code(cause) for cause in notices.causes(report)])
    if report.gate:
        yield from _gate(report, report.gate)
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
    if not blocks:
        return ""
    return "\n\n".join(
        ["<details><summary>Where it first went wrong</summary>", *blocks, "</details>"]
    )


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
    yield words.what_held(report, gate) or ""
    yield _list([_explanation(each) for each in words.explanations(report, gate)])
    if since := words.since_the_baseline(gate):
        yield _code(since, 1_000)
    for verdict, title in {"regressed": "Regressed", "warned": "Perhaps worse"}.items():
        changes = [change for change in gate.changes if change.verdict == verdict]
        changes.sort(key=lambda change: not change.subject.endswith(": pooled"))
        if changes:
            headers = [title, "Metric", "Baseline", "Now", "Change", "p"]
            yield _table(headers, [_change(change) for change in changes])
    ungated = sum(change.verdict == "not gated" for change in gate.changes)
    counts = {
        "Scores gated": len(gate.changes) - ungated,
        "With too few pairs to gate": ungated,
        "New results, not gated": len(gate.unmatched),
        "In the baseline, but not run": len(gate.not_run),
    }
    yield " ".join(f"{what}: {n:,}." for what, n in counts.items() if n)
    drops = [change.detectable for change in gate.changes if change.metric == "completion"]
    if gate.passed and (known := [drop for drop in drops if drop is not None]):
        least, most = number(min(known)), number(max(known))
        yield f"The drop in completion that the gate could have seen: {least} to {most}."
    if gate.refresh and not gate.passed:
        yield f"If the change is intended, make a new baseline: {_code(gate.refresh, 1_000)}"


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
        table = f"<details><summary>By {view.path_noun}</summary>\n\n{table}\n\n</details>"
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
