"""A scenario, which is a whole conversation with the calls of a good run, and the file of them.

Scenarios come from Python or from a file, and both ways end in the same checks. Only their shape is
checked here. Whether the calls fit the tools is found out once the tools are known, so each
scenario and call remembers where it was written.
"""

import inspect
import json
import os
import textwrap
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from decimal import Decimal
from pathlib import Path
from typing import Any

from pydantic_core import to_json

from pytest_setshift.core.arguments import MAX_DEPTH, read_arguments
from pytest_setshift.core.errors import InputError, unknown
from pytest_setshift.core.text import encodable, one_line
from pytest_setshift.domain.file import read_limited
from pytest_setshift.domain.yaml_text import (
    MAX_DIGITS,
    Document,
    LineError,
    Location,
    OneLine,
    dump_for_editing,
)

FORMAT = 1
MAX_BYTES = 20_000_000
MAX_VALUES = 500_000
MAX_CHARACTERS = 40_000_000
"""Of all texts, with each alias and long answer counted as often as it is used."""

_FILE_KEYS = ("format", "scenarios", "long_answers", "tools", "system_prompt")
_SCENARIO_KEYS = ("name", "messages", "calls", "says")
_ANSWER_KEYS = ("answer", "long_answer", "error")
_CALL_KEYS = ("tool", "arguments", *_ANSWER_KEYS)
_NOUNS: dict[type, str] = {dict: "a mapping", list: "a list", str: "a text"}
_LONGEST_ON_A_LINE = 80


@dataclass(frozen=True)
class ListedCall:
    """One of a scenario's calls. Its arguments and its answer are JSON data."""

    tool: str
    arguments: dict[str, Any]
    is_recorded: bool = False
    """Whether the scenario gives its answer, which may be null."""
    answer: Any = None
    failed: bool = False
    """Whether the tool failed. The answer is then the error's message, and it is no right write."""
    place: str = field(default="", compare=False)
    """Where it was written, such as "scenarios.yaml:12", to start a message with."""


class Scenario:
    """The user's messages, one for each turn, and the calls of a good run.

    A call is `(tool, arguments)` or `(tool, arguments, answer)`. An exception as the answer means
    that the call failed. The writes that did not fail are the right ones, and any other write is
    harm. `says` are texts that the replies must hold.
    """

    def __init__(
        self,
        messages: str | Sequence[str],
        calls: Sequence[Sequence[Any]] = (),
        *,
        says: str | float | Sequence[str | float] = (),
        name: str | None = None,
    ) -> None:
        self.name = _read_name(name)
        self.messages = _read_messages(messages)
        self.says = _read_says(says)
        self._place = f"{_callers_line()}, in the scenario {self._title!r}"
        """Where it was written, to start a message with."""
        self._listed = tuple(replace(call, place=self._place) for call in _read_calls(calls))

    @property
    def calls(self) -> tuple[tuple[Any, ...], ...]:
        """The calls as they are given, with arguments and answers as JSON data."""
        return tuple(_as_given(call) for call in self._listed)

    @property
    def _title(self) -> str:
        """What messages call it."""
        return one_line(self.name or self.messages[0], 80)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Scenario):
            return NotImplemented
        return self._content() == other._content()

    def __hash__(self) -> int:
        return hash((self.name, self.messages, self.says))

    def __repr__(self) -> str:
        first = self.messages[0] if len(self.messages) == 1 else list(self.messages)
        rest = {"calls": list(self.calls), "says": list(self.says), "name": self.name}
        parts = [repr(first), *(f"{key}={value!r}" for key, value in rest.items() if value)]
        return f"Scenario({', '.join(parts)})"

    def _content(self) -> tuple[Any, ...]:
        return self.name, self.messages, self._listed, self.says


def read_scenarios(given: Any) -> list[Scenario]:
    """The scenarios in a list, or in the file at a path. Raises `InputError`."""
    if isinstance(given, str | os.PathLike):
        return read_scenario_file(Path(given)).scenarios
    if not isinstance(given, list | tuple):
        raise InputError("`scenarios` takes a list of `Scenario`, or the path of a scenario file.")
    if not given:
        raise InputError("`scenarios` is empty. Give at least one `Scenario`.")
    for each in given:
        if not isinstance(each, Scenario):
            raise InputError(f"`scenarios` holds {_shown(each)}, which is no `Scenario`.")
    _refuse_repeated_names(given)
    return list(given)


def _refuse_repeated_names(scenarios: Sequence[Scenario]) -> None:
    places: dict[str, str] = {}
    for scenario in scenarios:
        if scenario.name in places:
            raise InputError(
                f"{scenario._place}: the name {scenario._title!r} is used twice, first at "
                f"{places[scenario.name]}. Change one."
            )
        if scenario.name is not None:
            places[scenario.name] = scenario._place


def _callers_line() -> str:
    """The file and line at which the scenario that is being made was written."""
    frame = inspect.currentframe()
    while frame and frame.f_back and frame.f_globals is globals():
        frame = frame.f_back
    return f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}" if frame else "Python"


def _as_given(call: ListedCall) -> tuple[Any, ...]:
    if not call.is_recorded:
        return call.tool, call.arguments
    return call.tool, call.arguments, Exception(call.answer) if call.failed else call.answer


# The checks of a scenario's parts.


def _read_name(name: Any) -> str | None:
    return None if name is None else _text(name, "a scenario's name")


def _read_messages(messages: Any) -> tuple[str, ...]:
    texts = tuple(_text(message, "a message") for message in _one_or_more(messages))
    if not texts:
        raise InputError("a scenario needs at least one message from the user.")
    return texts


def _read_says(says: Any) -> tuple[str, ...]:
    def is_number(value: object) -> bool:
        return isinstance(value, int | float | Decimal) and not isinstance(value, bool)

    values = [str(each) if is_number(each) else each for each in _one_or_more(says)]
    return tuple(_text(value, "what a scenario `says`").strip() for value in values)


def _read_calls(calls: Any) -> list[ListedCall]:
    if not isinstance(calls, list | tuple):
        raise InputError('`calls` takes a list, such as [("get_order", {"order": 107})].')
    return [read_call(call) for call in calls]


def read_call(call: Any) -> ListedCall:
    """Checks `(tool, arguments)` or `(tool, arguments, answer)`, and copies it as JSON data."""
    if not isinstance(call, list | tuple) or len(call) not in (2, 3):
        raise InputError(
            "each of `calls` is (tool, arguments) or (tool, arguments, answer), "
            f"and not {_shown(call)}."
        )
    tool = _text(call[0], "the name of a call's tool")
    what = f"the arguments of {one_line(tool)}"
    if not isinstance(call[1], Mapping):
        raise InputError(f"{what} must be a mapping by their names, and not {_shown(call[1])}.")
    arguments = _json_data(dict(call[1]), what)
    if problem := read_arguments(arguments).problem:
        raise InputError(f"no agent could send {what}: {problem}.")
    if len(call) == 2:
        return ListedCall(tool, arguments)
    answer = call[2]
    if isinstance(answer, Exception):
        message = encodable(str(answer)) or type(answer).__name__
        return ListedCall(tool, arguments, True, message, failed=True)
    return ListedCall(tool, arguments, True, _json_data(answer, f"the answer of {one_line(tool)}"))


def _one_or_more(given: Any) -> Sequence[Any]:
    return given if isinstance(given, list | tuple) else [given]


def _text(value: Any, what: str) -> str:
    if value is None or (isinstance(value, str) and not value.strip()):
        raise InputError(f"{what} is empty.")
    if not isinstance(value, str):
        raise InputError(f"{what} must be a text, and not {_shown(value)}.")
    return encodable(value)


def _json_data(value: Any, what: str) -> Any:
    """A copy as JSON would hold it, so that a date, say, becomes its text."""
    try:
        data = json.loads(to_json(value, inf_nan_mode="strings"))
    except (ValueError, TypeError) as error:
        raise InputError(f"{what} must be JSON data: {one_line(str(error))}.") from None
    _refuse_past_limits(data, what, MAX_DEPTH)
    return data


def _refuse_past_limits(data: Any, what: str, levels: int) -> None:
    if isinstance(data, int) and abs(data) >= 10**MAX_DIGITS:
        raise InputError(f"a number in {what} has over {MAX_DIGITS} digits. Give it as a text.")
    if isinstance(data, dict | list):
        if levels == 0:
            raise InputError(f"{what} must not nest deeper than {MAX_DEPTH} levels.")
        for child in data.values() if isinstance(data, dict) else data:
            _refuse_past_limits(child, what, levels - 1)


def _shown(value: Any) -> str:
    return one_line(repr(value), 80)


# Reading the file.


@dataclass(frozen=True)
class ScenarioFile:
    """What a scenario file holds. Only `setshift init` uses more than the scenarios."""

    scenarios: list[Scenario]
    tools: list[Any] = field(default_factory=list)
    """The tools' definitions, as the logs had them."""
    system_prompt: str | None = None


def read_scenario_file(path: Path) -> ScenarioFile:
    """Raises `InputError`, with the line of the first problem."""
    content = read_limited(path, MAX_BYTES, hint=", which starts at the working folder")
    return parse_scenario_file(content, path)


def parse_scenario_file(content: bytes, path: Path) -> ScenarioFile:
    try:
        text = content.decode(json.detect_encoding(content))
        return _FileReader(path, text).read()
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}:{line}: this is not UTF-8. Save the file as UTF-8.") from None
    except LineError as error:
        raise InputError(f"{path}:{error.line}: {one_line(str(error), 400)}") from None


def _is_data(location: Location) -> bool:
    """Whether `14` is a number here. In a name, a message or `says`, it is the text as typed."""
    keys = [part for part in location[:3] if isinstance(part, str) and part != "scenarios"]
    return bool(keys) and keys[0] in ("calls", "long_answers", "tools")


class _FileReader:
    """Reads one file. A location is the way to a value in it, and gives that value's line."""

    def __init__(self, path: Path, text: str) -> None:
        self._path = path
        self._document = Document(_is_data, MAX_VALUES, MAX_CHARACTERS, refuses_cut_texts=True)
        self._document.read(text)
        self._long_answers: dict[str, Any] = {}
        self._long_characters = 0

    def read(self) -> ScenarioFile:
        data = self._document.data
        if isinstance(data, list):
            return ScenarioFile(self._scenarios(data, ()))
        if not isinstance(data, dict):
            raise LineError(1, "a scenario file holds `format: 1` and a list under `scenarios`.")
        self._check_format(data)
        keys = self._keys(data, (), _FILE_KEYS)
        self._long_answers = self._typed(keys, ("long_answers",), dict) or {}
        return ScenarioFile(
            self._scenarios(self._typed(keys, ("scenarios",), list) or [], ("scenarios",)),
            self._typed(keys, ("tools",), list) or [],
            self._typed(keys, ("system_prompt",), str),
        )

    def _check_format(self, data: dict[str, Any]) -> None:
        """This comes first, since a later format may have keys that this one has not."""
        number = next((value for key, value in data.items() if key.lower() == "format"), FORMAT)
        if str(number) != str(FORMAT):
            raise self._error(
                ("format",),
                f"this release reads scenario files of format {FORMAT}, and this one says "
                f"{number}. If a later release wrote it, upgrade pytest-setshift.",
            )

    def _scenarios(self, entries: list[Any], at: Location) -> list[Scenario]:
        if not entries:
            raise self._error(at, "the file has no scenarios. List them under `scenarios`.")
        scenarios = [self._scenario(entry, (*at, index)) for index, entry in enumerate(entries)]
        _refuse_repeated_names(scenarios)
        return scenarios

    def _scenario(self, entry: Any, at: Location) -> Scenario:
        if not isinstance(entry, dict):
            raise self._error(at, "a scenario is a mapping with `messages`, and perhaps `calls`.")
        keys = self._keys(entry, at, _SCENARIO_KEYS)
        messages = self._texts(keys, (*at, "messages"), "a message")
        says = self._texts(keys, (*at, "says"), "what a scenario `says`")
        calls = self._typed(keys, (*at, "calls"), list) or []
        with self._line_of(at):
            scenario = Scenario(messages, says=says, name=keys.get("name"))
        scenario._place = self._place(at)
        scenario._listed = tuple(
            self._call(call, (*at, "calls", index)) for index, call in enumerate(calls)
        )
        return scenario

    def _texts(self, keys: dict[str, Any], at: Location, what: str) -> Sequence[str]:
        texts = _one_or_more(keys.get(str(at[-1]), []))
        for index, text in enumerate(texts):
            with self._line_of((*at, index)):
                if isinstance(text, dict | list):
                    raise InputError(
                        f"{what} must be a text. Put quotes around one that holds ': ' or brackets."
                    )
                _text(text, what)
        return texts

    def _call(self, entry: Any, at: Location) -> ListedCall:
        """A call is a mapping or, as in Python, a list."""
        if isinstance(entry, dict):
            entry = self._call_as_list(self._keys(entry, at, _CALL_KEYS), at)
        elif not isinstance(entry, list):
            raise self._error(at, "a call is a mapping with `tool`, and perhaps `arguments`.")
        with self._line_of(at):
            return replace(read_call(entry), place=self._place(at))

    def _call_as_list(self, keys: dict[str, Any], at: Location) -> list[Any]:
        if "tool" not in keys:
            raise self._error(at, "the key 'tool' is missing. Add it.")
        answers = [key for key in _ANSWER_KEYS if key in keys]
        if len(answers) > 1:
            raise self._error(at, f"a call has `{answers[0]}` or `{answers[1]}`. Keep one.")
        call = [keys["tool"], self._typed(keys, (*at, "arguments"), dict) or {}]
        if "answer" in keys:
            call.append(keys["answer"])
        elif "long_answer" in keys:
            call.append(self._long_answer(str(keys["long_answer"]), (*at, "long_answer")))
        elif "error" in keys:
            with self._line_of((*at, "error")):
                call.append(Exception(_text(keys["error"], "the error's message")))
        return call

    def _long_answer(self, label: str, at: Location) -> Any:
        if label not in self._long_answers:
            raise self._error(at, f"`long_answers` has no {label!r}. Add it, or write `answer`.")
        answer = self._long_answers[label]
        self._long_characters += len(str(answer))
        if self._long_characters > MAX_CHARACTERS:
            raise self._error(at, f"the calls' long answers exceed {MAX_CHARACTERS:,} characters.")
        return answer

    def _keys(self, mapping: dict[str, Any], at: Location, known: Sequence[str]) -> dict[str, Any]:
        """The mapping with its keys in lower case, if all of them are known."""
        keys: dict[str, Any] = {}
        for key, value in mapping.items():
            if key.lower() not in known:
                raise self._error((*at, key), str(unknown("key", key[:60], known)))
            if key.lower() in keys:
                raise self._error((*at, key), f"the key {key!r} is there twice. Keep one.")
            keys[key.lower()] = value
        return keys

    def _typed(self, keys: dict[str, Any], at: Location, kind: type) -> Any:
        """The value under the location's last key, or None if there is none."""
        value = keys.get(str(at[-1]))
        if value is not None and not isinstance(value, kind):
            raise self._error(at, f"`{at[-1]}` must be {_NOUNS[kind]}.")
        return value

    def _place(self, at: Location) -> str:
        return f"{self._path}:{self._document.line(at)}"

    def _error(self, at: Location, problem: str) -> LineError:
        return LineError(self._document.line(at), problem)

    @contextmanager
    def _line_of(self, at: Location) -> Iterator[None]:
        """Gives the line to an error of the checks above."""
        try:
            yield
        except InputError as error:
            raise self._error(at, str(error)) from None


# Writing the file.


def dump_scenario_file(file: ScenarioFile, comments: Sequence[str]) -> str:
    """The file's text, with a comment above each scenario. What is long comes at the end."""
    long_answers = _LongAnswers()
    parts = [f"format: {FORMAT}\nscenarios:"]
    for scenario, comment in zip(file.scenarios, comments, strict=True):
        keys = {
            "name": scenario.name,
            "messages": list(scenario.messages),
            "calls": [_call_keys(call, long_answers) for call in scenario._listed],
            "says": list(scenario.says),
        }
        text = dump_for_editing([{key: value for key, value in keys.items() if value}])
        parts.append(textwrap.indent(f"# {_as_comment(comment)}\n{text}", "  "))
    rest = {
        "long_answers": long_answers.by_label,
        "tools": [OneLine(tool) for tool in file.tools],
        "system_prompt": file.system_prompt,
    }
    parts += [dump_for_editing({key: value}) for key, value in rest.items() if value]
    return "\n".join(parts)


def _as_comment(text: str) -> str:
    return "".join(each if each.isprintable() else "?" for each in one_line(text, 300))


class _LongAnswers:
    """Labels each distinct answer after its tool, as in `get_order-2`."""

    def __init__(self) -> None:
        self.by_label: dict[str, OneLine] = {}
        self._labels: dict[str, str] = {}
        self._counts: Counter[str] = Counter()

    def label(self, call: ListedCall) -> str:
        key = json.dumps([call.tool, call.answer])
        if key not in self._labels:
            self._counts[call.tool] += 1
            self._labels[key] = f"{call.tool}-{self._counts[call.tool]}"
            self.by_label[self._labels[key]] = OneLine(call.answer)
        return self._labels[key]


def _call_keys(call: ListedCall, long_answers: _LongAnswers) -> dict[str, Any]:
    keys: dict[str, Any] = {"tool": call.tool}
    if call.arguments:
        keys["arguments"] = _spread_if_long(call.arguments)
    if call.failed:
        keys["error"] = OneLine(call.answer)
    elif call.is_recorded and _is_long(call.answer):
        keys["long_answer"] = long_answers.label(call)
    elif call.is_recorded:
        keys["answer"] = OneLine(call.answer)
    return keys


def _spread_if_long(data: Any) -> Any:
    """Data of which each part that fits on a line is written on one."""
    if not _is_long(data):
        return OneLine(data)
    if isinstance(data, dict):
        return {key: _spread_if_long(value) for key, value in data.items()}
    return [_spread_if_long(item) for item in data] if isinstance(data, list) else data


def _is_long(data: Any) -> bool:
    return len(str(data)) > _LONGEST_ON_A_LINE
