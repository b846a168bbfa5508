"""Hermes Agent as the agent: its settings, and our side of its worker.

Hermes needs a Python environment of its own, so `worker.py` runs it in another process, one for
each stretch of a conversation. The worker asks us about every request and call, in lines of JSON,
and waits for the answer. So the budget, the tools and the records all stay in this process.
"""

import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from pytest_setshift.agents.frameworks.relay import Attempt, Relay
from pytest_setshift.agents.model.providers import PROVIDERS, Provider, read_options
from pytest_setshift.agents.process import Child, check_platform
from pytest_setshift.core.agent import Agent, AgentConfig
from pytest_setshift.core.errors import InputError, PlayError, TurnOver, unknown
from pytest_setshift.core.text import one_line
from pytest_setshift.core.turn import Turn, control_of

# The worker relies on internals, which another release may change without an error.
_RELEASE = "0.19"
_INSTALL = (
    f"`python -m venv hermes-env && hermes-env/bin/pip install 'hermes-agent=={_RELEASE}.*'`, "
    "and give --setshift-option=python=hermes-env/bin/python"
)
_OPTIONS = ("python", "temperature", "top_p", "reasoning", "max_tokens", "extra_body")
_PRINT_VERSION = "from importlib.metadata import version; print(version('hermes-agent'))"
_WORKER = Path(__file__).with_name("worker.py")
# No more than these, since Hermes puts any provider's key that it finds to use.
_PASSED_ON = ("PATH", "LANG", "LC_ALL", "TZ", "LD_LIBRARY_PATH", "SSL_CERT_FILE", "SSL_CERT_DIR")


@dataclass(frozen=True)
class _Settings:
    """How to start Hermes, and with which model."""

    python: str
    provider: Provider
    arguments: dict[str, Any]
    """For Hermes's `AIAgent`, but for the key."""

    def check(self) -> None:
        check_platform("the hermes agent")
        self.provider.key()
        try:
            found = subprocess.run(
                [self.python, "-I", "-c", _PRINT_VERSION],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=60,
            ).stdout.strip()
        except (OSError, subprocess.TimeoutExpired):
            raise InputError(f"{self.python} cannot be run. Run {_INSTALL}.") from None
        if not found.startswith(f"{_RELEASE}."):
            has = f"hermes-agent {found[:20]}, not {_RELEASE}" if found else "no hermes-agent"
            raise InputError(f"{self.python} has {has}. Run {_INSTALL}.")


def _read_settings(config: AgentConfig) -> _Settings:
    for name in config.options:
        if name not in _OPTIONS:
            raise unknown("option for hermes", name, _OPTIONS)
    sampling = dict(config.options)
    python = sampling.pop("python", None)
    if not (python and isinstance(python, str)):
        raise InputError(f"hermes needs a Python environment of its own. Run {_INSTALL}.")

    usable = {name: provider for name, provider in PROVIDERS.items() if provider.api == "chat"}
    name, _, model = (config.model or "").partition(":")
    if name not in usable or not model:
        raise InputError(
            "hermes needs --setshift-model=PROVIDER:NAME, with a provider that speaks chat "
            f"completions: {', '.join(usable)}."
        )
    provider = usable[name]
    options = read_options(replace(config, options=sampling), provider)
    if isinstance(options.reasoning, int):
        raise InputError("for hermes, the option reasoning must be an effort such as low or high.")
    effort = options.reasoning
    arguments = {
        "model": model,
        "base_url": str(provider.url(config.base_url)),
        "max_tokens": options.max_tokens,
        "reasoning_config": effort and {"enabled": effort != "none", "effort": effort},
        "request_overrides": options.model_dump(
            include={"temperature", "top_p", "extra_body"}, exclude_defaults=True
        ),
    }
    # Not resolved: a virtual environment's interpreter is a link that leads out of it.
    path = Path(shutil.which(python) or python).expanduser().absolute()
    return _Settings(str(path), provider, arguments)


def build(config: AgentConfig) -> Agent:
    settings = _read_settings(config)
    return Agent(target=partial(_Hermes, settings), check=settings.check)


class _Hermes:
    """An agent that hands each turn to a Hermes worker."""

    def __init__(self, settings: _Settings) -> None:
        self._settings = settings
        self._worker: _Worker | None = None
        self._system_prompt: str | None = None

    def __call__(self, turn: Turn) -> str | None:
        if self._worker is None or not self._worker.idle:
            self._worker = _Worker(self._settings, turn)
        control_of(turn).read.add("model")  # through the settings
        relay = Relay(turn)
        end = self._worker.play(relay, self._system_prompt)
        if end["failure"]:
            raise PlayError(f"Hermes got no answer from its model: {one_line(end['failure'], 500)}")
        self._system_prompt = end["system_prompt"]
        relay.finish(end["history"])
        reply: str | None = end["reply"]
        return reply

    def snapshot(self) -> str | None:
        """Hermes's system prompt names the date and its folder, which must not change at a fork."""
        return self._system_prompt

    def restore(self, data: str | None) -> None:
        self._system_prompt = data

    def close(self) -> None:
        if self._worker:
            self._worker.close()


class _Worker:
    """The process. Each JSON line that it sends is answered with one."""

    def __init__(self, settings: _Settings, turn: Turn) -> None:
        self.idle = True
        self._resources = ExitStack()
        # Not `turn.workdir`, which is saved: Hermes writes logs and failed requests here.
        home = self._resources.enter_context(
            tempfile.TemporaryDirectory(prefix="setshift-", ignore_cleanup_errors=True)
        )
        environment = {
            name: value
            for name, value in os.environ.copy().items()
            if name in _PASSED_ON or name.upper().endswith("_PROXY")
        }
        self._child = Child(
            "Hermes",
            [settings.python, "-I", str(_WORKER)],
            environment=environment | {"HOME": home, "HERMES_HOME": home},
            folder=Path(home),
            stdin=subprocess.PIPE,
        )
        self._resources.enter_context(closing(self._child))
        control_of(turn).memory.on_discard(self._child.kill)
        self._messages = self._read()
        self._setup = {
            "arguments": settings.arguments | {"api_key": settings.provider.key() or "none"},
            "instructions": _without_skills(turn),
            "tools": [
                {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
                for tool in turn.tools
            ],
            "skills": [asdict(skill) for skill in turn.skills],
        }

    def play(self, relay: Relay, system_prompt: str | None) -> dict[str, Any]:
        turn, control = relay.turn, control_of(relay.turn)
        self.idle = False
        control.on_revoke(self._kill_if_busy)
        history = turn.state.get("history", [])
        request = {"prompt": turn.prompt, "history": history, "system_prompt": system_prompt}
        try:
            self._send(self._setup | request)
            for message in self._messages:
                if message["kind"] == "end":
                    self.idle = True
                    return message
                answer = _answer(message, relay)
                if control.failure:
                    raise TurnOver(str(control.failure))
                self._send(answer)
            self._child.check_exit()
            raise self._child.error("ended in the middle of a turn")
        finally:
            if not self.idle:
                self.close()

    def close(self) -> None:
        self._resources.close()

    def _kill_if_busy(self) -> None:
        if not self.idle:
            self._child.kill()

    def _send(self, message: object) -> None:
        self._child.send(json.dumps(message).encode() + b"\n")

    def _read(self) -> Iterator[dict[str, Any]]:
        unfinished = b""
        for data in self._child.output():
            *lines, unfinished = (unfinished + data).split(b"\n")
            yield from map(json.loads, lines)


def _answer(message: dict[str, Any], relay: Relay) -> object:
    match message["kind"]:
        case "request":
            return relay.may_request()
        case "usage":
            relay.add_usage(*message["amounts"])
        case "attempts":
            relay.expect([Attempt(*each) for each in message["attempts"]], message["offered"])
        case "call":
            return {"text": relay.call(Attempt(*message["attempt"])), "done": relay.turn.done}
        case "refusal":
            raise PlayError(message["reason"])
    return None


def _without_skills(turn: Turn) -> str:
    """Hermes lists the skills itself, and its model opens those that it wants."""
    skills = "\n\n".join(["# Skills", *(skill.text.strip() for skill in turn.skills)])
    return turn.system.removesuffix(skills).strip()
