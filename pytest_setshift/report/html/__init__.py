"""The report as one page that needs nothing but a browser."""

import base64
import hashlib
from importlib.resources import files

from jinja2 import (
    ChoiceLoader,
    Environment,
    FileSystemLoader,
    PackageLoader,
    PrefixLoader,
    StrictUndefined,
)
from markupsafe import Markup

from pytest_setshift.core.text import counted, printable
from pytest_setshift.engine.folder import RunFolder
from pytest_setshift.formats import figures
from pytest_setshift.formats.report import Report
from pytest_setshift.report import markdown, notices, verdict
from pytest_setshift.report.html import baseline, comparisons, marks, strips
from pytest_setshift.report.html.packing import pack
from pytest_setshift.report.ranking import rankings
from pytest_setshift.report.sections import look_first, sections_of
from pytest_setshift.report.views import all_views


def render(report: Report, folder: RunFolder) -> str:
    sections = sections_of(report, folder)
    style = _static("page.css", "figures.css", "viewer.css")
    script = _static(
        "tabs.js", "transcripts.js", "viewer.js", "strips.js", "search.js", "addresses.js"
    )
    return (
        _environment()
        .get_template("page.html")
        .render(
            report=report,
            info=folder.info,
            headline=markdown.headline(report),
            state=_state(report),
            causes=notices.causes(report),
            warnings=notices.warnings(report),
            failures=notices.failures(report),
            rankings=rankings(report),
            section_of={study.id: section for section in sections for study in section.studies},
            sections=sections,
            look_first=look_first(sections),
            gate=report.gate,
            explanations=verdict.explanations(report, report.gate) if report.gate else [],
            contrasts=comparisons.within(report),
            style=style,
            script=script,
            policy=(
                f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}; "
                "img-src data:; base-uri 'none'; form-action 'none'"
            ),
        )
    )


def _state(report: Report) -> str:
    """What colours the header."""
    gate = report.gate
    if not report.complete:
        return "partial"
    if report.tests.failed:
        return "failed"
    if gate is None:
        return "passed" if report.tests.passed else "open"
    if gate.passed:
        return "passed"
    return "failed" if gate.regressions or gate.problems else "undecided"


def _environment() -> Environment:
    views = all_views()
    own_templates = {
        kind: FileSystemLoader(view.drawing.templates)
        for kind, view in views.items()
        if view.drawing.templates
    }
    environment = Environment(
        loader=ChoiceLoader([PackageLoader(__name__), PrefixLoader(own_templates)]),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_shown,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "number": figures.number,
        "with_interval": figures.with_interval,
        "diagnosis": figures.diagnosis_of,
        "counted": counted,
    }
    environment.globals |= {
        "views": views,
        "baseline": baseline,
        "words": verdict,
        "not_compared": verdict.NOT_COMPARED,
        "marks": marks,
        "strips": strips,
        "pack": pack,
    }
    return environment


def _shown(value: object) -> object:
    if isinstance(value, float):  # a coordinate; scores go through `number`
        return f"{round(value, 2):g}"
    return printable(value) if type(value) is str else value


def _static(*names: str) -> Markup:
    folder = files(__name__) / "static"
    return Markup("".join((folder / name).read_text(encoding="utf-8") for name in names))


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
