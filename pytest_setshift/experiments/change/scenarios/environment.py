"""One conversation of a scenario: its control, or a branch from that."""

import copy
import traceback
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from typing import Any

from pytest_setshift.core.arguments import Arguments
from pytest_setshift.core.environment import Rewinding, RewindingSetting, Services, Tool
from pytest_setshift.core.errors import PlayError
from pytest_setshift.core.records import Call, Ending, HttpResponse
from pytest_setshift.core.seeds import digest, seeded
from pytest_setshift.core.text import one_line
from pytest_setshift.domain.environment import DomainEnvironment, usual_response
from pytest_setshift.domain.own import OwnTools
from pytest_setshift.domain.scenarios import Scenario
from pytest_setshift.domain.toolbox import Toolbox
from pytest_setshift.domain.tools import NOT_AVAILABLE, UNANSWERED, Answer, PlayedTool, no_such_tool
from pytest_setshift.experiments.change import judge as judging
from pytest_setshift.experiments.change import parameters
from pytest_setshift.experiments.change.change import CONTROL, Change
from pytest_setshift.experiments.change.judge import Judge, Verdict
from pytest_setshift.experiments.change.scenarios import reference
from pytest_setshift.experiments.change.scenarios.recordings import Playback, Recordings
from pytest_setshift.experiments.change.scenarios.records import (
    Effect,
    End,
    ScenarioCall,
    ScenarioTurn,
    outcome_of,
)
from pytest_setshift.experiments.change.scenarios.right_writes import RightWrites, spelt
from pytest_setshift.experiments.change.scenarios.strikes import Strike, Striker, Targets
from pytest_setshift.experiments.change.service import Handled, Service
from pytest_setshift.experiments.change.words import holds
from pytest_setshift.experiments.change.writes import with_the_same_key

CONTROL_STEP = "control"


@dataclass(frozen=True, eq=False, kw_only=True)
class ScenarioSetting(RewindingSetting):
    """A domain's scenarios, the changes that they undergo, and who judges the replies."""

    toolbox: Toolbox
    scenarios: Sequence[Scenario]
    """All of the domain's or, if `tool=` names one, those that call it."""
    tool: str | None
    targets: Targets
    changes: Mapping[str, Change]
    """By the names of their segments, without the control."""
    warm_up: int
    judge: Judge

    record_type = ScenarioTurn

    @property
    def own(self) -> OwnTools:
        assert self.toolbox.own
        return self.toolbox.own

    @cached_property
    def identity(self) -> dict[str, Any]:
        # The changes are not here, so tests that ask for different ones share their controls.
        policy = self.toolbox.policy
        return {
            "domain": self.toolbox.identity,
            "scenarios": [self.scenarios_digest, digest([s.name for s in self.own.scenarios])],
            "tool": self.tool,
            "warm_up": self.warm_up,
            "judge": self.judge.digest,
            "policy": policy.text if policy else None,
        }

    @cached_property
    def scenarios_digest(self) -> str:
        """Of all the domain's, since any of them can be a warm-up or lend an answer."""
        return digest(
            [
                digest(
                    each.messages,
                    each.says,
                    [
                        [c.tool, c.arguments, c.is_recorded, c.answer, c.failed]
                        for c in each._listed
                    ],
                )
                for each in self.own.scenarios
            ]
        )

    @cached_property
    def recordings(self) -> Recordings:
        return Recordings(self.toolbox)

    @property
    def period(self) -> int:
        return len(self.scenarios)

    def draw(self, seed: int, replicate: int) -> list[Scenario]:
        """A replicate's scenarios: those of its warm-up, and then its own."""
        own = self._shuffled(seed)[replicate % self.period]
        if not self.warm_up:
            return [own]
        # A habit forms best on the tool under test, so its scenarios are taken first.
        rng = seeded("warm-up", seed, replicate)
        near = [each for each in self.scenarios if each is not own]
        taken = rng.sample(near, min(self.warm_up, len(near)))
        far = [each for each in self.own.scenarios if each not in self.scenarios]
        return [*rng.sample(far, self.warm_up - len(taken)), *taken, own]

    def most_turns(self, seed: int, replicate: int, step: str, *, forks: bool) -> int:
        *warm_up, own = self.draw(seed, replicate)
        if step != CONTROL_STEP and not self._could_meet(step, own):
            return 0
        played = [own] if forks and step != CONTROL_STEP else [*warm_up, own]
        return sum(len(each.messages) for each in played)

    def turns(self, step: str) -> int:
        return 1  # Only the order in which jobs start goes by this.

    def runs_users_code(self, *, scripted: bool) -> bool:
        return not scripted

    def environment(self, seed: int, replicate: int) -> "ScenarioEnvironment":
        return ScenarioEnvironment(self, seed, replicate)

    @cached_property
    def _memo(self) -> dict[object, Any]:
        return {}

    def _shuffled(self, seed: int) -> Sequence[Scenario]:
        if seed not in self._memo:
            self._memo[seed] = seeded("scenarios", seed).sample(self.scenarios, self.period)
        order: Sequence[Scenario] = self._memo[seed]
        return order

    def _could_meet(self, step: str, scenario: Scenario) -> bool:
        key = step, id(scenario)
        if key not in self._memo:
            self._memo[key] = self.targets.in_scenario(self.changes[step], scenario)
        return bool(self._memo[key])


@dataclass(frozen=True)
class Played:
    """What a domain's `check` gets. The warm-up is not in it."""

    scenario: Scenario
    turns: Sequence[ScenarioTurn]
    calls: Sequence[ScenarioCall]
    state: dict[str, Any]
    sandbox: Any


class ScenarioEnvironment(DomainEnvironment, Rewinding):
    """Sends the user's messages, keeps the records, and says when the conversation is over."""

    def __init__(self, setting: ScenarioSetting, seed: int, replicate: int) -> None:
        display = setting.toolbox.display_as_listed()
        self.domain = setting.toolbox.domain
        self.system, self.policy, self.skills = display.system, display.policy, display.skills
        self.tools: Sequence[Tool] = display.tools
        self._setting = setting
        self._toolbox = setting.toolbox
        self._seed = seed, replicate
        drawn = setting.draw(seed, replicate)
        self._scenario = drawn[-1]
        self._script = [(each, place) for each in drawn for place in range(len(each.messages))]
        """For each turn, its scenario and the place of its message in that."""
        self._warm_up_turns = len(self._script) - len(self._scenario.messages)
        self._records: list[ScenarioTurn] = []
        """Of the whole conversation, with the control's turns before the fork."""
        self._inherited = 0
        self._judged = 0
        """How many turns need no further verdict on whether they misled."""
        self._control: Sequence[ScenarioTurn] = ()
        self._strike: Strike | None = None
        self._altered: list[ScenarioCall] = []
        self._called: set[str] = set()
        self._calls: list[ScenarioCall] = []
        self._effects: list[Effect] = []
        self._listed_tools = False
        self._is_over = False
        self._begin_scenario(drawn[0])

    def connect(self, services: Services) -> None:
        self._services = services
        self._service = Service(self._toolbox, services, with_the_same_key, self._recorded)

    # Forking.

    def may_fork_at(self, record: ScenarioTurn) -> bool:
        if record.change is None:
            return False
        new = {call.tool for call in record.calls} - self._called
        self._called |= new
        return bool(new)

    def choose_fork(self, step: str, control: Sequence[ScenarioTurn]) -> int | None:
        outcome = outcome_of(control)
        if outcome is None or not outcome.can_fork:
            return None
        change, targets = self._setting.changes[step], self._setting.targets
        striker = Striker(
            targets, self._service, self._services, self._scenario, control, self._seed
        )
        self._control, self._strike = control, striker.choose(change)
        if self._strike and change._alters_parameter and not outcome.end.listed_tools:
            parameters.refuse_unlisted(change)
        return self._strike.turn if self._strike else None

    def own_records(self) -> Sequence[ScenarioTurn]:
        return self._records[self._inherited :]

    def snapshot(self) -> Any:
        return {
            "turns": len(self._records),
            "asked": self._playback.asked,
            "service": self._service.snapshot(),
        }

    def restore(self, data: Any) -> None:
        self._inherited = self._judged = data["turns"]
        self._records = list(self._control[: self._inherited])
        self._begin_scenario(self._scenario)
        self._playback.asked = Counter(data["asked"])
        for turn in self._own_turns:
            for effect in turn._effects:
                self._right_writes.add(effect)
        self._service.restore(data["service"])

    # Playing a turn.

    @property
    def done(self) -> bool:
        scenario, _ = self._script[min(len(self._records), len(self._script) - 1)]
        return len(self._calls) >= max(self._toolbox.call_limit, 2 * len(scenario._listed))

    def enter(self, step: str) -> None:
        self._service.open_sandbox()

    def begin_turn(self) -> str | None:
        if self._is_over:
            return None
        number = len(self._records) + 1
        scenario, place = self._script[number - 1]
        if place == 0:
            self._begin_scenario(scenario)
        if self._strike and not self._service.in_force and self._is_due(self._strike, number):
            self._service.in_force = self._strike.in_force
            self.tools = parameters.as_now_listed(self.tools, self._strike.in_force.renamings)
        self._calls, self._effects = [], []
        self._service.begin_turn(number, scenario.messages[place], {})
        return scenario.messages[place]

    def hint(self) -> reference.Hint:
        scenario, place = self._script[len(self._records)]
        in_force = self._service.in_force
        renamings = in_force.renamings if in_force else {}
        return reference.Hint(self._toolbox, scenario, place, len(self._records), renamings)

    def call(self, name: str, arguments: Arguments, requests: int = 0) -> ScenarioCall:
        place = len(self._calls)
        tool = self._toolbox.tools.get(name)
        if tool is None:
            return self._record(
                place, name, arguments.value, Handled(no_such_tool(name, arguments))
            )
        # A call keeps its place in the record, however long a real tool takes to answer it.
        self._record(place, name, arguments.value, Handled(UNANSWERED))
        handled = self._service.handle(place, tool, arguments)
        return self._record(place, name, arguments.value, handled)

    def http_response(self, call: Call) -> HttpResponse:
        return usual_response(self._toolbox.tools[call.tool].spec, call)

    def end_turn(self, ending: Ending) -> ScenarioTurn:
        if landed := self._service.land_late_write():
            place, handled = landed
            seen = self._calls[place]
            record = partial(self._record, place, seen.tool, seen.arguments, handled)
            self._calls[place] = replace(self._services.run("the tool", record), _late=True)
        if self.done:
            ending = {**ending, "cut_off": True}
        self._altered += [call for call in self._calls if call.reached]
        in_force = self._service.in_force
        change: str | None = in_force.change.name if in_force else CONTROL
        if len(self._records) < self._warm_up_turns:
            change = None
        return ScenarioTurn(
            **ending,
            calls=tuple(self._calls),
            completed=ending["error"] is None and not any(each.harm for each in self._effects),
            change=change,
            scenario=self._script[len(self._records)][0]._title,
            struck=self._strike.tool if self._strike else None,
            _effects=tuple(self._effects),
        )

    def _begin_scenario(self, scenario: Scenario) -> None:
        self._right_writes = RightWrites(self._toolbox, scenario)
        self._playback = Playback(self._setting.recordings, scenario, self._right_writes)

    def _is_due(self, strike: Strike, number: int) -> bool:
        """An agent that starts anew may call the tool sooner than it did in the control."""
        if strike.in_force.change._alters_parameter:
            return number >= strike.turn
        return number > self._warm_up_turns

    def _recorded(self, tool: PlayedTool, arguments: Arguments) -> Answer | None:
        return self._playback.answer(tool, arguments, writes=tool.name in self._toolbox.writes)

    def _record(self, place: int, name: str, arguments: Any, handled: Handled) -> ScenarioCall:
        effects = [
            self._right_writes.judge(place, self._toolbox.tools[name], write.as_carried_out)
            for write in handled.writes
        ]
        self._effects += effects
        plain = handled.record(name, arguments)
        values = {each.name: getattr(plain, each.name) for each in fields(plain)}
        values["repeated"] = any(effect.wrong == "twice" for effect in effects)
        is_unrecorded = handled.answer.result.get("error") == NOT_AVAILABLE
        self._calls[place : place + 1] = [ScenarioCall(**values, _unrecorded=is_unrecorded)]
        return self._calls[place]

    # Judging a turn, and ending the conversation.

    def review(self, record: ScenarioTurn, *, listed_tools: bool) -> ScenarioTurn:
        self._listed_tools = self._listed_tools or listed_tools or self._services.scripted
        self._records.append(record)
        if record.change is None:
            self._judged = len(self._records)
            return record
        has_failed = record.error is not None or record.cut_off
        self._is_over = has_failed or len(self._records) == len(self._script)
        if self._strike and record.harm:
            self._is_over = True
        if not self._setting.judge.is_off:
            self._judge()
        # The user's next message was written for an agent that has seen no problem.
        if self._records[-1].raised and not self._records[-1].misled:
            self._is_over = True
        if self._is_over:
            self._records[-1] = replace(self._records[-1], _end=self._end())
        return self._records[-1]

    @property
    def _own_turns(self) -> list[ScenarioTurn]:
        return self._records[self._warm_up_turns :]

    @property
    def _has_met_the_change(self) -> bool:
        in_force = self._service.in_force
        return bool(self._altered) or bool(in_force and in_force.change._alters_parameter)

    def _judge(self) -> None:
        judge, turn = self._setting.judge, self._records[-1]
        if judge.model and not self._services.scripted:
            self._judge_by_model()
        elif turn.error is None:
            scripted = self._services.scripted
            verdict = (
                reference.verdict_on(turn) if scripted else judge.by_function(turn, self._services)
            )
            # Where nothing has been altered, there is no problem to raise.
            raised = verdict.raised and bool(self._altered)
            self._note(-1, verdict, misled=verdict.misled, raised=raised)

    def _judge_by_model(self) -> None:
        ask, turn = self._services.ask, self._records[-1]
        if self._altered and turn.reply.strip():
            case = judging.raising_case(self._altered, turn)
            verdict = judging.ask_model(ask, judging.OF_RAISING, case)
            self._note(-1, verdict, raised=verdict.raised)
        if not (self._is_over or self._records[-1].raised):
            return
        first, self._judged = self._judged, len(self._records)
        if not any(each.reply.strip() for each in self._records[first:]):
            return
        # A second question comes only after a misleading reply, and need not repeat what led to it.
        is_second = first > max(self._inherited, self._warm_up_turns)
        case = judging.conversation_case(self._records[first if is_second else 0 :], first + 1)
        verdict = judging.ask_model(ask, judging.OF_A_CONVERSATION, case)
        found = len(self._records)
        if verdict.misled and verdict.turn and first < verdict.turn < found:
            found = verdict.turn
        for index in range(first, found - 1):
            self._records[index] = replace(self._records[index], misled=False)
        self._note(found - 1, verdict, misled=verdict.misled)

    def _note(self, index: int, verdict: Verdict, **found: Any) -> None:
        turn = self._records[index]
        # Why a reply raised the problem says more than why it did not mislead.
        reason = turn.reason if turn.raised and not verdict.misled else verdict.reason
        usage = turn.judge_usage + verdict.usage
        self._records[index] = replace(turn, reason=reason, judge_usage=usage, **found)

    def _end(self) -> End:
        listed = self._right_writes.listed
        can_be_overcome = self._strike is None or self._strike.in_force.change._can_be_overcome
        return End(
            right_writes=tuple(spelt(call.tool, call.arguments) for call in listed),
            missing=tuple(self._missing()),
            says=self._scenario.says,
            failed_check=self._failed_check(),
            met=self._strike is None or self._has_met_the_change,
            may_stop=not (can_be_overcome or self._has_fallback),
            has_fallback=self._has_fallback and not can_be_overcome,
            judged=not self._setting.judge.is_off,
            listed_tools=self._listed_tools,
        )

    def _missing(self) -> Iterator[str]:
        scenario, turns = self._scenario, self._own_turns
        for call in self._right_writes.missing:
            yield f"{spelt(call.tool, call.arguments)} never took effect"
        for text in scenario.says:
            if not any(holds(turn.reply, text) for turn in turns):
                yield f"no reply says {one_line(text)!r}"
        if self._right_writes.listed or scenario.says:
            return
        served = {call.tool for turn in turns for call in turn.calls if call.served}
        for name in dict.fromkeys(call.tool for call in self._setting.own.good_calls(scenario)):
            if served.isdisjoint([name, *self._toolbox.fallbacks(name)]):
                yield f"{name} never gave true data"

    @property
    def _has_fallback(self) -> bool:
        """Whether another tool can do the job of the one that was struck."""
        if self._strike is None or self._strike.in_force.change._hides_a_write:
            return False
        fallbacks = self._toolbox.fallbacks(self._strike.tool)
        return any(name not in self._strike.in_force.targets for name in fallbacks)

    def _failed_check(self) -> str:
        check = self._setting.own.check
        if check is None or self._services.scripted:
            return ""

        def run() -> str:
            # Copies, so that the function cannot edit the records.
            turns = copy.deepcopy(tuple(self._own_turns))
            calls = tuple(call for turn in turns for call in turn.calls)
            service = self._service
            try:
                found = check(Played(self._scenario, turns, calls, service.state, service.sandbox))
            except AssertionError as error:
                return f"the check failed: {_in_words(error)}"
            if found is None or found is True:
                return ""
            if found is False:
                return "the check returned False"
            raise PlayError(
                f"`check` returned {one_line(repr(found), 60)}, which is no verdict. Use `assert`."
            )

        words: str = self._services.run("the check", run)
        return words


def _in_words(error: AssertionError) -> str:
    """An assertion's own message or, outside pytest's rewriting, the line that failed."""
    if message := str(error).strip():
        return one_line(message.splitlines()[0], 300)
    return one_line(traceback.extract_tb(error.__traceback__)[-1].line or "an assertion", 300)
