"""What every adapter does between a framework and the turn."""

import threading
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from pydantic_core import to_json

from pytest_setshift.agents.model.stops import Stop, stop_of
from pytest_setshift.agents.model.wire import joined
from pytest_setshift.core.arguments import read_arguments
from pytest_setshift.core.errors import PlayError, TurnOver
from pytest_setshift.core.records import Call, Outcome
from pytest_setshift.core.text import one_line
from pytest_setshift.core.turn import NOT_RUN as TOO_LATE
from pytest_setshift.core.turn import Turn, control_of
from pytest_setshift.domain.environment import DomainEnvironment
from pytest_setshift.domain.real import RealTool

NOT_RUN = TOO_LATE.text

# The frameworks' own step limits are lifted, since a turn ends at its call limit. This bounds a
# loop that never gets as far as a simulated tool.
_MOST_REQUESTS_WITHOUT_A_CALL = 50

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
        self._over: TurnOver | None = None
        self._waiting: list[tuple[Attempt, bool]] = []
        self._failures: dict[OSError, str] = {}
        """The exceptions that calls have raised, each with what the model would be told."""
        self._reported = (0, 0, 0, 0)
        self._responses = 0
        self._reports = 0
        self._last_call = self._control.last_active
        self._idle_requests = 0
        self._lock = threading.RLock()

    def instructions(self, keep_tools: bool) -> str:
        """What is added to the agent's own. The skills would name tools that it does not have."""
        if keep_tools:
            self._check_own_tools_may_run()
        system = self.turn.system
        return self._control.environment.policy if keep_tools else system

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
        return self._over is None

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

    def update_usage(self, sent: int, received: int, cached: int, written: int) -> None:
        """Report what a run's totals have grown by. They include its sub-agents' requests."""
        before, self._reported = self._reported, (sent, received, cached, written)
        self.add_usage(*(now - then for now, then in zip(self._reported, before, strict=True)))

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

    def expect(self, attempts: Iterable[Attempt], offered: Container[str]) -> None:
        """Note a response's calls, so that the bad ones are recorded even if they never arrive."""
        with self._lock:
            self._responses += 1
            self._waiting += [(attempt, self._is_bad(attempt, offered)) for attempt in attempts]

    def call(self, attempt: Attempt, *, raises: bool = False) -> str:
        """Run a call that the framework let through, and return what the model is told.

        With `raises`, a failure of the user's own tool is an exception, as it is in production, so
        that the agent's own retries and handlers meet it. Give what they let pass to `unhandled`.
        """
        self._arrive(attempt)
        return self._text_of(self._run(attempt), raises=raises)

    async def acall(self, attempt: Attempt, *, raises: bool = False) -> str:
        """Like `call`, for a framework that runs on an event loop."""
        self._arrive(attempt)
        call = None
        with self.holding():
            call = await self._control.acall(attempt.name, attempt.arguments)
        return self._text_of(call, raises=raises)

    def unhandled(self, error: OSError) -> str:
        """What the model is told of a failure that `call` raised. Any other error is raised again.

        The run goes on, since the real tool may well catch such an error itself.
        """
        if error not in self._failures:
            raise error
        self._control.warn(
            "the agent does not handle a tool's exception, so one that a tool lets out would end "
            "its run. Here the model was told of the failure instead"
        )
        return self._failures[error]

    def own_tools(self) -> Sequence[RealTool]:
        """The user's tools as they were read, if the turn's tools stand for any."""
        environment = self._control.environment
        if isinstance(environment, DomainEnvironment) and environment.domain._own:
            return environment.domain._own.source.tools()
        return []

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

    def _check_own_tools_may_run(self) -> None:
        if self.own_tools():
            raise PlayError(
                "keep_tools=True would really run all of the agent's tools, whatever "
                "Domain.from_tools was told. Leave it out, so that the agent gets the turn's."
            )

    def _arrive(self, attempt: Attempt) -> None:
        """Stop waiting for a call, and for those that the model made before it."""
        with self._lock:
            ids = [waiting.id for waiting, _ in self._waiting]
            if attempt.id in ids:
                self._record_hidden(ids.index(attempt.id))
                del self._waiting[0]

    def _is_bad(self, attempt: Attempt, offered: Container[str]) -> bool:
        # A good call that never arrives was held back by the agent's own guardrails.
        if attempt.name in self.names:
            return read_arguments(attempt.arguments).problem is not None
        return attempt.name not in offered

    def _record_hidden(self, count: int | None = None) -> None:
        with self._lock:
            passed = self._waiting[:count]
            del self._waiting[:count]
            for attempt, is_bad in passed:
                if is_bad:
                    self._run(attempt)

    def _run(self, attempt: Attempt) -> Call | None:
        with self.holding():
            return self._control.call(attempt.name, attempt.arguments)
        return None

    def _text_of(self, call: Call | None, *, raises: bool) -> str:
        if call is None:
            return NOT_RUN
        if raises and call._is_own_error and call.outcome in _EXCEPTIONS:
            error = _EXCEPTIONS[call.outcome](call.result["error"])
            self._failures[error] = call.text
            raise error
        return call.text


def reply_text(output: object) -> str | None:
    """An agent's output as text; structured output becomes JSON."""
    if output is None or isinstance(output, str):
        return output
    return to_json(output, serialize_unknown=True).decode()
