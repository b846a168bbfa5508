"""`setshift init`: writes a starter that passes offline, or drafts tests of the user's tools."""

import json
import os
import shlex
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from pprint import pformat
from string import Template

from pytest_setshift.cli import drafts
from pytest_setshift.cli.editor_schema import SHIPPED
from pytest_setshift.core.errors import InputError
from pytest_setshift.core.text import one_line, printable
from pytest_setshift.domain.file import MAX_BYTES, read_json
from pytest_setshift.domain.real.mcp.config import servers_in
from pytest_setshift.domain.rules import PLACEHOLDER
from pytest_setshift.domain.scenarios import read_scenario_file
from pytest_setshift.domain.tool_definitions import refuse_openapi

_TEMPLATES = Path(__file__).parent / "templates"
_PURPOSES = {
    "domain.yaml": "the tools and the requests",
    "my_agent.py": "a scripted stand-in; your agent goes here",
    "test_my_agent.py": "the tests",
    "domain.schema.json": "lets an editor check domain.yaml",
    "test_my_tools.py": "a test of each tool under each change",
    "test_my_scenarios.py": "a test of the scenarios under each change",
    drafts.TOOLS_FILE: "the tools' definitions, from the logs",
    drafts.PROMPT_FILE: "the system prompt, from the logs",
}


def init(folder: Path, tools: Path | None, scenarios: Path | None = None) -> str:
    """`tools` is a file of definitions, an mcp.json, or `module:attribute`."""
    if scenarios is not None:
        return _scenario_test(folder, tools, scenarios)
    if tools is None:
        return _starter(folder)
    if not _is_code(tools) and servers_in(data := _read_tools_file(tools)) is None:
        return _drafted_domain(folder, tools, data)
    return _request_test(folder, _source(tools, folder))


def _source(tools: Path, folder: Path) -> drafts.ToolImport:
    if _is_code(tools):
        return drafts.source_in_code(str(tools), folder)
    _read_tools_file(tools)  # for its advice on a file of the wrong kind
    return drafts.source_in_file(tools, folder)


def _is_code(tools: Path) -> bool:
    return ":" in tools.name and not tools.exists()


def _read_tools_file(tools: Path) -> object:
    if tools.suffix == ".py" or _is_module(tools):
        raise InputError(f"name the agent or the list of tools in it: --tools={tools}:ATTRIBUTE")
    refuse_openapi(tools)
    return read_json(tools)


def _is_module(tools: Path) -> bool:
    """Whether this is the dotted name of a module or package in the current folder."""
    place = Path(*tools.name.split("."))
    return not tools.is_file() and (place.is_dir() or Path(f"{place}.py").is_file())


def _starter(folder: Path) -> str:
    agent = _fill("my_agent.py", constants="", arguments='{"query": turn.prompt}')
    return _text(
        *_write_shift_files(folder, _fill("domain.yaml"), agent),
        *_shift_commands(folder),
        "Then describe your own tools in domain.yaml, and check it:",
        f"  setshift check {_argument(folder / 'domain.yaml')}",
        *_shift_gate(folder),
    )


def _drafted_domain(folder: Path, tools: Path, data: object) -> str:
    drafted = drafts.draft_domain(data, tools)
    domain = _fill("draft.yaml", tools=drafted.yaml.rstrip("\n"), placeholder=PLACEHOLDER)
    if len(domain.encode()) > MAX_BYTES:
        raise InputError(f"{tools}: as a domain, this is over 1 MB. Remove some tools.")
    constants = f"\nARGUMENTS = {pformat(drafted.arguments, width=88, sort_dicts=False)}\n"
    agent = _fill("my_agent.py", constants=constants, arguments="ARGUMENTS[tool]")
    return _text(
        *_write_shift_files(folder, domain, agent),
        *_notes(drafted.notes),
        "Write your requests in domain.yaml, since no test runs without them, and check it:",
        f"  setshift check {_argument(folder / 'domain.yaml')}",
        *_shift_commands(folder),
        *_shift_gate(folder),
    )


def _request_test(folder: Path, source: drafts.ToolImport) -> str:
    name = "test_my_tools.py"
    return _text(
        *_write_all(folder, {name: _fill(name, **drafts.draft_with_requests(source).blanks)}),
        *_notes(source.notes),
        "Write your requests in that file, since no test runs without them.",
        "List the tools that change something in `writes`, or they are tested as reads.",
        *_change_commands(folder / name, source),
    )


def _scenario_test(folder: Path, tools: Path | None, scenarios: Path) -> str:
    name = "test_my_scenarios.py"
    file = read_scenario_file(scenarios)
    source = _source(tools, folder) if tools else drafts.source_in_scenarios(file, scenarios)
    drafted = drafts.draft_with_scenarios(source, file, scenarios, folder)
    texts = {name: _fill(name, **drafted.blanks), **drafted.files}
    if tools is None:
        texts[drafts.TOOLS_FILE] = json.dumps(file.tools, indent=2, ensure_ascii=False) + "\n"
    return _text(
        *_write_all(folder, texts),
        *_notes(source.notes),
        f"List the tools that change something at `writes` in {name}. No test runs until you do.",
        *_scripted_commands(_argument(folder / name)),
        "To put your agent in and gate on it, go on from step 4 of Getting started.",
    )


def _scripted_commands(tests: str) -> list[str]:
    return [
        "Then try two scripted agents, offline and free. The first passes, and the second fails:",
        f"  pytest --setshift-agent=sim:careful {tests}",
        f"  pytest --setshift-agent=sim:careless {tests}",
    ]


def _change_commands(test_file: Path, source: drafts.ToolImport) -> list[str]:
    tests = _argument(test_file)
    player = "--setshift" if source.adapter else "--setshift-model=PROVIDER:NAME"
    paid = f"pytest {player} --setshift-judge=PROVIDER:NAME"
    return [
        *_scripted_commands(tests),
        "Play them for real, with a model as the judge. --setshift-plan first shows the cost:",
        f"  {paid} {tests}",
        *_gate(paid, tests),
    ]


def _shift_commands(folder: Path) -> list[str]:
    tests = _argument(folder / "test_my_agent.py")
    return [
        "Run the tests, offline and free:",
        f"  pytest --setshift {tests}",
        "See them fail, with a scripted agent that never adapts:",
        f"  pytest --setshift-agent=sim:stubborn {tests}",
    ]


def _shift_gate(folder: Path) -> list[str]:
    # Only this test, since the outage's longer schedule would more than triple the cost.
    test = _argument(folder / "test_my_agent.py::test_follows_the_tools_that_work")
    return _gate("pytest --setshift --setshift-schedule=probe", test)


def _gate(command: str, tests: str) -> list[str]:
    return [
        "To catch a commit that makes your agent worse, save a baseline once, then gate on it:",
        f"  {command} --setshift-detect=0.25 --setshift-report=baseline.json {tests}",
        f"  {command} --setshift-detect=0.25 --setshift-baseline=baseline.json {tests}",
    ]


def _notes(notes: Sequence[str]) -> list[str]:
    return [*(one_line(note, 400) for note in notes), ""]


def _text(*lines: str) -> str:
    return printable("\n".join(lines))


def _argument(path: Path) -> str:
    text = str(path)
    return shlex.quote(f"./{text}" if text.startswith("-") else text)


def _fill(template: str, /, **values: str) -> str:
    text = (_TEMPLATES / f"{template}.txt").read_text(encoding="utf-8")
    return Template(text).substitute(values)


def _write_shift_files(folder: Path, domain: str, agent: str) -> list[str]:
    texts = {
        "domain.yaml": domain,
        "my_agent.py": agent,
        "test_my_agent.py": _fill("test_my_agent.py"),
        "domain.schema.json": SHIPPED.read_text(encoding="utf-8"),
    }
    return _write_all(folder, texts)


def _write_all(folder: Path, texts: dict[str, str]) -> list[str]:
    """Write all of the files or none, and return the lines that say so."""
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
    width = len(str(folder / max(texts, key=len)))
    return ["Wrote", *(f"  {folder / name!s:{width}}  {_PURPOSES[name]}" for name in texts), ""]
