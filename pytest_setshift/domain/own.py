"""What `Domain.from_tools` was told about a user's own tools, checked."""

import copy
import inspect
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from types import FunctionType, MethodType
from typing import Any

from pytest_setshift.core.errors import InputError, PlayError, unknown
from pytest_setshift.core.functions import check_takes_one_value, is_plain, source_digest
from pytest_setshift.core.memory import dump_json
from pytest_setshift.core.seeds import digest
from pytest_setshift.core.text import one_line
from pytest_setshift.domain.placeholders import literal
from pytest_setshift.domain.real import RealTool, open_source
from pytest_setshift.domain.scenarios import ListedCall, Scenario, read_scenarios
from pytest_setshift.domain.schemas import Shape
from pytest_setshift.domain.sections import Requests


class OwnTools:
    """A source of real tools, what is asked of them, and which of them run, are faked or write."""

    def __init__(
        self,
        source: Any,
        *,
        context: Any,
        requests: Mapping[str, Sequence[str]] | None,
        scenarios: Any,
        run: Sequence[str],
        fakes: Mapping[str, Any],
        writes: Any,
        idempotent: Sequence[str],
        groups: Sequence[Sequence[str]],
        is_error: Callable[[Any], object] | None,
        state: Mapping[str, Any] | None,
        sandbox: Callable[[], Any] | None,
        check: Callable[[Any], object] | None,
    ) -> None:
        if (requests is None) == (scenarios is None):
            raise InputError("give Domain.from_tools either `scenarios` or `requests`.")
        self.requests = {} if requests is None else _read_requests(requests)
        self.scenarios = [] if scenarios is None else read_scenarios(scenarios)
        self.run = _read_names("run", run)
        self.fakes = _read_fakes(fakes)
        self.is_draft = writes is ...
        """Whether it is still as `setshift init` wrote it, which cannot know which tools write."""
        self.compared = {} if self.is_draft else _read_writes(writes)
        """By write, the arguments that say which write it is. None stands for all of them."""
        self.writes = sorted(self.compared)
        self.idempotent = _read_names("idempotent", idempotent)
        self.groups = _read_groups(groups)
        self.state = _read_state(state)
        """JSON text, so that each conversation can have a copy of its own."""
        self.is_error = _read_function("is_error", is_error, "a tool's result")
        self.check = _read_function("check", check, "what was played")
        self.sandbox = _read_sandbox(sandbox, context)
        if self.check and not self.scenarios:
            raise InputError("`check` is run when a scenario ends, so it needs `scenarios`.")
        self._good_calls = {each: self._without_failures(each) for each in self.scenarios}

        self.source = open_source(source, context, sandbox, self.names)
        parts = source if isinstance(source, list | tuple) else [None]
        self.is_listed = all(isinstance(part, FunctionType | MethodType | dict) for part in parts)
        """Whether the source is plain functions or data, so that reading it can start no server."""
        if self.is_listed:
            self.read()
        if not self.is_draft:
            self._check_roles()
        self.digest = digest(self.run, sorted(self.fakes), self.scoring_digest, self.state)
        """Of what is declared about the tools' answers. The code that gives them is not in it."""

    def read(self) -> Sequence[RealTool]:
        """The source's tools. The first call may start its servers."""
        tools = self.source.tools()
        known = [tool.name for tool in tools]
        for argument, names in self._mentions().items():
            for name in names:
                if name not in known:
                    raise InputError(f"{argument}: {unknown('tool', name, known)}")
        for tool in tools:
            self._check_tool(tool)
        return tools

    def refuse_draft(self, domain: str) -> None:
        if self.is_draft:
            raise InputError(
                f"{one_line(domain)} is still a draft. In place of writes=..., list the tools that "
                "change something, or write [] if none does."
            )

    def good_calls(self, scenario: Scenario) -> Sequence[ListedCall]:
        """A scenario's calls, without those that its tools failed or refused."""
        return self._good_calls[scenario]

    def refuses(self, tool: str, value: Any) -> bool:
        """Whether a value is the tool's way to say no. This may run the user's `is_error`."""
        if self.is_error is None:
            return False
        try:
            return bool(self.is_error(copy.deepcopy(value)))
        except Exception as error:
            raise InputError(
                f"`is_error` raised {one_line(repr(error))} for this result of {tool}: "
                f"{one_line(json.dumps(value))}. It gets the results of all tools."
            ) from None

    @cached_property
    def scoring_digest(self) -> str | None:
        """Of what decides which writes count and which are harm, if the user has said any of it."""
        named = {tool: names for tool, names in self.compared.items() if names is not None}
        is_error = self.is_error and source_digest(self.is_error)
        return (
            digest(named, self.idempotent, is_error)
            if named or self.idempotent or is_error
            else None
        )

    @property
    def names(self) -> list[str]:
        """The tools that are mentioned, which are known before the source is read."""
        return list(dict.fromkeys(name for names in self._mentions().values() for name in names))

    @property
    def grouped(self) -> list[str]:
        return [name for group in self.groups for name in group]

    @cached_property
    def recorded(self) -> set[str]:
        """The tools of which some scenario has an answer."""
        return {call.tool for each in self.scenarios for call in each._listed if call.is_recorded}

    def can_answer(self, name: str) -> bool:
        """With scenarios, a write always can, since it takes effect even without an answer."""
        is_free_write = bool(self.scenarios) and name in self.writes
        return name in self.run or name in self.fakes or name in self.recorded or is_free_write

    def _without_failures(self, scenario: Scenario) -> list[ListedCall]:
        return [
            call
            for call in scenario._listed
            if not (call.failed or (call.is_recorded and self.refuses(call.tool, call.answer)))
        ]

    def _mentions(self) -> dict[str, list[str]]:
        """The names of tools, by where they are written."""
        mentions = {
            "requests": list(self.requests),
            "run": self.run,
            "fakes": list(self.fakes),
            "writes": self.writes,
            "groups": self.grouped,
        }
        for calls in self._good_calls.values():
            for call in calls:
                mentions.setdefault(call.place, []).append(call.tool)
        return mentions

    def _check_tool(self, tool: RealTool) -> None:
        parameters = Shape.of(tool.parameters).properties
        for name in self.compared.get(tool.name) or ():
            if name not in parameters:
                raise InputError(
                    f"writes: {unknown(f'parameter of {tool.name}', name, parameters)}"
                )
        if tool.name not in self.run:
            return
        if not tool.has_body:
            raise InputError(
                f"{tool.name} is in `run`, but is only a definition, with no code to run. Give it "
                "a fake or a recorded answer."
            )
        if tool.name in self.writes and tool.is_outside_sandbox:
            raise InputError(
                f"{tool.name} is a write in `run`, but its server does not use the sandbox, so it "
                "would reach a shared backend. Put ${SETSHIFT_SANDBOX} into the server's entry in "
                "the mcp.json, or give the tool a fake."
            )

    def _check_roles(self) -> None:
        for name in self.run:
            if name in self.writes and self.sandbox is None:
                raise InputError(
                    f"{name} is in both `run` and `writes`, but a write must never really run "
                    "without a `sandbox`. Give it a fake instead."
                )
            if name in self.fakes:
                raise InputError(f"{name} is in both `run` and `fakes`. Keep it in one.")
        for name in self.idempotent:
            if name not in self.writes:
                raise InputError(f"idempotent: {unknown('write', name, self.writes)}")
        for name in (*self.requests, *self.grouped):
            if not self.can_answer(name):
                raise InputError(
                    f"{name} is needed, but could not answer. Give it a fake or, if it only "
                    "reads, name it in `run`."
                )
        if not self.names:
            raise InputError("no tool could answer. Name some in `run`, `fakes` or `writes`.")


def domain_keys(own: OwnTools) -> dict[str, Any]:
    """The keys of a domain that has these tools' names. A group is named after its first tool."""
    templates = [
        {"text": literal(text), "needs": name}
        for name, texts in own.requests.items()
        for text in texts
    ]
    return {
        # With scenarios there are none, which only a domain of the user's own tools may have.
        "requests": {"templates": templates}
        if templates
        else Requests.model_construct(templates=[]),
        "groups": [
            {"name": group[0], "tools": [{"name": name} for name in group]} for group in own.groups
        ],
        "tools": [{"name": name} for name in sorted(own.names) if name not in own.grouped],
        "writes": sorted(own.writes),
    }


def _is_texts(value: object) -> bool:
    if not isinstance(value, list | tuple | set | frozenset):
        return False
    return all(isinstance(each, str) and each.strip() for each in value)


def _read_names(argument: str, names: Any) -> list[str]:
    if not _is_texts(names):
        raise InputError(f'`{argument}` takes a list of tool names, such as ["get_stock"].')
    return sorted(set(names))


def _read_writes(writes: Any) -> dict[str, list[str] | None]:
    if not isinstance(writes, Mapping):
        return dict.fromkeys(_read_names("writes", writes))
    lists = [list(writes), *(names for names in writes.values() if names is not None)]
    if not all(map(_is_texts, lists)):
        raise InputError(
            "`writes` takes a list of tool names or, by tool, the arguments that say which write "
            'it is, such as {"send_mail": ["to"], "issue_refund": None}.'
        )
    return {tool: None if names is None else sorted(names) for tool, names in writes.items()}


def _read_state(state: Any) -> str:
    if not isinstance(state, dict | None):
        raise InputError("`state` takes a dict of JSON data, which the fakes' `state` starts as.")
    try:
        return dump_json(state or {}, "state")
    except PlayError as error:
        raise InputError(str(error)) from None


def _read_function(argument: str, function: Any, given: str) -> Callable[[Any], object] | None:
    if function is None:
        return None
    check_takes_one_value(function, f"`{argument}` takes a plain function of {given}")
    checked: Callable[[Any], object] = function
    return checked


def _read_sandbox(sandbox: Any, context: Any) -> Callable[[], Any] | None:
    if sandbox is None:
        return None
    if context is not None:
        raise InputError("what the `sandbox` gives is the `context` or `deps`. Give only one.")
    rule = (
        "`sandbox` takes a plain function without parameters, or such a generator that yields "
        "once. It must not be async, nor a pytest fixture or a context manager"
    )
    is_wrapped_generator = callable(sandbox) and (
        inspect.isgeneratorfunction(inspect.unwrap(sandbox))
        and not inspect.isgeneratorfunction(sandbox)
    )
    if not callable(sandbox) or is_wrapped_generator:
        raise InputError(f"{rule}.")
    if not (is_plain(sandbox) or inspect.isgeneratorfunction(sandbox)):
        raise InputError(f"{rule}.")
    try:
        inspect.signature(sandbox).bind()
    except TypeError as error:
        raise InputError(f"{rule} ({error}).") from None
    except ValueError:
        pass  # A built-in such as `dict` has no signature to check.
    checked: Callable[[], Any] = sandbox
    return checked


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
