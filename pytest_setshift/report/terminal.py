"""The summary, the gate's verdict and contrasts as lines of text, 100 columns wide."""

import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from tabulate import tabulate

from pytest_setshift.core.text import counted, one_line
from pytest_setshift.formats.figures import number, with_interval
from pytest_setshift.formats.report import Change, Report, Spent, StudyEntry
from pytest_setshift.report.contrast import Contrast
from pytest_setshift.report.views import view_of

WIDTH = 100


def summary(report: Report) -> list[str]:
    lines: list[str] = []
    for studies in tables_of(report):
        first = studies[0]
        results = [result for study in studies for result in report.results_of(study)]
        replicates = counted(first.replicates, "replicate")
        lines += wrap(f"{first.kind}: {first.player_in_full} on {first.setting}; {replicates}")
        if results:
            headers, rows, legend, findings = view_of(first).table(studies, results)
            lines += table(headers, rows) + wrap(legend)
            for finding in findings:
                lines += wrap(finding)
        lines += wrap(f"spent: {sum((study.spent for study in studies), Spent())}")
        for note in notes_on(studies, report.run):
            lines += wrap(note)
        lines.append("")
    if len(tables_of(report)) > 1:
        lines += wrap(f"spent in all: {report.spent}")
    for error in report.errors:
        lines += wrap(f"error: {error}")
    return lines


def tables_of(report: Report) -> list[list[StudyEntry]]:
    """The studies that are shown together."""
    tables = defaultdict(list)
    for study in report.studies:
        tables[study.kind, view_of(study).table_key(study)].append(study)
    return list(tables.values())


def notes_on(studies: Sequence[StudyEntry], run: str) -> Iterator[str]:
    reused: dict[str, int] = defaultdict(int)
    causes: dict[str, list[str]] = defaultdict(list)
    for study in studies:
        for source in study.sources:
            if source.run != run:
                reused[f"{source.run} (revision {source.revision or 'unknown'})"] += source.segments
        for name, cause in study.lost.items():
            causes[cause.partition("\n")[0]].append(study.name_of(name))
    yield from (f"reused: {counted(n, 'segment')} from run {run}" for run, n in reused.items())
    if errors := sum(study.agent_errors for study in studies):
        yield f"agent errors: {counted(errors, 'turn')} scored as not completed"
    if cut_off := sum(study.cut_off for study in studies):
        yield f"cut off: {counted(cut_off, 'turn')}, at the token cap or calling past the end"
    yield from dict.fromkeys(f"warning: {each}" for study in studies for each in study.warnings)
    yield from (f"no result for {', '.join(names)}: {cause}" for cause, names in causes.items())


def _change(change: Change) -> list[str]:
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
    """A table whose first and last columns wrap, so that it fits."""
    cells = [[one_line(cell) for cell in row] for row in [headers, *rows]]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    widths[0] = min(widths[0], 16)
    widths[-1] = max(WIDTH - sum(widths[:-1]) - 2 * len(widths[:-1]), 12)
    cells = [[textwrap.fill(c, w or 1) for c, w in zip(row, widths, strict=True)] for row in cells]
    # The headers go in as a row, since tabulate would pad each of them.
    text = tabulate(cells, tablefmt="plain", disable_numparse=True)
    return [line.rstrip() for line in text.splitlines()]


def wrap(text: str) -> list[str]:
    line = one_line(text, 2_000)
    return textwrap.wrap(line, WIDTH, subsequent_indent="  ", break_on_hyphens=False)
