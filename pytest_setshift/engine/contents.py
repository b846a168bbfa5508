"""The contents of the files in agents' folders. A run holds each once, under its digest.

After its seal, a file has the digest of the version that it is a difference from, or null, and
then the pieces. New bytes among them are compressed, and in base64.
"""

import base64
import hashlib
import json
import zlib
from pathlib import Path

from pytest_setshift.core.secrets import conceal, reveal
from pytest_setshift.engine.delta import Piece, RecentVersions, difference, patched
from pytest_setshift.engine.sealed import read_sealed, write_sealed

FOLDER = "files"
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
            raise ValueError(f"{FOLDER}/{digest}.json is damaged")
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
