"""The report as one page that needs nothing but a browser.

`templates/page.html` is the outline. It includes the header, the comparisons and a section for
each agent and setting. The style and the scripts in `static` are written into the page, and its
content security policy allows those alone, so no text of an agent's can run or fetch anything.
"""

import base64
import hashlib
from functools import cache
from importlib.resources import files
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from markupsafe import Markup

from pytest_setshift.core.text import counted, one_line, printable
from pytest_setshift.engine.folder import RunFolder
from pytest_setshift.engine.revision import commit_of, has_uncommitted_changes
from pytest_setshift.formats import figures
from pytest_setshift.formats.report import Report
from pytest_setshift.report import header, notices, verdict
from pytest_setshift.report.html import tables, transcripts
from pytest_setshift.report.ranking import Ranking, rankings
from pytest_setshift.report.sections import sections_of, tag_of
from pytest_setshift.report.views import view_of


def render(report: Report, folder: RunFolder) -> str:
    sections = sections_of(report, folder)
    overviews: dict[str, list[Ranking]] = {}
    for ranking in rankings(report):
        overviews.setdefault(view_of(ranking.study).title, []).append(ranking)
    style, script = _static("report.css"), _static("viewer.js", "navigation.js")
    page = _environment().get_template("page.html")
    return page.render(
        report=report,
        gate=report.gate,
        info=folder.info,
        tag=tag_of(report),
        state=_state(report),
        sections=sections,
        section_of={study.id: section for section in sections for study in section.studies},
        overviews=overviews,
        contrasts=tables.contrast_tables(report),
        style=style,
        script=script,
        policy=(
            f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}; "
            "img-src data:; base-uri 'none'; form-action 'none'"
        ),
    )


def _state(report: Report) -> str:
    """What colours the header."""
    gate = report.gate
    if not report.complete:
        return "partial failed" if gate and gate.regressions else "partial"
    if report.tests.failed:
        return "failed"
    if gate is None:
        return "passed" if report.tests.passed else "open"
    if gate.passed:
        return "passed"
    return "failed" if gate.regressions or gate.problems else "undecided"


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__name__),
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
        "commit": _short_revision,
        "counted": counted,
        "one_line": one_line,
        "template": _template,
    }
    environment.globals |= {
        "header": header,
        "notices": notices,
        "tables": tables,
        "transcripts": transcripts,
        "verdict": verdict,
    }
    return environment


@cache
def _template(path: Path) -> Template:
    """An experiment's own."""
    return _environment().from_string(path.read_text(encoding="utf-8"))


def _short_revision(revision: str) -> str:
    return commit_of(revision) + (", with changes" if has_uncommitted_changes(revision) else "")


def _shown(value: object) -> object:
    if isinstance(value, float):  # a coordinate; scores go through `number`
        return f"{round(value, 2):g}"
    return printable(value) if type(value) is str else value


def _static(*names: str) -> Markup:
    folder = files(__name__) / "static"
    return Markup("".join((folder / name).read_text(encoding="utf-8") for name in names))


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
