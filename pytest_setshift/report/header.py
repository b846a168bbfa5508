"""What the page and the Markdown open with: the verdict, and a few cards that say what went wrong.

A card has one finding, the turn that shows it, and what to try. There is room for only a few, so
each experiment that went wrong gets one before any gets a second, and no two say the same.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from pytest_setshift.core.text import counted, one_line
from pytest_setshift.formats.figures import number
from pytest_setshift.formats.gate import Comparison, Gate
from pytest_setshift.formats.report import Report, ResultEntry
from pytest_setshift.report import verdict
from pytest_setshift.report.sections import ReportSection, TurnLink
from pytest_setshift.report.views import advice_for, diagnosis_for

_CARDS = 3
_LONGEST_DEED = 600

_T = TypeVar("_T")


@dataclass(frozen=True, eq=False)
class Card:
    """One thing that went wrong."""

    section: ReportSection | None
    finding: str
    details: list[str]
    advice: str
    link: TurnLink | None
    change: Comparison | None = None
    """The score that regressed, if the card is about one."""

    @property
    def experiment(self) -> str:
        return self.section.view.title if self.section else ""

    @property
    def diagnosis(self) -> str:
        if self.link and self.link.fault:
            return self.link.fault.diagnosis
        return self.change.metric if self.change else self.finding

    @property
    def is_harm(self) -> bool:
        return bool(self.link and self.link.fault and self.link.fault.is_harm)

    @property
    def evidence(self) -> Sequence[tuple[str, str]]:
        return self.link.fault.evidence if self.link and self.link.fault else ()


def headline(report: Report) -> str:
    """The verdict on a run. It never says that something passed unless everything did."""
    gate, tests = report.gate, report.tests
    total = counted(tests.passed + len(tests.failed), "test")
    good_news, bad_news = [], []
    if gate and gate.passed:
        good_news.append(_how_the_gate_passed(gate))
    elif gate:
        bad_news.append(_how_the_gate_failed(gate))
    if not report.complete:
        # A regression can be the very reason why other results are missing.
        bad_news.insert(1 if gate and gate.regressions else 0, "partial run")
    if tests.failed:
        bad_news.append(f"{len(tests.failed):,} of {total} failed")
    elif tests.passed:
        good_news.append(f"{total} passed")
    news = ", ".join(bad_news or good_news) or "no test gave a verdict"
    return "; ".join([news, *(verdict.caveats(gate) if gate else [])])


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


def cards(report: Report, sections: Sequence[ReportSection]) -> list[Card]:
    """The regressions or, without any, the results that fell short. A harmful deed comes first."""
    if report.gate and report.gate.regressions:
        chosen = _regressions(report, report.gate, sections)
    else:
        chosen = _shortfalls(sections)
    return sorted(chosen, key=lambda card: not card.is_harm)


def opens_with(report: Report, chosen: Sequence[Card]) -> bool:
    """Whether the cards come first. They wait where something else explains the verdict."""
    if not chosen:
        return False
    if chosen[0].change or chosen[0].is_harm:
        return True
    was_played = all(study.lost.keys() <= set(study.untested) for study in report.studies)
    has_other_cause = report.errors or (report.gate and not report.gate.passed)
    return bool(report.tests.failed) and was_played and not has_other_cause


def perhaps_worse(gate: Gate) -> list[Comparison]:
    """The scores that fell, though not surely enough to fail the gate, the furthest first."""
    warned = [change for change in gate.changes if change.verdict == "warned"]
    return sorted(warned, key=lambda change: change.severity, reverse=True)


def link_for(report: Report, section: ReportSection | None, change: Comparison) -> TurnLink | None:
    """The turn that shows why a score fell."""
    if section is None:
        return None
    diagnosis, example = diagnosis_for(report, change), change.example
    link = section.link_to_example(change.study, example, diagnosis) if example else None
    shown = link.fault.diagnosis if link and link.fault else None
    # The score's own example will do, unless its sentence names a diagnosis that it does not show.
    if link and (shown == diagnosis or change.drop_means != diagnosis):
        return link
    # In format 1, only the subject names the path.
    path = example.path if example else change.path or change.subject.rpartition(": ")[2]
    own = [result for result in section.results if result.study == change.study]
    named = next((result for result in own if result.name == path), section.featured)
    return section.link_to(own[0] if len(own) == 1 else named, diagnosis)


def _regressions(report: Report, gate: Gate, sections: Sequence[ReportSection]) -> list[Card]:
    section_of = {study.id: section for section in sections for study in section.studies}
    every = [
        _regression(report, section_of.get(each.change.study), each)
        for each in verdict.explanations(report, gate)
        if each.change.verdict == "regressed"
    ]
    every.sort(key=lambda card: not card.is_harm)

    # Each experiment needs a card, and so does the section with the most regressions.
    counts = Counter(section_of.get(change.study) for change in gate.regressions)
    largest = max(counts, key=counts.__getitem__)
    needed = _first_of_each(every, lambda card: card.experiment)
    needed += [card for card in every if card.section is largest][:1]
    needed = _first_of_each(needed, lambda card: card.section)

    # Any room that is left goes to other faults, in other turns.
    others = _first_of_each([*needed, *every], lambda card: (card.experiment, card.diagnosis))
    others = _first_of_each(others, lambda card: card.link.turn_address if card.link else card)
    return list(dict.fromkeys([*needed, *others]))[: max(_CARDS, len(needed))]


def _regression(
    report: Report, section: ReportSection | None, explained: verdict.Explanation
) -> Card:
    change = explained.change
    link = link_for(report, section, change)
    finding, detail, advice = explained.sentence, explained.detail, advice_for(report, change)
    if section and link and (fault := link.fault):
        advice = section.view.advice.get(fault.diagnosis, advice)
        detail = one_line(fault.words, _LONGEST_DEED)
        if fault.diagnosis != change.drop_means:
            detail = ": ".join(filter(None, [fault.diagnosis, detail]))
        if fault.is_harm:
            finding, detail = one_line(fault.words, _LONGEST_DEED), explained.sentence
    return Card(section, finding, [detail] if detail else [], advice, link, change)


def _shortfalls(sections: Sequence[ReportSection]) -> list[Card]:
    def order(shortfall: tuple[ReportSection, ResultEntry]) -> tuple[bool, bool, float]:
        """A language model goes before a script, and harm before any other fault."""
        section, result = shortfall
        measure = section.measures[0]
        share = result.metrics[measure.metric].mean or 0
        is_harm = measure.sign < 0 and share > 0
        return section.study.scripted, not is_harm, share if measure.sign > 0 else 1 - share

    every = [(section, result) for section in sections for result in section.shortfalls]
    weakest = sorted(_first_of_each(every, lambda each: each[0]), key=order)
    needed = _first_of_each(weakest, lambda each: each[0].view.title)
    candidates = [*needed, *weakest, *every]
    different = _first_of_each(candidates, lambda each: (each[0], each[0].view.finding(each[1])))
    chosen = different[: max(_CARDS, len(needed))]
    return [_shortfall(*each) for each in sorted(chosen, key=order)]


def _shortfall(section: ReportSection, result: ResultEntry) -> Card:
    link = section.link_to(result)
    scores = [
        f"{measure.label} {number(score.mean)}"
        for measure in section.measures
        if (score := result.metrics.get(measure.metric)) and score.mean is not None
    ]
    finding = f"{result.name_of(result.name)}: {section.diagnosis(result)}"
    detail = one_line(link.fault.words, _LONGEST_DEED) if link and link.fault else ""
    if link and link.fault and link.fault.is_harm:
        finding, detail = detail, finding
    details = [detail, f"{section.study.player} on {section.setting}: {', '.join(scores)}"]
    advice = section.view.advice.get(section.view.finding(result), "")
    return Card(section, finding, list(filter(None, details)), advice, link)


def _first_of_each(items: Sequence[_T], key: Callable[[_T], Hashable]) -> list[_T]:
    first: dict[Hashable, _T] = {}
    for item in items:
        first.setdefault(key(item), item)
    return list(first.values())
