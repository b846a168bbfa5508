"""The former place of `stale_runs`."""

from pytest_setshift.gate.decision import stale_runs

__all__ = ["stale_runs"]
