"""One session with one MCP server, and what the user is told when it fails.

A failure of the connection must never look like a failure of the tool, which would be scored
against the agent. The `mcp` package often reports both alike. So this file also watches what goes
over the wire: the HTTP status of each request, and any line on stdout that is no message.
"""

import asyncio
import json
import os
import re
import sys
import tempfile
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from pydantic import ValidationError

from pytest_setshift.core.errors import InputError, PlayError
from pytest_setshift.core.text import one_line, printable
from pytest_setshift.domain.real.mcp import sdk
from pytest_setshift.domain.real.mcp.config import ServerConfig
from pytest_setshift.domain.real.mcp.results import Message
from pytest_setshift.domain.real.tool import KeptOpen

STARTING_SECONDS = 60
COPY_SECONDS = 1
"""How long a reply may take to arrive after its garbled copy, which is then only a log of it."""

_WATCHDOG = Path(__file__).with_name("watchdog.py")
_LOOPBACK = re.compile(r"(.+\.)?localhost|127(\.\d+){3}|0\.0\.0\.0|::1")
# By the protocol, these answers to the first request mean that a server may speak only SSE.
_TRY_SSE = (400, 404, 405)
_REPLY_ID = re.compile(r'(?=.*"(?:result|error)" ?:)(?=.*"jsonrpc").*?"id" ?: ?(\d+)')
_READ_STDERR = 16_000
_SHOWN_STDERR = 2_000


class SessionExpired(Exception):
    """The server no longer knows the session, so it has not run the call."""


@dataclass(frozen=True)
class Offer:
    """What a server says about itself when a session starts."""

    instructions: str | None
    tools: list[Message]


@dataclass(frozen=True)
class _Refusal:
    """A request that got an HTTP error."""

    status: int
    is_expiry: bool
    name: Any
    arguments: Any


class Connection:
    """Making one starts the server. It lives on the shared loop."""

    def __init__(self, config: ServerConfig) -> None:
        self._config = config
        self._stderr = tempfile.TemporaryFile("a+b")  # noqa: SIM115
        self._refusals: list[_Refusal] = []
        self._stray_line: str | None = None
        self._lost_a_reply = False
        self._held = KeptOpen(self._open)

    async def offer(self) -> Offer:
        """Waits until the server has started, or raises an `InputError` that says why not."""
        try:
            return await asyncio.wait_for(self._held.opened(), STARTING_SECONDS)
        except TimeoutError:
            raise self._unusable(f"it did not answer within {STARTING_SECONDS} seconds") from None
        except Exception as error:
            raise self._unusable(one_line(str(error) or type(error).__name__)) from None

    async def call(self, name: str, arguments: Message) -> Message:
        """The tool's result. The server's own error is raised as the `mcp` package raises it."""
        try:
            await self.offer()
        except InputError as error:
            raise PlayError(self._lost() if self._stderr.closed else str(error)) from None
        try:
            result = await self._held.while_open(self._session.call_tool(name, arguments))
        except Exception as error:
            refusal = self._take_refusal(name, arguments)
            if sdk.is_invalid_params(error):
                raise
            if refusal and refusal.is_expiry:
                raise SessionExpired from None
            if refusal:
                raise PlayError(str(self._refused(refusal.status))) from None
            if self._held.has_ended or sdk.is_disconnection(error):
                raise PlayError(self._lost()) from None
            raise
        return sdk.wire(result)

    async def close(self) -> None:
        await self._held.close()
        self._stderr.close()

    async def _open(self, stack: AsyncExitStack) -> Offer:
        self._session, instructions = await self._start_session(stack)
        return Offer(instructions, await sdk.list_tools(self._session))

    async def _start_session(self, stack: AsyncExitStack) -> tuple[sdk.OwnSession, str | None]:
        config = self._config
        if config.transport == "stdio":
            return await sdk.open_session(stack, await self._start_process(stack))
        options = {
            "headers": config.headers,
            "follow_redirects": True,
            # A proxy from the environment could not reach our loopback.
            "trust_env": not _LOOPBACK.fullmatch(urlsplit(config.url).hostname or ""),
            "event_hooks": {"response": [self._note_refusal]},
        }
        if config.transport == "http":
            try:
                async with AsyncExitStack() as attempt:
                    streams = await sdk.http_streams(attempt, config.url, **options)
                    opened = await sdk.open_session(attempt, streams)
                    stack.push_async_exit(attempt.pop_all())
                    return opened
            except Exception:
                if not self._refusals or self._refusals[0].status not in _TRY_SSE:
                    raise
        return await sdk.open_session(stack, await sdk.sse_streams(stack, config.url, **options))

    async def _start_process(self, stack: AsyncExitStack) -> Any:
        config = self._config
        command = [config.command, *config.args]
        if os.name == "posix":  # On Windows, the SDK's job object does the watchdog's work.
            command = [sys.executable, "-I", "-S", str(_WATCHDOG), str(os.getpid()), *command]
        stdout, stdin = await sdk.stdio_streams(stack, command, config, self._stderr)
        sender, messages = sdk.stream_pair()
        stack.callback(messages.close)
        stack.callback(sender.close)
        stack.callback(asyncio.create_task(self._watch_stdout(stdout, sender)).cancel)
        return messages, stdin

    async def _watch_stdout(self, stdout: Any, sender: Any) -> None:
        """Pass the messages on. End the session if a reply is lost, since nothing else would.

        A stray line by itself does no harm. But text without a newline runs into the next reply.
        """
        answered: set[str] = set()

        def end_unless_answered(request: str) -> None:
            if request not in answered:
                self._lost_a_reply = True
                sender.close()

        with sender, suppress(*sdk.CLOSED_STREAM):
            async for message in stdout:
                if not isinstance(message, Exception):
                    answered.add(sdk.request_answered_by(message))
                    await sender.send(message)
                elif isinstance(message, ValidationError):
                    self._stray_line = str(message.errors()[0]["input"])
                    if found := _REPLY_ID.match(self._stray_line):
                        loop = asyncio.get_running_loop()
                        loop.call_later(COPY_SECONDS, end_unless_answered, found[1])

    async def _note_refusal(self, response: Any) -> None:
        request = response.request
        if request.method == "POST" and response.is_error:
            params = json.loads(await request.aread()).get("params") or {}
            # The protocol asks for 404 when a session is unknown. Many servers answer 400 instead.
            is_expiry = "mcp-session-id" in request.headers and response.status_code in (400, 404)
            call = params.get("name"), params.get("arguments") or {}
            self._refusals.append(_Refusal(response.status_code, is_expiry, *call))
            if is_expiry:  # At any other error, version 1 of `mcp` drops all running calls.
                response.status_code = 404

    def _take_refusal(self, name: str, arguments: Message) -> _Refusal | None:
        """That of this call, if it was refused. Other calls may have been running beside it."""
        for refusal in self._refusals:
            if (refusal.name, refusal.arguments) == (name, arguments):
                self._refusals.remove(refusal)
                return refusal
        return None

    def _lost(self) -> str:
        if self._config.transport != "stdio" or self._stderr.closed:
            return f"{self._config.title} is no longer connected."
        event = "garbled a reply" if self._lost_a_reply else "has ended"
        return f"{self._config.title} {event}. {self._output()}"

    def _unusable(self, cause: str) -> InputError:
        if self._config.transport == "stdio":
            cause = "it garbled a reply" if self._lost_a_reply else cause
            return InputError(f"{self._config.title} did not start: {cause}. {self._output()}")
        return self._refused(self._refusals[0].status) if self._refusals else self._at_url(cause)

    def _refused(self, status: int) -> InputError:
        advice = ", so check its `headers`" if status in (401, 403) else ""
        return self._at_url(f"it answered {status}{advice}")

    def _at_url(self, cause: str) -> InputError:
        config = self._config
        return InputError(f"{config.title} at {one_line(config.url)} cannot be used: {cause}.")

    def _output(self) -> str:
        """What a process has printed, apart from its messages."""
        if self._stray_line is None:
            return self._end_of_stderr()
        return (
            f"It printed something other than JSON on stdout: {one_line(self._stray_line, 80)!r}. "
            f"Have it log to stderr instead. {self._end_of_stderr()}"
        )

    def _end_of_stderr(self) -> str:
        if self._stderr.closed:
            return ""
        self._stderr.seek(max(0, self._stderr.seek(0, os.SEEK_END) - _READ_STDERR))
        # It is masked before it is cut, so that no half of a key is left.
        text = printable(self._stderr.read().decode(errors="replace").replace("\r\n", "\n"))
        tail = text.strip()[-_SHOWN_STDERR:]
        return f"The end of its stderr:\n{tail}" if tail else "Its stderr is empty."
