"""A file whose first line holds its format and a checksum of its other lines, all of them JSON."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pytest_setshift.core.files import write_atomically

FORMAT = 2


@dataclass(frozen=True)
class Sealed:
    """What such a file held."""

    format: int
    checksum: str
    lines: list[bytes]


def write_sealed(file: Path, lines: Sequence[bytes]) -> str:
    """Returns the checksum."""
    body = b"".join(line + b"\n" for line in lines)
    checksum = hashlib.sha256(body).hexdigest()
    write_atomically(file, _first_line(FORMAT, checksum) + b"\n" + body)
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
