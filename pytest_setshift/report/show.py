"""One conversation as lines of text, beside what the agent could not see."""

import shlex
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

from pytest_setshift.core.errors import InputError
from pytest_setshift.core.records import Replicate, outcome_as_seen, result_as_seen
from pytest_setshift.core.text import counted, first_few, one_line, printable
from pytest_setshift.engine.folder import RunFolder
from pytest_setshift.experiments.view import Fault, Track, TurnNotes, View
from pytest_setshift.formats.figures import as_text, number
from pytest_setshift.formats.report import Report, StudyEntry
from pytest_setshift.report.sections import conversations, faults_in
from pytest_setshift.report.terminal import WIDTH
from pytest_setshift.report.views import view_of

_Choice = tuple[StudyEntry, str]
_MOST_CHOICES = 40


def show(
    report: Report,
    folder: RunFolder,
    *,
    study: str | None,
    paths: Mapping[str, str],
    replicate: int,
    turn_number: int | None = None,
) -> list[str]:
    """`paths` has the options that select a path, by their names."""
    entry, name = _choose(report, study, paths)
    view = view_of(entry)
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
    result = next((each for each in report.results_of(entry) if each.name == name), None)
    track = Track("", entry, name, result, replicates)
    lines = list(_heading(track, played))
    faults = list(faults_in(track, played).values())
    turns = [
        _turn(view, turn, notes, [fault for fault in faults if fault.turn == index])
        for index, (turn, notes) in enumerate(
            zip(played.turns, view.notes(track, played), strict=True)
        )
    ]
    if turn_number is not None:
        if not 1 <= turn_number <= len(turns):
            raise InputError(
                f"there is no turn {turn_number}. Choose from --turn=1 to --turn={len(turns)}."
            )
        return [*lines, "", *turns[turn_number - 1]]
    for turn in turns:
        lines += ["", *turn]
    ending = view.ending(track, played)
    if ending is None:
        lines += ["", *_field("partial", entry.lost.get(name, "no further turn was saved."))]
    elif ending:
        lines += ["", *_field("ending", ending)]
    return lines


def flags(study: StudyEntry, name: str) -> str:
    """What selects a path of a study."""
    return f"--study={study.id} --{view_of(study).path_flag}={shlex.quote(one_line(name))}"


def turn_title(turn: Any, notes: TurnNotes) -> str:
    title = f"turn {turn.number}: {notes.summary}"
    if turn.error is not None:
        title += ", the agent crashed or timed out"
    return f"{title}, cut off" if turn.cut_off else title


def fault_lines(faults: Sequence[Fault]) -> list[str]:
    """The diagnoses that one turn shows, and then what the agent did."""
    diagnoses = "; ".join(fault.diagnosis for fault in faults)
    return list(filter(None, [diagnoses, *dict.fromkeys(fault.words for fault in faults)]))


def _choose(report: Report, study: str | None, paths: Mapping[str, str]) -> _Choice:
    def is_chosen(entry: StudyEntry, name: str) -> bool:
        view = view_of(entry)
        if study is not None and entry.id != study.strip().lower():
            return False
        return all(flag == view.path_flag and view.is_path(paths[flag], name) for flag in paths)

    choices = [(entry, name) for entry in report.studies for name in entry.paths]
    if not choices:
        raise InputError(f"the run {one_line(report.run)} has no conversations.")
    matches = [choice for choice in choices if is_chosen(*choice)]
    if len(matches) == 1:
        return matches[0]
    problem = "several conversations match" if matches else "no conversation matches"
    raise InputError("\n".join([f"{problem}. Choose one:", *_listed(matches or choices)]))


def _listed(choices: Sequence[_Choice]) -> Iterator[str]:
    for _, same in groupby(choices, lambda choice: choice[0].id):
        (study, name), *others = same
        who = f"{study.player} on {study.full_setting}"
        yield f"  {flags(study, name)}  # {who}"
        if others:
            names = [f"--{view_of(study).path_flag}={other}" for _, other in others]
            text = one_line(f"or {first_few(names, _MOST_CHOICES)}", 4_000)
            yield from (f"    {line}" for line in _wrap(text, WIDTH - 4))


def _heading(track: Track, replicate: Replicate[Any]) -> Iterator[str]:
    study, index = track.study, replicate.index
    yield from _field("agent", study.player_in_full)
    yield from _field("setting", f"{study.setting}: {track.label}, replicate {index}")
    for label, text in view_of(study).heading(track, replicate).items():
        yield from _field(label, text)
    scores = [
        f"{metric} {number(value)}"
        for metric, score in (track.result.metrics if track.result else {}).items()
        for value in score.values[index : index + 1]
        if score.gate and value is not None
    ]
    yield from _field("scores", ", ".join(scores))
    yield from _field("", "The agent saw neither the truth lines nor the [notes] after its calls.")


def _turn(view: View, turn: Any, notes: TurnNotes, faults: Sequence[Fault]) -> Iterator[str]:
    yield f"--- {one_line(turn_title(turn, notes))} ".ljust(WIDTH, "-")
    yield from _field("truth", "\n".join(notes.truths))
    yield from _field("request", turn.prompt)
    hidden_texts = (note.text for note in notes.calls)
    for (call, hidden), same in groupby(zip(turn.calls, hidden_texts, strict=True)):
        truth = ", ".join(filter(None, [outcome_as_seen(call), hidden]))
        yield from _field("call", f"{call.tool} {as_text(call.arguments)}  [{truth}]")
        yield from _field("result", as_text(result_as_seen(call)))
        if repeats := len(list(same)) - 1:
            yield from _field("", f"[the same call and result {counted(repeats, 'more time')}]")
    if turn.reply:
        yield from _field("reply", turn.reply)
    yield from _field("judge", notes.judgement)
    if turn.error:
        yield from _field("error", turn.error)
    yield from _field("writes", "\n".join(note.text for note in notes.writes))
    yield from _field("fault", "\n".join(fault_lines(faults)))
    yield from _field("try", view.advice.get(faults[0].diagnosis, "") if faults else "")


def _field(label: str, text: str) -> Iterator[str]:
    """Text stays right of the labels, so that no reply can pass for a line of ours."""
    paragraphs = printable(text.replace("\r\n", "\n")).splitlines()
    lines = [line for each in paragraphs for line in _wrap(each, WIDTH - 9) or [""]]
    for index, line in enumerate(lines):
        yield f"{'' if index else label:<9}{line}".rstrip()


def _wrap(text: str, width: int) -> list[str]:
    return textwrap.wrap(text, width, break_on_hyphens=False)
