"""An agent's memory: its `state` and its folder, as they are carried, copied and saved."""

import json
import os
import re
import shutil
import stat
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any

from pytest_setshift.core.errors import PlayError


@dataclass(frozen=True)
class SavedFile:
    """A file, a folder or a symbolic link."""

    path: str
    """From the agent's folder, with slashes."""
    mode: int
    """Its kind and its permissions, as `stat` gives them."""
    modified_ns: int
    read: Callable[[], bytes]
    """Gives a file's content, or where a link points."""
    digest: str | None = None
    """Under which the run holds its content, if it does."""


def read_folder(root: Path) -> list[SavedFile]:
    """Each folder comes before what is in it. Sockets and pipes are left out."""
    return list(_read(root, root))


def _read(root: Path, folder: Path) -> Iterator[SavedFile]:
    for path in sorted(folder.iterdir()):
        status = path.lstat()
        if stat.S_ISREG(status.st_mode):
            content = path.read_bytes()
        elif stat.S_ISLNK(status.st_mode):
            content = os.fsencode(path.readlink())
        elif stat.S_ISDIR(status.st_mode):
            content = b""
        else:
            continue
        name = path.relative_to(root).as_posix()
        yield SavedFile(name, status.st_mode, status.st_mtime_ns, holding(content))
        if stat.S_ISDIR(status.st_mode):
            yield from _read(root, path)


def holding(content: bytes) -> Callable[[], bytes]:
    return lambda: content


def write_folder(root: Path, files: Sequence[SavedFile]) -> None:
    folders = {PurePath()}
    for file in files:
        # Only folders that were made here may be parents, so no name or link leads outside.
        name, path = PurePath(file.path), root / file.path
        if name.parent not in folders or os.path.lexists(path):
            raise PlayError(f"the saved folder has the path {file.path!r}, which cannot be used.")
        if stat.S_ISDIR(file.mode):
            path.mkdir()
            folders.add(name)
        elif stat.S_ISLNK(file.mode):
            path.symlink_to(os.fsdecode(file.read()))
        else:
            path.write_bytes(file.read())
    # A folder is last, since writing in it changes its time, and it may be read-only.
    for file in reversed(files):
        if not stat.S_ISLNK(file.mode):
            os.utime(root / file.path, ns=(file.modified_ns, file.modified_ns))
            (root / file.path).chmod(file.mode & 0o777)


# JSON turns a key that is a number, a boolean or None into text. Without such a key, nothing is
# lost, and a long history need not be read back to see that.
_MAY_BE_NO_STRING_KEY = re.compile(r'": (?:(?<=\d": )|(?<=true": )|(?<=false": )|(?<=null": ))')


class Memory:
    """The folder is made only when the agent first asks for it."""

    def __init__(self, state: dict[str, Any], files: Sequence[SavedFile] = ()) -> None:
        self.state = state
        self._files = files
        self._folder: Path | None = None
        self._cleanups: list[Callable[[], object]] = []

    @property
    def folder(self) -> Path:
        if self._folder is None:
            # A random name, so that the path says nothing about the schedule.
            self._folder = Path(tempfile.mkdtemp(prefix="setshift-"))
            try:
                write_folder(self._folder, self._files)
            except BaseException:
                self._remove_folder()  # Otherwise a part of it would pass for the whole.
                raise
        return self._folder

    @property
    def has_folder(self) -> bool:
        return self._folder is not None

    def files(self) -> Sequence[SavedFile]:
        """What is in the folder now."""
        return self._files if self._folder is None else read_folder(self._folder)

    def detach(self) -> None:
        """Go on with copies, leaving the originals to an agent that could not be stopped."""
        self.state = json.loads(dump_json(self.state, "turn.state"))
        self._files = self.files()
        self._remove_folder()

    def on_discard(self, cleanup: Callable[[], object]) -> None:
        """Run `cleanup` when this stretch of the conversation ends, however it does."""
        self._cleanups.append(cleanup)

    def discard(self) -> None:
        cleanups, self._cleanups = self._cleanups, []
        for cleanup in reversed(cleanups):
            cleanup()
        self._remove_folder()

    def _remove_folder(self) -> None:
        folder, self._folder = self._folder, None
        if folder is not None:
            shutil.rmtree(folder, ignore_errors=True)


def dump_json(data: Any, name: str) -> str:
    """`data` as JSON text, or an error that names the part which would not come back the same."""
    try:
        text = json.dumps(data, allow_nan=False)
        if not _MAY_BE_NO_STRING_KEY.search(text) or json.loads(text) == data:
            return text
    except (TypeError, ValueError, RecursionError):
        text = ""
    try:
        problem = _first_problem(data, name)
    except RecursionError:
        problem = f"{name} contains itself or nests too deeply"
    if text and problem is None:  # tuples, which come back as lists
        return text
    raise PlayError(
        f"{problem}. It is saved and forked as JSON, so keep only dicts with string keys, lists, "
        "strings, finite numbers, booleans and None in it."
    )


def _first_problem(data: Any, name: str) -> str | None:
    if isinstance(data, dict):
        if keys := [key for key in data if not isinstance(key, str)]:
            return f"{name} has the key {keys[0]!r}, which is not a string"
        children = list(data.items())
    elif isinstance(data, list | tuple):
        children = list(enumerate(data))
    else:
        try:
            json.dumps(data, allow_nan=False)
        except (TypeError, ValueError):
            return f"{name} is not JSON (it is of type {type(data).__name__})"
        return None
    problems = (_first_problem(child, f"{name}[{key!r}]") for key, child in children)
    return next(filter(None, problems), None)
