"""Whether a text holds another, as whole words or numbers and in any letter case."""

import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from pytest_setshift.domain.schemas import leaves

# The letters and digits of the scripts that put spaces between words. In Chinese, Japanese or
# Thai, a word may stand right beside another.
_IN_A_WORD = r"[^\W_\u0e00-\u1dff\u2e80-\ud7ff\uff00-\uffef]"
_DIGITS = r"(?:[1-9][0-9]{0,2}(?:,[0-9]{3})+|0|[1-9][0-9]*)(?:\.[0-9]+)?"
_NUMBER = re.compile(rf"-?{_DIGITS}")
_NUMBER_IN_TEXT = re.compile(
    rf"(?<!{_IN_A_WORD})(?<![0-9][.,])(?>-?{_DIGITS})(?!{_IN_A_WORD}|[.,][0-9])"
)


def holds(text: str, wanted: str) -> bool:
    """A number counts by its value, so 1,400.00 holds 1400, and neither 14.5 nor -14 holds 14."""
    wanted = wanted.strip()
    if not wanted:
        return False
    if _NUMBER.fullmatch(wanted):
        return _value(wanted) in map(_value, _NUMBER_IN_TEXT.findall(text))
    words = r"\s+".join(map(re.escape, wanted.casefold().split()))
    before = f"(?<!{_IN_A_WORD})" if re.match(_IN_A_WORD, wanted[0]) else ""
    after = f"(?!{_IN_A_WORD})" if re.match(_IN_A_WORD, wanted[-1]) else ""
    if wanted[-1].isdigit():
        after += r"(?![.,][0-9]*[1-9])"
    return re.search(before + words + after, text.casefold()) is not None


def repeats_an_argument(answer: str, arguments: Mapping[str, Any]) -> bool:
    """Whether an answer says what it is about, so that one to another question would show."""
    numbers = [value for value in arguments.values() if type(value) in (int, float)]
    texts = [text for _, text in leaves(dict(arguments))]
    # JSON may have no space after a comma, which would run two numbers together.
    spaced = answer.replace(",", ", ")
    return any(holds(answer, str(each)) or holds(spaced, str(each)) for each in [*numbers, *texts])


def _value(number: str) -> Decimal:
    return Decimal(number.replace(",", ""))
