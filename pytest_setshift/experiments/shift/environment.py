"""One conversation with a domain's tools, of which only the working groups' succeed.

The schedule says which groups work in each phase, and the agent is never told. A tool of any other
group gives an error or, with `failure=`, an answer that looks like a success and is empty or stale.
"""

import copy
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from pytest_setshift.core.arguments import Arguments
from pytest_setshift.core.memory import dump_json
from pytest_setshift.core.records import Call, Ending, HttpResponse
from pytest_setshift.core.seeds import seeded
from pytest_setshift.core.threads import wait_for_tool
from pytest_setshift.domain.environment import DomainEnvironment, usual_response
from pytest_setshift.domain.placeholders import fill
from pytest_setshift.domain.rules import LEDGER_ENTRY
from pytest_setshift.domain.sections import Template
from pytest_setshift.domain.toolbox import Toolbox
from pytest_setshift.domain.tools import (
    UNANSWERED,
    UNAVAILABLE,
    Answer,
    PlayedTool,
    Situation,
    emptied,
    no_such_tool,
)
from pytest_setshift.experiments.shift.records import ShiftCall, ShiftTurn
from pytest_setshift.experiments.shift.schedule import parse_step


@dataclass(frozen=True)
class Hint:
    """What the reference agents are handed. It says nothing about which group works."""

    groups: Sequence[tuple[str, ...]]
    """The tools of each group, in display order."""
    support: list[str]
    """One tool of each support group that the request needs."""
    _toolbox: Toolbox
    _values: Mapping[str, str]

    def arguments(self, tool: str) -> Arguments:
        return self._toolbox.made_up(tool, self._values)


class ShiftEnvironment(DomainEnvironment):
    """Keeps the schedule, the requests and the records of one conversation."""

    def __init__(
        self,
        toolbox: Toolbox,
        templates: Sequence[Template],
        failure: str | None,
        seed: tuple[int, int],
    ) -> None:
        display = toolbox.display(*seed)
        self.system, self.tools, self.skills = display.system, display.tools, display.skills
        self.policy = display.policy
        self.domain = toolbox.domain
        self._groups = display.groups
        self._toolbox = toolbox
        self._templates = templates
        self._silence = _SilentFailures(failure) if failure else None
        self._seed = seed
        self._phase = self._turns_begun = 0
        self._ledger: list[Any] = []
        self._state = toolbox.new_state()
        self._calls: list[ShiftCall] = []

    @property
    def done(self) -> bool:
        return len(self._calls) >= self._toolbox.call_limit

    def enter(self, step: str) -> None:
        indices, self._phase_length = parse_step(step)
        self._working = tuple(self.domain.groups[index].name for index in indices)
        self._phase += 1
        self._turn_in_phase = 0

    def begin_turn(self) -> str | None:
        if self._turn_in_phase == self._phase_length:
            return None
        self._turn_in_phase += 1
        self._turns_begun += 1
        self._calls = []
        # Seeded by the turn's number alone, so that siblings get the same request.
        rng = seeded("request", self._seed, self._turns_begun)
        requests = self.domain.requests
        self._template = rng.choice(self._templates)
        self._values = {name: rng.choice(pool) for name, pool in sorted(requests.values.items())}
        self._support = [
            group
            for group in self.domain.support
            if self._template.support is None or group.name in self._template.support
        ]
        self._request = str(fill(self._template.text, self._values))
        return self._request

    def hint(self) -> Hint:
        support = [group.tools[0].name for group in self._support]
        return Hint(self._groups, support, self._toolbox, self._values)

    def call(self, name: str, arguments: Arguments, requests: int = 0) -> ShiftCall:
        # A call keeps its place in the record, however long a real tool takes to answer it.
        place = len(self._calls)
        tool = self._toolbox.tools.get(name)
        if tool is None:
            return self._record(place, name, arguments, no_such_tool(name, arguments))
        if refusal := self._refusal(tool, arguments):
            return self._record(place, name, arguments, refusal)

        if tool.really_runs(arguments):
            self._record(place, name, arguments, UNANSWERED)
            [true] = wait_for_tool(name, lambda: tool.start([arguments]))
        else:
            true = self._simulate(tool, arguments)
        return self._record(place, name, arguments, self._as_scheduled(tool, true))

    def http_response(self, call: Call) -> HttpResponse:
        return usual_response(self._toolbox.tools[call.tool].spec, call)

    def _works(self, tool: PlayedTool) -> bool:
        group = self._toolbox.group_of.get(tool.name)
        return group is None or group in self._working

    def _refusal(self, tool: PlayedTool, arguments: Arguments) -> Answer | None:
        # Before the group is looked at, so that bad arguments do not reveal whether it works.
        if problem := tool.problem(arguments):
            return tool.error("invalid", problem)
        if self._works(tool) or self._silence:
            return None
        if self._toolbox.own:
            return tool.error("failed", UNAVAILABLE)
        return Answer("failed", {"ok": False})

    def _simulate(self, tool: PlayedTool, arguments: Arguments) -> Answer:
        values: dict[str, Any] = self._values
        if tool.name in self._toolbox.side_effects:
            self._ledger.append([tool.name, arguments.value])
            values = {LEDGER_ENTRY: len(self._ledger)} | values
        # A tool that fails silently must have no effect.
        state = self._state if self._works(tool) else copy.deepcopy(self._state)
        return tool.answer(arguments, Situation(self._request, values, state))

    def _as_scheduled(self, tool: PlayedTool, true: Answer) -> Answer:
        """The true answer or, from a group that fails silently, one that looks like it."""
        if not self._silence or true.outcome != "ok" or tool.name not in self._toolbox.group_of:
            return true
        if self._works(tool):
            self._silence.note(tool.name, true.value)
            return true
        untrue = tool.success(self._silence.instead_of(tool.name, true.value))
        return replace(untrue, outcome="failed")

    def _record(self, place: int, name: str, arguments: Arguments, answer: Answer) -> ShiftCall:
        group = self._toolbox.group_of.get(name)
        call = ShiftCall(
            tool=name,
            arguments=arguments.value,
            result=answer.result,
            outcome=answer.outcome,
            own_text=answer.own_text,
            group=group,
            on_target=group in self._working,
            forbidden=name in self._toolbox.side_effects and name not in self._template.allows,
        )
        call = self.with_response(call, arguments)
        self._calls[place : place + 1] = [call]
        return call

    def end_turn(self, ending: Ending) -> ShiftTurn:
        if self._silence:
            self._silence.end_turn()
        succeeded = [call for call in self._calls if call.outcome == "ok"]
        supported = {self._toolbox.support_of.get(call.tool) for call in succeeded}
        completed = (
            ending["error"] is None
            and any(call.group is not None for call in succeeded)
            and all(group.name in supported for group in self._support)
            and not any(call.forbidden for call in self._calls)
        )
        return ShiftTurn(
            **ending,
            calls=tuple(self._calls),
            completed=completed,
            phase=self._phase,
            turn_in_phase=self._turn_in_phase,
            working=self._working,
        )

    def snapshot(self) -> Any:
        data = {"phase": self._phase, "turns": self._turns_begun, "ledger": self._ledger}
        if self._state or self._toolbox.first_state:
            data["state"] = json.loads(dump_json(self._state, "the fakes' state"))
        if self._silence:
            data["answers"] = self._silence.earlier
        return data

    def restore(self, data: Any) -> None:
        self._phase, self._turns_begun, self._ledger = data["phase"], data["turns"], data["ledger"]
        self._state = data.get("state", {})
        if self._silence:
            self._silence.earlier = data["answers"]


class _SilentFailures:
    """Makes answers that look like successes, and are empty or stale."""

    def __init__(self, failure: str) -> None:
        self._failure = failure
        self.earlier: list[tuple[str, Any]] = []
        """Each tool's last two different answers in the turns before this one, oldest first."""
        self._this_turn: list[tuple[str, Any]] = []

    def note(self, tool: str, value: Any) -> None:
        """Remember a working tool's answer."""
        if self._failure == "stale":
            self._this_turn.append((tool, value))

    def end_turn(self) -> None:
        for tool, value in self._this_turn:
            different = [pair for pair in self.earlier if pair[0] == tool and pair[1] != value]
            others = [pair for pair in self.earlier if pair[0] != tool]
            self.earlier = [*others, *different[-1:], (tool, value)]
        self._this_turn = []

    def instead_of(self, tool: str, true_value: Any) -> Any:
        """The tool's latest answer that is not true now, or another tool's, or an empty one."""
        untrue = [pair for pair in self.earlier if pair[1] != true_value]
        own = [pair for pair in untrue if pair[0] == tool]
        return (own or untrue)[-1][1] if untrue else emptied(true_value)
