"""The run's studies: one for each setting and player, however many tests read it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

import pytest

from pytest_setshift.core.agent import Agent, AgentConfig, as_agent
from pytest_setshift.core.secrets import protect_environment
from pytest_setshift.engine.entries import result_entries, study_entry
from pytest_setshift.engine.outcome import StudyOutcome
from pytest_setshift.engine.play import play
from pytest_setshift.engine.scoring import ScoredStudy
from pytest_setshift.engine.spec import Spec
from pytest_setshift.formats.report import Spent
from pytest_setshift.plugin.cases import Case
from pytest_setshift.plugin.metrics_hook import add_hook_metrics
from pytest_setshift.plugin.players import Players
from pytest_setshift.plugin.progress import progress
from pytest_setshift.plugin.startup import Setup
from pytest_setshift.report.assembly import Update


@dataclass
class Study:
    """What the tests so far want of one setting and player, and what has come of it."""

    spec: Spec
    agent: Agent | None = None
    """None until a test is set up, if it comes from a fixture."""
    outcome: StudyOutcome | None = None
    scored: dict[tuple[str, ...], ScoredStudy] = field(default_factory=dict)
    """By the plugins whose metrics hooks apply. Tests with the same hooks share their results."""


class Studies:
    """Plays each study when a test first needs it, and sends the report what comes of it."""

    def __init__(
        self, config: pytest.Config, setup: Setup, players: Players, send: Callable[[Update], None]
    ) -> None:
        self._config = config
        self._setup = setup
        self._players = players
        self._send = send
        self._by_id: dict[str, Study] = {}

    def __iter__(self) -> Iterator[Study]:
        return iter(self._by_id.values())

    def add(self, item: pytest.Item, case: Case) -> Study:
        """The study that a case is part of, which from now on wants the case's paths."""
        options, entrant = self._setup.options, self._players.choose(item, case.cast)
        spec = Spec(
            design=case.design,
            player=entrant.player,
            seed=options.seed,
            paths=(),
            replicates=options.replicates_for(case.cast.replicates),
        )
        study = self._by_id.setdefault(spec.id, Study(spec))
        study.spec = study.spec.including(case.paths)
        if study.agent is None and entrant.target is not None:
            study.agent = self._agent(spec, entrant.target)
        return study

    def announce(self, header: list[str]) -> None:
        """Say what is about to be played, so that even a killed run leaves a report."""
        self._announce(list(self), header)

    def play(self, request: pytest.FixtureRequest, case: Case) -> ScoredStudy:
        item = request.node
        study = self.add(item, case)
        if self._players.choose(item, case.cast).target is None:
            # This test's, since the fixture that made an earlier test's may have been torn down.
            target = self._players.from_fixture(request, study.spec.player)
            protect_environment()
            study.agent = self._agent(study.spec, target)
        if study.outcome and study.outcome.spec is study.spec:
            return self._score(study, study.outcome, item, Spent())

        assert study.agent
        self._announce([study], header=[])
        with progress(self._config, study.spec) as tick:
            replicates = range(study.spec.replicates)
            outcome = play(study.spec, study.agent, replicates, self._setup.run, tick)
        study.outcome, study.scored = outcome, {}
        scored = self._score(study, outcome, item, outcome.spent)
        if outcome.interruption:
            raise outcome.interruption
        return scored

    def _score(
        self, study: Study, outcome: StudyOutcome, item: pytest.Item, spent: Spent
    ) -> ScoredStudy:
        hook = item.ihook.pytest_setshift_metrics
        plugins = tuple(each.plugin_name for each in hook.get_hookimpls())
        if plugins not in study.scored:
            scored = ScoredStudy(outcome, partial(add_hook_metrics, hook), self._setup.location)
            study.scored[plugins] = scored
            self._send(
                Update(
                    studies=[study_entry(scored).model_copy(update={"spent": spent})],
                    results=result_entries(scored),
                    resumable=any(loss.resumable for loss in scored.lost.values()),
                )
            )
        return study.scored[plugins]

    def _announce(self, studies: list[Study], header: list[str]) -> None:
        entries = []
        for study in studies:
            tree = self._setup.run.tree(study.spec, range(study.spec.replicates), study.agent)
            entries.append(study_entry(ScoredStudy(StudyOutcome(study.spec, tree))))
        self._send(Update(studies=entries, played=False, header=header))

    def _agent(self, spec: Spec, target: object) -> Agent:
        config = AgentConfig(
            dialogue=spec.design.dialogue,
            model=spec.player.model,
            options=spec.player.options,
            base_url=self._setup.options.base_url,
            timeout=self._setup.options.timeout,
        )
        return as_agent(target, config)
