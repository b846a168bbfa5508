"""Scores what a study has played, with the hook's metrics, and says so to the reporter."""

import os
from collections.abc import Callable, Mapping
from typing import Any

import pytest

from pytest_setshift.core.errors import InputError, SetshiftError
from pytest_setshift.core.text import storable
from pytest_setshift.report.assembly import Update
from pytest_setshift.report.entries import result_entries, study_entry
from pytest_setshift.stats.estimate import Estimate
from pytest_setshift.stats.result import Result
from pytest_setshift.study.base import Study

Results = dict[str, Result[Any, Any]]


class Scoring:
    def __init__(self, send: Callable[[Update], None], *, with_files: bool) -> None:
        self._send = send
        self._with_files = with_files
        self._sent_files: set[str] = set()
        self._results: dict[tuple[str, tuple[str, ...]], Results] = {}

    def announce(self, studies: list[Study[Any]], header: list[str]) -> None:
        """Say what is about to be played, so that even a killed run leaves a report."""
        entries = [study_entry(study, {}, study.tree()) for study in studies]
        self._send(Update(process=_PROCESS, studies=entries, played=False, header=header))

    def results(self, study: Study[Any], item: pytest.Item) -> Results:
        """By name. Tests share these objects, unless other metrics hooks apply to them."""
        hook = item.ihook.pytest_setshift_metrics
        key = study.id, tuple(each.plugin_name for each in hook.get_hookimpls())
        known = self._results.get(key)
        if known is not None and study.settled <= {*known, *study.lost}:
            return known
        known = known or {}
        for name in study.wanted:
            if name not in known and name not in study.lost:
                try:
                    known[name] = _with_metrics(study.result(name), hook)
                except SetshiftError as error:
                    study.lost[name] = storable(str(error))
        results = self._results[key] = {name: known[name] for name in study.paths if name in known}
        self.report(study, results)
        return results

    def report(self, study: Study[Any], results: Results) -> None:
        update = Update(
            process=_PROCESS,
            studies=[study_entry(study, results, study.tree())],
            results=result_entries(study, results),
        )
        folder = study.tree().store.folder
        for file in folder.glob("*.jsonl") if folder and self._with_files else []:
            if (name := f"{study.key}/{file.name}") not in self._sent_files:
                self._sent_files.add(name)
                update.files[name] = file.read_text(encoding="utf-8")
        self._send(update)


_PROCESS = os.urandom(8).hex()


def _with_metrics(result: Result[Any, Any], hook: Callable[..., Any]) -> Result[Any, Any]:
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
    return result
