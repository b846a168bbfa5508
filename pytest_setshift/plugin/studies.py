"""The run's studies: one for each setting and player, however many tests read it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import pytest

from pytest_setshift.core.agent import Agent, AgentConfig, as_agent
from pytest_setshift.core.secrets import protect_environment
from pytest_setshift.engine.outcome import StudyOutcome
from pytest_setshift.engine.play import play_reference
from pytest_setshift.engine.scoring import ScoredStudy
from pytest_setshift.engine.spec import Spec
from pytest_setshift.engine.watching import Watchlist
from pytest_setshift.formats.gate import Selection
from pytest_setshift.formats.labels import tell_apart
from pytest_setshift.formats.report import ResultEntry
from pytest_setshift.gate.matching import Matching, Pair, match
from pytest_setshift.gate.waves import Waves
from pytest_setshift.plugin.cases import Case
from pytest_setshift.plugin.differences import are_alike
from pytest_setshift.plugin.names import function_id, node_id
from pytest_setshift.plugin.players import Players
from pytest_setshift.plugin.startup import Setup
from pytest_setshift.stats.sequential import looks


@dataclass
class Study:
    """What the tests so far want of one setting and player, and what has come of it."""

    spec: Spec
    given_size: int | None
    """The number of replicates, if the user gave one."""
    watchlist: Watchlist
    tests: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    """By path, the node ids of the tests that read it."""
    scorers: dict[tuple[str, ...], pytest.Item] = field(default_factory=dict)
    """One of those tests for each set of metrics hooks that applies to any."""
    agent: Agent | None = None
    """None until a test is set up, if it comes from a fixture."""
    outcome: StudyOutcome | None = None
    sized_for: object = None
    """The metrics that were watched when its waves ended."""
    scored: dict[object, ScoredStudy] = field(default_factory=dict)
    """Tests share their results, unless other metrics hooks apply to them."""


class Studies:
    """Sorts the tests' cases into studies, and knows how each stands to the baseline."""

    def __init__(self, setup: Setup, players: Players) -> None:
        self.selection = Selection()
        self._setup = setup
        self._players = players
        self._by_id: dict[str, Study] = {}
        self._first_targets: dict[str, object] = {}
        self._matching: Matching | None = None

    def __iter__(self) -> Iterator[Study]:
        return iter(self._by_id.values())

    def add(self, item: pytest.Item, case: Case, apart: str | None = None) -> Study:
        """The study that a case is part of, which from now on wants the case's paths.

        `apart` says what keeps the test from sharing with those that have the same fixtures.
        """
        options, entrant = self._setup.options, self._players.choose(item, case.cast, apart)
        if case.design.guards_free_runs:
            self._players.refuse_if_meant_to_be_free(item, entrant.player)
        given_size = options.given_replicates(case.cast.replicates)
        default_size = max(options.replicates, case.design.least_replicates)
        if options.detect:
            default_size = looks(options.detect)[-1]
        spec = Spec(
            design=case.design,
            player=entrant.player,
            seed=options.seed,
            paths=(),
            replicates=given_size or default_size,
        )
        nothing_watched = Watchlist(detects=bool(options.detect), defaults=False)
        study = self._by_id.setdefault(spec.id, Study(spec, given_size, nothing_watched))
        if not set(case.paths) <= set(study.spec.paths):
            study.spec = study.spec.including(case.paths)
            self._matching = None
        for path in case.paths:
            study.tests[path].add(node_id(item))
        study.scorers.setdefault(metrics_hooks(item), item)
        if study.agent is None and entrant.target is not None:
            study.agent = self._agent(spec, entrant.target)
        _watch(study, case.cast.gate, item)
        return study

    def with_agent(self, request: pytest.FixtureRequest, case: Case, apart: str | None) -> Study:
        """The same, with its agent, now that the test's fixtures are set up."""
        item = request.node
        study = self.add(item, case, apart)
        if self._players.choose(item, case.cast, apart).target is not None:
            return study
        target = self._players.from_fixture(request, study.spec.player)
        if not are_alike(self._first_targets.setdefault(study.spec.key, target), target):
            study = self.add(item, case, apart or f"the agent of {function_id(item)}")
        protect_environment()
        # This test's, since the fixture that made an earlier test's may have been torn down.
        study.agent = self._agent(study.spec, target)
        return study

    def planned_results(self) -> list[ResultEntry]:
        """The results that the studies will have, as yet without scores."""
        results = [
            ResultEntry(
                **study.spec.labels,
                study=study.spec.id,
                endpoint=path,
                tests=sorted(study.tests[path]),
                diagnosis="",
                metrics={},
            )
            for study in self
            for path in study.spec.paths
        ]
        tell_apart(results)
        return results

    def matching(self) -> Matching:
        """How the planned results pair with the baseline's."""
        if self._matching is None:
            baseline = self._setup.baseline
            old = baseline.results if baseline else []
            self._matching = match(old, self.planned_results(), self.selection)
        return self._matching

    def pairs(self, study: Study) -> list[Pair]:
        return [pair for pair in self.matching().pairs if pair.new.study == study.spec.id]

    def waves(self, study: Study) -> Waves | None:
        detect = self._setup.options.detect
        if not detect:
            return None
        counterparts = [old for old, _ in self.pairs(study)]
        return Waves(detect, self._setup.baseline, counterparts, study.given_size)

    def sizes(self, study: Study) -> Sequence[int]:
        """The numbers of replicates at which a study may end."""
        waves = self.waves(study)
        return waves.sizes if waves else [study.spec.replicates]

    def _agent(self, spec: Spec, target: object) -> Agent:
        config = AgentConfig(
            dialogue=spec.design.dialogue,
            model=spec.player.model,
            options=spec.player.options,
            base_url=self._setup.options.base_url,
            timeout=self._setup.options.timeout,
        )
        return as_agent(target, config)


def metrics_hooks(item: pytest.Item) -> tuple[str, ...]:
    """The plugins whose `pytest_setshift_metrics` applies to a test."""
    return tuple(each.plugin_name for each in item.ihook.pytest_setshift_metrics.get_hookimpls())


def _watch(study: Study, gate: frozenset[str] | None, item: pytest.Item) -> None:
    """Add a test's `gate=` to its study, and check the names before anything is paid for."""
    if gate is None:
        study.watchlist = replace(study.watchlist, defaults=True)
        return
    if gate <= study.watchlist.named:
        return
    study.watchlist = replace(study.watchlist, named=study.watchlist.named | gate)
    for sample in ScoredStudy(
        play_reference(study.spec, range(1)), is_reference=True
    ).results.values():
        if metrics_hooks(item):
            # The other names may be the hook's, which are checked once it has answered.
            gate = gate.intersection(sample.metrics)
        replace(study.watchlist, named=gate).check(sample)
