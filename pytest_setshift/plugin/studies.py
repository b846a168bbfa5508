"""The run's studies: one for each setting and player, however many tests read it.

`Studies` sorts the tests' cases into studies, most of them right after collection. `StudyRunner`
plays a study when a test first needs it, with the paths that all of its tests want. It scores the
records, hands the results to the tests, and sends the same results to the report.
"""

import gc
import itertools
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pytest

from pytest_setshift.core.agent import Agent, AgentConfig, as_agent
from pytest_setshift.core.errors import InputError
from pytest_setshift.core.secrets import protect_environment
from pytest_setshift.engine.budget import Account
from pytest_setshift.engine.entries import result_entries, study_entry
from pytest_setshift.engine.play import play, play_reference
from pytest_setshift.engine.resume import Readers
from pytest_setshift.engine.scoring import AnyResult, ScoredStudy, Watchlist
from pytest_setshift.engine.spec import Spec
from pytest_setshift.engine.tree import StudyOutcome
from pytest_setshift.formats.gate import Selection
from pytest_setshift.formats.labels import tell_apart
from pytest_setshift.formats.report import ResultEntry, Spent
from pytest_setshift.gate.matching import Matching, Pair, match
from pytest_setshift.gate.waves import Waves
from pytest_setshift.plugin.collection import Case, node_id
from pytest_setshift.plugin.options import Setup
from pytest_setshift.plugin.players import Players
from pytest_setshift.plugin.reporter import progress
from pytest_setshift.report.assembly import Update
from pytest_setshift.stats.estimate import Estimate
from pytest_setshift.stats.sequential import looks

_LARGE_STUDY = 1_000_000  # bytes on disk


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
    served: set[str] = field(default_factory=set)
    """The node ids of the tests that have been given its results."""
    reported: frozenset[str] = frozenset()
    """Those that the report has been told of."""
    agent: Agent | None = None
    """None until a test is set up, if it comes from a fixture."""
    outcome: StudyOutcome | None = None
    is_large: bool = False
    """Whether its outcome should leave memory when no test reads it."""
    sized_for: object = None
    """The tests and metrics that it had when its waves ended."""
    scored: dict[object, ScoredStudy] = field(default_factory=dict)
    """Tests share their results, unless other metrics hooks apply to them."""

    @property
    def readers(self) -> frozenset[str]:
        """The node ids of the tests that read any of its paths."""
        return frozenset().union(*self.tests.values())


class Studies:
    """Sorts the tests' cases into studies, and knows how each stands to the baseline."""

    def __init__(self, setup: Setup, players: Players) -> None:
        self.selection = Selection()
        self._setup = setup
        self._players = players
        self._by_id: dict[str, Study] = {}
        self._matching: Matching | None = None

    def __iter__(self) -> Iterator[Study]:
        return iter(self._by_id.values())

    def add(self, item: pytest.Item, case: Case) -> Study:
        """The study that a case is part of, which from now on wants the case's paths."""
        options = self._setup.options
        player, target = self._players.choose(item, case)
        if case.design.guards_free_runs:
            self._players.refuse_if_meant_to_be_free(item, player)
        given_size = options.given_replicates(case.arguments.replicates)
        default_size = max(options.replicates, case.design.scenarios)
        if options.detect:
            default_size = looks(options.detect)[-1]
        spec = Spec(
            design=case.design,
            player=player,
            seed=options.seed,
            paths=(),
            replicates=given_size or default_size,
        )
        nothing_watched = Watchlist(detects=bool(options.detect), defaults=False)
        study = self._by_id.setdefault(spec.id, Study(spec, given_size, nothing_watched))
        if not set(case.paths) <= set(study.spec.paths):
            study.spec = study.spec.including(case.paths)
        for path in case.paths:
            if node_id(item) not in study.tests[path]:
                study.tests[path].add(node_id(item))
                self._matching = None
        study.scorers.setdefault(metrics_hooks(item), item)
        if study.agent is None and target is not None:
            study.agent = self._agent(spec, target)
        _watch(study, case.arguments.gate, item)
        return study

    def with_agent(self, request: pytest.FixtureRequest, case: Case) -> Study:
        """The same, with its agent, now that the test's fixtures are set up."""
        study = self.add(request.node, case)
        _, target = self._players.choose(request.node, case)
        if target is not None:
            return study
        target = self._players.from_fixture(request, study.spec)
        protect_environment()
        # This test's, since the fixture that made an earlier test's may have been torn down.
        study.agent = self._agent(study.spec, target)
        return study

    def readers(self) -> Readers:
        return {study.spec: study.readers for study in self}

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

    def counterparts(self, study: Study) -> list[ResultEntry]:
        """The baseline's results with which a study's are compared."""
        return [old for old, _ in self.pairs(study)] if self._setup.baseline else []

    def waves(self, study: Study) -> Waves | None:
        detect = self._setup.options.detect
        if not detect:
            return None
        baseline, counterparts = self._setup.baseline, self.counterparts(study)
        return Waves(detect, baseline, counterparts, study.given_size, study.spec.design.scenarios)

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

    def announce(self, studies: Iterable[Study], header: list[str], *, forget: bool) -> None:
        """Say what is about to be played, so that even a killed run leaves a report.

        With `forget`, the records that a resumed run has are not kept in memory.
        """
        entries = []
        for study in studies:
            replicates = range(self._studies.sizes(study)[0])
            tree = self._setup.run.tree(study.spec, replicates, study.agent)
            entries.append(study_entry(ScoredStudy(StudyOutcome(study.spec, tree)), study.tests))
            if forget:
                self._setup.run.forget(study.spec)
        selection = self._studies.selection
        self._send(Update(studies=entries, played=False, header=header, selection=selection))

    def results(self, request: pytest.FixtureRequest, case: Case) -> ScoredStudy:
        item = request.node
        study = self._studies.with_agent(request, case)
        study.served.add(node_id(item))
        may_need_more = bool(self._studies.waves(study)) and study.sized_for != _watched(study)
        if study.outcome is None or study.outcome.spec is not study.spec or may_need_more:
            return self._play(study, item)
        scored = study.scored.get(_scoring_key(study, item))
        if scored is None or study.reported != study.readers:
            scored = scored or self._score(study, study.outcome, item)
            self._keep(study, item, scored, Spent())
        return scored

    def _play(self, study: Study, item: pytest.Item) -> ScoredStudy:
        self._setup.run.adopt(self._studies.readers())
        self.free_memory(node_id(item))
        self.announce([study], header=[], forget=False)
        spent = Spent()
        waves, wave_numbers = self._studies.waves(study), itertools.count(1)

        def play_up_to(size: int) -> ScoredStudy:
            nonlocal spent
            assert study.agent
            self._stop_if_orphaned()
            wave = next(wave_numbers) if waves else None
            with progress(self._config, study.spec, wave) as show_progress:

                def tick(account: Account, planned: int) -> None:
                    self._stop_if_orphaned()
                    show_progress(account, planned)

                outcome = play(study.spec, study.agent, range(size), self._setup.run, tick)
            spent += outcome.spent
            return self._score(study, outcome, item)

        def under_other_hooks(outcome: StudyOutcome) -> list[ScoredStudy]:
            others = [each for hooks, each in study.scorers.items() if hooks != metrics_hooks(item)]
            return [self._score(study, outcome, each) for each in others]

        if waves:
            scored = waves.play(play_up_to, under_other_hooks)
        else:
            scored = play_up_to(study.spec.replicates)
        study.outcome, study.scored, study.sized_for = scored.outcome, {}, _watched(study)
        study.is_large = self._setup.run.stored_bytes(study.spec) > _LARGE_STUDY
        self._keep(study, item, scored, spent)
        if scored.outcome.interruption:
            raise scored.outcome.interruption
        return scored

    def free_memory(self, test: str | None = None) -> None:
        """Let go of the large studies that a test does not read. Their records are on disk."""
        large = [
            study
            for study in self._studies
            if study.is_large
            and study.outcome
            and not study.outcome.lost
            and test not in study.readers
            # A metrics hook may cost money, so it must not be asked again for a later test.
            and (study.served >= study.readers or not any(study.scorers))
        ]
        for study in large:
            study.outcome, study.scored = None, {}
            self._setup.run.forget(study.spec)
        if large:
            gc.collect()  # Results refer to their study in a circle.

    def _stop_if_orphaned(self) -> None:
        """A worker whose controller was killed would go on spending for nobody."""
        if self._controller is not None and os.getppid() != self._controller:
            raise KeyboardInterrupt

    def _score(self, study: Study, outcome: StudyOutcome, item: pytest.Item) -> ScoredStudy:
        def add_metrics(result: AnyResult) -> None:
            _add_hook_metrics(item.ihook.pytest_setshift_metrics, result)
            study.watchlist.check(result)

        return ScoredStudy(outcome, add_metrics, self._setup.location, study.watchlist)

    def _keep(self, study: Study, item: pytest.Item, scored: ScoredStudy, spent: Spent) -> None:
        study.scored[_scoring_key(study, item)] = scored
        study.reported = study.readers
        self._send(
            Update(
                studies=[study_entry(scored, study.tests).model_copy(update={"spent": spent})],
                results=result_entries(scored, study.tests, self._studies.counterparts(study)),
                resumable=any(loss.resumable for loss in scored.lost.values()),
            )
        )


def _watched(study: Study) -> object:
    """A test that uses the `setshift` fixture can add to this after the study has been played."""
    return study.watchlist, tuple(study.scorers), study.readers


def _scoring_key(study: Study, item: pytest.Item) -> object:
    return metrics_hooks(item), study.watchlist


def _add_hook_metrics(hook: Callable[..., Any], result: AnyResult) -> None:
    """Add to a result what `pytest_setshift_metrics` answers."""
    try:
        answers = hook(result=result)
    except Exception as error:
        raise InputError(
            f"pytest_setshift_metrics raised {type(error).__name__}: {error}"
        ) from None
    for answer in answers:
        for name, value in answer.items() if isinstance(answer, Mapping) else [(None, None)]:
            match name, value:
                case str(), Estimate():
                    result._add(name, value, None)
                case str(), (Estimate() as estimate, "higher" | "lower" as better):
                    result._add(name, estimate, better)
                case _:
                    raise InputError(
                        "pytest_setshift_metrics must return a dict from names to estimates, or to "
                        'pairs of an estimate and "higher" or "lower", whichever is better.'
                    )
