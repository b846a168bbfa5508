"""A model at a provider: the requests that it is sent, and the errors that come of them."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from pytest_setshift.agents.model.chat import Chat, DeepSeek, OpenRouter
from pytest_setshift.agents.model.faults import Fault, FaultKind
from pytest_setshift.agents.model.messages import Messages
from pytest_setshift.agents.model.options import read_options
from pytest_setshift.agents.model.providers import Provider
from pytest_setshift.agents.model.reading import read_answer
from pytest_setshift.agents.model.responses import Responses
from pytest_setshift.agents.model.server import server_at
from pytest_setshift.agents.model.stops import Stop
from pytest_setshift.agents.model.wire import (
    Json,
    Reply,
    UniqueId,
    Wire,
    encode,
)
from pytest_setshift.core.agent import AgentConfig
from pytest_setshift.core.environment import Tool
from pytest_setshift.core.errors import PlayError
from pytest_setshift.core.secrets import redact
from pytest_setshift.core.seeds import digest
from pytest_setshift.core.text import counted
from pytest_setshift.core.turn import Turn, control_of

_WIRES: dict[str, Callable[..., Wire]] = {
    "chat": Chat,
    "responses": Responses,
    "messages": Messages,
}
_DIALECTS = {"deepseek": DeepSeek, "openrouter": OpenRouter}
# Other servers of chat completions may refuse a field that they do not know.
_HOSTS_WITH_CACHE_KEYS = ("api.openai.com", "api.mistral.ai")

_EXPLANATIONS: dict[FaultKind, str] = {
    "unreachable": "cannot be reached ({fault}). Check that it is up, and --setshift-base-url.",
    "timeout": "is too slow ({fault}). Raise --setshift-timeout, or lower --setshift-concurrency.",
    "unreadable": "does not answer as the {api} API does ({fault}). Check --setshift-base-url.",
    "transient": "failed ({fault}).",
    "rate limit": "is rate limited ({fault}). Lower --setshift-concurrency.",
    "key": "refused the key ({fault}). Check {variable}.",
    "quota": "has no quota left for this key ({fault}).",
    "overflow": "cannot fit the conversation in its context window ({fault}). "
    "Use a larger window, or a shorter test.",
    "refusal": "declined to answer ({fault}). A refusal or a content filter is never scored. "
    "Reword the requests, tools or policy, or test another model.",
    "stale reasoning": "refused its own earlier reasoning ({fault}).",
    "setup": "refused the request ({fault}).",
}


class ProviderError(PlayError):
    """A request failed for good. `kind` is that of its last fault."""

    kind: FaultKind


@dataclass(frozen=True, slots=True)
class Opening:
    """A request up to its history. History comes last, so that requests share a prefix."""

    text: str
    headers: dict[str, str]
    digest: str
    """That of the system text and the tools."""


class Model:
    """A named model at a provider. Building one checks its options, and sends nothing."""

    def __init__(self, provider: Provider, name: str, config: AgentConfig) -> None:
        self.name = f"{provider.name}:{name}"
        self.options = options = read_options(config, provider)
        self.wire = wire = (_DIALECTS.get(provider.name) or _WIRES[provider.api])(name, options)
        self._provider = provider
        self._timeout = config.timeout
        base = provider.url(config.base_url)
        folder = base.raw_path.decode().partition("?")[0].rstrip("/").removesuffix(wire.path)
        self._url = base.copy_with(path=folder + wire.path)
        self._takes_cache_key = wire.takes_cache_key or base.host in _HOSTS_WITH_CACHE_KEYS
        sampling = {"temperature": options.temperature, "top_p": options.top_p}
        self._settings = {"model": name} | sampling | wire.settings()
        self._last = threading.local()  # a conversation has a thread to itself

    def opening(
        self,
        system: str,
        tools: Sequence[Tool],
        *,
        cache_key: str | None = None,
        drop_stale_reasoning: bool = False,
        fields: Json | None = None,
    ) -> Opening:
        """The start of a request, for `ask`. Requests with one `cache_key` share a cache."""
        arguments = (system, tools, cache_key, drop_stale_reasoning, fields or {})
        if getattr(self._last, "arguments", None) != arguments:
            self._last.opening = self._encode_opening(*arguments)
            self._last.arguments = arguments
        opening: Opening = self._last.opening
        return opening

    def _encode_opening(
        self,
        system: str,
        tools: Sequence[Tool],
        cache_key: str | None,
        drop_stale_reasoning: bool,
        fields: Json,
    ) -> Opening:
        settings = self._settings | fields
        headers: dict[str, str] = {}
        if self._takes_cache_key:
            settings["prompt_cache_key"] = cache_key
        if drop_stale_reasoning and (dropping := self.wire.dropping_stale_reasoning()):
            more_settings, headers = dropping
            settings |= more_settings
        # Some servers refuse a blank system text.
        shown, items = self.wire.system(system) if system.strip() else ({}, [])
        if tools:
            shown["tools"] = [self.wire.tool(tool) for tool in tools]
        shown[self.wire.history_field] = items
        text = encode(_merge(settings, self.options.extra_body) | shown).removesuffix("]}")
        if items:
            text += ","
        return Opening(text, headers, digest(encode(shown)))

    def ask(
        self,
        turn: Turn,
        opening: Opening,
        history: Sequence[str],
        unique_id: UniqueId,
        *,
        must_call: bool,
    ) -> tuple[Reply, int]:
        """The model's reply, and the tokens that it says it read."""
        choice = f',"tool_choice":{encode(self.wire.required_choice)}' if must_call else ""
        body = f"{opening.text}{','.join(history)}]{choice}}}".encode()
        try:
            return server_at(self._url, self._headers(opening)).ask(
                control_of(turn),
                body,
                partial(read_answer, self.wire, control_of(turn), unique_id),
                timeout=self._timeout,
                retries=self.options.retries,
            )
        except Fault as fault:
            if fault.kind == "unreadable call":  # the model's mistake, and so its reply
                control_of(turn).warn(
                    f"the server of {self.name} could not read some of the model's tool calls, "
                    "which count as invalid"
                )
                return Reply(fault.generated, (), (), Stop.MALFORMED), 0
            if fault.kind == "silence":  # so many times over, it is no slip of the server's
                control_of(turn).warn(f"{self.name} gave no output, even when asked again")
                return Reply("", (), (), Stop.FINISHED), 0
            raise self._error(fault) from None

    def _headers(self, opening: Opening) -> dict[str, str]:
        headers = {"content-type": "application/json", "user-agent": "pytest-setshift"}
        if key := self._provider.key():
            name = self.options.auth_header.lower()
            headers[name] = f"Bearer {key}" if name == "authorization" else key
        headers |= self.wire.headers
        headers |= {name.lower(): value for name, value in self.options.extra_headers.items()}
        for name, value in opening.headers.items():
            headers[name] = f"{headers[name]},{value}" if name in headers else value
        return headers

    def _error(self, fault: Fault) -> PlayError:
        provider = self._provider
        explanation = _EXPLANATIONS[fault.kind].format(
            fault=fault, api=provider.api, variable=provider.key_variable
        )
        address = self._url.copy_with(userinfo=b"", query=None)
        message = f"{self.name} at {address} {explanation}"
        if fault.attempts > 1:
            message += f" Gave up after {counted(fault.attempts, 'attempt')}."
        error = ProviderError(redact(message))
        error.kind = fault.kind
        return error


def _merge(ours: Any, theirs: Any) -> Any:
    """Objects merge, lists join, and a null leaves the field out."""
    if isinstance(ours, dict) and isinstance(theirs, dict):
        merged = ours | {key: _merge(ours.get(key), value) for key, value in theirs.items()}
        return {key: value for key, value in merged.items() if value is not None}
    return ours + theirs if isinstance(ours, list) and isinstance(theirs, list) else theirs
