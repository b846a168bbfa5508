"""Which earlier run a run goes on from, and whether it may."""

import itertools
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from pytest_setshift.core.errors import InputError
from pytest_setshift.core.secrets import MASK
from pytest_setshift.core.seeds import digest
from pytest_setshift.engine.folder import Choices, RunFolder, runs_in
from pytest_setshift.engine.spec import NO_EFFECT_ON_SCORES, Spec, affecting_scores
from pytest_setshift.formats.labels import Labels
from pytest_setshift.formats.report import Report, read_report


def last_run_for(
    specs: Sequence[Spec], tests: Collection[str], runs: Path, own_name: str
) -> RunFolder:
    """The last run that has segments for these studies, or else simply the last one.

    `tests` are the node ids of the tests whose studies are not known before they run.
    """
    # What a scripted agent has played is free, and so is no reason to choose a run.
    paid = [spec for spec in specs if not spec.player.scripted]
    wanted = paid if paid or tests else specs
    candidates = (run for run in runs_in(runs) if run.path.name != own_name)
    last = next(candidates, None)
    if last is None:
        raise InputError(f"there is no earlier run in {runs}.")
    for run in itertools.chain([last], candidates):
        keys = [*(spec.key for spec in wanted), *former_keys(wanted, run).values()]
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


def check_players(run: RunFolder, specs: Sequence[Spec]) -> None:
    """Refuse to pay again because a marker or a fixture names another player than before."""
    report = _report_of(run)
    earlier = report.studies if report else []
    former = former_keys(specs, run)
    keys = {former.get(spec.key, spec.key): spec for spec in specs}
    played = {study.segments for study in earlier}
    unused = [study for study in earlier if study.segments not in keys and not study.scripted]
    new = [Labels(**spec.labels) for key, spec in keys.items() if key not in played]
    for was, now in itertools.product(unused, new):
        is_same_setting = (was.digests, was.framing) == (now.digests, now.framing)
        # If the player is the same, the user's tools have changed, and are played as any edit is.
        may_differ = _with_fixtures(was) != _with_fixtures(now) or MASK in now.player
        if is_same_setting and may_differ and not now.scripted:
            raise InputError(
                f"the run cannot be resumed: {now.setting} was played by {_with_fixtures(was)}, "
                f"and is now by {_with_fixtures(now)}. Undo that, or leave out --setshift-resume."
            )


def former_keys(specs: Sequence[Spec], run: RunFolder) -> dict[str, str]:
    """By a study's key, the other one under which a run of format 1 keeps its segments.

    Such a key covers every option, and no fixtures.
    """
    if run.info.format > 1:
        return {}
    report = _report_of(run)
    option_sets = [run.info.choices.options]
    if report:
        option_sets += [study.options for study in report.studies]
    found = {}
    for spec, earlier in itertools.product(specs, option_sets):
        options = spec.player.options
        if spec.player.is_ours:
            options = _with_others_of(earlier, options)
        key = spec.key_with(options, fixtures=())
        if run.has_segments(key):
            found[spec.key] = key
    # Where tests with different fixtures shared segments, nobody knows whose they are.
    claims = Counter(found.values())
    return {key: former for key, former in found.items() if claims[former] == 1 and key != former}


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


def _with_fixtures(labels: Labels) -> str:
    return (
        f"{labels.player} with {', '.join(labels.fixtures)}" if labels.fixtures else labels.player
    )
