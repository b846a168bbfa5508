"""What the runner needs from an experiment."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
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


class Environment(Protocol):
    """The simulated side of one conversation.

    It owns its randomness, and is never run by two threads at once. It does no I/O,
    but for waiting on real tools through `wait_for_tool`.
    """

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

    def call(self, name: str, arguments: Arguments, requests: int = 0) -> Call:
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


Ask = Callable[[str, str, dict[str, Any]], tuple[str, Usage]]
"""Sends the judge a system text, a message and a JSON Schema. Returns its answer and its usage."""

RunUsersCode = Callable[[str, Callable[[], Any]], Any]
"""Runs a function within the timeout, with a current turn. The text names it in messages."""


@dataclass(frozen=True, kw_only=True)
class Services:
    """What the engine does for an environment between turns."""

    scripted: bool
    """Whether the agent is a `sim:` one. Then nothing is spent, and no user's code runs."""
    ask: Ask
    """Asks the design's `judge_model`, within the budget."""
    run: RunUsersCode
    warn: Callable[[str], None]
    open_sandbox: Callable[[Callable[[], Any]], Any]
    """Makes a sandbox with the user's function, in place of any earlier one. Returns its value."""


class Reviewing(ABC):
    """An environment that has work to do between turns, which may wait and may spend."""

    @abstractmethod
    def connect(self, services: Services) -> None:
        """This comes before all else."""

    @abstractmethod
    def review(self, record: Any, *, listed_tools: bool) -> TurnRecord[Call]:
        """The record that `end_turn` gave, with what was found.

        `listed_tools` says whether the agent took its tools from the turn.
        """


class Rewinding(Reviewing):
    """An environment whose branches fork from a turn inside the control, and not from its end.

    Which turn that is, only the control's records can tell.
    """

    @abstractmethod
    def begin_turn(self) -> str | None:
        """The user's next message, or None once the conversation is over."""

    @abstractmethod
    def may_fork_at(self, record: Any) -> bool:
        """Whether a branch may need the conversation as it was before this turn of the control."""

    @abstractmethod
    def choose_fork(self, step: str, control: Sequence[Any]) -> int | None:
        """The number of the turn at whose start the branch forks, or None if it is not played."""

    @abstractmethod
    def own_records(self) -> Sequence[TurnRecord[Call]]:
        """The turns that were played here. A verdict may have been added to one since."""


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

    def runs_users_code(self, *, scripted: bool) -> bool:
        """Whether its environments may, for a scripted agent or for another."""


class RewindingSetting(ABC):
    """A setting whose environments are `Rewinding`. Its paths have one or two segments."""

    @abstractmethod
    def most_turns(self, seed: int, replicate: int, step: str, *, forks: bool) -> int:
        """The turns that a segment can come to. An agent that cannot fork starts each anew."""

    @property
    @abstractmethod
    def period(self) -> int:
        """After how many replicates they are alike again."""
