"""A row per replicate of each endpoint, condition and change, for pandas and R."""

import csv
import io
import json
from collections.abc import Iterator

from pytest_setshift.core.text import printable
from pytest_setshift.engine.folder import RunFolder
from pytest_setshift.experiments.view import Track
from pytest_setshift.formats.report import Report, ResultEntry, StudyEntry
from pytest_setshift.formats.score import Score
from pytest_setshift.report.sections import conversations
from pytest_setshift.report.views import view_of

_FORMAT = 3
_OF_STUDY = (
    *("kind", "agent", "model", "options", "scripted", "seed", "policy"),
    *("domain", "framing", "schedule", "window", "world", "dynamics", "failure", "tool", "judge"),
    *("prefer", "variant", "scenarios"),
)
_OF_RESULT = ("transition", "role", "control")
_LABELS = (
    *("format", "run", "complete", "study", *_OF_STUDY),
    *("endpoint", *_OF_RESULT, "replicate", "lost", "scenario", "struck", "ending"),
)

_Column = tuple[str, str]
"""A metric, and `values` or `weights`."""


def render(report: Report, folder: RunFolder) -> str:
    columns = _columns(report)
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_cell, [*_LABELS, "shift_cost", *columns]))
    for study in report.studies:
        for row in _rows(report, folder, study, list(columns.values())):
            writer.writerow(map(_cell, row))
    return text.getvalue()


def _columns(report: Report) -> dict[str, _Column]:
    wanted: dict[_Column, str] = {}
    for result in report.results:
        for metric, score in result.metrics.items():
            wanted[metric, "values"] = metric
            # The mean of such a metric is a ratio of sums, which its values alone do not give.
            if set(score.weights) - {0, 1}:
                wanted[metric, "weights"] = f"{metric}.weight"
    columns: dict[str, _Column] = {}
    for column, header in wanted.items():
        while header in (*_LABELS, "shift_cost", *columns):  # a hook's metric can have any name
            header = f"metric.{header}"
        columns[header] = column
    return columns


def _rows(
    report: Report, folder: RunFolder, study: StudyEntry, columns: list[_Column]
) -> Iterator[list[object]]:
    results: dict[str, ResultEntry] = {result.name: result for result in report.results_of(study)}
    # Only scenarios have columns that come from the conversations, which are slow to read.
    played = conversations(folder, study) if study.scenarios else {}
    for name in study.paths:
        result = results.get(name)
        track = Track("", study, name, result, played.get(name, []))
        metrics = result.metrics if result else {}
        for replicate in range(study.replicates):
            yield [
                *(_FORMAT, report.run, report.complete, study.id),
                *(getattr(study, label) for label in _OF_STUDY),
                None if study.dynamics else name,
                *(getattr(result, label, None) for label in _OF_RESULT),
                replicate,
                None if result else study.lost.get(name, "not played").partition("\n")[0],
                *_of_scenario(track, replicate),
                _value(result.shift_cost if result else None, "values", replicate),
                *(_value(metrics.get(metric), part, replicate) for metric, part in columns),
            ]


def _of_scenario(track: Track, index: int) -> list[str | None]:
    """A conversation's scenario, the tool that was struck, and how it ended."""
    if not track.replicates:
        return [None] * 3
    view, replicate = view_of(track.study), track.replicates[index]
    facts = view.heading(track, replicate)
    return [facts["scenario"], facts["struck"], view.ending(track, replicate)]


def _value(score: Score | None, part: str, replicate: int) -> float | None:
    values: list[float | None] = getattr(score, part, [])
    return values[replicate] if replicate < len(values) else None


def _cell(value: object) -> object:
    if isinstance(value, bool):
        return str(value).upper()  # the one spelling that pandas and R both read as a boolean
    if isinstance(value, dict):
        value = json.dumps(value, sort_keys=True)
    if not isinstance(value, str):
        return value
    is_formula = value.startswith(("\t", "\r")) or value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{printable(value)}" if is_formula else printable(value)
