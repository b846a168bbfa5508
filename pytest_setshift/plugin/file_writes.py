"""Counts the changes that each thread makes to files, through Python's audit events."""

import functools
import os
import sys
import threading
from collections import Counter
from typing import Any

_WRITING = os.O_WRONLY | os.O_RDWR
_OTHER_CHANGES = {"os.remove", "os.rename", "os.symlink", "os.truncate"}
_by_thread = Counter[int]()


def file_writes() -> int:
    """How many changes this thread has made since anyone first asked."""
    _start_counting()
    return _by_thread[threading.get_ident()]


@functools.cache
def _start_counting() -> None:
    # An audit hook cannot be removed, so only a run that needs it gets one.
    sys.addaudithook(_count)


def _count(event: str, arguments: tuple[Any, ...]) -> None:
    is_change = arguments[2] & _WRITING if event == "open" else event in _OTHER_CHANGES
    if is_change and "__pycache__" not in str(arguments[0]):
        _by_thread[threading.get_ident()] += 1
