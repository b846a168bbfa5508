"""All that can be known before an agent is called: what will be played, and what forbids it."""

import itertools
from collections.abc import Sequence

import pytest

from pytest_setshift.core.errors import InputError
from pytest_setshift.core.secrets import protect_environment
from pytest_setshift.engine.advice import adviser_for
from pytest_setshift.engine.folder import RunFolder
from pytest_setshift.engine.forecast import Forecast, forecast
from pytest_setshift.experiments import EXPERIMENTS
from pytest_setshift.formats.report import Labels, read_report
from pytest_setshift.gate.paired import check_plan, check_size
from pytest_setshift.plugin.collection import cases_of, is_skipped, plays, plays_in_its_body
from pytest_setshift.plugin.startup import Setup
from pytest_setshift.plugin.studies import Studies
from pytest_setshift.report.plan import header, plan
from pytest_setshift.report.terminal import wrap


def preflight(items: Sequence[pytest.Item], setup: Setup, studies: Studies) -> list[str]:
    """Add the tests' studies, and return the run's header if anything will play.

    Raises `InputError` for whatever would spoil the run once it has been paid for.
    """
    options = setup.options
    if options.requested and not any(map(plays, items)):
        fixtures = [each.name for e in EXPERIMENTS for each in e.fixtures if not each.read]
        raise InputError(
            f"no selected test plays an agent. Select one that uses {', '.join(fixtures)} "
            "or the setshift fixture, or leave out the --setshift options."
        )
    running = [item for item in items if not is_skipped(item)]
    protect_environment()  # A conftest.py may have loaded keys.
    for item in running:
        for case in cases_of(item):
            if case.applicable.paths:
                studies.add(item, case.applicable)
    for study in studies:
        study.spec.design.check(scripted=study.spec.player.scripted)
    forecasts = forecast(((study.spec, study.agent) for study in studies), setup.run.resumed)
    more = options.requested and any(map(plays_in_its_body, running))
    if not (forecasts or more):
        return []

    lines = header(forecasts, more=more)
    for warning in [*setup.warnings, *_against_baseline(setup, forecasts, more=more)]:
        lines += wrap(f"warning: {warning}")
    if setup.run.resumed:
        _check_resumed(setup.run.resumed, forecasts)
    over_budget = _over_budget(options.limits.turns, forecasts)
    if options.plan:
        lines += plan(forecasts, setup.run.budget) + wrap(over_budget)
    if options.only_looking:
        return lines
    if over_budget:
        raise InputError(over_budget)
    for each in forecasts:
        if each.jobs and each.agent:
            each.agent.check()
        if each.jobs:
            adviser_for(each.spec, setup.run)
    setup.folder.create(setup.run.resumed)
    return lines


def _against_baseline(setup: Setup, forecasts: Sequence[Forecast], *, more: bool) -> list[str]:
    baseline, options = setup.baseline, setup.options
    if baseline and "replicates" in options.typed:
        check_size(options.replicates, exact=options.exact)
    planned = [(Labels(**each.spec.labels), each.spec.replicates) for each in forecasts]
    if baseline and not more and not check_plan(baseline, planned, exact=options.exact):
        return ["no setting of this run is in the baseline, so the gate will fail"]
    return []


def _check_resumed(resumed: RunFolder, forecasts: Sequence[Forecast]) -> None:
    """Refuse to pay again because a marker or a fixture names another player than before."""
    try:
        earlier = read_report(resumed.report).studies
    except InputError:
        return  # Its segments are no worse for a damaged report.
    keys = {each.spec.key for each in forecasts}
    played = {study.segments for study in earlier}
    unused = [study for study in earlier if study.segments not in keys and not study.scripted]
    new = [each.spec for each in forecasts if each.spec.key not in played]
    for was, spec in itertools.product(unused, new):
        now = Labels(**spec.labels)
        if was.player == now.player and spec.design.wording():
            continue  # The user's own tools have changed, which is played anew as any edit is.
        if (was.digests, was.framing) == (now.digests, now.framing) and not now.scripted:
            raise InputError(
                f"the run cannot be resumed: {now.setting} was played by {was.player}, and is "
                f"now by {now.player}. Undo that, or leave out --setshift-resume."
            )


def _over_budget(limit: int | None, forecasts: Sequence[Forecast]) -> str:
    turns = sum(each.turns for each in forecasts)
    if limit is None or turns <= limit:
        return ""
    return (
        f"the selected tests need {turns:,} turns, more than --setshift-budget-turns={limit}. "
        "Raise it, or select fewer tests or replicates."
    )
