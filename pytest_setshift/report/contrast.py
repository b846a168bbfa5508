"""Paired contrasts inside one report: between models, policies, framings or options."""

import json
from collections import defaultdict
from dataclasses import dataclass

from pytest_setshift.core.text import one_line
from pytest_setshift.formats.gate import Comparison
from pytest_setshift.formats.labels import Labels
from pytest_setshift.formats.report import Report, ResultEntry, StudyEntry
from pytest_setshift.gate.paired import change_between
from pytest_setshift.report.views import pooled_score

FACTORS = ("model", "policy", "framing", "options")


@dataclass(frozen=True)
class Contrast:
    """Two studies that differ in one factor only. A change is `level` minus `base`."""

    base: str
    level: str
    setting: str
    changes: list[Comparison]
    """Their subjects are endpoints, conditions and `pooled`."""


def contrasts(report: Report, factor: str) -> list[Contrast]:
    """Every level of a factor against its first, wherever all else is equal."""
    alike: dict[str, dict[str, StudyEntry]] = defaultdict(dict)
    for study in sorted(report.studies, key=lambda study: study.policy is not None):
        alike[_all_but(study, factor)].setdefault(_level(study, factor), study)
    found = []
    for levels in alike.values():
        (base_level, base), *others = levels.items()
        for level, study in others:
            if changes := _changes(report, report.results_of(base), report.results_of(study)):
                shared = study.model_copy(update={factor: {} if factor == "options" else None})
                player = "" if factor == "model" else f"{shared.player} on "
                found.append(Contrast(base_level, level, player + shared.setting, changes))
    return found


def _level(labels: Labels, factor: str) -> str:
    if factor == "model":
        return labels.model_copy(update={"options": {}}).player
    value = getattr(labels, factor)
    return one_line(json.dumps(value) if factor == "options" and value else value or f"no {factor}")


def _all_but(labels: Labels, factor: str) -> str:
    varying = {factor, "fixtures"}
    if factor == "model":
        varying.add("agent")
    rest = labels.model_dump(include=Labels.model_fields.keys() - varying)
    rest["digests"].pop(factor, None)
    return json.dumps(rest, sort_keys=True)


def _changes(report: Report, base: list[ResultEntry], other: list[ResultEntry]) -> list[Comparison]:
    pairs = [(old, new) for old in base for new in other if old.name == new.name]
    changes = []
    for metric in dict.fromkeys(m for _, new in pairs for m, s in new.metrics.items() if s.gate):
        both = [(old, new) for old, new in pairs if metric in old.metrics.keys() & new.metrics]
        rows = [(n.name, o.metrics[metric].estimate, n.metrics[metric].estimate) for o, n in both]
        changed = [(old, new) for old, new in both if not new.is_control]
        if len(changed) > 1:
            before, after = (pooled_score(report, s, metric) for s in zip(*changed, strict=True))
            if before and after:
                rows.append(("pooled", before.estimate, after.estimate))
        changes += [
            change_between(old, new, other[0].study, one_line(name), metric)
            for name, old, new in rows
            if old.n and new.n
        ]
    return changes
