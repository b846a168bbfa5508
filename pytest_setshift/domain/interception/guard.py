"""Decides what becomes of a request or a connection, whichever library makes it.

The decision depends on who is asking. Code that runs in a turn has its requests for tools answered,
and anything else that the domain does not list fails that turn. But an agent may start threads,
which do not inherit the turn, and which may outlive the test. So threads and the jobs of pools are
given a `Scope`, which says during which play they were started.

A refusal on a thread without a turn could be any conversation's, so it fails the whole play. A
thread that is left over from an earlier play is still refused, but no later play is blamed for it.
"""

import functools
import logging
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn
from weakref import WeakSet

from pytest_setshift.core.errors import PlayError, TurnOver
from pytest_setshift.core.text import one_line
from pytest_setshift.core.turn import TurnControl, context_turn, control_of, running_turns
from pytest_setshift.domain.environment import DomainEnvironment
from pytest_setshift.domain.interception.hosts import Hosts, is_our_server
from pytest_setshift.domain.model import Domain
from pytest_setshift.domain.sections import DomainTool

Refusal = Callable[[], NoReturn]
"""To be called in place of touching the network."""

Objection = Callable[[Hosts], str | None]
"""Says why a domain refuses something, or returns None if it does not."""

_LONGEST_MESSAGE = 600


@dataclass(eq=False)
class Play:
    """One stretch of time in which a domain's conversations are played."""

    hosts: Hosts
    error: PlayError | None = None
    """The first refusal on a thread without a turn."""
    older_threads: WeakSet[threading.Thread] = field(default_factory=WeakSet)
    """The threads that were alive when the play was interrupted. They may still have its work."""


@dataclass(frozen=True, kw_only=True)
class Scope:
    """What the guard knows about a piece of running code, apart from its turn."""

    play: Play | None = None
    """The play during which the code was started. Its rules hold even after it has ended."""
    from_agent: bool = False
    """Whether a turn started the code, and not something else in the process, such as xdist."""
    single_job: bool = False
    """Whether the code is one timer or one job. A worker thread could get a later play's work."""
    allowed: bool = False
    """Whether the code may reach any host, so that none of its requests is a call of a tool."""
    checked: bool = False
    """Whether the code is sending a request that was let through. Its sockets need no check."""


@dataclass(frozen=True)
class ToolRequest:
    """A request that was made to a tool's address, in a running turn."""

    control: TurnControl
    tool: DomainTool
    url: str
    in_path: dict[str, str]


class LateRefusal(PlayError):
    """A thread was refused after its play had ended, so no result is the worse for it."""


# Process-wide, as the wrappers are. Replaced whole, so that threads can read them unlocked.
_plays: tuple[Play, ...] = ()
_interrupted: tuple[Play, ...] = ()
_lock = threading.Lock()
_log = logging.getLogger("setshift")
_UNGUARDED = Scope()
_scope: ContextVar[Scope] = ContextVar("setshift_scope", default=_UNGUARDED)


def current_scope() -> Scope:
    return _scope.get()


@contextmanager
def in_scope(scope: Scope) -> Iterator[None]:
    token = _scope.set(scope)
    try:
        yield
    finally:
        _scope.reset(token)


def connections_allowed() -> AbstractContextManager[None]:
    """Let the code inside really reach any host, a tool's included, through any client.

    That goes for the tasks, threads and pool jobs that it starts too, but not for other
    conversations that run meanwhile. In a coroutine, put the `await` inside.
    """
    return in_scope(Scope(allowed=True))


def already_checked() -> AbstractContextManager[None]:
    """Send a request that was let through, whichever proxy or IP address that takes."""
    return in_scope(replace(current_scope(), checked=True))


@contextmanager
def playing(domain: Domain) -> Iterator[None]:
    """Guard the process by this domain's rules. Raises if a thread without a turn was refused."""
    global _plays, _interrupted
    play = Play(Hosts(domain))
    finished = False
    with _lock:
        _plays += (play,)
    try:
        with in_scope(Scope(play=play)):
            yield
        if play.error:
            raise play.error
        finished = True
    finally:
        with _lock:
            if not finished:
                play.older_threads.update(threading.enumerate())
                play.older_threads.discard(threading.current_thread())  # Later tests run on it.
                _interrupted += (play,)
            _plays = tuple(other for other in _plays if other is not play)


def guarding_play() -> Play | None:
    """The play that the running code belongs to or, failing that, the latest that is on."""
    return current_scope().play or next(reversed(_plays), None)


def is_guarded() -> bool:
    """Whether the running code could be refused anything. Most of a test suite cannot."""
    scope = current_scope()
    return bool(scope.play or _plays or _interrupted) and not scope.allowed


def decide(method: str, url: str) -> ToolRequest | Refusal | None:
    """The call that a request stands for, or its refusal, or None if it may go out."""
    if not is_guarded():
        return None
    if turn := _guarded_turn():
        control, hosts = turn
        _end_if_failed(control, url)
        if found := hosts.tools.find(method, url):
            tool, in_path = found
            if control.revoked.is_set():
                raise TurnOver(
                    f"{tool.name} was requested for a turn that has ended. A task or thread keeps "
                    "the turn in which it was started, so start it anew in each turn."
                )
            return ToolRequest(control, tool, url, in_path)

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

    scope = current_scope()
    for play in _plays:
        if reason := objection(play.hosts):
            blamed = None if _is_left_over(scope) else play
            return functools.partial(_refuse_without_a_turn, blamed, reason)
    if scope.play and (reason := objection(scope.play.hosts)):
        # An earlier play started this thread, but the one that is on may be waiting for it.
        blamed = None if _is_left_over(scope) else next(reversed(_plays), None)
        return functools.partial(_refuse_without_a_turn, blamed, reason)
    if request and not scope.single_job:
        return _refusal_after_an_interrupted_play(*request)
    return None


def _refusal_after_an_interrupted_play(method: str, url: str) -> Refusal | None:
    """After a play was interrupted, a worker thread may still have its requests in a queue."""
    for play in _interrupted:
        if threading.current_thread() in play.older_threads and play.hosts.tools.find(method, url):
            reason = play.hosts.why_request_is_refused(method, url)
            return functools.partial(_refuse_without_a_turn, None, reason)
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


def _is_left_over(scope: Scope) -> bool:
    """Whether the running code is an earlier test's, and says nothing about the play that is on."""
    if turn := context_turn():
        return control_of(turn).revoked.is_set()
    return scope.single_job and scope.play is not None and scope.play not in _plays


def _end_if_failed(control: TurnControl, url: str) -> None:
    """A turn that will not be scored should spend no more."""
    for play in _plays:
        if play.error:
            _fail(control, play.error)
    if control.failure and not is_our_server(url):
        raise TurnOver(str(control.failure))


def _refuse_turn(control: TurnControl, reason: str) -> NoReturn:
    error = PlayError(one_line(reason, _LONGEST_MESSAGE))
    _fail(control, error)
    raise TurnOver(str(error))


def _refuse_without_a_turn(blamed: Play | None, reason: str) -> NoReturn:
    message = one_line(reason, _LONGEST_MESSAGE)
    if blamed is None:
        raise LateRefusal(f"a thread is left over from an earlier setshift test: {message}")
    blamed.error = blamed.error or PlayError(message)
    # The turns fail at once. Otherwise their segments would be saved, and later resumed.
    for control in running_turns():
        _fail(control, blamed.error)
    raise PlayError(message)


def _fail(control: TurnControl, error: PlayError) -> None:
    if not control.revoked.is_set():
        control.fail(error)


def wrap_once(owner: object, name: str, wrap: Callable[[Any], Callable[..., Any]]) -> None:
    """Replace a function of a class or module with `wrap(function)`, unless it is that already."""
    with _lock:
        function = getattr(owner, name)
        if getattr(function, "_setshift_wrapper", None) is not True:
            wrapper = functools.wraps(function)(wrap(function))
            vars(wrapper)["_setshift_wrapper"] = True
            setattr(owner, name, wrapper)


def guard_threads() -> None:
    """Have new threads and the jobs of pools inherit the scope of the code that starts them."""
    wrap_once(threading.Thread, "start", _wrap_start)
    wrap_once(ThreadPoolExecutor, "submit", _wrap_submit)


def _inherited(*, single_job: bool) -> Scope:
    scope = current_scope()
    return replace(
        scope,
        play=guarding_play(),
        from_agent=scope.from_agent or context_turn() is not None,
        single_job=single_job,
    )


def _wrap_start(start: Callable[..., None]) -> Callable[..., None]:
    def start_guarded(thread: threading.Thread) -> None:
        scope = _inherited(single_job=isinstance(thread, threading.Timer))
        if scope.play or scope.allowed:
            _run_as(thread, scope)
        start(thread)

    return start_guarded


def _run_as(thread: threading.Thread, scope: Scope) -> None:
    run = thread.run

    def run_guarded() -> None:
        vars(thread).pop("run", None)  # Otherwise the thread would refer to itself for good.
        try:
            with in_scope(scope):
                run()
        except LateRefusal as refusal:
            # pytest would hold an unhandled exception against whichever test is running now.
            _log.warning("%s", refusal)

    vars(thread)["run"] = run_guarded


def _wrap_submit(submit: Callable[..., Any]) -> Callable[..., Any]:
    """A job gets the scope of its submitter, and not its worker's, since tests share pools."""

    def submit_guarded(pool: Any, job: Callable[..., Any], /, *args: Any, **keys: Any) -> Any:
        # A subclass may send the job to another interpreter, which takes no closure.
        if type(pool).__name__ == "InterpreterPoolExecutor":
            return submit(pool, job, *args, **keys)
        scope = _inherited(single_job=True)

        def run_guarded() -> Any:
            with in_scope(scope):
                return job(*args, **keys)

        return submit(pool, run_guarded)

    return submit_guarded
