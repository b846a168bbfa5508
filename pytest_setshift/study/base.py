"""One agent in one setting, over all replicates."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Generic, Self, TypeVar

from pytest_setshift.agents.specs import scripted_agent
from pytest_setshift.core.agent import Agent, Kind
from pytest_setshift.core.environment import Setting, Steps
from pytest_setshift.core.errors import PlayError, SetshiftError
from pytest_setshift.core.policy import Policy
from pytest_setshift.core.records import Replicate
from pytest_setshift.core.secrets import mask, protect_environment
from pytest_setshift.core.seeds import digest
from pytest_setshift.core.text import one_line
from pytest_setshift.engine.budget import Account
from pytest_setshift.engine.conversation import Rules
from pytest_setshift.engine.scheduler import Scheduler
from pytest_setshift.engine.store import Job, Store
from pytest_setshift.engine.tree import Tree
from pytest_setshift.stats.result import Origin, Result
from pytest_setshift.study.run import Run

ResultT = TypeVar("ResultT", bound=Result[Any, Any])

REFERENCE = "sim:adaptive"
UNWIRED = "no call reached the tools"


@dataclass(frozen=True)
class Player:
    """Who plays. Two different agents never have the same name."""

    name: str
    model: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict, repr=False)

    @property
    def scripted(self) -> bool:
        return self.name.startswith("sim:")


class Study(ABC, Generic[ResultT]):
    kind: ClassVar[Kind]

    def __init__(
        self,
        run: Run,
        player: Player,
        replicates: int,
        setting: Setting,
        policy: Policy | None,
        paths: Mapping[str, Steps],
    ) -> None:
        self.run, self.player, self.replicates = run, player, replicates
        self.setting, self.policy = setting, policy
        self.paths = paths
        """The steps of each endpoint or condition."""
        self.key = digest(setting.identity, player.name, player.model, player.options, run.seed)
        """Studies with the same key share segments."""
        self.agent: Agent | None = None
        """Known only once a test is running, if it comes from a fixture."""
        self.account = Account(run.budget, scripted=player.scripted)
        self.wanted: list[str] = []
        self.lost: dict[str, str] = {}
        """Why, for each wanted name that has no result."""
        self.settled: set[str] = set()
        """The wanted names that have been played, or lost."""

    @abstractmethod
    def _labels(self) -> dict[str, Any]:
        """The names and content digests of the setting."""

    @abstractmethod
    def _result(self, name: str, replicates: list[Replicate[Any]], origin: Origin) -> ResultT: ...

    @abstractmethod
    def _for(self, run: Run, player: Player) -> Self:
        """The same study, of another player."""

    @abstractmethod
    def _title(self, name: str) -> str: ...

    def _surroundings(self) -> AbstractContextManager[None]:
        """What must be in place while the agent plays."""
        return nullcontext()

    @cached_property
    def labels(self) -> dict[str, Any]:
        labels = self._labels()
        labels["digests"] |= {"policy": digest(self.policy.text)} if self.policy else {}
        return labels | {
            "kind": self.kind,
            "agent": mask(self.player.name),
            "model": mask(self.player.model),
            "options": mask(self.player.options),
            "seed": self.run.seed,
            "policy": self.policy and self.policy.name,
        }

    @cached_property
    def id(self) -> str:
        return digest(self.key, self.labels, self.replicates)[:8]

    def want(self, names: Iterable[str]) -> None:
        wanted = {*self.wanted, *names}
        self.wanted = [name for name in self.paths if name in wanted]

    def tree(self, store: Store | None = None) -> Tree:
        store = store or self.run.store(self.key, self.setting)
        forks = self.agent.forks if self.agent else all(job.forks for job in store.jobs())
        return Tree(store, [self.paths[name] for name in self.wanted], self.replicates, forks)

    def turns(self, jobs: Iterable[Job]) -> int:
        return sum(self.setting.turns(step) for job in jobs for step in job.steps)

    def play(self, progress: Callable[[int, int], None] = lambda played, planned: None) -> None:
        """Play what is missing of the wanted names. Afterwards each is finished or lost."""
        if self.settled.issuperset(self.wanted):
            return
        causes: dict[Job | None, str] = {}
        try:
            tree = self.tree()
            with self.run.exclusive(self.key) as losses:
                try:
                    if planned := self.turns(tree.missing()):
                        self._check(0 if losses else planned)
                        before = self.account.turns
                        with self._surroundings():
                            Scheduler(tree, self._rules(), self.run.source, losses).play(
                                self.run.concurrency,
                                lambda: progress(self.account.turns - before, planned),
                            )
                finally:
                    causes |= {None if x.stops_the_run else x.job: x.message for x in losses}
        except SetshiftError as error:
            causes[None] = str(error)
        except BaseException:
            causes = {None: "the run was interrupted."} | causes
            raise
        finally:
            self._settle(causes)

    def _check(self, planned: int) -> None:
        protect_environment()
        self.run.check()
        self._rules().agent.check()
        self.run.budget.check_turns(planned)

    def _rules(self) -> Rules:
        assert self.agent
        return Rules(
            setting=self.setting,
            agent=self.agent,
            model=self.player.model,
            options=self.player.options,
            seed=self.run.seed,
            timeout=self.run.timeout,
            score_errors=self.run.score_errors,
            account=self.account,
        )

    def _settle(self, causes: Mapping[Job | None, str]) -> None:
        tree = self.tree()
        missing = tree.missing()
        turns = [turn for played in tree.finished() for turn in played.records]
        for name in set(self.wanted) - self.settled:
            jobs = {job for job, paths in missing.items() if self.paths[name] in paths}
            known = [cause for job, cause in causes.items() if job in jobs]
            if jobs and causes:
                self.lost[name] = (known or [*causes.values()])[0]
            elif not any(turn.calls for turn in turns):
                errors = [f" It failed with: {one_line(t.error)}" for t in turns if t.error][:1]
                self.lost[name] = (
                    f"{UNWIRED} in {len(turns)} turns of {self._title(name)}. If that is the "
                    "setting that you meant, the agent is not wired to `turn.call`, or the model's "
                    "server drops tool calls (small models may need "
                    f"--setshift-option=tool_choice=required).{''.join(errors)} "
                    "Once that is mended, start a new run: a resumed one would keep these turns."
                )
        self.settled.update(self.wanted)

    def result(self, name: str) -> ResultT:
        """A new result object for a name that has been played."""
        if name in self.lost:
            raise PlayError(self.lost[name])
        origin = Origin(
            title=self._title(name),
            reference=lambda: self.reference(name),
            show=(lambda replicate: self._show(name, replicate)) if self.run.folder else None,
        )
        return self._result(name, self.tree().records(self.paths[name]), origin)

    def reference(self, name: str) -> ResultT:
        study = self._reference_study
        study.want(self.wanted)
        study.play()
        return study.result(name)

    @cached_property
    def _reference_study(self) -> Self:
        return self if self.player.name == REFERENCE else self.rehearsal(REFERENCE)

    def rehearsal(self, spec: str, replicates: int | None = None) -> Self:
        """This study for a scripted agent, in memory and outside the budget."""
        study = self._for(Run(seed=self.run.seed), Player(spec))
        study.replicates = replicates or self.replicates
        study.agent = scripted_agent(spec, self.kind)
        study.want(self.wanted)
        return study

    def _show(self, name: str, replicate: int) -> str:
        endpoint = f" --endpoint={name}" if self.kind == "shift" else ""
        return (
            f"setshift show {self.run.location} --study={self.id}{endpoint} --replicate={replicate}"
        )
