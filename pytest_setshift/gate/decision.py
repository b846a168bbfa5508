"""The gate's verdict on a whole run."""

import json
from collections.abc import Iterator, Sequence

from pytest_setshift.core.text import one_line
from pytest_setshift.engine.revision import commit_of, is_same_code
from pytest_setshift.formats.gate import Change, Gate, Rewording
from pytest_setshift.formats.report import Report
from pytest_setshift.gate.matching import Pair, match, mismatches, nothing_compared
from pytest_setshift.gate.paired import paired_changes, too_few
from pytest_setshift.gate.reuse import stale_runs
from pytest_setshift.gate.sequential import sequential_changes


def run_gate(baseline: Report, report: Report, *, name: str, exact: bool) -> Gate:
    """The report's own `detect` says by which rule it is judged."""
    matching = match(baseline.results, report.results, report.selection)
    if report.detect:
        changes = sequential_changes(baseline, report.studies, matching.pairs, report.detect)
    else:
        changes = paired_changes(matching.pairs, exact=exact)

    reused = [
        source
        for study in report.studies
        for source in study.sources
        if source.run != report.run and not study.scripted
    ]
    problems = stale_runs(((each.run, each.revision) for each in reused), report.revision)
    if report.complete:
        problems += mismatches(matching)
        problems += _lost_metrics(matching.pairs)
        problems += _merged_players(baseline, "baseline")
        problems += _merged_players(report, "run")
    else:
        problems.append("the run is incomplete, so it cannot be judged")
    sizes = [(new, min(old.replicates, new.replicates)) for old, new in matching.pairs]
    if not (exact or report.detect) and (problem := too_few(sizes)):
        problems.append(problem.rstrip("."))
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
        unverified_segments=sum(source.segments for source in unknown),
        rewordings=list(_rewordings(baseline, report, matching.pairs)),
        git_diff=_git_diff(baseline.revision, report.revision),
    )


def _not_compared(pairs: Sequence[Pair], changes: Sequence[Change]) -> Iterator[str]:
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
    before = {study.id: study.wording for study in baseline.studies}
    after = {study.id: study.wording for study in report.studies}
    found: dict[tuple[str, str | None, str | None], None] = {}
    for old, new in pairs:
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
    if new == commit_of(new):
        return f"git diff {commit_of(old)}..{new}"
    # There are uncommitted changes, which only a comparison with the working tree shows.
    return f"git diff {commit_of(old)}"
