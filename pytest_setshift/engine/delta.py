"""Stores bytes as their difference from an earlier version, so that a history is kept once."""

import threading
from collections import OrderedDict
from collections.abc import Sequence

Piece = tuple[int, int] | bytes
"""The start and length of a stretch of the earlier version, or new bytes."""

_ANCHOR = 32
_MOST_PIECES = 2_000
_MOST_VERSIONS = 256
_MOST_BYTES = 64 * 2**20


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
            for gone in (name, replacing or name):
                self._size -= len(self._versions.pop(gone, b""))
            self._versions[name] = data
            self._size += len(data)
            while len(self._versions) > _MOST_VERSIONS or self._size > _MOST_BYTES:
                self._size -= len(self._versions.popitem(last=False)[1])
