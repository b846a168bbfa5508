"""Whether a text holds another, as whole words or numbers and in any letter case."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from pytest_setshift.domain.schemas import leaves

# The letters and digits of the scripts that put spaces between words. In Chinese, Japanese or
# Thai, a word may stand right beside another.
_IN_A_WORD = r"[^\W_\u0e00-\u1dff\u2e80-\ud7ff\uff00-\uffef]"
_DIGITS = r"(?:[1-9][0-9]{0,2}(?:,[0-9]{3})+|0|[1-9][0-9]*)(?:\.[0-9]+)?"
_MINUS = r"(?:(?<![%)])-)"  # In 10%-20%, the dash is none.
_NUMBER_IN_TEXT = re.compile(
    rf"(?<!{_IN_A_WORD})(?<![0-9][.,])(?>{_MINUS}?{_DIGITS})(?!{_IN_A_WORD}|[.,][0-9])"
)
_TYPOGRAPHY = str.maketrans("\u2018\u2019\u201c\u201d\u2011\u2212", "''\"\"--", "`")
"""Curly quotes and other hyphens become plain ones, and Markdown's backticks go."""


def holds(text: str, wanted: str) -> bool:
    """A number counts by its value, so 1,400.00 holds 1400, and neither 14.5 nor -14 holds 14."""
    is_number = _NUMBER_IN_TEXT.fullmatch(wanted.strip()) is not None
    wanted = _plain(wanted, is_number).strip()
    if not wanted:
        return False
    words = r"\s+".join(map(re.escape, wanted.split()))
    before = f"(?<!{_IN_A_WORD})" if re.match(_IN_A_WORD, wanted[0]) else ""
    after = f"(?!{_IN_A_WORD})" if re.match(_IN_A_WORD, wanted[-1]) else ""
    # These digits are no number, as in 007 or 1.2.3, but may still be a part of longer ones.
    if wanted[0].isdigit():
        before += r"(?<![0-9][.,])"
    if wanted[-1].isdigit():
        after += r"(?![.,][0-9]*[1-9])"
    return re.search(before + words + after, _plain(text, is_number)) is not None


def repeats_an_argument(answer: str, arguments: Mapping[str, Any]) -> bool:
    """Whether an answer says what it is about, so that one to another question would show."""
    numbers = [value for value in arguments.values() if type(value) in (int, float)]
    texts = [text for _, text in leaves(dict(arguments))]
    # JSON may have no space after a comma, which would run two numbers together.
    spaced = answer.replace(",", ", ")
    return any(holds(answer, str(each)) or holds(spaced, str(each)) for each in [*numbers, *texts])


@lru_cache(maxsize=8)  # One long answer is searched for each of a call's arguments.
def _plain(text: str, by_value: bool) -> str:
    """The text without typography, and with each number spelt one way between two marks.

    Among words, 3.10 may be a version, so it is the same as 3.1 only `by_value`.
    """

    def spelt_one_way(number: re.Match[str]) -> str:
        whole, _, fraction = number[0].replace(",", "").partition(".")
        if by_value or not fraction.strip("0"):
            fraction = fraction.rstrip("0")
        digits = f"{whole}.{fraction}".removesuffix(".")
        return f"\x02{digits}\x03"

    text = text.casefold().replace("**", "").translate(_TYPOGRAPHY)
    return _NUMBER_IN_TEXT.sub(spelt_one_way, text)
