"""The addresses of HTTP-backed tools, and which of them answers a request."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Generic, TypeVar
from urllib.parse import parse_qsl, unquote, urlsplit

from pytest_setshift.core.errors import InputError
from pytest_setshift.domain.placeholders import fill, names_in

_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")
_DEFAULT_PORTS = {"http": 80, "https": 443}

Target = TypeVar("Target")


def origin_of(url: str) -> tuple[str, str, int | None]:
    """Scheme, host and port, in one spelling."""
    parts = urlsplit(url)
    host = (parts.hostname or "").rstrip(".").encode("idna").decode()
    return parts.scheme, host, parts.port or _DEFAULT_PORTS.get(parts.scheme)


def spell_host(origin: tuple[str, str, int | None]) -> str:
    """An origin as a `passthrough` entry."""
    scheme, host, port = origin
    host = f"[{host}]" if ":" in host else host
    return host if port == _DEFAULT_PORTS.get(scheme) else f"{host}:{port}"


def parse_host(text: str) -> tuple[str, int | None]:
    """The host of a `passthrough` entry, and its port if it names one."""
    with suppress(ValueError):
        _, host, port = origin_of(f"//{text}")
        if host and not re.search(r"[\s/*@?#,]", text):
            return host, port
    raise InputError(
        f"{text!r} is not a host. Write one whole host an item, such as api.openai.com or "
        "localhost:11434, without a scheme, a path or a wildcard."
    )


@dataclass(frozen=True)
class HttpAddress:
    """A method and a URL, with placeholders in its path."""

    method: str
    origin: tuple[str, str, int | None]
    path: tuple[str, ...]
    query: frozenset[tuple[str, str]]
    """Pairs that a request must have, which tell apart tools at one address."""

    @classmethod
    def parse(cls, text: str) -> "HttpAddress":
        problem = InputError(
            f"{text!r} is not a method and a URL. Write it like `GET https://api.example/search`, "
            "with any {name} in the path."
        )
        try:
            method, url = text.split()
            origin = origin_of(url)
        except ValueError:
            raise problem from None
        parts = urlsplit(url)
        if method.upper() not in _METHODS or origin[0] not in _DEFAULT_PORTS or not origin[1]:
            raise problem
        if names_in(parts.netloc + parts.query):
            raise problem
        return cls(method.upper(), origin, _segments(url), _query(url))

    @property
    def names(self) -> list[str]:
        """The arguments that the path gives."""
        return names_in("/".join(self.path))

    @property
    def address(self) -> "HttpAddress":
        """Equal for addresses that answer the same requests."""
        blanks = dict.fromkeys(self.names, "{}")
        return replace(self, path=tuple(fill(segment, blanks) for segment in self.path))

    @property
    def vagueness(self) -> tuple[int, ...]:
        """Of the addresses that match a request, the least vague one answers."""
        return len(self.names), -len(self.query), -len("".join(self.address.path))

    @cached_property
    def _patterns(self) -> list[re.Pattern[str]]:
        """One for each segment of the path, with a group for each placeholder."""
        patterns = []
        for segment in self.path:
            pattern = re.escape(segment)
            for name in names_in(segment):
                pattern = pattern.replace(re.escape(f"{{{name}}}"), "(.+)", 1)
            patterns.append(re.compile(pattern, re.S))
        return patterns

    def match(self, request: "HttpAddress") -> dict[str, str] | None:
        """The arguments in the path, if this address answers the request."""
        if (request.method, request.origin) != (self.method, self.origin):
            return None
        if len(request.path) != len(self.path) or not self.query <= request.query:
            return None
        values: list[str] = []
        for pattern, segment in zip(self._patterns, request.path, strict=True):
            if not (match := pattern.fullmatch(segment)):
                return None
            values += match.groups()
        return dict(zip(self.names, values, strict=True))


class Routes(Generic[Target]):
    """Addresses, each with what it stands for."""

    def __init__(self, entries: Iterable[tuple[HttpAddress, Target]]) -> None:
        self.entries = sorted(entries, key=lambda entry: entry[0].vagueness)

    def find(self, method: str, url: str) -> tuple[Target, dict[str, str]] | None:
        """What the least vague matching address stands for, and the arguments in the path."""
        request = HttpAddress(method.upper(), origin_of(url), _segments(url), _query(url))
        for address, target in self.entries:
            if (in_path := address.match(request)) is not None:
                return target, in_path
        return None


def _segments(url: str) -> tuple[str, ...]:
    return tuple(unquote(part) for part in urlsplit(url).path.strip("/").split("/"))


def _query(url: str) -> frozenset[tuple[str, str]]:
    return frozenset(parse_qsl(urlsplit(url).query))
