"""Plays each study when a test first needs it, and sends the report what comes of it."""

import os
from collections.abc import Callable, Iterable

import pytest

from pytest_setshift.engine.budget import Account
from pytest_setshift.engine.entries import result_entries, study_entry
from pytest_setshift.engine.outcome import StudyOutcome
from pytest_setshift.engine.play import play
from pytest_setshift.engine.scoring import AnyResult, ScoredStudy
from pytest_setshift.formats.report import Spent
from pytest_setshift.plugin.cases import Case
from pytest_setshift.plugin.metrics_hook import add_hook_metrics
from pytest_setshift.plugin.progress import progress
from pytest_setshift.plugin.startup import Setup
from pytest_setshift.plugin.studies import Studies, Study, metrics_hooks
from pytest_setshift.report.assembly import Update


class StudyRunner:
    """Stands between the tests' fixtures and the engine."""

    def __init__(
        self, config: pytest.Config, setup: Setup, studies: Studies, send: Callable[[Update], None]
    ) -> None:
        self._config = config
        self._setup = setup
        self._studies = studies
        self._send = send
        self._controller = os.getppid() if hasattr(config, "workerinput") else None

    def announce(self, studies: Iterable[Study], header: list[str]) -> None:
        """Say what is about to be played, so that even a killed run leaves a report."""
        entries = []
        for study in studies:
            replicates = range(self._studies.sizes(study)[0])
            tree = self._setup.run.tree(study.spec, replicates, study.agent)
            entries.append(study_entry(ScoredStudy(StudyOutcome(study.spec, tree)), study.tests))
        selection = self._studies.selection
        self._send(Update(studies=entries, played=False, header=header, selection=selection))

    def results(self, request: pytest.FixtureRequest, case: Case, apart: str | None) -> ScoredStudy:
        item = request.node
        study = self._studies.with_agent(request, case, apart)
        may_need_more = bool(self._studies.waves(study)) and study.sized_for != _watched(study)
        if study.outcome is None or study.outcome.spec is not study.spec or may_need_more:
            return self._play(study, item)
        if _scoring_key(study, item) not in study.scored:
            self._keep(study, item, self._score(study, study.outcome, item), Spent())
        return study.scored[_scoring_key(study, item)]

    def _play(self, study: Study, item: pytest.Item) -> ScoredStudy:
        self._setup.run.adopt([each.spec for each in self._studies])
        self.announce([study], header=[])
        spent = Spent()

        def play_up_to(size: int) -> ScoredStudy:
            nonlocal spent
            assert study.agent
            self._stop_if_orphaned()
            with progress(self._config, study.spec) as show_progress:

                def tick(account: Account, planned: int) -> None:
                    self._stop_if_orphaned()
                    show_progress(account, planned)

                outcome = play(study.spec, study.agent, range(size), self._setup.run, tick)
            spent += outcome.spent
            return self._score(study, outcome, item)

        def under_other_hooks(outcome: StudyOutcome) -> list[ScoredStudy]:
            others = [each for hooks, each in study.scorers.items() if hooks != metrics_hooks(item)]
            return [self._score(study, outcome, each) for each in others]

        if waves := self._studies.waves(study):
            scored = waves.play(play_up_to, under_other_hooks)
        else:
            scored = play_up_to(study.spec.replicates)
        study.outcome, study.scored, study.sized_for = scored.outcome, {}, _watched(study)
        self._keep(study, item, scored, spent)
        if scored.outcome.interruption:
            raise scored.outcome.interruption
        return scored

    def _stop_if_orphaned(self) -> None:
        """A worker whose controller was killed would go on spending for nobody."""
        if self._controller is not None and os.getppid() != self._controller:
            raise KeyboardInterrupt

    def _score(self, study: Study, outcome: StudyOutcome, item: pytest.Item) -> ScoredStudy:
        def add_metrics(result: AnyResult) -> None:
            add_hook_metrics(item.ihook.pytest_setshift_metrics, result)
            study.watchlist.check(result)

        return ScoredStudy(outcome, add_metrics, self._setup.location, study.watchlist)

    def _keep(self, study: Study, item: pytest.Item, scored: ScoredStudy, spent: Spent) -> None:
        study.scored[_scoring_key(study, item)] = scored
        self._send(
            Update(
                studies=[study_entry(scored, study.tests).model_copy(update={"spent": spent})],
                results=result_entries(scored, study.tests),
                resumable=any(loss.resumable for loss in scored.lost.values()),
            )
        )


def _watched(study: Study) -> object:
    """A test that uses the `setshift` fixture can add to this after the study has been played."""
    return study.watchlist, tuple(study.scorers)


def _scoring_key(study: Study, item: pytest.Item) -> object:
    return metrics_hooks(item), study.watchlist
