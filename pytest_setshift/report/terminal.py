"""The summary, the gate's verdict and contrasts as lines of text, 100 columns wide."""

import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import product

from pytest_setshift.core.text import counted, one_line
from pytest_setshift.experiments.view import Worst
from pytest_setshift.formats.figures import number, with_interval
from pytest_setshift.formats.gate import Comparison
from pytest_setshift.formats.report import Report, StudyEntry
from pytest_setshift.report import notices
from pytest_setshift.report.contrast import Contrast
from pytest_setshift.report.ranking import Ranking, rankings
from pytest_setshift.report.views import results_in, setting_of, tables_of, view_of

WIDTH = 100
_LONGEST_NAME = 64  # what providers allow for a tool


def summary(report: Report) -> list[str]:
    lines: list[str] = []
    tables = tables_of(report)
    told: set[str] = set()
    for studies in tables:
        lines += _results(report, studies)
        for cause, paths in notices.losses(studies).items():
            why = "for the same reason as above" if cause in told else cause
            lines += wrap(f"no result for {', '.join(paths)}: {why}")
            told.add(cause)
        lines.append("")
    for ranking in rankings(report):
        if len(ranking.agents) > 1:
            lines += [*_ranking(ranking), ""]
    if len(tables) > 1:
        lines += wrap(f"spent in all: {notices.spending(report.studies)}")
    for warning, where in notices.warnings(report).items():
        lines += wrap(f"{warning} ({where})" if where else warning)
    for error in report.errors:
        lines += wrap(f"error: {error}")
    return lines


def _results(report: Report, studies: Sequence[StudyEntry]) -> Iterator[str]:
    first = studies[0]
    results = results_in(report, studies)
    replicates = counted(first.replicates, "replicate")
    yield from wrap(f"{first.kind}: {first.player_in_full} on {setting_of(first)}; {replicates}")
    for shown in view_of(first).tables(studies, results) if results else []:
        if worst := shown.worst:
            yield from wrap(f"worst{_in_the_baseline(report, first, worst)}: {worst.words}")
        yield from wrap(shown.caption)
        yield from table(shown.headers, shown.rows)
        for note in shown.notes:
            yield from wrap(note)
    yield from wrap(f"spent: {notices.spending(studies)}")
    for note in notices.reuse(studies, report.run):
        yield from wrap(note)


def _in_the_baseline(report: Report, study: StudyEntry, worst: Worst) -> str:
    """Under a gate that passed, a fault must not look new unless it is."""
    if not (report.gate and report.gate.passed):
        return ""
    for change in report.gate.changes:
        if (change.study, change.path, change.metric) == (study.id, worst.path, worst.metric):
            if change.old == change.new:
                return ", as in the baseline"
            return f" ({change.metric} was {number(change.old)} in the baseline)"
    return ""


def _ranking(ranking: Ranking) -> Iterator[str]:
    yield from wrap(f"{ranking.study.kind}: ranking on {ranking.setting}, {ranking.basis}")
    for agent in ranking.agents:
        against = f": {agent.comparison}" if agent.comparison else ""
        yield from wrap(f"{agent.rank}. {agent.study.player}{against}")
    yield from wrap(ranking.winner)


def _change(change: Comparison) -> list[str]:
    difference = with_interval(change.difference, "+")
    return [change.metric, number(change.old), number(change.new), difference]


def comparison(contrasts: Iterable[Contrast]) -> list[str]:
    tables: dict[str, list[list[str]]] = defaultdict(list)
    for contrast in contrasts:
        rows = ([change.subject, *_change(change)] for change in contrast.changes)
        tables[f"{contrast.level} against {contrast.base}: {contrast.setting}"] += rows
    lines = []
    for title, body in tables.items():
        headers = ["", "metric", "against", "value", "paired difference (95%)"]
        lines += [*wrap(title), *table(headers, body), ""]
    return lines


def table(headers: list[str], rows: Sequence[Sequence[str]]) -> list[str]:
    """A table whose first and last columns wrap between words. A header may have two lines."""
    from tabulate import tabulate

    header_lines = [[one_line(line) for line in header.split("\n", 1)] for header in headers]
    height = max(map(len, header_lines))
    header_lines = [[""] * (height - len(lines)) + lines for lines in header_lines]
    cells = [*map(list, zip(*header_lines, strict=True))]
    cells += [[one_line(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    # Each gives up some width before either becomes hard to read.
    for least, column in product((24, 12), (-1, 0)):
        words = (word for row in cells for word in row[column].split())
        longest_word = min(max(map(len, words), default=0), _LONGEST_NAME)
        excess = sum(widths) + 2 * (len(widths) - 1) - WIDTH
        widths[column] = min(widths[column], max(widths[column] - excess, longest_word, least))
    cells = [
        [
            textwrap.fill(cell, width or 1, break_on_hyphens=False)
            for cell, width in zip(row, widths, strict=True)
        ]
        for row in cells
    ]
    # The headers go in as a row, since tabulate would pad each of them.
    text = tabulate(cells, tablefmt="plain", disable_numparse=True)
    return [line.rstrip() for line in text.splitlines()]


def wrap(text: str) -> list[str]:
    line = one_line(text, 2_000)
    return textwrap.wrap(line, WIDTH, subsequent_indent="  ", break_on_hyphens=False)
