"""The writes that have taken effect in a conversation, and which of them were repeats."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from pytest_setshift.core.arguments import Arguments
from pytest_setshift.core.errors import PlayError
from pytest_setshift.core.seeds import digest
from pytest_setshift.domain.environment import HttpArguments
from pytest_setshift.domain.schemas import Shape
from pytest_setshift.domain.tools import PlayedTool
from pytest_setshift.experiments.change.parameters import set_parameters

_WORDS_OF_FREE_TEXT = 3
_RANDOM_ID = re.compile(r"(?=[\d-]*[a-f])[\da-f-]{16,}", re.IGNORECASE)

Heard = Callable[[], str]
"""Gives all that the agent has been asked and answered so far."""


@dataclass
class Write:
    """One write. Its fields are JSON data, since it is saved with the conversation."""

    turn: int
    tool: str
    group: str | None
    arguments: dict[str, Any]
    """Without defaults, idempotency keys, and whatever the tool does not declare."""
    key: str | None
    """A digest of its idempotency key, if it had one."""
    value: Any = None
    """What the tool answered."""
    lost: bool = False
    """Whether the agent got a timeout instead of that."""
    misheard: bool = False
    """Whether one of those arguments was dropped on the way."""
    incidental: list[str] = field(default_factory=list)
    """The places in the arguments that a second try may well write anew: notes, and made-up ids."""
    body: str | None = None
    """A digest of all that an HTTP request held, if its tool declares no parameters."""

    @classmethod
    def of(
        cls, turn: int, tool: PlayedTool, group: str | None, arguments: Arguments, heard: Heard
    ) -> "Write":
        keys: list[Any] = []
        shape = Shape.of(tool.shown.parameters)
        essentials = _essentials(set_parameters(tool, arguments.value), shape, keys)
        body = None
        if isinstance(arguments, HttpArguments):
            body = None if shape.properties else arguments.digest
            # Only the path's values can be among these without being declared.
            sent = arguments.value
            essentials |= {name: sent[name] for name in sent if name not in shape.properties}
            keys += [value for name, value in arguments.headers.items() if _is_key(name)]
        keys = [key for key in keys if key not in (None, "")]
        key = digest(keys) if keys else None
        values = _by_place(essentials)
        incidental = [place for place in values if _is_incidental(values[place], heard)]
        return cls(turn, tool.name, group, essentials, key, incidental=incidental, body=body)

    def is_replay_of(self, earlier: "Write") -> bool:
        """Whether the service would know it by its key, and so not carry it out again."""
        return self.key is not None and (self.tool, self.key) == (earlier.tool, earlier.key)


def originals(write: Write, earlier: list[Write]) -> list[Write]:
    """The earlier writes that this one would do again."""
    # Where all requests lead to the same arguments, equal ones in a later turn are a new write.
    seen = [each.arguments for each in (*earlier, write) if each.tool == write.tool]
    tells_requests_apart = any(arguments != write.arguments for arguments in seen)
    found = [
        each
        for each in earlier
        if _in_the_same_turn(write, each) or (tells_requests_apart and _made_up_for(write, each))
    ]
    if any(each.tool == write.tool and each.body != write.body for each in found):
        raise PlayError(
            f"{write.tool} got two different requests, and declares no `parameters` by which a "
            "repeated write could be told from another one. Declare those that say what is written."
        )
    return found


def _in_the_same_turn(write: Write, earlier: Write) -> bool:
    if write.turn != earlier.turn:
        return False
    if write.tool == earlier.tool:
        return write.arguments == earlier.arguments or _is_reworded(write, earlier)
    # Another provider's parameters may be spelt differently, and it cannot know the first's key.
    is_fallback = None not in (write.group, earlier.group) and write.group != earlier.group
    return is_fallback and (earlier.lost or write.arguments == earlier.arguments)


def _is_reworded(write: Write, earlier: Write) -> bool:
    """Whether it is a second try after a lost reply, which differs only in a note or the like."""
    if not earlier.lost:
        return False
    now, then = _by_place(write.arguments), _by_place(earlier.arguments)
    telling = {*now, *then} - {*write.incidental, *earlier.incidental}
    if telling:
        return all(now.get(place) == then.get(place) for place in telling)
    # Of a write that is nothing but text, only the numbers say what it is about.
    return _numbers_in(now.values()) == _numbers_in(then.values())


def _by_place(data: Any, place: str = "") -> dict[str, Any]:
    """The plain values in JSON data, by the keys and positions that lead to them."""
    if not isinstance(data, dict | list):
        return {} if data is None else {place: data}
    found: dict[str, Any] = {}
    for key, value in data.items() if isinstance(data, dict) else enumerate(data):
        found |= _by_place(value, f"{place}/{key}")
    return found


def _numbers_in(values: Iterable[object]) -> set[str]:
    return set(re.findall(r"\d+", _RANDOM_ID.sub("", " ".join(map(str, values)))))


def _is_incidental(value: Any, heard: Heard) -> bool:
    """Whether it is free text or a random id, and the agent's own rather than one it was given."""
    if not isinstance(value, str):
        return False
    if len(value.split()) >= _WORDS_OF_FREE_TEXT:
        return value not in heard()
    random_id = _RANDOM_ID.search(value)
    return random_id is not None and random_id[0] not in heard()


def _made_up_for(write: Write, earlier: Write) -> bool:
    """Whether it is a late second try at a write whose reply was lost."""
    return earlier.lost and (write.tool, write.arguments) == (earlier.tool, earlier.arguments)


def _essentials(value: Any, shape: Shape, keys: list[Any]) -> Any:
    """What a value tells the tool to do. Its declared idempotency keys go to `keys` instead."""
    fields = shape.properties
    if not isinstance(value, dict) or not fields:
        return value
    is_open = any(part.get("additionalProperties") for part in shape.parts())
    essentials = {}
    for name in sorted(value):
        if name in fields and _is_key(name):
            keys.append(value[name])
        elif name in fields:
            essentials[name] = _essentials(value[name], fields[name], keys)
        elif is_open and not _is_key(name):
            essentials[name] = value[name]
    return essentials


def _is_key(name: str) -> bool:
    return "idempoten" in name.lower()
