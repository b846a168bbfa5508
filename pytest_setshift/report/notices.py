"""Warnings, losses and failures, with each message once however many results it concerns."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from pytest_setshift.core.text import counted, first_few, one_line
from pytest_setshift.formats.report import Report, Spent, StudyEntry
from pytest_setshift.report.views import setting_of, tables_of

_MOST_NAMED = 3
_RECOGNISED_BY = 60  # characters of a cause, since a test's message is cut short


def warnings(report: Report) -> dict[str, str]:
    """Each warning, with the agents and settings that it is about, or "" if that is all of them."""
    tables = tables_of(report)
    places = defaultdict(list)
    for studies in tables:
        for warning in _warnings_on(studies):
            places[warning].append(f"{studies[0].player} on {setting_of(studies[0])}")
    return {
        warning: "" if len(names) == len(tables) else first_few(names, _MOST_NAMED, "; ")
        for warning, names in places.items()
    }


def causes(report: Report) -> list[str]:
    """Why a run is partial: each cause once, with the number of results that it cost."""
    missing = Counter[str]()
    for study in report.studies:
        scored = {result.name for result in report.results_of(study)}
        unscored = [name for name in study.paths if name not in scored]
        for cause, names in _by_cause(study, unscored).items():
            missing[cause] += len(names)
    lost = [f"{counted(n, 'result')} missing: {cause}" for cause, n in sorted(missing.items())]
    return [*report.errors, *lost]


def failures(report: Report) -> dict[str, list[str]]:
    """The failed tests by their message. A cause of a partial run is not given a second time."""
    lost = {cause for study in report.studies for cause in study.lost.values()}
    beginnings = {one_line(_first_line(cause))[:_RECOGNISED_BY] for cause in lost}
    tests = defaultdict(list)
    for test, message in report.tests.failed.items():
        has_no_result = any(beginning in message for beginning in beginnings)
        tests["no result, for a reason given above" if has_no_result else message].append(test)
    return dict(tests)


def spending(studies: Sequence[StudyEntry]) -> str:
    """What these studies spent, and what that leaves out."""
    spent = sum((study.spent for study in studies), Spent())
    return "; ".join(filter(None, [str(spent), uncounted(studies)]))


def uncounted(studies: Sequence[StudyEntry]) -> str:
    """A caveat where a count of requests could be taken to include an agent's, or else ""."""
    played = [study for study in studies if study.spent.turns and not study.scripted]
    is_silent = any(each.recorded.turns and not each.recorded.usage.requests for each in played)
    if is_silent and any(study.spent.usage.requests for study in studies):
        return "this leaves out an agent that reported no usage (call turn.add_usage)"
    return ""


def reuse(studies: Sequence[StudyEntry], run: str) -> list[str]:
    """What these studies took over from earlier runs."""
    segments = Counter[str]()
    for source in (source for study in studies for source in study.sources):
        if source.run != run:
            segments[f"{source.run} (revision {source.revision or 'unknown'})"] += source.segments
    return [f"reused: {counted(n, 'segment')} from run {name}" for name, n in segments.items()]


def losses(studies: Sequence[StudyEntry]) -> dict[str, list[str]]:
    """The paths that have no result, by cause."""
    paths: dict[str, list[str]] = defaultdict(list)
    for study in studies:
        for cause, names in _by_cause(study, list(study.lost)).items():
            paths[cause] += map(study.name_of, names)
    return dict(paths)


def _by_cause(study: StudyEntry, names: Sequence[str]) -> dict[str, list[str]]:
    """Paths without a result, by cause. Causes that differ only in a change's name become one."""
    alike = defaultdict(list)
    for name in names:
        cause = _first_line(study.lost.get(name, "not played"))
        alike[tuple(cause.split(f" under {name} ", 1))].append(name)
    return {f" under {', '.join(same)} ".join(parts): same for parts, same in alike.items()}


def _warnings_on(studies: Sequence[StudyEntry]) -> Iterator[str]:
    if errors := sum(study.agent_errors for study in studies):
        yield f"agent errors: {counted(errors, 'turn')} scored as not completed"
    if cut_off := sum(study.cut_off for study in studies):
        yield f"cut off: {counted(cut_off, 'turn')}, at the token cap or calling past the end"
    yield from dict.fromkeys(f"warning: {each}" for study in studies for each in study.warnings)


def _first_line(text: str) -> str:
    return text.partition("\n")[0]
