"""Finds the secrets among a server's settings.

Masking every setting would spoil results, which may well hold a folder's or a time zone's name.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise

from pytest_setshift.core.secrets import protect, protect_url

_SECRET_NAME = re.compile(
    r"(key|token|secret|pass(word|wd|phrase)?|auth(orization)?|cookie|credentials?|(\b|_)pat)$",
    re.IGNORECASE,
)
_AFTER_SCHEME = re.compile(r"\b(?:Bearer|Basic) +([^\s\"']+)")
_URL = re.compile(r"\w+://\S+")
_RANDOM_WORD = re.compile(r"(?<![\w-])(?=[\w-]*\d)(?=[\w-]*[A-Za-z])[\w-]{20,}")
_NAMED_ARGUMENT = re.compile(r"([\w-]+)[=:] ?(.+)")


def protect_setting(name: str, value: str) -> None:
    """Protect what is named like a secret or looks like one, in a variable, header or URL."""
    _protect_named(name, value)
    if not value.startswith(("/", "./", "~")):
        for word in _RANDOM_WORD.findall(value):
            protect(word)


def protect_arguments(arguments: Sequence[str]) -> None:
    """Protect the values in `--token VALUE`, `--token=VALUE` and `X-Key: VALUE`."""
    for before, argument in pairwise(["", *arguments]):
        is_value = before.startswith("-") and "=" not in before and not argument.startswith("-")
        _protect_named(before if is_value else "", argument)
        if named := _NAMED_ARGUMENT.fullmatch(argument):
            _protect_named(named[1], named[2])


def _protect_named(name: str, value: str) -> None:
    if _SECRET_NAME.search(name):
        protect(value)
    for token in _AFTER_SCHEME.findall(value):
        protect(token)
    for url in _URL.findall(value):
        with suppress(ValueError):
            protect_url(url)
