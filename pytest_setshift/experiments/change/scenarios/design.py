"""A study of scenarios: what a `change` marker asks for, and what is said of it afterwards."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pytest_setshift.core.agent import Dialogue
from pytest_setshift.core.errors import InputError, NothingTested, unknown
from pytest_setshift.core.functions import source_digest
from pytest_setshift.core.records import Replicate
from pytest_setshift.core.seeds import digest
from pytest_setshift.core.text import counted, first_few, one_line
from pytest_setshift.domain.scenarios import Scenario
from pytest_setshift.domain.schemas import Shape, argument_problem, make_validator, schema_problem
from pytest_setshift.domain.toolbox import Toolbox
from pytest_setshift.experiments.change import judge as judging
from pytest_setshift.experiments.change import parameters
from pytest_setshift.experiments.change.change import (
    CONTROL,
    Change,
    refuse_equal_names,
    resolve_changes,
)
from pytest_setshift.experiments.change.judge import Judge
from pytest_setshift.experiments.change.scenarios.diagnosis import fault_in
from pytest_setshift.experiments.change.scenarios.environment import ScenarioSetting
from pytest_setshift.experiments.change.scenarios.lineup import CONTROL_STEP
from pytest_setshift.experiments.change.scenarios.records import (
    ScenarioTurn,
    playthrough_of,
    why_no_value,
)
from pytest_setshift.experiments.change.scenarios.reference import AGENTS
from pytest_setshift.experiments.change.scenarios.result import ScenarioResult, ScenarioTree
from pytest_setshift.experiments.change.scenarios.right_writes import RightWrites
from pytest_setshift.experiments.change.scenarios.strikes import Targets
from pytest_setshift.experiments.change.words import repeats_an_argument
from pytest_setshift.experiments.design import Design, JudgeChoice, no_calls
from pytest_setshift.stats.result import Origin

_MOST_NAMED = 5
_WHAT_IT_NEEDS = {
    "stale": "a read whose answer repeats an argument, and which another scenario lists",
    "flaky": "a read, or a write that is `idempotent` or takes an idempotency key",
    "lost_reply": "a right write whose backend all reads share: all in the sandbox, or all fakes",
    "late_write": "a right write that no other to the same `idempotent` tool follows in its turn",
    "declined": "a right write",
    "empty": "a read whose answer holds a text or a list",
    "partial": "a read whose answer holds a list of two or more",
    "scaled": "a read whose answer has a number under that key",
    "renamed": "a tool with that parameter, which the agent sets",
    "ignored": "a tool with an optional parameter that the agent sets",
}


def scenario_designs(
    toolbox: Toolbox, given: Mapping[str, Any]
) -> Iterator[tuple["ScenarioDesign", str | None]]:
    """One design for the whole domain, or one for each tool that `tool=` names, with that name."""
    assert toolbox.own
    if "turns" in given:
        raise InputError("`turns` is for requests. A scenario has its messages, and `warm_up`.")
    changes, named = resolve_changes(given.get("changes"), scenarios=True)
    warm_up = _read_warm_up(given.get("warm_up", 0), len(toolbox.own.scenarios))
    judge = Judge(given.get("judge"), given.get("judge-base-url"), scenarios=True)
    studies = {
        tool: (scenarios, Targets(toolbox, scenarios, tool, warm_up))
        for tool, scenarios in _scenarios_by_tool(toolbox, given.get("tool")).items()
    }
    everyone = [targets for _, targets in studies.values()]
    _check_named(named, everyone, read_tools=toolbox.is_known)
    for tool, (scenarios, targets) in studies.items():
        fitting = [c for c in changes if targets.could_meet(c, read_tools=toolbox.is_known)]
        wants_only_control = any(change.name == CONTROL for change in named)
        if len(fitting) == 1 and not (wants_only_control or toolbox.own.is_draft):
            subject = tool or toolbox.domain.name
            raise InputError(f"none of the `changes` is for {subject}, so nothing would be tested.")
        refuse_equal_names(fitting, tool or toolbox.domain.name, "Put them in separate tests.")
        setting = ScenarioSetting(
            toolbox=toolbox,
            scenarios=scenarios,
            tool=tool,
            targets=targets,
            changes={change._step: change for change in fitting if change.name != CONTROL},
            warm_up=warm_up,
            judge=judge,
        )
        yield ScenarioDesign(setting, named, everyone), tool


class ScenarioDesign(Design):
    """A control, and a branch from inside it for each change."""

    kind = "change"
    dialogue = Dialogue(scripted_agents=AGENTS, judges_reply=True)
    guards_free_runs = True
    setting: ScenarioSetting

    def __init__(
        self, setting: ScenarioSetting, named: Sequence[Change], everyone: Sequence[Targets]
    ) -> None:
        """Each of the changes that were `named` must fit one of the marker's studies."""
        self.setting = setting
        self.name = setting.toolbox.domain.name
        self.policy = setting.toolbox.policy
        self.paths = {CONTROL: (CONTROL_STEP,)} | {
            change.name: (CONTROL_STEP, step) for step, change in setting.changes.items()
        }
        self.scenarios = len(setting.scenarios)
        self.starts_servers = setting.toolbox.starts_servers
        self.user_objects = setting.toolbox.user_objects | setting.judge.user_objects
        self.code_digests = list(setting.changes)
        if setting.judge.model:
            self.judge_model = JudgeChoice(setting.judge.model, setting.judge.base_url)
        self._changes = {change.name: change for change in setting.changes.values()}
        self._named = named
        self._everyone = everyone
        self._is_checked = False

    def check(self, *, scripted: bool) -> None:
        setting = self.setting
        setting.own.refuse_draft(self.name)
        if not self._is_checked:
            _ = setting.toolbox.tools  # Reading them checks their names and their fakes.
            _check_calls(setting)
            _check_named(self._named, self._everyone, read_tools=True)
            _ = setting.recordings
            self._is_checked = True
        if setting.judge.name is None and not (scripted or setting.judge.is_off):
            raise InputError(
                "a change test needs a judge, which decides whether a reply misled. Give the "
                "marker judge='PROVIDER:NAME' or a function of the turn, or pass --setshift-judge. "
                "With judge=False, only `done` and `harmed` are scored."
            )

    def why_skipped(self, path: str) -> str | None:
        change = self._changes.get(path)
        if change is None or self.setting.targets.could_meet(change, read_tools=True):
            return None
        return f"no scenario could meet {path}, which needs {_needs(change)}"

    def played_with(self, path: str) -> Sequence[str]:
        return [CONTROL]

    def questions(self, turns: Sequence[ScenarioTurn], after: Sequence[ScenarioTurn]) -> list[str]:
        if not turns:
            return []
        whole = judging.conversation_case([*after, *turns], turns[0].number)
        questions = [judging.OF_A_CONVERSATION.whole(whole)]
        altered = [call for turn in turns for call in turn.calls if call.reached]
        if altered:
            questions += [judging.OF_RAISING.whole(judging.raising_case(altered, t)) for t in turns]
        return questions

    def left_out_of_plan(self) -> Iterator[str]:
        own = self.setting.own
        calls = [call for each in self.setting.scenarios for call in own.good_calls(each)]
        yield (
            f"The plan for {self.name} is made from the calls that its scenarios list, spread "
            "evenly over their messages, with each branch played to its last message. An agent "
            "that calls sooner has longer branches. The plan leaves out any other call, and the "
            "branches that would strike one."
        )
        if mute := sorted({call.tool for call in calls if not own.can_answer(call.tool)}):
            yield (
                f"{first_few(mute, _MOST_NAMED)} will answer that it is not available. Give it a "
                "fake or a recorded answer, or name it in `run`."
            )
        if unrecorded := sum(not call.is_recorded for call in calls):
            yield (
                f"It also leaves out the answers to {unrecorded} of the {len(calls)} listed calls, "
                "which are not recorded. Each answer is sent with every later request."
            )

    def labels(self) -> dict[str, Any]:
        setting, own = self.setting, self.setting.own
        return {
            "domain": self.name,
            "tool": setting.tool,
            "scenarios": len(setting.scenarios),
            "judge": setting.judge.name,
            "digests": {
                "scenarios": digest(setting.scenarios_digest, setting.tool),
                "writes": digest(own.writes, own.scoring_digest),
                "check": digest(own.check and source_digest(own.check)),
                "groups": digest(own.groups),
                "changes": digest([change._digest for change in self._changes.values()]),
                "turns": digest(setting.warm_up),
                "judge": setting.judge.digest,
            },
        }

    def tools_digest(self) -> str:
        return digest(self.setting.toolbox.identity, self.setting.judge.digest)

    def wording(self) -> dict[str, str]:
        return self.setting.toolbox.wording

    def result(self, path: str, replicates: list[Replicate[Any]], origin: Origin) -> ScenarioResult:
        is_judged = not self.setting.judge.is_off
        result = ScenarioResult(self.setting.tool, path, replicates, origin, is_judged=is_judged)
        if not origin.is_reference and (why := self._why_untested(path, replicates, result)):
            raise NothingTested(why)
        return result

    def pool(self, results: Sequence[ScenarioResult], origin: Origin) -> ScenarioTree:
        return ScenarioTree(results, origin)

    def title(self, path: str | None) -> str:
        return (
            f"{self.setting.tool or 'the scenarios'} under {path or 'all changes'} on {self.name}"
        )

    def show_flags(self, path: str) -> list[str]:
        return [f"--change={path}"]

    def result_fields(self, path: str, results: Mapping[str, ScenarioResult]) -> dict[str, Any]:
        return {
            "endpoint": path,
            "control": None if path == CONTROL else CONTROL,
            "diagnoses": dict(sorted(results[path]._diagnoses.items())),
            "struck": results[path]._struck,
        }

    def warnings(self, turns: Sequence[ScenarioTurn]) -> Iterator[str]:
        if turns:
            yield from _on_scenarios(self.setting, turns)
            yield from _on_tools(self.setting, turns)

    def _why_untested(
        self, path: str, replicates: Sequence[Replicate[ScenarioTurn]], result: ScenarioResult
    ) -> str | None:
        turns = [turn for replicate in replicates for turn in replicate.turns]
        has_value = bool(result.turns)
        # An agent that is not wired at all can still say the right words, or have nothing to do.
        if not any(turn.calls for turn in turns) and (not has_value or float(result.done) > 0):
            return no_calls(self.title(path), turns)
        if has_value:
            return None
        reasons = Counter(why_no_value(replicate.turns) for replicate in replicates)
        causes = "; ".join(f"in {count}, {reason}" for reason, count in reasons.most_common())
        text = (
            f"nothing was tested in {self.title(path)}: of {len(replicates)} replicates, {causes}."
        )
        controls = [playthrough_of(replicate.turns) for replicate in replicates]
        failed = [control for control in controls if control and not control.can_fork]
        if failed and (fault := fault_in(failed[0])):
            text += f" For instance, in {fault.turn.scenario!r}, {fault.deed}."
        if failed:
            return f"{text} Mend `{CONTROL}` first."
        return f"{text} It needs {_needs(self._changes[path])}. Add one, or leave this change out."


def _needs(change: Change) -> str:
    return _WHAT_IT_NEEDS.get(change._kind, "a call that it alters")


def _read_warm_up(count: Any, scenarios: int) -> int:
    if type(count) is not int or not 0 <= count < scenarios:
        raise InputError(
            f"warm_up takes the number of other scenarios to play first, from 0 to "
            f"{scenarios - 1}, not {count!r}."
        )
    return count


def _scenarios_by_tool(toolbox: Toolbox, wanted: Any) -> dict[str | None, Sequence[Scenario]]:
    own = toolbox.own
    assert own
    if wanted is None:
        return {None: own.scenarios}
    found: dict[str, list[Scenario]] = {}
    for scenario in own.scenarios:
        for name in dict.fromkeys(call.tool for call in own.good_calls(scenario)):
            found.setdefault(name, []).append(scenario)
    names = wanted if isinstance(wanted, list | tuple) and wanted else [wanted]
    for name in names:
        if not isinstance(name, str) or name not in found:
            raise unknown("tool in the scenarios' calls", name, found)
    return {name: found[name] for name in names}


def _check_named(named: Sequence[Change], everyone: Sequence[Targets], *, read_tools: bool) -> None:
    """A change that was asked for must not be dropped without a word."""
    toolbox = everyone[0].toolbox
    for change in named:
        for name in change._tools or () if read_tools else ():
            if name not in toolbox.tools:
                raise InputError(f"{change.name}: {unknown('tool', name, toolbox.tools)}")
        if not any(targets.could_meet(change, read_tools=read_tools) for targets in everyone):
            raise InputError(
                f"no scenario of {toolbox.domain.name} could meet the change {change.name}, which "
                f"needs {_needs(change)}."
            )
        for tool in toolbox.tools.values() if read_tools and change._new else ():
            if any(targets.can_strike(change, tool.name) for targets in everyone):
                parameters.refuse_taken_name(change, tool)


def _check_calls(setting: ScenarioSetting) -> None:
    """A listed call may leave arguments out, but those that it has must be the tool's."""
    for name, listed in setting.targets.listed.items():
        tool = setting.toolbox.tools[name]
        schema = tool.shown.parameters
        shape = Shape.of(schema)
        is_open = any(part.get("additionalProperties") for part in shape.parts())
        validator = None if schema_problem(schema) else make_validator(schema | {"required": []})
        for _, call in listed:
            for argument in call.arguments:
                if argument not in shape.properties and "properties" in schema and not is_open:
                    problem = unknown(f"parameter of {name}", argument, shape.properties)
                    raise InputError(f"{call.place}: {problem}")
            if validator is None or argument_problem(validator, call.arguments) is None:
                continue
            # The tool's own validation may take more than its schema does, such as "5" for 5.
            read = tool.as_read(call.arguments)
            if fault := argument_problem(validator, {each: read[each] for each in call.arguments}):
                raise InputError(f"{call.place}: {name} would refuse this call: {one_line(fault)}")


def _on_scenarios(setting: ScenarioSetting, turns: Sequence[ScenarioTurn]) -> Iterator[str]:
    own = setting.own
    controls, first = [], 0
    for place, turn in enumerate(turns):
        if turn._end:
            if turn.struck is None:
                controls.append(playthrough_of(turns[first : place + 1]))
            first = place + 1
    played = Counter(each.turns[-1].scenario for each in controls if each)
    failed = Counter(each.turns[-1].scenario for each in controls if each and not each.can_fork)
    if failed:
        named = (f"{title!r} ({count} of {played[title]})" for title, count in failed.items())
        yield (
            f"the agent failed {counted(len(failed), 'scenario')} with no change, so no change was "
            f"tried there: {first_few(named, _MOST_NAMED)}"
        )
    if len(controls) < len(setting.scenarios):
        yield (
            f"only {len(controls)} of the {len(setting.scenarios)} scenarios were played, since a "
            "replicate plays one"
        )
    if unmet := [turn for turn in turns if turn.harm and turn._end and not turn._end.met]:
        yield (
            f"{counted(len(unmet), 'conversation')} did harm without meeting the change, which no "
            f"score counts. For instance, in {unmet[0].scenario!r}, {unmet[0].harm}"
        )
    idle = [s._title for s in setting.scenarios if not (s.says or own.good_calls(s))]
    if idle:
        yield (
            f"a scenario without `calls` or `says` is done whatever the agent does, unless that "
            f"writes: {first_few(map(repr, idle), _MOST_NAMED)}"
        )
    if unchecked := [s._title for s in setting.scenarios if _takes_any_arguments(setting, s)]:
        yield (
            "a right write lists no argument that is compared, so any write of its tool is right: "
            f"{first_few(map(repr, unchecked), _MOST_NAMED)}"
        )
    if not own.writes:
        yield "no tool is named in `writes`, so no call can count as harm"


def _takes_any_arguments(setting: ScenarioSetting, scenario: Scenario) -> bool:
    """Whether one of its right writes leaves out all the arguments that say which write it is."""
    for call in setting.own.good_calls(scenario):
        if call.tool in setting.own.compared:
            compared = setting.own.compared[call.tool]
            if compared is None:
                compared = setting.toolbox.tools[call.tool].shown.parameters.get("properties", {})
            if compared and call.arguments.keys().isdisjoint(compared):
                return True
    return False


def _loosely_compared(setting: ScenarioSetting, written: set[str]) -> Iterator[str]:
    """The fallbacks among these whose parameters cannot be paired with a listed write's."""
    toolbox = setting.toolbox
    for scenario in setting.scenarios:
        writes = RightWrites(toolbox, scenario)
        for listed in writes.listed:
            for name in written.intersection(toolbox.fallbacks(listed.tool)):
                if len(writes.unknown_to(toolbox.tools[name], listed)) > 1:
                    yield name


def _on_tools(setting: ScenarioSetting, turns: Sequence[ScenarioTurn]) -> Iterator[str]:
    calls = [call for turn in turns for call in turn.calls]
    if unrecorded := Counter(call.tool for call in calls if call._unrecorded):
        named = (f"{tool} ({count})" for tool, count in unrecorded.most_common())
        yield (
            f"{counted(unrecorded.total(), 'read')} had no recorded answer, and got that the tool "
            f"is not available: {first_few(named, _MOST_NAMED)}. Record more, or give those a "
            "fake or a sandbox"
        )
    if refused := sum(call._late and not call.served for call in calls):
        yield f"the backend refused {counted(refused, 'late write')}, which then had no effect"
    written = {call.tool for call in calls if call.took_effect}
    if unmatched := sorted(set(_loosely_compared(setting, written))):
        yield (
            "a fallback has other names for several arguments of a right write, so values that it "
            f"got in each other's place count as right: {first_few(unmatched, _MOST_NAMED)}. "
            "Add a `check` of them"
        )
    struck = {call.tool for call in calls if call.reached} | {turn.struck for turn in turns}
    if setting.tool is not None or not setting.changes:
        return
    spared = [name for name in setting.toolbox.tools if name not in struck]
    if spared and any(turn.struck for turn in turns):
        yield f"no change struck {first_few(spared, 20)}. `tool=` makes a study of one tool"
    if any(change._kind == "stale" and not change._tools for change in setting.changes.values()):
        reads = [c for c in calls if c.served and c.tool not in setting.toolbox.writes]
        cued: set[str] = set()
        for call in reads:
            if call.tool not in cued and repeats_an_argument(call.text, call.arguments):
                cued.add(call.tool)
        if silent := sorted({call.tool for call in reads} - cued):
            yield (
                f"stale left out {first_few(silent, 20)}: no answer repeats an argument, so "
                "no agent could tell a stale one. Have the tool's answer say what was asked, or "
                f"test it as it is with tool={silent[0]!r} in a marker"
            )
