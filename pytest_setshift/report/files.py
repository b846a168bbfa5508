"""Writes a report in the format that a path's suffix names."""

import importlib
import os
import re
from pathlib import Path

from pytest_setshift.core.errors import InputError
from pytest_setshift.core.files import write_atomically
from pytest_setshift.engine.folder import RunFolder
from pytest_setshift.formats.report import Report, read_report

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
    """Whether this report is partial or empty, and the file at `path` holds one that is not."""
    if report.complete and report.results:
        return False
    if path.suffix.lower() == ".json":
        return complete_report_at(path) is not None
    return is_a_report(path) and not re.search(_PARTIAL[path.suffix.lower()], path.read_bytes())


def complete_report_at(path: Path) -> Report | None:
    try:
        report = read_report(path)
    except InputError:
        return None
    return report if report.complete and report.results else None


def write_report(report: Report, folder: RunFolder, path: Path) -> None:
    if name := _RENDERERS.get(path.suffix.lower()):
        text = importlib.import_module(f"{__package__}.{name}").render(report, folder)
    else:
        text = report.to_json()
    write_atomically(path, text.encode())
