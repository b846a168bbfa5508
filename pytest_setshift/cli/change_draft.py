"""Drafts a test of tool changes, for tools in Python or in an mcp.json."""

import inspect
import json
import os
import warnings
from dataclasses import dataclass, field
from pathlib import Path

from pytest_setshift.agents.specs import import_agent
from pytest_setshift.core.errors import InputError
from pytest_setshift.core.text import counted
from pytest_setshift.domain.drafts import PLACEHOLDER
from pytest_setshift.domain.real import open_source

# By the module of an agent's base class.
_ADAPTERS = {"agents.agent": "from_openai_agents", "pydantic_ai.agent.abstract": "from_pydantic_ai"}
_FIXTURE = """

@pytest.fixture
def setshift_agent():
    # If the agent needs a context or deps, give that both here and to `from_tools`.
    return {adapter}({source})
"""
_NO_FIXTURE = """
# --setshift-model tests a bare model on these tools. To test your agent, return it from a fixture
# named `setshift_agent`. It may take the tools from `turn.tools`, or from `mcp_url(turn)`.
"""


@dataclass
class ChangeDraft:
    """The blanks of the test file, and what its owner should be told."""

    blanks: dict[str, str]
    has_agent: bool
    notes: list[str] = field(default_factory=list)


def draft_for_servers(config: Path, folder: Path) -> ChangeDraft:
    imports = ["from pathlib import Path", "", "import pytest", "", _our_import(None)]
    return _draft(config, imports, _path_from(folder, config), name="my-tools")


def draft_for_code(spec: str, folder: Path) -> ChangeDraft:
    """`spec` is `module:attribute` or `path.py:attribute`."""
    place, _, attribute = spec.rpartition(":")
    is_file = place.endswith(".py")
    module = Path(place).stem if is_file else place
    if not all(part.isidentifier() for part in f"{module}.{attribute}".split(".")):
        raise InputError(f"{spec} is no file, and cannot be imported as module:attribute.")
    source = import_agent(spec, Path.cwd(), noun="source")
    adapters = (_ADAPTERS.get(base.__module__) for base in type(source).__mro__)
    adapter = next(filter(None, adapters), None)

    imports = ["import pytest", "", _our_import(adapter), ""]
    home = Path(place).parent if is_file else Path()
    if is_file or _is_in_this_folder(module):
        imports = ["import sys", "from pathlib import Path", "", *imports]
        imports.append(f"sys.path.append(str({_path_from(folder, home)}))")
    # Under a name of ours, since the application's own might be one that the file uses.
    first, dot, rest = attribute.partition(".")
    imports.append(f"from {module} import {first} as source")
    return _draft(source, imports, f"source{dot}{rest}", name=module, adapter=adapter)


def _draft(
    source: object, imports: list[str], expression: str, *, name: str, adapter: str | None = None
) -> ChangeDraft:
    with warnings.catch_warnings(record=True) as caught:
        opened = open_source(source)
    try:
        tools = [tool.name for tool in opened.tools()]
    finally:
        opened.close()
    blanks = {
        "imports": "\n".join(imports),
        "placeholder": PLACEHOLDER,
        "source": expression,
        "name": _quoted(name),
        "requests": "\n".join(f"        {_quoted(tool)}: TODO," for tool in tools),
        "fakes": "\n".join(f"        {_quoted(tool)}: echo," for tool in tools),
        "agent": _FIXTURE.format(adapter=adapter, source=expression) if adapter else _NO_FIXTURE,
    }
    notes = [f"Found {counted(len(tools), 'tool')}: {', '.join(tools)}."]
    if inspect.isfunction(source):
        notes.append("If that function is your agent, draft again from a list of its tools.")
    notes += [str(warning.message) for warning in caught]
    return ChangeDraft(blanks, adapter is not None, notes)


def _our_import(adapter: str | None) -> str:
    if adapter:
        return f"from pytest_setshift import Domain, {adapter}"
    return "from pytest_setshift import Domain"


def _is_in_this_folder(module: str) -> bool:
    """If so, `pytest` would not find it unless told where."""
    top = module.partition(".")[0]
    return Path(top).is_dir() or Path(f"{top}.py").is_file()


def _path_from(folder: Path, target: Path) -> str:
    """Code for a file in `folder` that gives the path of `target`, wherever the project is."""
    relative = Path(os.path.relpath(target.resolve(), folder.resolve())).as_posix()
    if relative == ".":
        return "Path(__file__).parent"
    return f"Path(__file__).parent / {_quoted(relative)}"


def _quoted(text: str) -> str:
    """A Python literal, in double quotes where that is simple."""
    return json.dumps(text) if text.isascii() else repr(text)
