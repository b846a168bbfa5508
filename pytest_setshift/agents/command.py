"""`cmd:COMMAND`: a program in any language as the agent, started once per turn.

The program reads the prompt from stdin and prints its reply. It reaches the turn's tools through an
MCP server of ours, and appends what it spends to a file. That file is followed while the program
runs, so that a spent budget can stop it.
"""

import json
import re
import shlex
import shutil
import tempfile
import uuid
from collections.abc import Sequence
from contextlib import closing, suppress
from importlib import import_module
from pathlib import Path
from typing import IO, Annotated

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from pytest_setshift.agents.process import Child, check_platform, inherited_environment
from pytest_setshift.core.agent import Agent, AgentConfig, AgentFactory
from pytest_setshift.core.errors import InputError, PlayError, TurnOver, unknown
from pytest_setshift.core.text import one_line
from pytest_setshift.core.turn import Turn, control_of

_VARIABLES = (
    "SETSHIFT_MCP_URL",
    "SETSHIFT_MCP_CONFIG",
    "SETSHIFT_SYSTEM_FILE",
    "SETSHIFT_MODEL",
    "SETSHIFT_CONVERSATION",
    "SETSHIFT_WORKDIR",
    "SETSHIFT_USAGE_FILE",
)
# Other braces, as in JSON, and a shell's ${NAME} are left alone.
_PLACEHOLDER = re.compile(r"(?<!\$)\{(SETSHIFT_\w*)\}", re.I)
_LONGEST_REPLY = 1_000_000


def command_agent(command: str) -> AgentFactory:
    """The agent for the text after `cmd:`."""
    folder = Path.cwd()
    words = _split(command.strip(), folder)
    if not words:
        raise InputError("`cmd:` needs a command, as in --setshift-agent='cmd:node agent.js'.")
    placeholders = _PLACEHOLDER.findall(command)
    for name in placeholders:
        if name not in _VARIABLES:
            raise unknown("placeholder", name, _VARIABLES)

    def build(config: AgentConfig) -> Agent:
        for key in config.options:
            if key != "fork":
                raise unknown("option for a cmd: agent", key, ["fork"])
        forks = config.options.get("fork", False)
        if not isinstance(forks, bool):
            raise InputError(f"the option fork is true or false, not {forks!r}.")
        if "SETSHIFT_MODEL" in placeholders and not config.model:
            raise InputError("the command uses {SETSHIFT_MODEL}, so give --setshift-model.")
        return Agent(
            target=lambda turn: _play(words, folder, turn),
            forks=forks,
            check=lambda: _check(words[0], folder),
        )

    return AgentFactory(build)


def _split(command: str, folder: Path) -> list[str]:
    """The command's words. The path of its program may hold spaces, even without quotes."""
    program: list[str] = []
    rest = command
    # The shortest start that is a program wins, so a command means what it would to a shell.
    for space in re.finditer(r"\s|$", command):
        start = command[: space.start()]
        if _is_program(start, folder):
            program, rest = [start], command[space.start() :]
            break
    try:
        return program + shlex.split(rest)
    except ValueError as error:
        raise InputError(f"cannot split the command {command!r} into words: {error}.") from None


def _is_program(name: str, folder: Path) -> bool:
    return shutil.which(folder / name if "/" in name else name) is not None


def _check(program: str, folder: Path) -> None:
    check_platform("a cmd: agent")
    import_module("pytest_setshift.agents.mcp.server")  # names the extra, if that is missing
    if not _is_program(program, folder):
        raise InputError(
            f"the command {program!r} was not found, or is not executable. It is run without a "
            f"shell, from {folder}."
        )


def _play(words: Sequence[str], folder: Path, turn: Turn) -> str:
    with tempfile.TemporaryDirectory(prefix="setshift-", ignore_cleanup_errors=True) as name:
        # Apart from `turn.workdir`, which is saved.
        files = Path(name)
        variables = _prepare(turn, files)
        argv = [_PLACEHOLDER.sub(lambda match: variables[match[1]], word) for word in words]
        with (files / "prompt.txt").open("rb") as prompt, (files / "usage.jsonl").open("rb") as log:
            child = Child(
                f"the command {words[0]!r}",
                argv,
                environment=inherited_environment() | variables,
                folder=folder,
                stdin=prompt,
            )
            with closing(child):
                return _reply(child, turn, _UsageLog(log, turn))


def _prepare(turn: Turn, files: Path) -> dict[str, str]:
    from pytest_setshift.agents.mcp.server import mcp_url

    url = mcp_url(turn)
    contents = {
        "prompt.txt": turn.prompt,
        "system.txt": turn.system,
        "mcp.json": json.dumps({"mcpServers": {"setshift": {"type": "http", "url": url}}}),
        "usage.jsonl": "",
    }
    for name, text in contents.items():
        (files / name).write_text(text, encoding="utf-8")
    return {
        "SETSHIFT_MCP_URL": url,
        "SETSHIFT_MCP_CONFIG": str(files / "mcp.json"),
        "SETSHIFT_SYSTEM_FILE": str(files / "system.txt"),
        "SETSHIFT_MODEL": turn.model or "",
        # In `state`, so that a fork finds the files that its parent named after it.
        "SETSHIFT_CONVERSATION": turn.state.setdefault("conversation", str(uuid.uuid4())),
        "SETSHIFT_WORKDIR": str(turn.workdir),
        "SETSHIFT_USAGE_FILE": str(files / "usage.jsonl"),
    }


def _reply(child: Child, turn: Turn, usage: "_UsageLog") -> str:
    control = control_of(turn)
    control.on_revoke(child.kill)
    reply = bytearray()
    try:
        for data in child.output():
            reply += data
            usage.report()
            if control.cut_off or control.failure:
                break
            if len(reply) > _LONGEST_REPLY:
                raise child.error(f"printed more than {_LONGEST_REPLY:,} bytes on stdout")
    finally:
        child.kill()
        usage.report()
    if control.cut_off or control.failure or control.revoked.is_set():
        raise TurnOver("the command was stopped")
    usage.report(to_the_end=True)
    child.check_exit()
    return reply.decode(errors="replace").strip()


_Tokens = Annotated[int, Field(ge=0)]


class _Request(BaseModel):
    """The usage of one model request, as a command reports it."""

    # A misspelt key would make a request look free.
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    input_tokens: _Tokens | None = None
    output_tokens: _Tokens | None = None
    cached_tokens: _Tokens | None = None
    cache_write_tokens: _Tokens | None = None
    cost: Annotated[float, Field(ge=0)] | None = None


class _UsageLog:
    """Follows the file to which the command appends one line per model request."""

    def __init__(self, file: IO[bytes], turn: Turn) -> None:
        self._file = file
        self._turn = turn
        self._unfinished = b""

    def report(self, *, to_the_end: bool = False) -> None:
        data = self._unfinished + self._file.read() + (b"\n" if to_the_end else b"")
        *lines, self._unfinished = data.split(b"\n")
        for line in lines:
            if text := line.decode("utf-8-sig", errors="replace").strip():
                # Every line was paid for. The turn's control remembers why it is over.
                with suppress(TurnOver):
                    self._turn.add_usage(**_read_request(text).model_dump(exclude_unset=True))


def _read_request(line: str) -> _Request:
    try:
        return _Request.model_validate_json(line)
    except ValidationError as error:
        problem = error.errors()[0]
        cause = one_line(": ".join([*map(str, problem["loc"]), problem["msg"]]))
        raise PlayError(
            f"cannot read this line of SETSHIFT_USAGE_FILE: {one_line(line)} ({cause}). Each line "
            f"is a JSON object with any of: {', '.join(_Request.model_fields)}."
        ) from None
