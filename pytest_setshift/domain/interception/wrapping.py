"""Replaces a function of another library with a wrapper of ours."""

import functools
import threading
from collections.abc import Callable
from typing import Any

_lock = threading.Lock()


def wrap_once(owner: object, name: str, wrap: Callable[[Any], Callable[..., Any]]) -> None:
    """Replace a function of a class or module with `wrap(function)`, unless it is that already."""
    with _lock:
        function = getattr(owner, name)
        if getattr(function, "_setshift_wrapper", None) is not True:
            wrapper = functools.wraps(function)(wrap(function))
            vars(wrapper)["_setshift_wrapper"] = True
            setattr(owner, name, wrapper)
