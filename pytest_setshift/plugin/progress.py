"""Progress while a study plays: one live line on a terminal, plain lines elsewhere."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import pytest

from pytest_setshift.core.text import one_line
from pytest_setshift.engine.budget import Account
from pytest_setshift.engine.play import Progress
from pytest_setshift.engine.spec import Spec
from pytest_setshift.formats.labels import Labels

_LIVE_EVERY, _PLAIN_EVERY = 0.2, 20.0  # seconds


@contextmanager
def progress(config: pytest.Config, spec: Spec) -> Iterator[Progress]:
    terminal: Any = config.pluginmanager.get_plugin("terminalreporter")
    capture: Any = config.pluginmanager.get_plugin("capturemanager")
    silent = terminal is None or hasattr(config, "workerinput")
    live = not silent and terminal.isatty and terminal.hasmarkup
    every = _LIVE_EVERY if live else _PLAIN_EVERY
    due = math.inf if silent else time.monotonic()
    if spec.player.scripted:
        # A scripted study is usually over before anyone wonders.
        due += max(every, 1)
    shown = False

    def write(text: str) -> None:
        # Play happens inside a test, whose output pytest is capturing.
        with capture.global_and_fixture_disabled() if capture else nullcontext():
            terminal.ensure_newline()
            terminal.write(text, flush=True)

    def tick(account: Account, planned: int) -> None:
        nonlocal due, shown
        if time.monotonic() < due:
            return
        labels, played, usage = Labels(**spec.labels), account.turns, account.usage
        tokens = f", {usage.input_tokens + usage.output_tokens:,} tokens" if usage.requests else ""
        cost = "" if usage.cost is None else f", ${usage.cost:,.2f}"
        title = f"{labels.player} on {labels.dynamics or labels.setting}"
        line = f"setshift: turn {played:,} of {max(planned, played):,}{tokens}{cost}: {title}"
        lead = "\n" if not shown and terminal.currentfspath is None else ""
        width = config.get_terminal_writer().fullwidth - 1
        write(f"\r{one_line(line, width)}\x1b[K" if live else f"{lead}{one_line(line)}\n")
        due, shown = time.monotonic() + every, True

    try:
        yield tick
    finally:
        if live and shown:
            write("\r\x1b[K")
