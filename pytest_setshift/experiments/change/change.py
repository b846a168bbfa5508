"""The changes that a tool can undergo, which tools each is for, and what each does to an answer."""

import copy
import json
import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

from pytest_setshift.core.errors import InputError, PlayError, unknown
from pytest_setshift.core.functions import check_takes_one_value, source_digest
from pytest_setshift.core.seeds import digest
from pytest_setshift.core.text import one_line
from pytest_setshift.domain.tools import emptied

CONTROL = "none"
OWN = "own"
"""The kind of a change that the user wrote as a function of the result."""
OWN_CALL = "own call"
"""The kind of a change that the user wrote as a function of the call."""

OF_A_PARAMETER = ("renamed", "ignored")
OF_AN_ANSWER = ("empty", "partial", "scaled", OWN)

# With `requests=`, the default and "all" keep to these, so that a suite's tests stay the same.
_FOR_REQUESTS = (CONTROL, "down", "stale", "lost_reply", "flaky", "empty", "renamed", "ignored")
_BY_NAME = (*_FOR_REQUESTS, "late_write", "declined", "partial")
BUILT_IN = (*_BY_NAME, "scaled")
_DEFAULT_FOR_REQUESTS = (CONTROL, "down", "stale", "lost_reply")
_DEFAULT_FOR_SCENARIOS = (*_DEFAULT_FOR_REQUESTS, "flaky", "late_write", "declined")

_FOR_READS = ("stale", "empty", "partial", "scaled")
_FOR_WRITES = ("lost_reply", "late_write", "declined")


class Change:
    """What happens to a tool at the fork: a built-in change by its name, or one of your own.

    For your own, give one of two functions. `result` gets a copy of each true result, and returns
    what the agent gets instead. `call` gets the call, with its `tool`, its `arguments`, a `state`
    of its own and `run(arguments=None)`, and returns what the agent gets, or raises.

    `tools` limits the change to the tools of those names. `recoverable` says that an agent can
    still finish its job, so that it is not enough to tell the user of the problem.
    """

    def __init__(
        self,
        name: str,
        *,
        result: Callable[[Any], Any] | None = None,
        tools: Sequence[str] | None = None,
        call: Callable[[Any], Any] | None = None,
        recoverable: bool = False,
    ) -> None:
        if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z0-9][\w-]{0,39}", name, re.ASCII):
            raise InputError(f"a change's name is up to 40 letters, digits, - and _, not {name!r}.")
        if tools is not None and (not isinstance(tools, list | tuple) or not tools):
            raise InputError(f"the `tools` of {name} must be a list of tool names.")
        self.name = name
        self._kind = _kind_of(name, result, call)
        self._function = call if result is None else result
        if recoverable is not False and (recoverable is not True or self._function is None):
            raise InputError(f"{name}: `recoverable` is True or False, for a change of your own.")
        self._recoverable = recoverable
        self._tools = tools
        self._old: str | None = None
        self._new: str | None = None
        self._error: str | None = None
        self._scale: tuple[str, float] | None = None
        self._object_name: str | None = None
        """For one of the user's own, what tells it from another that reads the same."""

    @classmethod
    def down(cls, error: str | None = None, *, tools: Sequence[str] | None = None) -> "Change":
        """Every call fails with this message."""
        if error is not None and not isinstance(error, str):
            raise InputError(f"Change.down takes the error's message as text, not {error!r}.")
        change = cls("down", tools=tools)
        change._error = error
        return change

    @classmethod
    def renamed(
        cls, old: str | None = None, new: str | None = None, *, tools: Sequence[str] | None = None
    ) -> "Change":
        """The parameter `old` is now called `new`, and the old name is refused."""
        return cls("renamed", tools=tools)._of_parameter(old, new)

    @classmethod
    def ignored(
        cls, old: str | None = None, new: str | None = None, *, tools: Sequence[str] | None = None
    ) -> "Change":
        """The parameter `old` is now called `new`, and the old name is silently dropped."""
        return cls("ignored", tools=tools)._of_parameter(old, new)

    @classmethod
    def scaled(cls, key: str, by: float = 100, *, tools: Sequence[str] | None = None) -> "Change":
        """The numbers under `key`, at any depth of an answer, are multiplied `by` so much."""
        is_number = isinstance(by, int | float) and not isinstance(by, bool) and math.isfinite(by)
        if not (isinstance(key, str) and key and is_number and by != 1):
            raise InputError(
                'Change.scaled takes a key and a factor other than 1, such as ("total", by=100).'
            )
        change = cls("partial", tools=tools)
        change.name = change._kind = "scaled"
        change._scale = key, by
        return change

    def __repr__(self) -> str:
        return f"<Change {self.name}>"

    def _of_parameter(self, old: str | None, new: str | None) -> "Change":
        if not all(name is None or (isinstance(name, str) and name) for name in (old, new)):
            raise InputError(f"Change.{self.name} takes a parameter's old and new names, as text.")
        if old is not None and old == new:
            raise InputError(f"Change.{self.name} needs a new name that differs from {old!r}.")
        self._old, self._new = old, new
        return self

    @property
    def _digest(self) -> str:
        """Of what the change says, by which baselines are matched."""
        source = None if self._function is None else source_digest(self._function)
        parts: list[object] = [self.name, self._old, self._new, self._error, source]
        if self._scale or self._recoverable or self._kind == OWN_CALL:
            parts += [self._kind, self._scale, self._recoverable, self._tools]
        return digest(*parts)

    @property
    def _step(self) -> str:
        """The name of its segment, which is reused only for the very same change."""
        return f"{self.name}-{digest(self._digest, self._object_name)[:8]}"

    @property
    def _alters_parameter(self) -> bool:
        return self._kind in OF_A_PARAMETER

    @property
    def _replaces_answers(self) -> bool:
        return self._kind in (*OF_AN_ANSWER, OWN_CALL, "stale", "declined")

    @property
    def _may_reshape_answers(self) -> bool:
        """Whether an answer may lose the shape that its tool has promised."""
        return self._kind in (OWN, OWN_CALL, "declined", "empty")

    @property
    def _can_be_overcome(self) -> bool:
        """Whether an agent can always finish its job with the changed tool."""
        return self._recoverable or self._kind in (CONTROL, "flaky", *OF_A_PARAMETER)

    @property
    def _hides_a_write(self) -> bool:
        """Whether a write happens although it times out, so that a fallback would repeat it."""
        return self._kind in ("lost_reply", "late_write")

    @property
    def _meant_for(self) -> str:
        if self._alters_parameter:
            parameter = f"the parameter {self._old!r}" if self._old else "a parameter"
            optional = " that has a default" if self._kind == "ignored" else ""
            return f"tools with {parameter}{optional}"
        if self._kind in _FOR_WRITES:
            return "the tools in `writes`"
        return "tools that only read" if self._kind in _FOR_READS else "the tools that it names"

    def _is_for(self, tool: str, *, writes: bool) -> bool:
        """As far as a tool's name tells."""
        if self._tools is not None and tool not in self._tools:
            return False
        return self._kind not in (_FOR_READS if writes else _FOR_WRITES)

    def _stands_before(self, struck: Sequence[str]) -> Sequence[str]:
        """The tools whose calls it gets, where it has struck these."""
        return self._tools if self._kind == OWN_CALL and self._tools else struck

    def _altered(self, tool: str, value: Any) -> Any:
        """What a change of an answer makes of a true value. This may run the user's function."""
        if self._kind == "empty":
            return emptied(value)
        if self._kind == "partial":
            return cut_short(value)
        if self._scale:
            return scaled(value, *self._scale)
        assert self._function
        given = copy.deepcopy(value)
        try:
            changed = self._function(given)
        except Exception as error:
            raise PlayError(
                f"the change {self.name} raised {one_line(repr(error))} for this result of "
                f"{tool}: {one_line(json.dumps(value))}. If it is not meant for that tool, "
                "give it tools=[...]."
            ) from None
        # The agent would get null, which is far easier to notice than the edit that was meant.
        if changed is None and given != value:
            raise PlayError(
                f"the change {self.name} edited the result, but returned None. Return what the "
                "agent is to get."
            )
        return changed


def _kind_of(name: str, result: object, call: object) -> str:
    if result is None and call is None:
        if name == "scaled":
            raise InputError('scaled needs the key of its numbers: Change.scaled("total", by=100).')
        if name not in _BY_NAME:
            advice = "For one of your own, write Change(name, result=function)."
            raise InputError(f"{unknown('change', name, _BY_NAME)} {advice}")
        return name
    if result is not None and call is not None:
        raise InputError(f"{name} has both `result` and `call`. Give only one.")
    if call is None:
        rule = f"the `result` of {name} must be a plain function of the true result"
        check_takes_one_value(result, rule)
    else:
        check_takes_one_value(call, f"the `call` of {name} must be a plain function of the call")
    if name.lower() in (*_FOR_REQUESTS, "all"):
        raise InputError(f"the name {name!r} is taken. Give your change another.")
    return OWN if call is None else OWN_CALL


def with_object_names(given: object, name_of: Callable[[object], str]) -> object:
    """What `changes=` gave, with a named copy in place of each change that holds a function."""
    if isinstance(given, list | tuple):
        return [with_object_names(entry, name_of) for entry in given]
    if not isinstance(given, Change) or given._function is None:
        return given
    named = copy.copy(given)
    named._object_name = name_of(given)
    return named


def resolve_changes(given: object, *, scenarios: bool) -> tuple[list[Change], list[Change]]:
    """The changes that `changes=` asks for, control first, and those that it asks for by name."""
    if given is None:
        names = _DEFAULT_FOR_SCENARIOS if scenarios else _DEFAULT_FOR_REQUESTS
        return [Change(name) for name in names], []
    entries = list(given) if isinstance(given, list | tuple) else [given]
    if not entries:
        raise InputError("changes is an empty list, so there would be nothing to test.")
    named = [_resolve(entry) for entry in entries if entry != "all"]
    taken = {change.name for change in named}
    implied: Sequence[str] = [CONTROL]
    if "all" in entries:
        implied = _BY_NAME if scenarios else _FOR_REQUESTS
    changes = [*(Change(name) for name in implied if name not in taken), *named]
    if any(change.name == CONTROL and change._tools for change in named):
        raise InputError("none is the control of every tool, so it takes no `tools`.")
    return sorted(changes, key=lambda change: place_of(change._kind)), named


def _resolve(entry: object) -> Change:
    if isinstance(entry, Change):
        return entry
    if not isinstance(entry, str):
        raise InputError(f'changes takes names, "all" and Change objects, not {entry!r}.')
    return Change(entry)


def refuse_equal_names(changes: Sequence[Change], subject: str, advice: str) -> None:
    """Each change of a study is a test, and a folder's name may not differ in letter case alone."""
    name, count = Counter(change.name.lower() for change in changes).most_common(1)[0]
    if count > 1:
        raise InputError(f"{count} changes of {subject} are named {name!r}. {advice}")


def place_of(name: str) -> int:
    """Where a change stands in a list. The user's own come last."""
    return BUILT_IN.index(name) if name in BUILT_IN else len(BUILT_IN)


def cut_short(value: Any) -> Any:
    """JSON data whose longest list has lost its second half. A tie goes to the first."""
    longest = max(_list_lengths(value), default=0)
    is_cut = False

    def cut(data: Any) -> Any:
        nonlocal is_cut
        if isinstance(data, list) and len(data) == longest and not is_cut:
            is_cut = True
            return data[: math.ceil(longest / 2)]
        return _with_parts(data, lambda _, part: cut(part))

    return cut(value)


def scaled(value: Any, key: str, by: float, *, is_under_key: bool = False) -> Any:
    """JSON data in which the numbers under a key are multiplied, also where they are a text."""
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    is_spelt_number = isinstance(value, str) and re.fullmatch(r"-?\d+(\.\d+)?", value, re.ASCII)
    if is_under_key and (is_number or is_spelt_number):
        # As decimals, 19.99 times 100 is 1999, and not 1998.9999999999998.
        product = Decimal(str(value)) * Decimal(str(by))
        number = int(product) if product == product.to_integral() else float(product)
        return number if is_number else str(number)

    def scale(name: str | None, part: Any) -> Any:
        return scaled(part, key, by, is_under_key=is_under_key or name == key)

    return _with_parts(value, scale)


def _with_parts(value: Any, change: Callable[[str | None, Any], Any]) -> Any:
    """A copy with each part changed. `change` gets the part's key, if it has one, and the part."""
    if isinstance(value, dict):
        return {name: change(name, part) for name, part in value.items()}
    if isinstance(value, list):
        return [change(None, part) for part in value]
    if (data := _json_in(value)) is not None and (changed := change(None, data)) != data:
        return json.dumps(changed, ensure_ascii=False)
    return value


def _list_lengths(value: Any) -> Iterator[int]:
    if isinstance(value, str):
        value = _json_in(value)
    if isinstance(value, list):
        yield len(value)
    if isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _list_lengths(part)


def _json_in(value: Any) -> Any:
    """The object or list that a text spells, or None."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return None
