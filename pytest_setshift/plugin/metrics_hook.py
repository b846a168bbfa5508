"""Adds to a result what the `pytest_setshift_metrics` hook answers."""

from collections.abc import Callable, Mapping
from typing import Any

from pytest_setshift.core.errors import InputError
from pytest_setshift.engine.scoring import AnyResult
from pytest_setshift.stats.estimate import Estimate


def add_hook_metrics(hook: Callable[..., Any], result: AnyResult) -> None:
    try:
        answers = hook(result=result)
    except Exception as error:
        raise InputError(
            f"pytest_setshift_metrics raised {type(error).__name__}: {error}"
        ) from None
    for answer in answers:
        for name, value in answer.items() if isinstance(answer, Mapping) else [(None, None)]:
            match name, value:
                case str(), Estimate():
                    result._add(name, value, None)
                case str(), (Estimate() as estimate, "higher" | "lower" as better):
                    result._add(name, estimate, better)
                case _:
                    raise InputError(
                        "pytest_setshift_metrics must return a dict from names to estimates, or to "
                        'pairs of an estimate and "higher" or "lower", whichever is better.'
                    )
