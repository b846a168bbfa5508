"""`setshift init`: writes a domain, an agent and tests that pass offline."""

import os
import shlex
from contextlib import ExitStack
from pathlib import Path
from pprint import pformat
from string import Template

from pytest_setshift.cli.draft import draft
from pytest_setshift.cli.editor_schema import SHIPPED
from pytest_setshift.cli.tool_definitions import refuse_openapi
from pytest_setshift.core.errors import InputError
from pytest_setshift.core.text import one_line, printable
from pytest_setshift.domain.file import MAX_BYTES

_TEMPLATES = Path(__file__).parent / "templates"
_PURPOSES = {
    "domain.yaml": "the tools and the requests",
    "my_agent.py": "a scripted stand-in; your agent goes here",
    "test_my_agent.py": "the tests",
    "domain.schema.json": "lets an editor check domain.yaml",
}


def init(folder: Path, tools: Path | None) -> str:
    notes = []
    if tools is None:
        domain = _fill("domain.yaml")
        agent = _fill("my_agent.py", constants="", arguments='{"query": turn.prompt}')
    else:
        refuse_openapi(tools)
        drafted = draft(tools)
        domain, notes = _fill("draft.yaml", tools=drafted.yaml.rstrip("\n")), drafted.notes
        if len(domain.encode()) > MAX_BYTES:
            raise InputError(f"{tools}: as a domain, this is over 1 MB. Remove some tools.")
        constants = f"\nARGUMENTS = {pformat(drafted.arguments, width=88, sort_dicts=False)}\n"
        agent = _fill("my_agent.py", constants=constants, arguments="ARGUMENTS[tool]")
    texts = (domain, agent, _fill("test_my_agent.py"), SHIPPED.read_text(encoding="utf-8"))
    _write_all(folder, dict(zip(_PURPOSES, texts, strict=True)))
    return _what_next(folder, notes)


def _fill(name: str, **values: str) -> str:
    return Template((_TEMPLATES / f"{name}.txt").read_text(encoding="utf-8")).substitute(values)


def _write_all(folder: Path, texts: dict[str, str]) -> None:
    """All of the files, or none."""
    if taken := [name for name in texts if os.path.lexists(folder / name)]:
        raise InputError(
            f"{folder / taken[0]} exists already, so nothing was written. "
            "Name another folder: setshift init FOLDER"
        )
    try:
        with ExitStack() as undo:
            folder.mkdir(parents=True, exist_ok=True)
            for name, text in texts.items():
                with (folder / name).open("x", encoding="utf-8") as file:
                    undo.callback((folder / name).unlink)
                    file.write(text)
            undo.pop_all()
    except OSError as error:
        raise InputError(
            f"cannot write to {folder}: {error.strerror}. Name another folder."
        ) from None


def _what_next(folder: Path, notes: list[str]) -> str:
    def argument(name: str) -> str:
        path = str(folder / name)
        return shlex.quote(f"./{path}" if path.startswith("-") else path)

    width = len(str(folder / max(_PURPOSES, key=len)))
    tests = argument("test_my_agent.py")
    lines = [
        "Wrote",
        *(f"  {folder / name!s:{width}}  {purpose}" for name, purpose in _PURPOSES.items()),
        *([""] * bool(notes) + [one_line(note, 400) for note in notes]),
        "",
        "Run the tests, offline and free:",
        f"  pytest --setshift {tests}",
        "See them fail, with a scripted agent that never adapts:",
        f"  pytest --setshift-agent=sim:stubborn {tests}",
        "Then describe your own tools in domain.yaml, and check it:",
        f"  setshift check {argument('domain.yaml')}",
    ]
    return printable("\n".join(lines))
