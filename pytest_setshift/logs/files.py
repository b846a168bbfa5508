"""Reads a log file as JSON values: a line at a time if it is JSON Lines, and else whole."""

import io
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

from pytest_setshift.core.errors import InputError
from pytest_setshift.core.text import one_line

MAX_FILE_BYTES = 2_000_000_000
MAX_VALUE_CHARACTERS = 50_000_000
"""For one line of JSON Lines, and for a whole file of JSON, since that is read at once."""

_LINE_SUFFIXES = (".jsonl", ".ndjson", ".log")
_VALUE_START = re.compile(r"\S")
_BYTE_ORDER_MARK = "\ufeff"
_TOO_DEEP = "it nests too deeply"


@dataclass
class LogEntry:
    """One value in a file, or a line that should have held one."""

    line: int
    text: str
    value: Any = None
    damage: str | None = None
    """What is wrong with the line, if it cannot be read."""


def read_entries(path: Path) -> Iterator[LogEntry]:
    """Raises `InputError` if the file as a whole cannot be read."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name the logs in it, as in {path / '*.jsonl'}.")
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path}: the file is over 2 GB. Give a part of it.")
        with path.open("rb") as binary:
            encoding = json.detect_encoding(binary.peek(4)[:4])
            # A byte that is no text spoils its own line, and not the whole file.
            with io.TextIOWrapper(binary, encoding, "surrogateescape") as file:
                yield from _entries(file, path)
    except OSError as error:
        raise InputError(one_line(f"{path}: {error.strerror}. Check the path.", 400)) from None
    except UnicodeError:
        raise InputError(f"{path}: this is not text. Save it as UTF-8.") from None


def _entries(file: TextIO, path: Path) -> Iterator[LogEntry]:
    is_first = True
    for number, line in enumerate(iter(lambda: file.readline(MAX_VALUE_CHARACTERS + 1), ""), 1):
        _check_length(len(line), f"{path}:{number}: this line")
        # Files that were joined may have a byte order mark each.
        text = line.lstrip(_BYTE_ORDER_MARK).strip()
        if not text:
            continue
        entry = _read_line(number, text)
        if is_first and entry.damage and not _is_meant_as_lines(path, text):
            rest = file.read(MAX_VALUE_CHARACTERS)
            _check_length(len(line) + len(rest), f"{path}: this JSON")
            yield from _read_whole("\n" * (number - 1) + line + rest, path)
            return
        is_first = False
        yield entry
    if is_first:
        raise InputError(f"{path}: this file is empty.")


def _is_meant_as_lines(path: Path, first_line: str) -> bool:
    return path.suffix.lower() in _LINE_SUFFIXES and first_line not in ("[", "{")


def _check_length(length: int, what: str) -> None:
    if length > MAX_VALUE_CHARACTERS:
        raise InputError(
            f"{what} is over {MAX_VALUE_CHARACTERS // 1_000_000} MB. Write it as JSON Lines, "
            "with one record to a line."
        )


def _read_line(number: int, text: str) -> LogEntry:
    try:
        text.encode()
        return LogEntry(number, text, json.loads(text))
    except UnicodeEncodeError:
        return LogEntry(number, text, damage="it is not UTF-8")
    except json.JSONDecodeError as error:
        return LogEntry(number, text, damage=f"it is not JSON ({error.msg.removesuffix(' at')})")
    except RecursionError:
        return LogEntry(number, text, damage=_TOO_DEEP)
    except ValueError:
        return LogEntry(number, text, damage="a number in it is too long")


def _read_whole(text: str, path: Path) -> Iterator[LogEntry]:
    """A file may have several values after one another, as a console's exporter of spans writes."""
    decoder = json.JSONDecoder()
    line, counted_to, end = 1, 0, 0
    try:
        text.encode()
        while following := _VALUE_START.search(text, end):
            start = following.start()
            value, end = decoder.raw_decode(text, start)
            line += text.count("\n", counted_to, start)
            counted_to = start
            yield LogEntry(line, text[start:end], value)
    except UnicodeEncodeError:
        raise InputError(f"{path}: this is not UTF-8. Unpack it, or save it as UTF-8.") from None
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}:{error.lineno}: this is not JSON ({error.msg.removesuffix(' at')}). A log is "
            "JSON, or JSON Lines in a file whose name ends in .jsonl."
        ) from None
    except RecursionError:
        raise InputError(f"{path}: {_TOO_DEEP} to be read.") from None
    except ValueError:
        raise InputError(f"{path}: a number in it is too long.") from None
