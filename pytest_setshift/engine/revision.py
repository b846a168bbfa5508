"""The state of the user's code: its git commit, and a digest of what is not committed."""

import hashlib
import os
import re
import subprocess
from collections.abc import Callable
from pathlib import Path

from pytest_setshift.core.seeds import digest

_DIRTY = "-dirty"
# Test runs leave such files behind, and no agent's behaviour depends on them.
_BY_PRODUCTS = (".log", ".out", ".pyc")
_XML_REPORT = re.compile(rb"<(testsuites?|coverage)\b")
_TOOL_FOLDERS = ("__pycache__", ".setshift", ".venv", "venv", "node_modules")


def current_revision(root: Path, is_output: Callable[[Path], bool]) -> str | None:
    """`COMMIT`, or `COMMIT-dirty-DIGEST`, or None where git does not know the code.

    Files for which `is_output` holds, such as reports, are no change to the code.
    """
    try:
        top, commit = _git(root, "rev-parse", "--show-toplevel", "--short=12", "HEAD").splitlines()
        status = _git(root, "status", "--porcelain", "-z", "--no-renames", "--untracked-files=all")
    except (OSError, ValueError, subprocess.SubprocessError):
        return None
    if not root.samefile(top) and _is_ignored(root):
        return None
    changes = {}
    for entry in filter(None, status.split("\0")):
        is_untracked, name = entry.startswith("??"), entry[3:]
        file = Path(top, name)
        if not (is_untracked and _is_by_product(file, name)) and not is_output(file):
            changes[name] = _content(file, is_output)
    return f"{commit}{_DIRTY}-{digest(changes)[:8]}" if changes else commit


def commit_of(revision: str) -> str:
    return revision.partition(_DIRTY)[0]


def is_same_code(one: str | None, other: str | None) -> bool | None:
    """None where that cannot be known."""
    if one is None or other is None:
        return None
    if commit_of(one) != commit_of(other):
        return False
    # A run of format 1 noted that there were changes, but not which.
    if one.endswith(_DIRTY) or other.endswith(_DIRTY):
        return None if _DIRTY in one and _DIRTY in other else False
    return one == other


def _git(root: Path, *arguments: str) -> str:
    command = ["git", "--no-optional-locks", *arguments]
    done = subprocess.run(command, cwd=root, capture_output=True, check=True, timeout=30)
    return os.fsdecode(done.stdout)


def _is_ignored(root: Path) -> bool:
    """The commit of a repository around a project says nothing about it if git ignores it."""
    try:
        # This fails for a folder that is not ignored.
        _git(root, "check-ignore", "--quiet", "--", str(root))
    except (OSError, subprocess.SubprocessError):
        return False
    return True


def _is_tool_folder(name: str) -> bool:
    return name in _TOOL_FOLDERS or (name.startswith(".") and name.endswith("_cache"))


def _is_xml_report(file: Path) -> bool:
    """JUnit's or coverage's. Any other XML file may be a prompt."""
    try:
        with file.open("rb") as content:
            return bool(_XML_REPORT.search(content.read(500)))
    except OSError:
        return False


def _is_by_product(file: Path, name: str) -> bool:
    if any(map(_is_tool_folder, Path(name).parent.parts)):
        return True
    if file.suffix == ".xml" and _is_xml_report(file):
        return True
    if file.suffix in _BY_PRODUCTS or file.name.startswith(".coverage"):
        return True
    # A file that the shell has just opened for pytest's own output is still empty.
    return file.is_file() and file.stat().st_size == 0


def _content(file: Path, is_output: Callable[[Path], bool]) -> str | None:
    if (file / ".git").exists():
        # It is a submodule, or another repository inside this one.
        return current_revision(file, is_output)
    if not file.is_file():
        return None
    try:
        with file.open("rb") as content:
            return hashlib.file_digest(content, "sha256").hexdigest()
    except OSError:
        return None
