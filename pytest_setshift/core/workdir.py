"""What is in an agent's folder, as it is saved and put back."""

import os
import stat
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath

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
