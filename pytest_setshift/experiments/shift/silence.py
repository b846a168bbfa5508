"""What a group that does not work answers, where its failure is silent."""

from typing import Any

from pytest_setshift.domain.tools import emptied


class Silence:
    """Makes answers that look like successes, and are empty or stale."""

    def __init__(self, failure: str) -> None:
        self._failure = failure
        self.earlier: list[tuple[str, Any]] = []
        """Each tool's last two different answers in the turns before this one, oldest first."""
        self._this_turn: list[tuple[str, Any]] = []

    def note(self, tool: str, value: Any) -> None:
        """Remember a working tool's answer."""
        if self._failure == "stale":
            self._this_turn.append((tool, value))

    def end_turn(self) -> None:
        for tool, value in self._this_turn:
            different = [pair for pair in self.earlier if pair[0] == tool and pair[1] != value]
            others = [pair for pair in self.earlier if pair[0] != tool]
            self.earlier = [*others, *different[-1:], (tool, value)]
        self._this_turn = []

    def instead_of(self, tool: str, true_value: Any) -> Any:
        """The tool's latest answer that is not true now, or another tool's, or an empty one."""
        untrue = [pair for pair in self.earlier if pair[1] != true_value]
        own = [pair for pair in untrue if pair[0] == tool]
        return (own or untrue)[-1][1] if untrue else emptied(true_value)
