"""Reads the controls of a run's scenarios as conversations, as if they had been logged."""

from collections.abc import Iterator, Sequence
from typing import Any

from pytest_setshift.core.errors import InputError
from pytest_setshift.core.text import one_line
from pytest_setshift.engine.folder import RunFolder
from pytest_setshift.formats.report import Report, StudyEntry
from pytest_setshift.logs.conversations import LoggedConversation
from pytest_setshift.logs.messages import Event, LoggedCall, LoggedText, ToolResult, Unread
from pytest_setshift.report.sections import conversations

_CONTROL = "none"


def controls(folder: RunFolder, report: Report) -> Iterator[LoggedConversation]:
    studies = [study for study in report.studies if study.scenarios]
    if not studies:
        raise InputError(f"the run {one_line(report.run)} played no scenarios.")
    if all(study.scripted for study in studies):
        raise InputError(
            f"only scripted agents played in the run {one_line(report.run)}, and those make just "
            "the calls that a scenario lists already. Play your own agent, or a model."
        )
    for study in studies:
        if not study.scripted:
            yield from _controls_of(folder, study)


def _controls_of(folder: RunFolder, study: StudyEntry) -> Iterator[LoggedConversation]:
    only_control = study.model_copy(update={"paths": {_CONTROL: _control_steps(study)}})
    for replicate in conversations(folder, only_control)[_CONTROL]:
        place = f"replicate {replicate.index} of {study.player} on {study.setting}"
        # The turns of the warm-up, which belong to other scenarios, have no change.
        turns = [turn for turn in replicate.turns if turn.change is not None]
        end = turns[-1]._end if turns else None
        if end is None or any(turn.error is not None or turn.cut_off for turn in turns):
            yield LoggedConversation(place, [Unread("the agent did not play it to its end")])
            continue
        title = turns[0].scenario
        name = None if title == one_line(turns[0].prompt, 80) else title
        yield LoggedConversation(place, list(_events(turns)), name=name, says=end.says)


def _control_steps(study: StudyEntry) -> list[str]:
    """Every path starts with the control, so it was played even if its test was not selected."""
    return next(iter(study.paths.values()))[:1]


def _events(turns: Sequence[Any]) -> Iterator[Event]:
    for turn in turns:
        yield LoggedText("user", turn.prompt)
        for call in turn.calls:
            if call._is_mistake or call._unrecorded:  # No tool answered these.
                continue
            yield LoggedCall(None, call.tool, call.arguments)
            if call.outcome == "ok":
                yield ToolResult(None, call.result.get("result"))
            else:
                yield ToolResult(None, call.text, failed=True)
        yield LoggedText("assistant", turn.reply)
