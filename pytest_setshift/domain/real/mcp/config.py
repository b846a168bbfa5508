"""Reads an mcp.json, in the spellings of the common editors and clients.

No standard describes this file, so the keys below come from each client's own documentation. A
file is read in two steps. `read_config` checks its form, when the domain is declared.
`ServerConfig.resolved` fills in the variables, which only a run needs to have set.
"""

import difflib
import json
import os
import re
import shutil
import unicodedata
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from pytest_setshift.core.errors import InputError, unknown
from pytest_setshift.core.secrets import protect_arguments, protect_setting
from pytest_setshift.core.text import one_line
from pytest_setshift.domain.file import read_json

SANDBOX = "SETSHIFT_SANDBOX"

_URL_KEYS = ("url", "serverUrl", "httpUrl")
_TYPE_KEYS = ("type", "transport", "transportType")
_ALLOWED_TOOLS = ("tools", "includeTools")
_EXCLUDED_TOOLS = ("excludeTools", "disabledTools")
_SERVER_KEYS = (
    *("command", "args", "env", "envFile", "cwd", "headers", "disabled", "enabled"),
    *_URL_KEYS,
    *_TYPE_KEYS,
    *_ALLOWED_TOOLS,
    *_EXCLUDED_TOOLS,
    # These label a server, or say when an editor asks, restarts it or gives up on a call.
    *("name", "description", "version", "gallery"),
    *("trust", "autoApprove", "alwaysAllow", "dev", "watchPaths", "timeout"),
)
_ALLOWED_SERVERS = ("mcp.allowed", "allowMCPServers")
_EXCLUDED_SERVERS = ("mcp.excluded", "excludeMCPServers")
_EXCLUDED_EVERYWHERE = ("tools.exclude", "excludeTools")
_FILE_KEYS = (
    *("inputs", "$schema", "mcp.mcpServers", "mcp.servers", "mcp.inputs"),
    *_ALLOWED_SERVERS,
    *_EXCLUDED_SERVERS,
    *_EXCLUDED_EVERYWHERE,
)
_TRANSPORTS = {
    "stdio": "stdio",
    "local": "stdio",
    "http": "http",
    "streamablehttp": "http",
    "sse": "sse",
}
_CLIENT_FOLDERS = (
    *(".amazonq", ".claude", ".continue/mcpServers", ".copilot", ".cursor", ".factory"),
    *(".gemini", ".github", ".junie/mcp", ".kilocode", ".kiro/settings", ".qwen", ".roo"),
    *(".trae", ".vs", ".vscode", ".windsurf"),
)
_VARIABLE = re.compile(
    r"\$\{(?:env:)?(?P<name>[^{}]+?)(?::-(?P<default>[^{}]*))?\}|\$(?P<bare>[A-Za-z_]\w*)"
)
_ONLY_A_BARE_VARIABLE = re.compile(r"(?:\w+ )?\$([A-Z_][A-Z0-9_]*)")


@dataclass(frozen=True)
class Filter:
    """The names that a file's lists let through. A `*` in a list stands for any text."""

    allowed: tuple[list[str], ...] = ()
    excluded: tuple[list[str], ...] = ()

    def allows(self, name: str) -> bool:
        def is_in(names: list[str]) -> bool:
            return name in names or any(fnmatchcase(name, each) for each in names if "*" in each)

        return all(map(is_in, self.allowed)) and not any(map(is_in, self.excluded))

    def warn_of_slips(self, place: str, present: Iterable[str]) -> None:
        """Warn of each listed name that is not there, if one that is nearly the same is."""
        listed = {name for names in (*self.allowed, *self.excluded) for name in names}
        present = set(present)
        others = {_folded(name): name for name in present - listed}
        for name in sorted(listed - present):
            for near in difflib.get_close_matches(_folded(name), others, n=1, cutoff=0.8):
                _warn(f"{place}: {name!r} is listed, but is not there. Is {others[near]!r} meant?")


@dataclass(frozen=True, repr=False)
class ServerConfig:
    """How to start or reach one server. It may hold secrets."""

    file: Path
    name: str
    transport: str
    project: Path
    """The folder that relative paths start from."""
    tools: Filter = Filter()
    command: str = ""
    args: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    cwd: str = ""
    url: str = ""
    headers: Mapping[str, str] = field(default_factory=dict)

    @property
    def title(self) -> str:
        return _title(self.file, self.name)

    @property
    def uses_sandbox(self) -> bool:
        texts = [self.command, *self.args, *self.env.values(), self.cwd]
        texts += [self.url, *self.headers.values()]
        found = (match for text in texts for match in _VARIABLE.finditer(text))
        return any(SANDBOX in (match["name"], match["bare"]) for match in found)

    def resolved(self, sandbox: str = "") -> "ServerConfig":
        """With the variables and the sandbox's text filled in, and with its secrets protected."""
        # Elsewhere, a `$NAME` in an argument is meant for a shell or for the server itself.
        is_gemini = self.file.absolute().parent.name == ".gemini"

        def expand(text: str, *, bare: bool = is_gemini) -> str:
            return _VARIABLE.sub(lambda match: self._value(match, sandbox, bare=bare), text)

        config = replace(
            self,
            command=os.path.expanduser(expand(self.command)),  # noqa: PTH111
            args=tuple(map(expand, self.args)),
            env={name: expand(value, bare=True) for name, value in self.env.items()},
            cwd=str(self.project / os.path.expanduser(expand(self.cwd))),  # noqa: PTH111
            url=expand(self.url).strip(),
            headers={name: expand(text, bare=True).strip() for name, text in self.headers.items()},
        )
        for name, value in [*config.env.items(), *config.headers.items(), ("url", config.url)]:
            protect_setting(name, value, public=sandbox)
        protect_arguments(config.args, public=sandbox)
        self._warn_of_unset_variables()
        config._check()
        return config

    def _value(self, variable: re.Match[str], sandbox: str, *, bare: bool) -> str:
        name = variable["name"] or variable["bare"]
        if name == SANDBOX:
            if not sandbox:
                raise self.error(f"there is no sandbox for {variable[0]} to stand for.")
            return sandbox
        if variable["bare"] and not (bare and name in os.environ):
            return variable[0]  # It may be a part of a password.
        if value := os.environ.get(name):
            protect_setting(name, value)
            return value
        of_the_editor = {
            "workspaceFolder": str(self.project),
            "workspaceFolderBasename": self.project.name,
            "userHome": str(Path.home()),
            "pathSeparator": os.sep,
            "/": os.sep,
        }
        if name in of_the_editor:
            return of_the_editor[name]
        if variable["default"] is not None or name in os.environ:
            return variable["default"] or ""
        if name.startswith("input:"):
            raise self.error(f"only an editor can ask for {variable[0]}. Write ${{VARIABLE}}.")
        raise self.error(f"the environment variable {name} is not set.")

    def _warn_of_unset_variables(self) -> None:
        for name, value in [*self.env.items(), *self.headers.items()]:
            found = _ONLY_A_BARE_VARIABLE.fullmatch(value)
            if found and found[1] != SANDBOX and found[1] not in os.environ:
                _warn(f"{self.title}: {name} names a variable that is not set, and stays as it is.")

    def _check(self) -> None:
        if self.transport != "stdio":
            if not re.match(r"https?://", self.url, re.IGNORECASE):
                raise self.error("its `url` must start with http:// or https://.")
            if not all(value.isascii() and value.isprintable() for value in self.headers.values()):
                raise self.error("its `headers` may hold only printable ASCII characters.")
        elif not Path(self.cwd).is_dir():
            raise self.error(f"its `cwd`, {self.cwd}, is no folder.")
        elif " " in self.command and not self._command_exists():
            raise self.error("its `command` names no program. Put the arguments in `args`.")

    def _command_exists(self) -> bool:
        endings = ["", *os.environ.get("PATHEXT", "").split(";")]  # Windows adds .exe and the like.
        paths = [f"{Path(self.cwd, self.command)}{ending}" for ending in endings]
        return any(shutil.which(each, path=self.env.get("PATH")) for each in [self.command, *paths])

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.title}: {one_line(problem, 400)}")


def read_config(path: Path, *, has_sandbox: bool = False) -> list[ServerConfig]:
    """The servers that are neither switched off nor excluded."""
    data = read_json(path)
    entries = servers_in(data)
    if entries is None:
        raise InputError(f'{path}: expected an object with the servers under "mcpServers".')
    settings = {} if entries is data else _settings_beside(entries, data, path)
    place = str(path)
    allowed = _lists(place, settings, _ALLOWED_SERVERS)
    wanted = Filter(allowed, _lists(place, settings, _EXCLUDED_SERVERS))
    excluded_tools = _lists(place, settings, _EXCLUDED_EVERYWHERE)
    wanted.warn_of_slips(place, entries)
    read = (
        _read_server(path, name, entry, excluded_tools)
        for name, entry in entries.items()
        if wanted.allows(name)
    )
    servers = [server for server in read if server]
    if not servers:
        raise InputError(f"{path} has no server that is switched on.")
    for server in servers:
        if server.uses_sandbox and not has_sandbox:
            raise server.error(
                f"it uses ${{{SANDBOX}}}, but there is no sandbox. Give Domain.from_tools a "
                "`sandbox` function."
            )
    return servers


def servers_in(data: Any) -> dict[str, Any] | None:
    """The servers by name, or None if this is no configuration of MCP servers."""
    if not isinstance(data, dict):
        return None
    for key in ("mcpServers", "servers"):
        if isinstance(data.get(key), dict):
            servers: dict[str, Any] = data[key]
            return servers
    if data and all(map(_is_server, data.values())):
        return data
    return servers_in(data.get("mcp"))


def _is_server(entry: Any) -> bool:
    return isinstance(entry, dict) and any(key in entry for key in ("command", *_URL_KEYS))


def _settings_beside(entries: object, data: dict[str, Any], path: Path) -> dict[str, Any]:
    """What a file holds apart from its servers, under names such as `mcp.excluded`."""
    settings: dict[str, Any] = {}
    for key, value in data.items():
        if value is entries:
            continue
        if key in ("mcp", "tools") and isinstance(value, dict):
            settings |= {f"{key}.{inner}": each for inner, each in value.items()}
        else:
            settings[key] = value
    # A client's settings.json is mostly about other things.
    keys = [
        key
        for key, value in settings.items()
        if path.name != "settings.json" or "mcp" in json.dumps([key, value]).lower()
    ]
    _warn_of_unknown_keys(str(path), keys, _FILE_KEYS)
    return settings


def _read_server(
    path: Path, name: str, entry: Any, excluded_tools: tuple[list[str], ...]
) -> ServerConfig | None:
    """One entry of the file, or None if it is switched off."""
    place = _title(path, name)
    try:
        if not isinstance(entry, dict):
            raise InputError("expected an object with a `command` or a `url`.")
        if _flag(place, entry, "disabled") is True or _flag(place, entry, "enabled") is False:
            return None
        _warn_of_unknown_keys(place, entry, _SERVER_KEYS)
        excluded = _unprefixed(name, excluded_tools) + _lists(place, entry, _EXCLUDED_TOOLS)
        tools = Filter(_lists(place, entry, _ALLOWED_TOOLS), excluded)
        return ServerConfig(path, name, project=_project_of(path), tools=tools, **_fields(entry))
    except InputError as error:
        raise InputError(f"{place}: {one_line(str(error), 400)}") from None


def _unprefixed(server: str, lists: tuple[list[str], ...]) -> tuple[list[str], ...]:
    """A list for all servers may name a tool as its client shows it, after the server's name."""
    prefix = re.compile(rf"^(?:mcp__?)?{re.escape(server)}__|^mcp_{re.escape(server)}_")
    return tuple([*names, *(prefix.sub("", name) for name in names)] for names in lists)


def _project_of(path: Path) -> Path:
    """The file's folder or, if that is a client's own, the project that it lies in."""
    folder = path.absolute().parent
    for name in _CLIENT_FOLDERS:
        if folder.match(name):
            return folder.parents[name.count("/")]
    return folder


def _fields(entry: dict[str, Any]) -> dict[str, Any]:
    if entry.get("envFile"):
        raise InputError("`envFile` is not read. List its variables under `env`, as ${VARIABLE}.")
    command = _text(entry.get("command") or "", "command").strip()
    url = _text(next(filter(None, map(entry.get, _URL_KEYS)), ""), "url")
    if bool(command) == bool(url):
        raise InputError("give it either a `command` or a `url`.")
    transport = _transport(next(filter(None, map(entry.get, _TYPE_KEYS)), None), url)
    if url:  # Its `env` or `args` would reach no server, so they are left out.
        return {"transport": transport, "url": url, "headers": _texts(entry, "headers")}
    args = entry.get("args") or []
    if not isinstance(args, list):
        raise InputError("`args` must be a list.")
    return {
        "transport": transport,
        "command": command,
        "args": tuple(_text(each, "args") for each in args),
        "env": _texts(entry, "env"),
        "cwd": _text(entry.get("cwd") or "", "cwd"),
    }


def _transport(named: object, url: str) -> str:
    if named is None:
        if not url:
            return "stdio"
        return "sse" if url.partition("?")[0].rstrip("/").endswith("/sse") else "http"
    transport = _TRANSPORTS.get(re.sub(r"[-_ ]", "", str(named)).lower())
    if transport is None:
        raise unknown("type", named, ["stdio", "http", "sse"])
    if (transport == "stdio") == bool(url):
        raise InputError(f"its type, {named}, needs a `{'command' if url else 'url'}`.")
    return transport


def _flag(place: str, entry: dict[str, Any], key: str) -> bool | None:
    """True or false, with or without quotes."""
    flag = {"true": True, "false": False}.get(str(entry.get(key)).strip().lower())
    if flag is None and entry.get(key) is not None:
        _warn(f"{place}: `{key}` is ignored, since it is neither true nor false.")
    return flag


def _lists(place: str, data: dict[str, Any], keys: Iterable[str]) -> tuple[list[str], ...]:
    """The lists of names that stand under any of these keys."""
    lists = []
    for key in keys:
        if (names := data.get(key)) is None:
            continue
        names = ["*"] if names == "*" else names
        if isinstance(names, list) and all(isinstance(name, str) for name in names):
            lists.append([name.strip() for name in names])
        else:
            _warn(f"{place}: `{key}` is ignored, since it is no list of names.")
    return tuple(lists)


def _texts(entry: dict[str, Any], key: str) -> dict[str, str]:
    values = entry.get(key) or {}
    if not isinstance(values, dict):
        raise InputError(f"`{key}` must be an object of names and values.")
    return {name: _text(value, key) for name, value in values.items() if value is not None}


def _text(value: Any, key: str) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str | int | float):
        raise InputError(f"expected text in `{key}`.")
    return str(value)


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold()


def _warn_of_unknown_keys(place: str, keys: Iterable[str], known: Iterable[str]) -> None:
    for key in keys:
        if key not in known and not key.startswith(("_comment", "$comment", "//")):
            _warn(f"{place}: setshift does not understand the key {key!r}, and ignores it.")


def _warn(message: str) -> None:
    warnings.warn(one_line(message, 600), stacklevel=2)


def _title(file: Path, server: str) -> str:
    return f"{file}: the server {one_line(server)!r}"
