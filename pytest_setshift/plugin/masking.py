"""Masks secrets in pytest's own report of a test that plays, whose assertions saw the real text."""

import itertools
import re
from collections.abc import Generator
from typing import Any

import pytest

from pytest_setshift.core.secrets import MASK, known_secrets, protect_environment, redact
from pytest_setshift.plugin.collection import plays

_SHORTEST_PIECE = 8
_SHORTEST_END = 4
_ELLIPSIS = "..."


class Masker:
    """Comes last, so that the terminal, JUnit and xdist's controller all get the masked report."""

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if plays(item):
            protect_environment()
            report.longrepr = _masked(report.longrepr)
            report.sections = [(title, redact(text)) for title, text in report.sections]
            report.user_properties = _masked(report.user_properties)
            if hasattr(report, "wasxfail"):
                report.wasxfail = _masked(report.wasxfail)
        return report


def _masked(part: Any) -> Any:
    """Text, or one of the objects that pytest builds a failure from. Those are changed in place."""
    if type(part) is str:
        return _without_pieces(redact(part))
    if type(part) in (list, tuple):
        return type(part)(map(_masked, part))
    if type(part).__module__.startswith("_pytest.") and hasattr(part, "toterminal"):
        vars(part).update({name: _masked(value) for name, value in vars(part).items()})
    return part


def _without_pieces(text: str) -> str:
    """pytest shortens long values and leaves out what two have in common, even within a key."""
    pieces = sorted(piece for secret in known_secrets() for piece in _pieces(secret, text))
    kept: list[str] = []
    done = 0
    for start, end in pieces:
        if start > done or not kept:
            kept += [text[done:start], MASK]
        done = max(done, end)
    return "".join([*kept, text[done:]])


def _pieces(secret: str, text: str) -> list[tuple[int, int]]:
    """Where the text has a long piece of the secret, or a short end of it beside an ellipsis."""
    pieces = []
    # Such a piece holds at least one of these blocks whole.
    block = _SHORTEST_PIECE // 2
    for offset in range(0, len(secret) - block + 1, block):
        at = text.find(secret[offset : offset + block])
        while at >= 0:
            before = _common_length(text[max(at - offset, 0) : at][::-1], secret[:offset][::-1])
            after = _common_length(text[at : at + len(secret) - offset], secret[offset:])
            if before + after >= _SHORTEST_PIECE:
                pieces.append((at - before, at + after))
            at = text.find(secret[offset : offset + block], at + 1)
    if _ELLIPSIS in text:
        for length in range(_SHORTEST_END, min(_SHORTEST_PIECE, len(secret))):
            head, tail = re.escape(secret[:length]), re.escape(secret[-length:])
            if secret[:length] in text or secret[-length:] in text:
                pattern = rf"{head}(?=\.\.\.)|(?<=\.\.\.){tail}"
                pieces += [match.span() for match in re.finditer(pattern, text)]
    return pieces


def _common_length(left: str, right: str) -> int:
    pairs = zip(left, right, strict=False)
    return len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)))
