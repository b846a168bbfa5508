"""The summary, the gate's verdict and contrasts as lines of text, 100 columns wide."""

import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from tabulate import tabulate

from pytest_setshift.core.text import counted, one_line
from pytest_setshift.formats.figures import number, with_interval
from pytest_setshift.formats.report import Change, Gate, Report, Spent, StudyEntry
from pytest_setshift.report.contrast import Contrast
from pytest_setshift.report.views import view_of

WIDTH = 100
_MOST_LISTED = 6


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


def verdict(gate: Gate, *, in_full: bool = False) -> list[str]:
    """With `in_full`, the scores that held are listed too."""
    by_verdict = defaultdict(list)
    for change in gate.changes:
        by_verdict[change.verdict].append(change)
    gated = len(gate.changes) - len(by_verdict["not gated"])
    exact = " (exact)" if gate.exact else ""
    lines = wrap(
        f"baseline {gate.baseline}: {'passed' if gate.passed else 'FAILED'}; "
        f"{counted(len(by_verdict['regressed']), 'regression')} in {counted(gated, 'gated score')}"
        + exact
    )
    for problem in gate.problems:
        lines += wrap(f"problem: {problem}")
    lines += _changes("regressed", by_verdict["regressed"])
    lines += _changes("warning, perhaps worse", by_verdict["warned"])
    lines += _changes("no worse", by_verdict["held"] if in_full else [])
    if by_verdict["regressed"] and not gate.exact:
        lines += ["p decides. An interval is more cautious, and may reach 0 where p is small."]
    if gate.passed and not gate.exact:
        lines += _sensitivity(by_verdict["held"] + by_verdict["warned"])
    for title, subjects in {
        "not gated, too few pairs": [f"{c.subject} {c.metric}" for c in by_verdict["not gated"]],
        "not gated, new since the baseline": gate.unmatched,
        "in the baseline, but not run": gate.not_run,
    }.items():
        for setting, names in _grouped(subjects).items():
            lines += wrap(f"{title}: {setting}: {_some(names)}")
    if not gate.passed and gate.refresh:
        lines += ["if the change is intended, make a new baseline:", f"  {gate.refresh}"]
        if gate.not_run:
            lines.append("(it will lack what was not run, unless you select that too)")
    return lines


def _changes(title: str, changes: Sequence[Change]) -> Iterator[str]:
    for setting in _grouped(change.subject for change in changes):
        yield from wrap(f"{title}: {setting}")
        rows = [
            [name, *_change(change), "-" if change.p is None else f"{change.p:.4f}"]
            for change in changes
            for where, _, name in [change.subject.rpartition(": ")]
            if where == setting
        ]
        yield from table(["", "metric", "baseline", "now", "change (95%)", "p"], rows)


def _change(change: Change) -> list[str]:
    difference = with_interval(change.difference, "+")
    return [change.metric, number(change.old), number(change.new), difference]


def _sensitivity(changes: Sequence[Change]) -> Iterator[str]:
    """A pass says little without the size of the drop that could have been seen."""
    if all(change.detectable is None for change in changes):
        yield "the drop that it could have seen is not estimable: no change varied by replicate."
        yield "If the agent is deterministic, use --setshift-exact."
        return
    pooled = {change.study for change in changes if change.subject.endswith(": pooled")}
    drops = defaultdict(list)
    for change in changes:
        if change.study not in pooled or change.subject.endswith(": pooled"):
            drop = "not estimable" if change.detectable is None else number(change.detectable)
            drops[change.subject].append(f"{change.metric} {drop}")
    yield "the drop that it could have seen, about three times in four:"
    for subject, sizes in drops.items():
        yield from wrap(f"- {subject}: {', '.join(sizes)}")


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


def _grouped(subjects: Iterable[str]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for subject in subjects:
        setting, _, name = subject.rpartition(": ")
        groups[setting].append(name)
    return groups


def _some(names: Sequence[str]) -> str:
    more = len(names) - _MOST_LISTED
    listed = ", ".join(names[:_MOST_LISTED])
    return f"{listed} and {more} more" if more > 0 else listed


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
