"""One request to an agent: the `Turn` that it sees, and the control that the runner keeps."""

import json
import math
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn, Protocol, TypeVar

from pytest_setshift.core.arguments import read_arguments
from pytest_setshift.core.environment import Environment, Skill, Tool
from pytest_setshift.core.errors import PlayError, SetshiftError, TurnOver
from pytest_setshift.core.memory import Memory
from pytest_setshift.core.records import Call, Usage
from pytest_setshift.core.sandbox import Sandbox
from pytest_setshift.core.text import encodable, head, one_line
from pytest_setshift.core.threads import TaskQueue, TurnTask, on_shared_loop

T = TypeVar("T")

_LATE_CALLS_ANSWERED = 10
_PASSED_ON = TurnOver | KeyboardInterrupt
_LONGEST_NAME = 200
_LONGEST_WARNING = 300
_HEAD_START = 1.0  # seconds by which a tool's time runs out before that of its agent

NOT_RUN = Call(
    tool="",
    arguments={},
    result={"ok": False, "error": "This turn is over. The call was not run; make no more."},
    outcome="failed",
)
"""The answer to a call that came too late."""


class Meter(Protocol):
    """Where a turn's spending goes."""

    def charge(self, usage: Usage) -> Usage:
        """Count one request, and return it with its cost filled in."""

    def check(self) -> None:
        """Raise `PlayError` if nothing more may be spent."""


@dataclass(eq=False, repr=False, kw_only=True)
class TurnControl:
    """The harness's side of a turn. Our own agents reach it through `control_of`."""

    prompt: str
    environment: Environment
    memory: Memory
    model: str | None
    options: Mapping[str, Any]
    seed: int
    meter: Meter
    timeout: float = 600
    """The seconds that the user's code may take to answer a call."""
    runs_users_code: bool = True
    """Whether it may do so. If not, the environment answers at once, on the caller's thread."""
    sandbox: Sandbox | None = None

    usage: Usage = field(default_factory=Usage)
    usage_is_partial: bool = False
    """Whether a request is known to have used more than was reported."""
    warnings: list[str] = field(default_factory=list)
    """They are saved with the segment, and shown in the summary."""
    cut_off: bool = False
    failure: PlayError | None = None
    """Why the harness stopped the turn, whatever the agent made of that."""
    crash: str | None = None
    """The exception with which a change ended the agent's run. It is always scored."""
    unanswered: str | None = None
    """Why the provider withheld the answer to the agent's last request, if it is known to have."""
    read: set[str] = field(default_factory=set)
    """Which of `model` and `system` the agent looked at."""
    listed_tools: bool = False
    """Whether the agent took its tools from the turn."""
    last_active: float = field(default_factory=time.monotonic)
    revoked: threading.Event = field(default_factory=threading.Event)
    """Set once the turn has ended, timed out or been interrupted. Sleep by waiting on it."""

    _late_calls: int = 0
    _overdrawn: bool = False
    _cleanups: list[Callable[[], object]] = field(default_factory=list)
    _tasks: TaskQueue = field(default_factory=TaskQueue)
    _lock: threading.RLock = field(default_factory=threading.RLock)

    def call(self, name: object, arguments: object) -> Call | None:
        """The call's record, or None if it came too late to be run."""
        tool, answer = self._prepare(name, arguments)
        if not self.runs_users_code:
            return self._at_once(answer)
        task = self._submit(f"the tool {tool}", answer, blocks_the_loop=on_shared_loop())
        with suppress(TimeoutError):
            task.over.result(self.timeout)
        call: Call | None = self._outcome(task)
        return call

    async def acall(self, name: object, arguments: object) -> Call | None:
        """Like `call`, on any event loop, which stays free while the user's code runs."""
        import asyncio  # It is slow to import, and a sync agent never needs it.

        tool, answer = self._prepare(name, arguments)
        if not self.runs_users_code:
            return self._at_once(answer)
        task = self._submit(f"the tool {tool}", answer, blocks_the_loop=False)
        await asyncio.wait([asyncio.wrap_future(task.over)], timeout=self.timeout)
        call: Call | None = self._outcome(task)
        return call

    def run(self, what: str, work: Callable[[], T]) -> T:
        """Run the user's code between turns, within the timeout. Raises `PlayError`.

        `what` names that code in messages, as "the sandbox" does.
        """
        try:
            task = self._submit(what, work, blocks_the_loop=False)
            with suppress(TimeoutError):
                task.over.result(self.timeout)
            value: T = self._outcome(task)
        except TurnOver:
            raise self.failure or PlayError("interrupted") from None
        return value

    def finish_calls(self) -> None:
        """Once the turn is revoked, wait for the calls that the agent did not wait for."""
        if task := self._tasks.finish(self.timeout):
            self.fail(self._failure_of(task))

    def _prepare(self, name: object, arguments: object) -> tuple[str, Callable[[], Call | None]]:
        """The tool's name, and a function that has the environment answer the call."""
        tool = head(encodable(str(name)), _LONGEST_NAME)
        parsed = read_arguments(arguments)
        self.ensure_live()
        requests = self.usage.requests

        def answer() -> Call | None:
            if not self.environment.done:
                return self.environment.call(tool, parsed, requests)
            self._late_calls += 1
            if self._late_calls > _LATE_CALLS_ANSWERED:
                self.cut_off = True
                raise TurnOver("the agent kept calling tools after its turn was done")
            return None

        return tool, answer

    def _at_once(self, answer: Callable[[], Call | None]) -> Call | None:
        with self._lock:
            if self.revoked.is_set():
                raise TurnOver("this turn has ended")
            if not self.environment.done:
                self.last_active = time.monotonic()
            try:
                return answer()
            except SetshiftError as error:
                self._stop(PlayError(str(error)))
            except Exception as error:
                self._stop(PlayError(f"a simulated tool raised {described(error)}"))

    def _submit(self, what: str, work: Callable[[], Any], *, blocks_the_loop: bool) -> TurnTask:
        def in_this_turn() -> Any:
            # The call may have come from a server's thread, or from one of the agent's own.
            turn = context_turn()
            if turn is None or control_of(turn) is not self:
                _current.set(Turn(self))
            return work()

        with self._lock:
            self.last_active = time.monotonic() + _HEAD_START
            return self._tasks.submit(what, in_this_turn, blocks_the_loop=blocks_the_loop)

    def _outcome(self, task: TurnTask) -> Any:
        if self.revoked.is_set():
            raise TurnOver("this turn has ended")
        future = task.future
        if not future.done() or not isinstance(future.exception(), _PASSED_ON | None):
            self._stop(self._failure_of(task))
        self.last_active = time.monotonic()
        return future.result()

    def _failure_of(self, task: TurnTask) -> PlayError:
        """What hangs in a task, or escapes from it as `pytest.fail` does, is not the agent's."""
        if not task.future.done():
            return PlayError(
                f"{task.what} gave no answer in {self.timeout:g} s (--setshift-timeout)."
            )
        error = task.future.exception()
        if isinstance(error, PlayError):
            return error
        if isinstance(error, SetshiftError):
            return PlayError(str(error))
        return PlayError(f"{task.what} raised {described(error)}")

    def _stop(self, failure: PlayError) -> NoReturn:
        raise self.fail(failure) from None

    def fail(self, failure: PlayError) -> TurnOver:
        """Leave the turn unscored. Of several failures, the first is the one that is reported.

        Raise the result to end the turn in a way that the agent cannot take for a tool's failure.
        """
        self.failure = self.failure or failure
        return TurnOver(str(failure))

    def add_usage(self, usage: Usage) -> None:
        with self._lock:
            # Even a revoked turn's request was paid for.
            self.usage += self.meter.charge(usage)
            if self._overdrawn or self.revoked.is_set():
                self.ensure_live()
            try:
                self.meter.check()
            except PlayError:
                # This may have been the turn's last request, so let the agent use its answer.
                self._overdrawn = True

    def warn(self, message: str) -> None:
        self.warnings.append(one_line(message, _LONGEST_WARNING))

    def ensure_live(self) -> None:
        """Raise `TurnOver` if the turn is revoked or the budget is spent."""
        if self.revoked.is_set():
            raise TurnOver("this turn has ended")
        try:
            self.meter.check()
        except PlayError as error:
            self.failure = error
            raise TurnOver(str(error)) from None

    def on_revoke(self, cleanup: Callable[[], object]) -> None:
        """Run `cleanup` when the turn ends, however it does; at once if it already has."""
        with self._lock:
            if not self.revoked.is_set():
                self._cleanups.append(cleanup)
                return
        cleanup()

    def revoke(self) -> None:
        """End the turn: from now on, whoever still holds it can change nothing."""
        with self._lock:
            self.revoked.set()
            cleanups, self._cleanups = self._cleanups, []
        self._tasks.end()
        for cleanup in reversed(cleanups):
            cleanup()


class Turn:
    """One request to an agent, with the tools to answer it."""

    __slots__ = ("_control", "_state")

    def __init__(self, control: TurnControl) -> None:
        self._control = control
        self._state = control.memory.state  # a turn that timed out keeps the old one

    def __repr__(self) -> str:
        return f"<Turn {self.prompt!r}>"

    @property
    def prompt(self) -> str:
        """The user's message."""
        return self._control.prompt

    @property
    def system(self) -> str:
        """Instructions, policy and skills as one text; constant through a conversation."""
        self._control.read.add("system")
        return self._control.environment.system

    @property
    def tools(self) -> list[Tool]:
        """The tools, in display order."""
        self._control.listed_tools = True
        return list(self._control.environment.tools)

    @property
    def skills(self) -> list[Skill]:
        """One skill per tool group, in display order."""
        return list(self._control.environment.skills)

    @property
    def state(self) -> dict[str, Any]:
        """JSON data that is carried between turns, copied at forks and saved for resume."""
        return self._state

    @property
    def workdir(self) -> Path:
        """A private folder that is carried, copied and saved like `state`."""
        with self._control._lock:
            if self._control.revoked.is_set():
                raise TurnOver("this turn has ended")
            try:
                return self._control.memory.folder
            except PlayError as error:  # An agent that went on without its files would be scored.
                self._control.failure = error
                raise TurnOver(str(error)) from None

    @property
    def sandbox(self) -> Any:
        """What the domain's `sandbox` function gave for this conversation, or None."""
        sandbox = self._control.sandbox
        return None if sandbox is None else sandbox.value

    @property
    def model(self) -> str | None:
        """`--setshift-model`, as typed."""
        self._control.read.add("model")
        return self._control.model

    @property
    def options(self) -> Mapping[str, Any]:
        """The `--setshift-option` pairs."""
        return self._control.options

    @property
    def seed(self) -> int:
        """An integer that is fixed by the replicate and the turn's number."""
        return self._control.seed

    @property
    def done(self) -> bool:
        """Whether calls are no longer run. Success does not end a shift turn."""
        return self._control.revoked.is_set() or self._control.environment.done

    def call(self, name: str, arguments: Mapping[str, Any] | str | None = None) -> dict[str, Any]:
        """Call a tool, and return all that a model may see of its result. Thread-safe."""
        return _result_of(self._control.call(name, _plain(arguments)))

    async def acall(
        self, name: str, arguments: Mapping[str, Any] | str | None = None
    ) -> dict[str, Any]:
        """Like `call`, for an async agent. Only this one can wait there for a real tool."""
        return _result_of(await self._control.acall(name, _plain(arguments)))

    def add_usage(
        self,
        *,
        input_tokens: int | None = 0,
        output_tokens: int | None = 0,
        cached_tokens: int | None = 0,
        cost: float | None = None,
        cache_write_tokens: int | None = 0,
    ) -> None:
        """Report one model request. `input_tokens` includes cache reads and writes."""
        # Client libraries give None for a count that the provider left out.
        counts = (input_tokens, output_tokens, cached_tokens, cache_write_tokens)
        sent, received, cached, written = (int(count or 0) for count in counts)
        dollars = None if cost is None else float(cost)
        if min(sent, received, cached, written) < 0 or not 0 <= (dollars or 0) < math.inf:
            raise ValueError("add_usage takes finite amounts of at least 0")
        if sent and output_tokens is None:
            self._control.usage_is_partial = True
        self._control.add_usage(Usage(1, sent, received, cached, dollars, written))


def described(error: BaseException | None) -> str:
    """An exception on one line."""
    return one_line(f"{type(error).__name__}: {error}")


def _plain(arguments: Mapping[str, Any] | str | None) -> dict[str, Any] | str | None:
    return dict(arguments) if isinstance(arguments, Mapping) else arguments


def _result_of(call: Call | None) -> dict[str, Any]:
    """A copy, so that the agent cannot edit the record."""
    result: dict[str, Any] = json.loads(json.dumps((call or NOT_RUN).result))
    return result


def control_of(turn: Turn) -> TurnControl:
    return turn._control


_current: ContextVar[Turn | None] = ContextVar("setshift_turn", default=None)
_running: set[TurnControl] = set()


def running_turns() -> list[TurnControl]:
    """Those of all conversations in this process."""
    return list(_running)


@contextmanager
def running(turn: Turn) -> Iterator[None]:
    """Make `turn` the current one in this context."""
    token = _current.set(turn)
    _running.add(control_of(turn))
    try:
        yield
    finally:
        _running.discard(control_of(turn))
        _current.reset(token)


def context_turn() -> Turn | None:
    """The turn that this context was started for, even if it has ended since."""
    return _current.get()


def current_sandbox() -> Sandbox | None:
    """That of the conversation which this context was started for, if it has one."""
    turn = context_turn()
    return None if turn is None else control_of(turn).sandbox


def current_turn() -> Turn:
    """The running turn, for code that the agent calls."""
    turn = context_turn()
    if turn is None or control_of(turn).revoked.is_set():
        raise SetshiftError(
            "no turn is running here. If the agent runs tools on threads of its own, hand each "
            "job the turn's context: `pool.submit(contextvars.copy_context().run, tool, ...)`."
        )
    return turn
