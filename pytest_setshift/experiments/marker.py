"""A marker's arguments, and the ways to read them that all experiments share."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from pytest_setshift.core.errors import InputError
from pytest_setshift.core.secrets import mask
from pytest_setshift.domain.model import Domain


class Choice(NamedTuple):
    """One value of an argument, or one combination of such values."""

    value: Any
    ids: tuple[str, ...]
    """Its part of the test's id. An argument has none, unless it was given as a list."""


@dataclass(frozen=True, repr=False)
class MarkerArguments:
    """What a test's markers give, over the defaults that the command line gives."""

    given: Mapping[str, Any]
    """Without the arguments that are None."""
    per_path: bool
    """Whether the test runs once for each path."""
    load_domain: Callable[[str | Path], Domain]
    """Finds a file from the test's folder, and reads each file once."""
    name_of: Callable[[object], str] = lambda value: str(id(value))
    """Names one of the user's objects. The plugin's names are the same in every process."""

    def choices(
        self, name: str, resolve: Callable[[Any], Any] = lambda value: value, default: object = None
    ) -> list[Choice]:
        """The values of an argument that a list parametrizes."""
        value = self.given.get(name, default)
        if not isinstance(value, list | tuple):
            return [Choice(resolve(value), ())]
        if not value:
            raise InputError(f"{name} is an empty list, so there would be nothing to test.")
        return [Choice(each, (_id(each, name),)) for each in map(resolve, value)]

    def count(self, name: str) -> int | None:
        value = self.given.get(name)
        if value is not None and (type(value) is not int or value < 1):
            raise InputError(f"{name} must be a whole number of at least 1, not {value!r}.")
        return value

    def domain(self, value: object) -> Domain:
        if isinstance(value, str | Path):
            return self.load_domain(value)
        if not isinstance(value, Domain):
            raise InputError(f"domain takes a built-in name, a path or a Domain, not {value!r}.")
        return value


def combinations(*arguments: list[Choice]) -> Iterator[Choice]:
    """Every way to choose one value of each argument."""
    for chosen in itertools.product(*arguments):
        values, ids = zip(*chosen, strict=True)
        yield Choice(values, sum(ids, ()))


def _id(value: object, argument: str) -> str:
    if isinstance(value, Mapping):
        value = ",".join(f"{key}={each}" for key, each in mask(value).items())
    return str(getattr(value, "name", value) or f"no_{argument}")
