"""What a domain says about the network: which addresses are tools, and which hosts are open."""

import ipaddress
import socket
from contextlib import suppress
from functools import cached_property
from urllib.parse import urlsplit
from urllib.request import getproxies

from pytest_setshift.domain.addresses import (
    HttpAddress,
    Routes,
    origin_of,
    parse_host,
    spell_host,
)
from pytest_setshift.domain.model import Domain

_MOST_TOOLS_NAMED = 20

_own_servers: set[tuple[str, int]] = set()
_names_of: dict[str, frozenset[str]] = dict.fromkeys(["127.0.0.1", "::1"], frozenset({"localhost"}))
"""For each IP address, the names that were seen to stand for it, which a socket does not know."""


def allow_server(port: int) -> None:
    """Let every agent reach a server of our own on loopback, for as long as the process lasts."""
    _own_servers.update([("127.0.0.1", port), ("localhost", port)])


def note_lookup(name: str, ip_address: str) -> None:
    _names_of[ip_address] = _names_of.get(ip_address, frozenset()) | {name}


def is_ip_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True


class Hosts:
    """A domain's tools by address, and the hosts that it lets through."""

    def __init__(self, domain: Domain) -> None:
        self._domain_name = domain.name
        self.tools = Routes(
            (HttpAddress.parse(tool.http), tool) for _, tool in domain._tools() if tool.http
        )
        self._tool_hosts = {address.origin[1:] for address, _ in self.tools.entries}
        self._passthrough = set(map(parse_host, domain.passthrough))
        self._looked_up = False

    def lets_through(self, url: str) -> bool:
        """Whether a request may go to this host. A tool's own address never may."""
        _, host, port = origin_of(url)
        return _is_listed(host, port, self._passthrough) or is_our_server(url)

    def lets_look_up(self, name: str) -> bool:
        return any(name == host for host, _ in self._reachable)

    def lets_connect(self, host: str, port: int) -> bool:
        """Whether a socket may be connected to a host, given by name or by IP address."""
        if (host, port) in _own_servers or self._is_reachable(host, port):
            return True
        if self._looked_up or not is_ip_address(host) or self.has_tool_at(host, port):
            return False
        # The client may have looked the name up before play, or with a resolver of its own.
        self._look_up_reachable_hosts()
        return self._is_reachable(host, port)

    def has_tool_at(self, host: str, port: int) -> bool:
        return any((name, port) in self._tool_hosts for name in _spellings(host))

    def why_request_is_refused(self, method: str, url: str) -> str:
        origin = origin_of(url)
        scheme, host = origin[0], spell_host(origin)
        if found := self.tools.find(method, url):
            return (
                f"a request for the tool {found[0].name} ({origin[1]}) came from a thread "
                "without a turn, so no conversation could answer it. Hand each job the turn's "
                "context: `pool.submit(contextvars.copy_context().run, tool, ...)`."
            )
        # The query can hold a key, and so can the path of an unknown service, such as a webhook.
        near = [tool.http or "" for at, tool in self.tools.entries if spell_host(at.origin) == host]
        if near:
            return (
                f"refused {method} {scheme}://{host}{urlsplit(url).path}, which no tool of the "
                f"domain {self._domain_name} answers. Correct or add a tool's `http`; only if your "
                f"model is there, add {host} to `passthrough`. The tools there are: "
                f"{', '.join(near[:_MOST_TOOLS_NAMED])}."
            )
        return self._unknown(f"a {method} request to", host)

    def why_connection_is_refused(self, host: str, port: int | None) -> str:
        """The port is None for a name that was being looked up."""
        spelt = spell_host(("", host, port))
        names = _spellings(host)
        if not any(name in names and port in (None, own) for name, own in self._tool_hosts):
            return self._unknown("a connection to", spelt)
        return (
            f"refused a connection to {spelt}, a tool's host in the domain {self._domain_name}. "
            "Only requests through httpx, httpx2, requests and urllib3 can be answered. Use one "
            "of those, or patch the tool to call `current_turn().call(...)`."
        )

    def _unknown(self, what: str, host: str) -> str:
        return (
            f"refused {what} {host}, which the domain {self._domain_name} does not know. "
            f"If the agent may really reach it, as it must its model, add {host} to the domain's "
            "`passthrough`. If it is a tool, give that tool `http: METHOD URL`."
        )

    @cached_property
    def _reachable(self) -> set[tuple[str, int | None]]:
        """The listed hosts, and the environment's proxies. Each request to a proxy is checked."""
        reachable = set(self._passthrough)
        for scheme, proxy in getproxies().items():
            url = proxy if "://" in proxy else f"http://{proxy}"
            if scheme in ("http", "https", "all") and url.startswith("http"):
                with suppress(ValueError):
                    reachable.add(origin_of(url)[1:])
        return reachable

    def _is_reachable(self, host: str, port: int) -> bool:
        return any(_is_listed(name, port, self._reachable) for name in _spellings(host))

    def _look_up_reachable_hosts(self) -> None:
        for name, _ in self._reachable:
            with suppress(OSError):
                for *_, address in socket.getaddrinfo(name, None):
                    note_lookup(name, str(address[0]))
        self._looked_up = True


def is_our_server(url: str) -> bool:
    return origin_of(url)[1:] in _own_servers


def _is_listed(host: str, port: int | None, entries: set[tuple[str, int | None]]) -> bool:
    return (host, port) in entries or (host, None) in entries


def _spellings(host: str) -> set[str]:
    return {host, *_names_of.get(host, ())}
