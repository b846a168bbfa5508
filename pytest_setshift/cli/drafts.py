"""Fills in the blanks of what `setshift init` writes for a user's own tools.

Tool definitions alone give a domain file for the shift experiment. Tools in Python or in an
mcp.json give a test of tool changes, and so do any tools that come with scenarios.
"""

import inspect
import json
import os
import textwrap
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from string import ascii_uppercase
from typing import Any

from pytest_setshift.agents.specs import import_agent
from pytest_setshift.core.errors import InputError, unknown
from pytest_setshift.core.text import counted, one_line
from pytest_setshift.domain.model import Domain
from pytest_setshift.domain.real import open_source
from pytest_setshift.domain.rules import PLACEHOLDER
from pytest_setshift.domain.scenarios import ScenarioFile
from pytest_setshift.domain.schemas import NO_PARAMETERS, argument_problem, example, make_validator
from pytest_setshift.domain.sections import DomainError
from pytest_setshift.domain.tool_definitions import defined_tools, read_tools
from pytest_setshift.domain.yaml_text import Document, LineError, dump

TOOLS_FILE = "tools.json"
PROMPT_FILE = "system_prompt.txt"

_MOST_GROUPS = len(ascii_uppercase)
# By the module of an agent's base class.
_ADAPTERS = {"agents.agent": "from_openai_agents", "pydantic_ai.agent.abstract": "from_pydantic_ai"}
_FIXTURE = """

@pytest.fixture(scope="module")  # so that the tests here share what they play
def setshift_agent():
    # If the agent needs a context or deps, give that both here and to `from_tools`.
    return {adapter}({source})
"""
_PROMPT = """\
# The system prompt in the logs. For an agent that has a prompt of its own, drop `policy=` below.
PROMPT = Policy("mine", ({path}).read_text(encoding="utf-8"))
"""
_NO_AGENT = "# This plays a bare model. To play your own loop, add agent=my_agent to the marker.\n"
_NO_FIXTURE = """
# --setshift-model tests a bare model on these tools. To test your agent, return it from a fixture
# named `setshift_agent`. It may take the tools from `turn.tools`, or from `mcp_url(turn)`.
"""


# A domain file.


@dataclass(frozen=True)
class DomainDraft:
    """The tools' part of a domain file, and what its owner should be told."""

    yaml: str
    arguments: dict[str, Any]
    """By tool, something to call it with."""
    notes: list[str]


def draft_domain(data: Any, path: Path) -> DomainDraft:
    """A group for each tool: which of them do the same job, only their owner knows."""
    found = read_tools(data, path)
    tools = found.tools
    if len(tools) < 2:
        raise InputError(
            f"{path} has {counted(len(tools), 'function tool')}. A domain needs at least two "
            "that do the same job, so add the other provider's."
        )
    grouped, rest = tools[:_MOST_GROUPS], tools[_MOST_GROUPS:]
    keys: dict[str, Any] = {"groups": [{"name": t["name"], "tools": [t]} for t in grouped]}
    if rest:
        keys["side_effects"] = rest
    text = _checked(keys, path)

    notes = ["Each tool is a group of its own for now. See the three TODOs in domain.yaml."]
    if rest:
        notes.append(f"Those after the first {_MOST_GROUPS} are under `side_effects`.")
    if found.left_out:
        notes.append(f"Left out, since they are not functions: {', '.join(found.left_out)}.")
    for key, names in found.unread.items():
        notes.append(
            f"The key {key!r} was not read. If it holds the arguments, write them as a JSON Schema "
            f"under `parameters`, for {', '.join(names)}."
        )
    arguments = {}
    for tool in grouped:
        name, schema = tool["name"].strip(), tool.get("parameters", NO_PARAMETERS)
        arguments[name] = example(schema, {})
        if problem := argument_problem(make_validator(schema), arguments[name]):
            notes.append(f"First give {name} valid ARGUMENTS in my_agent.py ({problem}).")
    return DomainDraft(text, arguments, notes)


def _checked(keys: dict[str, Any], path: Path) -> str:
    """The keys as YAML, if they make a domain that can be read back."""
    try:
        Domain(name="draft", requests={"templates": ["Draft."]}, **keys)
        text = dump(keys)
        Document(is_data=lambda _: False).read(text)
    except DomainError as error:
        (section, index, *inside), what = error.problems[0]
        tool = f"the tool {keys[str(section)][int(index)]['name']!r}"
        place = ".".join(map(str, inside[2:] if section == "groups" else inside)) or "name"
        raise InputError(f"{path}: {one_line(f'{tool}, at {place}: {what}', 400)}") from None
    except LineError as error:
        raise InputError(f"{path}: as a domain, {error}") from None
    return text


# A test of tool changes.


@dataclass(frozen=True)
class ToolImport:
    """Where the user's tools are, and how a test file gets at them."""

    name: str
    expression: str
    """The first argument of `Domain.from_tools`."""
    tools: list[str]
    notes: list[str]
    path_line: str | None = None
    """Lets Python find the user's module."""
    import_line: str | None = None
    adapter: str | None = None
    """The name of ours that makes an agent of the source, if it is a framework's agent."""


@dataclass(frozen=True)
class ChangeDraft:
    """The blanks of a test file, and the other files that it reads."""

    blanks: dict[str, str]
    files: dict[str, str] = field(default_factory=dict)


def source_in_file(path: Path, folder: Path) -> ToolImport:
    """`path` is an mcp.json or a file of definitions, and the test file will be in `folder`."""
    return ToolImport("my-tools", _path_from(folder, path), *_list_tools(path))


def source_in_code(spec: str, folder: Path) -> ToolImport:
    """`spec` is `module:attribute` or `path.py:attribute`."""
    place, _, attribute = spec.rpartition(":")
    is_file = place.endswith(".py")
    module = Path(place).stem if is_file else place
    if not all(part.isidentifier() for part in f"{module}.{attribute}".split(".")):
        raise InputError(f"{spec} is no file, and cannot be imported as module:attribute.")
    source = import_agent(spec, Path.cwd(), noun="source")
    adapters = (_ADAPTERS.get(base.__module__) for base in type(source).__mro__)
    home = _path_from(folder, Path(place).parent if is_file else Path())
    needs_path = is_file or _is_in_this_folder(module)
    first, dot, rest = attribute.partition(".")
    return ToolImport(
        module,
        f"source{dot}{rest}",
        *_list_tools(source),
        path_line=f"sys.path.append(str({home}))" if needs_path else None,
        # Under a name of ours, since the application's own might be one that the file uses.
        import_line=f"from {module} import {first} as source",
        adapter=next(filter(None, adapters), None),
    )


def source_in_scenarios(file: ScenarioFile, path: Path) -> ToolImport:
    """The definitions that the logs held. They go into a file of their own, beside the test."""
    if not file.tools:
        raise InputError(f"{path} holds no definitions of tools. Add --tools=SOURCE.")
    names = [tool.name for tool in defined_tools(file.tools, path)]
    return ToolImport("my-tools", _beside(TOOLS_FILE), names, [_found(names)])


def _list_tools(source: object) -> tuple[list[str], list[str]]:
    """The names of a source's tools, and what its owner should be told."""
    with warnings.catch_warnings(record=True) as caught:
        opened = open_source(source)
    try:
        names = [tool.name for tool in opened.tools()]
    finally:
        opened.close()
    notes = [_found(names)]
    if inspect.isfunction(source):
        notes.append("If that function is your agent, draft again from a list of its tools.")
    return names, notes + [str(warning.message) for warning in caught]


def _found(tools: list[str]) -> str:
    return f"Found {counted(len(tools), 'tool')}: {', '.join(tools)}."


def draft_with_requests(source: ToolImport) -> ChangeDraft:
    fixture = _FIXTURE.format(adapter=source.adapter, source=source.expression)
    blanks = {
        "agent": fixture if source.adapter else _NO_FIXTURE,
        "placeholder": PLACEHOLDER,
        "requests": "\n".join(f"        {_quoted(tool)}: TODO," for tool in source.tools),
        "fakes": "\n".join(f"        {_quoted(tool)}: echo," for tool in source.tools),
    }
    needs_path = source.path_line is not None or source.import_line is None
    return ChangeDraft(blanks | _common_blanks(source, ["Domain"], needs_path=needs_path))


def draft_with_scenarios(
    source: ToolImport, file: ScenarioFile, path: Path, folder: Path
) -> ChangeDraft:
    """`file` was read from `path`, and the test file will be in `folder`."""
    for call in (call for scenario in file.scenarios for call in scenario._listed):
        if call.tool not in source.tools and not call.failed:
            raise InputError(
                f"{call.place}: {unknown('tool', call.tool, source.tools)} Remove the call, or "
                "give --tools=SOURCE with all of your tools."
            )
    listed = ", ".join(map(_quoted, source.tools))
    blanks = {
        "scenarios": _path_from(folder, path),
        "tools": textwrap.indent(_wrapped(listed), "    #   "),
        "prompt": "",
        "advice": "" if source.adapter else _NO_AGENT,
        "player": f", agent={source.adapter}({source.expression})" if source.adapter else "",
    }
    ours, files = ["Domain"], {}
    if file.system_prompt and file.system_prompt.strip() and not source.adapter:
        ours.append("Policy")
        files[PROMPT_FILE] = file.system_prompt
        blanks["prompt"] = _PROMPT.format(path=_beside(PROMPT_FILE))
        blanks["player"] = ", policy=PROMPT"
    return ChangeDraft(blanks | _common_blanks(source, ours, needs_path=True), files)


def _wrapped(text: str) -> str:
    return textwrap.fill(text, 90, break_long_words=False, break_on_hyphens=False)


def _common_blanks(source: ToolImport, ours: list[str], *, needs_path: bool) -> dict[str, str]:
    """`ours` are the names to import from this package."""
    paragraphs: list[list[str | None]] = [
        [source.path_line and "import sys", "from pathlib import Path" if needs_path else None],
        ["import pytest"],
        [f"from pytest_setshift import {', '.join(filter(None, [*ours, source.adapter]))}"],
        [source.path_line, source.import_line],
    ]
    texts = ("\n".join(line for line in lines if line) for lines in paragraphs)
    return {
        "imports": "\n\n".join(filter(None, texts)),
        "source": source.expression,
        "name": _quoted(source.name),
    }


def _is_in_this_folder(module: str) -> bool:
    """If so, `pytest` would not find it unless told where."""
    top = module.partition(".")[0]
    return Path(top).is_dir() or Path(f"{top}.py").is_file()


def _path_from(folder: Path, target: Path) -> str:
    """Code for a file in `folder` that gives the path of `target`, wherever the project is."""
    try:
        relative = Path(os.path.relpath(target.resolve(), folder.resolve())).as_posix()
    except ValueError:  # On Windows, no relative path leads to another drive.
        return f"Path({_quoted(target.resolve().as_posix())})"
    if relative == ".":
        return "Path(__file__).parent"
    return _beside(relative)


def _beside(relative: str) -> str:
    return f"Path(__file__).parent / {_quoted(relative)}"


def _quoted(text: str) -> str:
    """A Python literal, in double quotes where that is simple."""
    return json.dumps(text) if text.isascii() else repr(text)
