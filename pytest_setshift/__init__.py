"""Test whether an LLM agent adapts when its tools silently change."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pytest_setshift.agents.frameworks.langchain import from_langchain as from_langchain
    from pytest_setshift.agents.frameworks.openai_agents import (
        from_openai_agents as from_openai_agents,
    )
    from pytest_setshift.agents.frameworks.pydantic_ai import from_pydantic_ai as from_pydantic_ai
    from pytest_setshift.agents.mcp.server import mcp_url as mcp_url
    from pytest_setshift.core.environment import Skill as Skill
    from pytest_setshift.core.environment import Tool as Tool
    from pytest_setshift.core.errors import SetshiftError as SetshiftError
    from pytest_setshift.core.errors import TurnOver as TurnOver
    from pytest_setshift.core.policy import Policy as Policy
    from pytest_setshift.core.turn import Turn as Turn
    from pytest_setshift.core.turn import current_turn as current_turn
    from pytest_setshift.domain.model import Domain as Domain
    from pytest_setshift.domain.scenarios import Scenario as Scenario
    from pytest_setshift.experiments.change.change import Change as Change
    from pytest_setshift.experiments.change.result import ChangeResult as ChangeResult
    from pytest_setshift.experiments.change.result import ChangeTree as ChangeTree
    from pytest_setshift.experiments.scramble.dynamics import Dynamics as Dynamics
    from pytest_setshift.experiments.scramble.result import ScrambleResult as ScrambleResult
    from pytest_setshift.experiments.scramble.tools import ToolMap as ToolMap
    from pytest_setshift.experiments.scramble.world import Task as Task
    from pytest_setshift.experiments.scramble.world import ToolError as ToolError
    from pytest_setshift.experiments.scramble.world import World as World
    from pytest_setshift.experiments.shift.result import ShiftResult as ShiftResult
    from pytest_setshift.experiments.shift.result import ShiftTree as ShiftTree
    from pytest_setshift.experiments.shift.schedule import Endpoint as Endpoint
    from pytest_setshift.experiments.shift.schedule import Schedule as Schedule
    from pytest_setshift.plugin.fixtures import Setshift as Setshift
    from pytest_setshift.stats.estimate import Estimate as Estimate
else:
    # Loaded on use, since pytest imports this package in every run.
    _HOMES = {
        "Change": "experiments.change.change",
        "ChangeResult": "experiments.change.result",
        "ChangeTree": "experiments.change.result",
        "Domain": "domain.model",
        "Dynamics": "experiments.scramble.dynamics",
        "Endpoint": "experiments.shift.schedule",
        "Estimate": "stats.estimate",
        "Policy": "core.policy",
        "Scenario": "domain.scenarios",
        "Schedule": "experiments.shift.schedule",
        "ScrambleResult": "experiments.scramble.result",
        "Setshift": "plugin.fixtures",
        "SetshiftError": "core.errors",
        "ShiftResult": "experiments.shift.result",
        "ShiftTree": "experiments.shift.result",
        "Skill": "core.environment",
        "Task": "experiments.scramble.world",
        "Tool": "core.environment",
        "ToolError": "experiments.scramble.world",
        "ToolMap": "experiments.scramble.tools",
        "Turn": "core.turn",
        "TurnOver": "core.errors",
        "World": "experiments.scramble.world",
        "current_turn": "core.turn",
        "from_langchain": "agents.frameworks.langchain",
        "from_openai_agents": "agents.frameworks.openai_agents",
        "from_pydantic_ai": "agents.frameworks.pydantic_ai",
        "mcp_url": "agents.mcp.server",
    }
    # Without those that need an extra, so that `import *` works without it.
    __all__ = [name for name, home in _HOMES.items() if not home.startswith("agents.")]

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)

    def __dir__():
        return list(_HOMES)
