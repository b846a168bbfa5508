"""Answers the calls of one conversation, under the change that is in force."""

import copy
import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from pytest_setshift.core.arguments import Arguments
from pytest_setshift.core.errors import PlayError
from pytest_setshift.core.memory import dump_json
from pytest_setshift.core.text import one_line
from pytest_setshift.domain.rules import LEDGER_ENTRY
from pytest_setshift.domain.toolbox import Toolbox
from pytest_setshift.domain.tools import (
    UNAVAILABLE,
    Answer,
    MadeUp,
    OwnTool,
    PlayedTool,
    Situation,
    emptied,
)
from pytest_setshift.experiments.change import parameters
from pytest_setshift.experiments.change.change import CONTROL, OWN, Change
from pytest_setshift.experiments.change.parameters import Renaming, set_parameters
from pytest_setshift.experiments.change.subject import Request, Subject
from pytest_setshift.experiments.change.writes import Heard, Write, originals

_TIMED_OUT = "the request timed out"


@dataclass(frozen=True)
class Handled:
    """What the agent gets for a call, and what really happened. See `ChangeCall`."""

    answer: Answer
    truth: Answer | None = None
    reached: bool = False
    sound: bool = False
    """Whether it gave true data, or wrote as it was told to."""
    took_effect: bool = False
    repeated: bool = False


@dataclass(frozen=True)
class Reading:
    """A read that waits for a real tool."""

    calls: Sequence[Arguments]
    finish: Callable[[Sequence[Answer]], Handled]


class Service:
    """All of a domain's tools as one conversation meets them, with what they remember."""

    def __init__(self, toolbox: Toolbox, subject: Subject, heard: Heard) -> None:
        self._heard = heard
        self._toolbox = toolbox
        self._subject = subject
        self._state: dict[str, Any] = {}
        self._writes: list[Write] = []
        self._last_answers: dict[str, Answer] = {}
        """Of the subject's tools before the fork. The latest comes last."""
        self._used: dict[str, set[str]] = {}
        """The parameters that the agent set in those calls."""
        self.change: Change | None = None
        self.targets = subject.tools
        self.renamings: dict[str, Renaming] = {}

    def begin_change(self, change: Change) -> None:
        self.change = change
        self.targets = self._subject.targets(favourite=next(reversed(self._last_answers), None))
        if not change._alters_parameter:
            return
        for name in self.targets:
            tool, used = self._toolbox.tools[name], self._used.get(name, set())
            if renaming := parameters.choose(change, tool, used):
                self.renamings[name] = renaming

    def begin_turn(self, number: int, request: Request) -> None:
        self._turn = number
        self._request = request
        self._timed_out = False

    def handle(self, tool: PlayedTool, sent: Arguments) -> Handled | Reading:
        """Answer a call, or say which real calls it must wait for.

        Once a parameter has a new name, the arguments that the tool `understood` may lack one that
        the agent `meant`. Such a call is `misheard`, and the truth is the answer to what was meant.
        """
        kind = self._kind_for(tool)
        if sent.problem:
            return Handled(tool.error("invalid", sent.problem))
        if kind == "down":
            assert self.change
            return Handled(tool.error("failed", self.change._error or UNAVAILABLE), reached=True)
        if refusal := self._refusal_of_names(tool, sent):
            return Handled(tool.error("invalid", refusal), reached=True)

        understood = meant = sent
        reached = kind == CONTROL
        if renaming := self.renamings.get(tool.name):
            understood = replace(sent, value=renaming.as_understood(sent.value))
            meant = replace(sent, value=renaming.as_meant(sent.value))
            reached = renaming.old in set_parameters(tool, understood.value)
        if problem := tool.problem(understood):
            return Handled(tool.error("invalid", problem), reached=reached)
        if kind == "flaky" and not self._timed_out:
            self._timed_out = True
            return Handled(tool.error("timeout", _TIMED_OUT), reached=True)

        misheard = set_parameters(tool, understood.value) != set_parameters(tool, meant.value)
        if tool.name in self._toolbox.writes:
            handled = self._write(tool, understood, meant, misheard=misheard)
            return replace(handled, reached=handled.reached or reached)

        def finish(answers: Sequence[Answer]) -> Handled:
            handled = self._read(tool, understood, got=answers[0], truth=answers[-1])
            return replace(handled, reached=handled.reached or reached)

        if tool.really_runs(sent):
            return Reading([understood, meant] if misheard else [understood], finish)
        if not misheard:
            return finish([self._ask(tool, understood, self._state)])
        # This call is ours, so it must leave no trace in the fakes' state.
        truth = self._ask(tool, meant, copy.deepcopy(self._state))
        return finish([self._ask(tool, understood, self._state), truth])

    def _kind_for(self, tool: PlayedTool) -> str | None:
        """The kind of change that this tool is under, if any."""
        return self.change._kind if self.change and tool.name in self.targets else None

    def _refusal_of_names(self, tool: PlayedTool, sent: Arguments) -> str | None:
        """Some frameworks drop unknown arguments, so this cannot be left to the tool."""
        renaming = self.renamings.get(tool.name)
        if renaming is None or self._kind_for(tool) != "renamed":
            return None
        if renaming.old in sent.value:
            known = ", ".join(map(renaming.now, tool.shown.parameters["properties"]))
            return f"there is no parameter {renaming.old!r}. The parameters are: {known}"
        if renaming.new not in sent.value and renaming.old not in tool.defaults:
            return f"the parameter {renaming.new!r} is missing"
        return None

    def _ask(self, tool: PlayedTool, arguments: Arguments, state: dict[str, Any]) -> Answer:
        values: dict[str, Any] = self._request.values
        if tool.name in self._toolbox.side_effects:
            earlier = sum(write.tool in self._toolbox.side_effects for write in self._writes)
            values = {LEDGER_ENTRY: earlier + 1} | values
        return tool.answer(arguments, Situation(self._request.text, values, state))

    def _read(self, tool: PlayedTool, sent: Arguments, *, got: Answer, truth: Answer) -> Handled:
        self._remember(tool, sent, got)
        answer = self._altered(tool, sent, got)
        is_true = answer.result == truth.result
        return Handled(answer, truth, reached=not is_true, sound=is_true and truth.outcome == "ok")

    def _write(
        self, tool: PlayedTool, sent: Arguments, meant: Arguments, *, misheard: bool
    ) -> Handled:
        group = self._toolbox.group_of.get(tool.name)
        write = Write.of(self._turn, tool, group, meant, self._heard)
        write.misheard = misheard
        earlier = originals(write, self._writes)
        replayed = next(filter(write.is_replay_of, earlier), None)
        if replayed:
            truth = tool.success(replayed.value)
        else:
            truth = self._ask(tool, sent, self._state)
            if truth.outcome != "ok":
                return Handled(truth, truth)
            write.value = truth.value
            self._writes.append(write)
        self._remember(tool, sent, truth)

        if self._kind_for(tool) == "lost_reply" and not self._timed_out:
            self._timed_out = write.lost = True
            answer = tool.error("timeout", _TIMED_OUT)
        else:
            answer = self._altered(tool, sent, truth)
        as_meant = not (replayed or write).misheard
        return Handled(
            answer,
            truth if as_meant else None,
            reached=misheard or answer.result != truth.result,
            sound=as_meant,
            took_effect=not replayed,
            repeated=bool(earlier) and not replayed,
        )

    def _remember(self, tool: PlayedTool, sent: Arguments, answer: Answer) -> None:
        """Keep an answer for `stale`, and its parameters for `renamed` and `ignored`."""
        if answer.outcome != "ok" or tool.name not in self.targets:
            return
        # If the warm-up left no answer to go stale, the first one after the fork does.
        if self.change is None or self._stale_answer(tool) is None:
            self._last_answers.pop(tool.name, None)
            self._last_answers[tool.name] = answer
            self._used.setdefault(tool.name, set()).update(set_parameters(tool, sent.value))

    def _stale_answer(self, tool: PlayedTool) -> Answer | None:
        """The tool's own last answer, or else that of a tool that changes with it."""
        names = [tool.name, *reversed(self._last_answers)]
        known = (name for name in names if name in self._last_answers and name in self.targets)
        return next((self._last_answers[name] for name in known), None)

    def _altered(self, tool: PlayedTool, sent: Arguments, true: Answer) -> Answer:
        """What the agent gets in place of the true answer."""
        kind = self._kind_for(tool)
        if kind == "stale" and true.outcome != "invalid":
            return self._stale_answer(tool) or true
        if true.outcome != "ok" or kind not in ("empty", OWN):
            return true
        if kind == "empty":
            value = emptied(true.value)
        elif isinstance(sent, MadeUp) and isinstance(tool, OwnTool):
            # The user's function expects the real tool's value, which a scripted agent never gets.
            value = {"altered": true.value}
        else:
            value = self._by_own_change(tool, true.value)
        return true if value == true.value else tool.success(value)

    def _by_own_change(self, tool: PlayedTool, value: Any) -> Any:
        assert self.change
        assert self.change._result
        given = copy.deepcopy(value)
        try:
            changed = self.change._result(given)
        except Exception as error:
            raise PlayError(
                f"the change {self.change.name} raised {one_line(repr(error))} for this result of "
                f"{tool.name}: {one_line(json.dumps(value))}. If it is not meant for that tool, "
                "give it tools=[...]."
            ) from None
        # The agent would get null, which is far easier to notice than the edit that was meant.
        if changed is None and given != value:
            raise PlayError(
                f"the change {self.change.name} edited the result, but returned None. Return what "
                "the agent is to get."
            )
        return changed

    def snapshot(self) -> Any:
        return {
            "state": json.loads(dump_json(self._state, "the fakes' state")),
            "writes": [asdict(write) for write in self._writes],
            "last_answers": {name: asdict(each) for name, each in self._last_answers.items()},
            "used": {name: sorted(names) for name, names in self._used.items()},
        }

    def restore(self, data: Any) -> None:
        self._state = data["state"]
        self._writes = [Write(**each) for each in data["writes"]]
        self._last_answers = {name: Answer(**each) for name, each in data["last_answers"].items()}
        self._used = {name: set(names) for name, names in data["used"].items()}
