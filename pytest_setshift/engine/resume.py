"""Which earlier run a run goes on from, and whether it may.

`--setshift-resume` is the user's word that their code has not changed, so no code is compared here.
What is declared is: a run with another seed, model or fixture is refused.

A study finds its segments by its key. Runs of formats 1 and 2 made their keys in other ways, so the
second half of this file finds a study there by what the run's report says of it.
"""

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pytest_setshift.core.errors import InputError
from pytest_setshift.core.secrets import MASK
from pytest_setshift.core.seeds import digest
from pytest_setshift.core.text import storable
from pytest_setshift.engine.folder import Choices, RunFolder, runs_in
from pytest_setshift.engine.spec import (
    NEIGHBOURS,
    NO_EFFECT_ON_SCORES,
    OWN_SET_UP,
    Spec,
    affecting_scores,
)
from pytest_setshift.formats.labels import Labels
from pytest_setshift.formats.report import Report, StudyEntry, read_report

Readers = Mapping[Spec, Collection[str]]
"""The node ids of the tests that read each study, in the order in which the studies were met."""


@dataclass(frozen=True)
class FormerStudy:
    """Where an earlier run keeps a study's segments."""

    key: str
    steps: dict[str, str] = field(default_factory=dict)
    """The present name of each step that had another."""


def last_run_for(readers: Readers, tests: Collection[str], runs: Path, own_name: str) -> RunFolder:
    """The last run that has segments for these studies, or else simply the last one.

    `tests` are the node ids of the tests whose studies are not known before they run.
    """
    # What a scripted agent has played is free, and so is no reason to choose a run.
    paid = {spec: readers[spec] for spec in readers if not spec.player.scripted}
    wanted = paid if paid or tests else readers
    candidates = (run for run in runs_in(runs) if run.path.name != own_name)
    last = next(candidates, None)
    if last is None:
        raise InputError(f"there is no earlier run in {runs}.")
    for run in itertools.chain([last], candidates):
        keys = [spec.key for spec in wanted]
        keys += [former.key for former in former_studies(wanted, run).values()]
        keys += _keys_of_tests(run, tests)
        if any(run.has_segments(key) for key in keys):
            return run
    return last


def check_choices(run: RunFolder, now: Choices, options: Mapping[str, Any]) -> None:
    """Refuse a run whose scores would mean something else. `options` are not masked."""
    then = run.info.choices
    values: dict[str, tuple[object, object]] = {
        "seed": (then.seed, now.seed),
        "agent": (then.agent, now.agent),
        "model": (then.model, now.model),
        "options": (affecting_scores(then.options), affecting_scores(now.options)),
    }
    if run.info.format > 1:
        values["the base URL"] = then.base_url, now.base_url
        values["agent-errors"] = then.agent_errors, now.agent_errors
        if then.agent_errors == now.agent_errors:
            values["the timeout"] = then.scored_timeout, now.scored_timeout
    elif (report := _report_of(run)) and any(study.agent_errors for study in report.studies):
        values["agent-errors"] = "score", now.agent_errors
    changes = [f"{name} was {a!r} and is now {b!r}" for name, (a, b) in values.items() if a != b]
    if not changes and digest(_with_others_of(then.options, options)) != then.options_digest:
        changes.append("a secret in the options has changed")
    if changes:
        raise InputError(
            f"the run {run.info.name} cannot be resumed: {'; '.join(changes)}. "
            "Give the same values, or leave out --setshift-resume."
        )


def check_players(run: RunFolder, readers: Readers, is_excused: Callable[[str], bool]) -> None:
    """Refuse to pay again because a marker or a fixture names another player than before.

    `is_excused` says whether a test of the earlier run has a reason to be among no `readers`.
    """
    report = _report_of(run)
    earlier = report.studies if report else []
    former = former_studies(readers, run)
    keys = {former[spec.key].key if spec.key in former else spec.key: spec for spec in readers}
    played = {study.segments for study in earlier}
    unused = [
        study
        for study in earlier
        if study.segments not in keys
        and not (study.scripted or _is_of_a_call(study.fixtures or ()))
        and not (study.tests and all(map(is_excused, study.tests)))
    ]
    new = [Labels(**spec.labels) for key, spec in keys.items() if key not in played]
    for was, now in itertools.product(unused, new):
        is_same_setting = (was.digests, was.framing) == (now.digests, now.framing)
        is_same_player = _with_fixtures(was) == _with_fixtures(now)
        if run.info.format < 3:
            is_same_setting = _without(was.digests, "tools") == _without(now.digests, "tools")
            is_same_setting &= was.framing == now.framing
            is_same_player = _player(was) == _player(now) and _same_fixtures(was, now)
        # If the player is the same, the user's tools have changed, and are played as any edit is.
        if is_same_setting and not now.scripted and (not is_same_player or MASK in now.player):
            raise InputError(
                f"the run cannot be resumed: {now.setting} was played by {_with_fixtures(was)}, "
                f"and is now by {_with_fixtures(now)}. Undo that, or leave out --setshift-resume."
            )


def former_studies(readers: Readers, run: RunFolder) -> dict[str, FormerStudy]:
    """By a study's key, where an earlier run has it under other names."""
    if run.info.format == 1:
        return _in_format_1(list(readers), run)
    if run.info.format == 2:
        report = _report_of(run)
        return _in_format_2(readers, run, report) if report else {}
    return _among_other_neighbours(readers, run)


def _among_other_neighbours(readers: Readers, run: RunFolder) -> dict[str, FormerStudy]:
    """A run that names its tests collects no neighbours of theirs, and so has other keys."""
    missing = [spec for spec in readers if not run.has_segments(spec.key)]
    report = _report_of(run) if missing else None
    found = {}
    for spec, old in itertools.product(missing, report.studies if report else []):
        lines = tuple(old.fixtures or ())
        if set(readers[spec]) <= set(old.tests) and _own(lines) == _own(spec.player.fixtures):
            as_it_was = replace(spec, player=replace(spec.player, fixtures=lines))
            if as_it_was.key == old.segments != spec.key:
                found[spec.key] = FormerStudy(old.segments)
    return found


def _own(fixtures: Sequence[str]) -> list[str]:
    return [line for line in fixtures if not line.startswith(NEIGHBOURS)]


def _in_format_1(specs: Sequence[Spec], run: RunFolder) -> dict[str, FormerStudy]:
    """There a key covers every option, and no fixtures."""
    report = _report_of(run)
    option_sets = [run.info.choices.options]
    if report:
        option_sets += [study.options for study in report.studies]
    found = {}
    claims = defaultdict(set)
    for spec, earlier in itertools.product(specs, option_sets):
        options = spec.player.options
        if spec.player.is_ours:
            options = _with_others_of(earlier, options)
        key = spec.key_with(options, fixtures=())
        if run.has_segments(key):
            found[spec.key] = key
            lines = spec.player.fixtures
            claims[key].add(tuple(line for line in lines if not line.startswith(OWN_SET_UP)))
    # Where tests with different fixtures shared segments, nobody knows whose they are.
    return {
        key: FormerStudy(old) for key, old in found.items() if len(claims[old]) == 1 and key != old
    }


def _in_format_2(readers: Readers, run: RunFolder, report: Report) -> dict[str, FormerStudy]:
    """There a key covers guesses at the user's code. Each test goes on from what it had read."""
    found = {}
    given_to_calls: set[tuple[str, str]] = set()
    for spec, tests in readers.items():
        candidates = [
            study
            for study in report.studies
            if not set(study.tests).isdisjoint(tests) and _is_same_study(study, spec, report)
        ]
        # A test whose agent was seen to differ is listed with the others and also by itself.
        candidates.sort(key=lambda study: (_patches_before(study), len(study.tests)))
        if not candidates:
            continue
        study = candidates[0]
        if _is_of_a_call(spec.player.fixtures):
            [test] = tests
            # A test's later calls are known to have read the same only if they were all made.
            is_certain = report.complete and len({each.segments for each in candidates}) == 1
            if (test, study.segments) in given_to_calls and not is_certain:
                continue
            given_to_calls.add((test, study.segments))
        elif not report.complete and _first_reader(study, report) not in tests:
            continue  # This test may never have run, and then its agent is not known to be alike.
        key = spec.key if run.has_segments(spec.key) else study.segments
        former = FormerStudy(key, _renamed_steps(study, spec))
        if former != FormerStudy(spec.key):
            found[spec.key] = former
    return found


def _is_same_study(old: StudyEntry, spec: Spec, report: Report) -> bool:
    """Whether all that is declared agrees, but for what only chooses or scores the segments."""
    new = Labels(**spec.labels)
    names = ("kind", "agent", "model", "seed", "domain", "world", "framing", "tool")
    beside = ("tools", "schedule", "prefer", "changes")
    wording = report.wording_of(old) or {}
    options = [
        affecting_scores(each.options) if spec.player.is_ours else each.options
        for each in (old, new)
    ]
    return (
        all(getattr(old, name) == getattr(new, name) for name in names)
        and options[0] == options[1]
        and _without(old.digests, *beside) == _without(new.digests, *beside)
        and (old.scripted or _same_fixtures(old, new))
        and all(
            wording.get(storable(name)) == storable(text)
            for name, text in spec.design.wording().items()
        )
    )


def _renamed_steps(old: StudyEntry, spec: Spec) -> dict[str, str]:
    """The step of a user's own change was named after a guess at its code."""
    if not spec.design.code_digests or old.test_digests != spec.labels["test_digests"]:
        return {}
    return {
        was: now
        for path, steps in old.paths.items()
        for was, now in zip(steps, spec.design.paths.get(path, ()), strict=False)
        if was != now
    }


def _same_fixtures(old: Labels, new: Labels) -> bool:
    """By their names and places, which are all that the older formats spell in the same way."""

    def names(labels: Labels) -> set[str]:
        pattern = r"(?!pytest_|setshift_agent )\w+ in \S+"
        return {found[0] for line in labels.fixtures or () if (found := re.match(pattern, line))}

    return names(old) == names(new)


def _is_of_a_call(fixtures: Sequence[str]) -> bool:
    return any(re.match(r"(call |patches #)\d+ of ", line) for line in fixtures)


def _patches_before(old: StudyEntry) -> int:
    """How often a test's body had been seen to change something before this study was played."""
    found = re.match(r"patches #(\d+)", old.fixtures[-1]) if old.fixtures else None
    return int(found[1]) if found else 0


def _first_reader(old: StudyEntry, report: Report) -> str | None:
    return next((test for test in report.selection.selected if test in old.tests), None)


def _without(digests: Mapping[str, str], *parts: str) -> dict[str, str]:
    return {part: value for part, value in digests.items() if part not in parts}


def _with_others_of(earlier: Mapping[str, Any], options: Mapping[str, Any]) -> dict[str, Any]:
    """`options`, with the earlier values of those that change no score."""
    kept = {name: earlier[name] for name in NO_EFFECT_ON_SCORES if name in earlier}
    return affecting_scores(options) | kept


def _keys_of_tests(run: RunFolder, tests: Collection[str]) -> list[str]:
    report = _report_of(run) if tests else None
    if report is None:
        return []
    return [
        study.segments
        for study in report.studies
        if run.info.format == 1 or not set(tests).isdisjoint(study.tests)
    ]


def _report_of(run: RunFolder) -> Report | None:
    try:
        return read_report(run.report)
    except InputError:
        return None  # Its segments are no worse for a damaged report.


def _player(labels: Labels) -> str:
    return labels.model_copy(update={"variant": None}).player


def _with_fixtures(labels: Labels) -> str:
    return " with ".join(filter(None, [_player(labels), ", ".join(_own(labels.fixtures or ()))]))
