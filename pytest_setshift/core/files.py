"""Files that several processes use."""

import uuid
from contextlib import AbstractContextManager
from pathlib import Path


def write_atomically(path: Path, data: bytes) -> None:
    """A reader finds the old file or the new one, never a part."""
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        draft.write_bytes(data)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def locked(path: Path) -> AbstractContextManager[object]:
    """Wait for a lock, which is then held until the `with` block ends. Raises `OSError`."""
    from filelock import FileLock  # It is slow to import, and one process alone needs no lock.

    return FileLock(path).acquire()
