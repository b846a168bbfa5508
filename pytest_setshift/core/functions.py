"""Checks on the functions that a user hands over, made before anything is paid for."""

import inspect
from collections.abc import Callable
from typing import Any

from pytest_setshift.core.errors import InputError
from pytest_setshift.core.text import one_line

_NOT_PLAIN = (inspect.iscoroutinefunction, inspect.isasyncgenfunction, inspect.isgeneratorfunction)


def is_plain(function: Callable[..., Any]) -> bool:
    """Whether a call runs its body at once, unlike that of an async function or a generator."""
    bodies = (function, type(function).__call__)
    return not any(is_of_kind(body) for body in bodies for is_of_kind in _NOT_PLAIN)


def check_takes_one_value(function: object, rule: str) -> None:
    """Raise `InputError` unless it is a plain function of one value. `rule` starts the message."""
    if not callable(function) or not is_plain(function):
        raise InputError(f"{rule}, not {one_line(repr(function), 60)}.")
    try:
        inspect.signature(function).bind("value")
    except TypeError as error:
        raise InputError(f"{rule} ({error}).") from None
    except ValueError:
        pass  # A built-in such as `str` has no signature to check.
