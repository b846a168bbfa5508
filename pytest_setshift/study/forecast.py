"""What a set of studies is about to spend."""

import json
from collections.abc import Collection, Iterable
from dataclasses import asdict, dataclass
from typing import Any

from pytest_setshift.core.records import Usage
from pytest_setshift.engine.folder import open_store
from pytest_setshift.engine.store import Job, Store
from pytest_setshift.study.base import REFERENCE, Study

_REHEARSED = 6  # replicates, which stand for any others
_CHARACTERS_PER_TOKEN = 4
_MESSAGE_OVERHEAD = 15  # tokens of roles, ids and framing
_REPLY = 60  # tokens in a reply, or in the thought beside a call


@dataclass(frozen=True)
class Forecast:
    study: Study[Any]
    jobs: Collection[Job]
    """Those that are not finished, and that no earlier study will play."""
    reused: int
    """Turns that the resumed run has paid for."""

    @property
    def turns(self) -> int:
        return self.study.turns(self.jobs)

    def usage(self) -> Usage:
        """The tokens of a model that acts like the reference agent, one call per request."""
        if self.study.player.scripted or not self.jobs:
            return Usage()
        rehearsal = self.study.rehearsal(REFERENCE, min(self.study.replicates, _REHEARSED))
        rehearsal.play()
        environment = rehearsal.setting.environment(0, 0)
        prefix = _tokens([environment.system, [asdict(tool) for tool in environment.tools]])
        by_job: dict[Job | None, tuple[Usage, int]] = {None: (Usage(), prefix)}
        for played in rehearsal.tree().finished():  # parents come first
            _, context = by_job[played.job.parent]
            by_job[played.job] = _requests(played.turns[0], context, self.study.kind)
        return sum(
            (
                by_job[Job(job.replicate % _REHEARSED, job.path[: len(job.path) - back], True)][0]
                for job in self.jobs
                for back in range(len(job.steps))
            ),
            Usage(),
        )


def forecast(studies: Iterable[Study[Any]]) -> list[Forecast]:
    forecasts = []
    stores: dict[str, Store] = {}
    counted: set[tuple[str, Job]] = set()
    for study in studies:
        if study.key not in stores:
            stores[study.key] = open_store(study.run.resumed, study.key, study.setting.record_type)
        tree = study.tree(stores[study.key])
        new = [job for job in tree.needs() if (study.key, job) not in counted]
        counted.update((study.key, job) for job in new)
        missing = [job for job in new if not tree.store.get(job)]
        forecasts.append(Forecast(study, missing, study.turns(new) - study.turns(missing)))
    return forecasts


def _requests(turns: Iterable[Any], context: int, kind: str) -> tuple[Usage, int]:
    """The usage of some turns, and the context's size after them."""
    usage = Usage()
    for turn in turns:
        exchanges = [(_tokens([c.tool, c.arguments]), _tokens(c.result)) for c in turn.calls]
        # A shift turn ends with a reply; a scramble turn with the call that solves its task.
        exchanges += [(0, 0)] if kind == "shift" else []
        cached, context = context, context + _tokens(turn.prompt)
        for call, result in exchanges:
            usage += Usage(1, context, call + _REPLY, cached)
            cached, context = context, context + call + _REPLY + result
    return usage, context


def _tokens(data: object) -> int:
    return len(json.dumps(data, ensure_ascii=False)) // _CHARACTERS_PER_TOKEN + _MESSAGE_OVERHEAD
