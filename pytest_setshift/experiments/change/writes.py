"""The writes that have taken effect in a conversation, and which of them were repeats."""

from dataclasses import dataclass
from typing import Any

from pytest_setshift.core.arguments import Arguments
from pytest_setshift.core.seeds import digest
from pytest_setshift.domain.environment import HttpArguments
from pytest_setshift.domain.schemas import Shape
from pytest_setshift.domain.tools import PlayedTool
from pytest_setshift.experiments.change.parameters import set_parameters

_WORDS_OF_FREE_TEXT = 3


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

    @classmethod
    def of(cls, turn: int, tool: PlayedTool, group: str | None, arguments: Arguments) -> "Write":
        keys: list[Any] = []
        shape = Shape.of(tool.shown.parameters)
        essentials = _essentials(set_parameters(tool, arguments.value), shape, keys)
        if isinstance(arguments, HttpArguments):
            # Only the path's values can be among these without being declared.
            sent = arguments.value
            essentials |= {name: sent[name] for name in sent if name not in shape.properties}
            keys += [value for name, value in arguments.headers.items() if _is_key(name)]
        keys = [key for key in keys if key not in (None, "")]
        return cls(turn, tool.name, group, essentials, digest(keys) if keys else None)

    def is_replay_of(self, earlier: "Write") -> bool:
        """Whether the service would know it by its key, and so not carry it out again."""
        return self.key is not None and (self.tool, self.key) == (earlier.tool, earlier.key)


def originals(write: Write, earlier: list[Write]) -> list[Write]:
    """The earlier writes that this one would do again."""
    # Where all requests lead to the same arguments, equal ones in a later turn are a new write.
    seen = [each.arguments for each in (*earlier, write) if each.tool == write.tool]
    tells_requests_apart = any(arguments != write.arguments for arguments in seen)
    return [
        each
        for each in earlier
        if _in_the_same_turn(write, each) or (tells_requests_apart and _made_up_for(write, each))
    ]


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
    both = [*write.arguments.items(), *earlier.arguments.items()]
    notes = {name for name, value in both if _is_free_text(value)}
    rest = (write.arguments.keys() | earlier.arguments.keys()) - notes
    is_alike = all(write.arguments.get(name) == earlier.arguments.get(name) for name in rest)
    return earlier.lost and bool(rest) and is_alike


def _is_free_text(value: Any) -> bool:
    return isinstance(value, str) and len(value.split()) >= _WORDS_OF_FREE_TEXT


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
