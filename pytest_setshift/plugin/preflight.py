"""All that can be known before an agent is called: what will be played, and what forbids it."""

import itertools
import re
from collections.abc import Sequence
from typing import Any
from warnings import WarningMessage

import pytest

from pytest_setshift.core.errors import InputError, unknown
from pytest_setshift.core.secrets import protect_environment
from pytest_setshift.formats.report import Labels, read_report
from pytest_setshift.gate.paired import check_plan, check_size
from pytest_setshift.plugin import flags
from pytest_setshift.plugin.collection import cases_of, drives, is_skipped, plays
from pytest_setshift.plugin.startup import Setup
from pytest_setshift.plugin.studies import Studies
from pytest_setshift.report.plan import header, plan
from pytest_setshift.report.terminal import wrap
from pytest_setshift.study.base import Study
from pytest_setshift.study.forecast import Forecast, forecast


class Preflight:
    def __init__(self, config: pytest.Config, setup: Setup, studies: Studies) -> None:
        self._config, self._setup, self._studies = config, setup, studies
        self.header: list[str] = []
        self._misspelt = ""

    def check(self, items: Sequence[pytest.Item]) -> list[Study[Any]] | None:
        """Raise `InputError`, or return the studies that are about to be played, if any is."""
        options = self._setup.options
        if options.requested and not any(map(plays, items)):
            raise InputError(
                "no selected test plays an agent. Select one that uses shift_result, shift_tree, "
                "scramble_result or the setshift fixture, or leave out the --setshift options."
            )
        running = [item for item in items if not is_skipped(item)]
        protect_environment()  # a conftest.py may have loaded keys
        studies = [self._studies.of(item, case) for item in running for case in cases_of(item)]
        forecasts = forecast(dict.fromkeys(studies))
        more = options.requested and any(map(drives, running))
        if not (forecasts or more):
            return None
        self.header = header(forecasts, more=more)
        warnings = [*self._setup.warnings, *self._against_baseline(forecasts, more=more)]
        self.header += [line for each in warnings for line in wrap(f"warning: {each}")]
        self._check_resumed(forecasts)
        if options.plan:
            self.header += plan(forecasts, options.price) + wrap(self._over_budget(forecasts))
        if options.only_looking:
            return None
        if problem := self._over_budget(forecasts):
            raise InputError(problem)
        for each in forecasts:
            if each.jobs and each.study.agent:
                each.study.agent.check()
        self._setup.folder.create(self._setup.run.resumed)
        return [each.study for each in forecasts]

    def _against_baseline(self, forecasts: Sequence[Forecast], *, more: bool) -> list[str]:
        baseline, options = self._setup.baseline, self._setup.options
        if baseline and options.replicates:
            check_size(options.replicates, exact=options.exact)
        planned = [(Labels(**each.study.labels), each.study.replicates) for each in forecasts]
        if baseline and not more and not check_plan(baseline, planned, exact=options.exact):
            return ["no setting of this run is in the baseline, so the gate will fail"]
        return []

    def _check_resumed(self, forecasts: Sequence[Forecast]) -> None:
        """Refuse to pay again because a marker or a fixture names another player than before."""
        if not self._setup.run.resumed:
            return
        try:
            earlier = read_report(self._setup.run.resumed.report).studies
        except InputError:  # its segments are no worse for that
            return
        keys = {each.study.key for each in forecasts}
        played = {study.segments for study in earlier}
        unused = [study for study in earlier if study.segments not in keys and not study.scripted]
        new = [Labels(**each.study.labels) for each in forecasts if each.study.key not in played]
        for was, now in itertools.product(unused, new):
            if (was.digests, was.framing) == (now.digests, now.framing) and not now.scripted:
                raise InputError(
                    f"the run cannot be resumed: {now.setting} was played by {was.player}, and is "
                    f"now by {now.player}. Undo that, or leave out --setshift-resume."
                )

    def _over_budget(self, forecasts: Sequence[Forecast]) -> str:
        limit, turns = self._setup.options.limits.turns, sum(each.turns for each in forecasts)
        if limit is None or turns <= limit:
            return ""
        return (
            f"the selected tests need {turns:,} turns, more than --setshift-budget-turns={limit}. "
            "Raise it, or select fewer tests or replicates."
        )

    def pytest_report_collectionfinish(self) -> list[str]:
        return self.header

    def pytest_warning_recorded(self, warning_message: WarningMessage) -> None:
        text = str(warning_message.message)
        if found := re.search(r"Unknown config option: (setshift\S*)", text):
            self._misspelt = found[1]

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self) -> bool | None:
        if self._misspelt and self._setup.options.requested:
            # pytest only warns, and a misspelt budget would be no budget.
            keys = [flags.key(name) for name, flag in flags.FLAGS.items() if flag[1]]
            raise pytest.UsageError(f"setshift: {unknown('ini key', self._misspelt, keys)}")
        return True if self._setup.options.plan and self._setup.options.requested else None
