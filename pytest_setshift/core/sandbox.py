"""A disposable backend, made by a function of the user's for one conversation."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

from pytest_setshift.core.errors import PlayError


class Sandbox:
    """What the user's function gave, and all that must end with it.

    Making and closing one run the user's code, so both belong on a thread that can be abandoned.
    """

    def __init__(self, make: Callable[[], Any]) -> None:
        """`make` is a function, or a generator that yields once, as a pytest fixture does."""
        self._cleanups = ExitStack()
        self.attached: dict[object, Any] = {}
        """What has been started for this sandbox alone, such as a server, by its owner."""
        self.value = make()
        if inspect.isgenerator(self.value):
            generator = self.value
            try:
                self.value = next(generator)
            except StopIteration:
                raise PlayError("the sandbox did not yield a value.") from None
            self.on_close(lambda: _finish(generator))

    def on_close(self, cleanup: Callable[[], object]) -> None:
        """Run `cleanup` before the backend is taken down. The latest runs first."""
        self._cleanups.callback(cleanup)

    def close(self) -> None:
        self._cleanups.close()


def _finish(generator: Iterator[Any]) -> None:
    for _ in generator:
        raise PlayError("the sandbox yielded twice. Like a fixture, it must yield once.")
