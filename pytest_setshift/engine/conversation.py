"""Plays one job: an agent and an environment, turn by turn."""

import copy
import json
import re
import time
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

from pytest_setshift.agents.model.adviser import Adviser
from pytest_setshift.core.agent import Agent, class_of
from pytest_setshift.core.environment import Review, Reviewing, Setting
from pytest_setshift.core.errors import AgentError, PlayError, SetshiftError
from pytest_setshift.core.memory import Memory, dump_json
from pytest_setshift.core.records import Call, Ending, TurnRecord, Usage
from pytest_setshift.core.secrets import declare_public, protect_environment
from pytest_setshift.core.seeds import derive_seed
from pytest_setshift.core.text import encodable, head, tail
from pytest_setshift.core.turn import Turn, TurnControl, running
from pytest_setshift.engine.agent_thread import AgentThread, Returned, attempt
from pytest_setshift.engine.budget import Account, AdviserMeter
from pytest_setshift.engine.checkpoints import Checkpoint
from pytest_setshift.engine.store import Job

_PACKAGE = str(Path(__file__).parents[1])
_GRACE = 5.0  # seconds that close() gets after something has gone wrong
_LONGEST_ERROR = 8_000


@dataclass(frozen=True, kw_only=True, repr=False)
class ConversationConfig:
    """All that the conversations of one study have in common."""

    setting: Setting
    agent: Agent
    model: str | None
    options: Mapping[str, Any]
    seed: int
    timeout: float
    score_errors: bool
    account: Account
    adviser: Adviser | None = None


class _TimedOut(AgentError):
    """The agent was silent for too long, and may still be running."""


class Conversation:
    """One job being played. Only `abort` and `release` may be called from another thread."""

    def __init__(self, config: ConversationConfig, job: Job) -> None:
        self.job = job
        self.turns: list[list[TurnRecord[Call]]] = []
        self.read: set[str] = set()
        self.warnings: list[str] = []
        self.number = 0
        """That of the turn being played."""
        self._config = config
        self._memory = Memory({})
        self._instance: Any = None
        self._thread: AgentThread | None = None
        self._control: TurnControl | None = None
        self._returns: SimpleQueue[Returned] = SimpleQueue()
        self._aborted = False

    def play(self, checkpoint: Checkpoint | None) -> Checkpoint:
        """Play the job from its parent's checkpoint, and return its own."""
        try:
            self._begin(checkpoint)
            for step in self.job.steps:
                self._environment.enter(step)
                self.turns.append([])
                while (prompt := self._environment.begin_turn()) is not None:
                    self.turns[-1].append(self._play_turn(prompt))
                    if self.number == 1 and self.job.forks:
                        self._saved_memory()  # so that what is not JSON costs one turn, not many
            return self._finish()
        finally:
            with suppress(SetshiftError):
                self._close(_GRACE)
            self.release()

    def abort(self) -> None:
        """Stop from another thread, without waiting for the agent."""
        self._aborted = True
        if self._control:
            self._control.revoke()
        self._returns.put((None, PlayError("interrupted")))

    def release(self) -> None:
        self._memory.discard()
        self._drop_thread()

    def _begin(self, checkpoint: Checkpoint | None) -> None:
        config = self._config
        self._environment = config.setting.environment(config.seed, self.job.replicate)
        saved = json.loads(checkpoint.data) if checkpoint else {}
        if checkpoint:
            self.number = saved["turns"]
            self._environment.restore(saved["environment"])
            self._memory = Memory(saved["state"], checkpoint.files)
        if class_of(config.agent.target):
            self._instance = self._run(config.agent.target)
            if saved:
                self._run(partial(self._instance.restore, saved["snapshot"]))

    def _finish(self) -> Checkpoint:
        declare_public(tool.name for tool in self._environment.tools)
        memory = self._saved_memory() if self.job.forks else None
        try:
            self._close(self._config.timeout)  # before the folder is saved: it may flush files
        except AgentError as error:
            self.warnings.append("in close(), " + str(error).partition("\n")[0])
        if memory is None:
            return Checkpoint("null")
        environment = json.dumps(self._environment.snapshot())
        data = f'{{"turns": {self.number}, "environment": {environment}, {memory}}}'
        return Checkpoint(data, self._memory.files())

    def _saved_memory(self) -> str:
        """The agent's part of a checkpoint, as JSON members, which spares encoding it twice."""
        snapshot = None if self._instance is None else self._run(self._instance.snapshot)
        state = dump_json(self._memory.state, "turn.state")
        return f'"state": {state}, "snapshot": {dump_json(snapshot, "snapshot()")}'

    def _close(self, timeout: float) -> None:
        instance, self._instance = self._instance, None
        if hasattr(instance, "close"):
            self._run(instance.close, timeout=timeout)

    def _play_turn(self, prompt: str) -> TurnRecord[Call]:
        config = self._config
        self.number += 1
        control = self._control = TurnControl(
            prompt=prompt,
            environment=self._environment,
            memory=self._memory,
            model=config.model,
            options=copy.deepcopy(config.options),
            seed=derive_seed("turn", config.seed, self.job.replicate, self.number),
            meter=config.account,
            timeout=config.timeout,
        )
        if self._aborted:
            raise PlayError("interrupted")
        config.account.begin_turn()
        reply, error = self._ask(control)
        self.read |= control.read
        self._keep_warnings(control)
        ending = Ending(
            number=self.number,
            prompt=prompt,
            reply=encodable(reply or ""),
            cut_off=control.cut_off,
            error=error,
            usage=control.usage,
        )
        record = self._environment.end_turn(ending)
        if control.usage_is_partial:
            config.account.note_partial_usage()
        config.account.end_turn(
            control.usage, failed=error is not None, built_in=config.agent.built_in
        )
        if not isinstance(self._environment, Reviewing):
            return record
        review = Review(
            scripted=config.agent.scripted,
            listed_tools=control.listed_tools,
            ask=self._ask_adviser,
            timeout=config.timeout,
        )
        return self._environment.review(record, review)

    def _ask_adviser(self, system: str, message: str) -> tuple[str, Usage]:
        adviser = self._config.adviser
        assert adviser, "an environment may ask only if its design has `advice`"
        control = self._control = TurnControl(
            prompt=message,
            environment=self._environment,
            memory=Memory({}),
            model=adviser.model,
            options={},
            seed=0,
            meter=AdviserMeter(self._config.account, adviser.model, adviser.base_url),
        )
        if self._aborted:
            raise PlayError("interrupted")
        answer = adviser.ask(system, control)
        self._keep_warnings(control)
        if control.usage_is_partial:
            self._config.account.note_partial_usage()
        return answer, control.usage

    def _keep_warnings(self, control: TurnControl) -> None:
        self.warnings[:] = dict.fromkeys(self.warnings + control.warnings)

    def _ask(self, control: TurnControl) -> tuple[str | None, str | None]:
        """The agent's reply, or the error that is to be scored in its place."""
        config, turn = self._config, Turn(control)
        agent = config.agent.target if self._instance is None else self._instance
        with running(turn):
            reply, error = attempt(self._run, partial(agent, turn), control)
        control.revoke()
        if control.failure or self._aborted:
            raise control.failure or PlayError("interrupted")
        if control.unanswered:
            raise PlayError(f"{control.unanswered}. What a provider does is never scored.")
        timed_out = isinstance(error, _TimedOut)
        if isinstance(error, AgentError) and control.cut_off and not timed_out:
            return None, None  # `TurnOver`, in whatever the agent wrapped it
        if isinstance(error, AgentError) and config.score_errors and not config.agent.built_in:
            if timed_out:
                self._memory.detach()
            return None, encodable(str(error))
        if error:
            raise error
        if not isinstance(reply, str | None):
            kind = type(reply).__name__
            raise PlayError(f"the agent returned a {kind}. Return the reply's text, or None.")
        return reply, None

    def _run(
        self, function: Callable[[], Any], control: TurnControl | None = None, timeout: float = 0
    ) -> Any:
        """Call the agent's code. What it raises comes out as one of our errors."""
        agent = self._config.agent
        if agent.scripted or agent.built_in:  # ours cannot hang, so they need no second thread
            value, error = attempt(function)
        else:
            value, error = self._watch(function, control, timeout or self._config.timeout)
        if error is None:
            return value
        raise error if isinstance(error, SetshiftError | KeyboardInterrupt) else _crash(error)

    def _watch(
        self, function: Callable[[], Any], control: TurnControl | None, timeout: float
    ) -> Returned:
        self._thread = self._thread or AgentThread()
        returns = self._returns = SimpleQueue()
        started = time.monotonic()
        self._thread.submit(function, returns)

        def seconds_left() -> float:
            last_active = control.last_active if control else started
            return last_active + timeout - time.monotonic()

        while (left := seconds_left()) > 0:
            with suppress(Empty):
                returned = returns.get(timeout=left)
                if self._aborted:
                    self._drop_thread()
                return returned
        waiting = self._thread is not None and self._thread.waiting_for_the_loop
        self._drop_thread()
        if waiting:
            return None, PlayError(
                "the agent never started: another async agent is blocking the event loop, as "
                "time.sleep or a synchronous client does. Use their async forms, or a sync agent."
            )
        return None, _TimedOut(
            f"the agent timed out: {timeout:g} s without a call or a reply (--setshift-timeout)."
        )

    def _drop_thread(self) -> None:
        thread, self._thread = self._thread, None
        if thread:
            thread.close()


def _crash(error: BaseException) -> AgentError:
    """The agent's own traceback as text: without our frames, and without locals and their keys."""
    report = traceback.TracebackException.from_exception(error)
    own_frames = [frame for frame in report.stack if not frame.filename.startswith(_PACKAGE)]
    if own_frames:
        report.stack[:] = own_frames
    protect_environment()  # The agent may have loaded keys.
    summary = head(encodable(f"{type(error).__name__}: {error}"), 500)
    details = tail(encodable("".join(report.format())), _LONGEST_ERROR)
    if isinstance(error, AttributeError | TypeError) and re.search(r"\bTurn\b", summary):
        summary += " (an agent is given a Turn, and the user's message is its `prompt`)"
    return AgentError(f"the agent raised {summary}\n{details.rstrip()}")
