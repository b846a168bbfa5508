"""What the runner needs from an experiment."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, Protocol

from pytest_setshift.core.arguments import Arguments
from pytest_setshift.core.records import Call, Ending, TurnRecord, Usage

Steps = tuple[str, ...]
"""A path from the start of a conversation, with one name per segment. Names are file-safe."""


@dataclass(frozen=True, slots=True)
class Tool:
    """A tool as an agent is shown it."""

    name: str
    description: str
    parameters: dict[str, Any]
    """A JSON Schema."""
    strict: bool = False
    """Whether the provider is asked to hold the model to the schema."""


@dataclass(frozen=True, slots=True)
class Skill:
    """A group of tools, described as a SKILL.md file does."""

    name: str
    description: str
    tools: tuple[str, ...]
    text: str
    """The whole SKILL.md, front matter included."""


@dataclass(frozen=True, slots=True)
class PendingCall:
    """A call that the environment has decided on, and that waits for a real tool's answer."""

    tool: str
    start: Callable[[], Future[Any]]
    """Sets the tool going. No lock is held, so it must leave the environment alone."""
    record: Callable[[Any], Call]
    """Takes the future's result. It is not called if the turn has ended by then."""


class Environment(Protocol):
    """The simulated side of one conversation. It owns its randomness and does no I/O."""

    @property
    def system(self) -> str: ...

    @property
    def policy(self) -> str:
        """The policy's part of `system`, if any."""

    @property
    def tools(self) -> Sequence[Tool]: ...

    @property
    def skills(self) -> Sequence[Skill]: ...

    @property
    def done(self) -> bool:
        """Whether the running turn takes no more calls."""

    def enter(self, step: str) -> None:
        """Start the next segment."""

    def begin_turn(self) -> str | None:
        """The next turn's prompt, or None at the end of the segment."""

    def call(self, name: str, arguments: Arguments, requests: int = 0) -> Call | PendingCall:
        """Answer and record a call. An empty name stands for a reply that could not be read.

        `requests` counts the model requests that the turn has reported so far. Calls with the same
        count, if it is above 0, came in one response: the model had seen none of their results.
        """

    def hint(self) -> Any:
        """What only the scripted reference agents are handed about the running turn."""

    def end_turn(self, ending: Ending) -> TurnRecord[Call]:
        """The turn's record. A turn with an error is never completed."""

    def snapshot(self) -> Any:
        """JSON data, taken between segments, from which `restore` goes on."""

    def restore(self, data: Any) -> None: ...


Ask = Callable[[str, str], tuple[str, Usage]]
"""Sends a system text and a message to a model, and returns its answer and what that used."""


@dataclass(frozen=True, kw_only=True)
class Review:
    """What the engine knows and offers when a turn has ended."""

    scripted: bool
    """Whether the agent is a `sim:` one, for which nothing may be spent."""
    listed_tools: bool
    """Whether the agent took its tools from the turn."""
    ask: Ask
    """Asks the model of the design's `advice`, within the budget."""
    timeout: float
    """The seconds that a function of the user's may take."""


class Reviewing(ABC):
    """An environment that has each turn looked over, before its record is saved."""

    @abstractmethod
    def review(self, record: Any, review: Review) -> TurnRecord[Call]:
        """The record that `end_turn` gave, with what was found. This may wait, and may spend."""


class Setting(Protocol):
    """An experiment's conditions: all that a conversation depends on, but the agent and seed."""

    @property
    def identity(self) -> dict[str, Any]:
        """JSON data. Settings with equal identities share their segments."""

    @property
    def record_type(self) -> type[TurnRecord[Call]]: ...

    def environment(self, seed: int, replicate: int) -> Environment: ...

    def turns(self, step: str) -> int:
        """The turns in a segment; where that depends on the agent, those of a good one."""
