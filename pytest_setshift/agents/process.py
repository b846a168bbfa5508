"""A child process whose output is bounded, and which dies with all that it started.

The child leads a process group of its own, so one signal ends its descendants too. Its pipes are
polled, never read to their end, because a descendant may hold them open after the child has gone.
"""

import os
import selectors
import signal
import subprocess
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

from pytest_setshift.core.errors import AgentError, InputError, PlayError
from pytest_setshift.core.text import spell_controls, tail

_POLL_SECONDS = 0.05
_MOST_STDERR = 64_000_000
_KEPT_STDERR = 16_000
_SHOWN_STDERR = 2_000
# These name the running test, and with it the endpoint.
_REVEALING = ("PYTEST_CURRENT_TEST", "PYTEST_ADDOPTS")


def check_platform(agent: str) -> None:
    if os.name != "posix":
        raise InputError(f"{agent} needs process groups: run it on Linux, macOS or WSL.")


def inherited_environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.copy().items() if name not in _REVEALING}


class Child:
    """Any thread may `kill` it. All else belongs to the thread that started it."""

    def __init__(
        self,
        label: str,
        argv: Sequence[str],
        *,
        environment: Mapping[str, str],
        folder: Path,
        stdin: IO[bytes] | int,
    ) -> None:
        self._label = label
        try:
            self._process = subprocess.Popen(
                argv,
                bufsize=0,
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env=environment,
                cwd=folder,
                start_new_session=True,
            )
        except OSError as error:
            raise PlayError(f"{label} could not be started: {error}") from error
        self._selector = selectors.PollSelector()
        for pipe in filter(None, [self._process.stdout, self._process.stderr]):
            self._selector.register(pipe, selectors.EVENT_READ)
        self._stderr = b""
        self._killed = threading.Lock()

    def output(self) -> Iterator[bytes]:
        """Stdout as it comes, until the process has ended. Silence yields b"" now and then."""
        stderr_size = 0
        while True:
            # Not the end of the pipes, which a process that it left behind may hold open.
            if ended := self._process.poll() is not None:
                self.kill()
            ready = self._selector.select(0 if ended else _POLL_SECONDS)
            if ended and not ready:
                return
            stdout = b""
            for key, _ in ready:
                if not (data := os.read(key.fd, 65_536)):
                    self._selector.unregister(key.fileobj)
                elif key.fileobj is self._process.stdout:
                    stdout = data
                else:
                    self._stderr = (self._stderr + data)[-_KEPT_STDERR:]
                    stderr_size += len(data)
            if stderr_size > _MOST_STDERR:
                raise self.error(f"printed more than {_MOST_STDERR:,} bytes on stderr")
            yield stdout

    def send(self, data: bytes) -> None:
        """Write to its stdin. If it has died, `output` ends and `check_exit` says why."""
        assert self._process.stdin is not None
        with suppress(BrokenPipeError):
            while data:
                data = data[self._process.stdin.write(data) :]

    def check_exit(self) -> None:
        status = self._process.wait()
        if status < 0:
            raise self.error(f"was killed by signal {-status}")
        if status > 0:
            raise self.error(f"exited with status {status}")

    def error(self, what: str) -> AgentError:
        text = spell_controls(self._stderr.decode(errors="replace").replace("\r\n", "\n"))
        end = tail(text.strip(), _SHOWN_STDERR)
        stderr = f"The end of its stderr:\n{end}" if end else "Its stderr is empty."
        return AgentError(f"{self._label} {what}. {stderr}")

    def kill(self) -> None:
        # Only once, since the number may be another process's afterwards.
        if self._killed.acquire(blocking=False):
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def close(self) -> None:
        self.kill()
        with self._process:  # closes the pipes, and waits
            self._selector.close()
