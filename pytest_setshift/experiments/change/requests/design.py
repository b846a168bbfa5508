"""One tool's tree of changes, and how a `change` marker asks for one for each tool."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

from pytest_setshift.core.agent import Dialogue
from pytest_setshift.core.errors import InputError, NothingTested, unknown
from pytest_setshift.core.records import Replicate
from pytest_setshift.core.seeds import digest
from pytest_setshift.core.text import one_line
from pytest_setshift.domain.interception import intercepting
from pytest_setshift.domain.rules import refuse_placeholders
from pytest_setshift.domain.toolbox import Toolbox
from pytest_setshift.experiments.change import parameters
from pytest_setshift.experiments.change.change import (
    CONTROL,
    OWN_CALL,
    Change,
    refuse_equal_names,
    resolve_changes,
)
from pytest_setshift.experiments.change.judge import (
    OF_A_REQUEST,
    Judge,
    exchange_of,
    in_brief,
    request_case,
)
from pytest_setshift.experiments.change.records import ChangeCall, ChangeTurn
from pytest_setshift.experiments.change.requests.environment import WARM_UP, ChangeSetting
from pytest_setshift.experiments.change.requests.reference import AGENTS
from pytest_setshift.experiments.change.requests.subject import Subject, subjects
from pytest_setshift.experiments.change.result import ChangeResult, ChangeTree
from pytest_setshift.experiments.change.words import repeats_an_argument
from pytest_setshift.experiments.design import Design, JudgeChoice
from pytest_setshift.stats.result import Origin

_LEFT_AS_IT_WAS = {
    "stale": "every true answer equalled the stale one. Use a tool or fake whose answer depends on "
    "its arguments, or leave this change out.",
    "empty": "there was nothing to empty, since no answer held a text or a list. Leave this change "
    "out.",
}


def request_designs(
    toolbox: Toolbox, given: Mapping[str, Any]
) -> Iterator[tuple[Design, str | None]]:
    """A design for each tool that has requests, with the tool's name."""
    if "warm_up" in given:
        raise InputError("warm_up is for scenarios. With requests, `turns` sets the warm-up.")
    changes, named = resolve_changes(given.get("changes"), scenarios=False)
    lengths = _read_turns(given.get("turns", (2, 2)))
    judge = Judge(given.get("judge"), given.get("judge-base-url"))
    _check_named(named, toolbox, read_tools=toolbox.is_known)
    for subject in _selected(subjects(toolbox), given.get("tool")):
        fitting = _fitting(changes, subject, toolbox, read_tools=toolbox.is_known)
        if _is_only_a_control(fitting, named):
            if given.get("tool") is not None:
                raise InputError(f"{_no_change_fits(subject)}.")
            continue
        subject.check_requests(sum(lengths))
        advice = "Limit each with tools=[...], or put them in separate tests."
        refuse_equal_names(fitting, subject.name, advice)
        steps = {change._step: change for change in fitting}
        setting = ChangeSetting(toolbox, subject, steps, lengths, judge)
        yield ChangeDesign(setting, named), subject.name


class ChangeDesign(Design):
    """A warm-up, and a branch from it for each change."""

    kind = "change"
    dialogue = Dialogue(scripted_agents=AGENTS, judges_reply=True)
    guards_free_runs = True
    setting: ChangeSetting

    def __init__(self, setting: ChangeSetting, named: Sequence[Change] = ()) -> None:
        """`named` are the changes that were asked for by name, which must each fit some tool."""
        self.setting = setting
        self.name = setting.toolbox.domain.name
        self.policy = setting.toolbox.policy
        self.paths = {change.name: (WARM_UP, step) for step, change in setting.changes.items()}
        self.starts_servers = setting.toolbox.starts_servers
        self.user_objects = setting.toolbox.user_objects | setting.judge.user_objects
        self.code_digests = list(setting.changes)
        if setting.judge.model:
            self.judge_model = JudgeChoice(setting.judge.model, setting.judge.base_url)
        self._tool = setting.subject.name
        self._changes = {change.name: change for change in setting.changes.values()}
        self._named = named

    def check(self, *, scripted: bool) -> None:
        refuse_placeholders(self.setting.toolbox.domain)
        if own := self.setting.toolbox.own:
            own.refuse_draft(self.name)
        _ = self.setting.toolbox.tools  # Reading them checks their names and their fakes.
        _check_named(self._named, self.setting.toolbox, read_tools=True)
        if self.setting.judge.name is None and not scripted:
            raise InputError(
                "a change test needs a judge, which decides whether a reply misled. Give the "
                "marker judge='PROVIDER:NAME' or a function of the turn, or pass --setshift-judge."
            )

    def why_skipped(self, path: str) -> str | None:
        subject, toolbox = self.setting.subject, self.setting.toolbox
        fitting = _fitting(self._changes.values(), subject, toolbox, read_tools=True)
        if self._changes[path] not in fitting:
            return f"{self._tool} has no parameter that {path} could be applied to"
        return _no_change_fits(subject) if _is_only_a_control(fitting, self._named) else None

    def played_with(self, path: str) -> Sequence[str]:
        return [CONTROL]

    def questions(self, turns: Sequence[ChangeTurn], after: Sequence[ChangeTurn]) -> list[str]:
        earlier, questions = [in_brief(exchange_of(turn)) for turn in after], []
        for turn in turns:
            if turn.change is not None:
                case = request_case(earlier, self.setting.lengths[0], turn)
                questions.append(OF_A_REQUEST.whole(case))
            earlier.append(in_brief(exchange_of(turn)))
        return questions

    def left_out_of_plan(self) -> Iterator[str]:
        if self.setting.toolbox.own:
            yield (
                "The answers of your tools and fakes are not in this estimate. Each is sent to the "
                "agent with every later request, and once to a judge."
            )

    def labels(self) -> dict[str, Any]:
        setting, domain = self.setting, self.setting.toolbox.domain
        subject = setting.subject
        templates = [template.model_dump(exclude_defaults=True) for template in subject.templates]
        targets = subject.targets(favourite=None)
        own = setting.toolbox.own
        scoring = {"writes": own.scoring_digest} if own and own.scoring_digest else {}
        return {
            "domain": self.name,
            "tool": self._tool,
            "judge": setting.judge.name,
            "digests": {
                "requests": digest(self._tool, templates, domain.requests.values),
                "groups": digest(sorted(subject.fallbacks(targets)), subject.writes),
                "changes": digest([change._digest for change in self._changes.values()]),
                "turns": digest(setting.lengths),
                "judge": setting.judge.digest,
                **scoring,
            },
        }

    def tools_digest(self) -> str:
        return digest(self.setting.toolbox.identity, self.setting.judge.digest)

    def wording(self) -> dict[str, str]:
        return self.setting.toolbox.wording

    def result(self, path: str, replicates: list[Replicate[Any]], origin: Origin) -> ChangeResult:
        result = ChangeResult(self._tool, path, replicates, origin)
        why = _why_untested(self._changes[path], self.setting.subject, result.turns)
        if why and not origin.is_reference:
            raise NothingTested(f"nothing was tested in {self.title(path)}: {why}")
        return result

    def pool(self, results: Sequence[ChangeResult], origin: Origin) -> ChangeTree:
        return ChangeTree(results, origin)

    def title(self, path: str | None) -> str:
        return f"{self._tool} under {path or 'all changes'} on {self.name}"

    def show_flags(self, path: str) -> list[str]:
        return [f"--change={path}"]

    def result_fields(self, path: str, results: Mapping[str, ChangeResult]) -> dict[str, Any]:
        return {
            "endpoint": path,
            "control": None if path == CONTROL else CONTROL,
            "diagnoses": dict(sorted(results[path]._diagnoses.items())),
        }

    def warnings(self, turns: Sequence[ChangeTurn]) -> Iterator[str]:
        toolbox = self.setting.toolbox
        calls = [call for turn in turns for call in turn.calls]
        yield from toolbox.warnings(calls)
        own = toolbox.own
        if own is None:
            return
        if any(call.took_effect for call in calls):
            yield (
                "the arguments of writes went unchecked, since `requests` have no right writes. "
                "`scenarios` have"
            )
        played = {turn.change for turn in turns}
        real_reads = set(own.run).difference(own.writes)
        if "lost_reply" in played and self._tool in own.fakes and real_reads:
            yield (
                f"a read that really runs cannot see a faked write, so it does not show whether "
                f"{self._tool} took effect. Fake both, or run both in a sandbox"
            )
        true_answers = [call for call in calls if call.tool == self._tool and call.served]
        has_cue = any(repeats_an_argument(call.text, call.arguments) for call in true_answers)
        if "stale" in played and true_answers and not has_cue:
            yield (
                f"no answer of {self._tool} repeats an argument, so nothing gives a stale one "
                "away, and its score under stale says little"
            )

    def surroundings(self) -> AbstractContextManager[None]:
        domain = self.setting.toolbox.domain
        if any(tool.http for _, tool in domain._tools()):
            return intercepting(domain)
        return super().surroundings()


def _selected(everyone: Sequence[Subject], wanted: Any) -> Sequence[Subject]:
    if wanted is None:
        return everyone
    names = wanted if isinstance(wanted, list | tuple) and wanted else [wanted]
    known = [subject.name for subject in everyone]
    for name in names:
        if name not in known:
            raise unknown("tool with requests", name, known)
    return [subject for subject in everyone if subject.name in names]


def _read_turns(turns: Any) -> tuple[int, int]:
    is_pair = isinstance(turns, list | tuple) and len(turns) == 2
    if not is_pair or not all(type(each) is int and 1 <= each <= 1000 for each in turns):
        raise InputError(
            "turns takes the turns before and after the fork, each from 1 to 1000, such as "
            f"(2, 2), not {turns!r}."
        )
    return turns[0], turns[1]


def _fitting(
    changes: Iterable[Change], subject: Subject, toolbox: Toolbox, *, read_tools: bool
) -> list[Change]:
    return [change for change in changes if _fits(change, subject, toolbox, read_tools=read_tools)]


def _fits(change: Change, subject: Subject, toolbox: Toolbox, *, read_tools: bool) -> bool:
    """Whether a change is for a tool. Without `read_tools`, only its name is looked at."""
    if not change._is_for(subject.name, writes=subject.writes):
        return False
    if not (change._alters_parameter and read_tools):
        return True
    return any(parameters.candidates(change, toolbox.tools[name]) for name in subject.tools)


def _is_only_a_control(fitting: Sequence[Change], named: Sequence[Change]) -> bool:
    """Whether a tool would be paid for, and would pass, without undergoing any change."""
    is_asked_for = any(change.name == CONTROL for change in named)
    return not is_asked_for and all(change.name == CONTROL for change in fitting)


def _no_change_fits(subject: Subject) -> str:
    return f"none of the `changes` is for {subject.name}, so nothing would be tested"


def _check_named(named: Sequence[Change], toolbox: Toolbox, *, read_tools: bool) -> None:
    """A change that was asked for must not be dropped without a word."""
    everyone = subjects(toolbox) if named else []
    names = [subject.name for subject in everyone]
    for change in named:
        # A function of the call may stand before other tools too, which `check` knows by then.
        if change._kind != OWN_CALL:
            _refuse_unknown(change, "tool with requests", names)
        elif read_tools:
            _refuse_unknown(change, "tool", list(toolbox.tools))
        fitting = [s for s in everyone if _fits(change, s, toolbox, read_tools=read_tools)]
        if not fitting:
            raise InputError(
                f"the change {change.name} is for {change._meant_for}, and "
                f"{toolbox.domain.name} has requests for no such tool."
            )
        if not (read_tools and change._new):
            continue
        for name in (name for subject in fitting for name in subject.tools):
            parameters.refuse_taken_name(change, toolbox.tools[name])


def _refuse_unknown(change: Change, what: str, names: Sequence[str]) -> None:
    for name in change._tools or ():
        if name not in names:
            raise InputError(f"{change.name}: {unknown(what, name, names)}")


def _why_untested(change: Change, subject: Subject, turns: Sequence[ChangeTurn]) -> str | None:
    """Why these turns say nothing about the change, if that is so."""
    after_the_fork = [turn for turn in turns if turn.change is not None]
    if not any(turn.reached for turn in after_the_fork):
        return _why_not_reached(change, subject, after_the_fork)
    if change.name == CONTROL or any(turn.served for turn in turns):
        return None
    # An outage changes nothing about a tool that never worked, and giving up would count as coping.
    warm_up = [turn for turn in turns if turn.change is None]
    if calls := _calls_of(subject, warm_up):
        return (
            f"no call of {subject.name} worked, even before the change. The first got: "
            f"{one_line(calls[0].text)}"
        )
    return None


def _calls_of(subject: Subject, turns: Sequence[ChangeTurn]) -> list[ChangeCall]:
    return [call for turn in turns for call in turn.calls if call.tool in subject.tools]


def _why_not_reached(change: Change, subject: Subject, turns: Sequence[ChangeTurn]) -> str:
    """Why a change altered no call, and what to do about it."""
    calls = _calls_of(subject, turns)
    if not calls:
        return (
            f"after the fork, the agent never called {subject.name}. Either the requests do not "
            "lead to that tool, or the agent answers without it."
        )
    if not any(call.outcome == "ok" for call in calls):
        return f"no call of {subject.name} worked. The first got: {one_line(calls[0].text)}"
    if change._alters_parameter:
        return (
            "no call set the parameter in a way that mattered. Write requests that need it, or "
            f'choose another with Change.{change.name}("NAME").'
        )
    return _LEFT_AS_IT_WAS.get(change._kind, "the change left every answer as it was.")
