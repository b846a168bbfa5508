"""Makes text from users, models and tools safe to store and to show."""

import re

from pytest_setshift.core.secrets import redact

# C0 and C1 controls but tab and newline, and the marks that reorder what a reader sees.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def storable(text: str) -> str:
    """Text without secrets, and without the lone surrogates that UTF-8 cannot hold."""
    return redact(text).encode(errors="replace").decode()


def printable(text: str) -> str:
    """Storable text whose control characters are spelt out, so that no terminal obeys them."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], storable(text))


def one_line(text: str, width: int = 200) -> str:
    """Printable text on one line of at most `width` characters."""
    line = " ".join(printable(text).split())
    return line if len(line) <= width else line[: width - 3] + "..."


def counted(number: int, noun: str) -> str:
    plural = noun[:-1] + "ies" if noun.endswith("y") else noun + "s"
    return f"{number:,} {noun if number == 1 else plural}"
