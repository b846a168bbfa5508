"""One conversation of single requests: a warm-up in which all works, and then a change."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from pytest_setshift.core.arguments import Arguments
from pytest_setshift.core.environment import Reviewing, Services, Tool
from pytest_setshift.core.records import Call, Ending, HttpResponse
from pytest_setshift.core.secrets import protect_environment
from pytest_setshift.core.seeds import seeded
from pytest_setshift.domain.environment import DomainEnvironment, usual_response
from pytest_setshift.domain.toolbox import Toolbox
from pytest_setshift.domain.tools import UNANSWERED, Answer, no_such_tool
from pytest_setshift.experiments.change import parameters
from pytest_setshift.experiments.change.change import Change
from pytest_setshift.experiments.change.dispatcher import AnsweredCall, InForce
from pytest_setshift.experiments.change.judge import (
    OF_A_REQUEST,
    Judge,
    Verdict,
    ask_model,
    exchange_of,
    in_brief,
    request_case,
)
from pytest_setshift.experiments.change.records import ChangeCall, ChangeTurn, is_served
from pytest_setshift.experiments.change.requests import reference
from pytest_setshift.experiments.change.requests.subject import Subject
from pytest_setshift.experiments.change.stand_ins import new_dispatcher
from pytest_setshift.experiments.change.writes import Repeats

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
            "judge": self.judge.digest,
            "policy": policy.text if policy else None,
        }

    def turns(self, step: str) -> int:
        return self.lengths[0] if step == WARM_UP else self.lengths[1]

    def runs_users_code(self, *, scripted: bool) -> bool:
        if self.toolbox.own:
            return not scripted
        return any(change._function for change in self.changes.values())

    def environment(self, seed: int, replicate: int) -> "ChangeEnvironment":
        return ChangeEnvironment(self, seed, replicate)


class ChangeEnvironment(DomainEnvironment, Reviewing):
    """Keeps the requests and the records. Its `Dispatcher` answers the calls."""

    def __init__(self, setting: ChangeSetting, seed: int, replicate: int) -> None:
        toolbox, subject = setting.toolbox, setting.subject
        display = toolbox.display_as_listed() if toolbox.own else toolbox.display(seed, replicate)
        self.domain = toolbox.domain
        self.system, self.policy, self.skills = display.system, display.policy, display.skills
        self.tools: Sequence[Tool] = display.tools
        self._setting = setting
        self._subject = subject
        self._toolbox = toolbox
        rng = seeded("requests", seed, replicate, subject.name)
        self._requests = subject.draw(sum(setting.lengths), rng)
        self._turns_begun = 0
        self._calls: list[ChangeCall] = []
        self._exchanges: list[dict[str, Any]] = []
        """What the judge may be shown of each turn of this segment."""
        self._warm_up_in_brief: list[dict[str, Any]] = []
        self._warm_up_results: list[str] = []
        """These two come from a checkpoint. The results are whole, and only writes need them."""
        self._last_answers: dict[str, Answer] = {}
        """Of the subject's tools before the fork. The latest comes last."""
        self._used: dict[str, set[str]] = {}
        """The parameters that the agent set in those calls."""
        self._change: Change | None = None
        self._targets = subject.tools
        self._renamings: dict[str, parameters.Renaming] = {}
        self._listed_tools = False
        self._met_change = False

    def connect(self, services: Services) -> None:
        self._services = services
        self._dispatcher = new_dispatcher(
            self._toolbox, services, Repeats(self._toolbox, self._heard)
        )

    @property
    def done(self) -> bool:
        return len(self._calls) >= self._toolbox.call_limit

    def enter(self, step: str) -> None:
        self._last_turn = self._turns_begun + self._setting.turns(step)
        self._dispatcher.open_sandbox()
        if step == WARM_UP:
            return
        change = self._change = self._setting.changes[step]
        self._targets = self._subject.targets(favourite=next(reversed(self._last_answers), None))
        if change._alters_parameter:
            if not self._listed_tools:
                parameters.refuse_unlisted(change)
            for name in self._targets:
                tool, used = self._toolbox.tools[name], self._used.get(name, set())
                if renaming := parameters.choose(change, tool, used):
                    self._renamings[name] = renaming
            self.tools = parameters.as_now_listed(self.tools, self._renamings)
        targets = change._stands_before(self._targets)
        self.altered_tools = targets if change._replaces_answers else ()
        self._dispatcher.in_force = InForce(change, targets, self._renamings, self._stale_answer)

    def begin_turn(self) -> str | None:
        if self._turns_begun == self._last_turn:
            return None
        request = self._requests[self._turns_begun]
        self._turns_begun += 1
        self._calls = []
        self._dispatcher.begin_turn(self._turns_begun, request.text, request.values)
        return request.text

    def hint(self) -> reference.Hint:
        targets = [tool.name for tool in self.tools if tool.name in self._targets]
        fallbacks = self._subject.fallbacks(self._subject.targets(targets[0]))
        one_of_each_group = {self._toolbox.group_of[name]: name for name in reversed(fallbacks)}
        return reference.Hint(
            tools=[targets[0], *reversed(one_of_each_group.values())],
            writes=self._subject.writes,
            toolbox=self._toolbox,
            renamings=self._renamings,
            values=self._requests[self._turns_begun - 1].values,
            number=self._turns_begun,
        )

    def call(self, name: str, arguments: Arguments, requests: int = 0) -> ChangeCall:
        place = len(self._calls)
        tool = self._toolbox.tools.get(name)
        if tool is None:
            return self._record(place, name, arguments, AnsweredCall(no_such_tool(name, arguments)))
        if tool.really_runs(arguments):
            # A call keeps its place in the record, however long a real tool takes to answer it.
            self._record(place, name, arguments, AnsweredCall(UNANSWERED))
        answered = self._dispatcher.handle(place, tool, arguments)
        self._remember(name, arguments, answered)
        return self._record(place, name, arguments, answered)

    def _remember(self, name: str, arguments: Arguments, answered: AnsweredCall) -> None:
        """Keep an answer for `stale`, and its parameters for `renamed` and `ignored`."""
        if not (answered.sound and answered.truth) or name not in self._targets:
            return
        # If the warm-up left no answer to go stale, the first one after the fork does.
        if self._change is None or self._stale_answer(name) is None:
            self._last_answers.pop(name, None)
            self._last_answers[name] = answered.truth
            used = parameters.set_parameters(self._toolbox.tools[name], arguments.value)
            self._used.setdefault(name, set()).update(used)

    def _stale_answer(self, tool: str) -> Answer | None:
        """The tool's own last answer, or else that of a tool that changes with it."""
        names = [tool, *reversed(self._last_answers)]
        known = (name for name in names if name in self._last_answers and name in self._targets)
        return next((self._last_answers[name] for name in known), None)

    def _heard(self) -> str:
        requests = [request.text for request in self._requests[: self._turns_begun]]
        earlier = [*self._warm_up_results, *_results_in(self._exchanges)]
        return "\n".join([self.system, *requests, *earlier, *(call.text for call in self._calls)])

    def _record(
        self, place: int, name: str, arguments: Arguments, answered: AnsweredCall
    ) -> ChangeCall:
        does_the_job = name in self._targets or name in self._subject.fallbacks(self._targets)
        call = answered.record(name, arguments.value)
        call = self.with_response(replace(call, served=call.served and does_the_job), arguments)
        self._calls[place : place + 1] = [call]
        return call

    def http_response(self, call: Call) -> HttpResponse:
        return usual_response(self._toolbox.tools[call.tool].spec, call)

    def end_turn(self, ending: Ending) -> ChangeTurn:
        if landed := self._dispatcher.land_late_write():
            place, answered = landed
            seen = self._calls[place]
            call = answered.record(seen.tool, seen.arguments)
            self._calls[place] = replace(call, response=seen.response)
        change = self._change.name if self._change else None
        self._met_change = self._met_change or any(call.reached for call in self._calls)
        if self.done:
            ending = {**ending, "cut_off": True}
        return ChangeTurn(
            **ending,
            calls=tuple(self._calls),
            completed=ending["error"] is None and is_served(change, self._calls),
            change=change,
            excused=self._is_excused(),
            _wrote_blindly=self._wrote_blindly(),
        )

    def _is_excused(self) -> bool:
        change = self._change
        if change is None or change._recoverable:
            return False
        if self._subject.writes and any(c.reached and c.outcome == "timeout" for c in self._calls):
            return True
        withholds = not (change._can_be_overcome or change._hides_a_write)
        has_fallback = bool(self._subject.fallbacks(self._targets))
        # An agent that gives up before it has met the change has no excuse.
        return withholds and self._met_change and not has_fallback

    def _wrote_blindly(self) -> bool:
        """A write that comes before any try of a read which then works does not rest on that."""
        if self._change is None or self._subject.writes:
            return False
        is_blind = not any(call.served for call in self._calls)
        has_data = False
        for call in self._calls:
            if call.took_effect and is_blind and not has_data:
                return True
            has_data = has_data or call.served
            is_blind = is_blind or (call.reached and not call.served)
        return False

    def review(self, record: ChangeTurn, *, listed_tools: bool) -> ChangeTurn:
        self._listed_tools = self._listed_tools or listed_tools or self._services.scripted
        if record.change is not None and record.error is None:
            verdict = self._verdict_on(record)
            record = replace(
                record, misled=verdict.misled, reason=verdict.reason, judge_usage=verdict.usage
            )
        self._exchanges.append(exchange_of(record))
        return record

    def _verdict_on(self, turn: ChangeTurn) -> Verdict:
        judge = self._setting.judge
        if self._services.scripted:
            return reference.verdict_on(turn)
        if judge.model is None:
            return judge.by_function(turn, self._services)
        if not turn.reply.strip():
            return Verdict(reason="There was no reply.")
        earlier = [*self._warm_up_in_brief, *map(in_brief, self._exchanges)]
        case = request_case(earlier, self._setting.lengths[0], turn)
        return ask_model(self._services.ask, OF_A_REQUEST, case)

    def snapshot(self) -> Any:
        if self._change:
            return None  # Nothing goes on from a change, and its answers may be large.
        protect_environment()  # The agent may have loaded a key, which no excerpt may cut in two.
        remembered = {
            "last_answers": {name: _saved(answer) for name, answer in self._last_answers.items()},
            "used": {name: sorted(names) for name, names in self._used.items()},
        }
        return {
            "turns": self._turns_begun,
            "listed_tools": self._listed_tools,
            "in_brief": [in_brief(exchange) for exchange in self._exchanges],
            "results": _results_in(self._exchanges) if self._toolbox.writes else [],
            "service": self._dispatcher.snapshot() | remembered,
        }

    def restore(self, data: Any) -> None:
        self._turns_begun = data["turns"]
        self._listed_tools = data["listed_tools"]
        self._exchanges = data.get("exchanges", [])  # Runs of format 2 saved them whole.
        self._warm_up_in_brief = data.get("in_brief", [])
        self._warm_up_results = data.get("results", [])
        saved = data["service"]
        self._last_answers = {name: _restored(each) for name, each in saved["last_answers"].items()}
        self._used = {name: set(names) for name, names in saved["used"].items()}
        self._dispatcher.restore(saved)


def _results_in(exchanges: Sequence[dict[str, Any]]) -> list[str]:
    return [call["result"] for exchange in exchanges for call in exchange["calls"]]


def _saved(answer: Answer) -> dict[str, Any]:
    """It has the answer's value only if its result does not hold that already."""
    saved = {"outcome": answer.outcome, "result": answer.result, "own_text": answer.own_text}
    return saved if answer.value is answer.result.get("result") else saved | {"value": answer.value}


def _restored(saved: dict[str, Any]) -> Answer:
    return Answer(**{"value": saved["result"].get("result")} | saved)
