"""Makes text from users, models and tools safe to store and to show."""

import re
from collections.abc import Iterable, Iterator

from pytest_setshift.core.secrets import known_secrets, redact

# C0 and C1 controls but tab and newline, and the marks that reorder what a reader sees.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def encodable(text: str) -> str:
    """Text without the lone surrogates that UTF-8 cannot hold. This is all that play may change."""
    return text.encode(errors="replace").decode()


def storable(text: str) -> str:
    """Encodable text without secrets, for messages and reports. Never for what is played."""
    return encodable(redact(text))


def printable(text: str) -> str:
    """Storable text whose control characters are spelt out, so that no terminal obeys them."""
    return spell_controls(storable(text))


def spell_controls(text: str) -> str:
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


def head(text: str, length: int) -> str:
    """The start of a text. A secret at the cut stays whole, since half of one cannot be masked."""
    if len(text) <= length:
        return text
    return text[: max([length, *(end for _, end in _secrets_across(text, length))])]


def tail(text: str, length: int) -> str:
    """The end of a text, as `head` gives its start."""
    if len(text) <= length:
        return text
    cut = len(text) - length
    return text[min([cut, *(start for start, _ in _secrets_across(text, cut))]) :]


def _secrets_across(text: str, cut: int) -> Iterator[tuple[int, int]]:
    for secret in known_secrets():
        start = text.find(secret, max(cut - len(secret) + 1, 0), cut + len(secret) - 1)
        if start >= 0:
            yield start, start + len(secret)


def one_line(text: str, width: int = 200) -> str:
    """Printable text on one line of at most `width` characters."""
    line = " ".join(printable(text).split())
    return line if len(line) <= width else line[: width - 3] + "..."


def counted(number: int, noun: str) -> str:
    plural = noun[:-1] + "ies" if noun.endswith("y") else noun + "s"
    return f"{number:,} {noun if number == 1 else plural}"


def first_few(names: Iterable[str], most: int, separator: str = ", ") -> str:
    """A list of at most that many names, which says how many more there are."""
    every = list(names)
    if len(every) > most:
        every[most:] = [f"and {len(every) - most:,} more"]
    return separator.join(every)
