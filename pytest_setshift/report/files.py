"""Writes a report in the format that a path's suffix names."""

import importlib
import os
import re
from pathlib import Path

from pytest_setshift.core.errors import InputError
from pytest_setshift.core.files import write_atomically
from pytest_setshift.engine.folder import RunFolder
from pytest_setshift.formats.report import Report, read_report
from pytest_setshift.gate.matching import match

# Modules with a `render(report, folder)`, which load on use.
_RENDERERS = {".md": "markdown", ".html": "html", ".csv": "csv"}
_BEGINNINGS = {
    ".json": rb'"format": \d+,\s+"complete"',
    ".md": rb"^## setshift:",
    ".html": rb'<meta name="setshift-format"',
    ".csv": rb"^format,run,complete,",
}
_PARTIAL = {
    ".md": rb"^## setshift: [^\n]*partial run",
    ".html": rb'<header class="partial',
    ".csv": rb"^[^\n]*\n($|\d+,[^,]*,FALSE)",
}


def check_writable(path: Path) -> None:
    """Raise now for what would otherwise lose a report after it has been paid for."""
    if path.suffix.lower() not in (".json", *_RENDERERS):
        raise InputError(f"the report {path} must end in .json, {', '.join(_RENDERERS)}.")
    try:
        if path.is_dir():
            raise InputError(f"the report {path} is a folder. Name a file.")
        path.parent.mkdir(parents=True, exist_ok=True)
        probe = path.with_name(f".{os.getpid()}.probe")
        write_atomically(probe, b"\n")
        probe.unlink()
    except OSError as error:
        problem = f"the report {path} cannot be written: {error.strerror}."
        raise InputError(f"{problem} Choose another path.") from None


def is_a_report(path: Path) -> bool:
    """Whether a file begins as the reports of its format do."""
    try:
        with path.open("rb") as file:
            start = file.read(2_000) if path.suffix.lower() in _BEGINNINGS else b""
    except OSError:
        return False
    return bool(start and re.search(_BEGINNINGS[path.suffix.lower()], start))


def would_replace_a_complete_one(report: Report, path: Path) -> bool:
    """Whether the file at `path` holds a complete report, of which this is at best a part."""
    suffix, is_whole = path.suffix.lower(), bool(report.complete and report.results)
    if suffix != ".json":
        return (
            not is_whole
            and is_a_report(path)
            and not re.search(_PARTIAL[suffix], path.read_bytes())
        )
    selection = report.selection
    if is_whole and not (selection.dropped or selection.last_failed):
        return False
    try:
        earlier = read_report(path)
    except InputError:
        return False
    if not (earlier.complete and earlier.results):
        return False
    return not is_whole or _lacks_results_of(earlier, report)


def results_narrowed_away(report: Report, path: Path) -> int:
    """How many results of the JSON report at `path` this run's -k, -m or paths have left out."""
    if path.suffix.lower() != ".json" or not report.selection.narrowed_by:
        return 0
    try:
        earlier = read_report(path)
    except InputError:
        return 0
    return len(match(earlier.results, report.results, report.selection).left_out)


def _lacks_results_of(earlier: Report, report: Report) -> bool:
    """Whether a skip or --lf has cost this run some of an earlier one's results."""
    selection = report.selection
    missing = match(earlier.results, report.results, selection).missing
    if selection.last_failed:
        return bool(missing)
    # A report of format 1 does not say which tests read a result.
    return any(not old.tests or any(map(selection.drops, old.tests)) for old in missing)


def write_report(report: Report, folder: RunFolder, path: Path) -> None:
    if name := _RENDERERS.get(path.suffix.lower()):
        text = importlib.import_module(f"{__package__}.{name}").render(report, folder)
    else:
        text = report.to_json()
    write_atomically(path, text.encode())
