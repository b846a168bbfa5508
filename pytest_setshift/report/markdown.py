"""A short summary for a pull request comment or a job summary, the bad news first."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import count

from tabulate import tabulate

from pytest_setshift.core.text import counted, one_line
from pytest_setshift.engine.folder import RunFolder
from pytest_setshift.experiments.view import Table
from pytest_setshift.formats.figures import diagnosis_of, number, with_interval
from pytest_setshift.formats.gate import Comparison, Gate, Rewording
from pytest_setshift.formats.report import Report, StudyEntry
from pytest_setshift.report import header, notices
from pytest_setshift.report import verdict as words
from pytest_setshift.report.ranking import Ranking, rankings
from pytest_setshift.report.sections import ReportSection, TurnLink, sections_of
from pytest_setshift.report.show import flags
from pytest_setshift.report.views import measured_by, pooled_score, view_of

_MOST_CHARACTERS = 30_000  # GitHub takes 65,536 in a comment
_MOST_ROWS = 12
_MOST_DIFFS = 3


def render(report: Report, folder: RunFolder) -> str:
    revision = f" at {_code(report.revision)}" if report.revision else ""
    spent = notices.spending(report.studies)
    footer = f"Run {_code(report.run)}{revision}. Spent: {spent}. A score's interval is 95%."
    blocks = [f"## setshift: {_plain(header.headline(report))}"]
    for block in filter(None, _blocks(report, folder)):
        if sum(map(len, blocks)) + len(block) > _MOST_CHARACTERS:
            blocks.append("The rest is left out for length. The HTML report has all of it.")
            break
        blocks.append(block)
    return "\n\n".join([*blocks, footer]) + "\n"


def _blocks(report: Report, folder: RunFolder) -> Iterator[str]:
    sections = sections_of(report, folder)
    cards = header.cards(report, sections)
    opens_with_cards = header.opens_with(report, cards)
    if opens_with_cards:
        yield from (_card(report, card) for card in cards)
    if not report.complete:
        yield "**This run is partial.** Its scores cover only what was finished."
        yield _list([_code(cause, 1_000) for cause in notices.causes(report)])
    if report.gate:
        yield from _gate(report, report.gate, cards)
    elif report.complete and not report.tests.failed:
        yield words.NOT_COMPARED
    if failures := notices.failures(report):
        yield "### Failed tests"
        yield _list([_failure(why, tests) for why, tests in failures.items()])
    if warnings := notices.warnings(report):
        yield "### Warnings"
        yield _list([_warning(warning, where) for warning, where in warnings.items()])
    if cards and not opens_with_cards:
        yield "### Where it fell short"
        yield from (_card(report, card) for card in cards)
    ranked = set()
    for ranking in rankings(report):
        if len(ranking.agents) > 1:
            ranked |= {agent.study.id for agent in ranking.agents}
            yield _ranking(ranking)
    for section in sections:
        is_ranked = section.study.id in ranked
        yield from _section(report, section, is_ranked=is_ranked, folded=len(sections) > 2)


def _card(report: Report, card: header.Card) -> str:
    lines = [_code(detail, 1_000) for detail in card.details]
    if card.advice:
        lines.append(f"Try: {card.advice}")
    if link := card.link:
        lines.append(_code(_command(report, link), 1_000))
    return "\n".join([f"**{_code(card.finding, 1_000)}**", *(f"- {line}" for line in lines)])


def _command(report: Report, link: TurnLink) -> str:
    path = flags(link.track.study, link.track.name)
    place = f"--replicate={link.replicate.index} --turn={link.turn + 1}"
    return f"setshift show {report.location or report.run} {path} {place}"


def _excerpts(section: ReportSection) -> str:
    blocks = []
    for link in section.excerpts:
        evidence = link.fault.evidence if link.fault else ()
        blocks.append(f"{_code(link.track.label)}, {link.place}:")
        blocks.append("\n".join(f"- {label}: {_code(text, 300)}" for label, text in evidence))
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
            f"{agent.rank}. {_player(agent.study)}",
            *(with_interval(agent.scores.get(measure)) for measure in measures),
            agent.comparison,
        ]
        for agent in ranking.agents
    ]
    headers = ["Agent", *(measure.label.capitalize() for measure in measures), "Comparison"]
    title = f"### {view_of(study).title}: ranking on {_code(ranking.setting)}"
    winner = _code(ranking.winner, 1_000)
    return "\n\n".join([title, winner, f"Ordered {ranking.basis}.", _table(headers, rows)])


def _player(study: StudyEntry) -> str:
    return f"{_code(study.player)} (scripted)" if study.scripted else _code(study.player)


def _gate(report: Report, gate: Gate, cards: Sequence[header.Card]) -> Iterator[str]:
    yield f"### Baseline {_code(gate.baseline)}: {'passed' if gate.passed else 'failed'}"
    yield _list([_code(problem, 1_000) for problem in gate.problems])
    if gate.passed:
        ruled_out, limits = words.what_a_pass_shows(report, gate)
        yield ruled_out
        yield _list([_code(limit, 400) for limit in limits])
    shown = [card.change for card in cards]
    yield _list(
        [_explanation(e) for e in words.explanations(report, gate) if e.change not in shown]
    )
    if since := words.since_the_baseline(gate):
        yield _code(since, 1_000)
    if not gate.passed:
        yield from map(_diff, gate.rewordings[:_MOST_DIFFS])
    if gate.regressions:
        title = f"{counted(len(gate.regressions), 'score')} regressed, the worst first"
        yield _folded(title, _changes("Regressed", gate.regressions))
    if warned := header.perhaps_worse(gate):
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


def _changes(title: str, changes: Sequence[Comparison]) -> str:
    headers = [title, "Metric", "Baseline", "Now", "Change (the gate's interval)", "p"]
    return _table(headers, [_change(change) for change in changes])


def _explanation(explanation: words.Explanation) -> str:
    lines = filter(None, [explanation.sentence, explanation.detail, explanation.command])
    return "\n  - ".join(_code(line, 1_000) for line in lines)


def _change(change: Comparison) -> list[str]:
    return [
        _code(change.subject),
        _code(change.metric),
        number(change.old),
        number(change.new),
        with_interval(change.difference, "+"),
        "-" if change.p is None else f"{change.p:.4f}",
    ]


def _section(
    report: Report, section: ReportSection, *, is_ranked: bool, folded: bool
) -> Iterator[str]:
    study, view = section.study, section.view
    scripted = " (scripted, not a language model)" if study.scripted else ""
    title = f"### {view.title}: {_code(study.player)}{scripted} on {_code(section.setting)}"
    # A ranking has given its agents' pooled scores already, over what they have in common.
    scores = "" if is_ranked else _pooled_scores(report, section)
    size = f"{scores}{counted(study.replicates, 'replicate')}."
    tables = view.tables(section.studies, section.results) if section.results else []
    has_matrix = any(table.is_matrix for table in tables)
    body = "No results."
    if tables:
        body = "\n\n".join(map(_as_it_is, tables)) if has_matrix else _gated(section, tables[0])
        body = _folded(f"By {view.path_noun}", body) if folded else body
    reused = _list([_code(note) for note in notices.reuse(section.studies, report.run)])
    yield "\n\n".join(filter(None, [title, size, body, reused]))
    if has_matrix:
        yield _excerpts(section)


def _pooled_scores(report: Report, section: ReportSection) -> str:
    scores = []
    for measure in section.view.measures(section.study):
        score = pooled_score(report, measured_by(measure, section.results), measure.metric)
        if score and score.mean is not None:
            scores.append(f"{measure.label} **{with_interval(score)}**")
    return f"{', '.join(scores)}. " if scores else ""


def _as_it_is(table: Table) -> str:
    # Only the first column and the headers can hold a name of the user's.
    rows = [[_code(name), *cells] for name, *cells in table.rows]
    body = _table([_code(header) for header in table.headers], rows)
    notes = _list([_code(note, 1_000) for note in table.notes])
    return "\n\n".join(filter(None, [_code(table.caption, 400), body, notes]))


def _gated(section: ReportSection, table: Table) -> str:
    """The metrics that the gate watches, the user's own too, where any result has data."""
    results = section.results
    metrics = dict.fromkeys(
        name
        for result in results
        for name, score in result.metrics.items()
        if score.gate and score.mean is not None
    )
    if len(results) > _MOST_ROWS:
        results = [*section.shortfalls, *(r for r in results if not section.view.finding(r))]
    rows = [
        [_code(r.name), *(with_interval(r.metrics.get(m)) for m in metrics), diagnosis_of(r)]
        for r in results
    ]
    headers = [section.view.path_noun.capitalize(), *map(_code, metrics), "Diagnosis"]
    return "\n\n".join(filter(None, [_table(headers, rows), _list(table.notes)]))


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
