"""Writes a report in the format that a path's suffix names."""

import importlib
import os
from pathlib import Path

from pytest_setshift.core.errors import InputError
from pytest_setshift.core.files import write_atomically
from pytest_setshift.engine.folder import RunFolder
from pytest_setshift.formats.report import Report

# Modules with a `render(report, folder)`, which load on use.
_RENDERERS = {".md": "markdown", ".html": "html", ".csv": "csv"}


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


def write_report(report: Report, folder: RunFolder, path: Path) -> None:
    if name := _RENDERERS.get(path.suffix.lower()):
        text = importlib.import_module(f"{__package__}.{name}").render(report, folder)
    else:
        text = report.to_json()
    write_atomically(path, text.encode())
