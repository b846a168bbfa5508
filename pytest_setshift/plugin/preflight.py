"""All that can be known before an agent is called: what will be played, and what forbids it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import pytest

from pytest_setshift.core.errors import InputError
from pytest_setshift.core.secrets import protect_environment
from pytest_setshift.engine.forecast import Forecast, forecast
from pytest_setshift.engine.resume import check_choices, check_players, last_run_for
from pytest_setshift.experiments import EXPERIMENTS
from pytest_setshift.gate.baseline import baseline_warnings, refusals
from pytest_setshift.gate.decision import stale_runs
from pytest_setshift.gate.matching import mismatches, nothing_compared
from pytest_setshift.gate.paired import FEWEST_PAIRS, TOO_FEW, too_few
from pytest_setshift.plugin.collection import cases_of, node_id, plays_in_its_body
from pytest_setshift.plugin.options import Setup, is_json
from pytest_setshift.plugin.sharing import Sharing
from pytest_setshift.plugin.studies import Studies
from pytest_setshift.report.plan import header, plan
from pytest_setshift.report.terminal import wrap
from pytest_setshift.report.verdict import PARTIAL_BASELINE
from pytest_setshift.stats.sequential import baseline_looks


def check_something_plays(playing: Sequence[pytest.Item], setup: Setup) -> None:
    if setup.options.requested and not playing:
        fixtures = [each.name for e in EXPERIMENTS for each in e.fixtures if not each.read]
        raise InputError(
            f"no selected test plays an agent. Select one that uses {', '.join(fixtures)} "
            "or the setshift fixture, or leave out the --setshift options."
        )


def preflight(
    running: Sequence[pytest.Item], setup: Setup, studies: Studies, sharing: Sharing
) -> list[str]:
    """Add the studies of the tests that will play, and return the run's header if there are any.

    Raises `InputError` for whatever would spoil the run once it has been paid for.
    """
    options = setup.options
    protect_environment()  # A conftest.py may have loaded keys.
    planned = [
        (item, case, studies.add(item, case.applicable).spec)
        for item in running
        for case in cases_of(item)
        if case.applicable.paths
    ]
    for study in studies:
        study.spec.design.check(scripted=study.spec.player.scripted)
    # What these tests will play is not known before they run.
    unforeseen = [
        node_id(each) for each in running if options.requested and plays_in_its_body(each)
    ]
    if options.resume:
        _settle_resume(setup, studies, unforeseen)
    least = _forecast(setup, studies, look=0)
    most = _forecast(setup, studies, look=-1) if options.detect else least

    problems = [*_against_baseline(setup, studies, most, unforeseen), *_over_budget(setup, least)]
    if problems and not options.only_looking:
        raise InputError("\n".join(problems))
    if not (least or unforeseen or problems):
        return []
    lines = header(least, most, more=bool(unforeseen))
    for note in sharing.notes(planned, unforeseen):
        lines += wrap(note)
    warnings = [*setup.warnings, *_small_baselines(setup, studies), *_as_baseline(setup, studies)]
    if setup.run.adopts_shared_play:
        warnings.append(
            "tests that now play apart had one play in the resumed run, and each goes on from it. "
            "If their agents differ, leave out --setshift-resume"
        )
    for warning in dict.fromkeys(warnings):
        lines += wrap(f"warning: {warning}")
    if options.plan:
        lines += plan(least, most, setup.run.budget)
    if options.only_looking:
        return lines + [line for problem in problems for line in wrap(problem)]
    for each in least:
        if each.jobs and each.agent:
            each.agent.check()
        if each.jobs:
            setup.run.judge_for(each.spec)
    setup.folder.create(setup.run.resumed)
    setup.run.take_over()
    return lines


def _settle_resume(setup: Setup, studies: Studies, unforeseen: Sequence[str]) -> None:
    options, run = setup.options, setup.run
    readers, selection = studies.readers(), studies.selection

    def is_excused(test: str) -> bool:
        return test in unforeseen or selection.leaves_out(test) or selection.drops(test)

    if run.resumed is None:
        run.resumed = last_run_for(readers, unforeseen, options.dir, setup.folder.info.name)
    check_choices(run.resumed, options.choices, options.option)
    check_players(run.resumed, readers, is_excused)
    run.adopt(readers)


def _forecast(setup: Setup, studies: Studies, look: int) -> list[Forecast]:
    """What is left to play, if each study ends at that one of its possible sizes."""
    sized = [
        (replace(each.spec, replicates=studies.sizes(each)[look]), each.agent) for each in studies
    ]
    return forecast(sized, setup.run)


def _against_baseline(
    setup: Setup, studies: Studies, forecasts: Sequence[Forecast], unforeseen: Sequence[str]
) -> list[str]:
    if setup.baseline is None:
        return []
    options, matching = setup.options, studies.matching()
    sizes = {study.spec.id: studies.sizes(study)[-1] for study in studies}
    if blind_spots := refusals(
        setup.baseline, matching.pairs, sizes, exact=options.exact, detect=options.detect
    ):
        return [f"the gate would fail: {problem}." for problem in blind_spots]
    _check_size(setup, studies, is_foreseen=not unforeseen)
    paid = [each for each in forecasts if not each.spec.player.scripted]
    sources = [(source.run, source.revision) for each in paid for source in each.sources]
    if stale := stale_runs(sources, setup.folder.info.revision):
        return [f"the gate would fail: {problem}." for problem in stale]

    if unforeseen:
        # A baseline of format 1 names no tests, so any of its results may yet be played.
        missing = [
            old for old in matching.missing if old.tests and set(old.tests).isdisjoint(unforeseen)
        ]
        if not missing:
            return []
        matching = replace(matching, missing=missing)
    causes = mismatches(matching) or list(_without_data(studies))
    problems = [f"the gate would fail: {cause}." for cause in causes]
    if problems:
        problems.append("Nothing was played. If the change is intended, make a new baseline:")
        problems.append(f"  {setup.new_baseline_command(resumed=False)}")
        if matching.left_out:
            problems.append(PARTIAL_BASELINE)
    return problems


def _without_data(studies: Studies) -> Iterator[str]:
    """The studies whose `gate=` names only metrics of which the baseline has no value."""
    for study in studies:
        watchlist, pairs = study.watchlist, studies.pairs(study)
        if watchlist.defaults or study.spec.player.scripted or not pairs:
            continue
        scores = [old.metrics.get(name) for old, _ in pairs for name in watchlist.named]
        if not any(score and score.mean is not None for score in scores):
            yield nothing_compared(pairs[0].new)


def _as_baseline(setup: Setup, studies: Studies) -> Iterator[str]:
    """What would be wrong with this run as a baseline, if it looks set to become one."""
    options = setup.options
    if not setup.baseline and (options.detect or any(map(is_json, options.report))):
        for study in studies:
            yield from baseline_warnings(study.spec, studies.sizes(study)[-1], options.detect)


def _small_baselines(setup: Setup, studies: Studies) -> Iterator[str]:
    """Against a baseline that is cut short, even an unchanged agent may never be decided."""
    detect = setup.options.detect
    if not detect:
        return
    least = baseline_looks(detect)[0]
    for study in studies:
        sizes = [old.replicates for old, _ in studies.pairs(study)]
        if setup.baseline is None:
            sizes = [studies.sizes(study)[-1]]
        if sizes and min(sizes) < least and not study.spec.player.scripted:
            yield (
                f"a baseline for --setshift-detect={detect:g} needs at least {least} replicates. "
                f"With {min(sizes)}, an unchanged agent may be undecided on every commit. Make the "
                "baseline in a run of its own, without a number of replicates"
            )


def _check_size(setup: Setup, studies: Studies, *, is_foreseen: bool) -> None:
    """Refuse a run that the plain gate could never fail."""
    options = setup.options
    if options.exact or options.detect:
        return
    if "replicates" in options.typed and options.replicates < FEWEST_PAIRS:
        raise InputError(f"this run has {options.replicates} replicates, and {TOO_FEW}")
    planned = {study.spec.id: study.spec.replicates for study in studies}
    pairs = studies.matching().pairs
    sizes = [(new, min(old.replicates, planned[new.study])) for old, new in pairs]
    if not is_foreseen:
        # The agent that matters may be among those that are not known yet.
        sizes = [(result, size) for result, size in sizes if not result.scripted]
    if problem := too_few(sizes):
        raise InputError(problem)


def _over_budget(setup: Setup, forecasts: Sequence[Forecast]) -> list[str]:
    limit, turns = setup.options.limits.turns, sum(each.least_turns for each in forecasts)
    if limit is None or turns <= limit:
        return []
    return [
        f"the selected tests need {turns:,} turns, more than --setshift-budget-turns={limit}. "
        "Raise it, or select fewer tests or replicates."
    ]
