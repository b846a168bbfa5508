"""Keeps an agent from production at the socket, through which every client in Python passes.

Four things are checked: looking up a name, connecting, sending on a connection that was opened
earlier, and the head of each HTTP request. The last shows where a proxy or a shared host leads.
"""

import re
import socket
import ssl
import urllib.request
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from weakref import WeakSet

from pytest_setshift.core.turn import context_turn
from pytest_setshift.domain.addresses import origin_of
from pytest_setshift.domain.interception.guard import (
    already_checked,
    current_scope,
    is_guarded,
    refusal_for,
    wrap_once,
)
from pytest_setshift.domain.interception.hosts import Hosts, is_ip_address, note_lookup

_Function = Callable[..., Any]

_REQUEST_LINE = re.compile(rb"([A-Z]+) (\S+) HTTP/1\.[01]\r?\n")
_HOST_HEADER = re.compile(rb"\nhost:[ \t]*(\S+)", re.I)
_LONGEST_HEAD = 65_536

_cleared: WeakSet[socket.socket] = WeakSet()
"""Connections whose other end needs no further check. Each request on them is still read."""


def guard_sockets() -> None:
    # Plugins that block the network put a stand-in at `socket.socket`, but not under this class.
    plain_socket = ssl.SSLSocket.__base__
    for name in ("connect", "connect_ex"):
        wrap_once(plain_socket, name, _wrap_connect)
    for name in ("send", "sendall", "sendfile"):
        wrap_once(plain_socket, name, _wrap_send)
    wrap_once(plain_socket, "sendto", _wrap_sendto)
    if hasattr(plain_socket, "sendmsg"):
        wrap_once(plain_socket, "sendmsg", _wrap_sendmsg)
    wrap_once(plain_socket, "accept", _wrap_accept)
    for name in ("send", "write"):
        wrap_once(ssl.SSLSocket, name, _wrap_send)
    wrap_once(ssl.SSLObject, "write", _wrap_encrypt)
    for name in ("getaddrinfo", "gethostbyname", "gethostbyname_ex"):
        wrap_once(socket, name, _wrap_lookup)
    wrap_once(socket, "socketpair", _wrap_socketpair)
    # On macOS, requests calls this for every URL, and before Python 3.11.9 it looks the host up.
    if hasattr(urllib.request, "_proxy_bypass_macosx_sysconf"):
        wrap_once(urllib.request, "_proxy_bypass_macosx_sysconf", _wrap_unchecked)


def _wrap_connect(connect: _Function) -> _Function:
    def connect_guarded(sock: socket.socket, address: Any) -> Any:
        if _needs_a_check() and _is_on_the_network(sock):
            try:
                _check_peer(address)
            except BaseException:
                sock.close()  # Clients close it only after an OSError.
                raise
        return connect(sock, address)

    return connect_guarded


def _wrap_send(send: _Function) -> _Function:
    def send_guarded(sock: socket.socket, *args: Any, **keys: Any) -> Any:
        _check_sending(sock, args[0] if args else b"")
        return send(sock, *args, **keys)

    return send_guarded


def _wrap_sendto(sendto: _Function) -> _Function:
    def sendto_guarded(sock: socket.socket, *args: Any) -> Any:
        if args and _needs_a_check() and _is_on_the_network(sock):
            _check_peer(args[-1], tools_only=not _is_the_agents())
        return sendto(sock, *args)

    return sendto_guarded


def _wrap_sendmsg(sendmsg: _Function) -> _Function:
    def sendmsg_guarded(sock: socket.socket, buffers: Any, *args: Any) -> Any:
        buffers = list(buffers)
        address = args[2] if len(args) > 2 else None
        if address is None:
            _check_sending(sock, buffers[0] if buffers else b"")
        elif _needs_a_check() and _is_on_the_network(sock):
            _check_peer(address, tools_only=not _is_the_agents())
        return sendmsg(sock, buffers, *args)

    return sendmsg_guarded


def _wrap_accept(accept: _Function) -> _Function:
    """A server in this process may answer whoever has reached it."""

    def accept_and_clear(listener: socket.socket) -> Any:
        connection, address = accept(listener)
        _cleared.add(connection)
        return connection, address

    return accept_and_clear


def _wrap_socketpair(socketpair: _Function) -> _Function:
    """Every event loop makes a pair, which on Windows is a connection over loopback."""

    def socketpair_cleared(*args: Any, **keys: Any) -> Any:
        with already_checked():
            pair = socketpair(*args, **keys)
        _cleared.update(pair)
        return pair

    return socketpair_cleared


def _wrap_encrypt(write: _Function) -> _Function:
    """asyncio encrypts in memory, so its requests can be read only here."""

    def write_guarded(tls: ssl.SSLObject, data: Any) -> Any:
        if _needs_a_check() and not tls.server_side:
            _check_request("https", tls.server_hostname or "", data)
        return write(tls, data)

    return write_guarded


def _wrap_lookup(look_up: _Function) -> _Function:
    """Refuse before the lookup. If a tool's host does not exist, that would look like an outage."""

    def look_up_guarded(host: Any, *args: Any, **keys: Any) -> Any:
        if not is_guarded() or not host:
            return look_up(host, *args, **keys)
        name = _spell(host)
        if _needs_a_check() and not _stays_on_this_machine(name):
            _check_lookup(name)
        found = look_up(host, *args, **keys)
        for ip_address in _ip_addresses_in(found):
            note_lookup(name, ip_address)
        return found

    return look_up_guarded


def _wrap_unchecked(function: _Function) -> _Function:
    def unchecked(*args: Any, **keys: Any) -> Any:
        with already_checked():
            return function(*args, **keys)

    return unchecked


def _check_lookup(name: str) -> None:
    def objection(hosts: Hosts) -> str | None:
        return None if hosts.lets_look_up(name) else hosts.why_connection_is_refused(name, None)

    if refuse := refusal_for(objection):
        refuse()


def _check_peer(address: Any, *, tools_only: bool = False) -> None:
    if not isinstance(address, tuple) or len(address) < 2:
        return  # The socket will say what is wrong with it.
    host, port = _spell(address[0]), address[1]

    def objection(hosts: Hosts) -> str | None:
        if tools_only and not hosts.has_tool_at(host, port):
            return None
        if hosts.lets_connect(host, port):
            return None
        return hosts.why_connection_is_refused(host, port)

    if refuse := refusal_for(objection):
        refuse()


def _check_sending(sock: socket.socket, data: Any) -> None:
    if not is_guarded() or not _is_on_the_network(sock) or getattr(sock, "server_side", False):
        return
    if current_scope().checked:
        _cleared.add(sock)
        return
    try:
        address = sock.getpeername()
    except OSError:
        return  # It is not connected, so sending will fail.
    is_tls = isinstance(sock, ssl.SSLSocket)
    host, port = getattr(sock, "server_hostname", None) or address[0], address[1]
    if sock not in _cleared:
        # Debuggers and xdist talk over connections of their own while the agent plays.
        _check_peer((host, port), tools_only=not _is_the_agents())
    _check_request("https" if is_tls else "http", _authority(host, port), data)


def _check_request(scheme: str, peer: str, data: Any) -> None:
    """If `data` starts an HTTP request, refuse it unless it may go where it says."""
    if not isinstance(data, bytes | bytearray | memoryview):
        return
    head = bytes(data[:_LONGEST_HEAD]).partition(b"\r\n\r\n")[0] + b"\r\n"
    if not (line := _REQUEST_LINE.match(head)):
        return
    method, target = line[1].decode(), line[2].decode(errors="replace")
    if method == "CONNECT":
        url = f"https://{target}"
    elif "://" in target.partition("?")[0] and not target.startswith("/"):
        url = target
    else:
        named = _HOST_HEADER.search(head)
        url = f"{scheme}://{named[1].decode(errors='replace') if named else peer}{target}"
    try:
        _, host, port = origin_of(url)
    except ValueError:
        return  # No server would know what to make of it either.

    def objection(hosts: Hosts) -> str | None:
        if hosts.lets_through(url) and not hosts.tools.find(method, url):
            return None
        return hosts.why_connection_is_refused(host, port)

    if refuse := refusal_for(objection, (method, url)):
        refuse()


def _needs_a_check() -> bool:
    return is_guarded() and not current_scope().checked


def _is_the_agents() -> bool:
    return context_turn() is not None or current_scope().from_agent


def _is_on_the_network(sock: socket.socket) -> bool:
    return sock.family in (socket.AF_INET, socket.AF_INET6)


def _stays_on_this_machine(name: str) -> bool:
    """Servers look up such names to bind to them. A connection to one is still checked."""
    return is_ip_address(name) or name in ("localhost", socket.gethostname().lower())


def _spell(host: Any) -> str:
    """A host as a socket takes it, in the spelling of a domain's hosts."""
    text = host.decode(errors="replace") if isinstance(host, bytes | bytearray) else str(host)
    with suppress(UnicodeError):
        text = text.rstrip(".").encode("idna").decode()
    return text.lower().removeprefix("::ffff:")


def _authority(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _ip_addresses_in(found: Any) -> list[str]:
    """The addresses that `gethostbyname`, `gethostbyname_ex` or `getaddrinfo` has found."""
    if isinstance(found, str):
        return [found]
    if isinstance(found, tuple):
        return list(found[2])
    return [address[0] for *_, address in found]
