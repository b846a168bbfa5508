"""All that a conversation goes on from, and how the last line of a segment's file holds that.

In format 2, the line has the difference from the parent's checkpoint, so a history that grows is
stored once. A checkpoint is two lines of JSON there: the data, and the list of the agent's files.
In format 1, the line is the whole data, with the agent's folder in it as a tar file in base64.
"""

import base64
import io
import json
import os
import stat
import tarfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

from pytest_setshift.core.errors import PlayError
from pytest_setshift.core.secrets import UnknownSecret, conceal, reveal
from pytest_setshift.core.workdir import SavedFile, holding
from pytest_setshift.engine.contents import Contents
from pytest_setshift.engine.delta import RecentVersions, difference, patched
from pytest_setshift.engine.sealed import read_sealed


@dataclass(frozen=True)
class Checkpoint:
    """A conversation between two segments."""

    data: str
    """JSON text in ASCII: the agent's state and snapshot, and the environment's."""
    files: Sequence[SavedFile] = ()


def with_forks(forks: Mapping[int, Checkpoint]) -> Checkpoint:
    """One checkpoint that holds several, by the number of the turn that follows each."""
    members = ", ".join(f'"{turn}": {each.data}' for turn, each in forks.items())
    files = [
        replace(file, path=f"{turn}/{file.path}")
        for turn, each in forks.items()
        for file in each.files
    ]
    return Checkpoint(f"{{{members}}}", files)


def fork_from(whole: Checkpoint, turn: int) -> Checkpoint | None:
    """The checkpoint before a turn, if `with_forks` was given one."""
    data = json.loads(whole.data).get(str(turn))
    if data is None:
        return None
    folder = f"{turn}/"
    files = [
        replace(file, path=file.path.removeprefix(folder))
        for file in whole.files
        if file.path.startswith(folder)
    ]
    return Checkpoint(json.dumps(data), files)


@dataclass(frozen=True, eq=False, repr=False)
class Segment:
    """A segment's file, and those that it went on from."""

    file: Path
    checksum: str
    format: int
    parent: "Segment | None"


class Checkpoints:
    """Writes and reads the checkpoints of one study's segments."""

    def __init__(self, contents: Contents) -> None:
        self._contents = contents
        self._recent = RecentVersions()

    def encode(self, checkpoint: Checkpoint, parent: Segment | None) -> tuple[bytes, bytes]:
        """Save the agent's files. Returns the segment's last line, and the text for `remember`."""
        with _reading(parent):
            old = self._text(parent)
            earlier = {path: digest for path, *_, digest in _listing(old)}
        listing = [
            [file.path, file.mode, file.modified_ns, self._digest(file, earlier.get(file.path))]
            for file in checkpoint.files
        ]
        new = conceal(f"{checkpoint.data}\n{json.dumps(listing)}").encode()
        pieces = [
            each.decode() if isinstance(each, bytes) else each for each in difference(old, new)
        ]
        added = {digest for *_, digest in listing if digest} - set(earlier.values())
        return json.dumps({"pieces": pieces, "files": sorted(added)}).encode(), new

    def remember(self, segment: Segment, text: bytes) -> None:
        """Keep a checkpoint at hand for the segment's children, in place of its parent's."""
        parent = segment.parent.checksum if segment.parent else None
        self._recent.put(segment.checksum, text, replacing=parent)

    def has_its_files(self, line: bytes) -> bool:
        return all(map(self._contents.is_intact, json.loads(line)["files"]))

    def load(self, segment: Segment) -> Checkpoint:
        with _reading(segment):
            if segment.format == 1:
                return _from_format_1(_last_line(segment))
            data, _, listing = reveal(self._text(segment).decode()).rpartition("\n")
        files = [
            SavedFile(path, mode, time, partial(self._content, segment, digest), digest)
            for path, mode, time, digest in json.loads(listing)
        ]
        return Checkpoint(data, files)

    def _digest(self, file: SavedFile, earlier: str | None) -> str | None:
        if stat.S_ISDIR(file.mode):
            return None
        return file.digest or self._contents.put(file.read(), earlier)

    def _content(self, segment: Segment, digest: str) -> bytes:
        with _reading(segment):
            return self._contents.get(digest)

    def _text(self, segment: Segment | None) -> bytes:
        """With its secrets concealed. A segment of format 1 is no base for a difference."""
        chain: list[Segment] = []
        text = None
        while segment and segment.format > 1:
            if (text := self._recent.get(segment.checksum)) is not None:
                break
            chain.append(segment)
            segment = segment.parent
        text = text or b""
        for link in reversed(chain):
            pieces = json.loads(_last_line(link))["pieces"]
            text = patched(text, [p.encode() if isinstance(p, str) else p for p in pieces])
        if chain:
            self._recent.put(chain[0].checksum, text)
        return text


@contextmanager
def _reading(segment: Segment | None) -> Iterator[None]:
    name = segment.file.name if segment else ""
    try:
        yield
    except (OSError, ValueError, tarfile.TarError) as error:
        raise PlayError(f"the saved segment {name} cannot be read: {error}") from None
    except UnknownSecret:
        raise PlayError(
            f"the agent's memory in the saved segment {name} held a secret that is no longer set. "
            "Set it as it was, or leave out --setshift-resume."
        ) from None


def _last_line(segment: Segment) -> bytes:
    sealed = read_sealed(segment.file)
    if sealed.checksum != segment.checksum:
        raise ValueError("it has been replaced")
    return sealed.lines[-1]


def _listing(text: bytes) -> list[list[Any]]:
    listing: list[list[Any]] = json.loads(text[text.rfind(b"\n") + 1 :] or b"[]")
    return listing


def _from_format_1(line: bytes) -> Checkpoint:
    data = json.loads(reveal(line.decode()))
    archive = base64.b64decode(data.pop("workdir"))
    return Checkpoint(json.dumps(data), list(_unpack_tar(archive)) if archive else [])


def _unpack_tar(archive: bytes) -> Iterator[SavedFile]:
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        for member in tar:
            if member.isdir():
                kind, content = stat.S_IFDIR, b""
            elif member.issym():
                kind, content = stat.S_IFLNK, os.fsencode(member.linkname)
            elif file := tar.extractfile(member):
                kind, content = stat.S_IFREG, file.read()
            else:
                continue
            if (path := PurePosixPath(member.name).as_posix()) != ".":
                yield SavedFile(path, kind | member.mode, int(member.mtime * 1e9), holding(content))
