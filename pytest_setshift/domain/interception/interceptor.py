"""Decides what becomes of a request, whichever library makes it."""

import functools
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NoReturn
from urllib.parse import urlsplit

from pytest_setshift.core.errors import PlayError, TurnOver
from pytest_setshift.core.text import one_line
from pytest_setshift.core.turn import TurnControl, context_turn, control_of, running_turns
from pytest_setshift.domain.addresses import HttpAddress, origin_of, parse_host, spell_host
from pytest_setshift.domain.interception.tool_call import ToolCall
from pytest_setshift.domain.model import Domain
from pytest_setshift.domain.sections import DomainTool

Refusal = Callable[[], NoReturn]
"""To be called in place of touching the network."""


class DomainEnvironment:
    """An environment whose tools are a domain's. Requests to their addresses become its calls."""

    domain: Domain


class _Addresses:
    """A domain's addresses: those that its tools answer, and those that it lets through."""

    def __init__(self, domain: Domain) -> None:
        self.name = domain.name
        routes = [(HttpAddress.parse(tool.http), tool) for _, tool in domain._tools() if tool.http]
        self.routes = sorted(routes, key=lambda pair: pair[0].vagueness)
        self._passthrough = set(map(parse_host, domain.passthrough))

    def find(self, method: str, url: str) -> tuple[DomainTool, dict[str, str]] | None:
        matches = ((tool, route.match(method, url)) for route, tool in self.routes)
        return next(((tool, values) for tool, values in matches if values is not None), None)

    def lets_through(self, url: str) -> bool:
        _, host, port = origin_of(url)
        return bool(self._passthrough & {(host, port), (host, None)}) or _is_our_mcp_server(url)

    def why_refused(self, method: str, url: str) -> str:
        if found := self.find(method, url):
            return (
                f"a request for the tool {found[0].name} ({origin_of(url)[1]}) came from a thread "
                "without a turn, so no conversation could answer it. Hand each job the turn's "
                "context: `pool.submit(contextvars.copy_context().run, tool, ...)`."
            )
        # The query can hold a key, and so can the path of an unknown service, such as a webhook.
        origin = origin_of(url)
        scheme, host = origin[0], spell_host(origin)
        if near := [
            tool.http or "" for route, tool in self.routes if spell_host(route.origin) == host
        ]:
            return (
                f"refused {method} {scheme}://{host}{urlsplit(url).path}, which no tool of the "
                f"domain {self.name} answers. Correct or add a tool's `http`; only if your model "
                f"is there, add {host} to `passthrough`. The tools there are: {', '.join(near)}."
            )
        return (
            f"refused a {method} request to {host}, which the domain {self.name} does not know. "
            f"If the agent may really reach it, as it must its model, add {host} to the domain's "
            "`passthrough`. If it is a tool, give that tool `http: METHOD URL`."
        )


@dataclass(eq=False)
class _Play:
    addresses: _Addresses
    stray: PlayError | None = None
    """A refusal on a thread without a turn. It may have been any conversation's."""


# Process-wide, as the wrappers are. Replaced whole, so that threads can read them unlocked.
_plays: tuple[_Play, ...] = ()
_broken_off: tuple[_Addresses, ...] = ()
_lock = threading.Lock()


@contextmanager
def playing(domain: Domain) -> Iterator[None]:
    global _plays, _broken_off
    play, finished = _Play(_Addresses(domain)), False
    with _lock:
        _plays += (play,)
    try:
        yield
        if play.stray:
            raise play.stray
        finished = True
    finally:
        with _lock:
            _broken_off += () if finished else (play.addresses,)
            _plays = tuple(other for other in _plays if other is not play)


def decide(method: str, url: str) -> ToolCall | Refusal | None:
    """The call that a request stands for, or its refusal, or None if it may go out."""
    turn = context_turn()
    control = control_of(turn) if turn else None
    # From the turn, not from the play, which an abandoned thread outlives.
    if control and isinstance(control.environment, DomainEnvironment):
        addresses = _Addresses(control.environment.domain)
        if addresses.routes:
            return _in_turn(control, addresses, method, url)
    return _outside_turns(method, url, left_over=bool(control and control.revoked.is_set()))


def _in_turn(
    control: TurnControl, addresses: _Addresses, method: str, url: str
) -> ToolCall | Refusal | None:
    for play in _plays:
        if play.stray:
            _fail(control, play.stray)
    found = addresses.find(method, url)
    if control.failure and not _is_our_mcp_server(url):
        raise TurnOver(str(control.failure))  # it will not be scored, so spend no more on it
    if found and control.revoked.is_set():
        raise TurnOver(
            f"{found[0].name} was requested for a turn that has ended. A task or thread keeps the "
            "turn in which it was started, so start it anew in each turn."
        )
    if found:
        return ToolCall(control, found[0], url, found[1])
    if addresses.lets_through(url):
        return None

    def refuse() -> NoReturn:
        error = PlayError(one_line(addresses.why_refused(method, url), 600))
        _fail(control, error)
        raise TurnOver(str(error))

    return refuse


def _outside_turns(method: str, url: str, *, left_over: bool) -> Refusal | None:
    """`left_over` from another study: refused alike, but that says nothing about this one."""
    for play in _plays:
        if play.addresses.find(method, url) or not play.addresses.lets_through(url):
            blamed = _Play(play.addresses) if left_over else play
            return functools.partial(_refuse_stray, blamed, method, url)
    # A play that broke off may have left its agents' pools running. Later tests are on this one.
    if threading.current_thread() is not threading.main_thread():
        for addresses in _broken_off:
            if addresses.find(method, url):
                return functools.partial(_refuse_stray, _Play(addresses), method, url)
    return None


def _refuse_stray(play: _Play, method: str, url: str) -> NoReturn:
    error = PlayError(one_line(play.addresses.why_refused(method, url), 600))
    play.stray = play.stray or error
    # Now, and not only when the play ends, or a spoilt segment would be saved and later resumed.
    for control in running_turns() if play in _plays else ():
        _fail(control, play.stray)
    raise PlayError(str(error))


def _fail(control: TurnControl, error: PlayError) -> None:
    if not control.revoked.is_set():
        control.failure = control.failure or error


def _is_our_mcp_server(url: str) -> bool:
    return bool(re.fullmatch(r"http://(127\.0\.0\.1|localhost):\d+/[0-9a-f]{32}/mcp/?", url))


def wrap_once(owner: type, name: str, wrap: Callable[[Any], Callable[..., Any]]) -> None:
    """Replace a method with `wrap(method)`, unless it is that already."""
    with _lock:
        method = getattr(owner, name)
        if getattr(method, "_setshift_wrapper", None) is not True:
            wrapper = functools.wraps(method)(wrap(method))
            vars(wrapper)["_setshift_wrapper"] = True
            setattr(owner, name, wrapper)
