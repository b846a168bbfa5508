"""A script that runs a server, and ends it and all that it started once its client is gone.

A client that is killed cleans up nothing, and not every server stops at the end of its input.
Usage: python watchdog.py CLIENT_PID COMMAND...
"""

import os
import signal
import subprocess
import sys
from contextlib import suppress

_POLL_SECONDS = 0.2
_GRACE_SECONDS = 1


def main(client: int, command: list[str]) -> None:
    if os.getpgrp() != os.getpid():
        os.setsid()
    # A handler, unlike SIG_IGN, is not passed on to the server.
    signal.signal(signal.SIGTERM, lambda *_: None)
    try:
        server = subprocess.Popen(command)
    except OSError as error:
        sys.exit(f"{command[0]} cannot be run: {error.strerror}")
    # The client must see the pipes close when the server closes them.
    os.close(0)
    os.close(1)
    while server.poll() is None and os.getppid() == client:
        _wait(server, _POLL_SECONDS)
    os.killpg(0, signal.SIGTERM)
    _wait(server, _GRACE_SECONDS)
    os.killpg(0, signal.SIGKILL)


def _wait(server: "subprocess.Popen[bytes]", seconds: float) -> None:
    with suppress(subprocess.TimeoutExpired):
        server.wait(seconds)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2:])
