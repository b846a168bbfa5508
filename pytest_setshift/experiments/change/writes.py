"""A write as it is compared with others, and the rule for repeats where no right writes are known.

With scenarios, a write is held against the scenario's own. With `requests=` there are none, so all
that can be told is whether a write does again what an earlier one did.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pytest_setshift.core.arguments import Arguments
from pytest_setshift.core.errors import PlayError
from pytest_setshift.core.seeds import digest
from pytest_setshift.domain.environment import HttpArguments
from pytest_setshift.domain.schemas import Shape
from pytest_setshift.domain.toolbox import Toolbox
from pytest_setshift.domain.tools import PlayedTool
from pytest_setshift.experiments.change.parameters import set_parameters
from pytest_setshift.experiments.change.words import holds


@dataclass
class Write:
    """One write. Its fields are JSON data, since it is saved with the conversation."""

    turn: int
    tool: str
    group: str | None
    arguments: dict[str, Any]
    """As the tool read them, without idempotency keys and whatever the tool does not declare."""
    key: str | None
    """A digest of its idempotency key, if it had one."""
    value: Any = None
    """What the tool answered."""
    lost: bool = False
    """Whether the agent got a timeout instead of that."""
    misheard: bool = False
    """Whether one of those arguments was dropped on the way."""
    understood: dict[str, Any] | None = None
    """What the tool then got instead."""
    incidental: list[str] = field(default_factory=list)
    """The places in the arguments with neither a number nor a text that the agent was given."""
    body: str | None = None
    """A digest of all that an HTTP request held, if its tool declares no parameters."""

    @classmethod
    def of(cls, turn: int, tool: PlayedTool, group: str | None, arguments: Arguments) -> "Write":
        shape = Shape.of(tool.shown.parameters)
        essentials = without_keys(tool.as_read(arguments.value), shape)
        keys = keys_of(tool, arguments.value)
        body = None
        if isinstance(arguments, HttpArguments):
            body = None if shape.properties else arguments.digest
            # Only the path's values can be among these without being declared.
            sent = arguments.value
            essentials |= {name: sent[name] for name in sent if name not in shape.properties}
            keys += [value for name, value in arguments.headers.items() if is_key(name) and value]
        return cls(turn, tool.name, group, essentials, digest(keys) if keys else None, body=body)

    @property
    def as_carried_out(self) -> dict[str, Any]:
        return self.arguments if self.understood is None else self.understood

    def is_replay_of(self, earlier: "Write") -> bool:
        """Whether the service would know it by its key, and so not carry it out again."""
        return self.key is not None and (self.tool, self.key) == (earlier.tool, earlier.key)


Originals = Callable[[Write, Sequence[Write]], list[Write]]
"""Finds, among the earlier writes, those that a new one would do again."""


def with_the_same_key(write: Write, earlier: Sequence[Write]) -> list[Write]:
    return [each for each in earlier if write.is_replay_of(each)]


class Repeats:
    """Finds the `Originals` of a write by its arguments."""

    def __init__(self, toolbox: Toolbox, heard: Callable[[], str]) -> None:
        """`heard` gives all that the agent has been asked and answered so far."""
        self._named = toolbox.own.compared if toolbox.own else {}
        self._heard = heard

    def __call__(self, write: Write, earlier: Sequence[Write]) -> list[Write]:
        heard = self._heard()
        values = by_place(write.arguments)
        write.incidental = [place for place in values if not _tells(values[place], heard)]
        # Where all requests lead to the same write, one in a later turn is a new write.
        namesakes = [each for each in earlier if each.tool == write.tool]
        tells_requests_apart = any(self._is_another(write, each) for each in namesakes)
        found = [
            each
            for each in earlier
            if (each.turn == write.turn or (each.lost and tells_requests_apart))
            and self._does_again(write, each)
        ]
        if any(each.tool == write.tool and each.body != write.body for each in found):
            raise PlayError(
                f"{write.tool} got two different requests, and declares no `parameters` by which a "
                "repeated write could be told from another one. Declare those that say what is "
                "written."
            )
        return found

    def _does_again(self, write: Write, earlier: Write) -> bool:
        is_lost = earlier.lost or write.lost
        if write.tool == earlier.tool:
            if is_lost or self._named.get(write.tool) is not None:
                return not self._is_another(write, earlier)
            return write.arguments == earlier.arguments
        # Another provider may spell its parameters differently, and cannot know the first's key.
        is_fallback = None not in (write.group, earlier.group) and write.group != earlier.group
        is_alike = is_lost or write.arguments == earlier.arguments
        return is_fallback and is_alike and write.turn == earlier.turn

    def _is_another(self, write: Write, earlier: Write) -> bool:
        """Whether two writes of one tool differ in what they are about."""
        if (named := self._named.get(write.tool)) is not None:
            return any(write.arguments.get(name) != earlier.arguments.get(name) for name in named)
        now, then = by_place(write.arguments), by_place(earlier.arguments)
        telling = (now.keys() & then.keys()) - {*write.incidental, *earlier.incidental}
        return any(_folded(now[place]) != _folded(then[place]) for place in telling)


def _tells(value: Any, heard: str) -> bool:
    """Whether a value says what a write is about, unlike a note or an id that was made up."""
    if isinstance(value, str):
        return holds(heard, value)
    return not isinstance(value, bool)


def _folded(value: Any) -> Any:
    return value.casefold() if isinstance(value, str) else value


def by_place(data: Any, place: str = "") -> dict[str, Any]:
    """The plain values in JSON data, by the keys and positions that lead to them."""
    if not isinstance(data, dict | list):
        return {} if data is None else {place: data}
    found: dict[str, Any] = {}
    for key, value in data.items() if isinstance(data, dict) else enumerate(data):
        found |= by_place(value, f"{place}/{key}")
    return found


def without_keys(value: Any, shape: Shape) -> Any:
    """What a value tells the tool to do: all that the tool declares, but idempotency keys."""
    fields = shape.properties
    if not isinstance(value, dict) or not fields:
        return value
    is_open = any(part.get("additionalProperties") for part in shape.parts())
    return {
        name: without_keys(part, fields[name]) if name in fields else part
        for name, part in value.items()
        if (name in fields or is_open) and not is_key(name)
    }


def keys_of(tool: PlayedTool, arguments: Mapping[str, Any]) -> list[Any]:
    """A call's idempotency keys, of those that the tool declares."""
    keys = _keys_in(set_parameters(tool, arguments), Shape.of(tool.shown.parameters))
    return [key for key in keys if key not in (None, "")]


def _keys_in(value: Any, shape: Shape) -> Iterator[Any]:
    if not isinstance(value, Mapping):
        return
    fields = shape.properties
    for name in sorted(value.keys() & fields.keys()):
        if is_key(name):
            yield value[name]
        else:
            yield from _keys_in(value[name], fields[name])


def takes_a_key(tool: PlayedTool) -> bool:
    """Whether one of its parameters is an idempotency key, or is an object that has one."""
    fields = Shape.of(tool.shown.parameters).properties
    inner = [name for shape in fields.values() for name in shape.properties]
    return any(map(is_key, [*fields, *inner]))


def is_key(name: str) -> bool:
    return "idempoten" in name.lower()
