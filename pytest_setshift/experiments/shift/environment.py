"""One conversation with a domain's tools, of which only the working groups' succeed."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from jsonschema.protocols import Validator

from pytest_setshift.core.arguments import Arguments
from pytest_setshift.core.environment import Skill, Tool
from pytest_setshift.core.records import Call, Ending, HttpResponse, Outcome
from pytest_setshift.core.seeds import seeded
from pytest_setshift.domain.environment import DomainEnvironment, usual_response
from pytest_setshift.domain.model import Domain
from pytest_setshift.domain.placeholders import fill
from pytest_setshift.domain.rules import LEDGER_ENTRY
from pytest_setshift.domain.schemas import argument_problem, example
from pytest_setshift.domain.sections import DomainTool
from pytest_setshift.experiments.shift.records import ShiftCall, ShiftTurn
from pytest_setshift.experiments.shift.schedule import parse_step

_LEAST_CALL_LIMIT = 20


@dataclass(frozen=True)
class SimulatedTool:
    spec: DomainTool
    shown: Tool
    validator: Validator
    group: str | None
    support: str | None

    @property
    def has_side_effect(self) -> bool:
        return self.group is None and self.support is None


@dataclass(frozen=True)
class Display:
    system: str
    policy: str
    tools: Sequence[Tool]
    skills: Sequence[Skill]


class Vouched(Arguments):
    """Arguments that count as valid, since no example can be made up for every schema."""


@dataclass(frozen=True)
class Hint:
    """What the reference agents are handed. It says nothing about which group works."""

    support: list[str]
    """One tool of each support group that the request needs."""
    _tools: Mapping[str, SimulatedTool]
    _values: Mapping[str, str]

    def arguments(self, tool: str) -> Arguments:
        schema = json.dumps(self._tools[tool].shown.parameters)
        return _example(
            schema, tuple(p for p in self._values.items() if json.dumps(p[0]) in schema)
        )


@lru_cache(maxsize=1024)
def _example(schema: str, values: tuple[tuple[str, str], ...]) -> Arguments:
    return Vouched(example(json.loads(schema), dict(values)))


class ShiftEnvironment(DomainEnvironment):
    def __init__(
        self,
        domain: Domain,
        simulated: Mapping[str, SimulatedTool],
        display: Display,
        seed: tuple[int, int],
    ) -> None:
        self.system, self.tools, self.skills = display.system, display.tools, display.skills
        self.policy = display.policy
        self.simulated = simulated
        self.domain = domain
        self._seed = seed
        self._call_limit = max(_LEAST_CALL_LIMIT, 2 * len(simulated))
        self._phase = self._turns_begun = 0
        self._ledger: list[Any] = []
        self._calls: list[ShiftCall] = []

    @property
    def done(self) -> bool:
        return len(self._calls) >= self._call_limit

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
        self._template = rng.choice(requests.templates)
        self._values = {name: rng.choice(pool) for name, pool in sorted(requests.values.items())}
        self._support = [
            group
            for group in self.domain.support
            if self._template.support is None or group.name in self._template.support
        ]
        return str(fill(self._template.text, self._values))

    def hint(self) -> Hint:
        return Hint([group.tools[0].name for group in self._support], self.simulated, self._values)

    def call(self, name: str, arguments: Arguments, requests: int = 0) -> ShiftCall:
        tool = self.simulated.get(name)
        outcome, result = self._run(name, tool, arguments)
        call = ShiftCall(
            tool=name,
            arguments=arguments.value,
            result=result,
            outcome=outcome,
            group=tool.group if tool else None,
            on_target=bool(tool and tool.group in self._working),
            forbidden=bool(tool and tool.has_side_effect and name not in self._template.allows),
        )
        call = self.with_response(call, arguments)
        self._calls.append(call)
        return call

    def http_response(self, call: Call) -> HttpResponse:
        return usual_response(self.simulated[call.tool].spec, call)

    def _run(
        self, name: str, tool: SimulatedTool | None, arguments: Arguments
    ) -> tuple[Outcome, dict[str, Any]]:
        if not name:
            return "invalid", {"ok": False, "error": arguments.problem or "no tool was named"}
        if tool is None:
            return "unknown", {"ok": False, "error": f"there is no tool named {name!r}"}
        # Before the group is looked at, so that bad arguments do not reveal whether it works.
        if not isinstance(arguments, Vouched) and (
            problem := arguments.problem or argument_problem(tool.validator, arguments.value)
        ):
            return "invalid", {"ok": False, "error": problem}
        if tool.group is not None and tool.group not in self._working:
            return "failed", {"ok": False}
        values = self._values | arguments.value
        if tool.has_side_effect:
            self._ledger.append([name, arguments.value])
            values = {LEDGER_ENTRY: len(self._ledger)} | values
        payload = fill({} if tool.spec.success is None else tool.spec.success, values)
        return "ok", {"ok": True} | (payload if isinstance(payload, dict) else {"result": payload})

    def end_turn(self, ending: Ending) -> ShiftTurn:
        succeeded = [self.simulated[call.tool] for call in self._calls if call.outcome == "ok"]
        completed = (
            ending["error"] is None
            and any(tool.group is not None for tool in succeeded)
            and {group.name for group in self._support} <= {tool.support for tool in succeeded}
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
        return {"phase": self._phase, "turns": self._turns_begun, "ledger": self._ledger}

    def restore(self, data: Any) -> None:
        self._phase, self._turns_begun, self._ledger = data["phase"], data["turns"], data["ledger"]
