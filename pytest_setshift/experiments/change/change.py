"""The changes that a tool can undergo, and which tools each is for."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from pytest_setshift.core.errors import InputError, unknown
from pytest_setshift.core.fingerprint import fingerprint, source_digest
from pytest_setshift.core.functions import check_takes_one_value
from pytest_setshift.core.seeds import digest

CONTROL = "none"
OWN = "own"
"""The kind of a change that the user wrote."""
BUILT_IN = (CONTROL, "down", "stale", "lost_reply", "flaky", "empty", "renamed", "ignored")
OF_A_PARAMETER = ("renamed", "ignored")
_DEFAULT = BUILT_IN[:4]
_FOR_READS = ("stale", "empty")
_FOR_WRITES = ("lost_reply",)


class Change:
    """What happens to a tool at the fork: a built-in change by its name, or one of your own.

    For your own, `result` gets a copy of each true result, and returns what the agent gets
    instead. `tools` limits the change to the tools of those names.
    """

    def __init__(
        self,
        name: str,
        *,
        result: Callable[[Any], Any] | None = None,
        tools: Sequence[str] | None = None,
    ) -> None:
        if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z0-9][\w-]{0,39}", name, re.ASCII):
            raise InputError(f"a change's name is up to 40 letters, digits, - and _, not {name!r}.")
        if result is None and name not in BUILT_IN:
            advice = "For one of your own, write Change(name, result=function)."
            raise InputError(f"{unknown('change', name, BUILT_IN)} {advice}")
        if result is not None:
            rule = f"the `result` of {name} must be a plain function of the true result"
            check_takes_one_value(result, rule)
        if result is not None and name.lower() in (*BUILT_IN, "all"):
            raise InputError(f"the name {name!r} is taken. Give your change another.")
        if tools is not None and (not isinstance(tools, list | tuple) or not tools):
            raise InputError(f"the `tools` of {name} must be a list of tool names.")
        self.name = name
        self._kind = name if result is None else OWN
        self._result = result
        self._tools = tools
        self._old: str | None = None
        self._new: str | None = None
        self._error: str | None = None
        # Taken now, before the function can have changed any data that it refers to.
        self._code = None if result is None else fingerprint(result)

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
        source = None if self._result is None else source_digest(self._result)
        return digest(self.name, self._old, self._new, self._error, source)

    @property
    def _step(self) -> str:
        """The name of its segment, which is reused only for the very same change."""
        return f"{self.name}-{digest(self._digest, self._code)[:8]}"

    @property
    def _alters_parameter(self) -> bool:
        return self._kind in OF_A_PARAMETER

    @property
    def _withholds(self) -> bool:
        """Whether no call of the changed tool can be counted on to give the truth."""
        return self._kind in ("down", "stale", "empty", OWN)

    @property
    def _meant_for(self) -> str:
        if self._alters_parameter:
            parameter = f"the parameter {self._old!r}" if self._old else "a parameter"
            optional = " that has a default" if self._kind == "ignored" else ""
            return f"tools with {parameter}{optional}"
        return "the tools in `writes`" if self._kind in _FOR_WRITES else "tools that only read"

    def _is_for(self, tool: str, *, writes: bool) -> bool:
        """As far as a tool's name tells."""
        if self._tools is not None and tool not in self._tools:
            return False
        return self._kind not in (_FOR_READS if writes else _FOR_WRITES)


def resolve_changes(given: object) -> tuple[list[Change], list[Change]]:
    """The changes that `changes=` asks for, control first, and those that it asks for by name."""
    if given is None:
        return [Change(name) for name in _DEFAULT], []
    entries = list(given) if isinstance(given, list | tuple) else [given]
    if not entries:
        raise InputError("changes is an empty list, so there would be nothing to test.")
    named = [_resolve(entry) for entry in entries if entry != "all"]
    taken = {change.name for change in named}
    implied = BUILT_IN if "all" in entries else [CONTROL]
    changes = [*(Change(name) for name in implied if name not in taken), *named]
    if any(change.name == CONTROL and change._tools for change in named):
        raise InputError("none is the control of every tool, so it takes no `tools`.")
    return sorted(changes, key=lambda change: place_of(change.name)), named


def _resolve(entry: object) -> Change:
    if isinstance(entry, Change):
        return entry
    if not isinstance(entry, str):
        raise InputError(f'changes takes names, "all" and Change objects, not {entry!r}.')
    return Change(entry)


def place_of(name: str) -> int:
    """Where a change stands in a list. The user's own come last."""
    return BUILT_IN.index(name) if name in BUILT_IN else len(BUILT_IN)
