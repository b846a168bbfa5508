"""Finish reasons have moved to `wire`."""

from pytest_setshift.agents.model.wire import Stop, stop_of

__all__ = ["Stop", "stop_of"]
