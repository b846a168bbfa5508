"""Whether segments from an earlier run can vouch for the code that is being gated."""

from collections.abc import Iterable

from pytest_setshift.core.text import one_line
from pytest_setshift.engine.revision import is_same_code


def stale_runs(revisions: Iterable[tuple[str, str | None]], current: str | None) -> list[str]:
    """A problem for each run, given with its revision, that was played under other code."""
    return [
        f"segments of the run {one_line(run)} were played under other code (revision {revision}, "
        f"now {current}), so they cannot vouch for this code. Leave out --setshift-resume"
        for run, revision in dict.fromkeys(revisions)
        if is_same_code(revision, current) is False
    ]
