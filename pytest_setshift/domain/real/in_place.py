"""Steps in where a framework is about to run a tool's body, and leaves all else as it ships.

Each module in `frameworks/` patches that one place, and calls `step_in` from it. By then the
framework has validated the arguments and asked its guardrails. The call goes to the turn like any
other, as `InPlace` arguments that carry the body. The domain then runs the body, calls a fake or
makes up a failure. On the way back, the recorded call becomes what the body would have returned or
raised, so that the framework's own error handling and wording apply to it.

A context variable says whose call it is. An adapter sets it for the agent's run, and a real tool
has it set while it runs, so the tools of an agent inside a tool come here too. The jobs of a thread
pool inherit it. Without it a body runs as usual, except on a thread that may have lost its turn.
"""

import asyncio
import contextvars
import copy
import json
import threading
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, NoReturn, Protocol, TypeVar
from weakref import WeakSet

from pydantic import PydanticUserError, TypeAdapter

from pytest_setshift.core.arguments import Arguments, read_arguments
from pytest_setshift.core.errors import PlayError, TurnOver
from pytest_setshift.core.records import Call, Outcome
from pytest_setshift.core.threads import on_shared_loop, start_blocking
from pytest_setshift.core.turn import NOT_RUN, Turn, context_turn, control_of, running_turns
from pytest_setshift.domain.real import patches
from pytest_setshift.domain.real.context import own_tools_of
from pytest_setshift.domain.real.renamings import Renamings
from pytest_setshift.domain.real.tool import (
    NOT_AVAILABLE,
    RealTool,
    ToolAnswer,
    ToolSource,
    json_data,
    without_iterators,
)

T = TypeVar("T")

_RELAYS = "_setshift_relays"


@dataclass(frozen=True)
class FrameworkCall:
    """A call as a framework has it."""

    name: str
    """The name under which the model knows the tool."""
    arguments: Any
    """A dict or JSON text, as it was before the tool's own validation."""
    id: str | None = None
    """None if code made the call, and not a model."""
    context: Any = None
    """The framework's object for the run, which a fake may ask for."""
    origin: object = None
    """The user's function, tool or server that the body belongs to."""
    is_validated: bool = False


class Envelope:
    """How a tool's body hands back values and errors. Each framework overrides what differs."""

    passes_exceptions = True
    """Whether the agent's code sees the exception that a tool's body, or its fake, has raised."""

    def unwrap(self, returned: Any) -> Any:
        """The value inside what a body or a fake returned."""
        return returned

    def wrap(self, value: Any, like: Any) -> Any:
        """What a body returns to give `value`. `like` is what it did return, or None."""
        return value

    def read(self, tool: RealTool, returned: Any) -> ToolAnswer:
        """The answer that a real body gave."""
        return tool.answer(self.unwrap(returned))

    def refuse(self, message: str) -> Any:
        """Return or raise what tells the model that its arguments were refused."""
        return self.wrap(message, None)

    def fail(self, outcome: Outcome, message: str) -> Any:
        """Return or raise what a body would if its backend had failed."""
        raise (TimeoutError if outcome == "timeout" else ConnectionError)(message)

    def notify(self, message: str) -> Any:
        """Return what tells the model that setshift could not make the call."""
        return self.wrap(message, None)


class _Result(NamedTuple):
    """What a body or a fake returned or raised, with the answer that was made of it."""

    answer: ToolAnswer
    returned: Any = None
    error: BaseException | None = None


@dataclass(eq=False)
class RealCall:
    """A real tool that is running."""

    name: str
    has_inner_calls: bool = False
    """Whether it called tools of the domain, which are recorded by themselves."""
    offered: set[str] = field(default_factory=set)
    """The tools that it has shown to a model."""


class WaitingCall:
    """A call whose framework waits at the tool's body, to be told what that returned."""

    def __init__(
        self,
        call: FrameworkCall,
        body: Callable[[], Any] | None,
        envelope: Envelope,
        loop: asyncio.AbstractEventLoop | None,
    ) -> None:
        """`body` is None if the domain's tool is another. `loop` is given if the body is async."""
        self.call = call
        self.arguments = read_arguments(call.arguments)
        self.is_waiting = True
        self._body = body
        self._envelope = envelope
        self._loop = loop
        self._context = contextvars.copy_context()
        self._results: list[_Result] = []
        self._is_cancelled = False
        self._task: asyncio.Task[Any] | None = None

    def can_run(self, arguments: Mapping[str, Any]) -> bool:
        """Whether the body is ready for these arguments. A change may have made others."""
        is_ready = self._body is not None and (self.is_waiting or self._is_cancelled)
        return is_ready and arguments == self.arguments.value

    def start(self, tool: RealTool, read: Callable[[ToolAnswer, RealCall], T]) -> Future[T]:
        """Run the body on its framework's loop or on a thread, in its framework's context."""
        body, real_call = self._body, RealCall(tool.name)
        assert body

        def returned(value: Any) -> T:
            value = without_iterators(value)
            self._results.append(_Result(self._envelope.read(tool, value), value))
            return read(self._results[-1].answer, real_call)

        def raised(error: BaseException) -> T:
            if isinstance(error, PlayError):
                raise error
            self._results.append(_Result(tool.raised(error), error=error))
            return read(self._results[-1].answer, real_call)

        def run() -> T:
            try:
                with _inside(real_call):
                    return returned(body())
            except (Exception, SystemExit) as error:
                return raised(error)

        async def run_async() -> T:
            self._task = asyncio.current_task()
            try:
                if not self._is_cancelled:
                    with _inside(real_call):
                        return returned(await body())
            except (Exception, SystemExit) as error:
                return raised(error)
            except asyncio.CancelledError:
                if not self._is_cancelled:
                    raise
            return raised(TimeoutError("the agent stopped waiting for the tool"))

        context = self._context.copy()
        if self._loop is None:
            return context.run(start_blocking, run)
        return context.run(asyncio.run_coroutine_threadsafe, run_async(), self._loop)

    def cancel(self) -> None:
        """Stop the body, as the framework's own timeout would have. The call is still recorded."""
        self._is_cancelled = True
        if self._task:
            self._task.cancel()

    def faked(self, tool: RealTool, value: Any) -> ToolAnswer:
        """The answer of a fake that returned `value`."""
        value = without_iterators(value)
        answer = tool.answer(self._envelope.unwrap(value))
        # The agent must not be able to edit a fixed answer or the fakes' state through it.
        with suppress(TypeError):
            value = copy.deepcopy(value)
        self._results.append(_Result(answer, self._envelope.wrap(value, None)))
        return answer

    def fake_raised(self, tool: RealTool, error: BaseException) -> ToolAnswer:
        """The answer of a fake that raised `error`."""
        answer = tool.raised(error)
        if self._envelope.passes_exceptions:
            self._results.append(_Result(answer, error=error))
        return answer

    def finish(self, record: Call | None) -> Any:
        """Return or raise what the body would have, to give the recorded answer."""
        if record is None:
            return self._envelope.notify(NOT_RUN.result["error"])
        for result in self._results:
            if _is_recorded(result.answer, record):
                if result.error:
                    raise result.error
                return result.returned
        if record.result["ok"]:
            like = self._results[0].returned if self._results else None
            value = _typed_like(self._envelope.unwrap(like), record.result["result"])
            return self._envelope.wrap(value, like)
        message = str(record.result["error"])
        # A true failure that did not come from this body has no exception that could be raised.
        is_true = getattr(record, "truth", None) == record.result
        if record.outcome == "unknown" or message == NOT_AVAILABLE or is_true:
            return self._envelope.notify(message)
        if record.outcome == "invalid":
            return self._envelope.refuse(message)
        return self._envelope.fail(record.outcome, message)


def _is_recorded(answer: ToolAnswer, record: Call) -> bool:
    if record.result["ok"]:
        return answer.outcome == "ok" and answer.value == record.result["result"]
    if answer.outcome == "ok":  # A domain's `is_error` may take a value for a failure.
        return answer.text == record.own_text
    return bool(answer.value == record.result["error"])


def _typed_like(original: Any, data: Any) -> Any:
    """Altered JSON data with the types that the tool's own value had, as far as it fits them."""
    if json_data(original) == data:
        return original
    if isinstance(original, str):
        return json.dumps(data, ensure_ascii=False) if isinstance(data, dict | list) else data
    if isinstance(original, dict) and isinstance(data, dict):
        keys = {str(key): key for key in original}
        typed = {keys.get(name, name): each for name, each in data.items()}
        return {key: _typed_like(original.get(key), each) for key, each in typed.items()}
    if isinstance(original, list | tuple) and isinstance(data, list) and original:
        last = len(original) - 1
        items = [_typed_like(original[min(at, last)], each) for at, each in enumerate(data)]
        return tuple(items) if isinstance(original, tuple) else items
    if not isinstance(original, int | float | list | dict | None):
        with suppress(ValueError, PydanticUserError):
            return TypeAdapter(type(original)).validate_python(data)
    return json_data(data)  # This is a copy, so that the agent cannot edit the record.


@dataclass(frozen=True, slots=True)
class InPlace(Arguments):
    """The arguments of a call that a framework has brought as far as the tool's body."""

    waiting: WaitingCall | None = field(default=None, repr=False, compare=False)


def waiting_call(arguments: Arguments) -> WaitingCall | None:
    return arguments.waiting if isinstance(arguments, InPlace) else None


class Listener(Protocol):
    """The adapter's side of a guard."""

    def arrive(self, call_id: str | None) -> None:
        """One of the model's calls has reached its tool."""

    def note_call(self, call: Call | None) -> None:
        """The call has been recorded."""

    def holding(self) -> AbstractContextManager[None]:
        """Keeps `TurnOver` from the framework."""


class UsageTotals:
    """Charges a turn for what a framework's counters have grown by. Runs may share a counter."""

    def __init__(self, turn: Turn) -> None:
        self._turn = turn
        self._seen: dict[int, tuple[object, tuple[int, ...]]] = {}

    def update(self, counter: object, *totals: int) -> None:
        """The totals are the tokens sent, received, read from the cache and written to it."""
        _, before = self._seen.get(id(counter), (counter, (0, 0, 0, 0)))
        self._seen[id(counter)] = (counter, totals)
        sent, received, cached, written = (a - b for a, b in zip(totals, before, strict=True))
        if sent or received:
            self._turn.add_usage(
                input_tokens=sent,
                output_tokens=received,
                cached_tokens=cached,
                cache_write_tokens=written,
            )


def reads_whole_results() -> bool:
    """Whether an MCP result's value holds all that it says. With `requests`, it is the text."""
    turn = context_turn()
    own = turn and own_tools_of(turn)
    return not (own and own.requests)


def note_approval(turn: Turn, name: str) -> None:
    control_of(turn).warn(f"{name} asked for approval, which was granted")


class ToolGuard:
    """Decides on the calls that reach a tool's body in one turn."""

    def __init__(self, turn: Turn) -> None:
        own = own_tools_of(turn)
        self.turn = turn
        self.source: ToolSource = own.source
        self.tools = self.source.by_name()
        self.may_run = own.run
        self.usage = UsageTotals(turn)
        self.listener: Listener | None = None
        self.framework: str | None = None
        """Our module for the framework whose adapter plays the turn, if one does."""
        self.is_sources_agent = False
        """Whether the tools were read from the running agent, so that all its bodies are theirs."""
        self.has_replaced_tools = False
        """Whether the agent was given the domain's tools in place of its own."""
        self.has_other_context = False
        """Whether the agent's bodies would get another context than the one the domain names."""
        self.renamings = Renamings(turn, self.tools)
        self._control = control_of(turn)

    @contextmanager
    def playing(self) -> Iterator[None]:
        """Surrounds an adapter's run of its agent."""
        _start_patching()
        _playing.add(self)
        try:
            with _scoped(_Scope(self)):
                yield
        finally:
            _playing.discard(self)

    def warn(self, message: str) -> None:
        self._control.warn(message)

    def note_left_out(self, name: str) -> None:
        self.warn(f"the agent is tested without {name}, which is no function tool")

    def stop(self, reason: str) -> TurnOver:
        """What to raise to end the turn unscored, past the agent's own error handling."""
        return self._control.fail(PlayError(reason))

    def is_domains_own(self, origin: object) -> bool:
        """Whether a body is the domain's tool. One that only shares its name must never run."""
        # An agent inside a tool may have tools of its own, under the same names.
        return (self.is_sources_agent and not is_inside_a_tool()) or self.source.holds(origin)

    def body_for(self, call: FrameworkCall, body: Callable[[], Any]) -> Callable[[], Any] | None:
        """The body, or None if the domain's tool is to run by itself in its place."""
        return body if self.is_domains_own(call.origin) and not self.has_other_context else None

    def admit(self, waiting: WaitingCall, outer: RealCall | None) -> InPlace:
        """The arguments with which the call goes to the turn."""
        call = waiting.call
        if call.name not in self.tools:
            advice = (
                "Add it, or the agent that has it, to the source of Domain.from_tools, and give it "
                "a fake or name it in `run`"
            )
            if outer:
                raise self.stop(
                    f"{outer.name} is in `run`, and would really run {call.name}, which the domain "
                    f"does not have. {advice}."
                )
            self.warn(f"{call.name} was not run, since the domain does not have it. {advice}")
        if outer:
            outer.has_inner_calls = True
        if self.listener:
            self.listener.arrive(call.id)
        given = waiting.arguments
        sent = (
            given.value
            if given.problem
            else self.renamings.as_sent(call.name, call.id, given.value)
        )
        return InPlace(sent, given.problem, waiting)


@dataclass(frozen=True)
class _Scope:
    """On whose behalf the running code works."""

    guard: ToolGuard | None
    """None for a real tool that runs outside any turn."""
    inside: RealCall | None = None
    expects_body: bool = False
    """Whether `inside` was started from outside its framework, and has yet to reach its body."""
    announced: FrameworkCall | None = None


_scope: contextvars.ContextVar[_Scope | None] = contextvars.ContextVar("setshift", default=None)
_playing: set[ToolGuard] = set()
_jobs: set[Future[Any]] = set()
"""The real tools, and the jobs that they or an agent gave to a pool, which have not ended."""
_threads_from_play: WeakSet[threading.Thread] = WeakSet()


def _start_patching() -> None:
    patches.patch(ThreadPoolExecutor, "submit", _submit)
    patches.patch(threading.Thread, "start", _start_thread)
    patches.patch_others_on_first_use()


def stop_patching() -> None:
    """Undo the patches, unless code that a turn has left running could then reach a body."""
    if not (_playing or _jobs or any(thread.is_alive() for thread in list(_threads_from_play))):
        patches.undo_all()


def keep_patches_for(job: Future[T]) -> Future[T]:
    _jobs.add(job)
    job.add_done_callback(_jobs.discard)
    return job


def _submit(original: Callable[..., Any], pool: Any, /, *args: Any, **keywords: Any) -> Any:
    """A job works for whoever submits it, and the pool's threads work for nobody."""
    if _scope.get() is None or type(pool).__name__ == "InterpreterPoolExecutor":
        return original(pool, *args, **keywords)
    context = contextvars.copy_context()
    with _scoped(None):
        return keep_patches_for(original(pool, context.run, *args, **keywords))


def _start_thread(original: Callable[..., Any], thread: threading.Thread) -> None:
    """A thread may go on to work for other conversations, so it does not inherit the turn."""
    is_from_play = _scope.get() is not None or threading.current_thread() in _threads_from_play
    if is_from_play and not thread.name.startswith("setshift-"):
        _threads_from_play.add(thread)
    original(thread)


@contextmanager
def _scoped(scope: _Scope | None) -> Iterator[None]:
    token = _scope.set(scope)
    try:
        yield
    finally:
        _scope.reset(token)


def _inside(real_call: RealCall | None) -> AbstractContextManager[None]:
    return _scoped(_Scope(current_guard(), real_call))


def current_guard() -> ToolGuard | None:
    scope = _scope.get()
    return None if scope is None else scope.guard


def is_inside_a_tool() -> bool:
    scope = _scope.get()
    return scope is not None and scope.inside is not None


def note_offered(names: Iterable[str]) -> None:
    """A model is being shown tools. Hand-written code may then call them without a call's id."""
    if (scope := _scope.get()) and scope.inside:
        scope.inside.offered.update(names)


def is_helper(name: str, *, is_models: bool) -> bool:
    """Whether a call is only a step in the code of the real tool that is running."""
    scope = _scope.get()
    if scope is None or scope.inside is None or is_models or name in scope.inside.offered:
        return False
    return name == scope.inside.name or scope.guard is None or name not in scope.guard.tools


def relaying(function: T) -> T:
    """Mark the body of an adapter's own tool, which only passes its call on to the turn."""
    setattr(function, _RELAYS, True)
    return function


def is_relaying(function: object) -> bool:
    return hasattr(function, _RELAYS)


def is_forbidden(name: str, origin: object) -> bool:
    """Whether a body is that of a tool of the running turn's domain which is not in `run`."""
    turn = context_turn()
    own = turn and own_tools_of(turn)
    return bool(own and name not in own.run and own.source.holds(origin))


def refuse_outside_an_adapter(name: str, origin: object) -> None:
    """Stop a function agent that runs a framework's agent by itself, on the domain's tools."""
    turn = context_turn()
    if turn is None or not is_forbidden(name, origin):
        return
    advice = "Play that agent through from_pydantic_ai, from_openai_agents or from_langchain"
    if own_tools_of(turn).scenarios:
        reason = (
            f"{name} was not run. It is not in `run`, and its framework was about to run it "
            f"without an adapter. {advice}."
        )
        raise control_of(turn).fail(PlayError(reason))
    # With `requests=`, it has always been allowed to patch such a tool's backend instead.
    control_of(turn).warn(
        f"the body of {name} really ran, since its agent has no adapter. {advice}"
    )


def is_guarded() -> bool:
    """Whether the running code's calls must go through `step_in`."""
    return _scope.get() is not None or _has_lost_its_turn()


def _has_lost_its_turn() -> bool:
    is_suspect = bool(_playing) or threading.current_thread() in _threads_from_play
    return is_suspect and context_turn() is None


@contextmanager
def running_alone(name: str) -> Iterator[RealCall]:
    """Surrounds the start of a real tool that no framework is waiting for."""
    _start_patching()
    turn, guard = context_turn(), current_guard()
    if guard is None and turn is not None and own_tools_of(turn):
        guard = ToolGuard(turn)
    real_call = RealCall(name)
    with _scoped(_Scope(guard, real_call)):
        yield real_call


def expecting_body(name: str) -> AbstractContextManager[None]:
    """Surrounds our own call of a framework's tool, whose body has been decided on already."""
    scope = _scope.get() or _Scope(None)
    return _scoped(_Scope(scope.guard, scope.inside or RealCall(name), expects_body=True))


def is_expected() -> bool:
    """Whether the next body is that of our own call, and not one that runs inside it."""
    scope = _scope.get()
    return scope is not None and scope.expects_body


def announcing(call: FrameworkCall) -> AbstractContextManager[None]:
    """Hand a call down to the patch at the body, which sees too little of it."""
    scope = _scope.get()
    return _scoped(scope and replace(scope, announced=call))


def announced() -> FrameworkCall | None:
    scope = _scope.get()
    return None if scope is None else scope.announced


def step_in(call: FrameworkCall, body: Callable[[], Any], envelope: Envelope) -> Any:
    """Stands for a sync body. It returns or raises what the framework is to get from that."""
    scope = _scope.get()
    if scope is None or not (guard := _guard_for(call, scope)):
        with _passing(call, scope):
            return body()
    waiting = WaitingCall(call, guard.body_for(call, body), envelope, None)
    control, record = control_of(guard.turn), None
    with _recording(guard, scope, waiting) as arguments:
        # An async node may call a sync tool. Its body then has no need of the blocked loop.
        if on_shared_loop():
            record = start_blocking(lambda: control.call(call.name, arguments)).result()
        else:
            record = control.call(call.name, arguments)
    return _finish(guard, waiting, record)


async def step_in_async(
    call: FrameworkCall, body: Callable[[], Awaitable[Any]], envelope: Envelope
) -> Any:
    """Like `step_in`, for an async body."""
    scope = _scope.get()
    if scope is None or not (guard := _guard_for(call, scope)):
        with _passing(call, scope):
            return await body()
    loop, record = asyncio.get_running_loop(), None
    waiting = WaitingCall(call, guard.body_for(call, body), envelope, loop)
    with _recording(guard, scope, waiting) as arguments:
        record = await control_of(guard.turn).acall(call.name, arguments)
    return _finish(guard, waiting, record)


def _guard_for(call: FrameworkCall, scope: _Scope) -> ToolGuard | None:
    """None if the body may run, as a part of a real tool or of the code around replaced tools."""
    if scope.inside is None:
        guard = scope.guard
        if guard is None or not guard.has_replaced_tools:
            return guard
        is_other_code = call.id is None and call.name not in guard.tools
        return None if is_other_code else guard
    is_its_body = scope.expects_body and call.name == scope.inside.name
    if is_its_body or is_helper(call.name, is_models=call.id is not None):
        return None
    if scope.guard is None:
        raise PlayError(f"{scope.inside.name} would really run {call.name}, outside any turn.")
    return scope.guard


def _passing(call: FrameworkCall, scope: _Scope | None) -> AbstractContextManager[None]:
    if scope is None and _has_lost_its_turn():
        _refuse_lost_call(call)
    return _scoped(None) if scope is None else _inside(scope.inside)


def _refuse_lost_call(call: FrameworkCall) -> NoReturn:
    """It may have been any conversation's, so all that are running end."""
    reason = (
        f"{call.name} was not run, since it was called on a thread that has no turn. Hand each job "
        "the turn's context: `pool.submit(contextvars.copy_context().run, job, ...)`."
    )
    for control in running_turns():
        control.fail(PlayError(reason))
    raise PlayError(reason)


@contextmanager
def _recording(guard: ToolGuard, scope: _Scope, waiting: WaitingCall) -> Iterator[InPlace]:
    # An agent inside a tool has no history to keep valid, so `TurnOver` may unwind it.
    holding = guard.listener.holding() if guard.listener and not scope.inside else nullcontext()
    arguments = guard.admit(waiting, scope.inside)
    try:
        with holding:
            yield arguments
    except asyncio.CancelledError:
        waiting.cancel()
        raise
    finally:
        waiting.is_waiting = False


def _finish(guard: ToolGuard, waiting: WaitingCall, record: Call | None) -> Any:
    if guard.listener:
        guard.listener.note_call(record)
    return waiting.finish(record)
