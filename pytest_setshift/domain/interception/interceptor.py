"""Decides what becomes of a request or a connection, whichever library makes it."""

import functools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NoReturn

from pytest_setshift.core.errors import PlayError, TurnOver
from pytest_setshift.core.text import one_line
from pytest_setshift.core.turn import TurnControl, context_turn, control_of, running_turns
from pytest_setshift.domain.environment import DomainEnvironment
from pytest_setshift.domain.interception.hosts import Hosts, is_our_server
from pytest_setshift.domain.interception.standing import (
    Play,
    Standing,
    current_standing,
    standing_as,
)
from pytest_setshift.domain.interception.tool_call import ToolCall
from pytest_setshift.domain.model import Domain

Refusal = Callable[[], NoReturn]
"""To be called in place of touching the network."""

Objection = Callable[[Hosts], str | None]
"""Says why a domain refuses something, or returns None if it does not."""

_LONGEST_MESSAGE = 600

# Process-wide, as the wrappers are. Replaced whole, so that threads can read them unlocked.
_plays: tuple[Play, ...] = ()
_broken_off: tuple[Play, ...] = ()
_lock = threading.Lock()


class LateRefusal(PlayError):
    """A thread was refused after its play had ended, so no result is the worse for it."""


@contextmanager
def playing(domain: Domain) -> Iterator[None]:
    global _plays, _broken_off
    play = Play(Hosts(domain))
    finished = False
    with _lock:
        _plays += (play,)
    try:
        with standing_as(Standing(play=play)):
            yield
        if play.stray:
            raise play.stray
        finished = True
    finally:
        with _lock:
            if not finished:
                play.older_threads.update(threading.enumerate())
                play.older_threads.discard(threading.current_thread())  # Later tests run on it.
                _broken_off += (play,)
            _plays = tuple(other for other in _plays if other is not play)


def guarding_play() -> Play | None:
    """The play that the running code belongs to or, failing that, the latest that is on."""
    return current_standing().play or next(reversed(_plays), None)


def is_guarded() -> bool:
    """Whether the running code could be refused anything. Most of a test suite cannot."""
    standing = current_standing()
    return bool(standing.play or _plays or _broken_off) and not standing.allowed


def decide(method: str, url: str) -> ToolCall | Refusal | None:
    """The call that a request stands for, or its refusal, or None if it may go out."""
    if not is_guarded():
        return None
    if turn := _guarded_turn():
        control, hosts = turn
        _end_if_spoilt(control, url)
        if found := hosts.tools.find(method, url):
            tool, in_path = found
            if control.revoked.is_set():
                raise TurnOver(
                    f"{tool.name} was requested for a turn that has ended. A task or thread keeps "
                    "the turn in which it was started, so start it anew in each turn."
                )
            return ToolCall(control, tool, url, in_path)

    def objection(hosts: Hosts) -> str | None:
        if hosts.tools.find(method, url) or not hosts.lets_through(url):
            return hosts.why_request_is_refused(method, url)
        return None

    return refusal_for(objection, (method, url))


def refusal_for(objection: Objection, request: tuple[str, str] | None = None) -> Refusal | None:
    """The refusal, if a domain that guards the running code has an objection.

    `request` is the method and the URL, if what is being attempted is an HTTP request.
    """
    if turn := _guarded_turn():
        control, hosts = turn
        reason = objection(hosts)
        return functools.partial(_refuse_turn, control, reason) if reason else None

    standing = current_standing()
    for play in _plays:
        if reason := objection(play.hosts):
            blamed = None if _is_left_over(standing) else play
            return functools.partial(_refuse_stray, blamed, reason)
    if standing.play and (reason := objection(standing.play.hosts)):
        # An earlier play started this thread, but the one that is on may be waiting for it.
        blamed = None if _is_left_over(standing) else next(reversed(_plays), None)
        return functools.partial(_refuse_stray, blamed, reason)
    if request and not standing.single_job:
        return _refusal_after_a_broken_play(*request)
    return None


def _refusal_after_a_broken_play(method: str, url: str) -> Refusal | None:
    """A thread that is older than such a play may still be working through its queue."""
    for play in _broken_off:
        if threading.current_thread() in play.older_threads and play.hosts.tools.find(method, url):
            reason = play.hosts.why_request_is_refused(method, url)
            return functools.partial(_refuse_stray, None, reason)
    return None


def _guarded_turn() -> tuple[TurnControl, Hosts] | None:
    """The turn that the running code was started for, even if it has ended since."""
    turn, play = context_turn(), guarding_play()
    if turn is None or play is None:
        return None
    control = control_of(turn)
    if isinstance(control.environment, DomainEnvironment):
        return control, play.hosts
    return None


def _is_left_over(standing: Standing) -> bool:
    """Whether the running code is an earlier test's, and says nothing about the play that is on."""
    if turn := context_turn():
        return control_of(turn).revoked.is_set()
    return standing.single_job and standing.play is not None and standing.play not in _plays


def _end_if_spoilt(control: TurnControl, url: str) -> None:
    """A turn that will not be scored should spend no more."""
    for play in _plays:
        if play.stray:
            _fail(control, play.stray)
    if control.failure and not is_our_server(url):
        raise TurnOver(str(control.failure))


def _refuse_turn(control: TurnControl, reason: str) -> NoReturn:
    error = PlayError(one_line(reason, _LONGEST_MESSAGE))
    _fail(control, error)
    raise TurnOver(str(error))


def _refuse_stray(blamed: Play | None, reason: str) -> NoReturn:
    message = one_line(reason, _LONGEST_MESSAGE)
    if blamed is None:
        raise LateRefusal(f"a thread is left over from an earlier setshift test: {message}")
    blamed.stray = blamed.stray or PlayError(message)
    # Now, and not only when the play ends, or a spoilt segment would be saved and later resumed.
    for control in running_turns():
        _fail(control, blamed.stray)
    raise PlayError(message)


def _fail(control: TurnControl, error: PlayError) -> None:
    if not control.revoked.is_set():
        control.failure = control.failure or error
