"""What every adapter does between a framework and the turn."""

import threading
from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from types import ModuleType
from typing import Any, NamedTuple

from pydantic_core import to_json

from pytest_setshift.agents.model.wire import Stop, joined, stop_of
from pytest_setshift.core.arguments import Arguments, read_arguments
from pytest_setshift.core.errors import PlayError, SetshiftError, TurnOver
from pytest_setshift.core.records import Call, Outcome
from pytest_setshift.core.text import one_line
from pytest_setshift.core.turn import NOT_RUN as TOO_LATE
from pytest_setshift.core.turn import Turn, control_of
from pytest_setshift.domain.real.context import Context, own_tools_of, sandbox_value
from pytest_setshift.domain.real.in_place import ToolGuard, UsageTotals

NOT_RUN = TOO_LATE.text
UNANSWERED = "The run ended before this call was answered."
"""Stands in the history for an answer that never came, since providers insist on one."""

# The frameworks' own step limits are lifted, since a turn ends at its call limit. This bounds a
# loop that never gets as far as a simulated tool.
_MOST_REQUESTS_WITHOUT_A_CALL = 50

_STRUCK = "struck"
"""It is in `turn.state` once a change has failed or altered a call."""

_EXCEPTIONS: dict[Outcome, type[OSError]] = {"timeout": TimeoutError, "failed": ConnectionError}
_WITHHELD = {
    Stop.REFUSED: "declined to answer",
    Stop.OVERFLOWED: "could not fit the conversation in its context window",
    Stop.FAILED: "broke off its answer",
}


class Attempt(NamedTuple):
    """A tool call as the model made it."""

    id: str | None
    name: str
    arguments: Any


class Relay:
    """One turn of a framework's loop.

    It holds `TurnOver` back until `finish`, so that the framework can answer every call and its
    history stays valid.
    """

    def __init__(self, turn: Turn) -> None:
        self.turn = turn
        self._control = control_of(turn)
        self.names = frozenset(tool.name for tool in self._control.environment.tools)
        self.raises_true_failures = True
        """Whether `call` raises a failure that the tool itself gave, and that no change made."""
        self._over: TurnOver | None = None
        self._waiting: list[tuple[Attempt, Container[str] | None]] = []
        """The model's calls that have not arrived, each with the tools that it was offered."""
        self._failures: dict[OSError, str] = {}
        """The exceptions that calls have raised, each with what the model would be told."""
        self._own = own_tools_of(turn)
        self._guard: ToolGuard | None = None
        self._keeps_tools = False
        self._is_asking = False
        """Whether a request to the model is still without a response."""
        self._usage = UsageTotals(turn)
        self._totals: tuple[int, ...] = (0, 0, 0, 0)
        self._responses = 0
        self._reports = 0
        self._started = self._last_call = self._control.last_active
        self._idle_requests = 0
        self._lock = threading.RLock()

    @property
    def is_in_place(self) -> bool:
        """Whether the agent runs as it ships, with its own tools standing for the domain's."""
        return self._own is not None and self._keeps_tools

    def keeps_own_tools(self, framework: ModuleType, agent: Any, *, keep_tools: bool) -> bool:
        """Decide whether the agent keeps its tools in this turn.

        It does if it was told to, or if it holds something that the domain was made from.
        """
        self._keeps_tools = keep_tools
        if self._own is None:
            return keep_tools
        source = self._own.source
        self._keeps_tools = keep_tools or any(map(source.holds, framework.holdings(agent)))
        # Even an agent whose tools are replaced may hand off to one that has kept its own.
        guard = self._guard_tools(framework)
        guard.has_replaced_tools = not self._keeps_tools
        if self._keeps_tools:
            guard.is_sources_agent = source.holds(agent)
            guard.renamings.find()
        elif framework.has_tools(agent):
            self._control.warn(
                "the agent's own tools were replaced by the domain's, which are other objects. To "
                "test the agent as it ships, give that same agent to Domain.from_tools"
            )
        return self._keeps_tools

    def _guard_tools(self, framework: ModuleType) -> ToolGuard:
        """Have every body that the agent's run reaches go through the domain first."""
        framework.install()
        if self._guard is None:
            self._guard = ToolGuard(self.turn)
            self._guard.listener, self._guard.usage = self, self._usage
            self._guard.framework = framework.__name__
        return self._guard

    def note_real_tool(self, name: str) -> None:
        """Stop at once if a graph runs its own tool in place of the turn's tool of that name.

        Until it has run, such a tool looks like a wrapper that passes the call on to the turn.
        """
        is_replaced = name in self.names and not (self._guard or self._keeps_tools)
        has_called = "history" in self.turn.state or self._control.last_active != self._started
        if is_replaced and not has_called:
            reason = (
                f"the graph really ran its own {name}, and not the one that it was built with. "
                "Build its ToolNode from the tools that your function is given."
            )
            raise self._control.fail(PlayError(reason))

    @contextmanager
    def running(self, given: Context) -> Iterator[Any]:
        """Surrounds the agent's run, and gives its `context` or `deps`."""
        context = self._context_for_run(given)
        value = given.value if given.value is not None else self._default_context()
        with context.in_use(value), self._guard.playing() if self._guard else nullcontext():
            yield value

    def _default_context(self) -> Any:
        return self._own.source.context.current if self.is_in_place else sandbox_value()

    def _context_for_run(self, given: Context) -> Context:
        """The adapter's own, or else the domain's. Each watches for changes to its value."""
        if self._own is None:
            return given
        domains: Context = self._own.source.context
        if given.value is None:
            return domains
        sandbox = sandbox_value()
        if sandbox is not None and sandbox is not given.value:
            if self.is_in_place:
                raise PlayError(
                    f"the adapter was given `{given.name}`, so the agent's tools would get that "
                    f"and not the sandbox. Leave it out, and have the sandbox give it."
                )
            self._control.warn(f"the agent got the adapter's `{given.name}`, and not the sandbox")
        elif self._guard and domains.value is not None and domains.value != given.value:
            self._guard.has_other_context = True
        return given

    @contextmanager
    def catching_crashes(self) -> Iterator[None]:
        """Score an exception that ends the run, once a change has struck in this conversation.

        Any other stays an error of the test, and so does one from a request to the model.
        """
        try:
            yield
        except Exception as error:
            if (
                _STRUCK not in self.turn.state
                or self._is_asking
                or isinstance(error, SetshiftError)
            ):
                raise
            self._control.crash = one_line(f"the agent raised {type(error).__name__}: {error}", 500)

    def instructions(self) -> str:
        """What is added to the agent's own. Skills would name tools that it does not have."""
        system = self.turn.system
        is_only_policy = self._keeps_tools and not self.is_in_place
        return self._control.environment.policy if is_only_policy else system

    def may_request(self) -> bool:
        """Whether the model may be asked again. Call it once before each request."""
        self._record_hidden()
        if self._over or self.turn.done:
            return False
        if self._last_call != self._control.last_active:
            self._last_call, self._idle_requests = self._control.last_active, 0
        self._idle_requests += 1
        with self.holding():
            self._control.ensure_live()
            if self._idle_requests > _MOST_REQUESTS_WITHOUT_A_CALL:
                self._control.cut_off = True
                raise TurnOver("the agent kept asking its model without calling a tool")
        self._is_asking = self._over is None
        return self._is_asking

    def add_usage(
        self, sent: int, received: int, cached: int, written: int, cost: float | None = None
    ) -> None:
        """Report one request's tokens: in, out, read from the cache and written to it."""
        # Frameworks give zeros for usage that the server left out. `finish` notices the gap.
        if not (sent or received):
            return
        self._reports += 1
        with self.holding():
            self.turn.add_usage(
                input_tokens=sent,
                output_tokens=received,
                cached_tokens=cached,
                cache_write_tokens=written,
                cost=cost,
            )

    def update_usage(self, counter: object, *totals: int) -> None:
        """Report what a run's totals have grown by. They include its sub-agents' requests."""
        self._reports += totals != self._totals
        self._totals = totals
        with self.holding():
            self._usage.update(counter, *totals)

    def note_finish(self, *reasons: object, refusal: object = None) -> None:
        """Note how a response ended, in the framework's words and the provider's own.

        If the provider withheld it, the turn is an error, unless the agent asks again and is
        answered.
        """
        if earlier := self._control.unanswered:
            self._control.warn(f"{earlier}, and the agent asked again")
        reason = joined(*reasons)
        deed = _WITHHELD.get(Stop.REFUSED if refusal else stop_of(reason))
        said = one_line(str(refusal or reason))
        self._control.unanswered = deed and f"the agent's provider {deed} ({said})"

    def expect(self, attempts: Iterable[Attempt], offered: Container[str] | None) -> None:
        """Note a response's calls, so that the bad ones are recorded even if they never arrive.

        `offered` has the tools that the model was shown, or is None if that is not known.
        """
        with self._lock:
            self._responses += 1
            self._is_asking = False
            self._waiting += [(attempt, offered) for attempt in attempts]

    def call(self, attempt: Attempt, *, raises: bool = False) -> str:
        """Run a call that the framework let through, and return what the model is told.

        With `raises`, a failure of the user's own tool is an exception, as it is in production, so
        that the agent's own retries and handlers meet it. Give what they let pass to `unhandled`.
        """
        self.arrive(attempt.id)
        return self._text_of(self._run(attempt), raises=raises)

    async def acall(self, attempt: Attempt, *, raises: bool = False) -> str:
        """Like `call`, for a framework that runs on an event loop."""
        self.arrive(attempt.id)
        call = None
        with self.holding():
            call = await self._control.acall(attempt.name, attempt.arguments)
        return self._text_of(call, raises=raises)

    def unhandled(self, error: OSError) -> str:
        """What the model is told of a failure that `call` raised. Any other error is raised again.

        The run goes on, since the tool is not the agent's own, which may well catch such an error.
        """
        if error not in self._failures:
            raise error
        self._control.warn(
            "the agent does not handle a tool's exception, so one that a tool lets out would end "
            "its run. Here the model was told of the failure instead"
        )
        return self._failures[error]

    def finish(self, history: Any) -> None:
        """Save the history, and let `TurnOver` go if the turn was cut off."""
        self._record_hidden()
        if self._reports < self._responses:
            self._control.usage_is_partial = True
        self.turn.state["history"] = history
        if self._over:
            raise self._over

    @contextmanager
    def holding(self) -> Iterator[None]:
        try:
            yield
        except TurnOver as over:
            self._over = over

    def arrive(self, call_id: str | None) -> None:
        """Stop waiting for a call, and for those that the model made before it."""
        with self._lock:
            ids = [waiting.id for waiting, _ in self._waiting]
            if call_id in ids:
                self._record_hidden(ids.index(call_id))
                del self._waiting[0]

    def note_call(self, call: Call | None) -> None:
        if call is None or call.own_text is None or not getattr(call, "reached", False):
            return
        # Bad arguments are the model's own mistake, unless a change has renamed a parameter.
        is_mistake = call.outcome == "invalid" and not (self._guard and self._guard.renamings)
        if _is_made_up(call) and not is_mistake:
            self.turn.state[_STRUCK] = True

    def _record_hidden(self, count: int | None = None) -> None:
        """Record the bad calls among those that never arrived.

        A good one was held back by the agent's own guardrails.
        """
        with self._lock:
            passed = self._waiting[:count]
            del self._waiting[:count]
            for attempt, offered in passed:
                if refused := self._refusal(attempt, offered):
                    self.note_call(self._run(attempt._replace(arguments=refused)))

    def _refusal(self, attempt: Attempt, offered: Container[str] | None) -> Arguments | None:
        """The arguments with which a bad call is recorded. No tool runs with them."""
        arguments = read_arguments(attempt.arguments)
        if attempt.name not in self.names:
            return None if attempt.name in (offered or ()) else arguments
        if arguments.problem or not (self._guard and self.is_in_place):
            return arguments if arguments.problem else None
        if offered is not None and attempt.name not in offered:
            return Arguments(arguments.value, "the agent that was asked does not have this tool")
        problem = self._guard.tools[attempt.name].problem(arguments.value)
        sent = self._guard.renamings.to_model(attempt.id, arguments.value)
        return Arguments(sent, problem) if problem else None

    def _run(self, attempt: Attempt) -> Call | None:
        with self.holding():
            return self._control.call(attempt.name, attempt.arguments)
        return None

    def _text_of(self, call: Call | None, *, raises: bool) -> str:
        if call is None:
            return NOT_RUN
        self.note_call(call)
        is_failure = call._is_own_error and call.outcome in _EXCEPTIONS
        if raises and is_failure and (self.raises_true_failures or _is_made_up(call)):
            error = _EXCEPTIONS[call.outcome](call.result["error"])
            self._failures[error] = call.text
            raise error
        return call.text


def _is_made_up(call: Call) -> bool:
    """Whether the answer is not the one that the tool gave."""
    return bool(getattr(call, "truth", call.result) != call.result)


def reply_text(output: object) -> str | None:
    """An agent's output as text; structured output becomes JSON."""
    if output is None or isinstance(output, str):
        return output
    return to_json(output, serialize_unknown=True).decode()
