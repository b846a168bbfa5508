"""What a set of studies is about to spend."""

import json
from collections.abc import Collection, Iterable, Iterator
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

from pytest_setshift.core.agent import Agent, Dialogue
from pytest_setshift.core.records import Usage
from pytest_setshift.engine.outcome import StudyOutcome
from pytest_setshift.engine.play import play_reference
from pytest_setshift.engine.run import Run, tree_in
from pytest_setshift.engine.spec import Spec
from pytest_setshift.engine.store import Job, Source, Store

_REHEARSED = 6  # replicates, which stand for any others
_CHARACTERS_PER_TOKEN = 4
_MESSAGE_OVERHEAD = 15  # tokens of roles, ids and framing
_REPLY = 60  # tokens in a reply, or in the text beside a call


@dataclass(frozen=True)
class Forecast:
    """What is left to play of one study."""

    spec: Spec
    agent: Agent | None
    """None if it comes from a fixture, and so is known only once a test is set up."""
    jobs: Collection[Job]
    """Those that are not finished, and that no earlier study will play."""
    reused: int
    """Turns that the resumed run has paid for."""
    sources: Collection[Source]
    """The runs that played those."""

    @property
    def turns(self) -> int:
        return self.spec.turns(self.jobs)

    @property
    def least_turns(self) -> int:
        """Those of `turns` that are played whatever the agent does."""
        return self.turns

    def usage(self) -> Usage:
        """The tokens of a model that acts like the reference agent, one call per request."""
        if self.spec.player.scripted or not self.jobs:
            return Usage()
        totals = {job: sum(each, Usage()) for job, each in self.rehearsed_requests().items()}
        return sum((totals[segment] for segment in self._rehearsed_segments()), Usage())

    def rehearsed_requests(self) -> dict[Job, list[Usage]]:
        """Such a model's requests in each segment of the first few replicates, if caches hold."""
        design = self.spec.design
        environment = design.setting.environment(0, 0)
        prefix = _tokens([environment.system, [asdict(tool) for tool in environment.tools]])
        context_after: dict[Job | None, int] = {None: prefix}
        requests = {}
        for finished in self._rehearsal.tree.finished():  # Parents come first.
            job = finished.job
            context = context_after[job.parent]
            requests[job], context_after[job] = _requests(
                finished.records, context, design.dialogue
            )
        return requests

    def advice_usage(self) -> Usage:
        """The tokens of the model that is asked about such an agent's turns, if there is one."""
        design = self.spec.design
        if self.spec.player.scripted or not self.jobs or design.advice is None:
            return Usage()
        so_far: dict[Job | None, list[Any]] = {None: []}
        by_job = {}
        for finished in self._rehearsal.tree.finished():
            earlier = so_far[finished.job.parent]
            so_far[finished.job] = [*earlier, *finished.records]
            questions = design.questions(finished.records, earlier)
            asked = len(questions)
            by_job[finished.job] = Usage(asked, sum(map(_tokens, questions)), asked * _REPLY)
        return sum((by_job[segment] for segment in self._rehearsed_segments()), Usage())

    @cached_property
    def _rehearsal(self) -> StudyOutcome:
        return play_reference(self.spec, range(min(self.spec.replicates, _REHEARSED)))

    def _rehearsed_segments(self) -> Iterator[Job]:
        """For each segment that is left to play, the one that stands for it."""
        for job in self.jobs:
            for back in range(len(job.steps)):
                yield Job(job.replicate % _REHEARSED, job.path[: len(job.path) - back], True)


def forecast(studies: Iterable[tuple[Spec, Agent | None]], run: Run) -> list[Forecast]:
    forecasts = []
    stores: dict[str, Store] = {}
    counted: set[tuple[str, Job]] = set()
    for spec, agent in studies:
        if spec.key not in stores:
            stores[spec.key] = run.resumed_store(spec)
        tree = tree_in(stores[spec.key], spec, range(spec.replicates), agent)
        new = [job for job in tree.needs() if (spec.key, job) not in counted]
        counted.update((spec.key, job) for job in new)
        missing = [job for job in new if not tree.store.get(job)]
        reused = spec.turns(new) - spec.turns(missing)
        sources = dict.fromkeys(finished.source for finished in tree.finished())
        forecasts.append(Forecast(spec, agent, missing, reused, sources))
    return forecasts


def _requests(turns: Iterable[Any], context: int, dialogue: Dialogue) -> tuple[list[Usage], int]:
    """The requests of some turns, and the context's size after them."""
    requests = []
    for turn in turns:
        exchanges = [(_tokens([c.tool, c.arguments]), _tokens(c.result)) for c in turn.calls]
        if dialogue.ends_with_reply:
            exchanges.append((0, 0))
        cached, context = context, context + _tokens(turn.prompt)
        for call, result in exchanges:
            written = context - cached
            requests.append(Usage(1, context, call + _REPLY, cached, cache_write_tokens=written))
            cached, context = context, context + call + _REPLY + result
    return requests, context


def _tokens(data: object) -> int:
    return len(json.dumps(data, ensure_ascii=False)) // _CHARACTERS_PER_TOKEN + _MESSAGE_OVERHEAD
