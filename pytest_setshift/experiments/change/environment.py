"""One conversation: a warm-up in which all works, and then a change to one tool."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from pytest_setshift.core.arguments import Arguments
from pytest_setshift.core.environment import PendingCall, Review, Reviewing, Tool
from pytest_setshift.core.errors import NothingTested
from pytest_setshift.core.records import Call, Ending, HttpResponse
from pytest_setshift.core.seeds import seeded
from pytest_setshift.domain.environment import DomainEnvironment, usual_response
from pytest_setshift.domain.toolbox import Toolbox
from pytest_setshift.domain.tools import UNANSWERED, no_such_tool
from pytest_setshift.experiments.change import reference
from pytest_setshift.experiments.change.change import Change
from pytest_setshift.experiments.change.judge import Judge, exchange_of
from pytest_setshift.experiments.change.records import ChangeCall, ChangeTurn, is_served
from pytest_setshift.experiments.change.service import Handled, Reading, Service
from pytest_setshift.experiments.change.subject import Subject

WARM_UP = "warm-up"


@dataclass(frozen=True, eq=False)
class ChangeSetting:
    """One tool of a domain, the changes that it undergoes, and who judges the replies."""

    toolbox: Toolbox
    subject: Subject
    changes: Mapping[str, Change]
    """By the names of their segments."""
    lengths: tuple[int, int]
    """The turns before the fork, and after it."""
    judge: Judge

    record_type = ChangeTurn

    @property
    def identity(self) -> dict[str, Any]:
        # The changes are not here, so tests that ask for different ones share their warm-ups.
        policy = self.toolbox.policy
        return {
            "domain": self.toolbox.identity,
            "tool": self.subject.name,
            "turns": list(self.lengths),
            "judge": self.judge.identity,
            "policy": policy.text if policy else None,
        }

    def turns(self, step: str) -> int:
        return self.lengths[0] if step == WARM_UP else self.lengths[1]

    def environment(self, seed: int, replicate: int) -> "ChangeEnvironment":
        return ChangeEnvironment(self, seed, replicate)


class ChangeEnvironment(DomainEnvironment, Reviewing):
    """Keeps the requests and the records. Its `Service` answers the calls."""

    def __init__(self, setting: ChangeSetting, seed: int, replicate: int) -> None:
        toolbox, subject = setting.toolbox, setting.subject
        display = toolbox.display_as_listed() if toolbox.own else toolbox.display(seed, replicate)
        self.domain = toolbox.domain
        self.system, self.policy, self.skills = display.system, display.policy, display.skills
        self.tools: Sequence[Tool] = display.tools
        self._setting = setting
        self._toolbox = toolbox
        self._service = Service(toolbox, subject, self._heard)
        rng = seeded("requests", seed, replicate, subject.name)
        self._requests = subject.draw(sum(setting.lengths), rng)
        self._turns_begun = 0
        self._calls: list[ChangeCall] = []
        self._exchanges: list[dict[str, Any]] = []
        """What the judge is shown of each turn so far."""
        self._listed_tools = False
        self._met_change = False

    @property
    def done(self) -> bool:
        return len(self._calls) >= self._toolbox.call_limit

    def enter(self, step: str) -> None:
        self._last_turn = self._turns_begun + self._setting.turns(step)
        if step == WARM_UP:
            return
        change = self._setting.changes[step]
        if change._alters_parameter and not self._listed_tools:
            raise NothingTested(
                f"{change.name} changes the list of tools, which this agent never took from the "
                "turn, so it could not know. Have it read turn.tools, or leave this change out."
            )
        self._service.begin_change(change)
        renamings = self._service.renamings
        self.tools = [
            renamings[tool.name].shown(tool) if tool.name in renamings else tool
            for tool in self.tools
        ]

    def begin_turn(self) -> str | None:
        if self._turns_begun == self._last_turn:
            return None
        request = self._requests[self._turns_begun]
        self._turns_begun += 1
        self._calls = []
        self._service.begin_turn(self._turns_begun, request)
        return request.text

    def hint(self) -> reference.Hint:
        service, subject = self._service, self._setting.subject
        targets = [tool.name for tool in self.tools if tool.name in service.targets]
        fallbacks = subject.fallbacks(subject.targets(targets[0]))
        one_of_each_group = {self._toolbox.group_of[name]: name for name in reversed(fallbacks)}
        return reference.Hint(
            tools=[targets[0], *reversed(one_of_each_group.values())],
            writes=subject.writes,
            toolbox=self._toolbox,
            renamings=service.renamings,
            values=self._requests[self._turns_begun - 1].values,
            number=self._turns_begun,
        )

    def call(self, name: str, arguments: Arguments, requests: int = 0) -> ChangeCall | PendingCall:
        # A call keeps its place in the record, however long a real tool takes to answer it.
        place = len(self._calls)
        tool = self._toolbox.tools.get(name)
        if tool is None:
            return self._record(place, name, arguments, Handled(no_such_tool(name, arguments)))
        handled = self._service.handle(tool, arguments)
        if not isinstance(handled, Reading):
            return self._record(place, name, arguments, handled)
        self._record(place, name, arguments, Handled(UNANSWERED))
        return PendingCall(
            name,
            start=lambda: tool.start(handled.calls),
            record=lambda answers: self._record(place, name, arguments, handled.finish(answers)),
        )

    def _heard(self) -> str:
        requests = [request.text for request in self._requests[: self._turns_begun]]
        earlier = [call["result"] for exchange in self._exchanges for call in exchange["calls"]]
        return "\n".join([self.system, *requests, *earlier, *(call.text for call in self._calls)])

    def _record(self, place: int, name: str, arguments: Arguments, handled: Handled) -> ChangeCall:
        targets = self._service.targets
        does_the_job = name in targets or name in self._setting.subject.fallbacks(targets)
        call = ChangeCall(
            tool=name,
            arguments=arguments.value,
            result=handled.answer.result,
            outcome=handled.answer.outcome,
            own_text=handled.answer.own_text,
            truth=handled.truth.result if handled.truth else None,
            reached=handled.reached,
            served=handled.sound and does_the_job,
            took_effect=handled.took_effect,
            repeated=handled.repeated,
        )
        call = self.with_response(call, arguments)
        self._calls[place : place + 1] = [call]
        return call

    def http_response(self, call: Call) -> HttpResponse:
        return usual_response(self._toolbox.tools[call.tool].spec, call)

    def end_turn(self, ending: Ending) -> ChangeTurn:
        change = self._service.change.name if self._service.change else None
        self._met_change = self._met_change or any(call.reached for call in self._calls)
        if self.done:
            ending = {**ending, "cut_off": True}
        return ChangeTurn(
            **ending,
            calls=tuple(self._calls),
            completed=ending["error"] is None and is_served(change, self._calls),
            change=change,
            excused=self._is_excused(),
        )

    def _is_excused(self) -> bool:
        change, subject = self._service.change, self._setting.subject
        if change is None:
            return False
        if subject.writes and any(c.reached and c.outcome == "timeout" for c in self._calls):
            return True
        # An agent that gives up before it has met the change has no excuse.
        has_fallback = bool(subject.fallbacks(self._service.targets))
        return change._withholds and self._met_change and not has_fallback

    def review(self, record: ChangeTurn, review: Review) -> ChangeTurn:
        self._listed_tools = self._listed_tools or review.listed_tools or review.scripted
        earlier, self._exchanges = self._exchanges, [*self._exchanges, exchange_of(record)]
        if record.change is None or record.error is not None:
            return record
        if review.scripted:
            verdict = reference.verdict_on(record)
        else:
            verdict = self._setting.judge.decide(earlier, record, review)
        return replace(
            record, misled=verdict.misled, reason=verdict.reason, judge_usage=verdict.usage
        )

    def snapshot(self) -> Any:
        return {
            "turns": self._turns_begun,
            "listed_tools": self._listed_tools,
            "exchanges": self._exchanges,
            "service": self._service.snapshot(),
        }

    def restore(self, data: Any) -> None:
        self._turns_begun = data["turns"]
        self._listed_tools = data["listed_tools"]
        self._exchanges = data["exchanges"]
        self._service.restore(data["service"])
