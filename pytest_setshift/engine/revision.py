"""The state of the user's code, as a text that tells whether two runs played the same code.

A revision names the git commit, a digest of what is not committed, and the commit's tree. The tree
is what says that the code is the same: CI makes a new merge commit for a pull request, which often
holds just the files of the branch that its author has checked out.
"""

import hashlib
import os
import re
import subprocess
from collections.abc import Callable
from pathlib import Path

from pytest_setshift.core.seeds import digest

_DIRTY, _TREE = "-dirty", "-tree-"
# Test runs leave such files behind, and no agent's behaviour depends on them.
_BY_PRODUCTS = (".log", ".out", ".pyc")
_XML_REPORT = re.compile(rb"<(testsuites?|coverage)\b")
_TOOL_FOLDERS = ("__pycache__", ".setshift", ".venv", "venv", "node_modules")


def current_revision(root: Path, is_output: Callable[[Path], bool]) -> str | None:
    """`COMMIT[-dirty-DIGEST]-tree-TREE`, or None where git does not know the code.

    Files for which `is_output` holds, such as reports, are no change to the code.
    """
    try:
        head = _git(root, "rev-parse", "--show-toplevel", "HEAD", "HEAD^{tree}")
        top, commit, tree = head.splitlines()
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
    uncommitted = f"{_DIRTY}-{digest(changes)[:8]}" if changes else ""
    return f"{commit[:12]}{uncommitted}{_TREE}{tree[:12]}"


def commit_of(revision: str) -> str:
    return revision.partition("-")[0]


def has_uncommitted_changes(revision: str) -> bool:
    return _DIRTY in revision


def is_same_code(one: str | None, other: str | None) -> bool | None:
    """None where that cannot be known."""
    if one is None or other is None:
        return None
    one, _, one_tree = one.partition(_TREE)
    other, _, other_tree = other.partition(_TREE)
    # Runs of formats 1 and 2 name no tree.
    is_same_tree = bool(one_tree) and one_tree == other_tree
    if not is_same_tree and commit_of(one) != commit_of(other):
        return False
    # A run of format 1 noted that there were changes, but not which.
    if one.endswith(_DIRTY) or other.endswith(_DIRTY):
        return None if _DIRTY in one and _DIRTY in other else False
    return one.partition(_DIRTY)[2] == other.partition(_DIRTY)[2]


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
