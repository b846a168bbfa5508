"""Reads a baseline, and refuses one that could not give a verdict."""

from pathlib import Path

from pytest_setshift.core.errors import InputError
from pytest_setshift.formats.report import Report, read_report
from pytest_setshift.gate.paired import FEWEST_PAIRS, TOO_FEW


def read_baseline(path: Path, *, exact: bool, detect: float | None) -> Report:
    try:
        baseline = read_report(path)
        if not baseline.complete or not baseline.results:
            raise InputError(f"{path} is from an incomplete run.")
    except InputError as error:
        fix = "Make a baseline by running to the end with --setshift-report=PATH.json."
        raise InputError(f"the baseline {error} {fix}") from None
    if detect is None:
        most = max(result.replicates for result in baseline.results)
        if most < FEWEST_PAIRS and not exact:
            raise InputError(f"the baseline {path} has {most} replicates, and {TOO_FEW}")
    elif baseline.detect is None or baseline.detect > detect:
        made = f"with --setshift-detect={baseline.detect:g}" if baseline.detect else "without it"
        raise InputError(
            f"the baseline {path} is too small for --setshift-detect={detect:g}, since it was made "
            f"{made}. Make a new one with --setshift-detect={detect:g} --setshift-report=PATH.json."
        )
    return baseline
