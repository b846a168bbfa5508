"""The gate's verdict on a whole run."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from pytest_setshift.core.text import one_line
from pytest_setshift.engine.revision import commit_of, has_uncommitted_changes, is_same_code
from pytest_setshift.formats.gate import Comparison, Gate, Rewording
from pytest_setshift.formats.report import Report
from pytest_setshift.gate.baseline import refusals, why_not
from pytest_setshift.gate.matching import Matching, Pair, match, mismatches, nothing_compared
from pytest_setshift.gate.paired import paired_changes, too_few
from pytest_setshift.gate.sequential import sequential_changes


def run_gate(baseline: Report, report: Report, *, name: str, exact: bool) -> Gate:
    """The report's own `detect` says by which rule it is judged."""
    matching = _without_untested(match(baseline.results, report.results, report.selection), report)
    if report.detect:
        changes = sequential_changes(baseline, report.studies, matching.pairs, report.detect)
    else:
        changes = paired_changes(matching.pairs, exact=exact)
    regressed = {change.study for change in changes if change.verdict == "regressed"}

    reused = [
        source
        for study in report.studies
        for source in study.sources
        if source.run != report.run and not study.scripted
    ]
    problems = stale_runs(((each.run, each.revision) for each in reused), report.revision)
    if report.complete or _only_lacks_values(report, regressed):
        problems += mismatches(matching)
        problems += _lost_metrics(matching.pairs)
        problems += _merged_players(baseline, "baseline")
        problems += _merged_players(report, "run")
    else:
        problems.append(f"the run is incomplete, so it cannot be judged{why_not(report)}")
    sizes = [(new, min(old.replicates, new.replicates)) for old, new in matching.pairs]
    if not (exact or report.detect) and (problem := too_few(sizes)):
        problems.append(problem.rstrip("."))
    # Where a study has regressed, that is the news, and often the reason why it lacks values.
    others = [pair for pair in matching.pairs if pair.new.study not in regressed]
    played = {new.study: new.replicates for _, new in matching.pairs}
    problems += refusals(baseline, others, played, exact=exact, detect=report.detect)
    if not problems:
        problems += _not_compared(matching.pairs, changes)
        problems += _scripted_stand_ins(matching.pairs)

    unknown = [each for each in reused if is_same_code(each.revision, report.revision) is None]
    verdicts = {change.verdict for change in changes}
    return Gate(
        baseline=one_line(name),
        exact=exact,
        detect=report.detect,
        passed=not problems and verdicts.isdisjoint({"regressed", "undecided"}),
        problems=list(dict.fromkeys(problems)),
        changes=changes,
        unmatched=[result.subject for result in matching.added],
        not_run=[result.subject for result in (*matching.missing, *matching.left_out)],
        narrowed_by=report.selection.narrowed_by if matching.left_out else [],
        reused_segments=sum(source.segments for source in reused),
        unverified_segments=sum(source.segments for source in unknown),
        rewordings=list(_rewordings(baseline, report, matching.pairs)),
        git_diff=_git_diff(baseline.revision, report.revision),
    )


def stale_runs(revisions: Iterable[tuple[str, str | None]], current: str | None) -> list[str]:
    """A problem for each run, given with its revision, that was played under other code."""
    return [
        f"segments of the run {one_line(run)} were played under other code (revision {revision}, "
        f"now {current}), so they cannot vouch for this code. Leave out --setshift-resume, or "
        f"check out the code that was played, at the commit {commit_of(revision)}"
        for run, revision in dict.fromkeys(revisions)
        if revision and is_same_code(revision, current) is False
    ]


def _only_lacks_values(report: Report, regressed: set[str]) -> bool:
    """Whether all that the run lacks are changes without a value, in studies that regressed.

    An agent that no longer finishes its scenarios gets to meet none of their changes.
    """
    partial = [study for study in report.studies if study.lost]
    return bool(partial and not report.errors) and all(
        study.scenarios and study.id in regressed and study.lost.keys() == set(study.untested)
        for study in partial
    )


def _without_untested(matching: Matching, report: Report) -> Matching:
    """A result in which nothing was tested was not skipped. It makes its run incomplete."""
    untested = {(study.full_setting, path) for study in report.studies for path in study.untested}
    missing = [old for old in matching.missing if (old.full_setting, old.name) not in untested]
    return replace(matching, missing=missing)


def _not_compared(pairs: Sequence[Pair], changes: Sequence[Comparison]) -> Iterator[str]:
    """Each real agent's study must have a score that was compared. A scripted one's need not."""
    compared = {change.study for change in changes if change.verdict != "not gated"}
    for _, new in pairs:
        if new.study not in compared and not (new.scripted and compared):
            yield nothing_compared(new)


def _scripted_stand_ins(pairs: Sequence[Pair]) -> Iterator[str]:
    for old, new in pairs:
        if new.scripted and not old.scripted:
            yield f"{new.player} is scripted, so it cannot vouch for the baseline's {old.player}"


def _lost_metrics(pairs: Sequence[Pair]) -> Iterator[str]:
    for old, new in pairs:
        for metric, score in old.metrics.items():
            if score.gate and metric not in new.metrics:
                yield f"the baseline gates the metric {one_line(metric)!r}, which this run lacks"


def _merged_players(report: Report, side: str) -> Iterator[str]:
    """Players that look alike once their secrets are masked would be compared as one."""
    keys: dict[str, str] = {}
    for study in report.studies:
        names = [study.agent, study.model, study.options, study.fixtures]
        setting = [study.full_setting, study.digests, study.seed]
        labels = json.dumps([names, setting], sort_keys=True)
        if keys.setdefault(labels, study.segments) != study.segments:
            yield f"the {side} has two players that differ only in a secret: {study.player}"


def _rewordings(baseline: Report, report: Report, pairs: Sequence[Pair]) -> Iterator[Rewording]:
    before = {study.id: baseline.wording_of(study) for study in baseline.studies}
    after = {study.id: report.wording_of(study) for study in report.studies}
    found: dict[tuple[str, str | None, str | None], None] = {}
    # All the results of a study have its wording.
    for old, new in {(old.study, new.study): (old, new) for old, new in pairs}.values():
        was, now = before.get(old.study), after.get(new.study)
        if was is not None and now is not None:
            changed = [name for name in was | now if was.get(name) != now.get(name)]
            found |= dict.fromkeys((name, was.get(name), now.get(name)) for name in changed)
        elif old.digests.get("policy") != new.digests.get("policy"):
            # A report of format 1 holds only a digest of the text.
            found[f"the policy {new.policy}", None, None] = None
    for name, old_text, new_text in found:
        yield Rewording(name=one_line(name), old=old_text, new=new_text)


def _git_diff(old: str | None, new: str | None) -> str | None:
    """The command that shows what has changed in the code."""
    if not old or not new or is_same_code(old, new):
        return None
    if not has_uncommitted_changes(new):
        return f"git diff {commit_of(old)}..{commit_of(new)}"
    # There are uncommitted changes, which only a comparison with the working tree shows.
    return f"git diff {commit_of(old)}"
