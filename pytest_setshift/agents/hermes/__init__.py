"""Hermes Agent as the agent. It needs an environment of its own, so it runs in a worker process."""

from pytest_setshift.agents.hermes.agent import build
from pytest_setshift.core.agent import AgentFactory

HERMES = AgentFactory(build)
