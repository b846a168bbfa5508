"""The address of an HTTP-backed tool."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from urllib.parse import parse_qsl, unquote, urlsplit

from pytest_setshift.core.errors import InputError
from pytest_setshift.domain.placeholders import fill, names_in

_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")
_DEFAULT_PORTS = {"http": 80, "https": 443}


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
        return cls(method.upper(), origin, _segments(url), frozenset(parse_qsl(parts.query)))

    @property
    def names(self) -> list[str]:
        """The arguments that the path gives."""
        return names_in("/".join(self.path))

    @property
    def address(self) -> "HttpAddress":
        """Equal for routes that answer the same requests."""
        blanks = dict.fromkeys(self.names, "{}")
        return replace(self, path=tuple(fill(segment, blanks) for segment in self.path))

    @property
    def vagueness(self) -> tuple[int, ...]:
        """Of the routes that match a request, the least vague one answers."""
        return len(self.names), -len(self.query), -len("".join(self.address.path))

    def match(self, method: str, url: str) -> dict[str, str] | None:
        """The arguments in the path, if this route answers the request."""
        segments = _segments(url)
        if (method.upper(), origin_of(url), len(segments)) != (
            self.method,
            self.origin,
            len(self.path),
        ) or not self.query <= set(parse_qsl(urlsplit(url).query)):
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


def _segments(url: str) -> tuple[str, ...]:
    return tuple(unquote(part) for part in urlsplit(url).path.strip("/").split("/"))
