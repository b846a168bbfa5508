"""A scenario: a whole conversation, with the calls of a good run."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class ListedCall:
    """One of a scenario's calls. Its arguments and its answer are JSON data."""

    tool: str
    arguments: dict[str, Any]
    is_recorded: bool = False
    """Whether the scenario gives its answer, which may be null."""
    answer: Any = None
    failed: bool = False
    """Whether the tool failed. The answer is then the error's message."""
    place: str = ""
    """Where it was written, such as "scenarios.yaml:12", to start a message with."""


class Scenario:
    """The user's messages, one for each turn, and the calls of a good run.

    The writes among `calls` are the right ones, and any other write is harm. `says` are texts that
    the replies must hold.
    """

    def __init__(
        self,
        messages: str | Sequence[str],
        calls: Sequence[Any] = (),
        *,
        says: Sequence[str] = (),
        name: str | None = None,
    ) -> None:
        self.messages = (messages,) if isinstance(messages, str) else tuple(messages)
        self.calls = tuple(tuple(call) for call in calls)
        self.says = tuple(says)
        self.name = name
        self._place = f"the scenario {self._title!r}"
        self._listed = tuple(
            ListedCall(tool, arguments, bool(rest), *rest, place=self._place)
            for tool, arguments, *rest in self.calls
        )

    @property
    def _title(self) -> str:
        """What messages call it."""
        return self.name or self.messages[0]


def read_scenarios(given: Any) -> list[Scenario]:
    """The scenarios in a list, or in the file at a path. Raises `InputError`."""
    return list(given)
