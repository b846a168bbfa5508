"""A study and its results, as the report holds them."""

import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from pytest_setshift.core.text import counted, one_line
from pytest_setshift.engine.store import Played
from pytest_setshift.engine.tree import Tree
from pytest_setshift.experiments.shift.result import ShiftResult
from pytest_setshift.formats.report import ResultEntry, Reuse, Score, Spent, StudyEntry
from pytest_setshift.stats.result import Result
from pytest_setshift.study.base import Study
from pytest_setshift.study.shift import ShiftStudy


def study_entry(study: Study[Any], results: Mapping[str, Any], tree: Tree) -> StudyEntry:
    finished = tree.finished()
    turns = [turn for played in finished for turn in played.records]
    sources = Counter(played.source for played in finished for _ in played.job.steps)
    entry = StudyEntry(
        **study.labels,
        id=study.id,
        replicates=study.replicates,
        forks=tree.forks,
        segments=study.key,
        paths={name: list(study.paths[name]) for name in study.wanted},
        spent=Spent(turns=study.account.turns, usage=study.account.usage),
        sources=[
            Reuse(**asdict(source), segments=sources[source])
            for source in sorted(sources, key=lambda source: source.run)
        ],
        agent_errors=sum(turn.error is not None for turn in turns),
        cut_off=sum(turn.cut_off for turn in turns),
        warnings=_warnings(study, tree, finished),
        lost={name: study.lost[name] for name in study.wanted if name in study.lost},
    )
    if isinstance(study, ShiftStudy):
        entry.groups = list(study.design.setting.groups)
        if results and not study.lost:
            entry.pooled = _scores(study.pool(list(results.values())))
    return entry


def result_entries(study: Study[Any], results: Mapping[str, Result[Any, Any]]) -> list[ResultEntry]:
    return [
        ResultEntry(
            **study.labels,
            **(_shift_details(result, results) if isinstance(result, ShiftResult) else {}),
            study=study.id,
            diagnosis=result.diagnosis,
            metrics=_scores(result),
            reference={
                name: float(estimate) if estimate.n else None
                for name, estimate in result.reference.metrics.items()
            },
        )
        for result in results.values()
    ]


def _scores(result: Result[Any, Any]) -> dict[str, Score]:
    gated = result._gated()
    return {name: Score.of(each, gated.get(name)) for name, each in result.metrics.items()}


def _shift_details(result: ShiftResult, siblings: Mapping[str, Any]) -> dict[str, Any]:
    endpoint = result.endpoint
    control = siblings.get(endpoint.control or "")
    return {
        "endpoint": endpoint.path,
        "transition": endpoint.transition,
        "role": endpoint.role,
        "control": endpoint.control,
        "diagnoses": dict(sorted(result._diagnoses.items())),
        "routines": [asdict(routine) for routine in result.windows[-1].routines],
        "shift_cost": control and Score.of(control.share.minus(result.share)),
    }


def _warnings(study: Study[Any], tree: Tree, finished: list[Played]) -> list[str]:
    warnings = list(dict.fromkeys(each for played in finished for each in played.warnings))
    read = {name for played in finished for name in played.read}
    if finished and study.player.model not in (None, study.player.name) and "model" not in read:
        warnings.append("the agent never read turn.model, so the model's label means nothing")
    if finished and study.policy and "system" not in read:
        warnings.append("the agent never read turn.system, so the policy's label means nothing")
    calls = [call for played in finished for turn in played.records for call in turn.calls]
    if calls and all(call.outcome in ("invalid", "unknown") for call in calls):
        first = one_line(json.dumps(calls[0].result, ensure_ascii=False))
        warnings.append(f"not one call was valid, which may be the wiring. The first got {first}")
    forked = Tree(tree.store, tree.paths, 1, forks=True)
    least, taken = study.turns(forked.needs()), study.turns(tree.needs()) // study.replicates
    if taken > least:
        warnings.append(
            f"the agent cannot be forked, so each path is played from the start: "
            f"{counted(taken, 'turn')} per replicate instead of {least}. Give a class snapshot() "
            "and restore(data); give a command fork=true"
        )
    if damaged := [file.name for file in tree.store.damaged]:
        warnings.append(
            f"{counted(len(damaged), 'damaged segment file')} not reused, and played again where "
            f"needed: {', '.join(damaged[:3])}"
        )
    return warnings
