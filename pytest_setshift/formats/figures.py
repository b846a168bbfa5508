"""A report's figures as text, spelt alike in every format."""

import json
import math

from pytest_setshift.formats.report import ResultEntry
from pytest_setshift.formats.score import Score


def number(value: float | None, sign: str = "") -> str:
    """About three digits. With a `sign` of "+", positive numbers show theirs too."""
    if value is None:
        return "-"
    decimals = 2
    if abs(value) >= 9.995:
        decimals = 0 if abs(value) >= 99.95 else 1
    if sign and 1e-9 < abs(value) < 0.005:
        # The end of an interval that leaves 0 out must not look like 0.
        decimals = -math.floor(math.log10(abs(value)))
    # Adding 0 turns a negative zero into a plain one.
    return f"{round(value, decimals) + 0:{sign}.{decimals}f}"


def with_interval(score: Score | None, sign: str = "") -> str:
    if score is None or score.low is None:
        return number(score.mean if score else None, sign)
    ends = f"{number(score.low, sign)}{' to ' if sign else '-'}{number(score.high, sign)}"
    return f"{number(score.mean, sign)} ({ends})"


def diagnosis_of(result: ResultEntry, diagnosis: str = "") -> str:
    """A diagnosis, by default the result's own, with how many show it unless all do."""
    diagnosis = diagnosis or result.diagnosis
    total = sum(result.diagnoses.values())
    agreeing = result.diagnoses.get(diagnosis, total)
    return f"{diagnosis} {agreeing}/{total}" if agreeing < total else diagnosis


def as_text(value: object) -> str:
    """Arguments or a result. Arguments that were not JSON stay as they were sent."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
