"""What `Domain.from_tools` was told about a user's own tools, checked."""

import copy
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from types import FunctionType, MethodType
from typing import Any

from pytest_setshift.core.errors import InputError, unknown
from pytest_setshift.core.fingerprint import fingerprint
from pytest_setshift.core.functions import is_plain
from pytest_setshift.domain.placeholders import literal
from pytest_setshift.domain.real import RealTool, open_source


class OwnTools:
    """A source of real tools, and which of them run, are faked, write or stand in for others."""

    def __init__(
        self,
        source: Any,
        *,
        context: Any,
        requests: Mapping[str, Sequence[str]],
        run: Sequence[str],
        fakes: Mapping[str, Any],
        writes: Sequence[str],
        groups: Sequence[Sequence[str]],
    ) -> None:
        self.requests = _read_requests(requests)
        self.run = _read_names("run", run)
        self.fakes = _read_fakes(fakes)
        self.writes = _read_names("writes", writes)
        self.groups = _read_groups(groups)
        self.source = open_source(source, context)
        parts = source if isinstance(source, list | tuple) else [None]
        self.is_listed = all(isinstance(part, FunctionType | MethodType) for part in parts)
        """Whether the source is plain functions, so that reading it can start no server."""
        if self.is_listed:
            self.read()
        self._check_roles()
        running = _what_runs(source, context) if self.run else []
        self.fingerprint = fingerprint([sorted(self.run), self.fakes, running])
        """Taken now, before the fakes can have changed any data that they refer to."""

    def read(self) -> Sequence[RealTool]:
        """The source's tools. The first call may start its servers."""
        tools = self.source.tools()
        known = [tool.name for tool in tools]
        for argument, names in self._mentions().items():
            for name in names:
                if name not in known:
                    raise InputError(f"{argument}: {unknown('tool', name, known)}")
        for tool in tools:
            forbidden = sorted(tool.runs_others.intersection(known).difference(self.run))
            if tool.name in self.run and forbidden:
                raise InputError(
                    f"{tool.name} is in `run`, but is an agent that would really run "
                    f"{forbidden[0]}, which is not. Give {tool.name} a fake instead."
                )
        return tools

    @property
    def names(self) -> list[str]:
        """The tools that are mentioned, which are known before the source is read."""
        return list(dict.fromkeys(name for names in self._mentions().values() for name in names))

    @property
    def grouped(self) -> list[str]:
        return [name for group in self.groups for name in group]

    def _mentions(self) -> dict[str, list[str]]:
        return {
            "requests": list(self.requests),
            "run": self.run,
            "fakes": list(self.fakes),
            "writes": self.writes,
            "groups": self.grouped,
        }

    def _check_roles(self) -> None:
        for name in self.run:
            if name in self.writes:
                raise InputError(
                    f"{name} is in both `run` and `writes`, but a write must never really run. "
                    "Give it a fake instead."
                )
            if name in self.fakes:
                raise InputError(f"{name} is in both `run` and `fakes`. Keep it in one.")
        for name in (*self.requests, *self.grouped):
            if name not in self.run and name not in self.fakes:
                raise InputError(
                    f"{name} is needed, but could not answer. Give it a fake or, if it only "
                    "reads, name it in `run`."
                )


def domain_keys(own: OwnTools) -> dict[str, Any]:
    """The keys of a domain that has these tools' names. A group is named after its first tool."""
    templates = [
        {"text": literal(text), "needs": name}
        for name, texts in own.requests.items()
        for text in texts
    ]
    return {
        "requests": {"templates": templates},
        "groups": [
            {"name": group[0], "tools": [{"name": name} for name in group]} for group in own.groups
        ],
        "tools": [{"name": name} for name in sorted(own.names) if name not in own.grouped],
        "writes": sorted(own.writes),
    }


def _what_runs(source: Any, context: Any) -> list[Any]:
    """All that real answers are known to depend on: code, each mcp.json's content, the context."""
    parts = source if isinstance(source, list | tuple) else [source]
    code = [part for part in parts if not _is_path(part)]
    files = [Path(part).read_bytes().hex() for part in parts if _is_path(part)]
    return [code, files, context]


def _is_path(part: object) -> bool:
    return isinstance(part, str | os.PathLike)


def _is_texts(value: object) -> bool:
    if not isinstance(value, list | tuple | set | frozenset):
        return False
    return all(isinstance(each, str) and each.strip() for each in value)


def _read_names(argument: str, names: Any) -> list[str]:
    if not _is_texts(names):
        raise InputError(f'`{argument}` takes a list of tool names, such as ["get_stock"].')
    return sorted(set(names))


def _read_requests(requests: Any) -> dict[str, list[str]]:
    example = '{"get_stock": ["Are lamps in stock?", ...]}'
    if not isinstance(requests, Mapping) or not _is_texts(list(requests)) or not requests:
        raise InputError(f"`requests` takes texts by the name of the tool they need: {example}.")
    for name, texts in requests.items():
        if not texts or not _is_texts(texts) or not isinstance(texts, Sequence):
            raise InputError(f"the requests for {name} must be a list of texts: {example}.")
    return {name: list(texts) for name, texts in requests.items()}


def _read_fakes(fakes: Any) -> dict[str, Any]:
    if not isinstance(fakes, Mapping) or not _is_texts(list(fakes)):
        raise InputError("`fakes` takes an answer or a function by the name of each tool.")
    for name, fake in fakes.items():
        if callable(fake) and not is_plain(fake):
            raise InputError(
                f"the fake of {name} must be a plain function that returns its answer."
            )
    return {name: fake if callable(fake) else _fixed(name, fake) for name, fake in fakes.items()}


def _fixed(tool: str, answer: object) -> object:
    """A copy of a fixed answer, which all conversations get, however often they ask."""
    advice = "Give the answer as plain data, or a function that returns it."
    if isinstance(answer, Iterator):
        raise InputError(f"the fake of {tool} could be read only once. {advice}")
    try:
        return copy.deepcopy(answer)
    except TypeError as error:
        raise InputError(f"the fake of {tool} cannot be copied ({error}). {advice}") from None


def _read_groups(groups: Any) -> list[list[str]]:
    def is_group(group: object) -> bool:
        return isinstance(group, list | tuple) and bool(group) and _is_texts(group)

    if not isinstance(groups, list | tuple) or len(groups) == 1 or not all(map(is_group, groups)):
        raise InputError(
            "`groups` takes two or more lists of tool names, one for each provider, such as "
            '[["tavily"], ["brave"]].'
        )
    return [list(group) for group in groups]
