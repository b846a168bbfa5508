"""Reads an mcp.json, in the spellings of the common editors and clients."""

import os
import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pytest_setshift.core.errors import InputError, unknown
from pytest_setshift.core.text import one_line
from pytest_setshift.domain.json_file import read_json
from pytest_setshift.domain.real.mcp.credentials import protect_arguments, protect_setting

_URL_KEYS = ("url", "serverUrl", "httpUrl")
_TRANSPORTS = {"stdio": "stdio", "http": "http", "streamablehttp": "http", "sse": "sse"}
_EDITOR_FOLDERS = (".vscode", ".cursor")
_VARIABLE = re.compile(r"\$\{(?:env:)?(?P<name>[^{}]+?)(?::-(?P<default>[^{}]*))?\}")


@dataclass(frozen=True, repr=False)
class ServerConfig:
    """How to start or reach one server. It may hold secrets."""

    file: Path
    name: str
    transport: str
    project: Path
    """The folder that relative paths start from."""
    command: str = ""
    args: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    cwd: str = ""
    url: str = ""
    headers: Mapping[str, str] = field(default_factory=dict)

    def resolved(self) -> "ServerConfig":
        """With variables filled in and secrets protected. Only a run needs them to be set."""
        config = replace(
            self,
            command=os.path.expanduser(self._expand(self.command)),  # noqa: PTH111
            args=tuple(map(self._expand, self.args)),
            env={name: self._expand(value) for name, value in self.env.items()},
            cwd=str(self.project / os.path.expanduser(self._expand(self.cwd))),  # noqa: PTH111
            url=self._expand(self.url).strip(),
            headers={name: self._expand(value).strip() for name, value in self.headers.items()},
        )
        for name, value in [*config.env.items(), *config.headers.items(), ("url", config.url)]:
            protect_setting(name, value)
        protect_arguments(config.args)
        config._check()
        return config

    def _expand(self, text: str) -> str:
        known = {"workspaceFolder": str(self.project), "userHome": str(Path.home()), **os.environ}

        def value(match: re.Match[str]) -> str:
            name, default = match["name"], match["default"]
            if known.get(name):
                protect_setting(name, known[name])
                return known[name]
            if default is not None:
                return default
            if name in known:
                return ""
            if name.startswith("input:"):
                raise self._error(f"only an editor can ask for {match[0]}. Write ${{VARIABLE}}.")
            raise self._error(f"the environment variable {name} is not set.")

        return _VARIABLE.sub(value, text)

    def _check(self) -> None:
        if self.transport != "stdio":
            if not re.match(r"https?://", self.url, re.IGNORECASE):
                raise self._error("its `url` must start with http:// or https://.")
            if not all(value.isascii() and value.isprintable() for value in self.headers.values()):
                raise self._error("its `headers` may hold only printable ASCII characters.")
        elif not Path(self.cwd).is_dir():
            raise self._error(f"its `cwd`, {self.cwd}, is no folder.")
        elif " " in self.command and not shutil.which(Path(self.cwd, self.command)):
            raise self._error("its `command` names no program. Put the arguments in `args`.")

    def _error(self, problem: str) -> InputError:
        return _error(self.file, self.name, problem)


def read_config(path: Path) -> list[ServerConfig]:
    """The servers that are not switched off."""
    entries = servers_in(read_json(path))
    if entries is None:
        raise InputError(f'{path}: expected an object with the servers under "mcpServers".')
    folder = path.absolute().parent
    project = folder.parent if folder.name in _EDITOR_FOLDERS else folder
    servers = []
    for name, entry in entries.items():
        try:
            if not isinstance(entry, dict):
                raise InputError("expected an object with a `command` or a `url`.")
            if entry.get("disabled") is not True and entry.get("enabled") is not False:
                servers.append(ServerConfig(path, name, project=project, **_fields(entry)))
        except InputError as error:
            raise _error(path, name, str(error)) from None
    if not servers:
        raise InputError(f"{path} has no server that is switched on.")
    return servers


def servers_in(data: Any) -> dict[str, Any] | None:
    """The servers by name, or None if this is no configuration of MCP servers."""
    if not isinstance(data, dict):
        return None
    for key in ("mcpServers", "servers"):
        if isinstance(data.get(key), dict):
            return dict(data[key])
    if data and all(map(_is_server, data.values())):
        return data
    return servers_in(data.get("mcp"))


def _is_server(entry: Any) -> bool:
    return isinstance(entry, dict) and any(key in entry for key in ("command", *_URL_KEYS))


def _fields(entry: dict[str, Any]) -> dict[str, Any]:
    if entry.get("envFile"):
        raise InputError("`envFile` is not read. List its variables under `env`, as ${VARIABLE}.")
    command = _text(entry.get("command") or "", "command").strip()
    url = _text(next(filter(None, map(entry.get, _URL_KEYS)), ""), "url")
    if bool(command) == bool(url):
        raise InputError("give it either a `command` or a `url`.")
    args = entry.get("args") or []
    if not isinstance(args, list):
        raise InputError("`args` must be a list.")
    return {
        "transport": _transport(entry.get("type") or entry.get("transport"), url),
        "command": command,
        "args": tuple(_text(each, "args") for each in args),
        "env": _texts(entry, "env"),
        "cwd": _text(entry.get("cwd") or "", "cwd"),
        "url": url,
        "headers": _texts(entry, "headers"),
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


def _error(file: Path, server: str, problem: str) -> InputError:
    return InputError(f"{file}: the server {one_line(server)!r}: {one_line(problem, 400)}")
