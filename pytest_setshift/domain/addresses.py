"""The addresses of HTTP-backed tools, and which of them answers a request."""

import itertools
import re
from collections.abc import Hashable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Generic, NamedTuple, TypeVar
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

    def match(self, method: str, url: str) -> dict[str, str] | None:
        """The arguments in the path, if this address answers the request."""
        segments = _segments(url)
        if method.upper() != self.method or origin_of(url) != self.origin:
            return None
        if len(segments) != len(self.path) or not self.query <= _query(url):
            return None
        values: list[str] = []
        for declared, given in zip(self.path, segments, strict=True):
            pattern = re.escape(declared)
            for name in names_in(declared):
                pattern = pattern.replace(re.escape(f"{{{name}}}"), "(.+)", 1)
            if not (match := re.fullmatch(pattern, given, re.S)):
                return None
            values += match.groups()
        return dict(zip(self.names, values, strict=True))


class _Layout(NamedTuple):
    """Which parts of a URL an address spells out. Most of an API's addresses share a few."""

    ends: tuple[tuple[int, int] | None, ...]
    """Per path segment, the lengths of the text around its placeholders; None if it has none."""
    query_names: tuple[str, ...]

    @classmethod
    def of(cls, address: HttpAddress) -> "_Layout":
        ends = tuple(_ends(segment) for segment in address.path)
        return cls(ends, tuple(sorted({name for name, _ in address.query})))

    def keys(self, path: tuple[str, ...], query: frozenset[tuple[str, str]]) -> Iterator[Hashable]:
        """The text in those parts. There are several if the query repeats a name."""
        fixed = tuple(
            segment if ends is None else (segment[: ends[0]], segment[len(segment) - ends[1] :])
            for segment, ends in zip(path, self.ends, strict=True)
        )
        choices = [[value for name, value in query if name == each] for each in self.query_names]
        for values in itertools.product(*choices):
            yield fixed, values


class AddressIndex(Generic[Target]):
    """Finds the address that answers a request, without trying each one."""

    def __init__(self, entries: Iterable[tuple[HttpAddress, Target]]) -> None:
        self.entries = sorted(entries, key=lambda entry: entry[0].vagueness)
        self._layouts: dict[Hashable, set[_Layout]] = {}
        self._places: dict[Hashable, list[int]] = {}
        for place, (address, _) in enumerate(self.entries):
            family = address.method, address.origin, len(address.path)
            layout = _Layout.of(address)
            self._layouts.setdefault(family, set()).add(layout)
            key = next(layout.keys(address.path, address.query))
            self._places.setdefault((family, layout, key), []).append(place)

    def find(self, method: str, url: str) -> tuple[Target, dict[str, str]] | None:
        """What the least vague matching address stands for, and the arguments in the path."""
        path, query = _segments(url), _query(url)
        family = method.upper(), origin_of(url), len(path)
        places: list[int] = []
        for layout in self._layouts.get(family, ()):
            for key in layout.keys(path, query):
                places += self._places.get((family, layout, key), [])
        for place in sorted(places):
            address, target = self.entries[place]
            if (in_path := address.match(method, url)) is not None:
                return target, in_path
        return None


def _ends(segment: str) -> tuple[int, int] | None:
    if not names_in(segment):
        return None
    return segment.index("{"), len(segment) - segment.rindex("}") - 1


def _segments(url: str) -> tuple[str, ...]:
    return tuple(unquote(part) for part in urlsplit(url).path.strip("/").split("/"))


def _query(url: str) -> frozenset[tuple[str, str]]:
    return frozenset(parse_qsl(urlsplit(url).query))
