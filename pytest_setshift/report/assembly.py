"""Puts one report together from the updates of one process or many."""

from collections import defaultdict

from pydantic import BaseModel

from pytest_setshift.formats.gate import Selection
from pytest_setshift.formats.labels import tell_apart
from pytest_setshift.formats.report import ResultEntry, Spent, StudyEntry
from pytest_setshift.formats.score import Score


class Update(BaseModel):
    """What one process has planned or played since its last update."""

    format: int = 2
    studies: list[StudyEntry]
    """What each has spent is what it has spent since the last update."""
    resumable: bool = False
    """Whether something was lost that going on from the finished segments can mend."""
    results: list[ResultEntry] = []
    played: bool = True
    """False for studies that are only planned."""
    selection: Selection | None = None
    header: list[str] = []
    """What a worker has planned, for the controller, which collects nothing, to show."""
    files: dict[str, str] = {}
    """Segment files by their path under `segments`, from a worker with a disk of its own."""


class Assembly:
    """The studies and results of all updates so far."""

    def __init__(self) -> None:
        self._studies: dict[str, StudyEntry] = {}
        self._played: set[str] = set()
        self._spent: dict[str, Spent] = defaultdict(Spent)
        self.resumable = False
        self.selection = Selection()
        self._results: dict[str, dict[str, ResultEntry]] = {}

    def __bool__(self) -> bool:
        return bool(self._studies)

    def add(self, update: Update) -> None:
        self.selection = update.selection or self.selection
        self.resumable |= update.resumable
        for study in update.studies:
            self._spent[study.id] += study.spent
            if study.id not in self._played:
                self._studies[study.id] = study
            elif update.played:
                self._studies[study.id] = _merged(self._studies[study.id], study)
            if update.played:
                self._played.add(study.id)
        for result in update.results:
            results = self._results.setdefault(result.study, {})
            earlier = results.get(result.name)
            results[result.name] = _merged_results(earlier, result) if earlier else result

    def studies(self, *, planned_too: bool) -> list[StudyEntry]:
        tell_apart(list(self._studies.values()))
        return [
            study.model_copy(update={"spent": self._spent[study.id]})
            for study in self._studies.values()
            if planned_too or study.id in self._played
        ]

    def results(self) -> list[ResultEntry]:
        tell_apart(list(self._studies.values()))
        return [
            result.model_copy(update={"variant": study.variant})
            for study in self._studies.values()
            for name in study.paths
            if (result := self._results.get(study.id, {}).get(name))
        ]


def _merged_results(earlier: ResultEntry, later: ResultEntry) -> ResultEntry:
    """One may have been scored under other hooks, beside other paths, or after other waves."""
    tests = sorted({*earlier.tests, *later.tests})
    if earlier.replicates == later.replicates:
        metrics = _merged_scores(earlier.metrics, later.metrics)
        shift_cost = later.shift_cost or earlier.shift_cost
        return later.model_copy(
            update={"metrics": metrics, "tests": tests, "shift_cost": shift_cost}
        )
    smaller, larger = sorted([earlier, later], key=lambda result: result.replicates)
    metrics = smaller.metrics | larger.metrics
    for name, score in smaller.metrics.items():
        if score.gate and not metrics[name].gate:
            watched = {"gate": score.gate, "drop_means": score.drop_means}
            metrics[name] = metrics[name].model_copy(update=watched)
    return larger.model_copy(update={"metrics": metrics, "tests": tests})


def _merged_scores(earlier: dict[str, Score], later: dict[str, Score]) -> dict[str, Score]:
    """The gate watches a metric if any test has asked for that."""
    newly_watched = {
        n: later[n] for n in earlier.keys() & later if later[n].gate and not earlier[n].gate
    }
    return later | earlier | newly_watched


def _merged(earlier: StudyEntry, later: StudyEntry) -> StudyEntry:
    """Workers see the same study, but for endpoints that only one of them was asked for."""
    other, wider = sorted([earlier, later], key=lambda study: (len(study.paths), study.replicates))
    return wider.model_copy(
        update={
            "paths": wider.paths | other.paths,
            "pooled": wider.pooled if other.paths.keys() <= wider.paths.keys() else {},
            "tests": sorted({*earlier.tests, *later.tests}),
            "lost": wider.lost | other.lost,
            "warnings": list(dict.fromkeys(earlier.warnings + later.warnings)),
        }
    )
