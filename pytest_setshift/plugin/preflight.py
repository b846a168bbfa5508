"""All that can be known before an agent is called: what will be played, and what forbids it."""

from collections.abc import Sequence
from typing import Any

import pytest

from pytest_setshift.core.errors import InputError
from pytest_setshift.core.secrets import protect_environment
from pytest_setshift.plugin.collection import cases_of, drives, may_be_skipped, plays
from pytest_setshift.plugin.startup import Setup
from pytest_setshift.plugin.studies import Studies
from pytest_setshift.report.gate import check_plan
from pytest_setshift.report.model import Labels
from pytest_setshift.report.plan import header, plan
from pytest_setshift.report.terminal import wrap
from pytest_setshift.study.base import Study
from pytest_setshift.study.forecast import Forecast, forecast


class Preflight:
    def __init__(self, config: pytest.Config, setup: Setup, studies: Studies) -> None:
        self._config, self._setup, self._studies = config, setup, studies
        self.header: list[str] = []

    def check(self, items: Sequence[pytest.Item]) -> list[Study[Any]] | None:
        """Raise `InputError`, or return the studies that are about to be played, if any is."""
        options = self._setup.options
        if options.requested and not any(map(plays, items)):
            raise InputError(
                "no selected test plays an agent. Select one that uses shift_result, shift_tree, "
                "scramble_result or the setshift fixture, or leave out the --setshift options."
            )
        running = [item for item in items if not may_be_skipped(item)]
        protect_environment()  # a conftest.py may have loaded keys
        studies = [self._studies.of(item, case) for item in running for case in cases_of(item)]
        forecasts = forecast(dict.fromkeys(studies))
        more = options.requested and any(map(drives, running))
        if not (forecasts or more):
            return None
        self.header = header(forecasts, more=more)
        self.header += [line for each in self._setup.warnings for line in wrap(f"warning: {each}")]
        if self._setup.baseline and not more:
            planned = [(Labels(**f.study.labels), f.study.replicates) for f in forecasts]
            check_plan(self._setup.baseline, planned, exact=options.exact)
        if options.plan:
            self.header += plan(forecasts, options.price) + wrap(self._over_budget(forecasts))
        if (
            options.plan
            or self._config.getoption("collectonly")
            or self._config.getoption("setupplan")
        ):
            return None
        if problem := self._over_budget(forecasts):
            raise InputError(problem)
        for each in forecasts:
            if each.jobs and each.study.agent:
                each.study.agent.check()
        self._setup.folder.create(self._setup.run.resumed)
        return [each.study for each in forecasts]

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

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self) -> bool | None:
        return True if self._setup.options.plan and self._setup.options.requested else None
