"""The `setshift` command. Running tests is pytest's job."""

from pytest_setshift.cli.command import main

__all__ = ["main"]
