"""What a set of studies is about to spend."""

import json
import math
from collections.abc import Collection, Iterable, Iterator
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, NamedTuple

from pytest_setshift.core.agent import Agent, Dialogue
from pytest_setshift.core.environment import RewindingSetting
from pytest_setshift.core.records import Usage
from pytest_setshift.engine.play import play_reference
from pytest_setshift.engine.run import Run, tree_in
from pytest_setshift.engine.spec import Spec
from pytest_setshift.engine.store import Job, Source, Store

_REHEARSED = 6  # replicates, which stand for any others
_CHARACTERS_PER_TOKEN = 4
_MESSAGE_OVERHEAD = 15  # tokens of roles, ids and framing
_REPLY = 60  # tokens in a reply, or in the text beside a call


class _Rehearsed(NamedTuple):
    """The turns of a segment, and those that came before it."""

    earlier: list[Any]
    turns: list[Any]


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
        """Where branches may stop early, this is the most."""
        return self.spec.turns(self.jobs, forks=self._forks)

    @property
    def least_turns(self) -> int:
        """Those of `turns` that are played whatever the agent does."""
        return self.spec.least_turns(self.jobs)

    @property
    def expected_turns(self) -> int:
        """Those for which the tokens are estimated."""
        if not (self.jobs and isinstance(self.spec.design.setting, RewindingSetting)):
            return self.turns
        return sum(len(self._rehearsal[segment].turns) for segment in self._rehearsed_segments())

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
        context_after: dict[int, int] = {}
        """By the id of a turn's record."""
        requests: dict[Job, list[Usage]] = {}
        for job, (earlier, turns) in self._rehearsal.items():
            context = context_after[id(earlier[-1])] if earlier else prefix
            requests[job] = []
            for turn in turns:
                made, context = _requests(turn, context, design.dialogue)
                requests[job] += made
                context_after.setdefault(id(turn), context)
        return requests

    def judge_usage(self) -> Usage:
        """The tokens of the model that is asked about such an agent's turns, if there is one."""
        design = self.spec.design
        if self.spec.player.scripted or not self.jobs or design.judge_model is None:
            return Usage()
        by_job = {}
        for job, (earlier, turns) in self._rehearsal.items():
            questions = design.questions(turns, earlier)
            asked = len(questions)
            by_job[job] = Usage(asked, sum(map(_tokens, questions)), asked * _REPLY)
        return sum((by_job[segment] for segment in self._rehearsed_segments()), Usage())

    @property
    def _forks(self) -> bool:
        return self.agent is None or self.agent.forks

    @property
    def _rehearsed_replicates(self) -> int:
        setting = self.spec.design.setting
        period = setting.period if isinstance(setting, RewindingSetting) else 1
        return period * math.ceil(_REHEARSED / period)

    @cached_property
    def _rehearsal(self) -> dict[Job, _Rehearsed]:
        """The reference agent's segments. Parents come first."""
        replicates = range(min(self.spec.replicates, self._rehearsed_replicates))
        is_rewound = isinstance(self.spec.design.setting, RewindingSetting)
        segments: dict[Job, _Rehearsed] = {}
        for finished in play_reference(self.spec, replicates).tree.finished():
            parent, turns = finished.job.parent, finished.records
            before = [*segments[parent].earlier, *segments[parent].turns] if parent else []
            if is_rewound and parent and turns:
                # The reference stops at the first problem. A model may well go on to the end.
                fork = turns[0].number - 1
                turns = [*turns, *before[fork + len(turns) :]]
                before, turns = (
                    (before[:fork], turns) if self._forks else ([], before[:fork] + turns)
                )
            segments[finished.job] = _Rehearsed(before, turns)
        return segments

    def _rehearsed_segments(self) -> Iterator[Job]:
        """For each segment that is left to play, the one that stands for it."""
        for job in self.jobs:
            replicate = job.replicate % self._rehearsed_replicates
            for back in range(len(job.steps)):
                yield Job(replicate, job.path[: len(job.path) - back], True)


def forecast(studies: Iterable[tuple[Spec, Agent | None]], run: Run) -> list[Forecast]:
    forecasts = []
    stores: dict[str, Store] = {}
    counted: set[tuple[str, Job]] = set()
    for spec, agent in studies:
        if spec.key not in stores:
            stores = {spec.key: run.resumed_store(spec)}  # One at a time, since they can be large.
        tree = tree_in(stores[spec.key], spec, range(spec.replicates), agent)
        new = [job for job in tree.needs() if (spec.key, job) not in counted]
        counted.update((spec.key, job) for job in new)
        missing = [job for job in new if not tree.store.get(job)]
        found = [job for job in new if tree.store.get(job)]
        reused = spec.turns(found)
        if isinstance(spec.design.setting, RewindingSetting):
            reused = sum(len(each.records) for each in map(tree.store.get, found) if each)
        sources = dict.fromkeys(finished.source for finished in tree.finished())
        forecasts.append(Forecast(spec, agent, missing, reused, sources))
    return forecasts


def _requests(turn: Any, context: int, dialogue: Dialogue) -> tuple[list[Usage], int]:
    """The requests of a turn, and the context's size after it."""
    exchanges = [(_tokens([c.tool, c.arguments]), _tokens(c.result)) for c in turn.calls]
    if dialogue.ends_with_reply:
        exchanges.append((0, 0))
    requests = []
    cached, context = context, context + _tokens(turn.prompt)
    for call, result in exchanges:
        written = context - cached
        requests.append(Usage(1, context, call + _REPLY, cached, cache_write_tokens=written))
        cached, context = context, context + call + _REPLY + result
    return requests, context


def _tokens(data: object) -> int:
    return len(json.dumps(data, ensure_ascii=False)) // _CHARACTERS_PER_TOKEN + _MESSAGE_OVERHEAD
