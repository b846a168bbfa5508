"""A study and its results, as the report holds them."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, replace

from pytest_setshift.core.text import counted, one_line
from pytest_setshift.engine.scoring import AnyResult, ScoredStudy
from pytest_setshift.engine.spec import Spec
from pytest_setshift.engine.tree import Tree
from pytest_setshift.formats.report import ResultEntry, Reuse, Score, StudyEntry


def study_entry(study: ScoredStudy) -> StudyEntry:
    spec, tree = study.spec, study.outcome.tree
    finished = tree.finished()
    turns = [turn for job in finished for turn in job.records]
    sources = Counter(each.source for each in finished for _ in each.job.steps)
    pooled = study.pool(spec.paths) if study.results and not study.lost else None
    return StudyEntry(
        **spec.labels,
        **spec.design.study_fields(),
        id=spec.id,
        replicates=len(tree.replicates),
        forks=tree.forks,
        segments=spec.key,
        paths={path: list(spec.design.paths[path]) for path in spec.paths},
        pooled={} if pooled is None else _scores(pooled),
        sources=[
            Reuse(**asdict(source), segments=sources[source])
            for source in sorted(sources, key=lambda source: source.run)
        ],
        agent_errors=sum(turn.error is not None for turn in turns),
        cut_off=sum(turn.cut_off for turn in turns),
        warnings=list(dict.fromkeys([*_warnings(spec, tree), *spec.design.warnings(turns)])),
        lost={path: study.lost[path].message for path in spec.paths if path in study.lost},
    )


def result_entries(study: ScoredStudy) -> list[ResultEntry]:
    return [
        ResultEntry(
            **study.spec.labels,
            **study.spec.design.result_fields(path, study.results),
            study=study.spec.id,
            diagnosis=result.diagnosis,
            metrics=_scores(result),
            reference={
                name: float(estimate) if estimate.n else None
                for name, estimate in result.reference.metrics.items()
            },
        )
        for path, result in study.results.items()
    ]


def _scores(result: AnyResult) -> dict[str, Score]:
    gated = result._gated()
    return {name: Score.of(each, gated.get(name)) for name, each in result.metrics.items()}


def _warnings(spec: Spec, tree: Tree) -> Iterator[str]:
    finished = tree.finished()
    for job in finished:
        yield from job.warnings

    read = {name for job in finished for name in job.read}
    names_a_model = spec.player.model not in (None, spec.player.name)
    if finished and names_a_model and "model" not in read:
        yield "the agent never read turn.model, so the model's label means nothing"
    if finished and spec.design.policy and "system" not in read:
        yield "the agent never read turn.system, so the policy's label means nothing"

    calls = [call for job in finished for turn in job.records for call in turn.calls]
    if calls and all(call.outcome in ("invalid", "unknown") for call in calls):
        first = one_line(json.dumps(calls[0].result, ensure_ascii=False))
        yield f"not one call was valid, which may be the wiring. The first got {first}"

    least = spec.turns(replace(tree, replicates=range(1), forks=True).needs())
    taken = spec.turns(tree.needs()) // len(tree.replicates)
    if taken > least:
        yield (
            f"the agent cannot be forked, so each path is played from the start: "
            f"{counted(taken, 'turn')} per replicate instead of {least}. Give a class snapshot() "
            "and restore(data); give a command fork=true"
        )
    if damaged := [file.name for file in tree.store.damaged]:
        yield (
            f"{counted(len(damaged), 'damaged segment file')} not reused, and played again where "
            f"needed: {', '.join(damaged[:3])}"
        )
