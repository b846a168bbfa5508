"""The built-in agent: a model in our own tool loop."""

from pytest_setshift.agents.model.agent import model_agent
from pytest_setshift.agents.model.providers import PROVIDERS
from pytest_setshift.agents.model.server import reset

__all__ = ["PROVIDERS", "model_agent", "reset"]
