"""One conversation of a scenario: its control, or a branch from that."""

import copy
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import fields, replace
from functools import partial
from typing import Any

from pytest_setshift.core.arguments import Arguments
from pytest_setshift.core.environment import Rewinding, Services, Tool
from pytest_setshift.core.records import Call, Ending, HttpResponse
from pytest_setshift.core.text import one_line
from pytest_setshift.domain.environment import DomainEnvironment, usual_response
from pytest_setshift.domain.real.tool import NOT_AVAILABLE
from pytest_setshift.domain.scenarios import Scenario
from pytest_setshift.domain.tools import UNANSWERED, Answer, PlayedTool, no_such_tool
from pytest_setshift.experiments.change import parameters
from pytest_setshift.experiments.change.change import CONTROL
from pytest_setshift.experiments.change.dispatcher import AnsweredCall, Dispatcher
from pytest_setshift.experiments.change.scenarios import reference
from pytest_setshift.experiments.change.scenarios.lineup import Lineup
from pytest_setshift.experiments.change.scenarios.recordings import Playback
from pytest_setshift.experiments.change.scenarios.records import (
    Conclusion,
    Effect,
    ScenarioCall,
    ScenarioTurn,
    playthrough_of,
)
from pytest_setshift.experiments.change.scenarios.review import Played, Reviewer, failed_check
from pytest_setshift.experiments.change.scenarios.right_writes import RightWrites, spelt
from pytest_setshift.experiments.change.scenarios.strikes import Strike, Striker
from pytest_setshift.experiments.change.stand_ins import new_dispatcher
from pytest_setshift.experiments.change.words import holds
from pytest_setshift.experiments.change.writes import with_the_same_key


class ScenarioSetting(Lineup):
    """A lineup that can be played."""

    def environment(self, seed: int, replicate: int) -> "ScenarioEnvironment":
        return ScenarioEnvironment(self, seed, replicate)


class ScenarioEnvironment(DomainEnvironment, Rewinding):
    """Sends the user's messages, keeps the records, and says when the conversation is over."""

    def __init__(self, setting: Lineup, seed: int, replicate: int) -> None:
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
        self._dispatcher = self._new_dispatcher()
        self._reviewer = Reviewer(self._setting.judge, services, self._records, self._warm_up_turns)

    def _new_dispatcher(self) -> Dispatcher:
        return new_dispatcher(self._toolbox, self._services, with_the_same_key, self._recorded)

    # Forking.

    def may_fork_at(self, record: ScenarioTurn) -> bool:
        if record.change is None:
            return False
        new = {call.tool for call in record.calls} - self._called
        self._called |= new
        return bool(new)

    def choose_fork(self, step: str, control: Sequence[ScenarioTurn]) -> int | None:
        playthrough = playthrough_of(control)
        if playthrough is None or not playthrough.can_fork:
            return None
        change, targets = self._setting.changes[step], self._setting.targets
        # It may make reads of its own, which the conversation's backend must not see.
        striker = Striker(
            targets, self._new_dispatcher(), self._services, self._scenario, control, self._seed
        )
        self._control, self._strike = control, striker.choose(change)
        if self._strike and change._alters_parameter and not playthrough.end.listed_tools:
            parameters.refuse_unlisted(change)
        return self._strike.turn if self._strike else None

    def own_records(self) -> Sequence[ScenarioTurn]:
        return self._records[self._inherited :]

    def snapshot(self) -> Any:
        return {
            "turns": len(self._records),
            "asked": self._playback.asked,
            "service": self._dispatcher.snapshot(),
        }

    def restore(self, data: Any) -> None:
        self._inherited = fork = data["turns"]
        self._records = list(self._control[:fork])
        self._reviewer = Reviewer(self._setting.judge, self._services, self._records, fork)
        self._begin_scenario(self._scenario)
        self._playback.asked = Counter(data["asked"])
        for turn in self._own_turns:
            for effect in turn._effects:
                self._right_writes.add(effect)
        self._dispatcher.restore(data["service"])
        self._dispatcher.expect(call for turn in self._control[fork:] for call in turn.calls)

    # Playing a turn.

    @property
    def done(self) -> bool:
        scenario, _ = self._script[min(len(self._records), len(self._script) - 1)]
        return len(self._calls) >= max(self._toolbox.call_limit, 2 * len(scenario._listed))

    def enter(self, step: str) -> None:
        self._dispatcher.open_sandbox()

    def begin_turn(self) -> str | None:
        if self._is_over:
            return None
        number = len(self._records) + 1
        scenario, place = self._script[number - 1]
        if place == 0:
            self._begin_scenario(scenario)
        if self._strike and not self._dispatcher.in_force and self._is_due(self._strike, number):
            in_force = self._dispatcher.in_force = self._strike.in_force
            self.tools = parameters.as_now_listed(self.tools, in_force.renamings)
            if in_force.change._may_reshape_answers:
                self.altered_tools = in_force.targets
        self._calls, self._effects = [], []
        self._dispatcher.begin_turn(number, scenario.messages[place], {})
        return scenario.messages[place]

    def hint(self) -> reference.Hint:
        scenario, place = self._script[len(self._records)]
        in_force = self._dispatcher.in_force
        renamings = in_force.renamings if in_force else {}
        return reference.Hint(self._toolbox, scenario, place, len(self._records), renamings)

    def call(self, name: str, arguments: Arguments, requests: int = 0) -> ScenarioCall:
        place = len(self._calls)
        tool = self._toolbox.tools.get(name)
        if tool is None:
            return self._record(
                place, name, arguments.value, AnsweredCall(no_such_tool(name, arguments))
            )
        # A call keeps its place in the record, however long a real tool takes to answer it.
        self._record(place, name, arguments.value, AnsweredCall(UNANSWERED))
        answered = self._dispatcher.handle(place, tool, arguments)
        return self._record(place, name, arguments.value, answered)

    def http_response(self, call: Call) -> HttpResponse:
        return usual_response(self._toolbox.tools[call.tool].spec, call)

    def end_turn(self, ending: Ending) -> ScenarioTurn:
        if landed := self._dispatcher.land_late_write():
            place, answered = landed
            seen = self._calls[place]
            record = partial(self._record, place, seen.tool, seen.arguments, answered)
            self._calls[place] = replace(self._services.run("the tool", record), _late=True)
        if self.done:
            ending = {**ending, "cut_off": True}
        self._altered += [call for call in self._calls if call.reached]
        in_force = self._dispatcher.in_force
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

    def _record(
        self, place: int, name: str, arguments: Any, answered: AnsweredCall
    ) -> ScenarioCall:
        effects = [
            self._right_writes.judge(place, self._toolbox.tools[name], write.as_carried_out)
            for write in answered.writes
        ]
        self._effects += effects
        plain = answered.record(name, arguments)
        values = {each.name: getattr(plain, each.name) for each in fields(plain)}
        values["repeated"] = any(effect.wrong == "twice" for effect in effects)
        is_unrecorded = answered.answer.result.get("error") == NOT_AVAILABLE
        self._calls[place : place + 1] = [ScenarioCall(**values, _unrecorded=is_unrecorded)]
        return self._calls[place]

    # Judging a turn, and ending the conversation.

    def review(self, record: ScenarioTurn, *, listed_tools: bool) -> ScenarioTurn:
        self._listed_tools = self._listed_tools or listed_tools or self._services.scripted
        self._records.append(record)
        if record.change is None:
            return record
        has_failed = record.error is not None or record.cut_off
        self._is_over = has_failed or len(self._records) == len(self._script)
        if self._strike and record.harm:
            self._is_over = True
        self._reviewer.review_last_turn(self._altered, is_over=self._is_over)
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
        in_force = self._dispatcher.in_force
        return bool(self._altered) or bool(in_force and in_force.change._alters_parameter)

    def _end(self) -> Conclusion:
        listed = self._right_writes.listed
        can_be_overcome = self._strike is None or self._strike.in_force.change._can_be_overcome
        return Conclusion(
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
        turns = self.own_records()
        unrecorded = {call.tool for turn in turns for call in turn.calls if call._unrecorded}
        fallbacks = set(self._toolbox.fallbacks(self._strike.tool))
        return bool(fallbacks - unrecorded - set(self._strike.in_force.targets))

    def _failed_check(self) -> str:
        check = self._setting.own.check
        if check is None:
            return ""
        if self._services.scripted:
            self._services.warn("`check` was not run, since the agent is scripted")
            return ""
        # Copies, so that the function cannot edit the records.
        turns = copy.deepcopy(tuple(self._own_turns))
        calls = tuple(call for turn in turns for call in turn.calls)
        played = Played(
            self._scenario, turns, calls, self._dispatcher.state, self._dispatcher.sandbox
        )
        words: str = self._services.run("the check", partial(failed_check, check, played))
        return words
