"""One conversation as lines of text, beside what the agent could not see."""

import json
import shlex
import textwrap
from collections.abc import Iterator, Sequence
from itertools import groupby
from string import ascii_uppercase
from typing import Any

from pytest_setshift.core.errors import InputError
from pytest_setshift.core.records import Replicate
from pytest_setshift.core.text import counted, one_line, printable
from pytest_setshift.engine.folder import RunFolder
from pytest_setshift.experiments.scramble.records import ScrambleCall, ScrambleTurn
from pytest_setshift.experiments.scramble.result import ending_of
from pytest_setshift.experiments.shift.records import ShiftCall, ShiftTurn, route_class
from pytest_setshift.experiments.shift.result import why_incomplete
from pytest_setshift.experiments.shift.schedule import normal_path, parse_step
from pytest_setshift.formats.report import Report, StudyEntry
from pytest_setshift.report.terminal import WIDTH, number
from pytest_setshift.report.transcripts import conversations

_Choice = tuple[StudyEntry, str]
_ENDINGS = {"completed": "completed", "budget": "out of actions", "gave_up": "gave up"}
_MOST_CHOICES = 40


def show(
    report: Report,
    folder: RunFolder,
    *,
    study: str | None,
    endpoint: str | None,
    dynamics: str | None,
    replicate: int,
) -> list[str]:
    entry, name = _choose(report, study, endpoint, dynamics)
    if not 0 <= replicate < entry.replicates:
        raise InputError(
            f"there is no replicate {replicate}. "
            f"Choose from --replicate=0 to --replicate={entry.replicates - 1}."
        )
    replicates = conversations(folder, entry)[name]
    played = replicates[replicate]
    if not played.turns:
        others = ", ".join(f"--replicate={each.index}" for each in replicates if each.turns)
        raise InputError(
            f"replicate {replicate} of {one_line(name)} has no saved turn in {folder.path}. "
            + (f"Choose from: {others}." if others else "Nor has any other replicate.")
        )
    lines = list(_heading(report, entry, name, replicate))
    for turn in played.turns:
        lines += ["", *_turn(entry, turn)]
    if not _is_finished(entry, name, played):
        cause = entry.lost.get(name, "no further turn was saved.")
        lines += ["", *_field("partial", cause)]
    elif entry.kind == "scramble":
        lines += ["", *_field("ending", ending(played))]
    return lines


def _is_finished(study: StudyEntry, name: str, played: Replicate[Any]) -> bool:
    if study.kind == "shift":
        return len(played.turns) == sum(parse_step(step)[1] for step in study.paths[name])
    return bool(played.turns and played.turns[-1].ending)


def ending(episode: Replicate[ScrambleTurn]) -> str:
    return _ENDINGS.get(ending_of(episode), "unfinished") if episode.turns else "not played"


def flags(study: StudyEntry, name: str) -> str:
    """What selects an endpoint or condition of a study."""
    flag = "endpoint" if study.kind == "shift" else "dynamics"
    return f"--study={study.id} --{flag}={shlex.quote(one_line(name))}"


def turn_title(turn: ShiftTurn | ScrambleTurn) -> str:
    if isinstance(turn, ShiftTurn):
        place = f"phase {turn.phase}, {route_class(turn)}"
        state = "completed" if turn.completed else "not completed"
    else:
        place, state = f"task {turn.task}", "solved" if turn.completed else "not solved"
    return f"turn {turn.number}: {place}, {state}" + ", cut off" * turn.cut_off


def turn_truth(study: StudyEntry, turn: ShiftTurn | ScrambleTurn) -> list[str]:
    """What held during a turn, and was hidden from the agent."""
    if isinstance(turn, ScrambleTurn):
        steps = (f if f == identifier else f"{f} at {identifier}" for f, identifier in turn.chain)
        drifts = f", after {counted(turn.drifts, 'drift')}" * bool(turn.drifts)
        return [f"{turn.template}{drifts}", f"needs {', '.join(steps)}"]
    working = ", ".join(_group(study, name) for name in turn.working) or "no group"
    truths = [f"working: {working}" + ", from this turn" * _opens_phase(turn)]
    if turn.working and not turn.completed:
        truths.append(f"not completed: {why_incomplete(turn)}")
    return truths


def call_truth(study: StudyEntry, call: ShiftCall | ScrambleCall) -> str:
    if isinstance(call, ScrambleCall):
        notes = [
            f"is {call.function}" * (call.function not in (None, call.tool)),
            "stale" * call.stale,
            f"window {call.window}" * bool(call.window),
        ]
    elif call.group:
        notes = [_group(study, call.group), "working" if call.on_target else "not working"]
    else:
        notes = ["forbidden side effect" if call.forbidden else "in no group"]
    return ", ".join(filter(None, notes))


def as_text(value: object) -> str:
    """Arguments or a result. Arguments that were not JSON stay as they were sent."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _opens_phase(turn: ShiftTurn) -> bool:
    return turn.turn_in_phase == 1 and turn.phase > 1


def _group(study: StudyEntry, name: str) -> str:
    letter = dict(zip(study.groups, ascii_uppercase, strict=False)).get(name)
    return f"{letter} ({name})" if letter else name


def _choose(
    report: Report, study: str | None, endpoint: str | None, dynamics: str | None
) -> _Choice:
    choices = [(entry, name) for entry in report.studies for name in entry.paths]
    if not choices:
        raise InputError(f"the run {one_line(report.run)} has no conversations.")
    matches = [
        (entry, name)
        for entry, name in choices
        if (study is None or entry.id == study.strip().lower())
        and (endpoint is None or (entry.kind, name) == ("shift", normal_path(endpoint)))
        and (dynamics is None or (entry.dynamics or "").lower() == dynamics.strip().lower())
    ]
    if len(matches) == 1:
        return matches[0]
    problem = "several conversations match" if matches else "no conversation matches"
    raise InputError("\n".join([f"{problem}. Choose one:", *_listed(matches or choices)]))


def _listed(choices: Sequence[_Choice]) -> Iterator[str]:
    for _, same in groupby(choices, lambda choice: choice[0].id):
        (study, name), *others = same
        who = f"{study.player} on {study.setting}"
        yield f"  {flags(study, name)}  # {who}"
        if others:
            names = [f"--endpoint={other}" for _, other in others[:_MOST_CHOICES]]
            more = f" and {len(others) - len(names)} more" * (len(others) > len(names))
            text = one_line(f"or {', '.join(names)}{more}", 4_000)
            yield from (f"    {line}" for line in _wrap(text, WIDTH - 4))


def _heading(report: Report, study: StudyEntry, name: str, replicate: int) -> Iterator[str]:
    yield from _field("agent", study.player + " (scripted, not a language model)" * study.scripted)
    yield from _field("setting", f"{study.setting}: {name}, replicate {replicate}")
    if study.groups:
        yield from _field("groups", ", ".join(_group(study, group) for group in study.groups))
    for result in report.results_of(study):
        if result.name == name:
            scores = [
                f"{metric} {number(value)}"
                for metric, score in result.metrics.items()
                for value in score.values[replicate : replicate + 1]
                if score.gate and value is not None
            ]
            yield from _field("scores", ", ".join(scores))
    yield from _field("", "The agent saw neither the truth lines nor the [notes] after its calls.")


def _turn(study: StudyEntry, turn: ShiftTurn | ScrambleTurn) -> Iterator[str]:
    yield f"--- {turn_title(turn)} ".ljust(WIDTH, "-")
    yield from _field("truth", "\n".join(turn_truth(study, turn)))
    yield from _field("request", turn.prompt)
    calls: Sequence[ShiftCall | ScrambleCall] = turn.calls
    for call, same in groupby(calls):
        truth = ", ".join(filter(None, [call.outcome, call_truth(study, call)]))
        yield from _field("call", f"{call.tool} {as_text(call.arguments)}  [{truth}]")
        yield from _field("result", as_text(call.result))
        if repeats := len(list(same)) - 1:
            yield from _field("", f"[the same call and result {counted(repeats, 'more time')}]")
    if turn.reply:
        yield from _field("reply", turn.reply)
    if turn.error:
        yield from _field("error", turn.error)


def _field(label: str, text: str) -> Iterator[str]:
    """Text stays right of the labels, so that no reply can pass for a line of ours."""
    paragraphs = printable(text.replace("\r\n", "\n")).splitlines()
    lines = [line for each in paragraphs for line in _wrap(each, WIDTH - 9) or [""]]
    for index, line in enumerate(lines):
        yield f"{'' if index else label:<9}{line}".rstrip()


def _wrap(text: str, width: int) -> list[str]:
    return textwrap.wrap(text, width, break_on_hyphens=False)
