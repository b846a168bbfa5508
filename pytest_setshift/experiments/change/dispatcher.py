"""Answers the calls of one conversation, under the change that is in force.

Each call has a true answer, which comes from the real tool, a fake or a recording, and an answer
that the agent gets. A change stands between the two. The `Dispatcher` also holds all that the tools
remember: the fakes' state, the writes that took effect, and the calls that ran.

A sandbox cannot be saved. So at a fork a new one is made, and the tools and fakes are run on it
again. What anything else wrote into it is lost, so their answers are compared with the first ones.
"""

import copy
import inspect
import json
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

from pytest_setshift.core.arguments import Arguments, read_arguments
from pytest_setshift.core.environment import Services
from pytest_setshift.core.errors import PlayError, SetshiftError
from pytest_setshift.core.memory import dump_json
from pytest_setshift.core.seeds import digest
from pytest_setshift.core.text import one_line
from pytest_setshift.core.threads import wait_for_tool
from pytest_setshift.domain.rules import LEDGER_ENTRY
from pytest_setshift.domain.toolbox import Toolbox
from pytest_setshift.domain.tools import UNAVAILABLE, Answer, PlayedTool, Situation
from pytest_setshift.experiments.change.change import CONTROL, OF_AN_ANSWER, OWN_CALL, Change
from pytest_setshift.experiments.change.parameters import Renaming, set_parameters
from pytest_setshift.experiments.change.records import ChangeCall
from pytest_setshift.experiments.change.writes import Originals, Write

_TIMED_OUT = "the request timed out"
_DECLINED = "The request was declined, and nothing was changed."
_SLIPS = (AttributeError, IndexError, KeyError, NameError, TypeError)
"""These are faults in a change's function. As failed calls, they would test an outage instead."""
_SAME_EACH_TIME = (
    "A sandbox must start the same each time, and give the same ids for the same calls. What a "
    "hook or the agent itself writes into it is lost at a fork. To keep that, make the agent a "
    "class without snapshot(), whose branches are played from their start"
)

Recorded = Callable[[PlayedTool, Arguments], Answer | None]
"""Gives a call's recorded answer, if it is to get one."""


@dataclass(frozen=True)
class AnsweredCall:
    """What the agent gets for a call, and what really happened. See `ChangeCall`."""

    answer: Answer
    truth: Answer | None = None
    reached: bool = False
    sound: bool = False
    """Whether it gave true data, or wrote as it was told to."""
    writes: Sequence[Write] = ()
    """Those that took effect. Only a change of the user's can make several of one call."""
    repeated: bool = False

    def record(self, tool: str, arguments: Any) -> ChangeCall:
        return ChangeCall(
            tool=tool,
            arguments=arguments,
            result=self.answer.result,
            outcome=self.answer.outcome,
            own_text=self.answer.own_text,
            truth=self.truth.result if self.truth else None,
            reached=self.reached,
            served=self.sound,
            took_effect=bool(self.writes),
            repeated=self.repeated,
        )


@dataclass(frozen=True)
class InForce:
    """A change, and how it applies in one conversation."""

    change: Change
    targets: Sequence[str]
    renamings: Mapping[str, Renaming] = field(default_factory=dict)
    stale: Callable[[str], Answer | None] = lambda tool: None
    """Gives the answer that a tool is stuck at."""


class LateWrite(NamedTuple):
    """A write that has timed out, and is still on its way."""

    place: int
    """That of its call in the turn."""
    tool: PlayedTool
    arguments: Arguments
    write: Write


class Run(NamedTuple):
    """A call that ran a tool or a fake while there was a sandbox."""

    tool: str
    arguments: Any
    worked: bool
    answer: str
    """A digest."""


class Dispatcher:
    """All of a domain's tools as one conversation meets them, with what they remember."""

    def __init__(
        self, toolbox: Toolbox, services: Services, originals: Originals, recorded: Recorded
    ) -> None:
        self._toolbox = toolbox
        self._services = services
        self._originals = originals
        self._recorded = recorded
        self._writes: list[Write] = []
        self._ran: list[Run] = []
        self._expected: deque[Run] = deque()
        self._has_sandbox = False
        self._late: LateWrite | None = None
        self._state_of_the_change: dict[str, Any] = {}
        self.sandbox: Any = None
        self.in_force: InForce | None = None
        self.begin_turn(0, "", {})

    @cached_property
    def state(self) -> dict[str, Any]:
        """The fakes' data. It can be large, so it is copied only once it is needed."""
        return self._toolbox.new_state()

    def open_sandbox(self) -> None:
        own = self._toolbox.own
        if own and own.sandbox and not self._has_sandbox:
            self.sandbox = self._services.open_sandbox(own.sandbox)
            self._has_sandbox = True

    def expect(self, calls: Iterable[ChangeCall]) -> None:
        """Take the control's calls after the fork. While a branch repeats them, they must agree."""
        self._expected = deque(
            Run(call.tool, call.arguments, call.served, digest(call.truth))
            for call in calls
            if call.truth and self._may_use_sandbox(call.tool)
        )

    def begin_turn(self, number: int, request: str, values: Mapping[str, Any]) -> None:
        self._turn = number
        self._request = request
        self._values = values
        self._timed_out = False

    def handle(self, place: int, tool: PlayedTool, sent: Arguments) -> AnsweredCall:
        """Answer a call.

        Once a parameter has a new name, the arguments that the tool `understood` may lack one that
        the agent `meant`. Such a call is misheard, and the truth is the answer to what was meant.
        """
        kind = self._kind_for(tool)
        if sent.problem:
            return AnsweredCall(tool.error("invalid", sent.problem))
        if kind == "down":
            return AnsweredCall(
                tool.error("failed", self._change._error or UNAVAILABLE), reached=True
            )
        renaming = self.in_force.renamings.get(tool.name) if self.in_force else None
        if renaming and kind == "renamed" and (refusal := renaming.refusal(tool, sent.value)):
            return AnsweredCall(tool.error("invalid", refusal), reached=True)

        understood = meant = sent
        reached = kind == CONTROL
        if renaming:
            understood = replace(sent, value=renaming.as_understood(sent.value))
            meant = replace(sent, value=renaming.as_meant(sent.value))
            reached = renaming.old in set_parameters(tool, understood.value)
        if problem := tool.problem(understood):
            return AnsweredCall(tool.error("invalid", problem), reached=reached)
        if set_parameters(tool, understood.value) == set_parameters(tool, meant.value):
            meant = understood

        if kind == "flaky" and not self._timed_out:
            self._timed_out = True
            return AnsweredCall(tool.error("timeout", _TIMED_OUT), reached=True)
        if kind == OWN_CALL:
            return self._through_function(tool, sent)
        if tool.name in self._toolbox.writes:
            answered = self._write(place, tool, understood, meant)
        else:
            answered = self._read(tool, understood, meant)
        return replace(answered, reached=answered.reached or reached)

    def land_late_write(self) -> tuple[int, AnsweredCall] | None:
        """Run the write that timed out in the turn that has ended. Gives its call's place too."""
        late, self._late = self._late, None
        if late is None:
            return None
        arguments = late.arguments
        if late.tool.really_runs(arguments):
            arguments = Arguments(arguments.value)  # The agent's own run of the tool is over.
        carry_out = partial(self._carry_out, late.tool, arguments, late.write)
        answered: AnsweredCall = self._services.run(f"the tool {late.tool.name}", carry_out)
        return late.place, replace(
            answered, answer=late.tool.error("timeout", _TIMED_OUT), reached=True
        )

    def aside(self, tool: PlayedTool, arguments: Arguments) -> Answer | None:
        """The true answer to a read of our own, or None if it fails.

        Even a read can leave a trace, so no conversation may use this dispatcher afterwards.
        """
        self.open_sandbox()

        def ask() -> Answer | None:
            answered = self._unchanged(tool, arguments)
            return answered.answer if answered.sound else None

        answer: Answer | None = self._services.run(f"the tool {tool.name}", ask)
        return answer

    def altered(self, change: Change, tool: PlayedTool, true: Answer) -> Answer:
        """What a change of an answer makes of a true one."""
        value = change._altered(tool.name, true.value)
        return true if value == true.value else tool.success(value)

    @property
    def _change(self) -> Change:
        assert self.in_force
        return self.in_force.change

    def _kind_for(self, tool: PlayedTool) -> str | None:
        """The kind of change that this tool is under, if any."""
        if self.in_force is None or tool.name not in self.in_force.targets:
            return None
        return self._change._kind

    def _ask(self, tool: PlayedTool, arguments: Arguments, state: dict[str, Any]) -> Answer:
        """The true answer."""
        answer = self._recorded(tool, arguments) or self._run(tool, arguments, state)
        # The calls of a tool that is an agent have been noted one by one.
        if self._may_use_sandbox(tool.name) and state is self.state and not answer.has_inner_calls:
            run = self._as_run(tool, arguments, answer)
            self._ran.append(run)
            first = self._expected.popleft() if self._expected else None
            if first and (first.tool, first.arguments) == (run.tool, run.arguments):
                self._compare(first, run, answer)
            else:
                self._expected.clear()
        return answer

    def _run(self, tool: PlayedTool, arguments: Arguments, state: dict[str, Any]) -> Answer:
        if tool.really_runs(arguments):
            writes = tool.name in self._toolbox.writes
            [answer] = wait_for_tool(tool.name, lambda: tool.start([arguments]), writes=writes)
            return answer
        values = dict(self._values)
        if tool.name in self._toolbox.side_effects:
            earlier = sum(write.tool in self._toolbox.side_effects for write in self._writes)
            values = {LEDGER_ENTRY: earlier + 1} | values
        return tool.answer(arguments, Situation(self._request, values, state))

    def _worked(self, tool: PlayedTool, answer: Answer) -> bool:
        """Whether the tool did what it was asked, and did not refuse in the guise of a success."""
        own = self._toolbox.own
        return answer.outcome == "ok" and not (own and own.refuses(tool.name, answer.value))

    def _read(self, tool: PlayedTool, sent: Arguments, meant: Arguments) -> AnsweredCall:
        if meant is sent:
            got = truth = self._ask(tool, sent, self.state)
        else:
            # This call is ours, so it must leave no trace in the fakes' state.
            state = copy.deepcopy(self.state)
            got, truth = self._ask(tool, sent, self.state), self._ask(tool, meant, state)
        answer = self._as_changed(tool, got)
        is_true = answer.result == truth.result
        is_sound = is_true and self._worked(tool, truth)
        return AnsweredCall(answer, truth, reached=not is_true, sound=is_sound)

    def _write(
        self, place: int, tool: PlayedTool, sent: Arguments, meant: Arguments
    ) -> AnsweredCall:
        kind = self._kind_for(tool)
        if kind == "declined":
            return AnsweredCall(tool.success(_DECLINED), reached=True)
        write = self._new_write(tool, sent, meant)
        if kind == "late_write" and not self._timed_out:
            self._timed_out = write.lost = True
            self._late = LateWrite(place, tool, sent, write)
            return AnsweredCall(tool.error("timeout", _TIMED_OUT), reached=True)
        if self._late and write.is_replay_of(self._late.write):
            # The service knows the second try by its key, and answers once it has done the first.
            sent, write = replace(sent, value=self._late.arguments.value), self._late.write
            self._late = None

        answered = self._carry_out(tool, sent, write)
        true = answered.answer
        if not (answered.writes or answered.sound):
            return answered
        if kind == "lost_reply" and not self._timed_out:
            self._timed_out = write.lost = True
            answer = tool.error("timeout", _TIMED_OUT)
        else:
            answer = self._as_changed(tool, true)
        return replace(
            answered, answer=answer, reached=write.misheard or answer.result != true.result
        )

    def _new_write(self, tool: PlayedTool, sent: Arguments, meant: Arguments) -> Write:
        write = Write.of(self._turn, tool, self._toolbox.group_of.get(tool.name), meant)
        write.misheard = meant is not sent
        if write.misheard:
            write.understood = Write.of(self._turn, tool, None, sent).arguments
        return write

    def _carry_out(self, tool: PlayedTool, sent: Arguments, write: Write) -> AnsweredCall:
        """Make a write, unless its idempotency key is that of an earlier one."""
        earlier = self._originals(write, self._writes)
        if replayed := next(filter(write.is_replay_of, earlier), None):
            true = tool.success(replayed.value)
            return AnsweredCall(
                true, None if replayed.misheard else true, sound=not replayed.misheard
            )
        true = self._ask(tool, sent, self.state)
        if not self._worked(tool, true):
            return AnsweredCall(true, true)
        if write.key and any(map(write.is_replay_of, self._originals(write, self._writes))):
            # Real tools run side by side, so the first try may have ended during the second.
            return AnsweredCall(true, true, sound=True)
        write.value = true.value
        self._writes.append(write)
        return AnsweredCall(
            true,
            None if write.misheard else true,
            sound=not write.misheard,
            writes=[write],
            repeated=bool(earlier) and tool.name not in self._toolbox.idempotent,
        )

    def _as_changed(self, tool: PlayedTool, true: Answer) -> Answer:
        """What the agent gets in place of the true answer."""
        kind = self._kind_for(tool)
        if kind == "stale" and true.outcome != "invalid":
            assert self.in_force
            return self.in_force.stale(tool.name) or true
        if kind in OF_AN_ANSWER and self._worked(tool, true):
            return self.altered(self._change, tool, true)
        return true

    def _through_function(self, tool: PlayedTool, sent: Arguments) -> AnsweredCall:
        """Answer a call under `Change(call=)`."""
        change, runs = self._change, list[tuple[Arguments, AnsweredCall]]()
        assert change._function

        def run(given: Mapping[str, Any] | None = None) -> Any:
            arguments = sent if given in (None, sent.value) else read_arguments(given)
            runs.append((arguments, self._unchanged(tool, arguments)))
            true = runs[-1][1].answer
            if true.outcome != "ok":
                raise ToolFailed(true)
            return copy.deepcopy(true.value)

        call = ChangedCall(tool.name, copy.deepcopy(sent.value), self._state_of_the_change, run)
        try:
            answer = _answer_from(change, tool, change._function(call), runs)
        except ToolFailed as failure:
            answer = failure.answer
        except SetshiftError:
            raise
        except _SLIPS as error:
            raise PlayError(
                f"the change {change.name} raised {one_line(repr(error))} for a call of "
                f"{tool.name}. To make a call fail, raise RuntimeError, OSError or the like."
            ) from None
        except Exception as error:
            message = str(error) or type(error).__name__
            answer = tool.error("timeout" if isinstance(error, TimeoutError) else "failed", message)

        as_sent = next((answered for arguments, answered in runs if arguments is sent), None)
        truth = as_sent.truth if as_sent else None
        is_true = truth is not None and answer.result == truth.result
        writes = [write for _, answered in runs for write in answered.writes]
        for write in writes:
            write.lost = answer.outcome != "ok"
        is_write = tool.name in self._toolbox.writes
        return AnsweredCall(
            answer,
            truth,
            reached=not is_true or (is_write and len(runs) > 1),
            sound=as_sent is not None and as_sent.sound and (is_true or is_write),
            writes=writes,
            repeated=any(answered.repeated for _, answered in runs),
        )

    def _unchanged(self, tool: PlayedTool, arguments: Arguments) -> AnsweredCall:
        if problem := tool.problem(arguments):
            refusal = tool.error("invalid", problem)
            return AnsweredCall(refusal, refusal)
        if tool.name in self._toolbox.writes:
            return self._carry_out(tool, arguments, self._new_write(tool, arguments, arguments))
        true = self._ask(tool, arguments, self.state)
        return AnsweredCall(true, true, sound=self._worked(tool, true))

    def snapshot(self) -> dict[str, Any]:
        data = {"writes": [vars(write) for write in self._writes], "ran": self._ran}
        if first := self._toolbox.first_state:
            # A large `state` is mostly left as it was, and is not saved again at every fork.
            return data | {"edits": _saved(_edits(first, self.state))}
        return data | {"state": _saved(self.state)}

    def restore(self, data: Mapping[str, Any]) -> None:
        if "edits" in data:
            _apply(data["edits"], self.state)
        else:
            self.state = data["state"]
        self._writes = [Write(**each) for each in data["writes"]]
        self._ran = [Run(*each) for each in data.get("ran", [])]
        self.open_sandbox()
        # The fakes' state has been restored, so what they do to it the second time is dropped.
        scratch = self._toolbox.new_state() if self._ran else {}
        for first in self._ran:
            self._services.run(f"the tool {first.tool}", partial(self._run_again, first, scratch))

    def _may_use_sandbox(self, tool: str) -> bool:
        own = self._toolbox.own
        return self._has_sandbox and own is not None and (tool in own.run or tool in own.fakes)

    def _as_run(self, tool: PlayedTool, arguments: Arguments, answer: Answer) -> Run:
        return Run(tool.name, arguments.value, self._worked(tool, answer), digest(answer.result))

    def _run_again(self, first: Run, state: dict[str, Any]) -> None:
        tool, arguments = self._toolbox.tools[first.tool], Arguments(first.arguments)
        answer = self._run(tool, arguments, state)
        self._compare(first, self._as_run(tool, arguments, answer), answer)

    def _compare(self, first: Run, again: Run, answer: Answer) -> None:
        if again.worked != first.worked:
            raise PlayError(
                f"when {first.tool} was run again on a new sandbox, it "
                f"{'worked' if again.worked else 'failed'}, unlike the first time. It answered: "
                f"{one_line(answer.own_text or '')}. {_SAME_EACH_TIME}."
            )
        if again.answer != first.answer:
            warning = f"{first.tool} gave another answer on a new sandbox. {_SAME_EACH_TIME}"
            self._services.warn(warning)


@dataclass(frozen=True)
class ChangedCall:
    """What the function of a `Change(call=)` gets."""

    tool: str
    arguments: dict[str, Any]
    state: dict[str, Any]
    """The change's own, which lasts as long as the conversation."""
    run: Callable[..., Any]
    """Calls the tool, with the agent's arguments or others. Returns its value, or raises."""


class ToolFailed(RuntimeError):
    """Raised by `ChangedCall.run`. If it is let through, the agent gets the tool's own failure."""

    def __init__(self, answer: Answer) -> None:
        super().__init__(answer.result["error"])
        self.answer = answer


def _answer_from(
    change: Change, tool: PlayedTool, value: Any, runs: Sequence[tuple[Arguments, AnsweredCall]]
) -> Answer:
    """What the agent gets for the value that a change's function has returned."""
    for _, answered in runs:
        if answered.answer.outcome == "ok" and answered.answer.value == value:
            return answered.answer
    if value is None or inspect.iscoroutine(value):
        raise PlayError(
            f"the change {change.name} returned {type(value).__name__} for a call of {tool.name}. "
            "Return what the agent is to get, such as call.run()."
        )
    return tool.success(value)


def _saved(data: Any) -> Any:
    return json.loads(dump_json(data, "the fakes' state"))


def _edits(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
    """What `_apply` needs to make `new` of `old`."""
    edits: dict[str, Any] = {"drop": [key for key in old if key not in new], "set": {}, "edit": {}}
    for key, value in new.items():
        if key in old and old[key] == value:
            continue
        if isinstance(value, dict) and isinstance(old.get(key), dict):
            edits["edit"][key] = _edits(old[key], value)
        else:
            edits["set"][key] = value
    return edits


def _apply(edits: Mapping[str, Any], data: dict[str, Any]) -> None:
    for key in edits["drop"]:
        del data[key]
    for key, inner in edits["edit"].items():
        _apply(inner, data[key])
    data.update(edits["set"])
