"""All that a conversation goes on from, and how a run folder holds that without repeating itself.

This file has four parts, each of which builds on those before it:

- A sealed file starts with a line that holds its format and a checksum of its other lines.
- A difference stores bytes as stretches of an earlier version and what is new, so that a history
  which grows is kept once.
- `Contents` holds each version of a file in an agent's folder once, under its digest. After its
  seal, such a file has the digest of the version that it is a difference from, or null, and then
  the pieces. New bytes among them are compressed, and in base64.
- A checkpoint is the last line of a segment's file. Since format 2, that is the difference from the
  parent's checkpoint, which is two lines of JSON: the data, and the list of the agent's files. In
  format 1, the line is the whole data, with the agent's folder in it as a tar file in base64.
"""

import base64
import hashlib
import io
import json
import os
import stat
import tarfile
import threading
import zlib
from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

from pytest_setshift.core.errors import PlayError
from pytest_setshift.core.files import write_atomically
from pytest_setshift.core.memory import SavedFile, holding
from pytest_setshift.core.secrets import UnknownSecret, conceal, reveal

FORMAT = 3


@dataclass(frozen=True)
class Sealed:
    """What such a file held."""

    format: int
    checksum: str
    lines: list[bytes]


def write_sealed(file: Path, lines: Sequence[bytes]) -> str:
    """Returns the checksum."""
    body = b"\n".join([*lines, b""])
    checksum = hashlib.sha256(body).hexdigest()
    write_atomically(file, b"\n".join([_first_line(FORMAT, checksum), body]))
    return checksum


def read_sealed(file: Path) -> Sealed:
    """Raises `OSError`, or `ValueError` if the file is damaged."""
    first_line, body = file.read_bytes().split(b"\n", 1)
    checksum = hashlib.sha256(body).hexdigest()
    for number in range(1, FORMAT + 1):
        if first_line == _first_line(number, checksum):
            return Sealed(number, checksum, body.splitlines())
    raise ValueError("its checksum does not match")


def _first_line(number: int, checksum: str) -> bytes:
    return json.dumps({"format": number, "sha256": checksum}).encode()


Piece = tuple[int, int] | bytes
"""The start and length of a stretch of the earlier version, or new bytes."""

_ANCHOR = 32
_MOST_PIECES = 2_000
_MOST_VERSIONS = 256
_MOST_BYTES = 64 * 2**20
_SMALL_VERSION = 32_000
"""So few bytes stay at hand after a later version has come, since that may have siblings."""


def difference(old: bytes, new: bytes) -> list[Piece]:
    """Pieces that make up `new`. They are few and short if `old` was added to or edited."""
    pieces: list[Piece] = []
    in_old = in_new = 0
    while len(pieces) < _MOST_PIECES and (found := _next_match(old, in_old, new, in_new)):
        in_old, start = found
        if start > in_new:
            pieces.append(new[in_new:start])
        length = _common_length(old, in_old, new, start)
        pieces.append((in_old, length))
        in_old, in_new = in_old + length, start + length
    if in_new < len(new):
        pieces.append(new[in_new:])
    return pieces


def patched(old: bytes, pieces: Sequence[Piece]) -> bytes:
    earlier = memoryview(old)
    return b"".join(
        piece if isinstance(piece, bytes) else earlier[piece[0] : piece[0] + piece[1]]
        for piece in pieces
    )


def _next_match(old: bytes, in_old: int, new: bytes, in_new: int) -> tuple[int, int] | None:
    """Where the versions agree again. It skips ever more of the old one, to stay quick."""
    skip = 0
    while in_old + skip + _ANCHOR <= len(old):
        anchor = old[in_old + skip : in_old + skip + _ANCHOR]
        if (start := new.find(anchor, in_new)) >= 0:
            return in_old + skip, start
        skip = max(2 * skip, 1)
    return None


def _common_length(old: bytes, in_old: int, new: bytes, in_new: int) -> int:
    """Compares ever longer blocks, and then ever shorter ones, which is far faster than by byte."""
    earlier = memoryview(old)
    length, block, growing = 0, _ANCHOR, True
    while block:
        stretch = earlier[in_old + length : in_old + length + block]
        if len(stretch) == block and new.startswith(stretch, in_new + length):
            length += block
        else:
            growing = False
        block = block * 2 if growing else block // 2
    return length


class RecentVersions:
    """The versions that were last used, which spares rebuilding each from the first one."""

    def __init__(self) -> None:
        self._versions: OrderedDict[str, bytes] = OrderedDict()
        self._size = 0
        self._lock = threading.Lock()

    def get(self, name: str) -> bytes | None:
        return self._versions.get(name)

    def put(self, name: str, data: bytes, *, replacing: str | None = None) -> None:
        with self._lock:
            self._size -= len(self._versions.pop(name, b""))
            if replacing and len(self._versions.get(replacing, b"")) > _SMALL_VERSION:
                self._size -= len(self._versions.pop(replacing))
            self._versions[name] = data
            self._size += len(data)
            while len(self._versions) > _MOST_VERSIONS or self._size > _MOST_BYTES:
                self._size -= len(self._versions.popitem(last=False)[1])


CONTENTS_FOLDER = "files"
"""Beside the folders of the studies' segments."""


class Contents:
    """Reading raises `OSError` or `ValueError` for damage, and `UnknownSecret`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._recent = RecentVersions()
        self._intact: set[str] = set()

    def put(self, content: bytes, earlier: str | None) -> str:
        """Returns its digest. `earlier` is that of the file's last version."""
        content = conceal(_as_text(content)).encode(errors="surrogateescape")
        digest = hashlib.sha256(content).hexdigest()
        if not self.is_intact(digest):
            pieces = difference(self._concealed(earlier), content) if earlier else [content]
            packed = [_pack(piece) if isinstance(piece, bytes) else piece for piece in pieces]
            self._folder.mkdir(exist_ok=True)
            write_sealed(
                self._file(digest), [json.dumps(each).encode() for each in (earlier, packed)]
            )
            self._intact.add(digest)
        self._recent.put(digest, content, replacing=earlier)
        return digest

    def get(self, digest: str) -> bytes:
        return reveal(_as_text(self._concealed(digest))).encode(errors="surrogateescape")

    def is_intact(self, digest: str) -> bool:
        chain: list[str] = []
        name: str | None = digest
        while name and name not in self._intact:
            if name in chain:
                return False
            chain.append(name)
            try:
                name = json.loads(read_sealed(self._file(name)).lines[0])
            except (OSError, ValueError):
                return False
        self._intact.update(chain)
        return True

    def _concealed(self, digest: str) -> bytes:
        if not self.is_intact(digest):
            raise ValueError(f"{CONTENTS_FOLDER}/{digest}.json is damaged")
        differences: list[list[Piece]] = []
        name: str | None = digest
        content = None
        while name and (content := self._recent.get(name)) is None:
            name, packed = map(json.loads, read_sealed(self._file(name)).lines)
            differences.append([_unpack(p) if isinstance(p, str) else (p[0], p[1]) for p in packed])
        content = content or b""
        for pieces in reversed(differences):
            content = patched(content, pieces)
        self._recent.put(digest, content)
        return content

    def _file(self, digest: str) -> Path:
        return self._folder / f"{digest}.json"


def _as_text(content: bytes) -> str:
    return content.decode(errors="surrogateescape")


def _pack(data: bytes) -> str:
    return base64.b64encode(zlib.compress(data, level=1)).decode()


def _unpack(text: str) -> bytes:
    return zlib.decompress(base64.b64decode(text))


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
        """Keep a checkpoint at hand for the segment's children, in place of a large parent's."""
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
