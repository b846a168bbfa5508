"""Plays one job: an agent and an environment, turn by turn.

A job starts from its parent's checkpoint, and ends by making its own. With a `Rewinding`
environment, the control's checkpoint holds the conversation as it was before each turn that a
branch may fork from, and the branch picks one of those.
"""

import copy
import json
import re
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any, TypeVar

from pytest_setshift.core.agent import Agent, class_of
from pytest_setshift.core.environment import Reviewing, Rewinding, Services, Setting
from pytest_setshift.core.errors import AgentError, JudgeFailed, PlayError, SetshiftError
from pytest_setshift.core.memory import Memory, dump_json
from pytest_setshift.core.records import Call, Ending, TurnRecord, Usage
from pytest_setshift.core.sandbox import Sandbox
from pytest_setshift.core.secrets import declare_public, protect_environment
from pytest_setshift.core.seeds import derive_seed
from pytest_setshift.core.text import encodable, head, tail
from pytest_setshift.core.threads import AgentThread, Returned, attempt
from pytest_setshift.core.turn import Turn, TurnControl, running
from pytest_setshift.engine.budget import Account, JudgeMeter
from pytest_setshift.engine.checkpoints import Checkpoint, fork_from, with_forks
from pytest_setshift.engine.store import Job

if TYPE_CHECKING:
    from pytest_setshift.agents.model.judge import JudgeModel

T = TypeVar("T")

_PACKAGE = str(Path(__file__).parents[1])
_GRACE = 5.0  # seconds that close() gets after something has gone wrong
_LONGEST_ERROR = 8_000
SANDBOX_GRACE = 30.0  # seconds that a sandbox gets then, since stopping a container is slow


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
    judge: "JudgeModel | None" = None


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
        self.uses_sandbox = False
        self._config = config
        self._memory = Memory({})
        self._runs_users_code = config.setting.runs_users_code(scripted=config.agent.scripted)
        self._sandbox: Sandbox | None = None
        self._instance: Any = None
        self._thread: AgentThread | None = None
        self._control: TurnControl | None = None
        self._returns: SimpleQueue[Returned] = SimpleQueue()
        self._aborted = False
        self._environment: Any = None

    def play(self, parent: Sequence[Any], load: Callable[[], Checkpoint] | None) -> Checkpoint:
        """Play the job, given its parent's records and checkpoint. Returns its checkpoint."""
        config = self._config
        try:
            make = partial(config.setting.environment, config.seed, self.job.replicate)
            environment = self._environment = self._guarded(make)
            if isinstance(environment, Reviewing):
                environment.connect(self._services())
            if not isinstance(environment, Rewinding):
                checkpoint = self._play_steps(load() if load else None)
            elif load is None:
                checkpoint = self._play_control(environment)
            else:
                checkpoint = self._play_branch(environment, parent, load)
            declare_public(tool.name for tool in environment.tools)
            self._close_sandbox(config.timeout)
            return checkpoint
        finally:
            with suppress(SetshiftError):
                self._close(_GRACE)
            self._close_sandbox(min(config.timeout, SANDBOX_GRACE))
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

    def _play_steps(self, checkpoint: Checkpoint | None) -> Checkpoint:
        self._begin(checkpoint)
        for step in self.job.steps:
            self._enter(step)
            while (prompt := self._guarded(self._environment.begin_turn)) is not None:
                self.turns[-1].append(self._play_turn(prompt))
                if self.number == 1 and self.job.forks:
                    self._saved_memory()  # so that what is not JSON costs one turn, not many
        memory = self._saved_memory() if self.job.forks else None
        self._close_and_warn()  # before the folder is saved: it may flush files
        return Checkpoint("null") if memory is None else self._checkpoint(memory)

    def _play_control(self, environment: Rewinding) -> Checkpoint:
        self._begin(None)
        self._enter(self.job.steps[0])
        forks = {}
        while (prompt := environment.begin_turn()) is not None:
            # A branch that forks at the first turn simply starts anew.
            before = self._pause() if self._config.agent.forks and self.number else None
            record = self._play_turn(prompt)
            if before and environment.may_fork_at(record):
                forks[record.number] = before
        self.turns[-1] += environment.own_records()
        self._close_and_warn()
        return with_forks(forks)

    def _play_branch(
        self, environment: Rewinding, control: Sequence[Any], load: Callable[[], Checkpoint]
    ) -> Checkpoint:
        step = self.job.steps[0]
        fork = environment.choose_fork(step, control)
        if fork is None:
            self.turns.append([])
            return Checkpoint("null")
        if not self._config.agent.forks:
            self.warnings.append(
                "the agent cannot be forked, so each branch is played from its start. Give a "
                "class snapshot() and restore(data); give a command fork=true"
            )
        self._begin(fork_from(load(), fork))
        self._enter(step)
        while (prompt := environment.begin_turn()) is not None:
            self._play_turn(prompt)
        self.turns[-1] += environment.own_records()
        self._close_and_warn()
        return Checkpoint("null")

    def _begin(self, checkpoint: Checkpoint | None) -> None:
        saved = json.loads(checkpoint.data) if checkpoint else {}
        if checkpoint:
            self.number = saved["turns"]
            self._guarded(partial(self._environment.restore, saved["environment"]))
            self._memory = Memory(saved["state"], checkpoint.files)
        self._instantiate(saved)

    def _instantiate(self, saved: Mapping[str, Any]) -> None:
        if class_of(self._config.agent.target):
            self._instance = self._run(self._config.agent.target)
            if saved:
                self._run(partial(self._instance.restore, saved["snapshot"]))

    def _enter(self, step: str) -> None:
        self._guarded(partial(self._environment.enter, step))
        self.turns.append([])

    def _pause(self) -> Checkpoint:
        """The conversation as it is now, which then goes on."""
        memory = self._saved_memory()
        # An agent may flush its files only when it is closed, so it is closed and made anew.
        must_close = hasattr(self._instance, "close") and self._memory.has_folder
        if must_close:
            self._close_and_warn()
        checkpoint = self._checkpoint(memory)
        if must_close:
            self._instantiate(json.loads(f"{{{memory}}}"))
        return checkpoint

    def _checkpoint(self, memory: str) -> Checkpoint:
        environment = json.dumps(self._guarded(self._environment.snapshot))
        data = f'{{"turns": {self.number}, "environment": {environment}, {memory}}}'
        return Checkpoint(data, self._memory.files())

    def _close_and_warn(self) -> None:
        try:
            self._close(self._config.timeout)
        except AgentError as error:
            self.warnings.append("in close(), " + str(error).partition("\n")[0])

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
        control = self._watched(self._new_control(prompt))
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
        record: TurnRecord[Call] = self._guarded(partial(self._environment.end_turn, ending))
        if control.usage_is_partial:
            config.account.note_partial_usage()
        config.account.end_turn(
            control.usage, failed=error is not None, built_in=config.agent.built_in
        )
        if isinstance(self._environment, Reviewing):
            return self._environment.review(record, listed_tools=control.listed_tools)
        return record

    def _new_control(self, prompt: str) -> TurnControl:
        config = self._config
        return TurnControl(
            prompt=prompt,
            environment=self._environment,
            memory=self._memory,
            model=config.model,
            options=copy.deepcopy(config.options),
            seed=derive_seed("turn", config.seed, self.job.replicate, self.number),
            meter=config.account,
            timeout=config.timeout,
            runs_users_code=self._runs_users_code,
            sandbox=self._sandbox,
        )

    def _watched(self, control: TurnControl) -> TurnControl:
        """Make a control the one that `abort` revokes."""
        self._control = control
        if self._aborted:
            raise PlayError("interrupted")
        return control

    def _guarded(self, work: Callable[[], T]) -> T:
        """Call the environment. One that is not `Reviewing` may run the user's code anywhere."""
        if self._runs_users_code and not isinstance(self._environment, Reviewing):
            return self._run_users_code("the world", work)
        return work()

    def _services(self) -> Services:
        return Services(
            scripted=self._config.agent.scripted,
            ask=self._ask_judge,
            run=self._run_users_code,
            warn=self.warnings.append,
            open_sandbox=self._open_sandbox,
        )

    def _run_users_code(self, what: str, work: Callable[[], T]) -> T:
        control = self._watched(self._new_control(""))
        try:
            return control.run(what, work)
        finally:
            control.revoke()
            self._keep_warnings(control)

    def _open_sandbox(self, make: Callable[[], Any]) -> Any:
        """An interruption lets this finish, since only a whole sandbox can be taken down."""
        self.uses_sandbox = True
        self._close_sandbox(self._config.timeout)
        if self._aborted:
            raise PlayError("interrupted")
        control = self._new_control("")

        def open_it() -> Sandbox:
            sandbox = Sandbox(make)
            if control.revoked.is_set():  # It took too long, and nobody waits for it any more.
                sandbox.close()
            return sandbox

        try:
            self._sandbox = control.run("the sandbox", open_it)
        finally:
            control.revoke()
        return self._sandbox.value

    def _close_sandbox(self, timeout: float) -> None:
        """This is done even after an interruption, since the backend may outlive the process."""
        if self._sandbox is None:
            return
        control, sandbox, self._sandbox = self._new_control(""), self._sandbox, None
        control.timeout = timeout
        try:
            control.run("the sandbox", sandbox.close)
        except PlayError as error:
            self.warnings.append(f"when it was taken down, {error}")
        control.revoke()

    def _ask_judge(self, system: str, message: str, schema: dict[str, Any]) -> tuple[str, Usage]:
        judge = self._config.judge
        assert judge, "an environment may ask only if its design has a `judge_model`"
        control = self._watched(self._new_control(message))
        control.model, control.options, control.seed = judge.model, {}, 0
        control.meter = JudgeMeter(self._config.account, judge.model, judge.base_url)
        try:
            answer = judge.ask(system, control, schema)
        except PlayError as error:
            if control.failure or self._aborted:
                raise control.failure or error from None
            raise JudgeFailed(f"the judge: {error}") from None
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
        if not (control.failure or self._aborted):
            control.finish_calls()
        if control.failure or self._aborted:
            raise control.failure or PlayError("interrupted")
        if control.unanswered:
            raise PlayError(f"{control.unanswered}. What a provider does is never scored.")
        if control.crash:
            return None, encodable(control.crash)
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
