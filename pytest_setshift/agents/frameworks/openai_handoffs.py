"""Finds the agent that a handoff left in charge, of which a conversation saves only the name."""

from typing import Any

from agents import Agent, Handoff

from pytest_setshift.core.errors import PlayError
from pytest_setshift.core.turn import Turn


class Team:
    """An agent, and those that it can hand off to."""

    def __init__(self, first: Agent[Any]) -> None:
        self._first = first
        self._handed_to: dict[str, Agent[Any]] = {}

    def put_in_charge(self, agent: Agent[Any], turn: Turn) -> None:
        self._handed_to[agent.name] = agent
        turn.state["agent"] = agent.name

    def in_charge(self, turn: Turn) -> Agent[Any]:
        if (name := turn.state.get("agent")) is None:
            return self._first
        named = [agent for agent in self._declared() if agent.name == name]
        if len(named) == 1:
            return named[0]
        if not named and name in self._handed_to:
            return self._handed_to[name]
        raise PlayError(
            f"a handoff left the agent {name!r} in charge, but {len(named)} agents in `handoffs` "
            "have that name. Give each its own, or pass restart=True if your application starts "
            "every turn at its first agent."
        )

    def _declared(self) -> list[Agent[Any]]:
        found = [self._first]
        for agent in found:
            for target in map(_target, agent.handoffs):
                if target is not None and not any(target is known for known in found):
                    found.append(target)
        return found


def _target(handoff: Agent[Any] | Handoff[Any, Any]) -> Agent[Any] | None:
    """None for a handoff that picks its agent when it is taken."""
    if not isinstance(handoff, Handoff):
        return handoff
    reference = getattr(handoff, "_agent_ref", None)
    target = reference() if reference else None
    return target if isinstance(target, Agent) else None
