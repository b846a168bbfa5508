"""The one event loop on which async agents and tools run."""

import asyncio
import threading
from contextlib import suppress

_loop: asyncio.AbstractEventLoop | None = None
_lock = threading.Lock()


def shared_loop() -> asyncio.AbstractEventLoop:
    """It lasts as long as the process, so that a module-level async client keeps working."""
    global _loop
    with _lock:
        if _loop is None:
            _loop = asyncio.new_event_loop()
            threading.Thread(target=_spin, args=[_loop], name="setshift-loop", daemon=True).start()
        return _loop


def on_shared_loop() -> bool:
    """Whether the caller runs on that loop, and so must not wait for anything that needs it."""
    try:
        return asyncio.get_running_loop() is _loop
    except RuntimeError:
        return False


def _spin(loop: asyncio.AbstractEventLoop) -> None:
    while True:
        # A task that an agent started may raise these, and must not stop the others.
        with suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()
