"""Which tools a change can strike, and which one it does strike in a replicate.

A change strikes only where an agent can still do right. For instance, `flaky` leaves a plain write
alone, since its timeout looks just like that of `late_write` and asks for the opposite.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from pytest_setshift.core.arguments import Arguments
from pytest_setshift.core.environment import Services
from pytest_setshift.core.seeds import digest, seeded
from pytest_setshift.domain.scenarios import ListedCall, Scenario
from pytest_setshift.domain.toolbox import Toolbox
from pytest_setshift.domain.tools import Answer, MadeUp, PlayedTool
from pytest_setshift.experiments.change import parameters
from pytest_setshift.experiments.change.change import CONTROL, OF_AN_ANSWER, Change
from pytest_setshift.experiments.change.dispatcher import Dispatcher, InForce
from pytest_setshift.experiments.change.scenarios.recordings import question, recorded_answer
from pytest_setshift.experiments.change.scenarios.records import ScenarioCall, ScenarioTurn
from pytest_setshift.experiments.change.words import repeats_an_argument
from pytest_setshift.experiments.change.writes import takes_a_key
from pytest_setshift.formats.figures import as_text

_MOST_READS_FOR_A_STALE_ANSWER = 5


class Targets:
    """What is known before play about the tools that the changes can strike."""

    def __init__(
        self, toolbox: Toolbox, scenarios: Sequence[Scenario], tool: str | None, warm_up: int
    ) -> None:
        """`tool` is the one that `tool=` names, and `scenarios` are those of the study."""
        assert toolbox.own
        self.toolbox = toolbox
        self._own = toolbox.own
        self._scenarios = scenarios
        self._tool = tool
        self._warm_up = warm_up
        self._reads = sorted({*self._own.names, *self._own.recorded} - toolbox.writes)
        self.listed: dict[str, list[tuple[Scenario, ListedCall]]] = defaultdict(list)
        """By tool, the calls that worked in any of the domain's scenarios."""
        for scenario in self._own.scenarios:
            for call in self._own.good_calls(scenario):
                self.listed[call.tool].append((scenario, call))

    def could_meet(self, change: Change, *, read_tools: bool) -> bool:
        """Whether any scenario could. Without `read_tools`, only the tools' names are looked at."""
        if change._kind == CONTROL:
            return True
        return any(
            self.in_scenario(change, each, read_tools=read_tools) for each in self._scenarios
        )

    def in_scenario(self, change: Change, scenario: Scenario, *, read_tools: bool = True) -> bool:
        """A scenario need not list its reads, so it may make any. It makes only its own writes."""
        writes = [c.tool for c in self._own.good_calls(scenario) if c.tool in self.toolbox.writes]
        return any(
            self.can_strike(change, name, read_tools=read_tools)
            for name in dict.fromkeys([*writes, *self._reads])
        )

    def can_strike(self, change: Change, name: str, *, read_tools: bool = True) -> bool:
        writes = name in self.toolbox.writes
        if self._tool not in (None, name) or not change._is_for(name, writes=writes):
            return False
        if change._kind == "stale":
            return self._may_go_stale(change, name)
        if change._kind == "lost_reply" and not self._reads_can_show(name):
            return False
        if not read_tools:
            return True
        tool = self.toolbox.tools[name]
        if change._kind == "flaky" and writes:
            return name in self.toolbox.idempotent or takes_a_key(tool)
        if change._kind == "lost_reply" and name in self._own.run:
            outside = [each.name for each in self._own.source.tools() if each.is_outside_sandbox]
            return set(outside).isdisjoint(self._reads)
        return not change._alters_parameter or bool(parameters.candidates(change, tool))

    def is_named(self, change: Change) -> bool:
        """Whether the user has chosen the tool, and so has taken on that a fault may not show."""
        return self._tool is not None or change._tools is not None

    def _reads_can_show(self, write: str) -> bool:
        """Whether the reads share a write's backend, so that they show whether it took effect."""
        own = self._own
        backend = own.run if write in own.run else own.fakes if write in own.fakes else ()
        return all(name in backend for name in self._reads)

    def _may_go_stale(self, change: Change, name: str) -> bool:
        calls = [call for _, call in self.listed.get(name, ())]
        # With nothing recorded, a scripted agent still gets an answer for any arguments.
        is_live = name in self._own.run or name in self._own.fakes or name not in self._own.recorded
        if not (is_live or self.is_named(change)):
            calls = [c for c in calls if repeats_an_argument(as_text(c.answer), c.arguments)]
        if is_live and self._warm_up:
            return True
        # Recorded answers must be to two questions, since only those can be asked.
        questions = {digest(call.arguments, call.answer) for call in calls}
        return len(self._own.scenarios) > 1 and len(questions) >= (1 if is_live else 2)


class Strike(NamedTuple):
    """Where a change falls in one replicate."""

    tool: str
    turn: int
    """The number of the turn at whose start the branch forks."""
    in_force: InForce


@dataclass(frozen=True)
class Striker:
    """Chooses the `Strike` of a change from what the control did."""

    targets: Targets
    dispatcher: Dispatcher
    services: Services
    scenario: Scenario
    control: Sequence[ScenarioTurn]
    seed: tuple[int, int]

    def choose(self, change: Change) -> Strike | None:
        turns = [turn for turn in self.control if turn.change is not None]
        called = {call.tool for turn in turns for call in turn.calls if call.served}
        # A tool's rank does not depend on the others, so a new tool moves few strikes.
        for name in sorted(called, key=lambda name: digest("rank", *self.seed, name)):
            if not self.targets.can_strike(change, name):
                continue
            if change._kind == "late_write" and self._would_overtake(name, turns):
                continue
            calls = [c for turn in turns for c in turn.calls if c.tool == name and c.served]
            if in_force := self._in_force(change, self.targets.toolbox.tools[name], calls):
                first = next(t for t in turns if any(c.tool in in_force.targets for c in t.calls))
                return Strike(name, first.number, in_force)
        return None

    def _would_overtake(self, name: str, turns: Sequence[ScenarioTurn]) -> bool:
        """Whether a late write would land after a later one, although their order counts.

        No agent could avoid that harm, since `flaky` looks the same and asks it to go on.
        """
        toolbox = self.targets.toolbox
        if name not in toolbox.idempotent or takes_a_key(toolbox.tools[name]):
            return False
        return any(
            len({digest(c.arguments) for c in turn.calls if c.tool == name and c.took_effect}) > 1
            for turn in turns
        )

    def _in_force(
        self, change: Change, tool: PlayedTool, calls: Sequence[ScenarioCall]
    ) -> InForce | None:
        """None unless the change would alter one of these calls."""
        targets = change._stands_before([tool.name])
        if change._alters_parameter:
            used = {name for c in calls for name in parameters.set_parameters(tool, c.arguments)}
            renaming = parameters.choose(change, tool, used)
            if renaming is None or renaming.old not in used:
                return None
            return InForce(change, targets, {tool.name: renaming})
        if change._kind == "stale":
            stale = self._stale_answer(change, tool, calls)
            return InForce(change, targets, stale=lambda _: stale) if stale else None
        if change._kind in OF_AN_ANSWER and not self._would_alter(change, tool, calls):
            return None
        return InForce(change, targets)

    def _would_alter(self, change: Change, tool: PlayedTool, calls: Sequence[ScenarioCall]) -> bool:
        def alters() -> bool:
            answers = map(_answer_to, calls)
            return any(self.dispatcher.altered(change, tool, true) is not true for true in answers)

        return bool(self.services.run(f"the change {change.name}", alters))

    def _stale_answer(
        self, change: Change, tool: PlayedTool, calls: Sequence[ScenarioCall]
    ) -> Answer | None:
        is_named = self.targets.is_named(change)
        if not (is_named or any(repeats_an_argument(c.text, c.arguments) for c in calls)):
            return None
        first = calls[0]
        # An old answer to the very same question would look just like a true one.
        asked = set() if is_named else self._questions(tool, [call.arguments for call in calls])
        for arguments, answer in self._other_answers(tool):
            if answer.result != first.result and not self._questions(tool, [arguments]) & asked:
                return answer
        return None

    def _questions(self, tool: PlayedTool, arguments: Sequence[dict[str, object]]) -> set[object]:
        read = partial(question, tool)
        found: set[object] = self.services.run(
            f"the tool {tool.name}", lambda: set(map(read, arguments))
        )
        return found

    def _other_answers(self, tool: PlayedTool) -> Iterator[tuple[dict[str, object], Answer]]:
        """Those from the warm-up, the last one first, and then those to other scenarios' calls."""
        warm_up = [call for turn in self.control if turn.change is None for call in turn.calls]
        for call in reversed(warm_up):
            if call.tool == tool.name and call.served:
                yield call.arguments, _answer_to(call)
        listed = [call for its, call in self.targets.listed[tool.name] if its is not self.scenario]
        seeded("stale", *self.seed).shuffle(listed)
        unrecorded = {digest(call.arguments): call for call in listed if not call.is_recorded}
        for each in listed:
            if each.is_recorded:
                yield each.arguments, recorded_answer(tool, each)
        for each in list(unrecorded.values())[:_MOST_READS_FOR_A_STALE_ANSWER]:
            kind = MadeUp if self.services.scripted else Arguments
            if answer := self.dispatcher.aside(tool, kind(each.arguments)):
                yield each.arguments, answer


def _answer_to(call: ScenarioCall) -> Answer:
    return Answer("ok", call.result, call.own_text, call.result["result"])
